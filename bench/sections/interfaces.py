"""Every tool through every interface, on clusters of other shapes than the two that are tuned on."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

from pve_steward.scripting.tools import NOT_IN_SCRIPTS

from .. import jobs, tokens
from ..client import Failed, Launch, connect, run_to_end
from ..cluster import Cluster, Shape, simulated
from ..conversation import Conversation
from ..options import Options
from ..players.reading import parsed
from ..report import Report, ms
from ..servers import launch_with_config
from ..timing import medians, seconds
from ..web import WebClient, free_port, listening
from .samples import SAMPLES

SHAPES = [Shape(3, 400, 12000, version=8), Shape(32, 250, 1000)]
REPEAT_BELOW_SECONDS = 0.5
INTERFACES = ("MCP", "REST", "script", "CLI")


async def measure(report: Report, options: Options) -> None:
    rows: dict[str, list[Any]] = {}
    for shape in SHAPES:
        with simulated(shape) as cluster:
            cluster.ask(jobs.prepare)
            for tool, cells in (await _time_tools(cluster)).items():
                rows.setdefault(tool, []).extend(cells)
    broken = [tool for tool, cells in rows.items() if any(isinstance(cell, Failed) for cell in cells)]
    measured = f"{len(rows) - len(broken)} of {len(rows)} tools" + (f"; not {', '.join(broken)}" if broken else "")
    report.goal("every tool through MCP, REST, a script and the CLI", "all answer", measured, not broken)
    report.table(
        "Every tool through every interface",
        f"In ms: the median of repeats, or one call for the CLI and where it took over {ms(REPEAT_BELOW_SECONDS)}. "
        f"A is {SHAPES[0]}; B is {SHAPES[1]}. Changes are planned, not made, but for `apply_plan`. "
        "Scripts and the CLI get every row, and the CLI starts Python. Tokens are those of the MCP call.",
        ("Tool", *(f"{shape} {column}" for shape in "AB" for column in (*INTERFACES, "tokens"))),
        [(tool, *map(_cell, cells)) for tool, cells in rows.items()],
    )


def _cell(value: object) -> object:
    if isinstance(value, Failed):
        return f"*{' '.join(str(value).split())[:140]}*"
    return value if isinstance(value, int) else ms(value)


async def _time_tools(cluster: Cluster) -> dict[str, list[Any]]:
    port = free_port()
    with launch_with_config(cluster) as launch:
        serving = replace(launch, command=[*launch.command, "serve", "--http", "--port", str(port)])
        async with connect(launch) as client, listening(serving, port):
            conversation = Conversation(client, cluster)
            ways = {
                "MCP": lambda tool, arguments: conversation.call(tool, **arguments),
                "REST": partial(_by_rest, port),
                "script": partial(_by_script, conversation),
                "CLI": partial(_by_command, launch),
            }
            await conversation.call("run_script", code="1")
            times: dict[str, list[Any]] = {}
            for tool in client.tools:
                name, is_change = tool["name"], "dry_run" in tool["inputSchema"]["properties"]
                times[name] = [await _time(name, is_change, interface, way) for interface, way in ways.items()]
                own = [call for call in conversation.calls if call.tool == name]
                times[name].append(tokens.count(str(own[-1])) if own else None)
            return times


async def _time(tool: str, is_change: bool, interface: str, way: Any) -> float | Failed | None:
    if interface == "script" and tool in NOT_IN_SCRIPTS:
        return None
    try:
        if tool not in SAMPLES:
            raise Failed("the benchmark has no sample call")
        sample = SAMPLES[tool]
        # A plan or a job belongs to the caller that made it.
        arguments = await sample(way, f"s{time.monotonic_ns()}") if callable(sample) else sample
        call = partial(way, tool, arguments | ({"dry_run": True} if is_change and interface != "script" else {}))
        first = await seconds(call)
        if interface == "CLI" or tool == "apply_plan" or first > REPEAT_BELOW_SECONDS:
            return first
        return (await medians(call, rounds=3, within=0.2))[0]
    except Failed as failure:
        return failure


async def _by_rest(port: int, tool: str, arguments: dict[str, Any]) -> str:
    async with WebClient(port) as web:
        return (await web.post(f"/api/{tool}", arguments)).decode()


async def _by_script(conversation: Conversation, tool: str, arguments: dict[str, Any]) -> str:
    listed = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
    # A script gets every row, which is more than it may return.
    code = f'answer = await {tool}({listed})\nanswer.get("rows", [answer])[:1]'
    answer = await conversation.call("run_script", code=code)
    return tokens.minified(parsed(answer).get("result"))


async def _by_command(launch: Launch, tool: str, arguments: dict[str, Any]) -> str:
    words = ["--yes"] if tool == "apply_plan" else []
    for name, value in arguments.items():
        for item in value if isinstance(value, list) else [value]:
            text = item if isinstance(item, str) else tokens.minified(item)
            words.append(f"--{name}" if item is True else f"--{name}={text}")
    return (await run_to_end(replace(launch, command=[*launch.command, "call", tool, "--json", *words]))).decode()
