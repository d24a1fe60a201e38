"""Prints rows of named cells as a Markdown table, aligned so that it reads well as text too."""

from collections.abc import Sequence
from typing import Any

Row = dict[str, Any]  # a cell of None does not apply


def cell_text(cell: str | float | None) -> str:
    if cell is None:
        return "-"
    return cell.replace("|", "\\|") if isinstance(cell, str) else f"{cell:.2f}"


def print_table(caption: str, rows: Sequence[Row]) -> None:
    """A table with no rows is left out."""
    columns = []
    for name in rows[0] if rows else ():
        cells = [cell_text(row[name]) for row in rows]
        width = max(map(len, [name, *cells]))
        align = str.rjust if any(isinstance(row[name], int | float) for row in rows) else str.ljust
        columns.append([align(text, width) for text in (name, width * "-", *cells)])
    if lines := [f"| {' | '.join(line)} |" for line in zip(*columns, strict=True)]:
        print("", caption, "", *lines, sep="\n", flush=True)
