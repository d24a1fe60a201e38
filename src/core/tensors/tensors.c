#include "core/tensors/tensors.h"

#include <inttypes.h>
#include <string.h>

#include "base/check.h"
#include "core/optimizer_private.h"
#include "core/state/allocate.h"
#include "core/step/ema_step.h"
#include "core/tensors/describe.h"
#include "core/tensors/ownership.h"
#include "core/tensors/shards.h"
#include "core/tensors/slots.h"

static optim_status copy_description(struct heap *heap, struct host_tensor *host) {
    const size_t shape_bytes = (size_t)host->dims * sizeof *host->shape;
    const size_t name_bytes = host->name ? strlen(host->name) + 1 : 0;
    if (!host->shape && !host->name)
        return OPTIM_OK;
    TRY(heap_allocate(heap, ON_HOST, shape_bytes + name_bytes, &host->description));
    char *copy = host->description.memory;
    if (host->shape)
        host->shape = memcpy(copy, host->shape, shape_bytes);
    if (host->name)
        host->name = memcpy(copy + shape_bytes, host->name, name_bytes);
    return OPTIM_OK;
}

/* A buffer that is given for later is no use if it may be gone by then. */
static void forget_own_memory(const optim_optimizer *opt, struct host_tensor *host) {
    FOR_EACH_STATE (kind)
        if (is_optimizers_memory(opt, host->state[row_of(kind)].given))
            host->state[row_of(kind)].given = NULL;
}

static optim_status append(optim_optimizer *opt, const optim_tensor *given, bool needs_state) {
    struct heap *heap = &opt->view.heap;
    const int32_t slot = opt->view.tensor_count;
    struct device_tensor tensor;
    struct host_tensor host;
    TRY(check_group(opt, given->group));
    TRY(check_not_freed(opt, given));
    TRY(check_tensor(given, &opt->view.configs[given->group], opt->next_id, needs_state, &tensor,
                     &host));
    TRY(check_can_reallocate(opt, "add a tensor"));
    TRY(check_callers_tensor(opt, &tensor, &host));
    forget_own_memory(opt, &host);
    TRY(check_tensor_pointers(opt->view.device, &tensor));
    TRY(check_gradient_pointers(opt->view.device, &tensor, &host.gradient));
    TRY(check_scalars(opt->view.device, &tensor));
    TRY(keep_own_shard(&opt->ranks, &tensor, &host));
    if (host.name) {
        const int32_t holder = names_find(&opt->names, TENSORS_OF(opt), host.name);
        if (holder >= 0)
            return FAIL(OPTIM_ERROR_INVALID, "name is taken by tensor %" PRId64,
                        opt->host_tensors[holder].id);
        TRY(names_reserve(&opt->names, heap, TENSORS_OF(opt)));
    }
    TRY(has_ema(&tensor) ? expect_unstarted_ema(opt) : OPTIM_OK);
    TRY(reserve_tensors(opt, (int64_t)slot + 1));
    TRY(copy_description(heap, &host));
    if (host.owns_state && !host.frozen) {
        const optim_status status = allocate_state(heap, &tensor, &host);
        if (status != OPTIM_OK) {
            heap_release(heap, ON_HOST, &host.description);
            return status;
        }
    }
    fill_slot(opt, &tensor, &host);
    opt->ranks.first_longer = first_longer_after(&opt->ranks, &tensor, &host);
    close_gaps(opt);
    return OPTIM_OK;
}

optim_status add_tensor(optim_optimizer *opt, const optim_tensor *given, bool needs_state) {
    const int64_t id = opt->next_id;
    return with_tensor_context(append(opt, given, needs_state), id, given->name);
}

void release_tensors(optim_optimizer *opt) {
    for (int32_t slot = 0; slot < opt->view.tensor_count; slot++) {
        release_state(&opt->view.heap, &opt->view.tensors[slot], &opt->host_tensors[slot]);
        heap_release(&opt->view.heap, ON_HOST, &opt->host_tensors[slot].description);
    }
}

optim_status remove_tensor(optim_optimizer *opt, int32_t slot) {
    struct device_tensor *tensor = &opt->view.tensors[slot];
    struct host_tensor *host = &opt->host_tensors[slot];
    TRY(check_can_reallocate(opt, "remove a tensor"));
    tensor_will_change(opt, slot);
    host->freed_step = host->owns_state ? tensor->step : NULL;
    release_state(&opt->view.heap, tensor, host);
    vacate_slot(opt, slot);
    return OPTIM_OK;
}

