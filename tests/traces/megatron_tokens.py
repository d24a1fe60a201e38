"""tests/data/tokens: the bytes of sample.txt as token sets, from Megatron's own writer.

There is a set for each integer dtype, and a multimodal one. A line is a sequence, and a paragraph
is a document. versions.txt says what wrote them.
"""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

FOLDER = Path(__file__).resolve().parent.parent / "data" / "tokens"
DTYPES = (np.uint8, np.int8, np.int16, np.uint16, np.int32, np.int64)


def create_builder(path: Path, dtype: type[np.integer[Any]], multimodal: bool) -> Any:
    # Importing Megatron decorates its layers with this, which newer versions of PyTorch lack.
    if not hasattr(torch.jit, "script"):
        torch.jit.script = lambda function: function
    from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder

    return IndexedDatasetBuilder(str(path), dtype, multimodal)


def write_set(name: str, dtype: type[np.integer[Any]], multimodal: bool = False) -> None:
    builder = create_builder(FOLDER / f"{name}.bin", dtype, multimodal)
    for line in (FOLDER / "sample.txt").read_bytes().splitlines(keepends=True):
        builder.add_item(torch.tensor(list(line)))
        if line.isspace():
            builder.end_document()
    builder.end_document()
    builder.finalize(str(FOLDER / f"{name}.idx"))


def main() -> None:
    for dtype in DTYPES:
        write_set(dtype.__name__, dtype)
    write_set("multimodal", np.uint8, multimodal=True)
    versions = ", ".join(f"{name} {version(name)}" for name in ("megatron-core", "torch", "numpy"))
    (FOLDER / "versions.txt").write_text(f"{versions}\n")
    print(f"tokens: {versions}")


if __name__ == "__main__":
    main()
