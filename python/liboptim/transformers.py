"""Makes a Hugging Face Trainer, or one of TRL's, train with liboptim's AdamW."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from liboptim.torch import AdamW
from liboptim.torch._backward.handle import StepsInBackward
from liboptim.torch._bitsandbytes import KEYWORDS_FOR_8BIT
from liboptim.torch._wrappers import unwrapped

__all__ = ["attach"]

_KEYWORDS_OF_OPTIM: dict[str, dict[str, Any]] = {
    "adamw_torch": {},
    "adamw_torch_fused": {"fused": True},
    "adamw_8bit": KEYWORDS_FOR_8BIT,
    "adamw_bnb_8bit": KEYWORDS_FOR_8BIT,
    "adamw_torch_8bit": KEYWORDS_FOR_8BIT,
    "adamw_torch_4bit": KEYWORDS_FOR_8BIT | {"moments": "4bit"},
    "paged_adamw_8bit": KEYWORDS_FOR_8BIT | {"offload": True},
    "paged_adamw_32bit": {"offload": True},
}
_TRAINERS_OWN = {
    "lr": "learning_rate",
    "betas": "adam_beta1 and adam_beta2",
    "eps": "adam_epsilon",
    "weight_decay": "weight_decay",
}


def attach(trainer: Any, *, step_in_backward: bool = False, **keywords: Any) -> None:
    """Call it before `train()`. The trainer keeps its hyperparameters, clip and checkpoints.

    step_in_backward: update each parameter as soon as its gradient is complete.
    keywords: for liboptim.torch.AdamW. They take precedence over what the trainer's `optim`
        implies. With `ema`, the trainer evaluates and exports the weights' average.
    """
    for key in keywords.keys() & _TRAINERS_OWN.keys():
        raise TypeError(f"attach() takes no {key}; set the trainer's {_TRAINERS_OWN[key]}")
    AdamW([torch.zeros(1)], **_implied_by(trainer.args) | keywords)  # it checks them
    _check_trainer(trainer, step_in_backward, keywords)

    attachment = _Attachment(trainer, step_in_backward, keywords)
    trainer.get_optimizer_cls_and_kwargs = attachment.class_and_keywords
    wrappers = [attachment.train, attachment.training_step]
    if keywords.get("ema") is not None:
        wrappers += [attachment.evaluation_loop, attachment.save_model, attachment.push_to_hub]
    for wrapper in wrappers:
        method = getattr(trainer, wrapper.__name__)
        setattr(trainer, wrapper.__name__, functools.partial(wrapper, method))


def _implied_by(args: Any) -> dict[str, Any]:
    """The trainer gives each group its weight decay."""
    name = getattr(args.optim, "value", args.optim)
    if name not in _KEYWORDS_OF_OPTIM:
        names = ", ".join(_KEYWORDS_OF_OPTIM)
        raise ValueError(f"liboptim cannot stand in for optim={name!r}, only for {names}")
    betas = args.adam_beta1, args.adam_beta2
    settings = {"lr": args.learning_rate, "betas": betas, "eps": args.adam_epsilon}
    return settings | _KEYWORDS_OF_OPTIM[name]


def _check_trainer(trainer: Any, step_in_backward: bool, keywords: dict[str, Any]) -> None:
    args = trainer.args
    if "get_optimizer_cls_and_kwargs" in vars(trainer):
        raise ValueError("attach() has been called on this trainer already")
    if trainer.optimizer is not None or trainer.optimizer_cls_and_kwargs is not None:
        raise ValueError(
            "the trainer has an optimizer already; leave out `optimizers` and "
            "`optimizer_cls_and_kwargs`, and call attach() before train()"
        )
    if args.optim_args:
        raise ValueError(f"attach() would ignore optim_args={args.optim_args!r}; give it keywords")
    if trainer.is_deepspeed_enabled:
        raise ValueError("attach() does not work with DeepSpeed, which runs the step itself")
    clips = keywords.get("max_grad_norm") is not None
    if step_in_backward and (clips or args.max_grad_norm):
        raise ValueError(
            "step_in_backward cannot clip by max_grad_norm, which needs all gradients first; give "
            "the trainer max_grad_norm=0, and attach() max_tensor_norm or max_norm_ratio"
        )
    if clips and args.max_grad_norm:
        raise ValueError("the trainer clips already; give it max_grad_norm=0, or attach() none")
    if keywords.get("ema") is None:
        return
    if args.load_best_model_at_end and args.save_only_model:
        raise ValueError(
            "with ema, load_best_model_at_end needs the averages, which save_only_model leaves out"
        )
    if getattr(args, "use_vllm", False) and args.eval_strategy != "no":
        raise ValueError(
            "with ema, use_vllm needs eval_strategy='no': after an evaluation, vLLM would go on "
            "sampling from the averages"
        )


class _Attachment:
    """Each method with the name of one of the trainer's takes its place, and is given that one."""

    def __init__(self, trainer: Any, step_in_backward: bool, keywords: dict[str, Any]) -> None:
        self._trainer, self._step_in_backward, self._keywords = trainer, step_in_backward, keywords
        self._handle: StepsInBackward | None = None
        self._was_asked = False

    def class_and_keywords(self, args: Any, model: object = None) -> tuple[type, dict[str, Any]]:
        """The trainer asks in `train()`, when a search may have changed its arguments."""
        self._was_asked = True
        return AdamW, _implied_by(args) | self._keywords

    def train(self, train: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        try:
            output = train(*arguments, **keywords)
        finally:
            if self._handle:
                self._handle.remove()
            self._handle = None
        trainer = self._trainer
        if trainer.args.load_best_model_at_end and self._keywords.get("ema") is not None:
            # It is the averages that were the best, and the trainer has loaded only the weights.
            trainer._load_optimizer_and_scheduler(trainer.state.best_model_checkpoint)
        return output

    def training_step(self, step: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        optimizer = unwrapped(self._trainer.optimizer)
        if not (self._was_asked and isinstance(optimizer, AdamW)):
            raise RuntimeError(
                f"{type(self._trainer).__name__} has made its own {type(optimizer).__name__}, "
                "which attach() cannot replace; use liboptim.torch.patch() instead"
            )
        if not self._step_in_backward:
            return step(*arguments, **keywords)
        self._handle = self._handle or optimizer.step_in_backward()
        with self._handle.accumulate(not self._trainer.accelerator.sync_gradients):
            return step(*arguments, **keywords)

    def evaluation_loop(self, loop: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        args = self._trainer.args
        if (args.fp16_full_eval or args.bf16_full_eval) and not self._trainer.is_in_train:
            # The loop would convert the model, which is refused while it holds the averages.
            self._trainer.model.to(torch.float16 if args.fp16_full_eval else torch.bfloat16)
        with self._averages():
            return loop(*arguments, **keywords)

    def save_model(
        self, save: Callable[..., None], output_dir: str | None = None, _internal_call: bool = False
    ) -> None:
        """The internal calls write checkpoints, from which a run must resume."""
        with nullcontext() if _internal_call else self._averages():
            save(output_dir, _internal_call=_internal_call)

    def push_to_hub(self, push: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        with self._averages():
            return push(*arguments, **keywords)

    def _averages(self) -> AbstractContextManager[None]:
        optimizer = unwrapped(self._trainer.optimizer)
        if optimizer is None or optimizer._stepper.is_averaged:
            return nullcontext()
        averages: AbstractContextManager[None] = optimizer.averaged_weights()
        return averages
