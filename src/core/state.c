#include "core/state.h"

#include "base/error.h"
#include "base/pool.h"
#include "core/formats.h"

/* From this size, padding a buffer by up to a page costs little. */
enum { STAGGERED_BYTES = 256 * 1024 };

/* The step counts have the first pool, and each kind of buffer one of the others. */
enum { STEP_POOL = 0 };
_Static_assert(POOLS == 1 + MASTER - GRAD, "one pool for each kind");

static int pool_of(int buffer) {
    return buffer - GRAD;
}

/* Where a buffer starts in its allocation, given the bytes in use before it. */
static size_t place(const struct device_tensor *tensor, int buffer, size_t used, size_t alignment) {
    if (state_bytes(tensor, buffer) < STAGGERED_BYTES)
        return round_up(used, alignment);
    const size_t within_page = (size_t)(buffer - GRAD) * STAGGER_BYTES;
    return used + (within_page - used) % PAGE_BYTES;
}

static optim_status allocate_advised(struct heap *heap, const struct device_tensor *tensor,
                                     size_t bytes, struct allocation *allocation) {
    TRY(heap_allocate(heap, ON_DEVICE, bytes, allocation));
    heap_advise(heap, allocation, is_lazy(tensor));
    return OPTIM_OK;
}

void *state_in(const struct allocation *allocation, const struct device_tensor *tensor,
               int buffer) {
    return (char *)allocation->memory + place(tensor, buffer, 0, 1);
}

optim_status allocate_apart(struct heap *heap, struct device_tensor *tensor, int buffer,
                            struct allocation *allocation) {
    TRY(allocate_advised(heap, tensor, place(tensor, buffer, 0, 1) + state_bytes(tensor, buffer),
                         allocation));
    point_at_state(tensor, buffer, state_in(allocation, tensor, buffer));
    return OPTIM_OK;
}

/* What AMSGrad may free or replace lies apart. The rest shares an allocation, after the step
 * counts. */
static optim_status allocate_unpooled(struct heap *heap, struct device_tensor *tensor,
                                      struct host_tensor *host) {
    const bool narrow = tensor->layout.moment2 == OPTIM_FORMAT_8BIT;
    size_t used = sizeof *tensor->step + (size_t)row_step_bytes(tensor);
    size_t starts[BUFFER_KINDS] = {0};
    for (int buffer = MOMENT1; buffer <= MASTER; buffer++) {
        if (!uses(tensor->layout, buffer) || buffer == MOMENT2_MAX || (buffer == MOMENT2 && narrow))
            continue;
        starts[buffer] = place(tensor, buffer, used, heap->device->alignment);
        used = starts[buffer] + state_bytes(tensor, buffer);
    }
    TRY(allocate_advised(heap, tensor, used, &host->state));
    tensor->step = host->state.memory;
    tensor->row_steps = row_step_bytes(tensor) ? tensor->step + 1 : NULL;
    for (int buffer = MOMENT1; buffer <= MASTER; buffer++)
        if (starts[buffer])
            point_at_state(tensor, buffer, (char *)host->state.memory + starts[buffer]);

    if (narrow)
        TRY(allocate_apart(heap, tensor, MOMENT2, &host->narrow_moment2));
    return tensor->layout.amsgrad ? allocate_apart(heap, tensor, MOMENT2_MAX, &host->maximum)
                                  : OPTIM_OK;
}

/* AMSGrad may replace an 8-bit moment2, which would leave gaps. */
static bool suits_pools(const struct heap *heap, const struct device_tensor *tensor) {
    bool suits = tensor->count > 0 && tensor->sparsity == OPTIM_DENSE &&
                 tensor->layout.moment2 != OPTIM_FORMAT_8BIT;
    for (int buffer = MOMENT1; buffer <= MASTER; buffer++)
        suits = suits && pools_take(heap, state_bytes(tensor, buffer));
    return suits;
}

static optim_status allocate_in_pool(struct heap *heap, struct device_tensor *tensor,
                                     struct host_tensor *host, int buffer) {
    void *memory = NULL;
    TRY(pool_allocate(heap, pool_of(buffer), state_bytes(tensor, buffer), CACHE_LINE_BYTES,
                      &host->slabs[pool_of(buffer)], &memory));
    point_at_state(tensor, buffer, memory);
    return OPTIM_OK;
}

static optim_status allocate_in_pools(struct heap *heap, struct device_tensor *tensor,
                                      struct host_tensor *host) {
    void *step = NULL;
    TRY(pool_allocate(heap, STEP_POOL, sizeof *tensor->step, sizeof *tensor->step,
                      &host->slabs[STEP_POOL], &step));
    tensor->step = step;
    for (int buffer = MOMENT1; buffer <= MASTER; buffer++)
        if (uses(tensor->layout, buffer))
            TRY(allocate_in_pool(heap, tensor, host, buffer));
    return OPTIM_OK;
}

optim_status allocate_maximum(struct heap *heap, struct device_tensor *tensor,
                              struct host_tensor *host) {
    return suits_pools(heap, tensor) ? allocate_in_pool(heap, tensor, host, MOMENT2_MAX)
                                     : allocate_apart(heap, tensor, MOMENT2_MAX, &host->maximum);
}

void release_maximum(struct heap *heap, struct host_tensor *host) {
    heap_release(heap, ON_DEVICE, &host->maximum);
    pool_release(heap, &host->slabs[pool_of(MOMENT2_MAX)]);
}

optim_status allocate_state(struct heap *heap, struct device_tensor *tensor,
                            struct host_tensor *host) {
    struct device_tensor with_state = *tensor;
    const optim_status status = suits_pools(heap, tensor)
                                    ? allocate_in_pools(heap, &with_state, host)
                                    : allocate_unpooled(heap, &with_state, host);
    if (status == OPTIM_OK)
        *tensor = with_state;
    else
        release_state(heap, host);
    return status;
}

void release_state(struct heap *heap, struct host_tensor *host) {
    for (int pool = 0; pool < POOLS; pool++)
        pool_release(heap, &host->slabs[pool]);
    heap_release(heap, ON_DEVICE, &host->state);
    heap_release(heap, ON_DEVICE, &host->maximum);
    heap_release(heap, ON_DEVICE, &host->narrow_moment2);
    heap_release(heap, ON_DEVICE, &host->wide_moment2);
}

void take_state_back(struct heap *heap, struct device_tensor *tensor, struct host_tensor *host) {
    release_state(heap, host);
    for (int buffer = MOMENT1; buffer <= MASTER; buffer++)
        point_at_state(tensor, buffer, NULL);
    tensor->step = tensor->row_steps = NULL;
}
