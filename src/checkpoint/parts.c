#include "checkpoint/parts.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/state.h"

const char *suffix_of(int kind) {
    static const char *const suffixes[PART_KINDS] = {[WEIGHTS] = "",
                                                     [MOMENT1] = ".exp_avg",
                                                     [MOMENT2] = ".exp_avg_sq",
                                                     [MOMENT2_MAX] = ".max_exp_avg_sq",
                                                     [MASTER] = ".master",
                                                     [MOMENT1_BASES] = ".exp_avg_bases",
                                                     [MOMENT2_BASES] = ".exp_avg_sq_bases",
                                                     [ROW_STEPS] = ".row_steps",
                                                     [STEP] = ".step"};
    return suffixes[kind];
}

static int dtype_of(struct layout layout, int buffer) {
    if (buffer == WEIGHTS)
        return layout.weights;
    if (buffer == MASTER && layout.master == OPTIM_MASTER_F32)
        return OPTIM_F32;
    if (buffer == MASTER)
        return layout.master == OPTIM_MASTER_SPLIT16 ? DTYPE_I16 : DTYPE_I8;
    if (format_of(layout, buffer) == OPTIM_FORMAT_FULL)
        return working_dtype(layout);
    return format_of(layout, buffer) == OPTIM_FORMAT_BF16 ? (int)OPTIM_BF16 : DTYPE_U8;
}

int64_t part_count(const struct device_tensor *tensor, int kind) {
    if (is_elementwise(kind))
        return tensor->count;
    if (kind == STEP)
        return 1;
    return kind == ROW_STEPS ? row_count_of(tensor) : divide_up(tensor->count, BLOCK_ELEMENTS);
}

struct shard shard_of_part(const struct plan *plan, int32_t id, int kind, int32_t rank) {
    if (kind == STEP)
        return (struct shard){0, rank == 0};
    const struct shard elements = shard_of(plan, id, rank);
    struct device_tensor before = plan->engine.tensors[id], within = before;
    before.count = elements.first;
    within.count = elements.count;
    return (struct shard){part_count(&before, kind), part_count(&within, kind)};
}

static bool has_part(const struct device_tensor *tensor, int kind) {
    if (kind == GRAD || (kind != WEIGHTS && !has_state(tensor)))
        return false;
    return kind == STEP || (kind == ROW_STEPS ? tensor->sparsity == OPTIM_SPARSE_LAZY_PER_ROW
                                              : uses(tensor->layout, kind));
}

struct part part_of(const struct device_tensor *tensor, int kind) {
    if (!has_part(tensor, kind))
        return (struct part){.dtype = OTHER_DTYPE};
    const int64_t count = part_count(tensor, kind);
    if (kind < BUFFER_KINDS)
        return (struct part){tensor->buffers.of[kind], count, dtype_of(tensor->layout, kind)};
    return (struct part){(char *)(kind == STEP ? tensor->step : tensor->row_steps), count,
                         DTYPE_I64};
}

const char *in_decimal(int32_t number, struct digits *digits) {
    (void)snprintf(digits->text, sizeof digits->text, "%" PRId32, number);
    return digits->text;
}

const char *key_of(const struct plan *plan, int32_t id, struct digits *digits) {
    return plan->host_tensors[id].name ? plan->host_tensors[id].name : in_decimal(id, digits);
}
