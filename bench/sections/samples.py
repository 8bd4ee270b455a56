"""A typical call of each tool, valid on every sized cluster."""

from collections.abc import Awaitable, Callable
from typing import Any

from ..jobs import EXPIRED_DAYS, NAS
from ..players.reading import parsed, upid_in

Arguments = dict[str, Any]
Way = Callable[[str, Arguments], Awaitable[str]]


async def _apply_plan(way: Way, unique: str) -> Arguments:
    plan = parsed(await way("create_snapshot", {"guests": ["109"], "name": unique, "dry_run": True}))
    return {key: plan[key] for key in ("plan_id", "confirm") if key in plan}


async def _get_job(way: Way, unique: str) -> Arguments:
    return {"job_id": upid_in(await way("read_api", {"path": "/nodes/pve2/tasks", "params": {"typefilter": "vzdump"}}))}


async def _control_job(way: Way, unique: str) -> Arguments:
    plan = parsed(await way("configure_guest", {"guest": "109", "notes": unique, "dry_run": True}))
    job = parsed(await way("apply_plan", {key: plan[key] for key in ("plan_id", "confirm") if key in plan}))
    return {"job_id": job["job_id"], "action": "undo"}


SAMPLES: dict[str, Arguments | Callable[[Way, str], Awaitable[Arguments]]] = {
    "describe_cluster": {},
    "check_health": {},
    "get_node": {},
    "get_metrics": {},
    "read_logs": {},
    "power_node": {"node": "pve3", "action": "reboot"},
    "list_guests": {},
    "get_guest": {"guest": "web"},
    "power_guests": {"guests": ["tag:lab"], "action": "shutdown"},
    "create_guest": {"name": "fresh", "image": "debian", "type": "container"},
    "clone_guest": {"guest": "debian-cloud", "name": "copy"},
    "configure_guest": {"guest": "web", "memory": "8G"},
    "configure_disk": {"guest": "web", "size": "+10G"},
    "migrate_guests": {"guests": ["web", "dns"]},
    "delete_guests": {"guests": ["build"]},
    "list_snapshots": {},
    "create_snapshot": {"guests": ["tag:lab"], "name": "sample"},
    "rollback_snapshot": {"guest": "gitlab", "name": "pre-migration"},
    "delete_snapshots": {"guests": ["*"], "max_age_days": 30},
    "list_backups": {},
    "analyze_backups": {},
    "create_backup": {"guests": ["web"], "storage": NAS},
    "restore_backup": {"guest": "web"},
    "prune_backups": {"storage": NAS, "max_age_days": EXPIRED_DAYS},
    "schedule_backup": {"job": "nightly", "keep_daily": 7},
    "list_storage": {},
    "list_volumes": {},
    "download_image": {"source": "alpine", "node": "pve1", "storage": "local"},
    "delete_volumes": {"volumes": ["local-lvm:vm-150-disk-0"], "node": "pve1"},
    "search_api": {"query": "add a firewall rule"},
    "read_api": {"path": "/cluster/resources"},
    "run_script": {"code": 'len((await list_guests())["rows"])'},
    "write_api": {"method": "POST", "path": "/pools", "params": {"poolid": "sample"}},
    "list_jobs": {},
    "get_job": _get_job,
    "apply_plan": _apply_plan,
    "control_job": _control_job,
    "run_command": {"guest": "web", "command": ["uptime"]},
}
