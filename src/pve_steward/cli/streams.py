"""Standard input and output, which behave differently on Windows."""

import io
import sys
from typing import TextIO


def is_terminal(stream: TextIO | None) -> bool:
    """Whether a person may be there. Python has no stream where the process was started with it closed."""
    if stream is None or not stream.isatty():
        return False
    if sys.platform == "win32":
        import ctypes
        import msvcrt
        from ctypes import wintypes

        # On Windows, `isatty` is true of every character device, NUL among them. Only a console has a mode.
        handle = wintypes.HANDLE(msvcrt.get_osfhandle(stream.fileno()))
        return bool(ctypes.windll.kernel32.GetConsoleMode(handle, ctypes.byref(wintypes.DWORD())))
    return True


def make_all_text_printable() -> None:
    """Pipes and files get UTF-8, not the system's code page, and a terminal gets an escape for what it lacks.

    A result is printed after its change was made, so printing must not fail.
    """
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=stream.encoding if is_terminal(stream) else "utf-8", errors="backslashreplace")
