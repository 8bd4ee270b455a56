"""The index of the API costs more than any search in it, so it is kept."""

from pve_steward.pve.raw.tools import search
from pve_steward.wire.search import Index


async def test_the_index_is_built_once_for_many_searches(connect, real_schema, monkeypatch):
    builds = []

    def counted(entries):
        builds.append(len(entries))
        return Index(entries)

    monkeypatch.setattr(search, "Index", counted)
    assistant = await connect(real_schema(9), cache_seconds=2)
    for query in ("add a firewall rule", "wipe a disk", "create a user"):
        assert (await assistant.read("search_api", query=query))["matches"]
    assert len(builds) == 1
