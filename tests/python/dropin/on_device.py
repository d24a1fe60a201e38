"""The drop-in's checks that are for a GPU:  on_device.py cuda|cpu. They need no pytest.

On the CPU they run as a rehearsal, in which a step is called where a graph would be replayed.
"""

import copy
import itertools
import math
import sys
import traceback

import torch

import liboptim.torch as ours
from liboptim.torch._state.stored import backing_of
from twins import (
    Twins,
    assert_close,
    assert_equal,
    format_of,
    give_gradients,
    params_of,
    through_a_file,
    train,
)

DEVICE = sys.argv[1]
ON_GPU = DEVICE == "cuda"
COMPACT = {"moments": "8bit", "master": "split8"}


def parameters(dtype=torch.float32, device=DEVICE):
    torch.manual_seed(0)
    shapes = (70, 65), (33,), (), (0, 3)
    return [torch.nn.Parameter(torch.randn(shape).to(device, dtype)) for shape in shapes]


def captured(work):
    if not ON_GPU:
        return work
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        work()
    return graph.replay


def results_and_step_counts_are_pytorchs():
    for options in [{}, {"fused": True}, {"amsgrad": True}] + [{"capturable": True}] * ON_GPU:
        twins = Twins(parameters, betas=(0.875, 1 - 2**-10), **options)
        twins.train()
        for optimizer in twins.both:
            optimizer.state[params_of(optimizer)[0]]["step"].fill_(50)
        twins.train()
        assert_equal(*([state["step"] for state in each.state.values()] for each in twins.both))


def a_side_stream_is_followed():
    twins = Twins(parameters)
    twins.train()
    if ON_GPU:
        torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream() if ON_GPU else None):
        twins.train()


def compact_formats_have_the_cpus_bits():
    pair = [ours.AdamW(parameters(torch.bfloat16, device), **COMPACT) for device in (DEVICE, "cpu")]
    for step in range(6):
        for mine, on_cpu in zip(*map(params_of, pair), strict=True):
            on_cpu.grad = torch.randn_like(on_cpu)
            mine.grad = on_cpu.grad.to(DEVICE)
        for optimizer in pair:
            optimizer.step()
            if step == 2:
                optimizer.state[params_of(optimizer)[0]]["exp_avg"][3:9] = 0
            if step == 3:
                optimizer.load_state_dict(through_a_file(optimizer.state_dict()))
    assert_equal([x.cpu() for x in pair[0].master_weights()], pair[1].master_weights())


def state_follows_the_model_to_the_host_and_back():
    moved, stays = (ours.AdamW(parameters(torch.bfloat16), **COMPACT) for _ in range(2))
    train([moved, stays])
    for device in ("cpu", DEVICE):
        for param in params_of(moved):
            state, param.grad, param.data = moved.state[param], None, param.data.to(device)
            state.update({key: value.to(device) for key, value in state.items()})
        assert format_of(moved.state[params_of(moved)[0]]["exp_avg"]) == "8bit"
    train([moved, stays])
    assert_equal(moved.master_weights(), stays.master_weights())


def a_scaler_skips_and_backs_off():
    for fused in (None, True):
        # PyTorch's fused kernel for CUDA rounds the betas to f32.
        twins = Twins(parameters, eps=0.1, betas=(0.875, 1 - 2**-10), fused=fused)
        scalers = [torch.amp.GradScaler(DEVICE) for _ in twins.both]
        for factor in (1, math.inf, 2):
            for optimizer, scaler in zip(twins.both, scalers, strict=True):
                optimizer.zero_grad()
                scaler.scale(
                    factor * sum(p.square().sum() for p in params_of(optimizer))
                ).backward()
                scaler.step(optimizer)
                scaler.update()
            assert twins.ours.last_step_skipped == (factor == math.inf)
            twins.check()


