/* The one table through which the core reaches a backend, and what it hands over. */
#ifndef BACKEND_H
#define BACKEND_H

#include "base/heap.h"
#include "fused/clipping.h"
#include "fused/ema.h"
#include "fused/exchange.h"
#include "fused/gather.h"
#include "fused/grad_sum.h"
#include "fused/rows.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What one call of a backend measures or updates, in order. It names no tensor twice. */
struct work_list {
    struct step_settings settings;
    struct slice *slices;
    int64_t *grains_before; /* one entry more than slices: the last is the total */
    struct sparse_item *sparse;
    int32_t count;
    int32_t sparse_count;
    int32_t chunk_count;          /* of the slices */
    int32_t measured_chunk_count; /* with those of the sparse items after them */
    bool measures_each;           /* tensor, too; its slices are then whole tensors */
};

/* Its slices, and then its sparse items. */
static inline int32_t items_in(const struct work_list *work) {
    return work->count + work->sparse_count;
}

static inline int32_t slot_of_item(const struct work_list *work, int32_t item) {
    return item < work->count ? work->slices[item].slot : work->sparse[item - work->count].slot;
}

/* The part of an optimizer that a backend sees. Everything here has been checked. */
struct backend_view {
    const struct device *device;
    struct heap heap;
    optim_config *configs;
    struct device_tensor *tensors;
    int32_t config_count;
    int32_t tensor_count;
    struct allocation control;        /* on the device: a struct control */
    struct allocation chunk_scratch;  /* on the device: the backend's chunk_bytes for each chunk */
    struct allocation tensor_scratch; /* on the device, if needed: a struct tensor_scratch a slot */
    struct allocation staging;        /* on the device: what offloaded state passes through */
    struct allocation backend_state;
    int32_t clipping_groups;  /* those that clip each tensor */
    bool reads_device_values; /* a group has had hyperparameters in the device's memory */
    bool has_stamps;          /* a table has had them; see fused/ema.h */
    bool in_graph;            /* a step has been captured; the backend sets this */
};

static inline struct control *control_of(const struct backend_view *view) {
    return (struct control *)view->control.memory;
}

static inline struct tensor_scratch *scratch_of(const struct backend_view *view, int32_t slot) {
    return (struct tensor_scratch *)view->tensor_scratch.memory + slot;
}

/* Whether the tensor has limits of its own. */
static inline bool is_clipped_alone(const struct backend_view *view, int32_t slot) {
    return view->clipping_groups > 0 &&
           clips_each_tensor(&view->configs[view->tensors[slot].group]);
}

/* Those whose values a step must check. */
static inline int32_t checked_groups(const struct backend_view *view) {
    return view->reads_device_values ? view->config_count : 0;
}

/* Sums of gradients, each `width` elements long, over a divisor. Sum j takes grads[starts[j]] to
 * grads[starts[j + 1] - 1] in order, and has at least one. */
struct averages {
    char *values; /* the results, end to end: doubles for f64 gradients, and otherwise floats */
    const char *const *grads;
    const int64_t *starts;
    int64_t count, width;
    int32_t dtype;
    int32_t divisor;
};

enum { IDLE_AT_ONCE = 256 };

/* Tensors whose averages a step moves without updating them. Of one with stamps, only the clock
 * moves. */
struct idle_tensors {
    int32_t slots[IDLE_AT_ONCE];
    int32_t count;
    bool if_skipped_alone; /* they have just been applied, and are idle only after an overflow */
    bool all_have_started; /* with these, the step has reached every average */
};

/* Of groups or of tensors. */
struct range {
    int32_t first, end;
};

/* Tensors whose buffers have changed, and the first of the groups that are new. */
struct changed_tensors {
    const int32_t *slots;
    int32_t count;
    int32_t first_group;
};

/* What a sharded step needs of a GPU. All but the first queue work on the context's stream. */
struct sharding_ops {
    optim_status (*is_capturing)(const struct device *device, bool *capturing);
    /* One copy, either side of which may be pinned memory. */
    optim_status (*transfer)(const struct device *device, void *to, const void *from, size_t bytes);
    optim_status (*copy)(const struct device *device, const struct copy *copies, int32_t count);
    optim_status (*average)(const struct device *device, const struct segment *segments,
                            int32_t count, const struct addends *addends);

    /* Writes `own` as entry `rank` of `summaries`, and marks the others as unheard. With a work
     * list, which has been begun, it adds the values and the reasons to skip that the device holds.
     */
    optim_status (*summarize)(const struct backend_view *view, const struct work_list *work,
                              const optim_measurement *given, struct summary own,
                              struct summary *summaries, int32_t rank, int32_t ranks);
    /* If this rank runs ahead and another cannot follow, `alarm` gets that one's number plus 1. */
    optim_status (*judge)(const struct device *device, const struct summary *summaries,
                          int32_t rank, int32_t ranks, struct verdict *verdict, int64_t *alarm);
    /* Adds 1 to the first, and stores that in the second too. */
    optim_status (*tick)(const struct device *device, int64_t *on_device, int64_t *on_host);

