/* A checked list of tensors. The optimizer and every kernel call run through one. */
#ifndef CORE_PLAN_H
#define CORE_PLAN_H

#include "base/backend.h"
#include "base/sort.h"

/* What the host alone needs to know of a tensor, beside its slot. */
struct record {
    const char *name;
    const int64_t *shape;
    void *grad;
    void *given_maximum;      /* the caller's moment2_max, kept for when AMSGrad is on */
    struct block description; /* the optimizer's copy of shape and name */
    struct block moments;     /* the optimizer's own state: step count, moment1 and moment2 */
    struct block maximum;     /* and moment2_max, apart so that it can come and go */
    int32_t dims;
    bool owns_state;
    bool frozen;
    bool removed;
};

/* The buffers that steps write, sorted by address. */
struct span_index {
    struct block storage;
    const struct keyed *spans;
    size_t count;
};

struct work_storage {
    struct work_list list;
    struct block items, grains_before;
};

struct plan {
    struct engine engine;
    struct record *records;
    struct block config_storage, slot_storage, record_storage;
    struct span_index written;
    struct work_storage work;
    /* What plan_prepare has yet to catch up with. */
    bool slots_changed; /* buffers have come, gone or moved, or groups have been added */
    bool grads_changed;
    bool unpublished; /* the backend may have old values in any row */
    bool has_stepped;
};

void plan_init(struct plan *plan, const struct device *device);
void plan_release(struct plan *plan);

/* Make room, and keep what is there. */
optim_status plan_reserve_configs(struct plan *plan, int64_t count);
optim_status plan_reserve_slots(struct plan *plan, int64_t count);

/* Fail unless the plan's buffers may be freed or moved now, or its values changed. `action`
 * completes "cannot ...". */
optim_status plan_allow_reshaping(const struct plan *plan, const char *action);
optim_status plan_allow_tuning(const struct plan *plan, const char *action);

/* Passes on new values in these rows at once, since a graph may be replayed before the next call.
 */
optim_status plan_publish(struct plan *plan, struct range configs, struct range slots);

/* Checks what has changed, and lists the work of a step. */
optim_status plan_prepare(struct plan *plan);
optim_status plan_step(struct plan *plan);

/* `options` may be NULL. */
optim_status plan_set_step_options(struct plan *plan, const optim_step_options *options);
optim_status plan_get_report(struct plan *plan, optim_report *report);

#endif
