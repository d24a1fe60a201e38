"""liboptim.transformers.attach, against the stock Trainer and TRL's trainers."""

import subprocess
import sys
from unittest.mock import Mock

import pytest
import torch
from transformers import GPT2LMHeadModel, PreTrainedTokenizerFast, Trainer, TrainerCallback

import liboptim.torch as ours
from liboptim.transformers import attach
from trainers import FOUR_STEPS, NoGradientIsHeld, gpt2, logged, trainer_for
from twins import assert_equal, gradients_held

# None is a default. The eps hides the rounding errors that are the gradients of GPT-2's key biases.
RECIPE = {"learning_rate": 0.01, "adam_beta1": 0.8, "adam_beta2": 0.9, "adam_epsilon": 1e-4}
RECIPE |= {"weight_decay": 0.5, "max_grad_norm": 0.05, "gradient_accumulation_steps": 3}
RECIPE |= {"lr_scheduler_type": "cosine", "warmup_steps": 1}
EVALUATES = {"eval_strategy": "steps", "eval_steps": 1, "save_steps": 1}

pytestmark = pytest.mark.usefixtures("fresh_accelerator")


def trained(folder, keywords=None, resume=None, model=None, **settings):
    """Without keywords, it is the stock Trainer."""
    trainer = trainer_for(model or gpt2(), folder, **RECIPE | settings)
    if keywords is not None:
        attach(trainer, **keywords)
    trainer.train(resume_from_checkpoint=resume)
    return trainer


def weights(trainer):
    return list(trainer.model.parameters())


def assert_like_stock(trainer, stock):
    assert type(trainer.optimizer.optimizer) is ours.AdamW
    assert type(stock.optimizer.optimizer) is torch.optim.AdamW
    torch.testing.assert_close(weights(trainer), weights(stock), rtol=0, atol=1e-5)
    for key in ("loss", "grad_norm", "learning_rate"):
        assert logged(trainer, key) == pytest.approx(logged(stock, key), rel=1e-4, abs=1e-6)
    assert min(logged(stock, "grad_norm")) > stock.args.max_grad_norm


@pytest.mark.parametrize("optim", ["adamw_torch", "adamw_torch_fused"])
def test_a_run_is_the_stock_trainers_and_either_resumes_the_others(tmp_path, optim):
    stock = trained(tmp_path / "stock", optim=optim)
    trainer = trained(tmp_path / "ours", {}, optim=optim)
    assert_like_stock(trainer, stock)
    assert_like_stock(trained(tmp_path, {}, tmp_path / "stock/checkpoint-2", optim=optim), stock)
    assert_like_stock(trainer, trained(tmp_path, None, tmp_path / "ours/checkpoint-2", optim=optim))


def test_the_optimizer_can_take_the_clip_over(tmp_path):
    trainer = trained(tmp_path, {"max_grad_norm": RECIPE["max_grad_norm"]}, max_grad_norm=0)
    assert_like_stock(trainer, trained(tmp_path))


def test_each_trial_of_a_search_gets_its_own_model_and_learning_rate(tmp_path):
    given = {"model_init": lambda: gpt2()}
    trainer, stock = (trainer_for(None, tmp_path, given=given, **RECIPE) for _ in range(2))
    attach(trainer)
    trainer.train()
    for each in (trainer, stock):
        each.args.learning_rate = 0.02
        each.train()
    assert_like_stock(trainer, stock)


@pytest.mark.parametrize(
    ("optim", "keywords", "most_bytes", "offloads"),
    [
        ("adamw_8bit", {}, 2.2, False),
        ("adamw_bnb_8bit", {"ema": 0.5}, 6.2, False),
        ("adamw_torch_8bit", {"amsgrad": True}, 3.2, False),
        ("adamw_torch_4bit", {}, 1.2, False),
        ("paged_adamw_8bit", {}, 2.2, True),
        ("paged_adamw_8bit", {"moments": "bf16", "offload": False}, 4, False),
        ("paged_adamw_32bit", {}, 10, True),
    ],
)
def test_optim_chooses_the_formats_and_the_run_resumes_bit_for_bit(
    tmp_path, monkeypatch, optim, keywords, most_bytes, offloads
):
    for package in ("bitsandbytes", "torchao"):
        monkeypatch.setitem(sys.modules, f"{package}.optim", None)  # so that importing it fails
    whole, resumed = (
        trained(tmp_path, keywords, resume, gpt2(64).bfloat16(), optim=optim)
        for resume in (None, tmp_path / "checkpoint-2")
    )
    assert_equal(weights(resumed), weights(whole))
    param = whole.model.transformer.h[0].mlp.c_fc.weight
    stored = sum(x.nbytes for key, x in whole.optimizer.state[param].items() if key != "step")
    assert most_bytes - 0.2 < stored / param.numel() <= most_bytes
    assert whole.optimizer.param_groups[0].get("offload", False) == offloads


