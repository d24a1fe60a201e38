"""Lightning, accelerate, PEFT and torchao, each with PyTorch's AdamW as the judge."""

import lightning
import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import MixedPrecision
from peft import LoraConfig, get_peft_model
from torchao.float8.config import Float8LinearConfig
from torchao.float8.float8_linear import Float8Linear

import liboptim.torch as ours
from twins import assert_close, assert_equal, format_of, train

# A large eps makes the step depend on the gradients' scale.
OPTIONS = {"lr": 0.01, "eps": 0.01}
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


def new_model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1))


def batches():
    return list(torch.randn(6, 4, 64, generator=torch.Generator().manual_seed(1)))


def assert_same_runs(run, **tolerances):
    torch.testing.assert_close(
        run(ours), run(torch.optim), **{"rtol": 1e-5, "atol": 1e-6} | tolerances
    )


class Lit(lightning.LightningModule):
    def __init__(self, make_optimizer):
        super().__init__()
        self.model, self.make_optimizer, self.norms = new_model(), make_optimizer, []

    def training_step(self, batch):
        return self.model(batch).float().square().mean()

    def on_before_optimizer_step(self, optimizer):
        self.norms.append(torch.nn.utils.clip_grad_norm_(self.parameters(), 0.5))

    def configure_optimizers(self):
        return self.make_optimizer(self.parameters())


def fit(make_optimizer, epochs=1, resume=None, **settings):
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=epochs, enable_checkpointing=False, **QUIET, **settings
    )
    trainer.fit(module := Lit(make_optimizer), iter_of_batches(), ckpt_path=resume)
    return trainer, module


def iter_of_batches():
    return torch.utils.data.DataLoader(batches(), batch_size=None)


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
def test_lightning_clips_unscaled_gradients(precision):
    def run(module):
        # On the CPU, Lightning itself would take bf16 for 16-mixed.
        settings = {"precision": precision}
        if precision == "16-mixed":
            scaler = torch.amp.GradScaler("cpu", init_scale=1024)
            settings = {"plugins": MixedPrecision(precision, "cpu", scaler)}
        _, lit = fit(lambda p: module.AdamW(p, **OPTIONS), gradient_clip_val=0.1, **settings)
        return list(lit.parameters()), lit.norms

    # A weight that differs in its last bit may round the other way in 16 bits.
    assert_same_runs(run, **({} if precision == "32-true" else {"rtol": 1e-2, "atol": 1e-4}))


def test_lightning_resumes_packed_state_exactly(tmp_path):
    def compact(params):
        return ours.AdamW(
            params, moments=("4bit", "8bit"), amsgrad=True, max_grad_norm=1, **OPTIONS
        )

    fit(compact)[0].save_checkpoint(tmp_path / "saved")
    trainer, resumed = fit(compact, epochs=2, resume=tmp_path / "saved")
    assert_equal(list(resumed.parameters()), list(fit(compact, epochs=2)[1].parameters()))
    assert format_of(trainer.optimizers[0].state[resumed.model[0].weight]["exp_avg"]) == "4bit"
    assert resumed.optimizers().last_grad_norm > 0


@pytest.mark.parametrize("hook", ["on_validation_end", "on_validation_epoch_end"])
def test_lightnings_checkpoint_after_validation_never_has_the_averages(tmp_path, hook):
    class Averaging(Lit):
        def on_validation_start(self):
            self.block = self.optimizers().averaged_weights()
            self.block.__enter__()

        def validation_step(self, batch):
            self.model(batch)

    setattr(Averaging, hook, lambda self: self.block.__exit__(None, None, None))
    module = Averaging(lambda params: ours.AdamW(params, ema=0.5, **OPTIONS))
    saver = ModelCheckpoint(tmp_path, "saved", save_on_train_epoch_end=False)
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, callbacks=saver, **QUIET)
    if hook == "on_validation_end":
        with pytest.raises(RuntimeError, match="on_validation_epoch_end"):
            trainer.fit(module, iter_of_batches(), iter_of_batches())
        module.on_validation_end()
        assert not list(tmp_path.iterdir())
    else:
        trainer.fit(module, iter_of_batches(), iter_of_batches())
        assert_equal(torch.load(tmp_path / "saved.ckpt")["state_dict"], module.state_dict())


@pytest.mark.parametrize("precision", ["no", "bf16"])
def test_accelerate_accumulates_clips_and_resumes(tmp_path, precision):
    def run(module):
        AcceleratorState._reset_state(reset_partial_state=True)
        accelerator = Accelerator(
            cpu=True, mixed_precision=precision, gradient_accumulation_steps=2
        )
        model = new_model()
        model, optimizer = accelerator.prepare(model, module.AdamW(model.parameters(), **OPTIONS))
        for index, batch in enumerate(batches()):
            if index == 2:
                accelerator.save_state(tmp_path)
            if index == 4:
                accelerator.load_state(tmp_path)
            with accelerator.accumulate(model):
                accelerator.backward(model(batch).square().mean())
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 0.1)
                optimizer.step()
                optimizer.zero_grad()
        AcceleratorState._reset_state(reset_partial_state=True)
        return list(model.parameters()), optimizer.state_dict()["state"]

    assert_same_runs(run, **({} if precision == "no" else {"rtol": 1e-2, "atol": 1e-4}))


def test_peft_trains_one_adapter_and_then_another():
    def run(module):
        model = get_peft_model(new_model(), LoraConfig(r=4, target_modules=["0"]))
        model.add_adapter("other", LoraConfig(r=2, target_modules=["0", "2"]))
        optimizer = module.AdamW(model.parameters(), **OPTIONS)
        for index, batch in enumerate(batches()):
            model.set_adapter("default" if index < 3 else "other")
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
        assert len(optimizer.state) == 6
        return list(model.parameters()), optimizer.state_dict()["state"]

    assert_same_runs(run)


def test_torchaos_float8_weights_are_stepped():
    config = Float8LinearConfig(enable_fsdp_float8_all_gather=True, emulate=True)
    wrapped, plain = Float8Linear.from_float(new_model()[0], config).weight, new_model()[0].weight
    assert type(wrapped.data) is not torch.Tensor
    train([torch.optim.AdamW([plain], **OPTIONS), ours.AdamW([wrapped], **OPTIONS)])
    assert_close(torch.empty_like(plain).copy_(wrapped), plain)
