"""Tables that fit the terminal. Sentences are wrapped, but no ID, volume or command is ever broken or cut."""

import shutil
import sys

import click
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pve_steward.cli.streams import is_terminal

GAP = "  "
NARROWEST_SENTENCE = 24


def fitted_lines(columns: list[str], rows: list[list[str]], indent: int = 0) -> list[str]:
    """Columns that find no room go beneath their row. Piped, each row is one line, for `grep` and `awk`."""
    room = shutil.get_terminal_size().columns - indent if is_terminal(sys.stdout) else sys.maxsize
    widths = _widths(columns, rows, room)
    console = Console(width=max(room, 1))
    head = _row_lines(columns, widths, console)
    lines = [click.style(line, bold=True) for line in head]
    for row in rows:
        beneath = [f"{columns[at]}: {text}" for at, text in enumerate(row) if at not in widths and text not in "-"]
        lines += _row_lines(row, widths, console) + _packed(beneath, room)
    return lines


def _widths(columns: list[str], rows: list[list[str]], room: int) -> dict[int, int]:
    """By position, for the columns that stand side by side."""
    cells = dict(enumerate(zip(columns, *rows, strict=True)))
    whole = {at: max(map(cell_len, texts)) for at, texts in cells.items()}
    if _total(whole) <= room:
        return whole
    widths = {at: _narrowest(texts, whole[at]) for at, texts in cells.items()}
    while _total(widths) > room and len(widths) > 1:
        widest = max(widths, key=widths.__getitem__)
        del widths[widest if widths[widest] > room // 2 else max(widths)]
    while _total(widths) < room and (wrapped := [at for at in widths if widths[at] < whole[at]]):
        widths[min(wrapped, key=widths.__getitem__)] += 1
    return widths


def _narrowest(texts: tuple[str, ...], whole: int) -> int:
    if any("`" in text for text in texts):
        return whole  # A command that is wrapped cannot be copied.
    longest_word = max((cell_len(word) for text in texts for word in text.split()), default=0)
    return min(whole, max(longest_word, NARROWEST_SENTENCE))


def _total(widths: dict[int, int]) -> int:
    return sum(widths.values()) + len(GAP) * (len(widths) - 1)


def _row_lines(row: list[str], widths: dict[int, int], console: Console) -> list[str]:
    if all(cell_len(row[at]) <= width for at, width in widths.items()):
        # Laying out a row takes rich a millisecond, and a listing may have tens of thousands.
        return [GAP.join(set_cell_size(row[at], width) for at, width in widths.items()).rstrip()]
    grid = Table.grid(padding=(0, len(GAP), 0, 0))
    for width in widths.values():
        grid.add_column(min_width=width, max_width=width, overflow="fold")
    grid.add_row(*(Text(row[at]) for at in widths))
    lines = console.render_lines(grid, console.options.update_width(_total(widths)))
    return ["".join(segment.text for segment in line).rstrip() for line in lines]


def _packed(parts: list[str], room: int) -> list[str]:
    lines: list[str] = []
    for part in parts:
        if lines and cell_len(lines[-1] + GAP + part) <= room:
            lines[-1] += GAP + part
        else:
            lines.append(GAP * 2 + part)
    return lines
