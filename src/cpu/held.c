/* Held gradients. A sum of 8 bits is decoded a piece at a time into the first cache, where the
 * loops find it as an ordinary gradient. */
#include "cpu/held.h"

#include <string.h>

#include "cpu/dispatch.h"
#include "cpu/entries.h"
#include "cpu/threads.h"
#include "fused/fp_mode.h"

/* These stay in the first cache between two passes. */
enum { DECODED_ELEMENTS = 2048, ZEROED_ELEMENTS = 2048 };

static void decode_part(const struct loops *loops, const struct device_tensor *tensor,
                        int64_t first, int64_t count, int dtype, char *values) {
    const uint8_t *bases = (const uint8_t *)tensor->grad_sum + tensor->count;
    loops->decode_sum(tensor->grad_sum + first, bases + first / BLOCK_ELEMENTS, count, dtype,
                      values);
}

void measure_coded(const struct loops *loops, const struct device_tensor *tensor, int64_t first,
                   int64_t end, struct lane_sums *sums) {
    _Alignas(CACHE_LINE_BYTES) char values[CHUNK_ELEMENTS * sizeof(uint16_t)];
    decode_part(loops, tensor, first, end - first, OPTIM_BF16, values);
    loops->measure(values, end - first, layout_of_grad(OPTIM_BF16), 1, sums);
}

static void update_from_codes(const struct loops *loops, const struct device_tensor *tensor,
                              const struct run *run, const struct coefficients *coefficients) {
    _Alignas(CACHE_LINE_BYTES) char values[DECODED_ELEMENTS * sizeof(float)];
    const int64_t first = run->buffers.of[GRAD] - tensor->grad_sum;
    struct run piece = *run;
    piece.layout.grad = run->layout.weights == OPTIM_BF16 ? OPTIM_BF16 : OPTIM_F32;
    for (int64_t done = 0; done < run->count; done += DECODED_ELEMENTS) {
        piece.count = lesser(run->count - done, DECODED_ELEMENTS);
        piece.next = done + piece.count < run->count
                         ? advanced(run->buffers, run->layout, done + piece.count)
                         : run->next;
        piece.buffers.of[GRAD] = values;
        decode_part(loops, tensor, first + done, piece.count, piece.layout.grad, values);
        loops->update(&piece, coefficients);
        piece.buffers = piece.next;
    }
}

void update_from_sum(const struct loops *loops, const struct device_tensor *tensor,
                     const struct run *run, struct coefficients coefficients) {
    coefficients.zeroes_grad = false;
    if (run->layout.grad == CODED_GRAD)
        update_from_codes(loops, tensor, run, &coefficients);
    else
        loops->update(run, &coefficients);
}

/* -- Adding. */

struct job {
    const struct backend_view *view;
    const struct work_list *work;
    int32_t task_count;
};

static void add_elements(const struct job *job, const struct slice *slice, int64_t first,
                         int64_t end) {
    const struct device_tensor *tensor = &job->view->tensors[slice->slot];
    const struct loops *loops = loops_for(job->view->device->isa, tensor->layout);
    struct addition whole = addition_of(tensor, slice, job->work->settings.zero_grad);
    if (whole.sum_dtype == CODED_GRAD)
        whole.noise_position +=
            pass_noise(job->view->configs[tensor->group].seed, next_step_of(tensor), slice->pass);
    const int64_t at_once = whole.zeroes_grad ? ZEROED_ELEMENTS : end - first;
    for (; first < end; first += at_once) {
        const struct addition part = part_of_addition(whole, first, lesser(end - first, at_once));
        loops->accumulate(&part, true);
        if (part.zeroes_grad)
            memset(part.grad, 0, (size_t)(part.count * dtype_bytes(part.grad_dtype)));
    }
}

static void add_share(void *argument, int32_t task) {
    const struct job *job = argument;
    const struct task_grains grains = grains_of_task(job->work, task, job->task_count);
    const fp_mode callers_mode = fp_mode_enter(false);
    FOR_EACH_SLICE_IN (grains, i)
        add_elements(job, &job->work->slices[i], first_element_in(grains, i),
                     end_element_in(grains, i));
    fp_mode_restore(&callers_mode);
}

optim_status cpu_accumulate(struct backend_view *view, const struct work_list *work) {
    const int64_t elements = work->grains_before[work->count] * GRAIN_ELEMENTS;
    struct job job = {view, work, tasks_for(view->device, elements)};
    run_tasks(view->device, job.task_count, add_share, &job);
    return OPTIM_OK;
}

void encode_sum(const struct buffers *at, int buffer, int64_t count, struct layout layout,
                const float *values) {
    const struct addition first_pass = {
        .sum = at->of[buffer],
        .grad = (char *)(uintptr_t)values,
        .bases = (uint8_t *)at->of[has_bases(layout.moment1) ? MOMENT1_BASES : buffer],
        .count = count,
        .sum_dtype = has_bases(layout.moment1) ? CODED_GRAD : OPTIM_BF16,
        .grad_dtype = OPTIM_F32,
        .overwrites = true};
    const fp_mode callers_mode = fp_mode_enter(false);
    loops_for(OPTIM_ISA_PORTABLE, layout)->accumulate(&first_pass, false);
    fp_mode_restore(&callers_mode);
}
