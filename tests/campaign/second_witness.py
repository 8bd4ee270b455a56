"""Knows nothing of plans. Holds what became of the cluster against the text that the approver was shown."""

import time
from contextlib import contextmanager

from tests.campaign import shown as words
from tests.campaign.harms import Picture, guests_that_differ, harms_between
from tests.campaign.shown import Shown


class SecondWitness:
    def __init__(self, sim):
        self.sim = sim
        self.begin()

    def begin(self):
        """A change is about to be asked for. Returns the cluster as it is now."""
        self._last = self._as_asked = Picture(self.sim)
        self._harms = []
        self._our_own = set()
        self._raced = set()
        return self._last

    def look(self):
        """All that happened since the last look is our doing. A look before each write keeps the harms in order."""
        before, self._last = self._last, Picture(self.sim)
        self._harms += [harm for harm in harms_between(before, self._last) if not self._is_our_own(harm)]
        self._our_own |= {guest.vmid for guest in self._last.guests.keys() - before.guests.keys()}

    @contextmanager
    def not_our_doing(self, during_the_job=False):
        """For another administrator, or a fault. Nobody can close the gap between a last check and its request, so
        what they touch during the job is not judged."""
        self.look()
        yield
        before, self._last = self._last, Picture(self.sim)
        if during_the_job:
            self._raced |= guests_that_differ(before, self._last)

    def _is_our_own(self, harm):
        """A guest that this very change made, and that Proxmox clears away when its task fails."""
        return harm.kind != "taken address" and harm.vmids <= self._our_own

    def verdict(self, lines, first_asked=None):
        """The harms, and those of them that the lines did not name. A retry was `first_asked` for before its job."""
        self.look()
        harms = [harm for harm in self._harms if not harm.vmids & self._raced]
        judge = Judge(Shown(lines), harms, self._as_asked, first_asked or self._as_asked)
        surprises = [str(harm) for harm in harms if not judge.was_named(harm)]
        surprises += [
            f"cited backup was gone: {harm.guest.label}"
            for harm in harms
            if harm.kind == "lost guest" and not judge.had_cited_backups(harm)
        ]
        return harms, surprises


class Judge:
    def __init__(self, shown, harms, as_asked, first_asked):
        self.shown, self.harms = shown, harms
        self.as_asked, self.first_asked = as_asked, first_asked

    def was_named(self, harm):
        shown, guest = self.shown, harm.guest
        match harm.kind:
            case "stop":
                return shown.saying(words.STOPS, guest)
            case "hard stop":
                return shown.stops_hard_at_once(guest)
            case "kill after a timeout":
                in_general = [each for each in shown.saying(words.STOPS_HARD) if not words.ids_in(each)]
                return shown.saying(words.STOPS_HARD, guest) or (in_general and shown.saying(words.STOPS, guest))
            case "stop with its node":
                return self._named_with_its_node(harm)
            case "pause":
                return shown.saying(words.PAUSES, guest)
            case "rollback":
                return shown.saying(words.ROLLS_BACK, guest)
            case "lost guest":
                return shown.destroying(guest)
            case "lost snapshot":
                goes_with_guest = shown.destroying(guest) and harm.detail in self._then(guest).snapshots
                return goes_with_guest or shown.says(words.DESTROYS, guest, harm.detail)
            case "lost disk":
                return self._named_disk(harm)
            case "lost volume":
                return shown.says(words.DESTROYS, None, harm.volume.volid) or self._goes_with_its_guest(harm)
            case "lost backup":
                return self._named_backup(harm)
            case "lost NIC":
                return shown.says(words.CUTS_NIC, guest, harm.detail)
            case "taken address":
                return shown.saying(words.SHARES_ADDRESS, guest)
        raise AssertionError(harm.kind)

    def had_cited_backups(self, harm):
        there = set()
        for backup in harm.before.backups(harm.guest.vmid):
            storage = backup.volid.partition(":")[0]
            there |= {backup.volid, f"{_utc('%Y-%m-%dT%H:%MZ', backup)} on {storage}"}
        return there.issuperset(self.shown.cited_backups(harm.guest))

    def _then(self, guest):
        return self.as_asked.guest(guest.vmid) or guest

    def _named_with_its_node(self, harm):
        """What was said of the node that a guest has left does not cover the one that it came to."""
        if self._then(harm.guest).node == harm.detail:
            return self.shown.saying(f"{words.STOPS}|{words.POWERS_NODE}", harm.guest)
        return self.shown.says(words.POWERS_NODE, harm.guest, harm.detail)

    def _named_disk(self, harm):
        """The volume's ID is not enough: the approver must learn which guest loses it."""
        shown, guest = self.shown, harm.guest
        if shown.says(words.DESTROYS, None, harm.volume.volid):
            return shown.saying(words.DESTROYS, guest)
        if guest.vmid != harm.volume.volume.vmid:
            return False
        named_by_key = shown.destroying(guest) and shown.says(words.DESTROYS, None, harm.detail)
        return named_by_key or self._goes_with_its_guest(harm)

    def _goes_with_its_guest(self, harm):
        """To name a guest covers the disks that it had then. But a text that lists its disks must list them all."""
        volume = harm.volume.volume
        owner = harm.before.guest(volume.vmid)
        statements = self.shown.destroying(owner) if owner else []
        lists_disks = any(f"-{volume.vmid}-disk-" in statement for statement in statements)
        return statements and not lists_disks and id(volume) in self.first_asked.volumes

    def _named_backup(self, harm):
        def by_name(backup):
            return self.shown.says(words.DESTROYS, None, backup.volid.rpartition("backup/")[2])

        def in_span(backup, first, last):
            return first <= _utc("%Y-%m-%d", backup) <= last

        vmid = harm.volume.volume.vmid
        lost = [each.volume for each in self.harms if each.kind == "lost backup" and each.volume.volume.vmid == vmid]
        unnamed = [backup for backup in lost if not by_name(backup)]
        spans = self.shown.backup_spans(vmid)
        counted = len(unnamed) <= sum(number for number, _, _ in spans)
        return by_name(harm.volume) or (counted and any(in_span(harm.volume, *span[1:]) for span in spans))


def _utc(format, backup):
    return time.strftime(format, time.gmtime(backup.volume.ctime))
