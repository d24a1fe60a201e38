#include "dist/scratch.h"

static optim_status allow_growth(const struct plan *plan, const struct allocation *allocation) {
    static const char action[] = "make room for a larger sharded call than any before";
    return allocation->memory ? plan_allow_reshaping(plan, action)
                              : plan_allow_tuning(plan, action);
}

optim_status reserve_exactly(struct plan *plan, size_t bytes, struct allocation *allocation) {
    if (bytes <= allocation->bytes)
        return OPTIM_OK;
    TRY(allow_growth(plan, allocation));
    heap_release(plan_heap(plan), ON_DEVICE, allocation);
    TRY(heap_allocate(plan_heap(plan), ON_DEVICE, bytes, allocation));
    heap_advise(plan_heap(plan), allocation, false);
    return OPTIM_OK;
}

optim_status reserve_amply(struct plan *plan, size_t bytes, struct allocation *allocation) {
    if (bytes <= allocation->bytes)
        return OPTIM_OK;
    TRY(allow_growth(plan, allocation));
    return heap_reserve_on_device(plan_heap(plan), bytes, allocation);
}
