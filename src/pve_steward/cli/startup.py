"""What commands share on their way up."""

import gc
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import UnionType
from typing import TYPE_CHECKING, Any, get_origin

import click

from pve_steward.cli.streams import is_terminal

if TYPE_CHECKING:
    from pve_steward.toolkit.toolbox import Toolbox


def is_demo() -> bool:
    return bool(click.get_current_context().find_root().params["demo"])


def program_name() -> str:
    """For a command that the reader is told to type."""
    return "pve-steward --demo" if is_demo() else "pve-steward"


def open_store(*, demo: bool) -> "Toolbox":
    """For commands that need only the store, so they run without a cluster's address or secret."""
    from pve_steward.config.loading import load_store_settings
    from pve_steward.server.assembly import demo_settings, store_toolbox

    return store_toolbox(demo_settings(os.environ) if demo else load_store_settings())


@contextmanager
def quick_imports() -> Iterator[None]:
    """For importing the MCP SDK, which builds hundreds of pydantic models that a server never uses."""
    gc.disable()
    from pydantic import BaseModel, TypeAdapter

    build_adapter = TypeAdapter.__init__

    def defer_adapter(adapter: Any, adapted: Any, **options: Any) -> None:
        """The SDK's client has adapters for unions, which would build every model in them."""
        if get_origin(adapted) is UnionType:
            options.setdefault("config", {"defer_build": True})
        build_adapter(adapter, adapted, **options)

    BaseModel.model_config["defer_build"] = True
    TypeAdapter.__init__ = defer_adapter  # type: ignore[assignment]
    try:
        yield
    finally:
        del BaseModel.model_config["defer_build"]
        TypeAdapter.__init__ = build_adapter  # type: ignore[method-assign]
        gc.freeze()
        # An answer from a large cluster is tens of thousands of objects without a cycle among them.
        gc.set_threshold(20_000)
        gc.enable()


def run_stdio(demo: bool, log_level: str = "warning", *, log_json: bool = False) -> None:
    if is_terminal(sys.stdin):
        # The SDK reads in a thread that nothing can interrupt, so Ctrl-C would wait for the next line.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        click.echo("Serving MCP over stdio, which is for a host. Ctrl-C ends it; --help lists the commands.", err=True)
    with quick_imports():
        import asyncio

        from pve_steward.server.assembly import open_toolbox
        from pve_steward.server.logs import start_logging
        from pve_steward.server.stdio import serve_stdio

        toolbox = open_toolbox(demo=demo)
    start_logging(toolbox, log_level, as_json=log_json)
    asyncio.run(serve_stdio(toolbox, demo=demo))