class Interrupt(TrainerCallback):
    def on_step_end(self, args, state, *_, **__):
        if state.global_step == 3:
            raise KeyboardInterrupt


def test_stepping_in_backward_gives_the_ordinary_run_and_ends_with_it(tmp_path):
    keywords = {"max_tensor_norm": 0.01}
    ordinary = trained(tmp_path / "ordinary", keywords, max_grad_norm=0)
    given = {"callbacks": [NoGradientIsHeld, Interrupt]}
    trainer = trainer_for(gpt2(), tmp_path, given=given, **RECIPE | {"max_grad_norm": 0})
    attach(trainer, step_in_backward=True, **keywords)
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    trainer.model(**trainer.data_collator(trainer.eval_dataset)).loss.backward()
    assert gradients_held(trainer.model) == len(weights(trainer))

    trainer.remove_callback(Interrupt)
    trainer.train(resume_from_checkpoint=True)
    assert_equal(weights(trainer), weights(ordinary))
    assert logged(trainer, "grad_norm") == pytest.approx(logged(ordinary, "grad_norm"), rel=1e-5)


# -- The average.


def loaded(folder):
    return GPT2LMHeadModel.from_pretrained(folder)


def average_until(step, folder):
    """Of the checkpoints' weights, with a decay of a half."""
    average = gpt2()
    for each in range(1, step + 1):
        later = loaded(folder / f"checkpoint-{each}").parameters()
        for mean, param in zip(average.parameters(), later, strict=True):
            mean.data.lerp_(param.data, 0.5)
    return average


def loss_of(model, folder, **settings):
    return pytest.approx(trainer_for(model, folder, **settings).evaluate()["eval_loss"], rel=1e-6)


def assert_exported(folder, model):
    torch.testing.assert_close(list(loaded(folder).parameters()), list(model.parameters()))


def test_the_average_is_evaluated_and_exported_and_checkpoints_have_the_weights(tmp_path):
    trainer = trained(tmp_path, {"ema": 0.5}, eval_on_start=True, **EVALUATES)
    averages = [average_until(step, tmp_path) for step in range(5)]
    assert logged(trainer, "eval_loss") == [loss_of(model, tmp_path) for model in averages]
    assert trainer.predict(trainer.eval_dataset).metrics["test_loss"] == loss_of(
        averages[4], tmp_path
    )
    trainer.save_model(tmp_path / "exported")
    assert_exported(tmp_path / "exported", averages[4])
    with trainer.optimizer.averaged_weights():
        trainer.save_model(tmp_path / "within")
    assert_exported(tmp_path / "within", averages[4])

    plain = trained(tmp_path / "plain", {}, eval_on_start=True, **EVALUATES)
    assert_equal(weights(trainer), weights(plain))
    assert_equal(list(loaded(tmp_path / "checkpoint-4").parameters()), weights(plain))


def test_the_average_is_what_is_pushed(tmp_path, monkeypatch):
    trainer = trained(tmp_path, {"ema": 0.5}, save_steps=1)
    trainer.hub_model_id, trainer.create_model_card = "nobody/nothing", Mock()
    monkeypatch.setattr("transformers.trainer.hf_api", hub := Mock())
    trainer.push_to_hub()
    assert_exported(hub().upload_folder.call_args.kwargs["folder_path"], average_until(4, tmp_path))


def test_the_best_model_is_the_best_average(tmp_path):
    best = {"metric_for_best_model": "loss", "greater_is_better": True}  # so it is an early one
    trainer = trained(tmp_path, {"ema": 0.5}, load_best_model_at_end=True, **best, **EVALUATES)
    assert trainer.state.best_global_step < 4
    assert trainer.evaluate()["eval_loss"] == trainer.state.best_metric
    trainer.save_model(tmp_path / "best")
    assert_exported(tmp_path / "best", average_until(trainer.state.best_global_step, tmp_path))


def test_the_average_is_evaluated_in_bf16(tmp_path):
    trainer = trained(tmp_path, {"ema": 0.5}, save_steps=1, bf16_full_eval=True)
    expected = loss_of(average_until(4, tmp_path), tmp_path, bf16_full_eval=True)
    assert trainer.evaluate()["eval_loss"] == expected


def test_an_untrained_model_is_its_own_average(tmp_path):
    attach(trainer := trainer_for(gpt2(), tmp_path), ema=0.5)
    assert trainer.evaluate()["eval_loss"] == loss_of(gpt2(), tmp_path)


# -- What is refused.

ONLY_THE_BEST = {"load_best_model_at_end": True, "save_only_model": True, **EVALUATES}


