"""A contender's time means something only if it does the same work as the others."""

from collections.abc import Mapping, Sequence

from contenders import Model, Trainer
from workloads import GRADIENT_SCALE

STEPS = 8

# A rival that takes 1 - beta2 in f32 has moment2 1.3e-5 away. A missing decay is 8e-4 away.
TOLERANCE = 5e-5


def distance(actual: Trainer, expected: Trainer, buffer: str, model: Model) -> list[float]:
    """For each tensor, the norm of the difference over the norm of what is expected."""
    distances = []
    for tensor, grad in enumerate(model.grads):
        ours, theirs = (t.read(buffer, tensor).to(grad.device).double() for t in (actual, expected))
        distances.append(float((ours - theirs).norm() / theirs.norm()))
    return distances


def require_agreement(
    trainers: Mapping[str, Trainer],
    judge: str,
    model: Model,
    tolerances: Mapping[str, float] | None = None,
    buffers: Sequence[str] = (),
) -> None:
    """`tolerances` has the buffers, if any, that are not held to TOLERANCE. `buffers` are
    the ones to compare, if not all."""
    for step in range(STEPS):
        # The gradients shrink, so that moment2 falls below moment2_max.
        draw_gradients(model, GRADIENT_SCALE / 4**step)
        for trainer in trainers.values():
            trainer.step()
    draw_gradients(model, GRADIENT_SCALE)

    for name in trainers.keys() - {judge}:
        for buffer in buffers or model.written:
            for tensor, gap in enumerate(distance(trainers[name], trainers[judge], buffer, model)):
                if not gap <= (tolerances or {}).get(buffer, TOLERANCE):
                    raise SystemExit(
                        f"{name} differs from {judge} by {gap:.2g} in {buffer} of tensor {tensor}"
                    )


def draw_gradients(model: Model, scale: float) -> None:
    for grad in model.grads:
        grad.normal_(0, scale)
