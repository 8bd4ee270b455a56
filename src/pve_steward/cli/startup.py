"""What commands share on their way up."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import click


def is_demo() -> bool:
    return bool(click.get_current_context().find_root().params["demo"])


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
        gc.enable()


def run_stdio(demo: bool) -> None:
    with quick_imports():
        import asyncio

        from pve_steward.server.assembly import open_toolbox
        from pve_steward.server.stdio import serve_stdio

        toolbox = open_toolbox(demo=demo)
    asyncio.run(serve_stdio(toolbox))
