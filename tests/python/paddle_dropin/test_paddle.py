"""liboptim.paddle against the installed Paddle. `make test-peers` runs it apart from PyTorch."""

from pathlib import Path
from unittest import mock

import numpy as np
import paddle
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal
from paddle import nn
from paddle.optimizer import lr as schedulers
from paddle.regularizer import L1Decay, L2Decay

import liboptim
import liboptim.paddle as ours

pytestmark = pytest.mark.peers
ROOT, stock = Path(__file__).parents[3], paddle.optimizer


def network(dtype="float64", width=8, **first_weight):
    """Each has the same weights and the same names, as it would in a new process."""
    paddle.seed(0)
    with paddle.utils.unique_name.guard():
        first = nn.Linear(width, width, paddle.ParamAttr(**first_weight))
        model = nn.Sequential(first, nn.Tanh(), nn.Linear(width, 1))
    return model.to(dtype=dtype)


def loss_of(model, step):
    weight = model[0].weight
    inputs = np.random.default_rng(step).standard_normal((16, weight.shape[0]))
    inputs = paddle.to_tensor(inputs).astype(weight.dtype)
    return ((model(inputs) - inputs[:, :1] * 2) ** 2).mean()


def train(model, optimizer, steps, loss_of=loss_of):
    for step in steps:
        loss_of(model, step).backward()
        with paddle.utils.unique_name.guard():
            optimizer.step()
        optimizer.clear_grad()
        if isinstance(optimizer._learning_rate, schedulers.LRScheduler):
            optimizer._learning_rate.step()
    return weights_of(model)


def weights_of(model):
    return np.concatenate([p.astype("float64").numpy().ravel() for p in model.parameters()])


def assert_follows_paddle(make, steps=40, model=network, loss_of=loss_of):
    """`make` takes a module of optimizers and a model."""
    start = weights_of(model())
    found, wanted = (train(x := model(), make(y, x), range(steps), loss_of) for y in (ours, stock))
    assert np.abs(wanted - start).max() > 1e-3
    assert_allclose(found, wanted, rtol=0, atol=1e-6)


@pytest.mark.parametrize("amsgrad", [False, True])
@pytest.mark.parametrize("name", ["Adam", "AdamW"])
def test_500_steps_follow_paddles(name, amsgrad):
    def make(module, model):
        return getattr(module, name)(
            0.01, 0.8, 0.99, 1e-6, model.parameters(), 0.05, amsgrad=amsgrad
        )

    assert_follows_paddle(make, steps=500)


@pytest.mark.parametrize("name", ["Adam", "AdamW"])
@pytest.mark.parametrize(
    "first_weight",
    [{}, {"learning_rate": 0.25, "need_clip": False}]
    + [{"regularizer": kind(0.5)} for kind in (L1Decay, L2Decay)],
)
@pytest.mark.parametrize(
    "clip", [nn.ClipGradByGlobalNorm(0.5), nn.ClipGradByNorm(0.1), nn.ClipGradByValue(0.1)]
)
def test_clips_and_a_parameters_own_attributes_follow_paddles(name, first_weight, clip):
    def make(module, model):
        common = {"weight_decay": 0.1, "grad_clip": clip, "epsilon": 1e-2}
        return getattr(module, name)(0.005, parameters=model.parameters(), **common)

    assert_follows_paddle(make, 10, lambda: network("float32", **first_weight))


@pytest.mark.parametrize("name", ["Adam", "AdamW"])
def test_groups_and_a_scheduler_follow_paddles(name):
    def make(module, model):
        own = {"learning_rate": 0.5, "weight_decay": 0.3, "beta1": 0.5, "beta2": 0.9}
        groups = [{"params": model[0].parameters(), **own}, {"params": model[2].parameters()}]
        schedule = schedulers.LinearWarmup(schedulers.CosineAnnealingDecay(0.05, 30), 5, 0, 0.05)
        clip = nn.ClipGradByGlobalNorm(0.3)
        return getattr(module, name)(schedule, parameters=groups, weight_decay=0.1, grad_clip=clip)

    assert_follows_paddle(make)


