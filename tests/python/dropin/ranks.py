"""What each of two ranks runs. PyTorch's optimizer on one whole model is the judge."""

import copy
import functools
import itertools
import math
import sys
from contextlib import contextmanager, nullcontext
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

import liboptim.torch as ours
from liboptim.torch._gradients.held import held_in
from liboptim.torch._gradients.sums import Sum
from twins import assert_close, assert_equal, gradients_held, parameters, train

# A large eps makes the step depend on the gradients' scale, and so on the clip.
OPTIONS = {"lr": 0.01, "eps": 0.01}
LIMIT = 0.05


def new_model():
    """The first layer splits unevenly, and the last leaves one rank with nothing."""
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(6, 5), torch.nn.Tanh(), torch.nn.Linear(5, 1))


def whole(model):
    return [p.full_tensor() if hasattr(p, "full_tensor") else p for p in model.parameters()]


def step(model, optimizer, batches):
    optimizer.zero_grad()
    model(batches[dist.get_rank()]).square().mean().backward()
    optimizer.step()


def compare(model, optimizer, clips=False):
    judge = new_model()
    theirs = torch.optim.AdamW(judge.parameters(), **OPTIONS)
    for batches in torch.randn(5, 2, 4, 6):
        step(model, optimizer, batches)
        theirs.zero_grad()
        judge(batches).square().mean().backward()
        if clips:
            norm = float(torch.nn.utils.clip_grad_norm_(judge.parameters(), LIMIT))
            assert norm > LIMIT and optimizer.last_grad_norm == pytest.approx(norm, rel=1e-5)
        theirs.step()
    for mine, expected in zip(whole(model), judge.parameters(), strict=True):
        assert_close(mine, expected)


def ddp():
    for views in (False, True):
        model = DistributedDataParallel(new_model(), gradient_as_bucket_view=views)
        compare(model, ours.AdamW(model.parameters(), max_grad_norm=LIMIT, **OPTIONS), clips=True)


def zero():
    for views in (False, True):
        model = DistributedDataParallel(new_model())
        optimizer = ZeroRedundancyOptimizer(
            model.parameters(), ours.AdamW, parameters_as_bucket_view=views, **OPTIONS
        )
        compare(model, optimizer)
    optimizer.consolidate_state_dict()
    saved = [copy.deepcopy(optimizer.state_dict()) if dist.get_rank() == 0 else None]
    dist.broadcast_object_list(saved)
    twin = DistributedDataParallel(copy.deepcopy(model.module))
    resumed = ZeroRedundancyOptimizer(twin.parameters(), ours.AdamW, **OPTIONS)
    resumed.load_state_dict(saved[0])
    assert_same_next_step((model, optimizer), (twin, resumed))
    with pytest.raises(ValueError, match="max_grad_norm"):
        ZeroRedundancyOptimizer(model.parameters(), ours.AdamW, max_grad_norm=LIMIT)


def assert_same_next_step(first, second):
    batches = torch.randn(2, 4, 6)
    for model, optimizer in (first, second):
        step(model, optimizer, batches)
    assert_equal(whole(second[0]), whole(first[0]))


def sharded(mesh):
    model = new_model()
    for module in (model[0], model):
        fully_shard(module, mesh=mesh)
    return model, ours.AdamW(model.parameters(), max_grad_norm=LIMIT, **OPTIONS)


def fsdp2():
    mesh = init_device_mesh("cpu", (2,))
    first, second = sharded(mesh), sharded(mesh)
    compare(*first, clips=True)

    def state_of(pair):
        return dict(
            zip(("model_state_dict", "optim_state_dict"), get_state_dict(*pair), strict=True)
        )

    checkpoint.save(state_of(first), checkpoint_id=sys.argv[1])
    checkpoint.load(state := state_of(second), checkpoint_id=sys.argv[1])
    set_state_dict(*second, **state)
    assert_same_next_step(first, second)


