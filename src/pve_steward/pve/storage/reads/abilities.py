"""What each storage of a cluster can do, which rests on its type and its settings."""

from pve_steward.pve.inventory.view import Cluster
from pve_steward.pve.storage.abilities import BY_TYPE, ByStorage, abilities_of
from pve_steward.pve.storage.reads.holdings import read_definitions


async def read_abilities(cluster: Cluster) -> ByStorage:
    definitions = await cluster.warnings.attempt("the storages' settings", read_definitions(cluster.api))
    return {
        each.storage: abilities_of(each.type, each.format, each.chains_snapshots)
        for each in definitions or ()
        if each.type in BY_TYPE
    }
