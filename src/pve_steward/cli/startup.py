"""What commands share on their way up."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from pve_steward.changes.gate import Gate


def is_demo() -> bool:
    return bool(click.get_current_context().find_root().params["demo"])


def open_gate() -> "Gate":
    """For commands that need only the store, so they run with no cluster configured."""
    import os

    from pve_steward.changes.gate import Gate
    from pve_steward.config.loading import load_settings
    from pve_steward.server.assembly import demo_settings

    return Gate(demo_settings(os.environ) if is_demo() else load_settings())


@contextmanager
def quick_imports() -> Iterator[None]:
    """For importing the MCP SDK, which builds hundreds of pydantic models that a server never uses."""
    gc.disable()
    from pydantic import BaseModel

    BaseModel.model_config["defer_build"] = True
    try:
        yield
    finally:
        del BaseModel.model_config["defer_build"]
        gc.freeze()
        # An answer from a large cluster is tens of thousands of objects without a cycle among them.
        gc.set_threshold(20_000)
        gc.enable()


def run_stdio(demo: bool) -> None:
    with quick_imports():
        import asyncio

        from pve_steward.server.assembly import open_toolbox
        from pve_steward.server.logs import start_logging
        from pve_steward.server.stdio import serve_stdio

        toolbox = open_toolbox(demo=demo)
    start_logging(toolbox, "warning", as_json=False)
    asyncio.run(serve_stdio(toolbox))
