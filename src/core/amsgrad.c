#include "core/amsgrad.h"

#include "core/check.h"
#include "core/formats.h"
#include "core/state.h"
#include "core/transfer.h"
#include "core/work.h"

static bool in_groups(const struct plan *plan, int32_t id, struct range groups) {
    const int32_t group = plan->engine.tensors[id].group;
    return !plan->host_tensors[id].removed && group >= groups.first && group < groups.end;
}

static bool is_starting(const struct plan *plan, int32_t id, struct range groups) {
    return in_groups(plan, id, groups) &&
           !plan->engine.configs[plan->engine.tensors[id].group].amsgrad;
}

/* The tensor as it was before its 8-bit moment2 began to be widened. */
static struct device_tensor before_widening(const struct device_tensor *tensor,
                                            const struct host_tensor *host) {
    struct device_tensor narrow = *tensor;
    narrow.layout.moment2 = OPTIM_FORMAT_8BIT;
    point_at_state(&narrow, MOMENT2,
                   host->narrow_moment2.memory ? state_in(&host->narrow_moment2, &narrow, MOMENT2)
                                               : NULL);
    return narrow;
}

static optim_status attach_maximum(struct plan *plan, int32_t id) {
    struct heap *heap = &plan->engine.heap;
    struct device_tensor *tensor = &plan->engine.tensors[id];
    struct host_tensor *host = &plan->host_tensors[id];
    const bool narrow = tensor->layout.moment2 == OPTIM_FORMAT_8BIT;
    if (!host->owns_state)
        TRY(check_given_moment2(tensor->layout.moment2, true));
    host->widening = narrow;
    tensor->layout.amsgrad = true;
    tensor->layout.moment2 = moment2_format_under(true, tensor->layout.moment2);
    if (!has_state(tensor))
        return OPTIM_OK;
    if (narrow)
        TRY(allocate_apart(heap, tensor, MOMENT2, &host->wide_moment2));
    if (host->owns_state)
        return allocate_maximum(heap, tensor, host);
    tensor->buffers.of[MOMENT2_MAX] = host->given_maximum;
    TRY(check_buffer(buffer_name(MOMENT2_MAX), host->given_maximum, tensor->count,
                     element_bytes(tensor->layout, MOMENT2_MAX)));
    return check_tensor_pointers(plan, tensor);
}

static void detach_maximum(struct plan *plan, int32_t id) {
    release_maximum(&plan->engine.heap, &plan->host_tensors[id]);
    plan->engine.tensors[id].buffers.of[MOMENT2_MAX] = NULL;
    plan->engine.tensors[id].layout.amsgrad = false;
    plan->tensors_changed = true;
}

static optim_status seed_maximum(const struct plan *plan, int32_t id) {
    const struct device_tensor *tensor = &plan->engine.tensors[id];
    char *const *buffers = tensor->buffers.of;
    if (!has_state(tensor))
        return OPTIM_OK;
    if (plan->host_tensors[id].widening) {
        const struct device_tensor narrow = before_widening(tensor, &plan->host_tensors[id]);
        TRY(transcode(plan, tensor, &narrow, MOMENT2));
    }
    return write_stored(plan, tensor, buffers[MOMENT2_MAX], buffers[MOMENT2],
                        state_bytes(tensor, MOMENT2));
}

static optim_status attach_and_seed(struct plan *plan, struct range groups) {
    plan->tensors_changed = true;
    for (int32_t id = 0; id < plan->engine.tensor_count; id++)
        if (is_starting(plan, id, groups))
            TRY(with_tensor_context(attach_maximum(plan, id), id, plan->host_tensors[id].name));
    /* A buffer of the caller's may overlap another, which must come out before it is written. */
    TRY(list_all_work(plan));
    for (int32_t id = 0; id < plan->engine.tensor_count; id++)
        if (is_starting(plan, id, groups))
            TRY(seed_maximum(plan, id));
    return OPTIM_OK;
}

/* Keeps the new buffers or the old ones, and frees the others. */
static void settle(struct plan *plan, int32_t id, bool started) {
    struct host_tensor *host = &plan->host_tensors[id];
    struct device_tensor *tensor = &plan->engine.tensors[id];
    if (!started)
        detach_maximum(plan, id);
    if (!host->widening)
        return;
    if (!started)
        *tensor = before_widening(tensor, host);
    heap_release(&plan->engine.heap, ON_DEVICE,
                 started ? &host->narrow_moment2 : &host->wide_moment2);
    host->widening = false;
}

optim_status start_amsgrad(struct plan *plan, struct range groups) {
    const optim_status status = attach_and_seed(plan, groups);
    for (int32_t id = 0; id < plan->engine.tensor_count; id++)
        if (is_starting(plan, id, groups))
            settle(plan, id, status == OPTIM_OK);
    return status;
}

void stop_amsgrad(struct plan *plan, struct range groups) {
    for (int32_t id = 0; id < plan->engine.tensor_count; id++)
        if (in_groups(plan, id, groups))
            detach_maximum(plan, id);
}
