#include "core/check.h"
#include "core/formats.h"
#include "core/optimizer.h"
#include "core/state.h"

optim_status optim_get_memory(const optim_optimizer *optimizer, optim_memory *memory) {
    REQUIRE(optimizer);
    TRY(CHECK_STRUCT(memory, optim_memory));
    const struct plan *plan = &optimizer->plan;
    const int64_t *held = plan->engine.heap.bytes;
    optim_memory sum = {OPTIM_MEMORY_INIT, .total = held[ON_HOST] + held[ON_DEVICE]};
    for (int32_t id = 0; id < plan->engine.tensor_count; id++) {
        const struct device_tensor *tensor = &plan->engine.tensors[id];
        if (!plan->host_tensors[id].owns_state || !has_state(tensor))
            continue;
        sum.moment1 += (int64_t)state_bytes(tensor, MOMENT1);
        sum.moment2 += (int64_t)state_bytes(tensor, MOMENT2);
        sum.moment2_max += (int64_t)state_bytes(tensor, MOMENT2_MAX);
        sum.master += (int64_t)state_bytes(tensor, MASTER);
        sum.row_steps += row_step_bytes(tensor);
    }
    sum.on_gpu = plan->engine.device->ordinal == OPTIM_HOST ? 0 : held[ON_DEVICE];
    sum.grad_shard = (int64_t)plan->ranks.grad_shard.bytes;
    sum.overhead = sum.total - sum.moment1 - sum.moment2 - sum.moment2_max - sum.master -
                   sum.row_steps - sum.grad_shard;
    *memory = sum;
    return OPTIM_OK;
}
