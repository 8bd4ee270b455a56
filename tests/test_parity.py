"""What other Proxmox servers offer, what they are faulted for and where they fail, each with its tests here."""

import re
from pathlib import Path

import pytest

from tests.shared import shared_path

ABILITIES = {
    "every backup once, and totals for each storage": [
        "tools/test_backups.py::test_backups_are_filtered_and_paged_once_each",
        "tools/test_backups.py::test_the_analysis_of_the_demo_cluster",
        "tools/test_volumes.py::test_each_storage_is_listed_once_with_its_purpose_and_growth",
    ],
    "one storage is cleaned by age, after a preview": [
        "tools/test_pruning.py::test_the_demo_loses_its_36_old_backups_and_nothing_else"
    ],
    "standing retention, unattended": [
        "test_pitfalls.py::test_a_timer_applies_the_configured_retention_and_nothing_else",
        "tools/test_pruning.py::test_without_a_rule_the_configured_retention_applies_even_to_protected_guests",
        "tools/test_backup_changes.py::test_a_job_is_created_edited_and_put_back",
    ],
    "an alert on usage, and its trend": [
        "health/test_checks.py::test_a_planted_fault_is_found",
        "health/test_report.py::test_check_exits_as_a_monitoring_plugin",
        "tools/test_volumes.py::test_each_storage_is_listed_once_with_its_purpose_and_growth",
        "http/test_rest.py::test_prometheus_reads_calls_jobs_storage_and_backup_ages",
    ],
    "old snapshots, clean-up advice, health": [
        "tools/test_reads.py::test_snapshots_are_listed_by_age",
        "tools/test_snapshot_changes.py::test_old_snapshots_go_across_guests_but_not_from_protected_or_locked_ones",
        "tools/test_volumes.py::test_volumes_come_biggest_first_with_their_state",
        "health/test_report.py::test_the_demo_clusters_faults_come_worst_first",
    ],
    "resources by type, a guest by name, the next ID": [
        "tools/test_reads.py::test_the_cluster_is_described_with_shared_storage_once",
        "tools/test_reads.py::test_guests_are_filtered_and_sorted",
        "tools/test_reads.py::test_selectors_as_people_type_them",
    ],
    "a guest's config, snapshots, firewall, limits and agent": [
        "tools/test_reads.py::test_every_section_of_a_guest_is_read",
        "tools/test_reads.py::test_a_guests_config_is_what_is_in_force_without_its_secrets",
        "tools/test_reads.py::test_snapshots_are_listed_by_age",
    ],
    "a node's status, network and power": [
        "tools/test_reads.py::test_every_section_of_a_node_is_read_whatever_its_case",
        "tools/test_node_power.py::test_a_reboot_is_done_when_the_node_is_back",
        "tools/test_node_power.py::test_a_shutdown_is_done_when_the_node_is_gone",
    ],
    "each power action": [
        "tools/test_power.py::test_a_guest_is_shut_down_started_rebooted_and_stopped",
        "tools/test_power.py::test_a_vm_is_paused_hibernated_and_woken",
    ],
    "clone, template, migrate, back up, delete": [
        "tools/test_guest_creation.py::test_a_template_is_linked_on_another_node_with_cloud_init_growth_and_start",
        "tools/test_guest_creation.py::test_a_running_container_is_cloned_from_a_snapshot_with_its_own_mac_and_address",
        "tools/test_guest_config.py::test_a_stopped_guest_becomes_a_template",
        "tools/test_migration.py::test_a_guest_moves_with_its_disk_and_back",
        "tools/test_backup_changes.py::test_guests_on_two_nodes_are_backed_up_and_nothing_is_pruned",
        "tools/test_guest_deletion.py::test_a_guest_goes_with_its_disks_and_its_backups_stay",
    ],
    "a disk is grown and limited": [
        "tools/test_guest_config.py::test_the_boot_disk_grows_by_an_absolute_size",
        "tools/test_guest_config.py::test_limits_are_set_swapped_cleared_and_undone_beside_the_other_options",
    ],
    "a storage's content, status and definition": [
        "tools/test_volumes.py::test_volumes_come_biggest_first_with_their_state",
        "tools/test_volumes.py::test_each_storage_is_listed_once_with_its_purpose_and_growth",
    ],
    "HA groups or rules": ["tools/test_reads.py::test_ha_groups_or_rules_are_read_whichever_the_cluster_has"],
    "users, groups, pools, metric servers and ACME": [
        "api/test_read.py::test_any_path_is_read",
        "api/test_write.py::test_groups_users_and_pools_are_created_updated_and_deleted",
        "api/test_write.py::test_metric_servers_and_acme_objects_are_deleted",
    ],
    "a small set of operations, with HA status": [
        "tools/test_reads.py::test_the_cluster_is_described_with_shared_storage_once",
        "tools/test_captures.py::test_a_real_ha_status",
        "tools/test_reads.py::test_a_snapshot_is_taken_and_a_bad_name_gets_a_good_one",
        "tools/test_rules.py::test_tools_are_picked_by_toolset_name_and_exclusion",
    ],
    "an exact phrase for every change": [
        "gate/test_approval.py::test_a_safe_change_needs_approval_only_if_confirm_says_so",
        "gate/test_approval.py::test_only_the_exact_phrase_applies_a_plan_and_only_once",
    ],
    "allowed nodes, guests, types and actions": [
        "gate/test_scope.py::test_a_guest_outside_the_scope_is_neither_seen_nor_touched",
        "gate/test_scope.py::test_only_allowed_actions_pass",
        "gate/test_detours.py::test_each_action_inside_a_request_must_be_allowed",
    ],
    "credentials from the environment, and an audit log": [
        "config/test_as_typed.py::test_the_variables_of_other_servers_work",
        "gate/test_store.py::test_the_trail_says_who_did_what_and_how_it_ended",
    ],
    "named targets with their own credentials and policy": [
        "setup/test_targets.py::test_each_target_has_its_own_credentials_access_and_scope",
        "setup/test_targets.py::test_lists_span_all_clusters_and_page_through_them",
    ],
    "durable jobs": [
        "gate/test_jobs.py::test_the_clusters_own_tasks_are_listed_with_their_logs",
        "gate/test_jobs.py::test_a_job_outlives_its_call",
        "gate/test_jobs.py::test_cancel_aborts_the_task_and_holds_back_the_rest_from_another_server",
        "gate/test_jobs.py::test_retry_asks_again",
        "gate/test_jobs.py::test_a_request_that_may_have_left_is_unknown_and_never_repeated",
        "gate/test_jobs.py::test_after_a_restart_a_job_is_settled_and_nothing_is_replayed",
    ],
    "guests are created and configured": [
        "tools/test_guest_creation.py::test_a_container_is_placed_started_and_reports_its_address",
        "tools/test_guest_creation.py::test_a_cloud_image_becomes_a_vm_with_cloud_init",
        "tools/test_guest_creation.py::test_a_vm_from_an_iso_goes_where_it_is_told_and_says_why_it_has_no_address",
        "tools/test_guest_config.py::test_the_plan_shows_before_and_after_and_the_result_what_is_pending",
        "tools/test_guest_config.py::test_an_iso_is_inserted_booted_from_and_ejected",
        "tools/test_guest_config.py::test_cloud_init_takes_a_plain_key_waits_for_a_restart_and_hides_the_password",
        "test_pitfalls.py::test_a_vm_gets_notes_and_a_serial_console",
    ],
    "addresses, migration checks, bridges, time and history": [
        "tools/test_reads.py::test_a_guest_is_found_by_its_ip_and_by_its_mac",
        "tools/test_migration.py::test_a_blocker_is_named_in_the_plan",
        "tools/test_reads.py::test_every_section_of_a_node_is_read_whatever_its_case",
        "tools/test_metrics.py::test_a_peak_is_traced_to_the_task_that_ran",
    ],
    "snapshots, backups and images come and go": [
        "tools/test_snapshot_changes.py::test_a_rollback_says_what_is_lost_and_whether_the_guest_runs",
        "tools/test_backup_changes.py::test_a_restore_is_a_stopped_copy_with_its_own_name_and_macs",
        "tools/test_volumes.py::test_protected_and_last_backups_are_guarded",
        "tools/test_volumes.py::test_an_appliance_is_downloaded_once",
        "tools/test_volumes.py::test_a_url_is_downloaded_only_with_the_right_checksum",
        "tools/test_volumes.py::test_an_orphan_a_detached_disk_and_an_iso_are_deleted",
    ],
    "system, task, cluster and firewall logs": [
        "tools/test_logs.py::test_lines_are_found_by_time_service_text_and_guest",
        "tools/test_logs.py::test_a_guests_task_logs_include_its_part_of_the_nightly_backup",
        "tools/test_logs.py::test_the_cluster_log_tells_who_stopped_a_guest",
        "tools/test_logs.py::test_firewall_drops_that_differ_only_in_source_port_are_one_row",
    ],
    "commands under a policy, and a tunnel": [
        "tools/test_commands.py::test_a_command_runs_in_a_vm_after_approval",
        "tools/test_commands.py::test_arguments_stay_text_on_their_way_through_a_real_ssh_server",
        "tools/test_commands.py::test_what_no_pattern_allows_is_denied",
        "proxmox/test_tunnel.py::test_reads_and_writes_share_one_login",
    ],
    "approval, tool lists, grants and back-pressure": [
        "gate/test_approval.py::test_a_yes_in_the_clients_prompt_runs_the_plan",
        "tools/test_rules.py::test_tools_are_picked_by_toolset_name_and_exclusion",
        "http/test_matrix.py::test_access_tools_and_scope_hold",
        "http/test_rest.py::test_a_caller_past_its_rate_gets_429_and_others_go_on",
    ],
    "HTTP, OAuth, OpenAPI, metrics, probes and an image": [
        "http/test_callers.py::test_a_confirmed_change_runs_in_either_era_and_the_trail_names_the_caller",
        "http/test_oauth.py::test_a_tokens_claim_picks_its_grant_for_each_request",
        "http/test_rest.py::test_the_openapi_document_is_valid_and_lists_what_its_caller_may_use",
        "http/test_rest.py::test_prometheus_reads_calls_jobs_storage_and_backup_ages",
        "http/test_callers.py::test_nothing_but_the_probes_is_served_without_a_valid_key",
        "setup/test_packaging.py::test_the_image_is_not_root_and_has_the_files_it_copies",
    ],
    "search, schema and sandboxed code": [
        "api/test_search.py::test_plain_words_find_a_right_answer_in_the_top_five",
        "api/test_search.py::test_an_endpoint_is_described_by_its_template_or_a_real_path",
        "api/test_scripts.py::test_a_script_joins_reads_without_a_page_limit_and_is_audited",
    ],
    "join information": ["api/test_read.py::test_any_path_is_read"],
}
FAULTED = {
    "output schemas": ["tools/test_rules.py::test_output_schemas_name_real_fields"],
    "paging, limits and totals": [
        "tools/test_rules.py::test_paging_neither_skips_nor_repeats_while_the_cluster_changes"
    ],
    "errors with a code and a next step": [
        "proxmox/test_failures.py::test_every_recorded_error_gets_its_code",
        "proxmox/test_failures.py::test_a_missing_privilege_comes_with_the_way_to_grant_it",
    ],
    "described arguments": ["tools/test_rules.py::test_input_schemas_are_flat_and_every_argument_is_described"],
    "descriptions beside their code, and annotations": [
        "test_token_budget.py::test_definitions_fit_their_budget_with_everything_described",
        "tools/test_rules.py::test_the_tools_are_those_of_the_design_with_true_annotations",
    ],
    "the topology in one call": ["tools/test_reads.py::test_the_cluster_is_described_with_shared_storage_once"],
    "dry runs, and a prompt before deletion": [
        "tools/test_rules.py::test_every_change_tool_takes_dry_run_and_wait_seconds",
        "gate/test_approval.py::test_a_yes_in_the_clients_prompt_runs_the_plan",
    ],
    "scripts with stated limits and a record": [
        "api/test_scripts.py::test_the_description_states_the_limits_that_are_enforced",
        "api/test_scripts.py::test_each_limit_ends_a_script_and_the_server_goes_on",
        "api/test_scripts.py::test_a_script_joins_reads_without_a_page_limit_and_is_audited",
    ],
    "no protocol logging": [
        "test_pitfalls.py::test_standard_output_holds_only_the_protocol_even_when_the_settings_are_wrong"
    ],
    "no tool that exists only in tests": [
        "tools/test_rules.py::test_the_tools_are_those_of_the_design_with_true_annotations"
    ],
}
PITFALLS = {
    "an auditor's empty backup list": ["tools/test_backups.py::test_an_auditor_sees_every_backup_without_sizes"],
    "a new token without rights": ["tools/test_reads.py::test_a_token_without_rights_is_told_so_with_the_cure"],
    "a dead node": [
        "tools/test_reads.py::test_a_dead_nodes_guests_are_unknown_although_proxmox_says_running",
        "health/test_report.py::test_a_dead_node_and_a_hung_storage_are_named_at_the_deadline",
    ],
    "a storage that never answers": [
        "tools/test_backups.py::test_what_cannot_be_seen_is_a_warning_and_never_no_backups",
        "health/test_report.py::test_a_dead_node_and_a_hung_storage_are_named_at_the_deadline",
    ],
    "a guest that is absent, moved or hidden": [
        "api/test_read.py::test_a_typo_or_a_wrong_node_is_explained",
        "tools/test_real_clusters.py::test_a_missing_guest_is_told_from_a_hidden_one",
    ],
    "a node's name in another case": ["test_pitfalls.py::test_a_node_with_a_capital_is_found_as_typed"],
    "HA groups that became rules": ["tools/test_reads.py::test_ha_groups_or_rules_are_read_whichever_the_cluster_has"],
    "a size with a fraction": ["test_pitfalls.py::test_a_fraction_of_a_size_is_kept_and_echoed"],
    "a rollback past a newer snapshot on ZFS": [
        "tools/test_snapshot_changes.py::test_on_zfs_only_the_newest_snapshot_is_offered_and_nothing_is_deleted"
    ],
    "a backup that prunes by default": [
        "tools/test_backup_changes.py::test_guests_on_two_nodes_are_backed_up_and_nothing_is_pruned",
        "tools/test_backup_changes.py::test_pruning_is_shown_and_follows_only_a_good_backup",
    ],
    "a backup that answers a bare OK": [
        "tools/test_backup_changes.py::test_a_bare_ok_is_no_backup",
        "tools/test_real_clusters.py::test_a_raw_backup_of_a_guest_on_another_node_has_failed",
    ],
    "a deletion that ends OK and does nothing": [
        "test_pitfalls.py::test_a_deletion_that_ends_ok_and_removes_nothing_has_failed"
    ],
    "a task with warnings": ["tools/test_power.py::test_a_task_with_warnings_is_done_and_shows_them"],
    "a task that ends before the guest has moved or started": [
        "tools/test_migration.py::test_an_ha_guest_is_followed_until_it_has_moved",
        "tools/test_power.py::test_an_ha_start_is_done_only_when_the_guest_runs",
        "tools/test_power.py::test_a_guest_is_shut_down_started_rebooted_and_stopped",
    ],
    "a migration option that version 8 lacks": [
        "test_pitfalls.py::test_a_migration_sends_only_what_that_version_knows"
    ],
    "a stale lock": ["tools/test_reads.py::test_a_stale_lock_is_reported_with_the_unlock_command_and_left_alone"],
    "two creations and one ID": [
        "tools/test_guest_creation.py::test_parallel_creations_never_collide",
        "tools/test_guest_creation.py::test_the_guest_that_won_the_id_is_never_touched",
    ],
    "an edit inside a NIC or a disk": [
        "tools/test_guest_config.py::test_a_vlan_change_keeps_the_mac_and_every_other_option",
        "tools/test_guest_config.py::test_limits_are_set_swapped_cleared_and_undone_beside_the_other_options",
    ],
    "a disk that would shrink": [
        "tools/test_guest_config.py::test_a_disk_change_that_cannot_work_is_refused_in_the_plan"
    ],
    "a VM that ignores its shutdown": [
        "tools/test_power.py::test_a_vm_that_ignores_the_shutdown_is_left_running",
        "tools/test_power.py::test_the_plan_says_that_ha_turns_a_shutdown_into_a_hard_stop",
    ],
    "two clusters on one backup server": [
        "tools/test_backups.py::test_another_clusters_backups_do_not_count",
        "tools/test_pruning.py::test_a_backup_server_keeps_strangers_and_the_newest_sound_one_and_claims_no_space",
    ],
    "memory without ballooning": ["tools/test_metrics.py::test_nothing_is_advised_from_memory_without_ballooning"],
    "rows with missing or oddly typed fields": [
        "tools/test_captures.py::test_every_guest_row_is_kept_and_unknown_is_null",
        "tools/test_captures.py::test_numbers_as_strings_and_empty_flags_are_read",
    ],
    "a container on DHCP": ["test_pitfalls.py::test_a_container_on_dhcp_is_asked_for_its_address"],
    "an option that only root may set": [
        "tools/test_guest_config.py::test_a_root_only_option_says_that_no_role_mends_it",
        "tools/test_guest_config.py::test_only_what_differs_is_sent",
    ],
    "a CA without key usage": ["proxmox/test_connection.py::test_the_clusters_own_ca_verifies"],
    "an SSH key with reserved characters": [
        "tools/test_guest_config.py::test_cloud_init_takes_a_plain_key_waits_for_a_restart_and_hides_the_password"
    ],
    "a command that has not ended yet": [
        "test_pitfalls.py::test_a_slow_commands_only_final_answer_is_kept",
        "tools/test_commands.py::test_a_command_that_does_not_end_in_time_is_unknown",
    ],
    "JSON sent as text": [
        "tools/test_guest_config.py::test_options_are_merged_deleted_and_taken_as_json_text",
        "tools/test_rules.py::test_types_are_forgiven_but_never_names",
    ],
    "a log line on standard output": [
        "test_pitfalls.py::test_standard_output_holds_only_the_protocol_even_when_the_settings_are_wrong"
    ],
}


def test_each_row_names_tests_that_exist():
    for row, tests in (*ABILITIES.items(), *FAULTED.items(), *PITFALLS.items()):
        assert tests, row
        for file, name in (test.split("::") for test in tests):
            assert f"def {name}(" in (Path(__file__).parent / file).read_text(), row


@pytest.mark.parametrize(("page", "rows"), [("parity.md", ABILITIES), ("pitfalls.md", PITFALLS)])
def test_there_are_as_many_rows_as_the_requirements_have(page, rows):
    lines = re.findall(r"^\|.*\n(?!\|---)", shared_path(page).read_text(), re.MULTILINE)
    assert len(rows) == sum(not line.startswith("|---") for line in lines)
