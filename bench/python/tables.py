"""Prints rows of named cells as a Markdown table.

gpu.py and training_memory.py do without this module, since `make gpu-check` installs nothing.
"""

from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

Row = dict[str, Any]  # a cell of None does not apply


def print_table(caption: str, rows: Sequence[Row]) -> None:
    """A table with no rows is left out. Text stays as it is, even if it looks like a number."""
    if rows:
        columns = zip(*(row.values() for row in rows), strict=True)
        texts = [i for i, column in enumerate(columns) if any(isinstance(x, str) for x in column)]
        table = tabulate(rows, "keys", "github", ".2f", missingval="-", disable_numparse=texts)
        print("", caption, "", table, sep="\n", flush=True)
