"""Results as a person reads them. Text from the cluster is never markup, and never a terminal sequence."""

from collections.abc import Mapping
from typing import Any

import click

from pve_steward.errors import ErrorDict
from pve_steward.units import one_line


def print_error(error: ErrorDict) -> None:
    click.secho(one_line(f"{error['code']}: {error['message']}"), fg="red", err=True)
    click.echo(one_line(error["next"]), err=True)


def print_result(result: Mapping[str, Any]) -> None:
    for line in result_lines({name: value for name, value in result.items() if name not in ("error", "warnings")}):
        click.echo(line)
    print_problems(result)


def print_problems(result: Mapping[str, Any]) -> None:
    for warning in result.get("warnings", []):
        click.secho(f"warning: {one_line(warning)}", fg="yellow", err=True)
    if "error" in result:
        print_error(result["error"])


def result_lines(result: Mapping[str, Any], indent: int = 0) -> list[str]:
    lines = []
    for key, value in result.items():
        name = one_line(key)
        if key == "rows" and "columns" in result:
            lines += table_lines(result["columns"], value, indent)
        elif key == "columns" and "rows" in result:
            continue
        elif isinstance(value, dict):
            lines += [f"{name}:", *(f"  {line}" for line in result_lines(value, indent + 2))]
        elif isinstance(value, list) and (key == "steps" or len(cell(value)) > 80):
            lines += [f"{name}:", *(f"  {line}" for item in value for line in _item_lines(item))] if value else []
        elif isinstance(value, str) and "\n" in value.strip():
            lines += [f"{name}:", *(f"  | {one_line(line)}" for line in value.splitlines())]
        else:
            lines.append(f"{name}: {cell(value)}")
    return lines


def table_lines(columns: list[str], rows: list[list[Any]], indent: int = 0) -> list[str]:
    from pve_steward.cli.tables import fitted_lines

    return fitted_lines(list(map(cell, columns)), [list(map(cell, row)) for row in rows], indent)


def cell(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(cell, value))
    if isinstance(value, dict):
        return " ".join(f"{one_line(str(name))}={cell(item)}" for name, item in value.items())
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "-" if value is None else one_line(str(value))


def _item_lines(item: Any) -> list[str]:
    first, *rest = (result_lines(item) or [""]) if isinstance(item, dict) else [cell(item)]
    return [f"- {first}", *(f"  {line}" for line in rest)]
