"""The races on an embedding table: against SparseAdam, and against a table of another size."""

from collections.abc import Iterator, Mapping
from contextlib import closing

import torch

from agreement import require_agreement
from contenders import Model
from embeddings import Embedding, LiboptimEmbedding, TorchEmbedding, UniformRows, ZipfRows
from outcomes import Outcome
from settings import Settings
from turns import Timing, take_staged_turns
from workloads import GRADIENT_SCALE, WEIGHT_SCALE

LISTED_ROWS, ROW_WIDTH = 16_384, 64
CHECKED_TABLE_ROWS = 50_000
ENLARGEMENT = 10

# A step takes milliseconds, so its time is noisier and cheaper to sample than a dense one's.
ROUNDS_FACTOR = 5

PATTERNS: dict[str, type[UniformRows | ZipfRows]] = {"uniform": UniformRows, "Zipf": ZipfRows}
LIBOPTIM, SPARSE_ADAM = "liboptim", "torch SparseAdam"


def table_model(table_rows: int, device: str = "cpu") -> Model:
    table = torch.empty(table_rows, ROW_WIDTH, device=device).normal_(0, WEIGHT_SCALE)
    values = torch.empty(LISTED_ROWS, ROW_WIDTH, device=device).normal_(0, GRADIENT_SCALE)
    return Model([table], [values], amsgrad=False)


def check(settings: Settings) -> None:
    model = table_model(CHECKED_TABLE_ROWS)
    for pattern in PATTERNS.values():
        rows = pattern(CHECKED_TABLE_ROWS)
        with closing(LiboptimEmbedding(settings, model, rows)) as ours:
            theirs = TorchEmbedding(model, rows)
            require_agreement({LIBOPTIM: ours, SPARSE_ADAM: theirs}, SPARSE_ADAM, model)


def time_patterns(
    ours: Mapping[str, Embedding], rivals: Mapping[str, Embedding], settings: Settings
) -> Iterator[tuple[str, dict[str, Timing], dict[str, Timing]]]:
    contenders = {**ours, **rivals}
    sizes = sorted({len(contender.table) for contender in contenders.values()})
    for name, pattern in PATTERNS.items():
        rows = {size: pattern(size) for size in sizes}
        for contender in contenders.values():
            contender.rows = rows[len(contender.table)]
        rounds = ROUNDS_FACTOR * settings.rounds
        timings = take_staged_turns(contenders, settings.device.stopwatch, rounds)
        yield name, {key: timings[key] for key in ours}, {key: timings[key] for key in rivals}


def race_sparse_adam(settings: Settings) -> Iterator[Outcome]:
    check(settings)
    model, rows = table_model(settings.table_rows), UniformRows(settings.table_rows)
    with closing(LiboptimEmbedding(settings, model, rows)) as ours:
        ours.touch_every_row()  # SparseAdam does so in its first step, which is not timed
        rivals = {SPARSE_ADAM: TorchEmbedding(model, rows)}
        for pattern, our_times, their_times in time_patterns({LIBOPTIM: ours}, rivals, settings):
            race = f"{pattern} rows of {settings.table_rows:,}"
            yield Outcome(race, our_times, their_times, at_least={LIBOPTIM: 10})


def race_table_sizes(settings: Settings) -> Iterator[Outcome]:
    check(settings)
    model, rows = table_model(settings.table_rows), UniformRows(settings.table_rows)
    with (
        closing(LiboptimEmbedding(settings, model, rows)) as small,
        closing(LiboptimEmbedding(settings, model, rows, ENLARGEMENT)) as large,
    ):
        small.touch_every_row()
        large.touch_every_row()
        small_name, large_name = (f"liboptim, {len(x.table):,} rows" for x in (small, large))
        times = time_patterns({large_name: large}, {small_name: small}, settings)
        for pattern, large_times, small_times in times:
            race = f"{pattern} rows, larger table"
            yield Outcome(race, large_times, small_times, at_most={large_name: 1.5})
