"""The step that moves guests to another node."""

from msgspec.structs import replace

from pve_steward.gate.plan import EndState, Fact, Step
from pve_steward.pve.guests.steps.power import HA_SECONDS, state_fact, task_failed_fact
from pve_steward.pve.inventory.reads import Guest
from pve_steward.pve.migration.decisions.movers import Move, Mover
from pve_steward.units import size_text

SLOWEST_COPY = 10 << 20  # Bytes a second, to bound the wait for HA.


def migration_step(move: Move, *, undoable: bool = True) -> Step:
    first, source = move.movers[0], move.movers[0].guest.node
    params: dict[str, object] = {"target": move.target}
    if first.is_on:
        params |= {"online": 1, "with-local-disks": 1} if first.is_live else {"restart": 1}
    if move.storage:
        params["targetstorage" if first.guest.kind == "qemu" else "target-storage"] = move.storage
    arrived = [Mover(replace(m.guest, node=move.target), m.config, m.state, m.is_ha) for m in move.movers]
    labels = ", ".join(mover.guest.label for mover in move.movers)
    step = Step(
        f"move {labels} from {source} to {move.target}: {_downtime(move)}",
        "POST",
        first.guest.path("migrate"),
        params,
        guards=[fact for mover in move.movers for fact in _is_there(mover)],
        earlier={"node": source},
        end=EndState(
            expect=[fact for mover in arrived for fact in _is_there(mover)],
            patience=60,  # A container is started again after it has moved.
        ),
    )
    if first.is_ha:
        step.end.patience = 5 * HA_SECONDS + (move.copied + sum(mover.memory for mover in move.movers)) / SLOWEST_COPY
        step.end.fails_if = [ha_gave_up(mover.guest) for mover in move.movers]
    if undoable and not move.storage:
        step.undo = [migration_step(Move(arrived, source, move.copied), undoable=False)]
    return step


def _is_there(mover: Mover) -> list[Fact]:
    """A node answers for a guest only once its config has moved there."""
    guest = mover.guest
    there = Fact(f"{guest.label} is on {guest.node}, unlocked", guest.path("config"), {"lock": None})
    return [there, state_fact(guest, mover.state)]


def ha_gave_up(guest: Guest) -> Fact:
    """Our own task only files a request. HA's task does the work, and leaves the guest in place if it fails."""
    says = f"HA's migration of {guest.label} has failed; list_jobs shows its task"
    return task_failed_fact(says, guest, "qmigrate" if guest.kind == "qemu" else "vzmigrate")


def _downtime(move: Move) -> str:
    if any(mover.is_on and not mover.is_live for mover in move.movers):
        how = "down until restarted there"
    else:
        how = "live" if any(mover.is_on for mover in move.movers) else "stopped"
    copying = f", copies {size_text(move.copied)}" if move.copied else ""
    return how + copying + (f" to {move.storage}" if move.storage else "")
