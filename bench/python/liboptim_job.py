"""liboptim's way to do a job."""

import torch

from contenders import Model, read_liboptim
from formats import Format
from jobs import Buffers, DenseContender, Job
from optimizer import Optimizer
from settings import Settings
from workloads import WEIGHT_DECAY

DTYPES = {torch.float32: "OPTIM_F32", torch.float16: "OPTIM_F16", torch.bfloat16: "OPTIM_BF16"}


class LiboptimJob(DenseContender):
    def __init__(self, settings: Settings, model: Model, job: Job, form: Format) -> None:
        constants = settings.library.header.constants
        self.buffers = Buffers(model, job)
        self.has_master = form.master not in ("NONE", "STOCHASTIC")
        config = {
            "weight_decay": WEIGHT_DECAY,
            "amsgrad": model.amsgrad,
            "master_format": constants[f"OPTIM_MASTER_{form.master}"],
            "moment1_format": constants[f"OPTIM_FORMAT_{form.moments}"],
            "moment2_format": constants[f"OPTIM_FORMAT_{form.moments}"],
        }
        self.optimizer = Optimizer(settings.library, config, settings.device.context)
        for weights, grad in zip(self.buffers.weights, self.buffers.grads, strict=True):
            self.optimizer.add(
                weights.data_ptr(),
                grad.data_ptr(),
                weights.numel(),
                dtype=constants[DTYPES[job.dtype]],
            )

        options = {"max_grad_norm": job.max_norm, "zero_grad": job.zero_grad}
        if job.loss_scale != 1:
            self.loss_scale = torch.tensor(job.loss_scale, dtype=torch.float32)
            options |= {"loss_scale": self.loss_scale.data_ptr(), "check_finite": True}
        self.optimizer.set_step_options(**options)

    def run(self) -> None:
        self.optimizer.step()

    def read(self, buffer: str, tensor: int) -> torch.Tensor:
        weights = self.buffers.weights[tensor]
        if buffer == "weights" and not self.has_master:
            return weights
        state = "master" if buffer == "weights" else buffer
        return read_liboptim(self.optimizer, tensor, state, weights.numel())

    def traffic(self) -> int:
        """The bytes that a step must move. It reads the gradients twice if it clips."""
        passes = 4 if self.buffers.job.max_norm else 3
        weight_bytes = sum(int(weights.nbytes) for weights in self.buffers.weights)
        return passes * weight_bytes + 2 * self.optimizer.state_bytes()

    def close(self) -> None:
        self.optimizer.close()
