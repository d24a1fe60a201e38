"""step_in_backward under the Hugging Face Trainer, accelerate and Lightning, as they are."""

import math

import lightning
import pytest
import torch
from accelerate import Accelerator
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.utilities import grad_norm
from transformers import Trainer

import liboptim.torch as ours
from pairs import WIDTH, Net, chain
from trainers import NoGradientIsHeld, checkpointing, gpt2, logged, trainer_for
from twins import assert_equal, gradients_held

CLIP_IS_REFUSED = "Clipping or scaling a gradient.* cannot be used with step_in_backward"

pytestmark = pytest.mark.usefixtures("fresh_accelerator")


def assert_same_runs(run):
    """`run(in_backward)` gives a model and the norms that were logged."""
    (model, norms), (twin, expected) = run(True), run(False)
    assert_equal(list(model.parameters()), list(twin.parameters()))
    assert norms == pytest.approx(expected, rel=1e-5) and min(expected) > 0


# -- The Hugging Face Trainer.


class Accumulating(Trainer):
    def training_step(self, *arguments):
        with self.handle.accumulate(not self.accelerator.sync_gradients):
            return super().training_step(*arguments)


def hugging_face(folder, in_backward, kind=Trainer, resume=None, **settings):
    optimizer = ours.AdamW((model := gpt2()).parameters(), lr=0.01)
    given = {"optimizers": (optimizer, None)}
    trainer = trainer_for(model, folder, kind if in_backward else Trainer, given, **settings)
    if in_backward:
        trainer.handle = optimizer.step_in_backward(gathered_bytes=0)
        trainer.add_callback(NoGradientIsHeld)
    trainer.train(resume_from_checkpoint=resume)
    return model, logged(trainer, "grad_norm")


@pytest.mark.parametrize("settings", [{}, {"max_grad_norm": 1000}], ids=["default", "not reached"])
def test_the_trainers_clip_is_refused(tmp_path, settings):
    with pytest.raises(RuntimeError, match=f"{CLIP_IS_REFUSED}.*max_grad_norm=0"):
        hugging_face(tmp_path, True, **settings)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"bf16": True},
        checkpointing(reentrant=False),
        checkpointing(reentrant=True),
        {"gradient_accumulation_steps": 2, "kind": Accumulating},
    ],
)
def test_the_trainer_gets_the_same_weights_and_logs_the_true_norms(tmp_path, settings):
    assert_same_runs(lambda early: hugging_face(tmp_path, early, max_grad_norm=0, **settings))


def test_the_trainer_resumes(tmp_path):
    whole, _ = hugging_face(tmp_path, True, max_grad_norm=0)
    resumed, _ = hugging_face(tmp_path, True, resume=tmp_path / "checkpoint-2", max_grad_norm=0)
    assert_equal(list(resumed.parameters()), list(whole.parameters()))


def test_accumulation_that_the_handle_is_not_told_of_is_refused(tmp_path):
    with pytest.raises(RuntimeError, match=r"accumulate\(\)"):
        hugging_face(tmp_path, True, max_grad_norm=0, gradient_accumulation_steps=2)


# -- accelerate.


def batches():
    return list(torch.randn(4, 3, WIDTH, generator=torch.Generator().manual_seed(1)))


def accelerated(in_backward, clip=lambda it, params: it.clip_grad_norm_(params, math.inf)):
    torch.manual_seed(0)
    accelerator, model, norms = Accelerator(cpu=True, gradient_accumulation_steps=2), Net(chain), []
    model, optimizer = accelerator.prepare(model, ours.AdamW(model.parameters()))
    with optimizer.step_in_backward() as handle:
        for batch in batches():
            with accelerator.accumulate(model):
                with handle.accumulate(not (in_backward and accelerator.sync_gradients)):
                    accelerator.backward(model(batch))
                if accelerator.sync_gradients:
                    assert gradients_held(model) == (0 if in_backward else 6)
                    norms.append(float(clip(accelerator, model.parameters())))
                optimizer.step()
                optimizer.zero_grad()
    return model, norms


def test_accelerate_accumulates_and_gets_the_true_norms():
    assert_same_runs(accelerated)


@pytest.mark.parametrize("clip", [Accelerator.clip_grad_norm_, Accelerator.clip_grad_value_])
def test_accelerates_clips_are_refused(clip):
    with pytest.raises(RuntimeError, match=CLIP_IS_REFUSED):
        accelerated(True, lambda accelerator, params: clip(accelerator, params, 1))


# -- Lightning.


class Lit(lightning.LightningModule):
    def __init__(self, in_backward, **keywords):
        super().__init__()
        torch.manual_seed(0)
        self.model, self.in_backward, self.keywords = Net(chain), in_backward, keywords
        self.norms, self.reports = [], []

    def configure_optimizers(self):
        optimizer = ours.AdamW(self.parameters(), **self.keywords)
        if self.in_backward:
            optimizer.step_in_backward(gathered_bytes=0)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    def training_step(self, batch):
        return self.model(batch)

    def on_before_optimizer_step(self, optimizer):
        assert gradients_held(self) == (0 if self.in_backward else 6)
        self.norms.append(float(grad_norm(self, 2)["grad_2.0_norm_total"]))
        self.reports.append(optimizer.last_step_skipped)


def fit(module, data=None, **settings):
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, barebones=True, **settings)
    trainer.fit(module, torch.utils.data.DataLoader(data or batches(), batch_size=None))
    return module, module.norms


def with_a_scaler():
    return MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=1024))


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_lightning_gets_the_same_weights_and_the_true_norms(precision):
    assert_same_runs(lambda in_backward: fit(Lit(in_backward), precision=precision))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (lambda: {"gradient_clip_val": 1}, CLIP_IS_REFUSED),
        (lambda: {"gradient_clip_val": 1, "gradient_clip_algorithm": "value"}, CLIP_IS_REFUSED),
        (lambda: {"accumulate_grad_batches": 2}, r"accumulate\(\)"),
        (lambda: {"plugins": with_a_scaler()}, "A GradScaler cannot be used"),
    ],
)
def test_what_lightning_would_do_too_late_is_refused(settings, message):
    with pytest.raises(RuntimeError, match=message):
        fit(Lit(True), **settings())


def test_lightnings_own_look_at_the_optimizer_is_not_taken_for_a_skipped_step():
    data = batches()
    data[1] = data[1] * math.nan
    module, _ = fit(Lit(False), data, plugins=with_a_scaler())
    assert [module.reports[index] for index in (0, 2, 3)] == [False, True, False]
