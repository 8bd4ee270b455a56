"""Calls that succeed on the demo cluster, for every tool. Both campaigns start from them."""

ISO_URL = "https://images.example/tiny.iso"
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g ann@example"
LOGIN = {"ip": "192.0.2.5/24", "gateway": "192.0.2.1", "password": "made-up-password", "ssh_keys": KEY}
DETAILS = ["addresses", "agent", "backups", "config", "disks", "firewall", "ha", "pending", "tasks"]
SCRIPT = "rows = (await list_guests(status='running'))['rows']\nlen(rows)"

CALLS = [
    ("check_health", {}),
    ("check_health", {"include": ["guests", "security"]}),
    ("check_health", {"guest": "win11"}),
    ("describe_cluster", {}),
    ("get_metrics", {"guest": "nextcloud", "when": "24h"}),
    ("get_metrics", {"node": "pve1", "when": "3am"}),
    ("get_metrics", {"storage": "Backups", "when": "7d"}),
    ("get_metrics", {"guests": ["100-103"], "by": "mem"}),
    ("get_node", {"node": "pve1"}),
    ("get_node", {"node": "pve2", "include": ["certificates", "disks", "network", "services", "time", "updates"]}),
    ("read_logs", {"node": "pve3", "when": "2d", "text": "smartd"}),
    ("read_logs", {"source": "tasks", "when": "3d", "service": "qmstart"}),
    ("read_logs", {"source": "cluster", "when": "3d"}),
    ("read_logs", {"source": "firewall", "guest": "web", "when": "3d"}),
    ("power_node", {"node": "pve3", "action": "reboot"}),
    ("get_guest", {"guest": "db", "include": DETAILS}),
    ("get_guest", {"guest": "dns", "include": DETAILS}),
    ("list_guests", {"guests": ["tag:prod", "200"], "addresses": True, "sort": "-mem_gib"}),
    ("list_guests", {"address": "10.20.0.100"}),
    ("clone_guest", {"guest": "9000", "name": "copy", "user": "ann", "memory": "4G", "disk_size": "+1G", **LOGIN}),
    ("clone_guest", {"guest": "207", "name": "copy", "full": True, "snapshot": "before-update", "storage": "tank"}),
    ("configure_disk", {"guest": "102", "disk": "scsi0", "size": "+1G", "limits": {"mbps": 50}}),
    ("configure_disk", {"guest": "102", "storage": "tank", "delete_source": True}),
    ("configure_disk", {"guest": "201", "disk": "new", "size": "2G", "storage": "tank", "mount_path": "/data"}),
    ("configure_guest", {"guest": "100", "memory": "+1G", "tags": ["x"], "notes": "hi", "bridge": "vmbr0", "vlan": 5}),
    ("configure_guest", {"guest": "102", "iso": "debian", "boot_order": ["scsi0"], "options": {"cpu": "host"}}),
    ("configure_guest", {"guest": "201", "name": "docs", "nic": "net0", "ip": "192.0.2.5/24", "gateway": "192.0.2.1"}),
    ("create_guest", {"name": "new", "image": "debian-13-standard", "tags": ["x"], "start": True, **LOGIN}),
    ("create_guest", {"name": "new", "image": "genericcloud", "user": "ann", "bridge": "vmbr0", "vmid": 500}),
    ("create_guest", {"name": "new", "image": "ubuntu", "node": "pve2", "options": {"balloon": 0}}),
    ("delete_guests", {"guests": ["102", "201"], "stop": True}),
    ("migrate_guests", {"guests": ["100", "200"], "node": "pve2"}),
    ("migrate_guests", {"guests": ["101"]}),
    ("power_guests", {"guests": ["100", "101"], "action": "shutdown", "timeout": 30}),
    ("power_guests", {"guests": ["102"], "action": "start"}),
    ("list_snapshots", {"guests": ["107", "207"], "min_age_days": 1}),
    ("create_snapshot", {"guests": ["100", "201"], "name": "before", "description": "why"}),
    ("delete_snapshots", {"guests": ["107"], "max_age_days": 60}),
    ("rollback_snapshot", {"guest": "107", "name": "pre-migration"}),
    ("analyze_backups", {"max_age_days": 30}),
    ("list_backups", {"guests": ["101"], "min_age_days": 1}),
    ("create_backup", {"guests": ["100"], "storage": "TrueNas_NVMe", "notes": "why", "protected": True}),
    ("prune_backups", {"storage": "TrueNas_NVMe", "guests": ["101"], "max_age_days": 90}),
    ("prune_backups", {"storage": "Backups", "guests": ["100"], "keep_daily": 3}),
    ("restore_backup", {"guest": "201", "new_id": 500}),
    ("restore_backup", {"guest": "102", "overwrite": True}),
    ("schedule_backup", {"job": "nightly", "remove_guests": ["102"], "keep_daily": 7}),
    ("schedule_backup", {"job": "weekly", "schedule": "sun 01:00", "storage": "TrueNas_NVMe", "guests": ["202"]}),
    ("list_storage", {"growth": True, "node": "pve1"}),
    ("list_volumes", {"node": "pve1", "unused": True}),
    ("delete_volumes", {"volumes": ["local-lvm:vm-150-disk-0"], "node": "pve1"}),
    ("delete_volumes", {"volumes": ["local:iso/debian-13.1.0-amd64-netinst.iso"], "node": "pve1"}),
    ("download_image", {"source": ISO_URL, "node": "pve1", "storage": "local", "filename": "tiny.iso"}),
    ("download_image", {"source": "alpine", "node": "pve1"}),
    ("read_api", {"path": "/nodes/pve1/tasks", "params": {"limit": 5}, "filter": ["type=*"]}),
    ("read_api", {"path": "/nodes/pve1/status", "open": "memory"}),
    ("search_api", {"query": "add a firewall rule"}),
    ("write_api", {"method": "PUT", "path": "/nodes/pve1/qemu/102/config", "params": {"cores": 3}}),
    ("run_script", {"code": SCRIPT}),
    ("run_command", {"guest": "100", "command": ["df", "/"]}),
    ("list_jobs", {"days": 3}),
]

# They need an ID from an earlier call, so here they meet only IDs that name nothing.
UPID = "UPID:pve1:00001234:00005678:6AB00000:qmstart:100:root@pam:"
REFUSED_CALLS = [
    ("get_job", {"job_id": UPID}),
    ("control_job", {"job_id": UPID, "action": "cancel"}),
    ("apply_plan", {"plan_id": "p123", "confirm": "stop web"}),
]
