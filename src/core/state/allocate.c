#include "core/state/allocate.h"

#include "base/pool.h"

/* From this size, padding a buffer by up to a page costs little. */
enum { STAGGERED_BYTES = 256 * 1024 };

/* The step counts have the first pool, and each kind of state one of the others. */
enum { STEP_POOL = 0 };
_Static_assert(1 + STATE_KINDS <= POOLS, "one pool for each kind");

static int pool_of(const struct state_kind *kind) {
    return 1 + row_of(kind);
}

/* Where a kind starts in an allocation, given the bytes in use before it. */
static size_t place(const struct device_tensor *tensor, const struct state_kind *kind, size_t used,
                    size_t alignment) {
    if (state_bytes(tensor, kind) < STAGGERED_BYTES)
        return round_up(used, alignment);
    const size_t within_page = (size_t)pool_of(kind) * STAGGER_BYTES;
    return used + (within_page - used) % PAGE_BYTES;
}

enum place home_of(const struct heap *heap, const struct host_tensor *host, int buffer) {
    return host->offloads && !is_host(heap->device) && !is_replicated(buffer) ? PINNED : ON_DEVICE;
}

static optim_status allocate_advised(struct heap *heap, enum place home,
                                     const struct device_tensor *tensor, size_t bytes,
                                     struct allocation *allocation) {
    TRY(heap_allocate(heap, home, bytes, allocation));
    heap_advise(heap, allocation, is_lazy(tensor));
    return OPTIM_OK;
}

void *state_in(const struct allocation *apart, const struct device_tensor *tensor,
               const struct state_kind *kind) {
    return apart->memory ? (char *)apart->memory + place(tensor, kind, 0, 1) : NULL;
}

static optim_status allocate_apart(struct heap *heap, struct device_tensor *tensor,
                                   struct host_tensor *host, const struct state_kind *kind) {
    struct allocation *apart = &host->state[row_of(kind)].apart;
    TRY(allocate_advised(heap, home_of(heap, host, kind->buffer), tensor,
                         place(tensor, kind, 0, 1) + state_bytes(tensor, kind), apart));
    point_at_state(tensor, kind, state_in(apart, tensor, kind));
    return OPTIM_OK;
}

/* A moment that was asked for in 4 bits has 8 while its group's config needs that. */
static bool may_be_replaced(const struct host_tensor *host, const struct state_kind *kind) {
    return (kind->buffer == MOMENT1 && is_half_byte(format_bits(host->asked.moment1))) ||
           (kind->buffer == MOMENT2 && is_half_byte(format_bits(host->asked.moment2)));
}

/* Any factors follow the step count. */
static size_t step_bytes(const struct device_tensor *tensor) {
    return sizeof *tensor->step + (can_have_factors(tensor) ? sizeof(double[FACTORS]) : 0);
}

static void point_at_step(struct device_tensor *tensor, int64_t *step) {
    tensor->step = step;
    tensor->factors = step && can_have_factors(tensor) ? (void *)(step + 1) : NULL;
}

/* What may be freed during a run lies apart, and so does what is offloaded. */
static optim_status allocate_unpooled(struct heap *heap, struct device_tensor *tensor,
                                      struct host_tensor *host) {
    size_t used = step_bytes(tensor), starts[STATE_KINDS] = {0};
    FOR_EACH_STATE (kind) {
        if (!has_kind(tensor, kind) || kind->switched_by.name || may_be_replaced(host, kind) ||
            home_of(heap, host, kind->buffer) != ON_DEVICE)
            continue;
        starts[row_of(kind)] = place(tensor, kind, used, heap->device->alignment);
        used = starts[row_of(kind)] + state_bytes(tensor, kind);
    }
    TRY(allocate_advised(heap, ON_DEVICE, tensor, used, &host->with_step));
    point_at_step(tensor, host->with_step.memory);
    FOR_EACH_STATE (kind) {
        if (starts[row_of(kind)])
            point_at_state(tensor, kind, (char *)host->with_step.memory + starts[row_of(kind)]);
        else if (has_kind(tensor, kind))
            TRY(allocate_apart(heap, tensor, host, kind));
    }
    return OPTIM_OK;
}

/* A replacement would leave a gap in a slab. */
static bool suits_pools(const struct heap *heap, const struct device_tensor *tensor,
                        const struct host_tensor *host) {
    bool suits = tensor->count > 0 && tensor->sparsity == OPTIM_DENSE;
    FOR_EACH_STATE (kind)
        suits =
            suits && !may_be_replaced(host, kind) && pools_take(heap, state_bytes(tensor, kind));
    return suits;
}

static optim_status allocate_in_pool(struct heap *heap, struct device_tensor *tensor,
                                     struct host_tensor *host, const struct state_kind *kind) {
    void *memory = NULL;
    TRY(pool_allocate(heap, pool_of(kind), state_bytes(tensor, kind), CACHE_LINE_BYTES,
                      &host->state[row_of(kind)].slab, &memory));
    point_at_state(tensor, kind, memory);
    return OPTIM_OK;
}

static optim_status allocate_in_pools(struct heap *heap, struct device_tensor *tensor,
                                      struct host_tensor *host) {
    void *step = NULL;
    TRY(pool_allocate(heap, STEP_POOL, step_bytes(tensor), sizeof *tensor->step, &host->step_slab,
                      &step));
    point_at_step(tensor, step);
    FOR_EACH_STATE (kind)
        if (has_kind(tensor, kind))
            TRY(allocate_in_pool(heap, tensor, host, kind));
    return OPTIM_OK;
}

optim_status allocate_kind(struct heap *heap, struct device_tensor *tensor,
                           struct host_tensor *host, const struct state_kind *kind) {
    return kind->switched_by.name && suits_pools(heap, tensor, host)
               ? allocate_in_pool(heap, tensor, host, kind)
               : allocate_apart(heap, tensor, host, kind);
}

void release_kind(struct heap *heap, struct host_tensor *host, const struct state_kind *kind) {
    heap_release(heap, home_of(heap, host, kind->buffer), &host->state[row_of(kind)].apart);
    pool_release(heap, &host->state[row_of(kind)].slab);
}

optim_status allocate_state(struct heap *heap, struct device_tensor *tensor,
                            struct host_tensor *host) {
    const optim_status status = suits_pools(heap, tensor, host)
                                    ? allocate_in_pools(heap, tensor, host)
                                    : allocate_unpooled(heap, tensor, host);
    if (status != OPTIM_OK)
        release_state(heap, tensor, host);
    return status;
}

void release_state(struct heap *heap, struct device_tensor *tensor, struct host_tensor *host) {
    pool_release(heap, &host->step_slab);
    heap_release(heap, ON_DEVICE, &host->with_step);
    point_at_step(tensor, NULL);
    FOR_EACH_STATE (kind) {
        release_kind(heap, host, kind);
        point_at_state(tensor, kind, NULL);
    }
}

void disown_state(struct host_tensor *host) {
    host->step_slab = NULL;
    host->with_step = (struct allocation){0};
    FOR_EACH_STATE (kind)
        host->state[row_of(kind)] = (struct state_storage){0};
}
