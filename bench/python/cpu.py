"""`make bench-torch`: liboptim on the CPU, against PyTorch's fastest way to do the same job."""

import json
from argparse import Namespace
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import torch

import drop_in_costs
from agreement import CHECKED_SIZES, CHECKED_TABLE, require_agreement
from array_costs import any_array
from comparison import Comparison
from implementation import Implementation, Timed
from inputs import draw_model, draw_rows
from pipelines import Pipeline, Ways, clipping_ways, only_adamw
from scenarios import ROW_PATTERNS
from tables import Row, print_table
from targets import DROP_IN, LIBOPTIM, SPARSE_ADAM
from timing import Sampler, Timings, Work, staged_sampler, time_rounds
from with_torch import FromC, Model, drop_in, pytorch_best
from workloads import COMPACT, MAX_NORM, ROW_WIDTH, SPARSE, Case, tensor_sizes

FORMAT_TARGETS = [1.05, 1.5, 1.2, 1.2]  # of COMPACT without AMSGrad, over PyTorch's fused f32 step

TARGETS_CAPTION = """\
targets: medians of the ratios within each round, against the fastest baseline. at_least is of speed
and at_most of time. x_usual is the speed over the first baseline, which is the usual way."""


def require_side_effects(name: str, checked: Implementation) -> None:
    model = checked.model
    for tensor, (weights, grad) in enumerate(zip(model.weights, model.grads, strict=True)):
        master = checked.read("master", tensor).float()
        if not torch.allclose(weights.float(), master, rtol=2**-8, atol=0):
            raise SystemExit(f"{name} did not round its master to the weights of tensor {tensor}")
        if model.case.zero_grad and grad.any():
            raise SystemExit(f"{name} did not zero the gradient of tensor {tensor}")


def time_dense(options: Namespace, ours: Mapping[str, Case], theirs: Case, ways: Ways) -> Timings:
    in_bf16 = Case("bf16", amsgrad=theirs.amsgrad)  # so that its values are exact in every case
    source, (usual, *others) = draw_model(in_bf16, CHECKED_SIZES), ways
    for name in (*ours, *others):
        model = source.copy(case := ours.get(name, theirs))
        checked = FromC(model) if name in ours else Pipeline(model, ways[name])
        pair = {name: checked, usual: Pipeline(source.copy(theirs), ways[usual])}
        is_exact = case.moments == "f32" and case.master not in ("split8", "stochastic")
        require_agreement(pair, source, is_exact)
        for named in pair.items():
            require_side_effects(*named)

    def sampler(model: Model, step: Work) -> Sampler:
        """No implementation changes the gradients, unless it is to zero them."""
        load = partial(model.load, source.grads)
        return staged_sampler(load if model.case.zero_grad else lambda: None, step)

    source = draw_model(in_bf16, tensor_sizes(options.workload))
    shared = Pipeline(source.copy(theirs), ways[usual])
    models = {name: source.copy(case) for name, case in ours.items()}
    samplers = {name: sampler(model, FromC(model).step) for name, model in models.items()}
    samplers |= {name: sampler(shared.model, partial(way, shared)) for name, way in ways.items()}
    return time_rounds(samplers, options.rounds)


def clipping(options: Namespace) -> Iterator[Comparison]:
    case, ways = Case(max_norm=MAX_NORM, zero_grad=True), clipping_ways(not options.no_compile)
    timings = time_dense(options, {LIBOPTIM: case}, case, ways)
    yield Comparison(f"clip + step + zero, {options.workload}", timings, [*ways], {LIBOPTIM: 1.5})


def bf16_pipeline(options: Namespace) -> Iterator[Comparison]:
    case = Case("bf16", "f32", max_norm=MAX_NORM, loss_scale=1024)
    ours = {"liboptim, f32 master": case, "liboptim, split16": replace(case, master="split16")}
    ways, targets = clipping_ways(not options.no_compile), dict.fromkeys(ours, 2.2)
    timings = time_dense(options, ours, case, ways)
    yield Comparison(f"bf16 pipeline, {options.workload}", timings, [*ways], targets)


