"""Fine-tunes distilgpt2 under the Hugging Face Trainer, which builds its own optimizer."""

import shutil
import this

import pytest
import torch
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

import liboptim.torch as ours

MODEL, STEPS, SAVED_AT, LENGTH = "distilbert/distilgpt2", 24, 18, 8


class SaveOnce(TrainerCallback):
    """`save_steps` would save again at the end, and a checkpoint takes a gigabyte."""

    def on_step_end(self, args, state, control, **_):
        control.should_save = state.global_step == SAVED_AT


def fine_tune(folder, callbacks=(), resume=None):
    tokens = AutoTokenizer.from_pretrained(MODEL)("".join(this.d.get(c, c) for c in this.s))
    pieces = torch.tensor(tokens["input_ids"][: STEPS * LENGTH]).view(STEPS, LENGTH)
    arguments = TrainingArguments(
        folder,
        max_steps=STEPS,
        per_device_train_batch_size=1,
        learning_rate=1e-4,
        weight_decay=0.1,
        logging_steps=1,
        save_strategy="no",
        use_cpu=True,
        disable_tqdm=True,
        report_to="none",
    )
    dataset = [{"input_ids": piece, "labels": piece} for piece in pieces]
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    trainer = Trainer(model, arguments, train_dataset=dataset, callbacks=[*callbacks])
    trainer.train(resume_from_checkpoint=resume)
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return losses, type(trainer.optimizer.optimizer)


@pytest.mark.release
def test_losses_are_pytorchs_and_survive_a_resume(tmp_path):
    expected, kind = fine_tune(tmp_path)
    assert kind is torch.optim.AdamW and len(expected) == STEPS
    with ours.patch():
        losses, kind = fine_tune(tmp_path, [SaveOnce()])
        resumed, _ = fine_tune(tmp_path, resume=tmp_path / f"checkpoint-{SAVED_AT}")
    # The checkpoint is large, and pytest keeps its folders.
    shutil.rmtree(tmp_path)
    assert kind is ours.AdamW
    assert losses == pytest.approx(expected, rel=1e-4)
    assert resumed == losses