optim_status find_tensor(const optim_optimizer *opt, const char *name, int64_t *id) {
    const int32_t found = names_find(&opt->names, TENSORS_OF(opt), name);
    if (found < 0)
        return FAIL(OPTIM_ERROR_NOT_FOUND, "no tensor is named \"%s\"", name);
    *id = opt->host_tensors[found].id;
    return OPTIM_OK;
}

optim_status set_gradient(optim_optimizer *opt, int32_t slot, void *dense, const optim_rows *rows) {
    struct host_tensor *host = &opt->host_tensors[slot];
    struct device_tensor global = opt->view.tensors[slot];
    struct gradient gradient;
    global.count = host->global.count;
    TRY(about_tensor(opt, slot, check_gradient(&global, host->max_rows, dense, rows, &gradient)));
    if (same_gradient(&gradient, &host->gradient) && !host->lost_gradient)
        return OPTIM_OK;
    TRY(about_tensor(opt, slot, check_gradient_pointers(opt->view.device, &global, &gradient)));
    TRY(about_tensor(opt, slot, check_callers_gradient(opt, &global, &gradient)));
    host->gradient = gradient;
    host->lost_gradient = false;
    mark_stale(opt, STALE_WORK);
    return OPTIM_OK;
}

optim_status set_weights(optim_optimizer *opt, int32_t slot, void *data) {
    struct device_tensor *tensor = &opt->view.tensors[slot];
    struct host_tensor *host = &opt->host_tensors[slot];
    const int64_t count = host->global.count;
    if (data == host->global.weights)
        return OPTIM_OK;
    TRY(about_tensor(opt, slot,
                     check_buffer("data", data, count, dtype_bytes(tensor->layout.weights))));
    TRY(about_tensor(opt, slot, check_pointer(opt->view.device, "data", data, count)));
    TRY(about_tensor(opt, slot, check_callers_memory(opt, "data", data, count)));
    TRY(check_no_graph(opt, "move weights"));
    tensor_will_change(opt, slot);
    point_at_weights(tensor, host, data);
    tensor_changed(opt, slot);
    return OPTIM_OK;
}

optim_status give_state(optim_optimizer *opt, int32_t slot) {
    TRY(check_can_reallocate(opt, "give a tensor its state"));
    tensor_will_change(opt, slot);
    const optim_status status =
        allocate_state(&opt->view.heap, &opt->view.tensors[slot], &opt->host_tensors[slot]);
    tensor_changed(opt, slot);
    return about_tensor(opt, slot, status);
}

void take_state_back(optim_optimizer *opt, int32_t slot) {
    tensor_will_change(opt, slot);
    release_state(&opt->view.heap, &opt->view.tensors[slot], &opt->host_tensors[slot]);
    tensor_changed(opt, slot);
}

static void note_frozen(struct host_tensor *host, bool frozen) {
    host->frozen = frozen;
    if (frozen)
        host->passes = 0;
}

optim_status set_frozen(optim_optimizer *opt, int32_t slot, bool frozen) {
    if (!frozen && !has_state(&opt->view.tensors[slot]))
        TRY(give_state(opt, slot));
    if (opt->host_tensors[slot].frozen != frozen)
        mark_stale(opt, STALE_WORK);
    note_frozen(&opt->host_tensors[slot], frozen);
    return OPTIM_OK;
}

optim_status set_lr_scale(optim_optimizer *opt, int32_t slot, double lr_scale) {
    TRY(about_tensor(opt, slot, check_non_negative("lr_scale", lr_scale)));
    TRY(check_not_capturing(opt, "set lr_scale"));
    opt->view.tensors[slot].lr_scale = lr_scale;
    return publish_settings(opt, (struct range){0}, (struct range){slot, slot + 1});
}

void restore_tensor_settings(optim_optimizer *opt, int32_t slot,
                             const struct tensor_settings *settings) {
    struct device_tensor *tensor = &opt->view.tensors[slot];
    struct host_tensor *host = &opt->host_tensors[slot];
    note_frozen(host, settings->frozen);
    host->noise_key = settings->noise_key;
    tensor->lr_scale = settings->lr_scale;
    tensor->buffers.noise_position =
        noise_position_of(settings->noise_key, settings->first_element + host->global.shard_first);
    mark_stale(opt, STALE_WORK);
}
