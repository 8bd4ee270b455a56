"""Opens an address on the user's desktop.

`webbrowser` will not do: it falls back on text browsers, and lets them write to our output, which is a protocol.
"""

import asyncio
import contextlib
import os
import shlex
import shutil
import subprocess
import sys

LAUNCH_SECONDS = 2


def has_desktop() -> bool:
    if os.environ.get("BROWSER", "").strip():
        return True
    if sys.platform in ("win32", "darwin"):
        return "SSH_CONNECTION" not in os.environ
    return bool((os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")) and shutil.which("xdg-open"))


async def open_address(url: str, secrets: list[str]) -> bool:
    """Whether a browser took it. No variable that holds one of the secrets is passed on."""
    with contextlib.suppress(OSError, ValueError, IndexError):
        if sys.platform == "win32" and not os.environ.get("BROWSER", "").strip():
            os.startfile(url)
            return True
        environment = {
            name: value
            for name, value in os.environ.items()
            if value.strip() not in secrets and not name.startswith("PROXMOX_")
        }
        nowhere = subprocess.DEVNULL
        launcher = subprocess.Popen(
            _command(url), stdin=nowhere, stdout=nowhere, stderr=nowhere, env=environment, start_new_session=True
        )
        try:
            return await asyncio.to_thread(launcher.wait, LAUNCH_SECONDS) == 0
        except subprocess.TimeoutExpired:
            # It is the browser itself, or stays for as long as that runs.
            return True
    return False


def _command(url: str) -> list[str]:
    """`BROWSER` is a list of commands, of which the first counts. The address takes the place of `%s`, or goes last."""
    chosen = os.environ.get("BROWSER", "").strip().split(os.pathsep)[0]
    if not chosen:
        return ["open" if sys.platform == "darwin" else "xdg-open", url]
    words = [chosen] if shutil.which(chosen) else shlex.split(chosen)
    return [word.replace("%s", url) for word in words] if "%s" in chosen else [*words, url]
