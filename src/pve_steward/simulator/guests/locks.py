"""A guest's two locks: the `lock` in its configuration, and the one on the file itself."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..cluster import Cluster
from ..errors import ApiError
from ..state.guests import Guest
from ..tasks import Steps, Task

CLEANUP_STEPS = 3  # in `task_seconds`


@contextmanager
def locked(guest: Guest, reason: str) -> Iterator[None]:
    guest.config["lock"] = reason
    try:
        yield
    finally:
        guest.config.pop("lock", None)


@contextmanager
def holding_file(guest: Guest) -> Iterator[None]:
    guest.config_held = True
    try:
        yield
    finally:
        guest.config_held = False


def hold_file_for_cleanup(cluster: Cluster, guest: Guest) -> None:
    """When a VM is stopped and started at once, `qm cleanup` waits for it to end, with the lock. That is no task."""

    def release() -> None:
        guest.config_held = False

    guest.config_held = True
    cluster.clock.after(CLEANUP_STEPS * cluster.task_seconds, release)


def check_writable(cluster: Cluster, guest: Guest) -> None:
    """Without quorum /etc/pve is read-only, which most calls only find out by writing."""
    if not cluster.has_quorum:
        folder = "qemu-server" if guest.kind == "qemu" else "lxc"
        file = f"/etc/pve/nodes/{guest.node}/{folder}/{guest.vmid}.conf.tmp.2718"
        raise ApiError(f"unable to open file '{file}' - Permission denied")


def check_file_free(guest: Guest, why: str = "got timeout") -> None:
    if guest.config_held:
        vm_file, ct_file = (
            f"/var/lock/qemu-server/lock-{guest.vmid}.conf",
            f"/run/lock/lxc/pve-config-{guest.vmid}.lock",
        )
        raise ApiError(f"can't lock file '{vm_file if guest.kind == 'qemu' else ct_file}' - {why}")


def wait_for_file(task: Task, guest: Guest) -> Steps:
    if guest.config_held:
        task.log.append("trying to acquire lock...")
        try:
            yield 1
        except ApiError as interruption:
            check_file_free(guest, interruption.message)
            raise
        check_file_free(guest)
