"""Fully fine-tunes a causal language model on a text, in as little memory as you ask for.

    python examples/finetune.py --model distilbert/distilgpt2 --data book.txt
    python examples/finetune.py --random-llama 7b --moments 8bit --master stochastic \\
        --gradients 8bit --offload --passes 4 --checkpointing --memory-cap 24

It needs torch, tqdm and liboptim, and for --model also transformers.
"""

import argparse
import math
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from liboptim import OptimError
from liboptim.torch import AdamW
from llama import SIZES, random_llama

GB = 1e9
DTYPES = {"bf16": torch.bfloat16, "f32": torch.float32}
MASTERS = ("auto", "f32", "split16", "split8", "stochastic", "none")

# What a process takes of a GPU outside PyTorch's allocator grows as libraries load their kernels.
LATE_LIBRARY_BYTES = 0.5 * GB


class Task(NamedTuple):
    model: torch.nn.Module
    loss_of: Callable[[Tensor], Tensor]
    tokens: Tensor
    save: Callable[[Path], object]


def positive(kind: type[int] | type[float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < kind(text) < math.inf:
            raise argparse.ArgumentTypeError("must be above 0")
        return kind(text)

    return number


def parse_options() -> argparse.Namespace:
    style = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=style)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--model", help="a name on Hugging Face, or a folder")
    source.add_argument("--random-llama", choices=SIZES, help="random weights, and no download")
    add = parser.add_argument
    add("--data", type=Path, help="a text in UTF-8; by default Python's language reference")
    add("--save", type=Path, help="a folder for the tuned model")
    add("--steps", type=positive(int), default=100, help="default: %(default)s")
    add("--batch", type=positive(int), default=1, help="sequences a pass; default: %(default)s")
    add("--passes", type=positive(int), default=1, help="accumulated a step; default: %(default)s")
    add("--length", type=positive(int), default=512, help="tokens in each; default: %(default)s")
    add("--lr", type=positive(float), default=2e-5, help="at its peak; default: %(default)s")
    add("--seed", type=int, default=0, help="default: %(default)s")
    add("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    add("--dtype", choices=DTYPES, default="bf16", help="of the weights; default: %(default)s")
    formats = ["f32", "bf16", "8bit", "4bit,8bit", "4bit"]
    add("--moments", choices=formats, default="f32", help="of both, or of m and v; default: f32")
    add("--master", choices=MASTERS, default="auto", help="default: %(default)s")
    keep = parser.add_mutually_exclusive_group().add_argument
    keep("--gradients", choices=["f32", "bf16", "8bit"], help="sum them so, and free each at once")
    keep("--step-in-backward", action="store_true", help="keep none, with no global clip")
    add("--offload", action="store_true", help="keep the optimizer's state in host memory")
    add("--checkpointing", action="store_true", help="recompute activations instead of keeping")
    add("--memory-cap", type=positive(float), metavar="GB", help="use no more of the GPU than this")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error(f"PyTorch {torch.__version__} finds no GPU")
    if options.memory_cap and options.device != "cuda":
        parser.error("--memory-cap is for a GPU")
    if options.step_in_backward and options.passes > 1:
        parser.error("--step-in-backward saves nothing with --passes; use --gradients")
    if options.length < 2:
        parser.error("--length must be at least 2, since the first token is not predicted")
    return options


def read_text(path: Path | None) -> str:
    if path is None:
        return "\n".join(topics.values())
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not in UTF-8: {error}") from None
    if "\0" in text:
        raise ValueError(f"{path} has NUL bytes, so it is not a text in UTF-8")
    return text


def pretrained_task(options: argparse.Namespace, text: str) -> Task:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=DTYPES[options.dtype])
    if options.length > (longest := getattr(model.config, "max_position_embeddings", math.inf)):
        raise ValueError(f"--length is {options.length}, but {options.model} takes {longest}")
    # Weights that are mapped from their file may be misaligned, and would be stepped in a copy.
    for param in model.to(options.device).parameters():
        param.data = param.data.clone() if param.is_cpu else param.data
    if options.checkpointing:
        name = "activation_checkpointing_enable"  # older releases have only the other
        (getattr(model, name, None) or model.gradient_checkpointing_enable)()
    return Task(
        model.train(),
        lambda batch: model(input_ids=batch, labels=batch, use_cache=False).loss,
        torch.tensor(tokenizer(text, verbose=False)["input_ids"]),
        lambda folder: [each.save_pretrained(folder) for each in (model, tokenizer)],
    )


def random_task(options: argparse.Namespace, text: str) -> Task:
    """Its tokens are the text's bytes."""
    size, dtype = SIZES[options.random_llama], DTYPES[options.dtype]
    model = random_llama(size, dtype, options.device, options.checkpointing)
    tokens = torch.tensor(list(text.encode()))
    return Task(model, model, tokens, lambda to: torch.save(model.state_dict(), to / "llama.pt"))


def train(task: Task, options: argparse.Namespace) -> list[float]:
    """Gives each step's loss."""
    optimizer = AdamW(
        task.model.parameters(),
        lr=options.lr,
        moments=tuple(options.moments.split(",")) if "," in options.moments else options.moments,
        master=options.master,
        gradients=options.gradients,
        offload=options.offload,
        # In backward, the norm of all gradients would come too late.
        max_grad_norm=None if options.step_in_backward else 1.0,
        max_tensor_norm=1.0 if options.step_in_backward else None,
        max_norm_ratio=1.05 if options.step_in_backward else None,
    )
    if options.step_in_backward:
        optimizer.step_in_backward()
    warm_up = options.steps // 10 + 1
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / warm_up, 1) * (1 - step / options.steps)
    )
    windows, losses = task.tokens.unfold(0, options.length, 1), []
    for _ in (progress := tqdm(range(options.steps), unit="step")):
        total = torch.zeros((), device=options.device)
        for starts in torch.randint(len(windows), (options.passes, options.batch)):
            loss = task.loss_of(windows[starts].to(options.device)) / options.passes
            loss.backward()
            total += loss.detach()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        losses.append(total.item())
        progress.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
    return losses


