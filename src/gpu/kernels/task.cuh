/* What the kernel that prepares a step leaves for those that update, and how a CTA finds its
 * part of that. */
#ifndef GPU_KERNELS_TASK_CUH
#define GPU_KERNELS_TASK_CUH

#include "gpu/kernels/finite.cuh"
#include "gpu/kernels/kernels.cuh"

namespace gpu {

/* From the fastest way to the slowest. */
enum class method : uint8_t {
    PLAIN,     /* the finite arithmetic, with none of the rule's branches */
    BRANCHING, /* with them, and with any ema */
    FULL,      /* the full arithmetic */
    SKIPPED    /* only the gradient is zeroed, if the step options ask for that */
};

/* The buffers of so many elements. */
struct extent : buffers {
    int64_t count;
};

/* Those of a coded gradient. */
LANEWISE const uint8_t *grad_bases_of(const extent *elements) {
    return reinterpret_cast<const uint8_t *>(elements->of[GRAD]) + elements->count;
}

/* One slice's update in this step. */
struct alignas(vendor::WORD_BYTES) task {
    f32::finite::rule rule;
    extent buffers;
    int32_t first_cta;
    method how;
    struct layout layout;
    struct coefficients coefficients;
};

/* A tensor's own measurement if it is clipped by that, and otherwise NULL. */
LANEWISE const optim_measurement *clipped_by(const step_arguments &step, int32_t slot) {
    const struct device_tensor *tensor = &step.tensors[slot];
    return step.tensor_scratch && clips_each_tensor(&step.configs[tensor->group])
               ? measurement_of(tensor, &step.tensor_scratch[slot])
               : nullptr;
}

LANEWISE bool is_skipped_alone(const step_arguments &step, int32_t slot) {
    return clipped_by(step, slot) && clipped_by(step, slot)->overflows != 0;
}

/* Narrows the step's decision to one tensor. Only one thread may do so, since it also advances the
 * tensor's average. */
LANEWISE struct decision decide_for_tensor(const step_arguments &step, int32_t slot,
                                           struct decision decision) {
    const struct device_tensor *tensor = &step.tensors[slot];
    const optim_measurement *own = clipped_by(step, slot);
    if (!own || decision.skip_reasons)
        return decision;
    if (own->overflows != 0) {
        decision.skip_reasons = OPTIM_SKIP_OVERFLOW;
        atomicAdd(&step.control->tensors_skipped, 1ULL);
        atomicAdd(&step.control->newly_skipped, 1U);
    } else if (clip_tensor(tensor, &step.configs[tensor->group], own, &step.settings, &decision)) {
        atomicAdd(&step.control->tensors_clipped, 1ULL);
    }
    return decision;
}

/* Those of a tensor's next update. */
LANEWISE struct coefficients next_coefficients(const step_arguments &step,
                                               const struct device_tensor *tensor, bool advances,
                                               const struct decision *decision) {
    const struct coefficients coefficients =
        coefficients_for(step.configs, tensor, next_step_of(tensor), decision);
    if (advances)
        count_step(tensor, step.configs);
    return coefficients;
}

struct update_arguments {
    const task *tasks;
    const int32_t *task_of_cta; /* NULL for a staged piece, which is a part of the first task */
    int32_t first_cta;          /* of this launch, among those of the whole step */
    uint32_t span_elements;
    extent piece;
};

/* The elements of one CTA. */
struct span {
    const task *of;
    const extent *buffers;
    int64_t first;
    unsigned count;
};

LANEWISE span span_of_cta(const update_arguments &arguments) {
    vendor::wait_for_previous_kernel();
    span mine = {arguments.tasks, &arguments.piece, 0, 0};
    int64_t count = arguments.piece.count;
    int32_t cta = arguments.first_cta + (int32_t)blockIdx.x;
    if (arguments.task_of_cta) {
        mine.of += arguments.task_of_cta[cta];
        mine.buffers = &mine.of->buffers;
        count = mine.of->buffers.count;
        cta -= mine.of->first_cta;
    }
    mine.first = (int64_t)(uint32_t)cta * arguments.span_elements;
    mine.count = (unsigned)lesser(count - mine.first, arguments.span_elements);
    return mine;
}

LANEWISE int misalignment(const char *address) {
    return (int)(reinterpret_cast<uintptr_t>(address) % vendor::WORD_BYTES);
}

/* The bytes before the first aligned word. */
LANEWISE int head_of(const char *start, int bytes) {
    const int gap = (vendor::WORD_BYTES - misalignment(start)) % vendor::WORD_BYTES;
    return bytes < gap ? bytes : gap;
}

/* If the step options ask for that. */
LANEWISE void zero_grad_of_span(const span &mine, struct layout layout) {
    if (!mine.of->coefficients.zeroes_grad)
        return;
    char *start = mine.buffers->of[GRAD] + offset_of_element(layout, GRAD, mine.first);
    const int bytes = (int)mine.count * element_bytes(layout, GRAD);
    const int head = head_of(start, bytes);
    const int body = (bytes - head) / vendor::WORD_BYTES * vendor::WORD_BYTES;
    const int thread = (int)threadIdx.x;
    ROLLED
    for (int done = thread * vendor::WORD_BYTES; done < body;
         done += (int)blockDim.x * vendor::WORD_BYTES)
        vendor::store_word(start + head + done, vendor::word{});
    if (thread + body < bytes)
        start[thread < head ? thread : thread + body] = 0;
}

} // namespace gpu

#endif