class Branching(torch.nn.Module):
    """Rank 0 alone uses `rare`, and no rank uses `idle`. The filters are not row-major."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv = torch.nn.Conv2d(2, 3, 2).to(memory_format=torch.channels_last)
        self.rare, self.idle, self.last = (torch.nn.Linear(6, 6) for _ in range(3))

    def forward(self, x):
        x = self.conv(x.view(2, 2, 2, 3)).reshape(2, 6).tanh()
        return self.last(self.rare(x) if dist.get_rank() == 0 else x)


def compare_in_backward(make, left_to_step=0, **keywords):
    """Every second step accumulates two passes, and one finds the last one's stand-ins.
    Gives the optimizer that has stepped early."""
    models = make(), make()
    optimizers = [ours.AdamW(model.parameters(), **OPTIONS, **keywords) for model in models]
    with optimizers[0].step_in_backward(gathered_bytes=50) as handle:
        for index, batches in enumerate(torch.randn(4, 2, 2, 4, 6)):
            norms = []
            for model, optimizer in zip(models, optimizers, strict=True):
                if index != 2 or gradients_held(model) or model is not models[0]:
                    optimizer.zero_grad()
                with handle.accumulate(), getattr(model, "no_sync", nullcontext)():
                    for batch in batches[: index % 2]:
                        model(batch[dist.get_rank()]).square().mean().backward()
                model(batches[1, dist.get_rank()]).square().mean().backward()
                if model is models[0] and left_to_step is not None:
                    assert gradients_held(model) == left_to_step
                norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), math.inf))
                optimizer.step()
            norms = [float(x.full_tensor() if hasattr(x, "full_tensor") else x) for x in norms]
            assert norms[0] == pytest.approx(norms[1], rel=1e-6)
    assert_equal(*map(whole, models))
    return optimizers[0]


def ddp_in_backward():
    def wrapped(make, **options):
        return lambda: DistributedDataParallel(make(), bucket_cap_mb=5e-5, **options)

    for views in (False, True):
        compare_in_backward(wrapped(new_model, gradient_as_bucket_view=views), max_norm_ratio=2)
        options = {"gradient_as_bucket_view": views, "find_unused_parameters": True}
        compare_in_backward(wrapped(Branching, **options), left_to_step=2 * dist.get_rank())
    compare_in_backward(wrapped(new_model, static_graph=True))

    def with_a_hook():
        (model := wrapped(new_model)()).register_comm_hook(None, fp16_compress_hook)
        return model

    with pytest.warns(UserWarning, match="communication hook of its own"):
        compare_in_backward(with_a_hook, left_to_step=4)


def ddp_in_backward_waits_for_aliases():
    class Aliasing(torch.nn.Sequential):
        def forward(self, x):
            x = (self[0](x) @ self[3].weight.data).tanh()
            return self[3](self[2](self[1](x)).tanh())

    def make():
        torch.manual_seed(0)
        layers = (torch.nn.Linear(6, 6) for _ in range(4))
        return DistributedDataParallel(Aliasing(*layers), bucket_cap_mb=5e-5)

    compare_in_backward(make, left_to_step=None)


def lost_effects_are_errors():
    mesh = init_device_mesh("cpu", (2,))

    def all_reduce(model):
        for param in model.parameters():
            if param.grad is not None:
                dist.all_reduce(param.grad)

    def clip(model):
        torch.nn.utils.clip_grad_norm_(model.parameters(), LIMIT)

    for model, between in [
        (new_model(), all_reduce),
        (DistributedDataParallel(new_model()), clip),
        (fully_shard(new_model(), mesh=mesh), clip),
    ]:
        optimizer = ours.AdamW(model.parameters())
        with optimizer.step_in_backward():
            # One rank's NaN must skip the batch on all that share its gradients.
            bad = math.nan if dist.get_rank() == 0 or between is all_reduce else 1
            model(torch.full((4, 6), bad, dtype=torch.float32)).square().mean().backward()
            optimizer.zero_grad()
            assert_equal(whole(model), whole(new_model()))
            model(torch.randn(4, 6)).square().mean().backward()
            with pytest.raises(RuntimeError, match="cannot be used with step_in_backward"):
                between(model)
            with pytest.raises(RuntimeError, match="dropped or replaced"):
                optimizer.zero_grad()
                optimizer.step()


def ddp_in_backward_at_odd_times():
    models = [DistributedDataParallel(new_model()) for _ in range(2)]
    optimizers = [ours.AdamW(model.parameters(), **OPTIONS) for model in models]
    batches = torch.randn(2, 4, 6)
    loss = models[0](batches[dist.get_rank()]).square().mean()
    with optimizers[0].step_in_backward(gathered_bytes=0):
        loss.backward()
        optimizers[0].step()
        step(models[0], optimizers[0], batches)
    for _ in range(2):
        step(models[1], optimizers[1], batches)
    assert_equal(*map(whole, models))
    with (
        pytest.raises(RuntimeError, match="divide_by_initial_world_size=False"),
        models[0].join(divide_by_initial_world_size=False),
    ):
        step(models[0], optimizers[0], batches)


def fsdp2_in_backward():
    mesh = init_device_mesh("cpu", (2,))

    def make():
        model = new_model()
        for module in (model[0], model[2], model):
            fully_shard(module, mesh=mesh)
        return model

    compare_in_backward(make)
    assert compare_in_backward(make, max_tensor_norm=LIMIT).clipping_counts().clipped > 4


def fsdp2_clips_whole_tensors():
    """A NaN in one rank's shard skips the tensor on both."""
    (model, _), judge = sharded(init_device_mesh("cpu", (2,))), new_model()
    keywords = OPTIONS | {"max_tensor_norm": LIMIT, "max_norm_ratio": 1.05, "norm_decay": 0.25}
    for limit in (None, 2 * LIMIT):
        both = [ours.AdamW(m.parameters(), max_grad_norm=limit, **keywords) for m in (model, judge)]
        for index, batches in enumerate(torch.randn(4, 2, 4, 6)):
            for each, batch in ((model, batches[dist.get_rank()]), (judge, batches)):
                each.zero_grad()
                each(batch).square().mean().backward()
            if index == 2 and limit is None:
                judge[0].bias.grad[0] = math.nan
                model[0].bias.grad.to_local()[: 1 - dist.get_rank()] = math.nan
            for optimizer in both:
                optimizer.step()
        assert both[0].clipping_counts() == both[1].clipping_counts() != (0, 0)
    for mine, expected in zip(whole(model), judge.parameters(), strict=True):
        assert_close(mine, expected)


