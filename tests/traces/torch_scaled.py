"""torch_scaled_{f32,bf16,f16}.safetensors: torch.amp.GradScaler, clip_grad_norm_ and AdamW with
AMSGrad over several tensors. The name gives the format of the weights and gradients. Runs f32 and
f64 keep p and the moments in their own precision, so with a 16-bit format p is the master copy.

The gradients are as backward leaves them, and some steps hold an Inf or a NaN. These are in the
folder "notes", where R is a run:

    scaler        F64 [4]          first scale, growth factor, backoff factor, growth interval
    R.norm            [steps]      of the unscaled gradients; not finite on a skipped step
    R.skipped     I64 [steps]
    R.next_scale  F64 [steps]
    R.rounded     F32 [points, n]  p, end to end, rounded to the format; only with a 16-bit one

The start, the gradients and `rounded` are exact in the format, and widened to F32.
"""

import numpy as np
import torch
from recording import (
    PRECISIONS,
    RESULT_NAMES,
    Array,
    Arrays,
    Case,
    Hyper,
    at_checkpoints,
    common_inputs,
    hypers,
    laid_out,
    prefixed,
    random_weights,
    stacked,
    warm_cosine,
    write,
)
from torch_dense import set_hyper, state_of

FORMATS = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
CASE = Case(decoupled=True, amsgrad=True, decay=True)
SIZES = [1, 67, 7, 32]
STEPS = 80
MAX_NORM = 1.0
SCALER = (65536.0, 2.0, 0.5, 5)


def rounded(values: Array, form: torch.dtype) -> Array:
    return np.asarray(torch.tensor(values).to(form).float().numpy())


def true_gradients(rng: np.random.Generator) -> Array:
    """With norms on both sides of MAX_NORM, and large enough to overflow f16 as the scale grows."""
    grads = rng.normal(0, 0.1, (STEPS, sum(SIZES))) * np.exp(rng.normal(0, 1, (STEPS, 1)))
    grads[3, -1] = np.inf
    grads[21, 0] = np.nan
    grads[22, 40] = -np.inf
    grads[57, 70] = np.nan
    return grads.astype(np.float32)


def run(inputs: Arrays, grads: Array, form: torch.dtype, dtype: str) -> tuple[Array, Arrays]:
    """Returns the scaled gradients that the run saw, and its results."""
    tensors = [x.clone() for x in torch.tensor(inputs["start"].astype(dtype)).split(SIZES)]
    optimizer = torch.optim.AdamW(tensors, amsgrad=True)
    scaler = torch.amp.GradScaler("cpu", *SCALER)
    scaled, reports, states = [], [], []
    updates = 0
    for hyper, grad in zip(hypers(inputs, CASE), grads, strict=True):
        set_hyper(optimizer, hyper)
        scaled.append(rounded(scaler.scale(torch.tensor(grad)).numpy(), form))
        for x, part in zip(
            tensors, torch.tensor(scaled[-1].astype(dtype)).split(SIZES), strict=True
        ):
            x.grad = part
        scaler.unscale_(optimizer)
        norm = torch.nn.utils.clip_grad_norm_(tensors, MAX_NORM)
        scaler.step(optimizer)
        scaler.update()

        before, updates = updates, int(optimizer.state[tensors[0]].get("step", 0))
        skipped, next_scale = np.array(updates == before, np.int64), np.array(scaler.get_scale())
        reports.append({"norm": norm.numpy(), "skipped": skipped, "next_scale": next_scale})
        parts = [state_of(optimizer, x) for x in tensors]
        states.append({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})

    results = at_checkpoints(inputs, states) | stacked(reports)
    if form != torch.float32:
        results["rounded"] = rounded(results["p"], form)
    return np.stack(scaled), results


def scaled_trace(recorded: Arrays) -> Arrays:
    borders = np.cumsum(SIZES[:-1])
    starts, grads = (np.split(recorded[name], borders, -1) for name in ("start", "scaled_grad"))
    tensors = [{"start": start, "grad": grad} for start, grad in zip(starts, grads, strict=True)]
    notes = {
        key.removeprefix("0."): values
        for key, values in recorded.items()
        if key.startswith("0.") and key.split(".")[-1] not in RESULT_NAMES
    }
    options = {
        "max_grad_norm": np.array([MAX_NORM]),
        "loss_scale": np.append(SCALER[0], notes["f64.next_scale"][:-1]),
        "check_finite": np.array([1]),
    }
    notes["scaler"] = np.array(SCALER)
    return laid_out(recorded, tensors) | options | prefixed("notes", notes, "/")


def main() -> None:
    rng = np.random.default_rng(2)
    start, grads = random_weights(rng, sum(SIZES)), true_gradients(rng)
    schedule = [Hyper(lr, beta2=0.95, decay=0.1) for lr in warm_cosine(STEPS, 5e-3)]
    for format_name, form in FORMATS.items():
        trace = common_inputs(schedule, [CASE], (3, 4, 23, 50, STEPS), rounded(start, form))
        for name, dtype in PRECISIONS.items():
            scaled, results = run(trace, grads, form, dtype)
            np.testing.assert_array_equal(scaled, trace.setdefault("scaled_grad", scaled))
            trace |= prefixed(f"0.{name}", results)
        write(f"torch_scaled_{format_name}", "torch", scaled_trace(trace))


if __name__ == "__main__":
    main()