def test_apply_decay_param_fun_and_lr_ratio():
    """Paddle has no lr_ratio on the CPU. Its kernel multiplies lr by it, as by a group's rate."""

    def make(module, model):
        first, last = model[0].parameters(), model[2].parameters()
        settings = {"weight_decay": 0.5, "apply_decay_param_fun": lambda name: ".w_" in name}
        if module is stock:
            groups = [{"params": first, "learning_rate": 0.25}, {"params": last}]
            return stock.AdamW(0.02, parameters=groups, **settings)
        settings["lr_ratio"] = lambda param: 0.25 if param.name.startswith("linear_0") else 1
        return ours.AdamW(0.02, parameters=first + last, **settings)

    assert_follows_paddle(make)


def test_freezing_set_lr_new_values_and_minimize_follow_paddles():
    def run(module):
        model = network()
        optimizer = module.Adam(
            0.01, parameters=model.parameters(), use_multi_tensor=module is ours
        )
        model[0].weight.stop_gradient = True
        train(model, optimizer, range(3))
        model[0].weight.stop_gradient, model[2].bias.stop_gradient = False, True
        optimizer.set_lr(0.125)
        model.set_state_dict({key: x * 0.5 for key, x in model.state_dict().items()})
        (loss := loss_of(model, 3)).backward()
        optimizer.minimize(loss)
        return train(model, optimizer, range(4, 8))

    assert_allclose(run(ours), run(stock), atol=1e-7)


def test_paddles_own_trainer_fits_saves_and_loads(tmp_path):
    def run(module):
        inputs = np.random.default_rng(0).standard_normal((64, 8))
        data = paddle.io.TensorDataset([inputs, inputs[:, :1]])
        trainer = paddle.Model(model := network())
        trainer.prepare(module.AdamW(0.01, parameters=model.parameters()), nn.MSELoss())
        with paddle.utils.unique_name.guard():
            trainer.fit(data, batch_size=16, shuffle=False, verbose=0)
        trainer.save(str(tmp_path / "run"))
        trainer.load(str(tmp_path / "run"))
        trainer.fit(data, batch_size=16, shuffle=False, verbose=0)
        return weights_of(model)

    assert_allclose(run(ours), run(stock), atol=1e-7)


def table():
    paddle.seed(0)
    with paddle.utils.unique_name.guard():
        return nn.Embedding(20, 4, sparse=True).to(dtype="float64")


def loss_of_rows(model, step):
    return (
        (model(paddle.to_tensor(np.random.default_rng(step).integers(20, size=8))) - 1) ** 2
    ).sum()


@pytest.mark.parametrize("clip", [None, nn.ClipGradByGlobalNorm(4.0)])
@pytest.mark.parametrize("lazy_mode", [False, True])
def test_sparse_gradients_follow_paddles(lazy_mode, clip):
    """Where Paddle adds eps to unlisted rows differs, so it is tiny."""

    def make(module, model):
        settings = {"epsilon": 1e-12, "lazy_mode": lazy_mode, "grad_clip": clip}
        return module.Adam(0.01, parameters=model.parameters(), **settings)

    assert_follows_paddle(make, 40, table, loss_of_rows)


@pytest.mark.parametrize("kinds", ["dddsssss", "ssddsdss"])
def test_gradients_may_turn_from_dense_to_sparse_and_back(kinds):
    def loss(model, step):
        model.weight.clear_gradient(False)  # or a dense one would stay dense
        return (model.weight**3).sum() if kinds[step] == "d" else loss_of_rows(model, step)

    def make(module, model):
        return module.Adam(0.01, parameters=model.parameters(), lazy_mode=True, amsgrad=True)

    assert_follows_paddle(make, len(kinds), table, loss)