class Wide(torch.nn.Module):
    """Large enough for 8 bits. `rare` is used as its caller says, and a rank has none of `last`."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.rare = torch.nn.Linear(6, 701), torch.nn.Linear(6, 701)
        self.last = torch.nn.Linear(701, 1)

    def forward(self, x, uses_all=True):
        return self.last((self.first(x) + (self.rare(x) if uses_all else 0)).tanh())


def compare_held(make, unsynced, uses_all=lambda step, is_last: True, set_to_none=True):
    """Three passes and a clip. Gives the 8-bit run's model, and how often that was decoded."""
    results, batches = {}, torch.randn(3, 3, 2, 4, 6)
    for gradients in (None, "f32", "8bit"):
        optimizer = ours.AdamW((model := make()).parameters(), gradients=gradients, **OPTIONS)
        norms = []
        with mock.patch.object(Sum, "values", autospec=True, side_effect=Sum.values) as decode:
            for index, passes in enumerate(batches):
                optimizer.zero_grad(set_to_none)
                for number, batch in enumerate(passes):
                    with nullcontext() if number == 2 else unsynced(model):
                        output = model(batch[dist.get_rank()], uses_all(index, number == 2))
                        output.square().mean().backward()
                norm = torch.nn.utils.clip_grad_norm_(model.parameters(), LIMIT)
                norms.append(float(norm.full_tensor() if hasattr(norm, "full_tensor") else norm))
                optimizer.step()
        pairs = zip(whole(model), Wide().parameters(), strict=True)
        moved = torch.cat([(now - start).detach().flatten() for now, start in pairs])
        dist.broadcast(on_first_rank := moved.clone(), 0)
        assert_equal(moved, on_first_rank)
        results[gradients] = moved, norms
    expected, expected_norms = results.pop(None)
    for (moved, norms), bound in zip(results.values(), (1e-4, 0.2), strict=True):
        assert (moved - expected).norm() < bound * expected.norm()
        assert norms == pytest.approx(expected_norms, rel=bound / 4) and min(norms) > LIMIT
    return model, decode.call_count


def ddp_with_held_gradients():
    def on_one_rank(index, is_last):
        return dist.get_rank() == 0 and (index, is_last) in ((0, True), (1, False))

    for views, set_to_none in itertools.product((False, True), repeat=2):
        wrap = functools.partial(DistributedDataParallel, gradient_as_bucket_view=views)
        no_sync = DistributedDataParallel.no_sync
        model, _ = compare_held(lambda wrap=wrap: wrap(Wide()), no_sync, set_to_none=set_to_none)
        assert all(bool(held_in(param.grad)) != views for param in model.parameters())
        compare_held(
            lambda wrap=wrap: wrap(Wide(), find_unused_parameters=True),
            no_sync,
            on_one_rank,
            set_to_none,
        )


def fsdp2_with_held_gradients():
    mesh = init_device_mesh("cpu", (2,))

    def make():
        for module in ((model := Wide()).first, model.last, model):
            fully_shard(module, mesh=mesh)
        return model

    @contextmanager
    def unsynced(model):
        model.set_requires_gradient_sync(False)
        yield
        model.set_requires_gradient_sync(True)

    for context in (unsynced, lambda _: nullcontext()):
        model, decodes = compare_held(make, context)
        assert decodes == 0 and all(held_in(param.grad) for param in model.parameters())

    weight, kept = (model := make()).first.weight, []
    with weight.register_post_accumulate_grad_hook(lambda x: kept.append(x.grad.detach())):
        optimizer = ours.AdamW(model.parameters(), gradients="8bit", max_tensor_norm=1)
        for _ in range(2):
            model(torch.ones(4, 6)).sum().backward()
    assert_equal(kept[0].full_tensor(), weight.grad.full_tensor())
    optimizer.keep_grad_norms()
    scaling = torch.amp.GradScaler("cpu", init_scale=4)
    for is_bad in (True, False):
        optimizer.zero_grad()
        scaling.scale(model(torch.ones(4, 6)).sum()).backward()
        if is_bad and dist.get_rank() == 0:
            model.first.weight.grad.to_local()[0] = math.inf
        scaling.step(optimizer)
        scaling.update()
        assert optimizer.last_step_skipped == is_bad
    for param, norm in optimizer.grad_norms().items():
        assert norm == pytest.approx(float(param.grad.full_tensor().norm()), rel=1e-5)


