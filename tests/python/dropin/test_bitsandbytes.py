"""AdamW8bit and its kin, and the state that bitsandbytes saves.

Running this file has bitsandbytes write the sample, at the path given.
"""

import inspect
import pickle
import sys
from pathlib import Path

import pytest
import torch
from torch.nn import Parameter

import liboptim.torch as ours
from samples import pattern
from twins import assert_equal, copies, format_of, params_of, through_a_file, train

SAMPLE = Path(__file__).parents[2] / "data" / "bitsandbytes-0.51.pt"
NAMES = ["AdamW8bit", "Adam8bit", "PagedAdamW8bit"]
NESTED = "__bnb_optimizer_quant_state__"
SETTINGS = {"lr": 0.01, "betas": (0.8, 0.99), "eps": 1e-4, "weight_decay": 0.5}


def weights(dtype=torch.float32):
    """The first ends within a block, and the second is too small for 8 bits."""
    return [Parameter(pattern(torch.Size(x), 0).to(dtype)) for x in ((65, 67), (3, 5))]


def advance(optimizer, steps):
    """Gives how far the weights have moved. Each block's gradients have a scale of their own."""
    before = copies(params := params_of(optimizer))
    for step in steps:
        for param in params:
            scales = 2.0 ** -(torch.arange(param.numel()).view_as(param) // 256 % 7)
            param.grad = (pattern(param.shape, step) * scales).to(param.dtype)
        optimizer.step()
    return [(new - old).detach() for new, old in zip(params, before, strict=True)]


def theirs(name):
    """Its state after 5 steps, its own reading of the first moments, and its next 3 steps."""
    import bitsandbytes

    optimizer = getattr(bitsandbytes.optim, name)(params := weights(), **SETTINGS)
    advance(optimizer, range(5))
    run = {"saved": through_a_file(optimizer.state_dict()), "weights": copies(params)}
    state, decode = optimizer.state[params[0]], bitsandbytes.functional.dequantize_blockwise
    run["moments"] = [
        decode(
            state[f"state{n}"], absmax=state[f"absmax{n}"], code=state[f"qmap{n}"], blocksize=256
        )
        for n in (1, 2)
    ]
    return run | {"moves": advance(optimizer, range(5, 8))}


def sample():
    return torch.load(SAMPLE, weights_only=True)


def error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


def assert_goes_on(optimizer, run):
    optimizer.load_state_dict(run["saved"])
    large, small = advance(optimizer, range(5, 8))
    # Either rounds its moments by a few hundredths, in its own way.
    assert error(large, run["moves"][0]) < 0.03 and error(small, run["moves"][1]) < 1e-4


@pytest.mark.parametrize("name", NAMES)
def test_a_run_goes_on_from_its_state(name):
    run = sample()
    optimizer = getattr(ours, name)(run["weights"])
    assert_goes_on(optimizer, run)
    states = optimizer.state.values()
    assert [(x["step"], format_of(x["exp_avg"])) for x in states] == [(8, "8bit"), (8, "f32")]


@pytest.mark.parametrize("is_nested", [True, False])
def test_its_moments_are_read_exactly(is_nested):
    run = sample()
    if not is_nested:
        for state in run["saved"]["state"].values():
            state |= state.pop(NESTED)
    optimizer = ours.AdamW(run["weights"])
    optimizer.load_state_dict(run["saved"])
    state = optimizer.state[run["weights"][0]]
    assert_equal([state["exp_avg"], state["exp_avg_sq"]], run["moments"])


@pytest.mark.parametrize("keywords", [{}, {"moments": "4bit"}, {"amsgrad": True}])
def test_a_load_keeps_no_values_at_full_size_and_can_be_saved_at_once(keywords):
    first, second = (ours.AdamW8bit(sample()["weights"], **keywords) for _ in range(2))
    first.load_state_dict(sample()["saved"])
    moment = first.state[params_of(first)[0]]["exp_avg_sq"]
    assert format_of(moment) == keywords.get("moments", "8bit")
    second.load_state_dict(through_a_file(first.state_dict()))
    assert_equal(advance(second, range(3)), advance(first, range(3)))
    assert first.param_groups[0]["amsgrad"] == ("amsgrad" in keywords)


def test_a_part_of_its_state_loads():
    run = sample()
    optimizer = ours.AdamW8bit([run["weights"][0], Parameter(torch.ones(4))], **SETTINGS)
    (left_out,) = optimizer.load_matching_state(run["saved"])
    assert left_out.startswith("parameter 1: its shape is (4,)")
    assert error(advance(optimizer, range(5, 8))[0], run["moves"][0]) < 0.03


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("state1", lambda x: torch.stack([x, x]), "state1 has shape"),  # as AdEMAMix has it
        ("state2", lambda x: x.t().contiguous().t(), "state2 is not contiguous"),
        ("absmax1", lambda x: x[:3], "state1 is not in blocks of 256"),
    ],
)
def test_state_that_cannot_be_read_is_refused_and_changes_nothing(key, change, message):
    run = sample()
    tensors = run["saved"]["state"][0][NESTED]
    tensors[key] = change(tensors[key])
    optimizer = ours.AdamW8bit(run["weights"])
    with pytest.raises(RuntimeError, match=message):
        optimizer.load_state_dict(run["saved"])
    assert not optimizer.state and optimizer.param_groups[0]["lr"] == 1e-3


