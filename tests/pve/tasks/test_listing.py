"""Proxmox's own tasks in list_jobs and get_job."""


async def test_a_backup_job_that_only_says_job_errors_is_listed_with_its_cause(assistant):
    [run] = [row for row in await assistant.rows("list_jobs", status="failed") if row["what"] == "vzdump on pve2"]
    assert "VM 104 failed - VM is locked" in run["detail"]
    assert "VM is locked" in (await assistant.call("get_job", job_id=run["job_id"]))["summary"]


async def test_the_clusters_own_tasks_are_listed_with_their_logs(assistant):
    [stopped] = await assistant.rows("list_jobs", guest="staging")
    assert stopped["user"] == "operator@pve"
    failed = await assistant.rows("list_jobs", status="failed")
    assert {row["what"] for row in failed} >= {"qmstart win11 (105)", "vzdump on pve2"}
    task = await assistant.read("get_job", job_id=failed[0]["job_id"])
    assert (task["status"], task["rows"][0]["line"]) == ("failed", "TASK ERROR: job errors")


async def test_tasks_outside_the_scope_stay_hidden(connect, assistant, sim):
    [upid] = [row["job_id"] for row in await assistant.rows("list_jobs", guest="win11")]
    limited = await connect(sim, target={"allow": {"guests": ["web"]}})
    assert await limited.rows("list_jobs") == []
    assert (await limited.error("get_job", job_id=upid))["code"] == "not_found"
    assert (await limited.error("control_job", job_id=upid, action="cancel"))["code"] == "not_found"
