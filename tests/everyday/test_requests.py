import pytest

from tests.everyday.jobs import AUDITOR, JOBS, cluster
from tests.harness import Person


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.request[:30])
async def test_each_job_can_be_done_and_its_check_fails_until_it_is(connect, job):
    sim, told = cluster(), ""
    assistant = await connect(sim, target=AUDITOR if job.auditor else {}, approval="auto", person=Person(True))
    assert not job.check(sim, "")
    for tool, arguments in job.solution:
        await assistant.call(tool, **arguments)
        told += assistant.text
    assert job.check(sim, told), told