@pytest.mark.parametrize(
    ("name", "arguments", "keywords"),
    [
        ("AdamW8bit", (), {}),
        ("Adam8bit", (), {"weight_decay": 0}),
        ("Adam8bit", (0.01, "(0.8, 0.99)", 1e-4, 0.5, True, 8), SETTINGS | {"amsgrad": True}),
        ("PagedAdamW8bit", (), {"offload": True}),
        (
            "AdamW8bit",
            (*SETTINGS.values(), False, 32, None, 4096, True),
            SETTINGS | {"offload": True},
        ),
    ],
)
def test_each_is_adamw_in_8_bits_with_no_master(name, arguments, keywords):
    optimizer = getattr(ours, name)(weights(torch.bfloat16), *arguments)
    plain = ours.AdamW(weights(torch.bfloat16), moments="8bit", master="stochastic", **keywords)
    train([optimizer, plain])
    assert_equal(params_of(optimizer), params_of(plain))
    assert optimizer.state_dict()["param_groups"] == plain.state_dict()["param_groups"]


def test_min_8bit_size_holds_also_after_a_pickle():
    params = [Parameter(torch.ones(size)) for size in (4999, 5000, 4999, 5000)]
    optimizer = ours.AdamW8bit(params, min_8bit_size=5000)
    for _ in range(2):
        train([optimizer])
        assert [format_of(x["exp_avg"]) for x in optimizer.state.values()] == ["f32", "8bit"] * 2
        optimizer = pickle.loads(pickle.dumps(optimizer))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("key", "value"),
    [("optim_bits", 4), ("args", {}), ("min_8bit_size", 0), ("percentile_clipping", 5)],
)
def test_what_cannot_be_honoured_is_refused_by_name(name, key, value):
    with pytest.raises((TypeError, ValueError), match=key):
        getattr(ours, name)(weights(), **{key: value})


# -- Beside the real one.


@pytest.mark.peers
@pytest.mark.filterwarnings("ignore:Paged optimizers are not supported")
@pytest.mark.parametrize("name", NAMES)
def test_it_takes_the_real_arguments_and_the_real_steps(name):
    import bitsandbytes

    kind, real = getattr(ours, name), getattr(bitsandbytes.optim, name)
    _, *arguments = inspect.signature(real).parameters.values()
    defaults = {each.name: each.default for each in arguments}
    for keywords in ({}, defaults, SETTINGS):
        moves, expected = (advance(x(weights(), **keywords), range(8)) for x in (kind, real))
        assert error(moves[0], expected[0]) < 0.03 and error(moves[1], expected[1]) < 1e-4
    assert kind(weights(), *defaults.values()).defaults == kind(weights()).defaults
    run = theirs(name)
    assert_goes_on(kind(run["weights"]), run)


@pytest.mark.peers
@pytest.mark.parametrize(
    ("optim", "package", "rounding"),
    [
        ("adamw_8bit", "bitsandbytes", 0.03),
        ("adamw_torch_8bit", "torchao", 0.03),
        ("adamw_torch_4bit", "torchao", 0.15),
    ],
)
def test_a_trainers_checkpoint_resumes(tmp_path, optim, package, rounding):
    from liboptim.transformers import attach
    from trainers import gpt2, trainer_for

    def moves(trainer, resume=None):
        trainer.train(resume_from_checkpoint=resume)
        pairs = zip(trainer.model.parameters(), middle().parameters(), strict=True)
        return torch.cat([(new - old).detach().flatten() for new, old in pairs])

    def middle():
        return type(stock.model).from_pretrained(tmp_path / "checkpoint-2")

    settings = {"optim": optim, "learning_rate": 0.001, "adam_epsilon": 1e-4}
    stock, trainer = (trainer_for(gpt2(64), tmp_path, **settings) for _ in range(2))
    with torch.compiler.set_stance("force_eager"):  # torchao compiles its step
        expected = moves(stock)
    assert type(stock.optimizer.optimizer).__module__.startswith(package)
    attach(trainer)
    assert error(moves(trainer, tmp_path / "checkpoint-2"), expected) < rounding


if __name__ == "__main__":
    with open(sys.argv[1], "xb") as file:
        torch.save(theirs("AdamW8bit"), file)
