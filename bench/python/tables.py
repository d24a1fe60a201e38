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
        texts = [{k: f"{v:.2f}" if isinstance(v, float) else v for k, v in x.items()} for x in rows]
        table = tabulate(texts, "keys", "github", missingval="-", disable_numparse=True)
        print("", caption, "", table, sep="\n", flush=True)
