/* The kernels' arguments, and their launches. Each launch expects its device to be current.
 *
 * A thread block goes by NVIDIA's other name for it, CTA, since a block is 16 coded moments. */
#ifndef GPU_KERNELS_KERNELS_CUH
#define GPU_KERNELS_KERNELS_CUH

#include <string.h>

#include "backend.h"
#include "fused/variants.h"
#include "gpu/vendor/vendor.cuh"

namespace gpu {

constexpr int CTA_THREADS = 256, UPDATE_THREADS = 128;

template <class T> static T *as(const struct allocation &allocation) {
    return static_cast<T *>(allocation.memory);
}

/* An empty allocation has no address to give memcmp. */
static inline bool same_bytes(const void *a, const void *b, size_t bytes) {
    return bytes == 0 || memcmp(a, b, bytes) == 0;
}

/* Changes to tables on the device, carried as kernel arguments. They are thus ordered with the
 * steps around them, and need no host buffer that would have to outlive the call. Each entry is an
 * address, a count, and that many words to write there. */
struct patch {
    static constexpr int CAPACITY = vendor::MOST_ARGUMENT_BYTES / sizeof(uint64_t) - 1;
    static constexpr int HEADER_WORDS = 2;
    int64_t used;
    uint64_t words[CAPACITY];
};

/* A CTA of the update takes a span of elements: a power of two in this range. */
constexpr int SHORTEST_SPAN = 1024, LONGEST_SPAN = 4096;

/* The scratch for a chunk holds its sum, and later the task of each of its spans. */
constexpr size_t CHUNK_BYTES = CHUNK_ELEMENTS / SHORTEST_SPAN * sizeof(int32_t);
static_assert(CHUNK_BYTES >= sizeof(struct chunk_sum), "both must fit");

/* The elements that a thread of a variant's kernel holds: as many as fill a word of the widest
 * buffer. With more, each access of a warp to that buffer would cover only a part of every sector.
 * An ema and the gradient do not count, since a kernel serves tensors that differ in those. */
SHARED int pack_elements(struct layout layout) {
    int widest = 1;
    layout.ema = false;
    layout.grad = NO_GRAD;
    UNROLLED
    for (int b = 0; b < BUFFER_KINDS; b++)
        widest = element_bytes(layout, b) > widest ? element_bytes(layout, b) : widest;
    return vendor::WORD_BYTES / widest;
}

/* What one access moves of a pack. */
SHARED int part_bytes(struct layout layout, int buffer) {
    return (int)lesser(bytes_of_elements(layout, buffer, pack_elements(layout)),
                       vendor::WORD_BYTES);
}

SHARED bool is_aligned(const void *address, int bytes) {
    return (reinterpret_cast<uintptr_t>(address) & (uintptr_t)(bytes - 1)) == 0;
}

/* The kernels of the update: one for each variant's aligned tensors, one for each variant that
 * takes them anywhere, and the general one. */
enum { FIRST_ANYWHERE = VARIANT_COUNT, GENERAL_KERNEL = 2 * VARIANT_COUNT };

/* The update takes the work list's slices by kernel. This is one place in that order. */
struct placement {
    int32_t slice;
    int32_t first_cta;
};

/* A work list's slices on the device. Their gradients have a table of their own, since those alone
 * may move at every step. */
struct device_list {
    void *const *grads;
    const struct slice *slices; /* with no `grad` */
    const placement *placements;
};

struct task;
struct update_arguments;

/* An optimizer as the device sees it. */
struct step_arguments {
    const optim_config *configs;
    const struct device_tensor *tensors;
    device_list list;
    task *tasks; /* one for each placement, and then one for each sparse item */
    int32_t *task_of_cta;
    struct control *control;
    struct chunk_sum *chunk_sums;
    optim_measurement *measurement;        /* may be NULL */
    struct tensor_scratch *tensor_scratch; /* NULL unless tensors are measured one by one */
    struct step_settings settings;
    int32_t checked_groups;
    int32_t slice_count;
    int32_t cta_count;
    int32_t chunk_count;
    int32_t measured_chunk_count;
    bool has_rows; /* and so control->bad_indices is current */
};

optim_status load_patch_kernel();
optim_status load_prepare_kernel();
optim_status load_update_kernels(bool *can_start_early);
optim_status load_general_update_kernel();
optim_status load_measure_kernel();
optim_status load_measure_each_kernel();
optim_status load_sort_kernels();
optim_status load_long_rows_kernel();
optim_status load_sparse_measure_kernel();
optim_status load_sparse_kernels();
optim_status load_message_kernels();
optim_status load_summary_kernels();
optim_status load_shared_rows_kernels();
optim_status load_rearranging_kernels();
optim_status load_ema_kernels();
optim_status load_accumulate_kernel();
optim_status load_finish_kernel();

static inline optim_status load_kernels(bool *can_start_early) {
    TRY(load_patch_kernel());
    TRY(load_prepare_kernel());
    TRY(load_update_kernels(can_start_early));
    TRY(load_general_update_kernel());
    TRY(load_measure_kernel());
    TRY(load_measure_each_kernel());
    TRY(load_sort_kernels());
    TRY(load_long_rows_kernel());
    TRY(load_sparse_measure_kernel());
    TRY(load_sparse_kernels());
    TRY(load_message_kernels());
    TRY(load_summary_kernels());
    TRY(load_shared_rows_kernels());
    TRY(load_rearranging_kernels());
    TRY(load_ema_kernels());
    TRY(load_accumulate_kernel());
    return load_finish_kernel();
}

optim_status launch_patch(const patch &changes, void *stream);

/* Of an item's scratch: the half that does not hold its sorted entries. */
SHARED struct keyed *spare_half(const struct sparse_item *item) {
    return item->sorted == item->scratch ? item->scratch + item->count : item->scratch;
}

/* Sets item->sorted. */
optim_status launch_sort(struct sparse_item *item, unsigned *bad_indices, void *stream);

/* Comes after the sort. It needs this much scratch after the sort's. */
size_t long_sums_bytes(int64_t listed, const struct device_tensor *tensor);
optim_status launch_long_rows(const struct sparse_item &item, const struct device_tensor &tensor,
                              void *stream);

/* The sparse items come first, since the dense launch also adds up every chunk's sum. */
optim_status launch_sparse_measure(const step_arguments &step, const struct sparse_item &item,
                                   const struct device_tensor &tensor, void *stream);
optim_status launch_measure(const step_arguments &step, bool add, void *stream);

/* These come after it, and add up each tensor's own chunks. */
optim_status launch_measure_slices(const step_arguments &step, void *stream);
optim_status launch_measure_item(const step_arguments &step, const struct sparse_item &item,
                                 const struct device_tensor &tensor, void *stream);

/* Comes before all updates, dense or sparse, since it records the decision. */
optim_status launch_prepare(const step_arguments &step, void *stream);

using update_kernel = void (*)(update_arguments);
update_kernel anywhere_kernel(int variant);

optim_status launch_update(int kernel, const update_arguments &arguments, int32_t ctas,
                           bool starts_early, void *stream);
optim_status launch_general_update(const update_arguments &arguments, int32_t ctas,
                                   bool starts_early, void *stream);
optim_status launch_sparse_update(const step_arguments &step, const struct sparse_item &item,
                                  const struct device_tensor &tensor, task *own_task, void *stream);

/* An addition, with what its noise depends on. It needs none of the optimizer's tables, which may
 * change while it waits on another stream. */
struct pass_job {
    struct addition addition;
    const int64_t *step;
    const float *float_step;
    uint64_t seed;
    int32_t pass;
};

optim_status launch_passes(const pass_job *jobs, int32_t count, void *stream);

optim_status launch_finish(struct control *control, const struct scaling_policy &policy,
                           void *stream);

optim_status launch_gather(const struct gather &gather, void *stream);

/* For a kernel that strides over its elements: enough CTAs to fill any device several times. */
static inline int32_t ctas_for_elements(int64_t count) {
    return count > 0 ? (int32_t)lesser(divide_up(count, CTA_THREADS), 4096) : 1;
}

LANEWISE int64_t first_of_thread() {
    return (int64_t)blockIdx.x * CTA_THREADS + threadIdx.x;
}

LANEWISE int64_t threads_in_grid() {
    return (int64_t)gridDim.x * CTA_THREADS;
}

} // namespace gpu

#endif
