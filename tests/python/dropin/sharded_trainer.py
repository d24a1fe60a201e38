"""What each of two ranks runs: `attach` under the Hugging Face Trainer's FSDP2."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from accelerate import DistributedType
from accelerate.state import AcceleratorState, PartialState
from torch.distributed.tensor import DTensor
from transformers import GPT2LMHeadModel, TrainerCallback

import liboptim.torch as ours
from liboptim.torch._gradients.held import held_in
from liboptim.transformers import attach
from trainers import gpt2, trainer_for
from twins import assert_equal

FOLDER = Path(sys.argv[1])
RECIPE = {"learning_rate": 0.01, "adam_epsilon": 1e-4, "weight_decay": 0.5, "max_grad_norm": 0.05}
RECIPE |= {"gradient_accumulation_steps": 2, "optim": "adamw_torch", "ddp_backend": "gloo"}


def allow_fsdp_on_cpus():
    """accelerate takes its plugin only on accelerators, though all that follows runs on gloo."""
    stock = AcceleratorState.__init__

    def initialize(state, *arguments, fsdp_plugin=None, **keywords):
        stock(state, *arguments, **keywords)
        if fsdp_plugin:
            state.distributed_type, state.fsdp_plugin = DistributedType.FSDP, fsdp_plugin
            PartialState().distributed_type = DistributedType.FSDP

    AcceleratorState.__init__ = initialize


class AllAreHeld(TrainerCallback):
    def on_pre_optimizer_step(self, *_, model, **__):
        assert all(held_in(param.grad) for param in model.parameters())


def trained(name, keywords=None, resume=None, saves="SHARDED_STATE_DICT", **settings):
    config = {"version": 2, "state_dict_type": saves, "cpu_ram_efficient_loading": False}
    settings = RECIPE | {"fsdp": True, "fsdp_config": config} | settings
    given = {"callbacks": [AllAreHeld] * ("gradients" in (keywords or {}))}
    trainer = trainer_for(gpt2(64), FOLDER / name, given=given, **settings)
    if keywords is not None:
        attach(trainer, **keywords)
    trainer.train(resume_from_checkpoint=resume and FOLDER / resume / "checkpoint-2")
    assert trainer.accelerator.is_fsdp2
    assert isinstance(trainer.optimizer.optimizer, ours.AdamW) == (keywords is not None)
    return trainer


def weights(trainer):
    params = [param for group in trainer.optimizer.param_groups for param in group["params"]]
    assert all(isinstance(param, DTensor) for param in params)
    return [param.detach().full_tensor() for param in params]


def like_stock():
    stock = trained("stock")
    for trainer in (
        trained("held", {"gradients": "f32"}),
        trained("clips", {"max_grad_norm": 0.05}, "stock", max_grad_norm=0),
    ):
        torch.testing.assert_close(weights(trainer), weights(stock), rtol=0, atol=1e-5)


def in_backward():
    ordinary, early = (
        trained("early", {"max_tensor_norm": 0.01, "step_in_backward": x}, max_grad_norm=0)
        for x in (False, True)
    )
    assert_equal(weights(early), weights(ordinary))


def resumes():
    keywords = {"moments": "8bit", "gradients": "8bit", "ema": 0.5}
    for saves in ("SHARDED_STATE_DICT", "FULL_STATE_DICT"):
        whole, resumed = (trained(saves, keywords, x, saves) for x in (None, saves))
        assert_equal(weights(resumed), weights(whole))


def averages():
    settings = {"saves": "FULL_STATE_DICT", "eval_strategy": "steps", "eval_steps": 2}
    plain, trainer = trained("plain", {}, **settings), trained("ema", {"ema": 0.5}, **settings)
    assert_equal(weights(trainer), weights(plain))
    trainer.save_model(FOLDER / "averaged")
    dist.barrier()
    saved = GPT2LMHeadModel.from_pretrained(FOLDER / "averaged")
    for name, param in trainer.model.named_parameters():
        average = trainer.optimizer.state[param]["ema_weights"].full_tensor()
        assert_equal(saved.get_parameter(name), average)
    batch = torch.stack([each["input_ids"] for each in trainer.eval_dataset])
    predicted = torch.tensor(trainer.predict(trainer.eval_dataset).predictions)
    torch.testing.assert_close(predicted, saved(batch).logits)


if __name__ == "__main__":
    allow_fsdp_on_cpus()
    for client in (like_stock, in_backward, resumes, averages):
        client()
        print(f"{client.__name__} passed", flush=True)
    dist.barrier()
    dist.destroy_process_group()
