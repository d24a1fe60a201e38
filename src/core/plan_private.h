/* The inside of a plan, for src/core alone. */
#ifndef CORE_PLAN_PRIVATE_H
#define CORE_PLAN_PRIVATE_H

#include "core/plan.h"
#include "core/tensors/gradient_filter.h"
#include "core/tensors/names.h"
#include "core/tensors/overlap.h"

/* What the next step has yet to catch up with. Only catch_up.c touches it. */
struct staleness {
    bool tables; /* any tensor's buffers may have come, gone or moved */
    bool values; /* the backend may have old values in any row */
    bool work;   /* `work` is not the list of all tensors as they are now */

    struct allocation changed; /* the slots of tensors whose buffers have, each once */
    int32_t changed_count;
    int64_t changes_since_sort;
    int32_t known_groups, known_slots; /* to the backend */
};

/* Sums over the tensors. */
struct totals {
    int64_t owned_bytes[STATE_KINDS];
    int64_t dense_chunks, sparse_tensors, averages;
    int64_t measurements; /* that the caller has given places for */
};

/* Only ema_step.c changes it. */
struct ema_step {
    uint64_t number;
    bool is_open;        /* it has had an update, and has not ended */
    bool has_late_zeros; /* which may have come after their tensor's update */
};

struct plan {
    struct engine engine;
    struct host_tensor *host_tensors;
    struct allocation config_storage, tensor_storage, host_tensor_storage;
    struct process_group ranks;
    struct totals totals;
    int64_t next_id;
    struct span_index written; /* weights and state */
    struct span_index zeroed;  /* the gradients of the work list, under zero_grad */

    /* An optimizer's alone. */
    optim_context *context;
    struct name_index names;
    struct allocation group_members; /* see slots.c */
    int32_t removed_count;
    struct gradient_filter gradients;

    struct work_list work;
    struct allocation slice_storage, grain_storage, sparse_storage;
    struct allocation row_scratch; /* on the device */
    uint64_t listings;
    int64_t measurings; /* goes up whenever the tensors' own measurements become void */

    struct step_settings options; /* the caller's; the work list's add a managed loss scale */
    struct scaling_policy scaling;
    double lr_multiplier;
    bool manages_scale;
    bool keeps_norms;
    bool awaits_finish;
    bool step_has_ended;  /* since the last measurement */
    uint64_t broken_load; /* unless 0, the state is a mix of a checkpoint and the earlier one */

    struct ema_step ema_step;

    /* While the averages are in the place of the weights. */
    struct {
        bool is_on;
        enum place place;
        struct allocation trained_weights;
    } averaged;

    struct staleness stale;
};

void plan_init(struct plan *plan, const struct device *device);
void plan_release(struct plan *plan);

/* Make room, and keep what is there. */
optim_status plan_reserve_configs(struct plan *plan, int64_t count);
optim_status plan_reserve_tensors(struct plan *plan, int64_t count);

/* Makes scratch on the device at least this long. Its contents are lost if it grows. */
optim_status plan_reserve_scratch(struct plan *plan, struct allocation *scratch, size_t bytes);

#define TENSORS_OF(plan)                                                                           \
    (&(const struct tensor_table){(plan)->engine.tensors, (plan)->host_tensors,                    \
                                  (plan)->engine.tensor_count})

/* -- After a change, say what it was. */

/* Any tensor's buffers have come, gone or moved, or there are fewer groups. */
void plan_tables_changed(struct plan *plan);

/* One tensor's have. Call the first before the change, and the second after it. */
void plan_tensor_will_change(struct plan *plan, int32_t slot);
void plan_tensor_changed(struct plan *plan, int32_t slot);

/* Values in these rows. They are passed on at once, since a graph may be replayed before the next
 * call. */
optim_status plan_publish(struct plan *plan, struct range configs, struct range tensors);

/* Values in any row, which can wait for the next step. */
void plan_values_changed(struct plan *plan);

/* Which tensors have which gradients, or whether those are zeroed. */
void plan_work_changed(struct plan *plan);

/* The work list has been made the list of all tensors, and whether it still is. */
void plan_work_listed(struct plan *plan);
bool plan_work_is_current(const struct plan *plan);

#endif