@pytest.mark.parametrize("method", ["step", "minimize"])
def test_a_grad_scaler_skips_the_same_steps(method):
    def run(module):
        model = network("float32")
        optimizer = module.AdamW(0.01, parameters=model.parameters())
        with mock.patch("paddle.amp.grad_scaler._dygraph_tracer"):  # or a CPU turns it off
            scaler = paddle.amp.GradScaler(init_loss_scaling=1024.0, decr_every_n_nan_or_inf=2)
        for step in range(6):
            loss = scaler.scale(loss_of(model, step) * (np.inf if step == 2 else 1))
            loss.backward()
            if method == "step":
                scaler.step(optimizer)
                scaler.update()
            else:
                scaler.minimize(optimizer, loss)
            optimizer.clear_grad()
            assert scaler._cache_found_inf is (step == 2)
        return weights_of(model)

    assert_allclose(run(ours), run(stock), atol=1e-6)


@pytest.mark.parametrize(("first", "then"), [(ours, ours), (ours, stock), (stock, ours)])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_run_resumes_from_a_file_of_either(first, then, is_sparse, tmp_path):
    build, loss = (table, loss_of_rows) if is_sparse else (network, loss_of)

    def start(module):
        model, schedule = build(), schedulers.ExponentialDecay(0.05, 0.98)
        settings = {"amsgrad": True, "lazy_mode": True, "name": "adam" if is_sparse else None}
        return model, module.Adam(schedule, parameters=model.parameters(), **settings)

    unbroken, (model, optimizer) = train(*start(first), range(60), loss), start(first)
    train(model, optimizer, range(30), loss)
    paddle.save([model.state_dict(), optimizer.state_dict()], path := str(tmp_path / "run"))
    model, optimizer = start(then)
    weights, state = paddle.load(path)
    model.set_state_dict(weights)
    optimizer.set_state_dict(state)
    assert optimizer.state_dict().keys() == state.keys()
    resumed = train(model, optimizer, range(30, 60), loss)
    assert_allclose(resumed, unbroken, rtol=0, atol=0 if first is then else 1e-9)
    assert loss(model, 99) < 0.5 * loss(build(), 99)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("steps", [1, 7, 1000, 50000, 120000])
def test_a_long_runs_powers_give_its_count_and_its_next_step(dtype, steps, tmp_path):
    """tests/traces/paddle_checkpoint.py says what the file holds."""
    file, name = ROOT / "tests/data/checkpoints/paddle.safetensors", f"{dtype}_{steps}"
    saved = safetensors.numpy.load_file(file)
    weights = paddle.create_parameter([3], dtype, name=name)
    weights.set_value(saved[name])
    weights.grad = paddle.to_tensor([1, 2, 3], dtype)
    optimizer = ours.Adam(0.001, parameters=[weights], amsgrad=True)
    keys = (key for key in saved if key.startswith((f"{name}_moment", f"{name}_beta")))
    optimizer.set_state_dict({key: saved[key] for key in keys})
    safetensors.numpy.save_file(optimizer.checkpoint_entries(), tmp_path / "state")
    optimizer.step()

    in_numpy = liboptim.Adam({name: (array := saved[name].copy())}, amsgrad=True)
    in_numpy.load(tmp_path / "state", weights=False)
    count = in_numpy.step_count(name)
    in_numpy.step([weights.grad])
    assert_array_equal(array, weights.numpy())
    assert 87000 < count < steps if name == "float32_120000" else count == steps  # an underflow
    # Paddle's f32 v is 1.3e-5 off, and so its step of 0.001 by half of that.
    of_step = 0.001 * (1e-5 if dtype == "float32" else 1e-12)
    assert_allclose(weights.numpy(), saved[f"{name}_next"], np.finfo(dtype).eps, of_step)


