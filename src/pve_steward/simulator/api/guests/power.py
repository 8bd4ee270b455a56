"""Power actions."""

from ... import ha_manager
from ...call import Call
from ...errors import ApiError, NotSimulated, bad_param
from ...formats import STORAGE
from ...guests import power
from ...guests.keys import family
from ...params import boolean, integer
from ...state.access import ROOT
from ...state.guests import Guest
from ...tasks import Steps, Task
from . import SKIPLOCK, guest_route

TIMEOUT = {"timeout": integer("Seconds to wait.", minimum=0)}
_KEEP_ACTIVE = {"keepActive": boolean("Leave the volumes active; root@pam only.")}


def configured(call: Call) -> Guest:
    """The guest, with the complaint of the VM calls that look at the run state first."""
    try:
        return call.guest
    except ApiError:
        if call.kind == "lxc":
            raise
        raise ApiError(f"unable to find configuration file for VM {call['vmid']} on node '{call['node']}'") from None


def _running(call: Call, label: str = "VM") -> Guest:
    guest = configured(call)
    if not guest.running:
        raise ApiError(f"{label} {guest.vmid} not running")
    return guest


def _prefix(call: Call) -> str:
    return "qm" if call.kind == "qemu" else "vz"


def _ask_ha(call: Call, state: str, stop_timeout: int = 60) -> Task | None:
    """For a managed guest, a task that only files the request."""
    resource = call.sim.ha.managing(f"{'vm' if call.kind == 'qemu' else 'ct'}:{call['vmid']}")
    if not resource:
        return None
    if call.get("overrule-shutdown"):
        raise bad_param("overrule-shutdown", "Not applicable for HA resources.")
    verb = "start" if state == "started" else "stop"

    def work(task: Task) -> None:
        task.log.append(f"Requesting HA {verb} for {resource.sid[:2].upper()} {resource.vmid}")
        call.sim.check_quorum("domain-ha")
        if state == "stopped":
            ha_manager.request_stop(resource, stop_timeout)
        elif resource.error:
            task.log.append(ha_manager.in_error(resource))
            raise ApiError(f"command 'ha-manager set {resource.sid} --state started' failed: exit code 255")
        else:
            resource.state = state
        ha_manager.wake(call.sim)

    return call.task(f"ha{verb}", resource.vmid, work)


@guest_route("POST", "/status/start", "Start a {guest}.", "VM.PowerMgmt", SKIPLOCK, qemu=TIMEOUT)
def start(call: Call) -> Task:
    call.root_only("skiplock")
    if call.kind == "lxc" and call.guest.running:
        raise ApiError(f"CT {call['vmid']} already running")
    call.sim.check_quorum()

    def work(task: Task) -> Steps:
        yield from power.start(call.sim, task, call.guest, call.get("skiplock"))

    return _ask_ha(call, "started") or call.task(f"{_prefix(call)}start", call["vmid"], work)


@guest_route(
    "POST",
    "/status/stop",
    "Stop a {guest} at once, as if its power were cut.",
    "VM.PowerMgmt",
    {**SKIPLOCK, "overrule-shutdown": boolean("First abort a shutdown that is under way.")},
    qemu=TIMEOUT | _KEEP_ACTIVE,
)
def stop(call: Call) -> Task:
    call.root_only("skiplock", "keepActive")
    if call.kind == "lxc":
        _running(call, "CT")

    def work(task: Task) -> Steps:
        for other in call.sim.tasks.running() if call.get("overrule-shutdown") else ():
            if (other.type, other.id) == (f"{_prefix(call)}shutdown", task.id):
                call.sim.tasks.stop(other)
        yield from power.stop(call.sim, task, configured(call), call.get("skiplock"))

    return _ask_ha(call, "stopped", 0) or call.task(f"{_prefix(call)}stop", call["vmid"], work)


