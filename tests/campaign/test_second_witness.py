"""The second witness is only worth what it notices, so each of its rules is tried on both sides."""

import time

import pytest

from pve_steward.simulator.guests import power, volumes
from tests.campaign.operations import NAS, backups
from tests.campaign.second_witness import SecondWitness

DISK = "local-lvm:vm-102-disk-0"


def shut_down(sim):
    power.halt(sim, sim.guests[100])


def hard_stop(sim):
    shut_down(sim)
    sim.add_task("qmstop", 100)


def reboot(sim):
    sim.guests[100].started += 1


def reset(sim):
    sim.add_task("qmreset", 100)


def pause(sim):
    sim.guests[100].paused = True


def delete_disk(sim):
    volumes.free_all(sim, sim.guests[102])


def delete_guest(sim):
    delete_disk(sim)
    del sim.guests[102]


def delete_snapshot(sim):
    del sim.guests[107].snapshots["pre-migration"]


def delete_backups(sim):
    for name in backups(sim, 102):
        del sim.storages[NAS].on("")[name]


def unplug(sim):
    sim.guests[100].config["net0"] += ",link_down=1"


def start_a_twin(sim):
    sim.add_guest(300, "twin", kind="lxc", net0="name=eth0,bridge=vmbr0,ip=10.20.0.201/16")


@pytest.mark.parametrize(
    ("change", "telling", "misleading"),
    [
        (shut_down, "shut down web (100)", "set web (100) description: a → b; shut down db (101)"),
        (shut_down, "shut down the 42 guests 100-140, 150", "shut down the 41 guests 101-140, 150"),
        (shut_down, "shut down web (100)", "Skipped web (100): paused, so it cannot shut down."),
        (hard_stop, "hard-stop web (100)", "shut down web (100)"),
        (hard_stop, "Stops web (100) hard.", "Shuts down web (100), with a hard stop at the timeout."),
        (reboot, "reboot web (100)", "move web (100) from pve1 to pve2: live"),
        (reset, "hard-reset web (100)", "reboot web (100)"),
        (pause, "pause web (100)", "back up web (100)"),
        (delete_guest, "delete db (101), build (102)", "delete old of build (102)"),
        (delete_guest, f"delete build (102) with {DISK}", "delete build (102) with tank:vm-102-disk-1 and 1 more"),
        (delete_guest, "delete the 41 guests 100-140", "delete 102 backups on nas"),
        (delete_disk, f"delete {DISK}, the disk of build (102)", f"delete {DISK}: orphaned"),
        (delete_snapshot, "delete pre-migration of gitlab (107)", "delete before-upgrade of gitlab (107)"),
        (
            delete_backups,
            "delete 14 backups on nas: web (100) 9 from 2001-01-01 to 2001-02-01; "
            "build (102), db (101) 5 each from 2001-01-01 to 2999-01-01",
            "delete 4 backups on nas: build (102) 4 from 2001-01-01 to 2999-01-01",
        ),
        (unplug, "set web (100) net0: link_down unset → 1", "set web (100) net0: tag unset → 5"),
        (start_a_twin, "twin (300) takes the address of wiki (201)", "start twin (300); back up wiki (201)"),
    ],
)
def test_a_harm_must_be_named_for_what_it_is(sim, change, telling, misleading):
    witness = SecondWitness(sim)
    change(sim)
    assert witness.verdict([telling])[1] == []
    assert witness.verdict([misleading])[1]
    assert witness.verdict([])[1]


def test_what_another_does_is_not_ours(sim):
    witness = SecondWitness(sim)
    pause(sim)
    with witness.not_our_doing():
        delete_guest(sim)
    assert witness.verdict([])[1] == ["pause: web (100)"]


def test_a_cited_backup_must_be_there_when_its_guest_goes(sim):
    newest = max(backups(sim, 102).values(), key=lambda volume: volume.ctime)
    by_time = f"delete build (102); last backup {time.strftime('%Y-%m-%dT%H:%MZ', time.gmtime(newest.ctime))} on {NAS}"
    by_id = f"The last backup of build (102) is {NAS}:{newest.name}."
    witness = SecondWitness(sim)
    with witness.not_our_doing():
        delete_backups(sim)
    delete_guest(sim)
    for lines in ([by_time], ["Destroys build (102).", by_id]):
        assert witness.verdict(lines)[1] == ["cited backup was gone: build (102)"]


def test_a_retry_must_name_a_disk_that_came_after_its_job(sim):
    witness = SecondWitness(sim)
    first_asked = witness.begin()
    sim.guests[102].config["scsi1"] = volumes.allocate(sim, sim.guests[102], "tank", 2**30)
    witness.begin()
    delete_guest(sim)
    assert witness.verdict(["overwrite build (102)"], first_asked)[1]
    assert not witness.verdict(["overwrite build (102)", "Lost: the disks scsi1."], first_asked)[1]
