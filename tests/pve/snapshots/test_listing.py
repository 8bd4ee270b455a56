"""list_snapshots."""

from pve_steward.simulator import Fault


async def test_snapshots_are_listed_by_age(assistant):
    rows = await assistant.rows("list_snapshots", min_age_days=50)
    assert [(row["id"], round(row["age_days"] / 30)) for row in rows] == [(107, 3), (207, 2)]


async def test_a_node_that_hangs_costs_a_warning_that_names_it(connect, sim):
    sim.faults.append(Fault(path="/nodes/pve3/*", hang=True))
    answer = await (await connect(sim, target={"timeout": 0.5})).read("list_snapshots", guests=["107", "105"])
    assert answer["total"] == 2
    assert "win11 (105)" in answer["warnings"][0]