    /* Writes `room` entries: the item's sorted ones with each row's sum, and -1 for no row. */
    optim_status (*merge_rows)(const struct device *device, const struct sparse_item *item,
                               int64_t row_width, int64_t room, int64_t *rows, char *sums);
    optim_status (*move_rows)(const struct device *device, const struct row_move *move);
};

struct backend {
    optim_status (*count_devices)(int32_t *count);
    /* Fills in the backend's part of `device`. */
    optim_status (*open)(struct device *device, const optim_context_options *options);
    int32_t (*thread_limit)(const struct device *device);

    /* Fails while the stream is being captured. `action` completes "cannot ...". */
    optim_status (*refuse_capture)(const struct device *device, const char *action);

    /* Makes room for the view's tables as they are now, and publishes what has changed. With NULL
     * anything may have, and all must then be published. */
    optim_status (*reserve)(struct backend_view *view, const struct changed_tensors *changed);
    /* Lets later steps see these groups and tensors as they are now. */
    optim_status (*publish)(struct backend_view *view, struct range configs, struct range tensors);
    /* The same for one number in the control block. */
    optim_status (*publish_value)(const struct device *device, double *to, double value);
    void (*forget)(struct backend_view *view);

    /* The scratch that a chunk needs: a struct chunk_sum, at least. */
    size_t chunk_bytes;
    /* The scratch that a sparse item needs after its sort's. NULL if none does. */
    size_t (*row_sum_bytes)(int64_t listed, const struct device_tensor *tensor);

    /* Comes before `measure`, `apply` or both: it takes the list in and sorts its rows. On a bad
     * index it either fails and gives its slot, or makes the step skip. */
    optim_status (*begin)(struct backend_view *view, struct work_list *work, int32_t *bad_slot);
    optim_status (*measure)(struct backend_view *view, const struct work_list *work, bool add,
                            optim_measurement *measurement);
    /* Decides, and updates. `measurement` may be NULL if the settings need none. */
    optim_status (*apply)(struct backend_view *view, const struct work_list *work,
                          const optim_measurement *measurement);
    /* It does nothing if the latest decision, which was for `work`, is to skip. */
    optim_status (*move_emas)(struct backend_view *view, const struct work_list *work,
                              const struct idle_tensors *idle);
    optim_status (*finish)(struct backend_view *view, const struct scaling_policy *policy);

    /* Adds the gradients of the list's slices to their tensors' sums. It needs no `begin`. */
    optim_status (*accumulate)(struct backend_view *view, const struct work_list *work);
    /* Additions may run beside the context's stream. After this, its later work follows them. */
    optim_status (*join_additions)(const struct backend_view *view);

    /* It waits for the device, as copy_ema does. */
    optim_status (*gather)(const struct device *device, const struct gather *gather);

    /* NULL if the backend has no such thing. */
    optim_status (*apply_linear)(struct backend_view *view, const struct step_settings *settings,
                                 int32_t slot, const optim_linear *linear);
    /* From an ema to its weights, or from 16-bit weights to their ema, where the host cannot reach
     * them. The weights are read with their master, and written without it. */
    optim_status (*copy_ema)(const struct device *device, const struct device_tensor *tensor,
                             bool to_weights);

    /* For sharding, the CPU has the first two and a GPU the last. A fingerprint tells whether bytes
     * have changed, and means nothing on another machine. */
    void (*average)(const struct device *device, const struct averages *averages);
    uint64_t (*fingerprint)(const struct device *device, const void *memory, size_t bytes);
    const struct sharding_ops *sharding;
};

/* -- From src/cpu. */

extern const struct backend cpu_backend;

const char *name_of_isa(optim_isa isa);
bool can_run_isa(optim_isa isa);

/* Between a stored moment or master and plain values, on the host. Every backend stores the same
 * bits, so these serve a GPU's state too once it has been copied over. Buffers and values start a
 * block, and have room up to the end of one. `at` has all that the buffer is coded with. */
void decode_state(const struct buffers *at, int buffer, int64_t count, struct layout layout,
                  float *values);
void encode_state(const struct buffers *at, int buffer, int64_t count, struct layout layout,
                  const float *values);

/* encode_state for a sum of gradients that `at` has in the place of m. It keeps an Inf or a NaN. */
void encode_sum(const struct buffers *at, int buffer, int64_t count, struct layout layout,
                const float *values);

/* Starts elements of an ema, and moves them by what a row with this stamp has missed. */
void catch_up_values(const struct buffers *at, int64_t count, struct layout layout, double stamp,
                     double clock);

/* Multiplies each value by `times` / `over`, whatever the floating-point mode. */
void scale_values(float *values, int64_t count, double times, double over);

/* -- From src/gpu, with or without CUDA. */

optim_status find_cuda_backend(const struct backend **backend);
bool is_gpu_memory(const void *memory);

#ifdef __cplusplus
}
#endif

#endif
