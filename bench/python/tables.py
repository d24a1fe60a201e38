"""Prints rows of named cells as an aligned table, or as Markdown."""

from collections.abc import Iterable, Sequence

# None: does not apply.
Row = dict[str, str | float | None]


def cell_text(cell: str | float | None) -> str:
    if cell is None:
        return "-"
    return cell if isinstance(cell, str) else f"{cell:.2f}"


def print_table(caption: str, rows: Sequence[Row]) -> None:
    columns = []
    for name in rows[0]:
        texts = [name, *(cell_text(row[name]) for row in rows)]
        align = str.ljust if isinstance(rows[0][name], str) else str.rjust
        columns.append([align(text, max(map(len, texts))) for text in texts])
    lines = ("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))
    print("", caption, *lines, sep="\n", flush=True)


def markdown_table(rows: Sequence[Row]) -> str:
    def line(cells: Iterable[str | float | None]) -> str:
        return "| " + " | ".join(cell_text(cell).replace("|", "\\|") for cell in cells) + " |"

    names = list(rows[0])
    body = (line(row[name] for name in names) for row in rows)
    return "\n".join([line(names), "|" + len(names) * "---|", *body])