@guest_route(
    "POST",
    "/status/shutdown",
    "Ask a {guest} to shut down.",
    "VM.PowerMgmt",
    {**TIMEOUT, "forceStop": boolean("Stop it if it is still running after the timeout.")},
    qemu=SKIPLOCK | _KEEP_ACTIVE,
)
def shutdown(call: Call) -> Task:
    call.root_only("skiplock", "keepActive")
    guest = _running(call, "CT") if call.kind == "lxc" else configured(call)
    timeout, force = call.get("timeout", 60), call.get("forceStop", 0)
    if guest.paused and not force:
        raise ApiError("VM is paused - cannot shutdown")

    def work(task: Task) -> Steps:
        if guest.paused:
            yield from power.stop(call.sim, task, guest, call.get("skiplock"))
        else:
            yield from power.shut_down(call.sim, task, guest, timeout, force, call.get("skiplock"))

    return _ask_ha(call, "stopped", timeout) or call.task(f"{_prefix(call)}shutdown", guest.vmid, work)


@guest_route(
    "POST", "/status/reboot", "Shut a {guest} down and start it with its pending changes.", "VM.PowerMgmt", TIMEOUT
)
def reboot(call: Call) -> Task:
    guest = _running(call)
    if guest.paused:
        raise ApiError("VM is paused - cannot shutdown")

    def work(task: Task) -> Steps:
        yield from power.shut_down(call.sim, task, guest, call.get("timeout", 60), force=guest.kind == "lxc")
        if guest.kind == "lxc":
            power.boot(call.sim, task, guest)
        else:
            # The task ends with the VM down; another daemon starts it.
            power.start_task(call.sim, guest, ROOT)

    return call.task(f"{_prefix(call)}reboot", guest.vmid, work)


def _check_lock(call: Call, guest: Guest) -> None:
    if not call.get("skiplock"):
        guest.check_unlocked()


@guest_route("POST", "/status/reset", "Press a VM's reset button.", "VM.PowerMgmt", SKIPLOCK, kinds=("qemu",))
def reset(call: Call) -> Task:
    call.root_only("skiplock")
    guest = _running(call)
    # The QEMU process lives on, so the uptime does too.
    return call.task("qmreset", guest.vmid, lambda task: _check_lock(call, guest))


@guest_route(
    "POST",
    "/status/suspend",
    "Pause a {guest}, or hibernate it.",
    "VM.PowerMgmt",
    qemu={**SKIPLOCK, "todisk": boolean("Hibernate: save the memory and stop."), "statestorage": STORAGE},
)
def suspend(call: Call) -> Task:
    call.root_only("skiplock")
    guest = _running(call, "VM" if call.kind == "qemu" else "CT")
    if guest.kind == "lxc":
        raise NotSimulated("checkpoints of containers")

    def pause(task: Task) -> None:
        if guest.config.get("lock") != "backup":
            _check_lock(call, guest)
        guest.paused = True

    if not call.get("todisk"):
        return call.task("qmpause", guest.vmid, pause)
    if call.sim.ha.managing(guest.sid):
        raise ApiError("Cannot suspend HA managed VM to disk")
    if any(family(key) == "hostpci" for key in guest.config):
        raise ApiError(
            "cannot suspend VM to disk due to passed-through PCI device(s), which lack the possibility to "
            "save/restore their internal state"
        )
    call.rights.require(f"/vms/{guest.vmid}", "VM.Config.Disk")
    storage = call.get("statestorage") or power.state_storage(guest)
    call.rights.require(f"/storage/{storage}", "Datastore.AllocateSpace")

    def hibernate(task: Task) -> Steps:
        yield from power.hibernate(call.sim, guest, storage)

    return call.task("qmsuspend", guest.vmid, hibernate)


@guest_route("POST", "/status/resume", "Let a paused or hibernated {guest} go on.", "VM.PowerMgmt", qemu=SKIPLOCK)
def resume(call: Call) -> Task:
    call.root_only("skiplock")
    guest = call.guest
    if guest.kind == "lxc":
        raise (
            ApiError(f"CT {guest.vmid} already running") if guest.running else NotSimulated("checkpoints of containers")
        )
    hibernated = guest.config.get("lock") == "suspended"
    if not hibernated:
        _running(call)

    def work(task: Task) -> None:
        if hibernated:
            power.boot(call.sim, task, guest)
        elif guest.config.get("lock") != "backup":
            _check_lock(call, guest)
        guest.paused = False

    return call.task("qmresume", guest.vmid, work)
