"""`pve-steward audit` and `audit verify`."""

from contextlib import closing
from typing import TYPE_CHECKING

import click

from pve_steward.cli.startup import is_demo, open_store

if TYPE_CHECKING:
    from pve_steward.store.database import Store


def _open_store() -> "closing[Store]":
    """Looking must not create a store, which would hide that the real one is missing."""
    from pve_steward.store.database import Store

    return closing(Store(open_store(demo=is_demo()).store.folder, read_only=True))


@click.group("audit", invoke_without_command=True)
@click.option("--last", type=click.IntRange(1), default=50, show_default=True, help="Number of entries.")
@click.option("--containing", default="", help="Only entries with this text, such as a job ID or a guest's name.")
@click.option("--json", "as_json", is_flag=True, help="Print each whole entry as a line of JSON.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet.")
@click.pass_context
def command(context: click.Context, last: int, containing: str, as_json: bool, as_csv: bool) -> None:
    """Show the audit trail, oldest first."""
    if context.invoked_subcommand:
        return
    if as_json and as_csv:
        raise click.UsageError("Give --json or --csv, not both.")
    from pve_steward.cli.exporting import csv_text, json_text
    from pve_steward.cli.terminal import table_lines
    from pve_steward.store.audit import AuditTrail
    from pve_steward.units import utc

    with _open_store() as store:
        entries = [] if store.was_never_made() else AuditTrail(store, []).latest(last, containing)
    if as_json:
        click.echo("".join(f"{json_text(entry)}\n" for entry in entries), nl=False)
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
    columns = ["entry", "time", "caller", "event", "id", "what"]
    click.echo(csv_text(columns, rows).rstrip("\n") if as_csv else "\n".join(table_lines(columns, rows)))


@command.command("verify")
@click.option("--head", default="", help="A head that an earlier run printed. Without one, a cut end cannot show.")
def verify(head: str) -> None:
    """Check that no entry was edited, removed or moved, and print the head."""
    from pve_steward.errors import StewardError
    from pve_steward.store.audit import AuditTrail

    with _open_store() as store:
        total, latest = AuditTrail(store, []).verify(head.strip().lower())
    if total == 0:
        next = "If changes were made, their store is gone or lies elsewhere: check PVE_STEWARD_STATE_DIR."
        raise StewardError("not_found", "The audit trail is empty, so there is nothing to verify.", next)
    click.echo(f"{total} entries are intact. Keep this head elsewhere: {latest}")