def formats(options: Namespace) -> Iterator[Comparison]:
    ways = {"torch fused f32": only_adamw}
    for amsgrad, title in [(False, "formats"), (True, "formats with AMSGrad")]:
        ours = {x.name.replace("8bit", "8-bit"): replace(x, amsgrad=amsgrad) for x in COMPACT}
        timings = time_dense(options, ours, Case(amsgrad=amsgrad), ways)
        targets = {} if amsgrad else dict(zip(ours, FORMAT_TARGETS, strict=True))
        yield Comparison(f"{title}, {options.workload}", timings, [*ways], targets)


def sparse_rivals(source: Model) -> Timed:
    makers = {LIBOPTIM: FromC, DROP_IN: drop_in, SPARSE_ADAM: pytorch_best}
    return {name: make(source.copy(SPARSE)) for name, make in makers.items()}


def time_rows(options: Namespace, timed: Timed, source: Model) -> Iterator[tuple[str, Timings]]:
    for pattern in ROW_PATTERNS:
        small = draw_model(SPARSE, CHECKED_TABLE)
        require_agreement(sparse_rivals(small), small, pattern=pattern)
    for name in timed.keys() - {SPARSE_ADAM}:  # which does so in its first step
        timed[name].touch_every_row(source.grads)
    rounds = 5 * options.rounds  # a step takes milliseconds, so it is noisy and cheap to sample
    for pattern in ROW_PATTERNS:
        rows = {x: draw_rows(pattern, len(timed[x].model.weights[0]), rounds + 1) for x in timed}
        samplers = {name: timed[name].sparse_sampler(source.grads, rows[name]) for name in timed}
        yield pattern, time_rounds(samplers, rounds)


def sparse(options: Namespace) -> Iterator[Comparison]:
    source = draw_model(SPARSE, [(options.table_rows, ROW_WIDTH)])
    for pattern, timings in time_rows(options, sparse_rivals(source), source):
        name = f"{pattern} rows of {options.table_rows:,}"
        yield Comparison(name, timings, [SPARSE_ADAM], {LIBOPTIM: 15, DROP_IN: 15})


def table_sizes(options: Namespace) -> Iterator[Comparison]:
    source = draw_model(SPARSE, [(options.table_rows, ROW_WIDTH)])
    tenfold = Model(SPARSE, [source.weights[0].repeat(10, 1)], [source.grads[0].clone()])
    models = {f"liboptim, {len(x.weights[0]):,} rows": x for x in (tenfold, source.copy(SPARSE))}
    large, small = timed = {name: FromC(model) for name, model in models.items()}
    for pattern, timings in time_rows(options, timed, source):
        yield Comparison(f"{pattern} rows, larger table", timings, [small], at_most={large: 1.5})


SECTIONS = {"clip": clipping, "bf16": bf16_pipeline, "formats": formats}
SECTIONS |= {"sparse": sparse, "table-size": table_sizes, "any-array": any_array}
SECTIONS |= drop_in_costs.SECTIONS


def main(options: Namespace) -> int:
    threads = options.threads or torch.get_num_threads()
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    facts = {"torch": torch.__version__, "threads": threads, "rounds": options.rounds}
    if not options.json:
        print(*(f"{name:<14} {value}" for name, value in facts.items()), sep="\n", flush=True)
    timings: list[Row] = []
    targets: list[Row] = []
    for section in options.sections:
        comparisons = list(SECTIONS[section](options))
        timings += (rows := [row for each in comparisons for row in each.timing_rows()])
        targets += [row for each in comparisons for row in each.verdict_rows()]
        if not options.json:
            print_table(f"{section}: medians; the spread is the interquartile range", rows)
    if options.json:
        print(json.dumps(facts | {"timings": timings, "targets": targets}, indent=2))
    else:
        print_table(TARGETS_CAPTION, targets)
    return 0
