"""Starting and stopping guests."""

from ..cluster import Cluster
from ..errors import ApiError
from ..state.guests import Guest, properties
from ..statistics import node_sample
from ..tasks import Steps, Task
from . import pending
from .keys import family
from .locks import hold_file_for_cleanup, holding_file, locked, wait_for_file
from .network import nics
from .volumes import allocate, data_disks, existing, free

SECONDS_PER_STEP = 10  # a timeout of this many seconds lasts one `task_seconds`
_QEMU_FAILED = "start failed: QEMU exited with code 1"


def task_type(guest: Guest, action: str) -> str:
    return ("qm" if guest.kind == "qemu" else "vz") + action


def start(cluster: Cluster, task: Task, guest: Guest, skiplock: bool = False) -> Steps:
    overtakes_cleanup = cluster.clock.now() < guest.stopped + guest.cleanup_seconds
    yield from wait_for_file(task, guest)
    yield 1
    boot(cluster, task, cluster.guest_on(task.node, guest.kind, guest.vmid), skiplock)
    if overtakes_cleanup:
        hold_file_for_cleanup(cluster, guest)


def start_task(cluster: Cluster, guest: Guest, user: str) -> Task:
    def work(task: Task) -> Steps:
        yield from start(cluster, task, guest)

    return cluster.tasks.start(guest.node, task_type(guest, "start"), str(guest.vmid), user, work)


def start_afterwards(cluster: Cluster, guest: Guest, user: str) -> None:
    """For `start=1` on a restore or a rollback, which goes through HA like any other start."""
    if resource := cluster.ha.managing(guest.sid):
        resource.state = "started"
    else:
        start_task(cluster, guest, user)


def _is_mounted(guest: Guest) -> bool:
    """`pct mount` locks a container against everything but a start and a stop."""
    return guest.config.get("lock") == "mounted"


def boot(cluster: Cluster, task: Task, guest: Guest, skiplock: bool = False) -> None:
    if guest.template:
        raise ApiError(f"you can't start a {'vm' if guest.kind == 'qemu' else 'CT'} if it's a template")
    hibernated = guest.config.get("lock") == "suspended"
    if not (skiplock or hibernated or _is_mounted(guest)):
        guest.check_unlocked()
    if guest.running:
        raise ApiError(f"{guest.label} {guest.vmid} already running")
    if not hibernated:
        pending.apply(cluster, guest)
    (_check_vm_can_run if guest.kind == "qemu" else _check_container_can_run)(cluster, task, guest)
    if hibernated:
        task.log.append("Resuming suspended VM")
        del guest.config["lock"]
        free(cluster, guest, guest.config.pop("vmstate", ""))
    guest.status, guest.paused, guest.started = "running", False, cluster.clock.now()


def halt(cluster: Cluster, guest: Guest) -> None:
    guest.status, guest.paused, guest.stopped = "stopped", False, cluster.clock.now()
    guest.processes.clear()
    pending.apply(cluster, guest)


def stop(cluster: Cluster, task: Task, guest: Guest, skiplock: bool = False) -> Steps:
    yield from wait_for_file(task, guest)
    yield 1
    if guest.running:
        if not (skiplock or _is_mounted(guest)):
            guest.check_unlocked()
        halt(cluster, guest)


def shut_down(cluster: Cluster, task: Task, guest: Guest, timeout: int, force: bool, skiplock: bool = False) -> Steps:
    yield from wait_for_file(task, guest)
    if guest.running and not skiplock:
        guest.check_unlocked()
    deaf = guest.running and guest.ignores_shutdown
    with holding_file(guest):
        yield timeout / SECONDS_PER_STEP if deaf else 1
    if deaf and not force:
        raise ApiError("VM quit/powerdown failed - got timeout" if guest.kind == "qemu" else "container did not stop")
    if deaf and guest.kind == "qemu":
        task.log.append("VM quit/powerdown failed - terminating now with SIGTERM")
    if guest.running:
        halt(cluster, guest)


def state_storage(guest: Guest) -> str:
    first = next((disk.storage for disk in data_disks(guest.config) if disk.storage), "local")
    return str(guest.config.get("vmstatestorage", first))


def hibernate(cluster: Cluster, guest: Guest, storage: str) -> Steps:
    guest.check_unlocked()
    with locked(guest, "suspending"):
        yield 1
    state = allocate(cluster, guest, storage, 2 * guest.memory, suffix="state-suspend")
    guest.config |= {"lock": "suspended", "vmstate": state}
    guest.status, guest.paused = "stopped", False


def _missing_bridge(cluster: Cluster, guest: Guest, model: str = "") -> str | None:
    bridges = (properties(nic).get("bridge") for nic in nics(guest.config).values() if nic.startswith(model))
    return next((bridge for bridge in bridges if bridge and bridge not in cluster.nodes[guest.node].bridges), None)


def _check_vm_can_run(cluster: Cluster, task: Task, guest: Guest) -> None:
    node = cluster.nodes[guest.node]
    for key, value in guest.config.items():
        hosts = properties(value, "host").get("host", "") if family(key) == "hostpci" else ""
        for device in filter(None, hosts.split(";")):
            if not any(device in present for present in node.pci_devices):
                raise ApiError(f"no PCI device found for '{device}'")
    if int(guest.config.get("cores", 1)) * int(guest.config.get("sockets", 1)) > node.cpus:
        raise ApiError(f"MAX {node.cpus} vcpus allowed per VM on this node")
    for disk in guest.disks:
        if disk.storage and not (disk.is_unused or disk.is_cloudinit):
            existing(cluster, guest.node, disk.volid)
    # Version 9 reads the MTU of a VirtIO card's bridge, and so notices before QEMU does.
    if cluster.version >= 9 and (bridge := _missing_bridge(cluster, guest, model="virtio")):
        raise ApiError(f"bridge '{bridge}' does not exist")
    if bridge := _missing_bridge(cluster, guest):
        script = "/usr/libexec/qemu-server/pve-bridge" if cluster.version >= 9 else "/var/lib/qemu-server/pve-bridge"
        task.log += [
            f"bridge '{bridge}' does not exist",
            f"kvm: -netdev type=tap,id=net0,ifname=tap{guest.vmid}i0,script={script},downscript={script}down,vhost=on: "
            f"network script {script} failed with status 512",
        ]
        raise ApiError(_QEMU_FAILED)
    if guest.memory > node.memory - node_sample(cluster, node)["mem"] + node.zfs_cache:
        task.log.append("kvm: cannot set up guest memory 'pc.ram': Cannot allocate memory")
        raise ApiError(_QEMU_FAILED)


def _check_container_can_run(cluster: Cluster, task: Task, guest: Guest) -> None:
    for disk in guest.disks:
        if disk.storage and not disk.is_unused:
            existing(cluster, guest.node, disk.volid)
    if _missing_bridge(cluster, guest):
        # The hook that fails knows the bridge's name, but the task's log does not get it.
        task.log += [
            "run_buffer: 571 Script exited with status 2",
            "lxc_create_network_priv: 3466 Success - Failed to create network device",
            "lxc_spawn: 1847 Failed to create the network",
            f'__lxc_start: 2114 Failed to spawn container "{guest.vmid}"',
        ]
        raise ApiError(f"startup for container '{guest.vmid}' failed")
