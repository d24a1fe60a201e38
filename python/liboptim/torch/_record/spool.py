"""Writes a safetensors file whose entries grow by turns, without holding them in memory."""

import ctypes
import json
import math
import os
import struct
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from liboptim._C import replace_file

_DTYPE_NAMES = {torch.float64: "F64", torch.float32: "F32", torch.int64: "I64"}
_DTYPE_NAMES |= {torch.float16: "F16", torch.bfloat16: "BF16"}
_COPIED_BYTES = 1 << 22


class Piece(NamedTuple):
    offset: int | None  # in the spool; None for zeros
    length: int


class Entry(NamedTuple):
    dtype: torch.dtype
    shape: Sequence[int]
    pieces: Sequence[Piece]


class Spool:
    """A nameless file beside the final one, since the temporary folder may be in memory."""

    def __init__(self, path: Path) -> None:
        if path.is_dir():
            raise IsADirectoryError(f"{str(path)!r} is a folder, but must name the file to write")
        if not path.parent.is_dir():
            raise FileNotFoundError(f"there is no folder for {str(path)!r}")
        self._path = path.absolute()
        replace_file(self._path, None)
        self._file = tempfile.TemporaryFile(dir=path.resolve().parent)  # noqa: SIM115

    def close(self) -> None:
        self._file.close()

    def add(self, values: Tensor) -> Piece:
        values = values.detach().cpu().resolve_neg().contiguous()
        offset = self._file.seek(0, os.SEEK_END)
        if values.nbytes:
            self._file.write((ctypes.c_char * values.nbytes).from_address(values.data_ptr()))
        return Piece(offset, values.nbytes)

    def entry_of(self, values: Tensor) -> Entry:
        return Entry(values.dtype, values.shape, [self.add(values)])

    def converted(self, entry: Entry, dtype: torch.dtype) -> Piece:
        """The one piece of an entry from `entry_of`, in that dtype."""
        (piece,) = entry.pieces
        if entry.dtype == dtype or not piece.length or piece.offset is None:
            return piece
        self._file.seek(piece.offset)
        stored = bytearray(self._file.read(piece.length))
        return self.add(torch.frombuffer(stored, dtype=entry.dtype).to(dtype))

    def write(self, entries: dict[str, Entry], metadata: dict[str, str]) -> None:
        """An earlier file of that name stays until the new one is whole."""
        # The widest first, so that all are aligned.
        entries = dict(sorted(entries.items(), key=lambda pair: -pair[1].dtype.itemsize))
        replace_file(self._path, self._chunks(entries, metadata))

    def _chunks(self, entries: dict[str, Entry], metadata: dict[str, str]) -> Iterator[bytes]:
        yield _header(entries, metadata)
        for offset, length in (piece for entry in entries.values() for piece in entry.pieces):
            self._file.seek(offset or 0)
            for done in range(0, length, _COPIED_BYTES):
                size = min(_COPIED_BYTES, length - done)
                yield bytes(size) if offset is None else self._file.read(size)


def _header(entries: dict[str, Entry], metadata: dict[str, str]) -> bytes:
    header: dict[str, object] = {"__metadata__": metadata}
    end = 0
    for name, (dtype, shape, _) in entries.items():
        offsets = end, (end := end + math.prod(shape) * dtype.itemsize)
        header[name] = {"dtype": _DTYPE_NAMES[dtype], "shape": [*shape], "data_offsets": offsets}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text
