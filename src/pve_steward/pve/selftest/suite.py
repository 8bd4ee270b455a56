"""The self-test of Proxmox VE, as the command takes it."""

from pve_steward.pve.selftest.changes import prepare_changes
from pve_steward.pve.selftest.disguise import PveDisguise
from pve_steward.pve.selftest.read_checks import check_reads
from pve_steward.selftest.run import Suite

SUITE = Suite(check_reads, prepare_changes, PveDisguise)
