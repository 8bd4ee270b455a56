"""What the gate's reads give a caller who asks for a shape."""

import pytest
from msgspec import Struct

from pve_steward.errors import StewardError
from pve_steward.gate.facts import Observation
from pve_steward.gate.plan import Fact
from pve_steward.wire.reader import Envelope


class Job(Struct):
    vmid: int


class OneJob:
    def __init__(self):
        self.asked = []

    async def envelope(self, path, shape, params):
        self.asked.append(path)
        if path != "/job":
            raise StewardError("not_found", "There is no such job.", "List the jobs.")
        return Envelope({"vmid": "100"})


async def test_shapes_and_facts_share_one_read():
    api = OneJob()
    seen = Observation(api)
    assert await seen.read("/job", Job) == Job(100)
    assert await seen.read("/job", dict[str, str], {}) == {"vmid": "100"}
    assert await seen.holds(Fact("it backs up 100", "/job", {"vmid": 100}))
    assert api.asked == ["/job"]


async def test_what_does_not_exist_is_none():
    assert await Observation(OneJob()).read("/other", Job) is None


async def test_an_answer_of_another_shape_is_refused():
    with pytest.raises(StewardError) as refusal:
        await Observation(OneJob()).read("/job", list[Job])
    assert refusal.value.code == "bad_answer"
