"""Starting, stopping and suspending guests, one at a time or in bulk."""

from functools import partial

from pve_steward.config.settings import Action
from pve_steward.pve.guests.end_states import until_powered
from pve_steward.pve.guests.losses import power
from pve_steward.pve.guests.reach import all_that_run_there, of_bulk_action
from pve_steward.pve.review.endpoint import Caveat, Effect, Endpoint, LossCheck, Params, Privilege, usually
from pve_steward.pve.review.loss import MAY_STOP_GUESTS
from pve_steward.pve.review.reach import only_what_it_names
from pve_steward.wire.properties import is_set


def _shutdown(params: Params) -> Effect:
    action: Action = "stop" if is_set(params.get("forceStop")) else "shutdown"
    return usually("disruptive", action, harmless=["timeout", "forceStop"])(params)


def _container_reboot(params: Params) -> Effect:
    """Unlike a VM, a container that has not shut down by the timeout is killed."""
    return usually("disruptive", "reboot", harmless=["timeout"])(params)._replace(also=("stop",))


def _suspend(params: Params) -> Effect:
    action: Action = "hibernate" if is_set(params.get("todisk")) else "pause"
    return usually("disruptive", action, harmless=["todisk", "statestorage"])(params)


def _bulk_suspend(params: Params) -> Effect:
    return Effect("disruptive", "hibernate" if is_set(params.get("to-disk")) else "pause")


_power_call = partial(
    Endpoint,
    reach=only_what_it_names,
    privilege=Privilege("/vms/{vmid}", ["VM.PowerMgmt"]),
    losses=[LossCheck(power.guest_power, MAY_STOP_GUESTS)],
    starts_task=True,
    tool="power_guests",
)
START = _power_call(
    ["POST /nodes/{node}/qemu/{vmid}/status/start", "POST /nodes/{node}/lxc/{vmid}/status/start"],
    effect=usually("safe", "start", harmless=["timeout"]),
    end_state=until_powered,
)
SHUTDOWN = _power_call(
    ["POST /nodes/{node}/qemu/{vmid}/status/shutdown", "POST /nodes/{node}/lxc/{vmid}/status/shutdown"],
    effect=_shutdown,
    caveats=[Caveat("For a guest under HA, a shutdown that times out becomes a hard stop.")],
    end_state=until_powered,
)
STOP = _power_call(
    ["POST /nodes/{node}/qemu/{vmid}/status/stop", "POST /nodes/{node}/lxc/{vmid}/status/stop"],
    effect=usually("disruptive", "stop", harmless=["timeout", "overrule-shutdown"]),
    end_state=until_powered,
)
RESET = _power_call(["POST /nodes/{node}/qemu/{vmid}/status/reset"], effect=usually("disruptive", "reset"))
REBOOT_VM = _power_call(
    ["POST /nodes/{node}/qemu/{vmid}/status/reboot"],
    effect=usually("disruptive", "reboot", harmless=["timeout"]),
    end_state=until_powered,
)
REBOOT_CONTAINER = _power_call(
    ["POST /nodes/{node}/lxc/{vmid}/status/reboot"],
    effect=_container_reboot,
    end_state=until_powered,
)
SUSPEND_VM = _power_call(["POST /nodes/{node}/qemu/{vmid}/status/suspend"], effect=_suspend, end_state=until_powered)
SUSPEND_CONTAINER = _power_call(["POST /nodes/{node}/lxc/{vmid}/status/suspend"], effect=_suspend)
RESUME_VM = _power_call(
    ["POST /nodes/{node}/qemu/{vmid}/status/resume"],
    effect=usually("safe", "resume"),
    end_state=until_powered,
)
RESUME_CONTAINER = _power_call(["POST /nodes/{node}/lxc/{vmid}/status/resume"], effect=usually("safe", "resume"))
POWER_CALLS = (
    START,
    SHUTDOWN,
    STOP,
    RESET,
    REBOOT_VM,
    REBOOT_CONTAINER,
    SUSPEND_VM,
    SUSPEND_CONTAINER,
    RESUME_VM,
    RESUME_CONTAINER,
)

_bulk_call = partial(
    Endpoint, reach=of_bulk_action, unsettles=all_that_run_there, starts_task=True, tool="power_guests"
)
START_ALL = _bulk_call(
    ["POST /nodes/{node}/startall"], effect=Effect("disruptive", "start"), subtasks=["qmstart", "vzstart"]
)
BULK_START = _bulk_call(["POST /cluster/bulk-action/guest/start"], effect=Effect("disruptive", "start"))
BULK_SHUTDOWN = _bulk_call(
    ["POST /nodes/{node}/stopall", "POST /cluster/bulk-action/guest/shutdown"],
    effect=Effect("disruptive", "stop"),
    losses=[LossCheck(power.bulk_shutdown, MAY_STOP_GUESTS)],
    subtasks=["qmshutdown", "vzshutdown"],
)
SUSPEND_ALL = _bulk_call(
    ["POST /nodes/{node}/suspendall"],
    effect=Effect("disruptive", "hibernate"),
    losses=[LossCheck(power.bulk_suspension, MAY_STOP_GUESTS)],
    subtasks=["qmsuspend"],
)
BULK_SUSPEND = _bulk_call(
    ["POST /cluster/bulk-action/guest/suspend"],
    effect=_bulk_suspend,
    losses=[LossCheck(power.bulk_suspension, MAY_STOP_GUESTS)],
)
