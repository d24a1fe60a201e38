"""Every format under FSDP2 and HSDP:  sharded_formats.py FOLDER, on 1 or 4 ranks or one GPU.

Gradients are given, not worked out, so that all meshes get the same ones.
"""

import copy
import sys
import warnings

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_state_dict,
    set_model_state_dict,
    set_optimizer_state_dict,
    set_state_dict,
)
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import distribute_tensor

import liboptim.torch as ours
from liboptim.torch._shards import local
from liboptim.torch._state import pinned
from liboptim.torch._state.stored import backing_of
from twins import assert_equal, format_of

DEVICE = "cuda" if sys.argv[2:] == ["cuda"] else "cpu"
PARTS = ("model_state_dict", "optim_state_dict")
FORMATS = [
    {},
    {"moments": "bf16", "master": "f32_stochastic", "ema": 0.5},
    {"moments": "8bit", "master": "split8"},
    {"moments": "8bit", "master": "stochastic", "amsgrad": True},
    {"moments": "4bit"},
    {"offload": True, "max_norm_ratio": 2, "ema": 0.5},
    {"offload": True, "moments": "8bit", "master": "split8"},
]


class Run:
    """The first layer has rows of an odd width, and the second leaves ranks with no row."""

    def __init__(self, mesh, keywords):
        torch.manual_seed(0)
        layers = torch.nn.Linear(65, 70), torch.nn.Linear(4100, 1)
        self.model = torch.nn.Sequential(*layers).to(DEVICE, torch.bfloat16)
        if mesh is not None:
            fully_shard(self.model, mesh=mesh)
        self.optimizer = ours.AdamW(self.model.parameters(), max_grad_norm=1e9, **keywords)

    def train(self, steps):
        for step in steps:
            torch.manual_seed(step)
            for param in self.model.parameters():
                grad = (torch.rand(param.shape) + 0.5).to(DEVICE, param.dtype)
                is_sharded = hasattr(param, "placements")
                param.grad = (
                    distribute_tensor(grad, param.device_mesh, param.placements)
                    if is_sharded
                    else grad
                )
            self.optimizer.step()
        self.optimizer.zero_grad()
        return self

    def state(self, **options):
        parts = get_state_dict(self.model, self.optimizer, options=StateDictOptions(**options))
        return dict(zip(PARTS, parts, strict=True))

    def load(self, folder):
        checkpoint.load(state := self.state(), checkpoint_id=folder)
        set_state_dict(self.model, self.optimizer, **state)
        return self

    def values(self):
        states = self.optimizer.state_dict_for_torch()["state"].values()
        moments = [x for state in states for key, x in sorted(state.items()) if key != "step"]
        tensors = self.optimizer.master_weights() + moments
        return [(x.full_tensor() if hasattr(x, "full_tensor") else x).clone() for x in tensors]


def check(keywords, folder, sharded, hybrid):
    first = Run(sharded, keywords).train(range(3))
    for layer in first.model:
        moment = first.optimizer.state[layer.weight]["exp_avg"].to_local()
        assert pinned.holds(backing_of(moment)) == ("offload" in keywords)
        assert not moment.numel() or format_of(moment) == keywords.get("moments", "f32")
    if DEVICE == "cpu":
        checkpoint.async_save(first.state(), checkpoint_id=folder).result()
    else:  # where the background has no process group of its own
        checkpoint.save(first.state(), checkpoint_id=folder)
    saved, gathered = first.values(), copy.deepcopy(first.state(full_state_dict=True))

    from_whole, from_rank_0 = Run(sharded, keywords), Run(sharded, keywords)
    options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    own = copy.deepcopy(gathered) if dist.get_rank() == 0 else {part: {} for part in PARTS}
    set_model_state_dict(from_rank_0.model, own[PARTS[0]], options=options)
    set_optimizer_state_dict(
        from_rank_0.model, from_rank_0.optimizer, own[PARTS[1]], options=options
    )
    options = StateDictOptions(full_state_dict=True)
    set_state_dict(from_whole.model, from_whole.optimizer, **gathered, options=options)
    expected = first.train([3, 4]).values()
    for resumed in (Run(sharded, keywords).load(folder), from_whole, from_rank_0):
        assert_equal(resumed.train([3, 4]).values(), expected)

    for mesh in (hybrid, None):
        resumed = Run(mesh, keywords).load(folder)
        loaded, trained = resumed.values(), resumed.train([3, 4]).values()
        if keywords.get("moments") == "4bit":
            # Other shards have other blocks, and here the levels of m depend on its block.
            torch.testing.assert_close(loaded, saved, rtol=0.15, atol=0)
            assert all(
                (x - y).norm() < 0.3 * y.norm() for x, y in zip(trained, expected, strict=True)
            )
        else:
            assert_equal(loaded, saved)
            # The rounding noise is another, and so may move a value by a level at each step.
            torch.testing.assert_close(trained, expected, rtol=0.3, atol=4e-3)
        if mesh is not None:
            for param in resumed.model.parameters():
                replica = param.detach().to_local().clone()
                dist.broadcast(replica, group=mesh.get_group(0), group_src=0)
                assert_equal(replica, param.to_local())


def check_averages_and_norms(mesh, keywords):
    """The root keeps its gathered weights after a forward pass, which must not hide the swap."""
    run, whole = (Run(each, keywords | {"ema": 0.5}) for each in (mesh, None))
    outputs, norms = [], []
    for each in (run, whole):
        each.model.forward = lambda x, first=each.model[0]: first(x)
        each.optimizer.keep_grad_norms()
        norms.append(list(each.train(range(2)).optimizer.grad_norms().values()))
        inputs = torch.eye(65, device=DEVICE, dtype=torch.bfloat16)
        with torch.no_grad():
            outputs.append([each.model(inputs)])
            with each.optimizer.averaged_weights():
                outputs[-1].append(each.model(inputs))
                kept, copied = each.model.state_dict(), copy.deepcopy(each.model.state_dict())
            outputs[-1].append(each.model(inputs))
        assert_equal(*([local(x) for x in saved.values()] for saved in (kept, copied)))
    assert_equal(*outputs)
    assert not torch.equal(*outputs[0][:2]) and len(norms[0]) == 4
    torch.testing.assert_close(*norms)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if DEVICE == "cuda":
        dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    else:
        dist.init_process_group("gloo")
        pinned.is_offloaded = lambda offload, _: offload  # the CPU stands in for a GPU
    ranks = torch.arange(dist.get_world_size())
    grid = ranks.view(min(2, len(ranks)), -1)
    meshes = DeviceMesh(DEVICE, ranks), DeviceMesh(DEVICE, grid, mesh_dim_names=("copy", "shard"))
    for index, keywords in enumerate(FORMATS):
        check(keywords, f"{sys.argv[1]}/{index}", *meshes)
    for keywords in ({}, {"max_tensor_norm": 1e9}):
        check_averages_and_norms(meshes[0], keywords)
    print(f"{len(FORMATS)} passed, 0 failed, 0 skipped", flush=True)
    dist.destroy_process_group()
