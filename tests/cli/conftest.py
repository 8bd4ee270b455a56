import asyncio

import pytest
from click.testing import CliRunner

from pve_steward.cli.main import main
from pve_steward.config.loading import config_path
from pve_steward.simulator import presets


@pytest.fixture
def sim():
    return presets.build("healthy")


@pytest.fixture
async def node(https, sim):
    return await https(sim)


@pytest.fixture
def config_file():
    config_path().parent.mkdir(parents=True)
    return config_path()


@pytest.fixture
def steward():
    """Runs the command without a terminal, in a thread so that the simulator goes on serving."""

    async def steward(*words, input=None, **environment):
        result = await asyncio.to_thread(CliRunner().invoke, main, words, input, environment, catch_exceptions=False)
        assert presets.TOKEN_SECRET not in result.output
        return result

    return steward
