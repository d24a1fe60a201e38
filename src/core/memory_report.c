#include "base/check.h"
#include "core/allocate.h"
#include "core/formats.h"
#include "core/optimizer.h"

optim_status optim_get_memory(const optim_optimizer *optimizer, optim_memory *memory) {
    REQUIRE(optimizer);
    TRY(CHECK_STRUCT(memory, optim_memory));
    const struct plan *plan = &optimizer->plan;
    const int64_t *held = plan->engine.heap.bytes;
    optim_memory sum = {OPTIM_MEMORY_INIT, .total = held[ON_HOST] + held[ON_DEVICE]};
    sum.on_gpu = is_host(plan->engine.device) ? 0 : held[ON_DEVICE];
    sum.grad_shard = (int64_t)plan->ranks.grad_shard.bytes;
    sum.overhead = sum.total - sum.grad_shard;
    FOR_EACH_STATE (kind) {
        int64_t *bytes = (int64_t *)((char *)&sum + kind->in_memory);
        for (int32_t id = 0; id < plan->engine.tensor_count; id++)
            if (plan->host_tensors[id].owns_state && has_state(&plan->engine.tensors[id]))
                *bytes += (int64_t)state_bytes(&plan->engine.tensors[id], kind);
        sum.overhead -= *bytes;
    }
    *memory = sum;
    return OPTIM_OK;
}
