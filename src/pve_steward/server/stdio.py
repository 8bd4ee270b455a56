"""Serves one client over standard input and output."""

import logging
import os

from mcp.server.stdio import stdio_server

from pve_steward.jobs.pages import PagesOfTheWorker
from pve_steward.jobs.worker_process import WorkerProcess
from pve_steward.server import worker_main
from pve_steward.server.mcp_server import build_server
from pve_steward.server.page.local import LocalPages
from pve_steward.toolkit.toolbox import Toolbox


async def serve_stdio(toolbox: Toolbox, *, demo: bool) -> None:
    # The demo's cluster lives in this process, and a container ends with its first process.
    if not demo and os.getpid() != 1:
        toolbox.jobs.worker_process = WorkerProcess(worker_main.COMMAND, toolbox.settings, toolbox.store)
    own_pages = LocalPages(toolbox)
    # A container's loopback is not the user's.
    if toolbox.settings.approval_page and os.getpid() != 1:
        process = toolbox.jobs.worker_process
        toolbox.jobs.decisions.pages = PagesOfTheWorker(process) if process else own_pages
    if toolbox.problem:
        logging.getLogger(__name__).warning("%s %s", toolbox.problem.message, toolbox.problem.next)
    server = build_server(toolbox)
    try:
        async with stdio_server() as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())
    finally:
        await own_pages.close()
        await toolbox.close(drain_seconds=None)