def a_graph_replays_steps_under_a_schedule_on_the_device():
    for dtype, keywords in [(torch.float32, {}), (torch.bfloat16, COMPACT | {"max_grad_norm": 1})]:
        lr, *betas = (torch.tensor(value, device=DEVICE) for value in (0.125, 0.5, 0.75))
        graphed = ours.AdamW(parameters(dtype), lr, tuple(betas), capturable=True, **keywords)
        eager = ours.AdamW(parameters(dtype), 0.125, (0.5, 0.75), **keywords)
        train([graphed, eager], steps=1)
        give_gradients(params_of(graphed), params_of(eager))
        replay = captured(graphed.step)
        for value in (0.25, 0.0625, 0.5):
            lr.fill_(value), betas[0].fill_(value)
            eager.param_groups[0].update(lr=value, betas=(value, 0.75))
            replay()
            eager.step()
            assert str(graphed.last_grad_norm) == str(eager.last_grad_norm)
        assert_equal(graphed.master_weights(), eager.master_weights())
        assert all(state["step"] == 4 for state in graphed.state.values())
        for optimizer in (graphed, eager):
            optimizer.add_param_group({"params": parameters(dtype), "lr": 0.5, "betas": (0.5, 0.5)})
        graphed.load_state_dict(copy.deepcopy(graphed.state_dict()))
        train([graphed, eager])
        assert_equal(graphed.master_weights(), eager.master_weights())


def a_graph_keeps_the_numbers_that_it_was_captured_with():
    twins = Twins(parameters)
    twins.ours.param_groups[0]["capturable"] = True
    twins.train()
    for optimizer in twins.both:
        optimizer.param_groups[0]["lr"] = 0.02
    replay = captured(twins.ours.step)
    for _ in range(2):
        replay()
        twins.theirs.step()
    assert_close(*(params_of(optimizer)[0] for optimizer in twins.both))


def a_steady_step_does_not_wait_for_the_gpu():
    lr = torch.tensor(0.1, device=DEVICE)
    for keywords in ({}, {"fused": True}, {"lr": lr}, COMPACT | {"max_grad_norm": 1}):
        train([optimizer := ours.AdamW(parameters(torch.bfloat16), **keywords)])
        optimizer.param_groups[0]["betas"] = (0.8, 0.9)
        give_gradients(params_of(optimizer))
        if ON_GPU:
            torch.cuda._sleep(2_000_000_000)  # cycles, so about a second
        optimizer.step()
        assert not ON_GPU or not torch.cuda.current_stream().query()


def small_network():
    """The middle layer's state is large enough to be staged."""
    torch.manual_seed(0)
    widths = itertools.pairwise([64, 1024, 1024, 8])
    return torch.nn.Sequential(*(torch.nn.Linear(*pair) for pair in widths)).to(DEVICE).bfloat16()


def a_graph_replays_whole_passes_whose_gradients_it_allocates():
    """`make gpu-check` repeats all checks under each of PyTorch's allocators."""
    batch, results = torch.randn(16, 64).to(DEVICE, torch.bfloat16), []
    for is_graphed in (True, False):
        model = small_network()
        optimizer = ours.AdamW(model.parameters(), capturable=True, max_grad_norm=1, **COMPACT)

        def whole_pass(model=model, optimizer=optimizer):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()

        # PyTorch wants the passes before a capture on another stream than the default.
        side = torch.cuda.Stream() if ON_GPU else None
        if ON_GPU:
            torch.cuda.synchronize()
        with torch.cuda.stream(side):
            whole_pass()
        if ON_GPU:
            torch.cuda.synchronize()
        replay = captured(whole_pass) if is_graphed else whole_pass
        for _ in range(3):
            replay()
        assert all(state["step"] == 4 for state in optimizer.state.values())
        results.append(optimizer.master_weights())
    assert_equal(*results)


def steps_in_backward_and_offloading_keep_the_bits():
    for keywords in ({}, COMPACT | {"max_norm_ratio": 1.05, "norm_decay": 0.25}):
        results, batches = [], torch.randn(4, 16, 64).to(DEVICE, torch.bfloat16)
        for in_backward, offload in itertools.product((False, True), repeat=2):
            model = small_network()
            optimizer = ours.AdamW(model.parameters(), offload=offload, **keywords)
            if in_backward:
                optimizer.step_in_backward(gathered_bytes=1000)
            for index, batch in enumerate(batches):
                model(batch).square().mean().backward()
                optimizer.step()
                optimizer.zero_grad()
                if index == 1:
                    optimizer.load_state_dict(through_a_file(optimizer.state_dict()))
            moments = [optimizer.state[p]["exp_avg"].cpu() + 0 for p in model.parameters()]
            results.append(optimizer.master_weights() + moments)
        for result in results[1:]:
            assert_equal(result, results[0])


