#include "core/state/switch.h"

#include "core/optimizer_private.h"
#include "core/state/allocate.h"
#include "core/state/formats.h"
#include "core/state/transfer.h"
#include "core/tensors/describe.h"
#include "core/tensors/slots.h"

const char *switching_option(const optim_optimizer *opt, struct range groups,
                             const optim_config *config) {
    bool crosses = false;
    for (int32_t group = groups.first; group < groups.end; group++) {
        const optim_config *old = &opt->view.configs[group];
        FOR_EACH_STATE (kind)
            if (is_switched_on(kind, old) != is_switched_on(kind, config))
                return kind->switched_by.name;
        crosses |= has_slow_moment1(old) != has_slow_moment1(config);
    }
    if (crosses)
        FOR_EACH_MEMBER (opt, groups, slot) {
            const struct layout layout = opt->view.tensors[slot].layout;
            if (layout_under(config, opt->host_tensors[slot].asked, layout).moment1 !=
                layout.moment1)
                return "beta1 so that m takes another format";
        }
    return NULL;
}

/* The members of some groups, or with a slot from 0 up, that tensor alone. */
struct selection {
    struct range groups;
    int32_t slot;
};

static int32_t next_selected(const optim_optimizer *opt, struct selection chosen, int32_t slot) {
    if (chosen.slot < 0)
        return next_member(opt, chosen.groups, slot);
    return slot < 0 ? chosen.slot : -1;
}

#define FOR_EACH_SELECTED(opt, chosen, slot)                                                       \
    for (int32_t slot = -1; ((slot) = next_selected(opt, chosen, slot)) >= 0;)

/* Whether `after` needs a buffer for the kind that `before` does not have. A moment whose format
 * changes but not its size is recoded where it lies. */
static bool is_new(const struct device_tensor *before, const struct device_tensor *after,
                   const struct state_kind *kind) {
    return has_state(after) && has_kind(after, kind) &&
           value_bits(before, kind->buffer) != value_bits(after, kind->buffer);
}

static bool is_replaced(const struct device_tensor *before, const struct device_tensor *after,
                        const struct state_kind *kind) {
    return has_kind(before, kind) && is_new(before, after, kind);
}

static struct allocation *replaced_of(struct host_tensor *host, const struct state_kind *kind) {
    return &host->replaced[kind->buffer - MOMENT1];
}

static bool changes_coding(const struct device_tensor *before, const struct device_tensor *after) {
    return has_state(after) && (before->layout.moment1 != after->layout.moment1 ||
                                before->layout.moment2 != after->layout.moment2 ||
                                is_coded_with_next(before->layout, MOMENT2) !=
                                    is_coded_with_next(after->layout, MOMENT2));
}

/* A tensor that is switching, as it was. */
static struct device_tensor before_switch(const struct device_tensor *tensor,
                                          struct host_tensor *host) {
    struct device_tensor before = *tensor;
    before.layout = host->earlier_layout;
    FOR_EACH_STATE (kind)
        if (is_replaced(&before, tensor, kind))
            point_at_state(&before, kind, state_in(replaced_of(host, kind), &before, kind));
    return before;
}

/* Gives a tensor its new layout and its new buffers, and frees nothing yet. */
static optim_status begin_switch(struct heap *heap, struct device_tensor *tensor,
                                 struct host_tensor *host, const optim_config *config,
                                 bool *gains) {
    const struct device_tensor before = *tensor;
    tensor->layout = layout_under(config, host->asked, before.layout);
    host->earlier_layout = before.layout;
    host->is_switching = true;
    *gains = *gains || changes_coding(&before, tensor);
    FOR_EACH_STATE (kind) {
        if (is_replaced(&before, tensor, kind)) {
            *replaced_of(host, kind) = host->state[row_of(kind)].apart;
            host->state[row_of(kind)].apart = (struct allocation){0};
        }
    }
    FOR_EACH_STATE (kind) {
        if (!is_new(&before, tensor, kind))
            continue;
        *gains = true;
        if (host->owns_state) {
            TRY(allocate_kind(heap, tensor, host, kind));
        } else {
            TRY(take_given_state(tensor, kind, host->state[row_of(kind)].given));
            TRY(check_tensor_pointers(heap->device, tensor));
        }
    }
    return OPTIM_OK;
}

