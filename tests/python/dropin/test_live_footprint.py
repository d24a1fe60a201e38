"""liboptim.torch.footprint, against the program and against what real training holds."""

import os
import re
import subprocess
from pathlib import Path

import peft
import pytest
import torch
from torch import nn
from transformers import GPT2Config, GPT2LMHeadModel

from liboptim.torch import AdamW, footprint
from liboptim.torch._gradients import held


@pytest.fixture
def printed(capsys):
    def call(model, **keywords):
        footprint(model, **keywords)
        return capsys.readouterr().out

    return call


def program(*arguments):
    folder = os.environ.get("OPTIM_PROGRAMS", Path(__file__).parents[3] / "build")
    return subprocess.check_output([Path(folder, "optim-footprint"), *arguments], text=True)


def gpt2():
    return GPT2LMHeadModel(GPT2Config(vocab_size=300, n_embd=64, n_layer=2, n_head=2))


def answers(text):
    return re.findall(r"AMSGrad \w+: (these|nothing).*\((\d+) bytes\).*\n  (.*)", text)


def test_a_tied_model_on_the_meta_device_has_the_table_of_its_file(printed, tmp_path):
    gpt2().save_pretrained(tmp_path)
    with torch.device("meta"):
        model = gpt2()
    assert model.lm_head.weight is model.transformer.wte.weight
    assert printed(model) == program(tmp_path)
    keywords = {"dtype": torch.bfloat16, "moments": ("4bit", "8bit"), "ema": True, "ranks": 2}
    options = ["--dtype=bf16", "--moments=4bit,8bit", "--ema", "--ranks=2"]
    assert printed(model, **keywords) == program(*options, tmp_path)


def test_a_lora_run_has_the_table_of_its_two_folders(printed, tmp_path):
    (base := gpt2().bfloat16()).save_pretrained(tmp_path / "base")
    model = peft.get_peft_model(base, peft.LoraConfig(fan_in_fan_out=True))
    model.save_pretrained(tmp_path / "lora", save_embedding_layers=False)
    trained, everything = model.get_nb_trainable_parameters()
    text = printed(model)
    assert f", parameters: {everything}\n" in text and f"trained parameters: {trained}\n" in text
    assert text == program(tmp_path / "base", tmp_path / "lora")


@pytest.mark.filterwarnings("ignore::UserWarning")  # PEFT's, about tied embeddings
@pytest.mark.parametrize("save_embedding_layers", ["auto", True])
@pytest.mark.parametrize(
    "config",
    [
        peft.LoraConfig(),
        peft.LoraConfig(target_modules=["wte", "lm_head", "c_attn"]),
        peft.LoraConfig(modules_to_save=["ln_f", "lm_head"]),
        peft.VeraConfig(target_modules=["c_attn"]),
    ],
)
def test_frozen_weights_that_peft_saves_with_an_adapter_are_not_trained(
    config, save_embedding_layers, tmp_path
):
    (base := gpt2()).save_pretrained(tmp_path / "base")
    model = peft.get_peft_model(base, config)
    model.save_pretrained(tmp_path / "adapter", save_embedding_layers=save_embedding_layers)
    trained, everything = model.get_nb_trainable_parameters()
    text = program(tmp_path / "base", tmp_path / "adapter")
    assert f"trained parameters: {trained}\n" in text and f", parameters: {everything}\n" in text


def test_the_drop_ins_default_master_and_a_float_of_bytes_serve(printed):
    model = nn.Linear(2, 2)
    assert printed(model, fit=24e9, master="auto") == printed(model, fit="24GB")


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_frozen_parameters_with_the_same_memory_count_once(device, printed):
    first, second = torch.ones(2, 100, device=device)
    frozen = [nn.Parameter(x, requires_grad=False) for x in (first, second, second)]
    assert "parameters: 200\n" in printed(nn.ParameterList([*frozen, nn.Parameter(first)]))


def mixed(dtype):
    """Most weights have `dtype`. The rest are frozen, quantized, small, odd or of other dtypes."""
    kinds = [((128, 128), dtype)] * 24 + [((4099,), dtype), ((7,), dtype)]
    kinds += [((4096,), x) for x in (torch.float32, torch.float16, torch.float64, torch.complex64)]
    params = [nn.Parameter(torch.ones(shape, dtype=x)) for shape, x in kinds]
    frozen = [torch.ones(999, dtype=x) for x in (torch.uint8, torch.bfloat16, torch.float32)]
    return nn.ParameterList([*params, params[0], *(nn.Parameter(x, False) for x in frozen)])


def bytes_after_a_step(model, keywords):
    optimizer = eval(f"AdamW(model.parameters(), {keywords})", {"AdamW": AdamW, "model": model})
    trained = [x for x in model.parameters() if x.requires_grad]
    sum(x.abs().sum() for x in trained).backward()
    if "gradients" in keywords:
        buffers = [held.held_in(x.grad).sum.buffer for x in trained]
        buffers.append(max(trained, key=lambda x: x.nbytes))  # for the gradient on its way there
    else:
        buffers = [x.grad for x in trained]
    optimizer.step()
    for state in optimizer.state.values():
        buffers += [x for key, x in state.items() if key != "step" and torch.is_tensor(x)]
    return sum(x.untyped_storage().nbytes() for x in [*model.parameters(), *buffers])


@pytest.mark.parametrize("amsgrad", [False, True])
@pytest.mark.parametrize(
    ("dtype", "more"), [(torch.bfloat16, {}), (torch.float32, {"ema": True, "beta1": 0.99})]
)
def test_the_keywords_of_every_fit_take_the_stated_bytes(dtype, more, amsgrad, printed):
    room, seen = 10**9, []
    while True:
        verdict, stated, keywords = answers(printed(mixed(dtype), fit=room, **more))[amsgrad]
        if verdict == "nothing":
            break
        assert f"amsgrad={amsgrad}" in keywords
        assert bytes_after_a_step(mixed(dtype), keywords) == int(stated) <= room, keywords
        room = int(stated) - 1
        seen.append(keywords)
    assert "moments='f32'" in seen[0] and "gradients='8bit'" in seen[-1] and len(seen) >= 5
    assert keywords == seen[-1]


def test_bad_input_raises_and_leaves_the_process_alive():
    with pytest.raises(ValueError, match="needs a size with a unit"):
        footprint(nn.Linear(2, 2), fit="much")
    with pytest.raises(ValueError, match="no parameter that requires a gradient"):
        footprint(nn.Linear(2, 2).requires_grad_(False))
    with pytest.raises(TypeError, match="not a generator"):
        footprint(nn.Linear(2, 2).parameters())