def offloaded_state_takes_none_of_the_gpu_and_its_steps_do_not_wait():
    model, batch = small_network(), torch.ones(16, 64, device=DEVICE, dtype=torch.bfloat16)
    optimizer = ours.AdamW(model.parameters(), offload=True, max_tensor_norm=1)
    optimizer.step_in_backward()
    for step in range(3):
        if ON_GPU and step == 2:
            torch.cuda._sleep(2_000_000_000)
        model(batch).sum().backward()
        optimizer.step()
    if ON_GPU:
        assert not torch.cuda.current_stream().query()
        moment = optimizer.state[model[1].weight]["exp_avg"]
        assert moment.is_cuda and backing_of(moment).is_pinned()
        held = torch.cuda.memory_allocated()
        optimizer.load_state_dict(through_a_file(optimizer.state_dict()))
        assert torch.cuda.memory_allocated() - held < moment.nbytes / 8


def held_gradients_keep_the_bits_and_can_be_read():
    results, batches = [], torch.randn(3, 2, 16, 64).to(DEVICE, torch.bfloat16)
    for gradients, offload in [(None, False), *itertools.product(("bf16", "8bit"), (False, True))]:
        model = small_network()
        optimizer = ours.AdamW(model.parameters(), gradients=gradients, offload=offload)
        for passes in batches:
            optimizer.zero_grad()
            for batch in passes:
                model(batch).square().mean().backward()
            torch._foreach_mul_([p.grad for p in model.parameters()], batches.new_full((), 0.5))
            optimizer.step()
        grad = model[1].weight.grad
        torch.testing.assert_close(grad.norm(), grad.clone().norm())
        results.append([*optimizer.master_weights(), grad.clone()])
    for first, second in ((0, 1), (0, 2), (3, 4)):
        assert_equal(results[first], results[second])


def held_gradients_are_added_clipped_and_stepped_with_no_wait():
    model, batch = small_network(), torch.ones(16, 64, device=DEVICE, dtype=torch.bfloat16)
    optimizer = ours.AdamW(model.parameters(), gradients="8bit", offload=True)
    for step in range(3):
        if ON_GPU and step == 2:
            torch.cuda._sleep(2_000_000_000)
        for _ in range(2):
            model(batch).sum().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
    assert not (ON_GPU and torch.cuda.current_stream().query())
    assert not optimizer.last_step_skipped


def averages_norms_and_new_rows_are_the_cpus():
    for offload in (False, True):
        results = []
        for device in (DEVICE, "cpu"):
            old, *_ = params = parameters(torch.bfloat16, device)
            optimizer = ours.AdamW(params, ema=0.5, cautious_decay=True, offload=offload, **COMPACT)
            optimizer.keep_grad_norms()
            train([optimizer], draw=lambda p: torch.randn(p.shape).to(p.device))
            new = torch.nn.Parameter(old[sources := torch.randint(70, (90,))])
            optimizer.resize_state(old, new, sources)
            train([optimizer], draw=lambda p: torch.randn(p.shape).to(p.device))
            with optimizer.averaged_weights():
                average = new.detach().to("cpu", copy=True)
            results.append([average, new.detach().cpu(), optimizer.grad_norms()[new]])
        assert_equal(*results)


CHECKS = [
    held_gradients_keep_the_bits_and_can_be_read,
    held_gradients_are_added_clipped_and_stepped_with_no_wait,
    averages_norms_and_new_rows_are_the_cpus,
    steps_in_backward_and_offloading_keep_the_bits,
    offloaded_state_takes_none_of_the_gpu_and_its_steps_do_not_wait,
    results_and_step_counts_are_pytorchs,
    a_side_stream_is_followed,
    compact_formats_have_the_cpus_bits,
    state_follows_the_model_to_the_host_and_back,
    a_scaler_skips_and_backs_off,
    a_graph_replays_steps_under_a_schedule_on_the_device,
    a_graph_keeps_the_numbers_that_it_was_captured_with,
    a_graph_replays_whole_passes_whose_gradients_it_allocates,
    a_steady_step_does_not_wait_for_the_gpu,
]

failures = 0
for check in CHECKS:
    try:
        check()
    except Exception:
        failures += 1
        print(f"FAIL {check.__name__}\n{traceback.format_exc()}")
print(f"{len(CHECKS) - failures} passed, {failures} failed, 0 skipped")
sys.exit(failures > 0)