static optim_status fill_new_buffers(const struct device *device,
                                     const struct device_tensor *tensor, struct host_tensor *host) {
    const struct device_tensor before = before_switch(tensor, host);
    FOR_EACH_STATE (kind)
        if (is_new(&before, tensor, kind))
            TRY(start_state(device, tensor, kind));
    return changes_coding(&before, tensor) ? recode_moments(device, tensor, &before) : OPTIM_OK;
}

/* Keeps the new buffers or the old ones, and frees the others. */
static void end_switch(struct heap *heap, struct device_tensor *tensor, struct host_tensor *host,
                       bool succeeded) {
    const struct device_tensor after = *tensor, before = before_switch(tensor, host);
    *tensor = succeeded ? after : before;
    FOR_EACH_STATE (kind) {
        if (!has_kind(tensor, kind)) {
            release_kind(heap, host, kind);
            point_at_state(tensor, kind, NULL);
        } else if (is_replaced(&before, &after, kind) && succeeded) {
            heap_release(heap, home_of(heap, host, kind->buffer), replaced_of(host, kind));
        } else if (is_replaced(&before, &after, kind)) {
            release_kind(heap, host, kind);
            host->state[row_of(kind)].apart = *replaced_of(host, kind);
            *replaced_of(host, kind) = (struct allocation){0};
        }
    }
    host->is_switching = false;
}

/* A buffer of the caller's may overlap a gradient, which must come out before it is written. */
static optim_status check_gradients(const optim_optimizer *opt) {
    FOR_EACH_TENSOR (opt, slot)
        if (!opt->host_tensors[slot].frozen)
            TRY(check_gradient_overlap(TENSORS_OF(opt), &opt->written, slot));
    return OPTIM_OK;
}

static optim_status begin_and_fill(optim_optimizer *opt, struct selection chosen,
                                   const optim_config *config) {
    struct backend_view *view = &opt->view;
    bool any_gains = false, fills_callers_buffer = false;
    FOR_EACH_SELECTED (opt, chosen, slot) {
        bool gains = false;
        tensor_will_change(opt, slot);
        const optim_status status = begin_switch(&view->heap, &view->tensors[slot],
                                                 &opt->host_tensors[slot], config, &gains);
        tensor_changed(opt, slot);
        TRY(about_tensor(opt, slot, status));
        any_gains |= gains;
        fills_callers_buffer |= gains && !opt->host_tensors[slot].owns_state;
    }
    if (!any_gains)
        return OPTIM_OK;
    TRY(update_tables(opt));
    TRY(fills_callers_buffer ? check_gradients(opt) : OPTIM_OK);
    FOR_EACH_SELECTED (opt, chosen, slot)
        TRY(fill_new_buffers(view->device, &view->tensors[slot], &opt->host_tensors[slot]));
    return OPTIM_OK;
}

static optim_status switch_selected(optim_optimizer *opt, struct selection chosen,
                                    const optim_config *config) {
    struct backend_view *view = &opt->view;
    const optim_status status = begin_and_fill(opt, chosen, config);
    FOR_EACH_SELECTED (opt, chosen, slot) {
        if (!opt->host_tensors[slot].is_switching)
            continue;
        tensor_will_change(opt, slot);
        end_switch(&view->heap, &view->tensors[slot], &opt->host_tensors[slot], status == OPTIM_OK);
        tensor_changed(opt, slot);
    }
    return status;
}

optim_status switch_state(optim_optimizer *opt, struct range groups, const optim_config *config) {
    return switch_selected(opt, (struct selection){groups, -1}, config);
}

optim_status switch_state_of(optim_optimizer *opt, int32_t slot, const optim_config *config) {
    return switch_selected(opt, (struct selection){.slot = slot}, config);
}
