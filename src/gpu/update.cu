/* The kernel that updates any number of tensors. Each block takes one chunk. */
#include "gpu/sweep.cuh"

namespace gpu {

/* What a block's first thread works out for all of them. */
struct assignment {
    struct coefficients coefficients;
    struct buffers buffers;
    struct layout layout;
    int count;
    bool skips; /* and so only zeroes the gradient */
};

/* The last block of a tensor to read its step count is the one that advances it. */
LANEWISE int64_t take_step_number(const struct slot *slot, unsigned *arrivals) {
    const int64_t t = next_step(*static_cast<volatile int64_t *>(slot->step));
    const unsigned others = (unsigned)chunks_in(slot->count) - 1;
    if (others > 0) {
        __threadfence(); /* the read above comes before this block's arrival */
        if (atomicInc(arrivals, others) != others)
            return t;
        __threadfence(); /* and every arrival before the write below */
    }
    *slot->step = t;
    return t;
}

LANEWISE void assign(const step_arguments &step, assignment *task) {
    const int32_t chunk = (int32_t)blockIdx.x;
    const struct decision decision =
        decide(&step.settings, step.measurement, step.has_rows && step.control->bad_indices);
    if (chunk == 0)
        step.control->decision = decision;
    task->count = 0;
    task->skips = decision.skip_reasons != 0;
    if ((task->skips && !decision.zero_grad) || chunk >= step.chunk_count)
        return;

    const struct work_item *item = &step.items[item_of_chunk(step, chunk)];
    const struct slot *slot = &step.slots[item->slot];
    const int64_t t = task->skips ? 1 : take_step_number(slot, &step.arrivals[item->slot]);
    if (slot->count == 0)
        return;
    const int64_t first = (int64_t)(chunk - item->first_chunk) * CHUNK_ELEMENTS;
    task->count = (int)lesser(slot->count - first, CHUNK_ELEMENTS);
    task->buffers = buffers_from(slot, item->grad, first);
    task->layout = slot->layout;
    task->coefficients = coefficients_for(&step.configs[slot->group], slot->lr_scale, t, &decision,
                                          slot->layout.weights == OPTIM_F64);
}

/* Returns how many elements the fast way did. */
template <bool HEAVY, int INDEX = 0> LANEWISE int sweep_hot_layout(const assignment &task) {
    if (same_layout(task.layout, hot_layout(INDEX)) && (HEAVY || !is_heavy(hot_layout(INDEX))))
        return all_aligned(task.buffers, hot_layout(INDEX))
                   ? sweep_in_registers(task.buffers, task.count, hot_layout(INDEX),
                                        &task.coefficients)
                   : 0;
    if constexpr (INDEX + 1 < HOT_LAYOUTS)
        return sweep_hot_layout<HEAVY, INDEX + 1>(task);
    return 0;
}

/* Three blocks on a multiprocessor keep several times the bytes in flight that HBM needs. The fast
 * way for a heavy layout would then spill registers, so a plan that has one runs two. */
template <bool HEAVY>
static __global__ void __launch_bounds__(BLOCK_THREADS, HEAVY ? 2 : 3)
    update_kernel(const __grid_constant__ step_arguments step) {
    __shared__ assignment task;
    __shared__ tiles staging;
    if (threadIdx.x == 0)
        assign(step, &task);
    __syncthreads();
    if (task.count == 0)
        return;

    if (task.skips) {
        sweep_zeros(task.buffers.of[GRAD], task.count * element_bytes(task.layout, GRAD));
        return;
    }
    sweep_through_tiles(task.buffers, sweep_hot_layout<HEAVY>(task), task.count, task.layout,
                        &task.coefficients, &staging);
}

optim_status load_update_kernel() {
    TRY(vendor::load(update_kernel<false>));
    return vendor::load(update_kernel<true>);
}

optim_status launch_update(const step_arguments &step, bool has_heavy_layout, void *stream) {
    return vendor::launch(has_heavy_layout ? update_kernel<true> : update_kernel<false>,
                          blocks_for_chunks(step), BLOCK_THREADS, step, stream);
}

} // namespace gpu
