"""Commands as the reader's shell takes them."""

import re
import shlex
import sys


def command_line(words: list[str]) -> str:
    """On Windows there are two lines if cmd and PowerShell need different quotes."""
    if sys.platform != "win32":
        return shlex.join(words)
    for_cmd = _quoted(words, '"')
    if not re.search("[$`]", for_cmd):
        return for_cmd
    # PowerShell expands these two between double quotes, which are the only quotes that cmd knows.
    for_powershell = _quoted([word.replace("'", "''") for word in words], "'")
    return f"In cmd:\n{for_cmd}\nIn PowerShell:\n{for_powershell}"


def _quoted(words: list[str], quote: str) -> str:
    """`--` is quoted too, since PowerShell drops a bare one on its way to a script such as npm's claude.ps1."""
    return " ".join(word if re.fullmatch(r"-*\w[\w-]*", word) else f"{quote}{word}{quote}" for word in words)
