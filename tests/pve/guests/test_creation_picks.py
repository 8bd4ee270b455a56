"""A new guest is made as its plan said, even if another choice would be better by then."""

from tests.harness import writes


async def plan_and_fill_its_node(assistant, sim, free_mib):
    plan = await assistant.call("create_guest", name="fresh", image="genericcloud", dry_run=True)
    node = plan["expected"]["node"]
    resources = (await assistant.call("read_api", path="/nodes", fields=["node", "mem", "maxmem"]))["rows"]
    [(used, total)] = [row[1:] for row in resources if row[0] == node]
    sim.nodes[node].memory -= total - used - free_mib * 2**20
    return plan


async def test_it_goes_to_the_planned_node_though_another_has_more_room_now(assistant, sim):
    plan = await plan_and_fill_its_node(assistant, sim, 4096)
    fresh = await assistant.call("create_guest", name="other", image="genericcloud", dry_run=True)
    assert fresh["expected"]["node"] != plan["expected"]["node"]
    done = await assistant.call("apply_plan", plan_id=plan["plan_id"])
    assert sim.guests[done["result"]["vmid"]].node == plan["expected"]["node"]


async def test_it_is_refused_if_the_planned_node_has_no_room_left(assistant, sim):
    plan = await plan_and_fill_its_node(assistant, sim, 100)
    error = await assistant.error("apply_plan", plan_id=plan["plan_id"])
    assert (error["code"], writes(sim)) == ("plan_stale", [])


async def test_start_as_an_option_waits_for_the_password(assistant, sim):
    arguments = {"image": "genericcloud", "vmid": 700, "password": "long-enough", "options": {"start": True}}
    await assistant.change("create_guest", name="fresh", **arguments)
    assert [request.rpartition("/")[2] for request in writes(sim)] == ["qemu", "config", "resize", "start"]