def all_reduce_of_held_gradients():
    optimizer = ours.AdamW(params := parameters(4096), gradients="8bit")
    params[0].backward(torch.full((4096,), dist.get_rank() + 1.0))
    dist.all_reduce(params[0].grad)
    assert (params[0].grad == 3).all()
    with pytest.raises(RuntimeError, match="Cannot access data pointer"):
        torch.utils.dlpack.to_dlpack(params[0].grad)
    (other := torch.zeros(1)).data = params[0].grad
    assert (other == 3).all()
    optimizer.step()


def fsdp1():
    model = FullyShardedDataParallel(new_model(), device_id=torch.device("cpu"))
    optimizer = ours.AdamW(model.parameters(), max_grad_norm=LIMIT)
    with pytest.raises(RuntimeError, match="max_grad_norm"):
        step(model, optimizer, torch.randn(2, 4, 6))
    with pytest.raises(RuntimeError, match="use fully_shard"):
        ours.AdamW(model.parameters(), max_tensor_norm=1).step()
    with pytest.raises(RuntimeError, match="use fully_shard"):
        ours.AdamW(model.parameters(), gradients="f32")
    with pytest.raises(RuntimeError, match="use fully_shard"):
        ours.AdamW(model.parameters()).step_in_backward()
    for keeps_names in (True, False):
        options = {"device_id": torch.device("cpu"), "use_orig_params": keeps_names}
        model = FullyShardedDataParallel(new_model(), **options)
        step(model, optimizer := ours.AdamW(model.parameters(), ema=0.5), torch.randn(2, 4, 6))
        with pytest.raises(RuntimeError, match="use fully_shard"), optimizer.averaged_weights():
            pass
    saved = FullyShardedDataParallel.optim_state_dict(model, optimizer)["state"]["0.weight"]
    assert_close(saved["ema_weights"], (new_model()[0].weight + model.state_dict()["0.weight"]) / 2)


def fsdp1_compact():
    def start():
        torch.manual_seed(0)
        layer = torch.nn.Linear(6, 2001, dtype=torch.bfloat16)
        model = FullyShardedDataParallel(layer, device_id=torch.device("cpu"))
        return model, ours.AdamW(model.parameters(), moments="8bit")

    (model, optimizer), (twin, resumed) = start(), start()
    step(model, optimizer, torch.randn(2, 4, 6, dtype=torch.bfloat16))
    saved = [FullyShardedDataParallel.optim_state_dict(model, optimizer)]
    dist.broadcast_object_list(saved)
    resumed.load_state_dict(
        FullyShardedDataParallel.optim_state_dict_to_load(twin, resumed, *saved)
    )
    assert_equal(*(each.state_dict_for_torch()["state"] for each in (resumed, optimizer)))
    step(twin, resumed, torch.randn(2, 4, 6, dtype=torch.bfloat16))


def collectives():
    """As local SGD does."""
    train([optimizer := ours.AdamW(params := parameters(4096), moments="8bit")])
    moment = optimizer.state[params[0]]["exp_avg"].fill_(dist.get_rank() + 1)
    dist.all_reduce(moment)
    assert (moment == 3).all()


def scaler():
    """Only rank 0 has an Inf."""
    (param,), scaling = parameters(3), ShardedGradScaler("cpu", init_scale=4)
    optimizer, before = ours.AdamW([param]), param.detach().clone()
    scaling.scale(param.sum() * (math.inf if dist.get_rank() == 0 else 1)).backward()
    scaling.step(optimizer)
    scaling.update()
    assert_equal(param, before)
    assert scaling.get_scale() == 2 and optimizer.last_step_skipped


if __name__ == "__main__":
    dist.init_process_group("gloo")
    in_backward = (
        ddp_in_backward,
        ddp_in_backward_at_odd_times,
        ddp_in_backward_waits_for_aliases,
        lost_effects_are_errors,
        fsdp2_in_backward,
        fsdp2_clips_whole_tensors,
    )
    held = ddp_with_held_gradients, fsdp2_with_held_gradients, all_reduce_of_held_gradients
    usual = ddp, zero, fsdp2, fsdp1, fsdp1_compact, collectives, scaler
    for client in (*usual, *in_backward, *held):
        client()
        print(f"{client.__name__} passed", flush=True)
    dist.barrier()  # or a thread of gloo's may still be freeing tensors as Python exits
    dist.destroy_process_group()