def step_on(optimizer, params, value):
    for param in params:
        param.grad = paddle.full(param.shape, value).astype(param.dtype)
    optimizer.step()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_multi_precision_keeps_small_updates_in_a_master_that_paddle_loads(dtype, tmp_path):
    """Paddle's CPU has no 16-bit step, so its class only makes its state from ours."""

    def start(module, **settings):
        with paddle.utils.unique_name.guard():
            model = nn.Linear(2, 2, nn.initializer.Constant(1), False).to(dtype=dtype)
        return model.weight, module.Adam(1e-4, parameters=model.parameters(), **settings)

    (plain, without), (weight, optimizer) = start(ours), start(ours, multi_precision=True)
    for _ in range(100):
        step_on(without, [plain], 1)
        step_on(optimizer, [weight], 1)
    assert plain.astype("float32").min() == 1 > weight.astype("float32").max()
    assert "master_weights" not in without.state_dict()

    paddle.save(optimizer.state_dict(), path := str(tmp_path / "state"))
    param, theirs = start(stock, multi_precision=True)
    theirs.set_state_dict(paddle.load(path))
    with paddle.utils.unique_name.guard():
        theirs._create_accumulators(paddle.static.default_main_program().global_block(), [param])
    assert theirs.state_dict().keys() == optimizer.state_dict().keys()

    weight, optimizer = start(ours, multi_precision=True)
    garbled = {f"{weight.name}__p32_master_0_moment1_0": np.ones(1)}  # as Model.load adds them
    optimizer.set_state_dict(theirs.state_dict() | garbled)
    step_on(optimizer, [weight], 1)
    assert_allclose(optimizer.state_dict()["master_weights"][weight.name], 1 - 101e-4, rtol=1e-5)


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ("float32", "bfloat16"),
        ("float16", "float16"),
        ("bfloat16", "float32"),
        ("float32", "float64"),
    ],
)
def test_state_outlasts_a_conversion_of_the_model_and_a_late_multi_precision(first, then):
    model = nn.Linear(2, 2, nn.initializer.Constant(1)).to(dtype=first)
    optimizer, name = ours.Adam(1e-4, parameters=model.parameters()), model.weight.name
    step_on(optimizer, model.parameters(), 1)
    start = model.weight.astype(then).astype("float64").numpy()
    model.clear_gradients(False)
    model.to(dtype=then)
    assert_allclose(optimizer.state_dict()[f"{name}_moment1_0"], 0.1, rtol=1e-6)

    optimizer._multi_precision = True  # as paddle.amp.decorate does on a GPU
    for _ in range(9):
        step_on(optimizer, [model.weight], 1)
    entries = optimizer.checkpoint_entries()
    assert (entries[f"{name}.step"], entries[f"{model.bias.name}.step"]) == (10, 1)
    assert_allclose(entries[f"{name}.exp_avg"], 1 - 0.9**10, rtol=1e-6)
    exact = optimizer.state_dict().get("master_weights", {}).get(name, model.weight)
    assert_allclose(exact.numpy(), start - 9e-4, atol=1e-6)


@pytest.mark.parametrize("moments", ["bf16", "8bit", ("4bit", "8bit")])
def test_compact_moments_train_and_resume(moments):
    def start(**settings):
        model = network("float32", width=64)
        return model, ours.AdamW(0.003, parameters=model.parameters(), **settings)

    (model, optimizer), (exact, in_f32) = start(moments=moments), start()
    train(exact, in_f32, range(150))
    train(model, optimizer, range(75))
    optimizer.load_state_dict(optimizer.state_dict())
    train(model, optimizer, range(75, 150))
    assert optimizer.memory()["moment2"] < 0.55 * in_f32.memory()["moment2"]
    assert loss_of(model, 999) < 1.2 * loss_of(exact, 999) < 0.2 * loss_of(start()[0], 999)


@pytest.mark.parametrize(("amsgrad", "bytes_each"), [(False, 8), (True, 12)])
def test_the_state_of_resnet_50(amsgrad, bytes_each):
    params = [p for p in paddle.vision.models.resnet50().parameters() if not p.stop_gradient]
    optimizer = ours.AdamW(parameters=params, amsgrad=amsgrad)
    assert optimizer.memory()["total"] == 0
    step_on(optimizer, params, 0.5)
    count, memory = sum(int(p.size) for p in params), optimizer.memory()
    assert count == 25_557_032 and memory["moment2_max"] == 4 * count * amsgrad
    assert bytes_each <= memory["total"] / count < 1.01 * bytes_each
    assert not optimizer._accumulators


