/* What the host alone needs to know of a tensor. fused/tensor.h has what the device sees. */
#ifndef CORE_TENSORS_HOST_TENSOR_H
#define CORE_TENSORS_HOST_TENSOR_H

#include "base/error.h"
#include "base/heap.h"
#include "core/state/formats.h"
#include "core/state/kinds.h"

/* At most one of the two kinds is present. */
struct gradient {
    void *dense;
    optim_rows rows; /* all zero if absent */
};

/* A device_tensor covers only this rank's shard. This is the tensor that it was cut from. */
struct global_tensor {
    char *weights;
    int64_t count;
    int64_t shard_first;
    int32_t first_longer; /* the process group's, when it was cut */
};

/* Where one kind of state is, unless that is with the step count. */
struct state_storage {
    struct allocation apart;
    struct slab *slab;
    void *given; /* the caller's buffer, which is kept even while the kind is switched off */
};

/* Where the search for overlaps finds a tensor's weights and state. */
enum indexing { AMONG_SORTED, AMONG_RECENT, NOT_INDEXED };

struct host_tensor {
    int64_t id;
    const char *name;
    struct gradient gradient;
    struct global_tensor global;
    struct asked_formats asked;
    bool owns_state;
    bool offloads; /* the state that it owns, if its device is a GPU */
    bool frozen;
    bool removed;
    bool is_measured_anew; /* since its last update */
    bool lost_gradient;    /* in a resize, and the caller has set none since */
    enum indexing indexing;
    int32_t dims;
    int32_t gap; /* at either end of a run of removed tensors: its length */
    int32_t previous_in_group, next_in_group; /* slots, or -1 */
    const int64_t *freed_step; /* of a removed tensor whose state was the optimizer's */
    const int64_t *shape;
    uint64_t noise_key;
    int64_t first_element;
    int64_t max_rows;    /* of a gradient; 0 for no limit */
    int64_t passes;      /* in its grad_sum */
    uint64_t listing;    /* the latest subset that named the tensor */
    uint64_t updated_in; /* the number of the latest step that did; see core/step/ema_step.h */
    int64_t measured_at; /* the optimizer's `measurings` when its scratch got a measurement, or 0 */
    struct allocation description; /* the optimizer's copy of shape and name */

    /* Small state of the optimizer's own is in slabs. Otherwise most of it follows the step count.
     */
    struct slab *step_slab;
    struct allocation with_step;
    struct state_storage state[STATE_KINDS];

    /* Only while a kind of state is being switched on or off. */
    bool is_switching;
    struct layout earlier_layout;
    struct allocation replaced[MOMENT2 - MOMENT1 + 1]; /* of the moments whose size changes */
};

static inline optim_status check_can_follow_config(const struct host_tensor *host,
                                                   const optim_config *config) {
    return check_can_take(config, host->asked, !host->owns_state);
}

/* Both descriptors of each tensor, by slot. */
struct tensor_table {
    const struct device_tensor *tensors;
    const struct host_tensor *host_tensors;
    int32_t count;
};

/* The first slot that holds a tensor, from 0 or from one after a slot that does; else `count`. */
static inline int32_t skip_removed(const struct host_tensor *hosts, int32_t count, int32_t slot) {
    return slot < count && hosts[slot].removed ? slot + hosts[slot].gap : slot;
}

#define FOR_EACH_IN_TABLE(all, slot)                                                               \
    for (int32_t slot = 0;                                                                         \
         ((slot) = skip_removed((all)->host_tensors, (all)->count, slot)) < (all)->count;          \
         (slot)++)

static inline bool has_rows(const struct gradient *gradient) {
    return gradient->rows.size != 0;
}

static inline bool has_gradient(const struct gradient *gradient) {
    return gradient->dense || has_rows(gradient);
}

static inline int index_bytes(const optim_rows *rows) {
    return rows->index_type == OPTIM_INDEX_I32 ? sizeof(int32_t) : sizeof(int64_t);
}

static inline bool same_gradient(const struct gradient *a, const struct gradient *b) {
    return a->dense == b->dense && a->rows.size == b->rows.size &&
           a->rows.indices == b->rows.indices && a->rows.values == b->rows.values &&
           a->rows.count == b->rows.count && a->rows.index_type == b->rows.index_type;
}

static inline struct tensor_settings settings_of(const struct device_tensor *tensor,
                                                 const struct host_tensor *host) {
    const struct layout layout = tensor->layout;
    return (struct tensor_settings){.count = host->global.count,
                                    .first_element = host->first_element,
                                    .group = tensor->group,
                                    .lr_scale = tensor->lr_scale,
                                    .noise_key = host->noise_key,
                                    .frozen = host->frozen,
                                    .moment1_format = uses(layout, MOMENT1) ? layout.moment1 : 0,
                                    .moment2_format = layout.moment2,
                                    .master_format =
                                        uses(layout, MASTER) ? format_of(layout, MASTER) : 0};
}

/* How messages refer to a tensor. */
struct tensor_label {
    char text[200];
};
struct tensor_label label_tensor(int64_t id, const char *name);

/* Passes `status` on, with the tensor named in the message if it is a failure. */
static inline optim_status with_tensor_context(optim_status status, int64_t id, const char *name) {
    if (status != OPTIM_OK)
        add_error_context("%s", label_tensor(id, name).text);
    return status;
}

#endif
