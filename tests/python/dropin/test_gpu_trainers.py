"""The drop-in under the Hugging Face Trainer and Lightning on a GPU. `make gpu-check` runs it.

With TEST_DEVICE=cpu it is a rehearsal, in which nothing is offloaded or scaled.
"""

import os

import pytest
import torch

import liboptim.torch as ours
from twins import assert_equal

DEVICE = os.environ.get("TEST_DEVICE", "cuda")
pytestmark = pytest.mark.skipif(
    not torch.get_device_module(DEVICE).is_available(), reason="there is no GPU"
)

# The eps hides the rounding errors that are the gradients of GPT-2's key biases.
RECIPE = {"learning_rate": 0.01, "adam_epsilon": 1e-4, "weight_decay": 0.5, "warmup_steps": 1}
RECIPE |= {"max_grad_norm": 0.05, "gradient_accumulation_steps": 2, "use_cpu": DEVICE == "cpu"}


@pytest.fixture
def trained(tmp_path, fresh_accelerator):
    """Gives the weights and the logged norms. Without keywords, it is the stock Trainer."""
    pytest.importorskip("transformers")
    from liboptim.transformers import attach
    from trainers import gpt2, logged, trainer_for

    def train(keywords=None, resumes=False, width=16, dtype=torch.float32, **settings):
        trainer = trainer_for(gpt2(width).to(dtype), tmp_path, **RECIPE | settings)
        if keywords is not None:
            attach(trainer, **keywords)
        trainer.train(resume_from_checkpoint=tmp_path / "checkpoint-2" if resumes else None)
        assert trainer.model.device.type == DEVICE
        return list(trainer.model.parameters()), logged(trainer, "grad_norm")

    return train


@pytest.mark.parametrize("optim", ["adamw_torch", "adamw_torch_fused"])
@pytest.mark.parametrize("keywords", [{}, {"offload": True}, {"gradients": "f32"}], ids=str)
def test_a_run_is_the_stock_trainers_and_either_resumes_the_others(trained, optim, keywords):
    stock = trained(optim=optim)
    for each, resumes in [(keywords, True), (keywords, False), (None, True)]:
        torch.testing.assert_close(trained(each, resumes, optim=optim), stock, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("optim", ["adamw_torch", "adamw_torch_fused"])
@pytest.mark.parametrize("keywords", [{}, {"gradients": "f32"}], ids=str)
def test_a_run_under_its_scaler_is_the_stock_trainers(trained, optim, keywords):
    """Each step moves a weight by about 0.01, and a pass in f16 has three digits."""
    runs = (trained(each, fp16=True, optim=optim) for each in (keywords, None))
    torch.testing.assert_close(*runs, rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize(
    ("keywords", "settings"),
    [
        ({"ema": 0.5}, {"optim": "adamw_8bit"}),
        ({"amsgrad": True}, {"optim": "adamw_torch_4bit"}),
        ({"gradients": "8bit"}, {"optim": "adamw_8bit"}),
        ({"step_in_backward": True, "max_tensor_norm": 0.01}, {"max_grad_norm": 0}),
    ],
    ids=str,
)
def test_offloading_and_resuming_keep_the_bits(trained, keywords, settings):
    """At this width, the larger matrices are staged."""
    settings = settings | {"width": 512, "dtype": torch.bfloat16}
    expected = trained(keywords, **settings)
    for offload, resumes in [(True, True), (True, False), (False, True)]:
        assert_equal(trained(keywords | {"offload": offload}, resumes, **settings), expected)


@pytest.mark.parametrize("precision", ["32-true", "16-mixed"])
@pytest.mark.parametrize("keywords", [{}, {"offload": True, "gradients": "f32"}], ids=str)
def test_lightning_trains_and_resumes_as_with_pytorchs_adamw(tmp_path, precision, keywords):
    lightning = pytest.importorskip("lightning")

    class Regression(lightning.LightningModule):
        def __init__(self, kind, keywords):
            super().__init__()
            torch.manual_seed(0)
            self.net, self.kind, self.keywords = torch.nn.Linear(512, 512), kind, keywords

        def configure_optimizers(self):
            return self.kind(self.parameters(), lr=0.01, eps=1e-3, **self.keywords)

        def training_step(self, batch):
            return (self.net(batch) - batch).square().mean()

    batches, runs = torch.utils.data.DataLoader(torch.randn(32, 512), batch_size=8), []
    settings = {"gradient_clip_val": 0.1, "accumulate_grad_batches": 2, "precision": precision}
    settings |= {"accelerator": DEVICE, "devices": 1, "barebones": True}
    for choice in [(ours.AdamW, keywords), (torch.optim.AdamW, {})]:
        for epochs, start in [(1, None), (2, tmp_path / "saved")]:
            fitter = lightning.Trainer(max_epochs=epochs, **settings)
            fitter.fit(module := Regression(*choice), batches, ckpt_path=start)
            fitter.save_checkpoint(tmp_path / "saved")
        assert fitter.global_step == 4
        runs.append(list(module.parameters()))
    torch.testing.assert_close(*runs, rtol=0, atol=1e-5)