@pytest.mark.parametrize(
    ("settings", "keywords", "message"),
    [
        *[({"optim": x}, {}, f"optim='{x}'") for x in ("sgd", "lion_8bit", "galore_adamw_8bit")],
        ({}, {"lr": 0.1}, "no lr; set the trainer's learning_rate"),
        ({}, {"weight_decay": 0.1}, "no weight_decay"),
        ({}, {"momnets": "8bit"}, "momnets"),
        ({}, {"moments": "7bit"}, "Invalid moments"),
        ({}, {"step_in_backward": True}, "give the trainer max_grad_norm=0"),
        ({}, {"max_grad_norm": 5}, "clips already"),
        ({"given": {"optimizer_cls_and_kwargs": (torch.optim.SGD, {})}}, {}, "optimizer already"),
        (ONLY_THE_BEST, {"ema": 0.5}, "save_only_model"),
        ({"optim_args": "moments=8bit"}, {}, "would ignore optim_args"),
    ],
)
def test_what_cannot_be_honoured_is_refused_at_once(tmp_path, settings, keywords, message):
    trainer = trainer_for(gpt2(), tmp_path, **settings)
    before = dict(vars(trainer))
    with pytest.raises((TypeError, ValueError), match=message):
        attach(trainer, **keywords)
    assert vars(trainer) == before


def test_attaching_late_or_twice_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"before train\(\)"):
        attach(trained(tmp_path))
    attach(trainer := trainer_for(gpt2(), tmp_path))
    with pytest.raises(ValueError, match="on this trainer already"):
        attach(trainer)


@pytest.mark.parametrize("kind", [torch.optim.AdamW, ours.AdamW])
def test_a_trainer_that_makes_its_own_optimizer_is_refused(tmp_path, kind):
    class Custom(Trainer):
        def create_optimizer(self):
            self.optimizer = kind(self.model.parameters())

    with pytest.raises(RuntimeError, match="Custom has made its own AdamW"):
        trained(tmp_path, {"moments": "8bit"}, kind=Custom)


@pytest.mark.release
def test_the_optimizers_do_not_import_transformers():
    probe = "import sys, liboptim.torch; sys.exit('transformers' in sys.modules)"
    subprocess.run([sys.executable, "-c", probe], check=True)


# -- TRL.


def trl_trainer(method, folder, **settings):
    import trl
    from datasets import Dataset
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = Tokenizer(models.WordLevel({f"w{index}": index for index in range(32)}, "w1"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, eos_token="w0", pad_token="w0")
    gpt2().save_pretrained(folder / "model")  # the reference model is loaded from here
    texts = [[f" w{a} w{b} " for a, b in x] for x in torch.randint(2, 32, (3, 24, 2)).tolist()]
    columns = {"SFT": ["text"], "DPO": ["prompt", "chosen", "rejected"], "GRPO": ["prompt"]}[method]
    data = Dataset.from_dict(dict(zip(columns, texts, strict=False)))
    given = {"train_dataset": data, "eval_dataset": data.take(2), "processing_class": tokenizer}
    if method == "GRPO":
        settings |= {"num_generations": 2, "max_completion_length": 4}
        given["reward_funcs"] = lambda completion_ids, **_: [sum(x) / 10 for x in completion_ids]
    settings = FOUR_STEPS | RECIPE | {"bf16": False, "per_device_eval_batch_size": 2} | settings
    arguments = getattr(trl, f"{method}Config")(folder, **settings)
    return getattr(trl, f"{method}Trainer")(str(folder / "model"), args=arguments, **given)


@pytest.mark.peers
@pytest.mark.parametrize("method", ["SFT", "DPO", "GRPO"])
def test_trls_trainers(tmp_path, method):
    def run(keywords, resume=None, **settings):
        trainer = trl_trainer(method, tmp_path, **settings)
        if keywords is not None:
            attach(trainer, **keywords)
        trainer.train(resume_from_checkpoint=resume)
        return trainer

    stock, middle = run(None), tmp_path / "checkpoint-2"
    assert_like_stock(run({}, middle), run(None, middle))
    assert_like_stock(run({}), stock)

    settings = {"optim": "paged_adamw_8bit", "max_grad_norm": 0, **EVALUATES}
    ordinary = run({"ema": 0.5}, **settings)
    early = run({"ema": 0.5, "step_in_backward": True}, **settings)
    assert_equal(weights(early), weights(ordinary))
    early.save_model(tmp_path / "exported")
    assert_exported(tmp_path / "exported", average_until(4, tmp_path))


@pytest.mark.peers
def test_evaluating_the_average_through_vllm_is_refused(tmp_path):
    trainer = trl_trainer("GRPO", tmp_path, **EVALUATES)
    trainer.args.use_vllm = True
    with pytest.raises(ValueError, match="use_vllm"):
        attach(trainer, ema=0.5)
