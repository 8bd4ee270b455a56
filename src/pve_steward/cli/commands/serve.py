"""`pve-steward serve`."""

import click

from pve_steward.cli.startup import is_demo, quick_imports, run_stdio

LOOPBACK = "127.0.0.1"
PORT = 8765


@click.command("serve")
@click.option("--http", is_flag=True, help="Serve /mcp, /api, /metrics and the probes over HTTP.")
@click.option("--host", help=f"Address to listen on.  [default: {LOOPBACK}]")
@click.option("--port", type=click.IntRange(0, 65535), help=f"0 takes any free one.  [default: {PORT}]")
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text", show_default=True)
@click.option("--log-level", type=click.Choice(["info", "warning", "error"]), default="info", show_default=True)
def command(http: bool, host: str | None, port: int | None, log_format: str, log_level: str) -> None:
    """Serve MCP over stdio, or over HTTP for several callers. Logs go to standard error."""
    if not http and (host is not None or port is not None):
        raise click.UsageError("--host and --port need --http.")
    if not http:
        run_stdio(is_demo(), log_level, log_json=log_format == "json")
        return
    with quick_imports():
        import asyncio

        from pve_steward.server.assembly import open_toolbox
        from pve_steward.server.http.serving import HttpServer
        from pve_steward.server.logs import start_logging

        toolbox = open_toolbox(demo=is_demo())
        start_logging(toolbox, log_level, as_json=log_format == "json")
        server = HttpServer(toolbox, host or LOOPBACK, PORT if port is None else port, demo=is_demo())
    asyncio.run(server.serve_and_drain())
