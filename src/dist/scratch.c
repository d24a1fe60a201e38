#include "dist/scratch.h"

static optim_status allow_growth(const optim_optimizer *opt, const struct allocation *allocation) {
    static const char action[] = "make room for a larger sharded call than any before";
    return allocation->memory ? check_can_reallocate(opt, action)
                              : check_not_capturing(opt, action);
}

optim_status reserve_exactly(optim_optimizer *opt, size_t bytes, struct allocation *allocation) {
    if (bytes <= allocation->bytes)
        return OPTIM_OK;
    TRY(allow_growth(opt, allocation));
    heap_release(heap_of(opt), ON_DEVICE, allocation);
    TRY(heap_allocate(heap_of(opt), ON_DEVICE, bytes, allocation));
    heap_advise(heap_of(opt), allocation, false);
    return OPTIM_OK;
}

optim_status reserve_amply(optim_optimizer *opt, size_t bytes, struct allocation *allocation) {
    if (bytes <= allocation->bytes)
        return OPTIM_OK;
    TRY(allow_growth(opt, allocation));
    return heap_reserve_on_device(heap_of(opt), bytes, allocation);
}