def bytes_outside_pytorch() -> float:
    """On the GPU: CUDA's own, liboptim's staging area, and those of any other process."""
    free, total = torch.cuda.mem_get_info()
    return float(total - free - torch.cuda.memory_reserved())


def cap_gpu_memory(most_bytes: float) -> None:
    allowed = most_bytes - bytes_outside_pytorch() - LATE_LIBRARY_BYTES
    fraction = allowed / torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction(min(max(fraction, 0.0), 1.0))


def report_memory(parameters: int, options: argparse.Namespace) -> None:
    peaks = {"host": 1024.0 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}
    if options.device == "cuda":
        peaks["GPU"] = torch.cuda.max_memory_reserved() + bytes_outside_pytorch()
    for place, peak in peaks.items():
        print(f"peak {place} memory: {peak / GB:.2f} GB, {peak / parameters:.2f} bytes a parameter")
    if options.memory_cap and peaks["GPU"] > options.memory_cap * GB:
        sys.exit(f"error: that is over the cap of {options.memory_cap:g} GB")


def main(options: argparse.Namespace) -> None:
    torch.manual_seed(options.seed)
    text = read_text(options.data)
    if options.save:
        options.save.mkdir(parents=True, exist_ok=True)
        if any(options.save.iterdir()):
            raise ValueError(f"{options.save} is not empty, and nothing is saved over")
    if options.memory_cap:
        cap_gpu_memory(options.memory_cap * GB)
    task = (pretrained_task if options.model else random_task)(options, text)
    if len(task.tokens) < options.length:
        raise ValueError(
            f"the text has {len(task.tokens)} tokens, but --length is {options.length}"
        )
    parameters = sum(param.numel() for param in task.model.parameters())
    print(f"{parameters:,} parameters on the {options.device}, and {len(task.tokens):,} tokens")

    start, losses = time.monotonic(), train(task, options)
    ends = (len(losses) + 4) // 5
    print(f"{len(losses)} steps in {time.monotonic() - start:.1f} s")
    print(f"loss: {fmean(losses[:ends]):.4f} at first, {fmean(losses[-ends:]):.4f} at last")
    if not math.isfinite(losses[-1]):
        sys.exit("error: training has diverged; try a lower --lr")
    if options.save:
        task.save(options.save)
    report_memory(parameters, options)


if __name__ == "__main__":
    try:
        main(parse_options())
    except (OSError, ValueError, OptimError) as error:
        sys.exit(f"error: {error}")
    except torch.OutOfMemoryError as error:
        sys.exit(f"error: {error}\ndocs/larger-models.md shows how to take less memory.")
