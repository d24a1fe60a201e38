"""What the PyTorch programs of the convergence studies share. They print as the C examples do."""

import argparse
import math
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from torch import Tensor

from liboptim.torch import AdamW

PROGRESS_LINES, HELD_OUT_PARTS = 10, 40


def parse_options(description: str | None, steps: int, batch: int, lr: float) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default="/usr/share/games/fortunes", help="a folder")
    parser.add_argument("--steps", type=int, default=steps)
    parser.add_argument("--batch", type=int, default=batch, help="sequences in each step")
    parser.add_argument("--lr", type=float, default=lr)
    parser.add_argument("--master", help="makes the weights bf16")
    parser.add_argument("--moments", default="f32", help="one format, or m's and v's with a comma")
    parser.add_argument("--amsgrad", action="store_true")
    parser.add_argument("--passes", type=int, default=1, help="that share each batch")
    parser.add_argument("--gradients", help="the format in which the optimizer holds them")
    parser.add_argument("--clip", type=float, default=1, help="of all gradients; 0 for none")
    parser.add_argument("--tensor-clip", type=float, help="of each, with steps in backward")
    parser.add_argument("--clip-ratio", type=float, help="the same, relative to its average")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(options.seed)
    return options


def read_text(folder: Path) -> bytes:
    return b"".join(path.read_bytes() for path in sorted(folder.iterdir()) if not path.suffix)


def split(tokens: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """The sequences to train on, and those that are held out from all over the text."""
    sequences = tokens.unfold(0, length + 1, length).long()
    is_held_out = torch.arange(len(sequences)) % HELD_OUT_PARTS == 0
    return sequences[~is_held_out], sequences[is_held_out]


def train(
    options: argparse.Namespace,
    params: Iterable[Tensor],
    loss_of: Callable[[Tensor], Tensor],
    sequences: tuple[Tensor, Tensor],
) -> None:
    training, held_out = sequences
    moments = options.moments.split(",")
    optimizer = AdamW(
        params,
        lr=options.lr,
        weight_decay=0.1,
        amsgrad=options.amsgrad,
        master=options.master or "auto",
        moments=(moments[0], moments[-1]),
        gradients=options.gradients,
        seed=options.seed,
        max_grad_norm=options.clip or None,
        max_tensor_norm=options.tensor_clip,
        max_norm_ratio=options.clip_ratio,
    )
    if not options.clip:
        optimizer.step_in_backward()
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)
    steps_per_line, losses = math.ceil(options.steps / PROGRESS_LINES), []
    for step in range(1, options.steps + 1):
        for part in training[torch.randint(len(training), (options.batch,))].chunk(options.passes):
            loss = loss_of(part)
            (loss / options.passes).backward()
            losses.append(loss.item())
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        if step % steps_per_line == 0:
            print(f"step {step}/{options.steps}  loss {sum(losses) / len(losses):.6f}", flush=True)
            losses.clear()

    state = sum(x.nbytes for each in optimizer.state.values() for x in each.values())
    print(f"state: {state / sum(p.numel() for p in optimizer.state):.2f} bytes a parameter")
    with torch.no_grad():
        print(f"held-out loss: {loss_of(held_out):.4f}")
