"""Trains a small Llama on the bytes of the fortune files, and prints as the C examples do."""

import argparse
import math
from pathlib import Path

import torch
from torch import Tensor

from liboptim.torch import AdamW
from llama import SIZES, Llama

BATCH, LENGTH, PROGRESS_LINES, HELD_OUT_PARTS = 16, 32, 10, 40


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="/usr/share/games/fortunes", help="a folder")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--master", help="makes the weights bf16")
    parser.add_argument("--moments", default="f32")
    parser.add_argument("--clip", type=float, default=1, help="of all gradients; 0 for none")
    parser.add_argument("--tensor-clip", type=float, help="of each, with steps in backward")
    parser.add_argument("--clip-ratio", type=float, help="the same, relative to its average")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=1)
    return parser.parse_args()


def read_sequences(folder: Path) -> tuple[Tensor, Tensor]:
    """Those to train on, and those that are held out from all over the text."""
    text = b"".join(path.read_bytes() for path in sorted(folder.iterdir()) if not path.suffix)
    sequences = torch.frombuffer(bytearray(text), dtype=torch.uint8).unfold(0, LENGTH + 1, LENGTH)
    is_held_out = torch.arange(len(sequences)) % HELD_OUT_PARTS == 0
    return sequences[~is_held_out].long(), sequences[is_held_out].long()


def loss_of(model: Llama, batch: Tensor) -> Tensor:
    """In f32 whatever the weights are, so that formats differ only in what they store."""
    weights = {name: param.float() for name, param in model.named_parameters()}
    return torch.func.functional_call(model, weights, batch)


def main(options: argparse.Namespace) -> None:
    torch.set_num_threads(options.threads)
    torch.manual_seed(options.seed)
    training, held_out = read_sequences(options.data)
    model = Llama(SIZES["tiny"]).to(torch.bfloat16 if options.master else torch.float32)
    optimizer = AdamW(
        model.parameters(),
        lr=options.lr,
        weight_decay=0.1,
        master=options.master or "auto",
        moments=options.moments,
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
        loss = loss_of(model, training[torch.randint(len(training), (BATCH,))])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        losses.append(loss.item())
        if step % steps_per_line == 0:
            print(f"step {step}/{options.steps}  loss {sum(losses) / len(losses):.6f}", flush=True)
            losses.clear()

    state = sum(x.nbytes for each in optimizer.state.values() for x in each.values())
    print(f"state: {state / sum(p.numel() for p in model.parameters()):.2f} bytes a parameter")
    with torch.no_grad():
        print(f"held-out loss: {loss_of(model, held_out):.4f}")


if __name__ == "__main__":
    main(parse_options())
