/* The kernel that comes before a step's updates, and does all that is the same for a whole tensor:
 * it decides, advances t and works out the coefficients. It also finds each CTA its tensor. */
#include "gpu/kernels/cta_owner.cuh"
#include "gpu/kernels/task.cuh"

namespace gpu {

/* Few, so that the arithmetic in double is spread over the multiprocessors. */
constexpr int PREPARE_THREADS = 64;

/* One more than the tensors need when there are none, since the decision is still recorded. */
SHARED int32_t ctas_for_tasks(const step_arguments &step) {
    return step.slice_count / PREPARE_THREADS + 1;
}

LANEWISE method method_for(const struct coefficients &c, struct layout layout) {
    if (c.shifts_grad || c.pace.quiet_share != 0 || !(c.eps <= f32::finite::LARGEST_EPS) ||
        !f32::finite::can_weigh_squares(c.one_minus_beta2))
        return method::FULL;
    const bool branches = c.couples_decay || c.is_cautious || c.forgets_moment1 || layout.ema;
    return branches ? method::BRANCHING : method::PLAIN;
}

/* The faster methods have lost the old weights by the time that they come to the average. */
LANEWISE bool may_start_ema(const step_arguments &step, const task &of) {
    return of.layout.ema && of.buffers.count > 0 &&
           (step.control->starts_ema != 0 ||
            has_unstarted_end(of.buffers.of[EMA], of.buffers.count, of.layout));
}

LANEWISE void prepare_task(const step_arguments &step, int32_t index,
                           const struct decision &of_step) {
    const placement place = step.list.placements[index];
    struct slice slice = step.list.slices[place.slice];
    slice.grad = step.list.grads[place.slice];
    const struct device_tensor *tensor = &step.tensors[slice.slot];
    task *mine = &step.tasks[index];
    mine->buffers = {buffers_of_slice(tensor, &slice), slice.count};
    mine->first_cta = place.first_cta;
    mine->layout = with_grad_dtype(tensor->layout, slice.grad_dtype);
    struct decision decision = decide_for_tensor(step, slice.slot, of_step);
    decision.zero_grad = decision.zero_grad && !holds_grad(tensor);
    if (decision.skip_reasons) {
        mine->how = method::SKIPPED;
        mine->coefficients.zeroes_grad = decision.zero_grad;
        return;
    }
    const struct coefficients coefficients =
        next_coefficients(step, tensor, slice.advances, &decision);
    mine->coefficients = coefficients;
    mine->rule = f32::finite::rule_from(&coefficients);
    mine->how =
        may_start_ema(step, *mine) ? method::FULL : method_for(coefficients, tensor->layout);
}

LANEWISE int32_t find_task(const step_arguments &step, int32_t cta) {
    return owner_of_cta(cta, step.slice_count,
                        [&](int32_t index) { return step.list.placements[index].first_cta; });
}

/* Without the 1, ptxas spills to raise an occupancy that this short kernel does not need. */
static __global__ void __launch_bounds__(PREPARE_THREADS, 1)
    prepare_kernel(const __grid_constant__ step_arguments step) {
    vendor::let_next_kernel_start();
    const int64_t index = (int64_t)blockIdx.x * PREPARE_THREADS + threadIdx.x;
    if (const int64_t cta = index - (int64_t)ctas_for_tasks(step) * PREPARE_THREADS; cta >= 0) {
        if (cta < step.cta_count)
            step.task_of_cta[cta] = find_task(step, (int32_t)cta);
        return;
    }
    struct decision decision = decide(&step.settings, step.control->lr_multiplier, step.measurement,
                                      step.has_rows && step.control->bad_indices);
    if (find_bad_group(step.configs, step.checked_groups) >= 0)
        decision.skip_reasons |= OPTIM_SKIP_BAD_HYPERPARAMETER;
    if (index == 0)
        step.control->decision = decision;
    if (index == 0 && !step.tensor_scratch)
        step.control->newly_skipped = 0;
    if (index < step.slice_count)
        prepare_task(step, (int32_t)index, decision);
}

optim_status load_prepare_kernel() {
    return vendor::load(prepare_kernel);
}

optim_status launch_prepare(const step_arguments &step, void *stream) {
    /* The kernel cannot clear a count that its other threads may be adding to. */
    if (step.tensor_scratch)
        TRY(vendor::queue_zero(&step.control->newly_skipped, sizeof(unsigned), stream));
    const int32_t ctas = ctas_for_tasks(step) + (int32_t)divide_up(step.cta_count, PREPARE_THREADS);
    return vendor::launch(prepare_kernel, ctas, PREPARE_THREADS, step, stream);
}

} // namespace gpu
