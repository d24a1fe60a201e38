/* The inside of an optimizer, for src/core alone. */
#ifndef CORE_OPTIMIZER_PRIVATE_H
#define CORE_OPTIMIZER_PRIVATE_H

#include "core/optimizer.h"
#include "core/tensors/names.h"
#include "core/tensors/overlap.h"

/* What the next call must bring up to date before it steps. */
enum stale {
    STALE_WORK = 1,     /* the work list is not that of all tensors with their present gradients */
    STALE_SETTINGS = 2, /* the backend may have old settings for any group or tensor */
    STALE_SOME = 4,     /* groups have been added, or the tensors in `changed` have other buffers */
    STALE_ALL = 8       /* any tensor may have other buffers, or there are fewer groups */
};

struct staleness {
    unsigned what;             /* `enum stale` bits */
    struct allocation changed; /* the slots of the tensors that are NOT_INDEXED, unless STALE_ALL */
    int32_t changed_count;
    int64_t changes_since_sort;
    int32_t known_groups, known_slots; /* to the backend */
};

/* Sums over the tensors. */
struct totals {
    int64_t owned_bytes[STATE_KINDS];
    int64_t dense_chunks, sparse_tensors, emas;
    int64_t grad_sums;    /* frozen tensors count too */
    int64_t measurements; /* that the caller has given places for */
};

/* Only ema_step.c changes it. */
struct ema_step {
    uint64_t number;
    bool is_open;        /* it has had an update, and has not ended */
    bool has_late_zeros; /* which may have come after their tensor's update */
};

struct optim_optimizer {
    struct backend_view view;
    struct host_tensor *host_tensors;
    struct allocation config_storage, tensor_storage, host_tensor_storage;
    struct process_group ranks;
    struct totals totals;
    int64_t next_id;
    struct span_index written; /* weights and state */
    struct span_index zeroed;  /* the gradients of the work list, under zero_grad */

    /* The optimizer of the kernel calls has none of these. */
    optim_context *context;
    struct name_index names;
    struct allocation group_members; /* see slots.c */
    int32_t removed_count;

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
    bool has_had_pass;    /* in any sum of gradients */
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

void optimizer_init(optim_optimizer *opt, const struct device *device);
void optimizer_release(optim_optimizer *opt);

/* Make room, and keep what is there. */
optim_status reserve_configs(optim_optimizer *opt, int64_t count);
optim_status reserve_tensors(optim_optimizer *opt, int64_t count);

/* Makes scratch on the device at least this long. Its contents are lost if it grows. */
optim_status reserve_device_scratch(optim_optimizer *opt, struct allocation *scratch, size_t bytes);

#define TENSORS_OF(opt)                                                                            \
    (&(const struct tensor_table){(opt)->view.tensors, (opt)->host_tensors,                        \
                                  (opt)->view.tensor_count})

/* -- After a change, say what it was. See staleness.c. */

static inline void mark_stale(optim_optimizer *opt, enum stale what) {
    opt->stale.what |= what;
}

/* One tensor's buffers come, go or move. Call the first before the change, and the second after. */
void tensor_will_change(optim_optimizer *opt, int32_t slot);
void tensor_changed(optim_optimizer *opt, int32_t slot);

/* The settings of these groups and tensors have changed. They are passed on at once, since a graph
 * may be replayed before the next call. */
optim_status publish_settings(optim_optimizer *opt, struct range configs, struct range tensors);

#endif
