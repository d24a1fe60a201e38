/* A checked list of tensors. The optimizer and every kernel call run through one. */
#ifndef CORE_PLAN_H
#define CORE_PLAN_H

#include "backend.h"
#include "base/sort.h"
#include "core/process_group.h"

/* At most one of the two kinds is present. */
struct gradient {
    void *dense;
    optim_rows rows; /* all zero if absent */
};

/* What the host alone needs to know of a tensor, beside its tensor. */
struct host_tensor {
    const char *name;
    const int64_t *shape;
    struct gradient gradient;
    struct global_tensor global;
    void *given_maximum;           /* the caller's moment2_max, kept for when AMSGrad is on */
    struct allocation description; /* the optimizer's copy of shape and name */
    /* The optimizer's own state, in slabs if it is small and else in blocks. */
    struct slab *slabs[POOLS];
    struct allocation state, maximum;
    struct allocation narrow_moment2, wide_moment2; /* an 8-bit one, and what AMSGrad makes of it */
    uint64_t noise_key;
    int64_t first_element;
    uint64_t listing; /* the latest subset that named the tensor */
    int32_t dims;
    bool owns_state;
    bool widening; /* only while AMSGrad is being turned on */
    bool frozen;
    bool removed;
};

/* Buffers that are written, sorted by address. */
struct span_index {
    struct allocation storage;
    const struct keyed *spans;
    size_t count;
};

struct plan {
    struct engine engine;
    struct process_group ranks;
    struct host_tensor *host_tensors;
    struct allocation config_storage, tensor_storage, host_tensor_storage;
    struct span_index written; /* weights and state */
    struct span_index zeroed;  /* the gradients of the work list, under zero_grad */

    struct work_list work;
    struct allocation slice_storage, grain_storage, sparse_storage;
    struct allocation row_scratch; /* on the device */
    uint64_t listings;

    struct step_settings options; /* the caller's; the work list's add a managed loss scale */
    struct scaling_policy scaling;
    bool manages_scale;
    bool awaits_finish;
    bool partly_loaded; /* the state is a mix of a checkpoint and what was there before */

    /* What the next step has yet to catch up with. */
    bool tensors_changed; /* buffers have come, gone or moved, or groups have been added */
    bool unpublished;     /* the backend may have old values in any row */
    bool work_changed;    /* `work` is not the list of all tensors as they are now */
};

static inline bool has_rows(const struct gradient *gradient) {
    return gradient->rows.size != 0;
}

static inline int index_bytes(const optim_rows *rows) {
    return rows->index_type == OPTIM_INDEX_I32 ? sizeof(int32_t) : sizeof(int64_t);
}

static inline int64_t row_step_bytes(const struct device_tensor *tensor) {
    return tensor->sparsity == OPTIM_SPARSE_LAZY_PER_ROW
               ? row_count_of(tensor) * (int64_t)sizeof(int64_t)
               : 0;
}

static inline bool same_gradient(const struct gradient *a, const struct gradient *b) {
    return a->dense == b->dense && a->rows.size == b->rows.size &&
           a->rows.indices == b->rows.indices && a->rows.values == b->rows.values &&
           a->rows.count == b->rows.count && a->rows.index_type == b->rows.index_type;
}

void plan_init(struct plan *plan, const struct device *device);
void plan_release(struct plan *plan);

/* Make room, and keep what is there. */
optim_status plan_reserve_configs(struct plan *plan, int64_t count);
optim_status plan_reserve_tensors(struct plan *plan, int64_t count);

/* Makes scratch on the device at least this long. Its contents are lost if it grows. */
optim_status plan_reserve_scratch(struct plan *plan, struct allocation *scratch, size_t bytes);
optim_status plan_reserve_chunks(struct plan *plan, int64_t count);

/* Fail unless the plan's buffers may be freed or moved now, or its values changed. `action`
 * completes "cannot ...". */
optim_status plan_allow_reshaping(const struct plan *plan, const char *action);
optim_status plan_allow_tuning(const struct plan *plan, const char *action);

/* Fails after a load that broke off. */
optim_status plan_check_not_partly_loaded(const struct plan *plan);

/* Passes on new values in these rows at once, since a graph may be replayed before the next call.
 */
optim_status plan_publish(struct plan *plan, struct range configs, struct range tensors);

/* Checks the tensors against each other and hands them to the backend, if they have changed. */
optim_status plan_update_tables(struct plan *plan);

/* Between the device and the host, either way. */
optim_status plan_copy(const struct plan *plan, void *to, const void *from, size_t bytes);

/* Fails for a tensor that does not exist or has been removed. */
optim_status plan_check_id(const struct plan *plan, int64_t id);
optim_status plan_check_group(const struct plan *plan, int32_t group);

#endif