def test_a_state_that_does_not_fit_is_refused_and_changes_nothing():
    def start(**settings):
        optimizer = ours.Adam(0.01, parameters=(model := network()).parameters(), **settings)
        train(model, optimizer, range(2))
        return model, optimizer

    state, (model, optimizer) = start()[1].state_dict(), start()
    key, power = "linear_0.w_0_moment1_0", "linear_0.w_0_beta2_pow_acc_0"
    for words, unfit in [
        ("nothing for 'linear_0.w_0'", {k.replace("r_0", "r_7"): x for k, x in state.items()}),
        ("'linear_0.w_0' has no moment1", {k: x for k, x in state.items() if k != key}),
        (r"shape \(3,\)", state | {key: paddle.ones([3])}),
        ("no beta's power", state | {power: paddle.to_tensor([np.nan])}),
        ("'velocity'", {"velocity": paddle.ones([3])}),
    ]:
        with pytest.raises(ValueError, match=words):
            optimizer.set_state_dict(unfit)
    assert_array_equal(train(model, optimizer, [2]), train(*start(), [2]))
    with pytest.raises(ValueError, match="no moment2_max"):
        start(amsgrad=True)[1].set_state_dict(state)


def test_what_is_not_supported_is_refused_by_name():
    params = network().parameters()
    optimizer = ours.AdamW(parameters=params[:1])
    for words, call in [
        (
            "use_lowprecision_moment",
            lambda: ours.AdamW(parameters=params, use_lowprecision_moment=1),
        ),
        ("ema in a group", lambda: ours.Adam(parameters=[{"params": params, "ema": 0.9}])),
        ("use_fusion_storage", optimizer.use_fusion_storage),
        ("sharding", lambda: optimizer._create_accumulators(None, params)),
        ("linear_0.b_0", lambda: optimizer._apply_optimize(None, None, [(params[1], params[1])])),
    ]:
        with pytest.raises(NotImplementedError, match=words):
            call()
    with pytest.raises(TypeError, match="max_grad_norm"):
        ours.Adam(parameters=params, max_grad_norm=1)
    paddle.enable_static()
    try:
        with pytest.raises(NotImplementedError, match="static graphs"):
            ours.Adam()
    finally:
        paddle.disable_static()


@pytest.mark.parametrize("name", ["Adam", "AdamW"])
@pytest.mark.parametrize("method", ["_append_optimize_op", "_create_param_lr"])
def test_a_subclass_whose_rule_would_be_ignored_is_refused(name, method):
    subclass = type("LayerWise", (getattr(ours, name),), {method: lambda *_: None})
    with pytest.raises(NotImplementedError, match=f"overrides {method}"):
        subclass(parameters=network().parameters())


def test_the_classes_for_any_array_take_paddles_tensors():
    model, twin = network(), network()
    optimizer = liboptim.Adam(model.parameters(), lr=0.01)
    for step in range(5):
        loss_of(model, step).backward()
        optimizer.step([param.grad for param in model.parameters()])
        model.clear_gradients()
    wanted = train(twin, stock.Adam(0.01, parameters=twin.parameters()), range(5))
    assert_allclose(weights_of(model), wanted, atol=1e-9)


def test_the_classes_for_any_array_refuse_paddles_sparse_tensors():
    model = table()
    optimizer = liboptim.Adam(model.parameters(), lazy=True)
    loss_of_rows(model, 0).backward()
    for gradient in (model.weight.grad, model.weight.detach().to_sparse_coo(1)):
        with pytest.raises(ValueError, match=r"gradient of '0' is not a dense array.*Rows"):
            optimizer.step([gradient])


def test_the_docs_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = (ROOT / "docs/paddle.md").read_text().split("```python\n")[1].split("```")[0]
    exec(script, names := {})
    assert names["loss"] < 0.01
