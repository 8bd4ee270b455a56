"""`pve-steward audit` and `audit verify`."""

import click

from pve_steward.cli.startup import is_demo, open_gate


@click.group("audit", invoke_without_command=True)
@click.option("--last", type=click.IntRange(1), default=50, show_default=True, help="Number of entries.")
@click.option("--containing", default="", help="Only entries with this text, such as a job ID or a guest's name.")
@click.option("--json", "as_json", is_flag=True, help="Print each whole entry as a line of JSON.")
@click.pass_context
def command(context: click.Context, last: int, containing: str, as_json: bool) -> None:
    """Show the audit trail, oldest first."""
    if context.invoked_subcommand:
        return
    import json

    from pve_steward.cli.terminal import table_lines
    from pve_steward.cluster.units import utc

    entries = open_gate(demo=is_demo()).audit.latest(last, containing)
    if as_json:
        click.echo("".join(f"{json.dumps(entry)}\n" for entry in entries), nl=False)
        return
    rows = [
        [
            entry["number"],
            utc(entry["time"]),
            entry["caller"],
            entry["event"],
            entry.get("job", entry.get("plan")),
            [entry[key] for key in ("status", "summary", "request", "approver", "upid", "detail") if key in entry],
        ]
        for entry in entries
    ]
    click.echo("\n".join(table_lines(["entry", "time", "caller", "event", "id", "what"], rows)))


@command.command("verify")
@click.option("--head", default="", help="A head that an earlier run printed. Without one, a cut end cannot show.")
def verify(head: str) -> None:
    """Check that no entry was edited, removed or moved, and print the head."""
    from pve_steward.errors import StewardError

    gate = open_gate(demo=is_demo())
    if not gate.store.path.exists():
        raise StewardError("not_found", f"There is no store at {gate.store.path}.", "Check PVE_STEWARD_STATE_DIR.")
    total, latest = gate.audit.verify(head.strip().lower())
    click.echo(f"{total} entries are intact. Keep this head elsewhere: {latest}")
