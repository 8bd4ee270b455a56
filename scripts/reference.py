"""Prints docs/tools.md from the tools' declarations."""

from itertools import groupby

from pve_steward.config.settings import Settings
from pve_steward.gate.access import access_needed
from pve_steward.server.assembly import build_toolbox
from pve_steward.toolkit.schemas import input_schema, output_schema

INTRODUCTION = """# Tools

`make reference` writes this page from the tools' declarations.

- `guest` is an ID or a name. `guests` is a list of IDs, names, name globs, ranges such as `100-110`, `tag:x`, `pool:x`
  and `node:x`, any of which may match, less those with a leading `-`. A name that is ambiguous or unknown is an error.
- With several clusters each tool takes `target`. Reads span all of them without it; a change needs it.
- Sizes are typed with units: `512M`, `1.5G`, `+10G`. Times in results are UTC.
- **A list** takes `limit` (default 50, at most 500) and `cursor`, and returns `{columns, rows, total, next_cursor?}`.
  Scripts and `call --json` get every row, as objects.
- **A change** takes `dry_run` and `wait_seconds` (default 45), and returns `{status, summary, risk, steps, plan_id?,
  confirm?, job_id?, next?, expected?, result?}`. `status` is `planned`, `needs_confirmation`, `declined`, `unchanged`,
  `running`, `done`, `failed`, `partial` or `unknown`; the last three are errors, and add `error`. `steps` holds only
  what the summary does not say, with alike steps on one line; `get_job` pages them all.
- **An error** is `{"error": {code, message, retry, next}}`, where `retry` is `no`, `later` or `after_fix`.
- `warnings`, on any result, name what could not be seen.
"""


def section(tool):
    schema = input_schema(tool, ())
    told_above = ("dry_run", "wait_seconds") if tool.is_change else ("limit", "cursor") if tool.is_listing else ()
    access = f' Listed from `access = "{access_needed(tool.risks[0])}"`.' if tool.is_change else ""
    lines = [f"### {tool.name}", "", tool.description + access, ""]
    rows = [
        row(name, each, name in schema.get("required", ()))
        for name, each in schema["properties"].items()
        if name not in told_above
    ]
    if rows:
        lines += ["| Argument | Type | Meaning |", "|---|---|---|", *rows, ""]
    fields = tool.columns if tool.is_listing else () if tool.is_change else output_schema(tool, ())["properties"]
    if fields:
        lines += [f"{'Columns' if tool.is_listing else 'Returns'}: {', '.join(f'`{name}`' for name in fields)}.", ""]
    return lines


def row(name, schema, required):
    item = schema.get("items", schema)
    kind = ", ".join(f"`{choice}`" for choice in item["enum"]) if "enum" in item and name != "fields" else item["type"]
    kind = f"list of {kind}" if "items" in schema else kind
    meaning = schema["description"].replace("|", "\\|").replace("*", "\\*")
    return f"| `{name}`{' (required)' if required else ''} | {kind} | {meaning} |"


def reference():
    lines = [INTRODUCTION]
    for toolset, tools in groupby(build_toolbox(Settings()).catalogue.values(), key=lambda tool: tool.toolset):
        lines += [f"## {toolset}", "", *(line for tool in tools for line in section(tool))]
    return "\n".join(lines)


if __name__ == "__main__":
    print(reference(), end="")
