"""A tiny GPT-2 under the Hugging Face Trainer."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

from twins import gradients_held

QUIET = {"report_to": "none", "disable_tqdm": True, "use_cpu": True, "logging_steps": 1}
FOUR_STEPS = {"max_steps": 4, "per_device_train_batch_size": 2, "save_steps": 2, **QUIET}


class NoGradientIsHeld(TrainerCallback):
    def on_pre_optimizer_step(self, *_, model, **__):
        assert gradients_held(model) == 0


def gpt2(width=16):
    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "n_positions": 16, "n_embd": width, "n_layer": 2, "n_head": 2}
    return GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))


def trainer_for(model, folder, kind=Trainer, given=None, **settings):
    """`given` goes to the trainer itself, and `settings` to its arguments."""
    tokens = torch.randint(32, (16, 8), generator=torch.Generator().manual_seed(1))
    data = [{"input_ids": x, "labels": x} for x in tokens]
    arguments = TrainingArguments(folder, **FOUR_STEPS | settings)
    return kind(model, arguments, train_dataset=data, eval_dataset=data[:4], **given or {})


def checkpointing(reentrant):
    name = "activation" if hasattr(TrainingArguments, "activation_checkpointing") else "gradient"
    kind = {"use_reentrant": reentrant}
    return {f"{name}_checkpointing": True, f"{name}_checkpointing_kwargs": kind}


def logged(trainer, key):
    return [entry[key] for entry in trainer.state.log_history if key in entry]
