"""`gradients=` under the Hugging Face Trainer, accelerate and Lightning, each of which accumulates
and clips as it does by itself."""

import lightning
import pytest
import torch
from accelerate import Accelerator
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.utilities import grad_norm
from transformers import TrainerCallback

import liboptim.torch as ours
from liboptim.torch._gradients.held import held_in
from liboptim.transformers import attach
from pairs import WIDTH, Net, chain
from trainers import checkpointing, gpt2, logged, trainer_for
from twins import assert_equal

pytestmark = pytest.mark.usefixtures("fresh_accelerator")

LIMIT = 0.01


def assert_same_runs(run, decodes):
    """`run(gradients)` gives a model and the norms that were logged."""
    (model, norms), (twin, expected) = run("f32"), run(None)
    assert not decodes
    torch.testing.assert_close([*model.parameters()], [*twin.parameters()], rtol=1e-5, atol=1e-6)
    assert norms == pytest.approx(expected, rel=1e-5) and min(expected) > LIMIT


def check_held(model, gradients):
    assert all(bool(held_in(param.grad)) == bool(gradients) for param in model.parameters())


def hugging_face(folder, gradients, width=16, resume=None, **settings):
    class Check(TrainerCallback):
        def on_pre_optimizer_step(self, *_, model, **__):
            check_held(model, gradients)

    settings |= {"gradient_accumulation_steps": 2, "max_grad_norm": LIMIT, "adam_epsilon": 1e-4}
    trainer = trainer_for(model := gpt2(width), folder, given={"callbacks": [Check]}, **settings)
    attach(trainer, gradients=gradients)
    trainer.train(resume_from_checkpoint=resume)
    return model, logged(trainer, "grad_norm")


@pytest.mark.parametrize("settings", [{}, checkpointing(False), checkpointing(True)])
def test_the_trainer(tmp_path, decodes, settings):
    assert_same_runs(lambda gradients: hugging_face(tmp_path, gradients, **settings), decodes)


def test_the_trainer_resumes_with_sums_of_8_bits(tmp_path, decodes):
    whole, _ = hugging_face(tmp_path, "8bit", 32)
    resumed, _ = hugging_face(tmp_path, "8bit", 32, resume=tmp_path / "checkpoint-2")
    assert_equal([*resumed.parameters()], [*whole.parameters()])
    assert not decodes


def batches():
    return list(torch.randn(6, 3, WIDTH, generator=torch.Generator().manual_seed(1)))


def accelerated(gradients):
    torch.manual_seed(0)
    accelerator, model, norms = Accelerator(cpu=True, gradient_accumulation_steps=2), Net(chain), []
    optimizer = ours.AdamW(model.parameters(), eps=LIMIT, gradients=gradients)
    model, optimizer = accelerator.prepare(model, optimizer)
    for batch in batches():
        with accelerator.accumulate(model):
            accelerator.backward(model(batch))
            check_held(model, gradients)
            if accelerator.sync_gradients:
                norms.append(float(accelerator.clip_grad_norm_(model.parameters(), LIMIT)))
            optimizer.step()
            optimizer.zero_grad()
    return model, norms


def test_accelerate(decodes):
    assert_same_runs(accelerated, decodes)


class Lit(lightning.LightningModule):
    def __init__(self, gradients):
        super().__init__()
        torch.manual_seed(0)
        self.model, self.gradients, self.norms = Net(chain), gradients, []

    def configure_optimizers(self):
        return ours.AdamW(self.parameters(), eps=LIMIT, gradients=self.gradients)

    def training_step(self, batch):
        return self.model(batch)

    def on_before_optimizer_step(self, optimizer):
        check_held(self, self.gradients)
        self.norms.append(float(grad_norm(self, 2)["grad_2.0_norm_total"]))


@pytest.mark.parametrize("scales", [False, True])
def test_lightning(decodes, scales):
    def fit(gradients):
        scaler = torch.amp.GradScaler("cpu", init_scale=64)
        settings = {"plugins": MixedPrecision("16-mixed", "cpu", scaler)} if scales else {}
        settings |= {"accumulate_grad_batches": 2, "gradient_clip_val": LIMIT}
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, barebones=True, **settings)
        data = torch.utils.data.DataLoader(batches(), batch_size=None)
        trainer.fit(module := Lit(gradients), data)
        return module, module.norms

    assert_same_runs(fit, decodes)
