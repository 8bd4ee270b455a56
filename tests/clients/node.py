"""Runs programs on the Node.js that package.json pins, which the conformance suite needs."""

import asyncio
import os
from pathlib import Path

FOLDER = Path(__file__).parent
BIN = FOLDER / "node_modules" / ".bin"


async def run(program, *arguments, cwd, environment=None, check=True):
    """What it printed and what it logged."""
    path = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    process = await asyncio.create_subprocess_exec(
        BIN / program,
        *arguments,
        cwd=cwd,
        env={**os.environ, "PATH": path, "NO_COLOR": "1", **(environment or {})},
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    printed, logged = (stream.decode() for stream in await process.communicate())
    assert process.returncode == 0 or not check, printed + logged
    return printed, logged
