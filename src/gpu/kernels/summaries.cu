/* The kernels with which ranks check each other at the start of a call, and tell their host. */
#include "fused/coefficients.h"
#include "gpu/host/sharding.cuh"

namespace gpu {

constexpr int SLOTS_AT_ONCE = 896;

struct summary_arguments {
    step_arguments step;
    struct summary own;
    struct summary *summaries;
    int32_t rank, ranks;
    bool has_work;
    int32_t first_item, slot_count; /* the first launch starts the summary, and others add to it */
    int32_t slots[SLOTS_AT_ONCE];
};

LANEWISE uint64_t mixed_with(uint64_t digest, double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return mixed(digest, bits);
}

/* With the flags, since a graph's replay takes those as they then are. */
LANEWISE uint64_t digest_tensor(const step_arguments &step, int32_t item, int32_t slot) {
    const struct device_tensor *tensor = &step.tensors[slot];
    const optim_config *config = &step.configs[tensor->group];
    const struct scheduled now = scheduled_now(config);
    uint64_t digest = mixed(mixed((uint64_t)item, (uint64_t)*tensor->step), config->seed);
    digest = mixed(digest, config->decoupled_decay + 2U * config->maximize +
                               4U * config->eps_before_correction +
                               8U * config->no_bias_correction + 16U * config->cautious_decay);
    digest = mixed_with(mixed_with(mixed_with(digest, now.lr), now.beta1), now.beta2);
    digest = mixed_with(mixed_with(digest, config->eps), config->weight_decay);
    return scrambled(mixed_with(mixed_with(digest, config->ema_decay), tensor->lr_scale));
}

LANEWISE uint64_t digest_inputs(const step_arguments &step) {
    const struct step_settings &settings = step.settings;
    uint64_t digest = mixed_with(mixed_with(0, settings.max_grad_norm), loss_scale_of(&settings));
    digest = mixed_with(digest, settings.grad_multiplier ? *settings.grad_multiplier : 1);
    digest = mixed_with(digest, step.control->lr_multiplier);
    if (const optim_measurement *given = step.measurement) {
        digest = mixed_with(mixed_with(digest, given->squares), given->large_squares);
        digest = mixed_with(mixed_with(digest, given->small_squares), given->overflows);
        digest = mixed_with(digest, given->bad_indices);
    }
    return scrambled(digest);
}

LANEWISE uint32_t reasons_to_skip(const step_arguments &step) {
    uint32_t reasons = 0;
    if (step.settings.skip && *step.settings.skip != 0)
        reasons |= OPTIM_SKIP_REQUESTED;
    if (step.has_rows && step.control->bad_indices)
        reasons |= OPTIM_SKIP_BAD_INDEX;
    if (find_bad_group(step.configs, step.checked_groups) >= 0)
        reasons |= OPTIM_SKIP_BAD_HYPERPARAMETER;
    return reasons;
}

LANEWISE void start_summary(const summary_arguments &arguments) {
    for (int32_t rank = (int32_t)threadIdx.x; rank < arguments.ranks; rank += CTA_THREADS) {
        struct summary entry = {};
        if (rank == arguments.rank)
            entry = arguments.own;
        if (rank == arguments.rank && arguments.has_work) {
            entry.values = digest_inputs(arguments.step);
            entry.skip_reasons = reasons_to_skip(arguments.step);
        }
        arguments.summaries[rank] = entry;
    }
}

static __global__ void __launch_bounds__(CTA_THREADS)
    summary_kernel(const __grid_constant__ summary_arguments arguments) {
    if (arguments.first_item == 0)
        start_summary(arguments);
    __syncthreads();
    unsigned long long sum = 0;
    for (int32_t i = (int32_t)threadIdx.x; i < arguments.slot_count; i += CTA_THREADS)
        sum += digest_tensor(arguments.step, arguments.first_item + i, arguments.slots[i]);
    if (sum != 0)
        atomicAdd(
            reinterpret_cast<unsigned long long *>(&arguments.summaries[arguments.rank].values),
            sum);
}

struct verdict_arguments {
    const struct summary *summaries;
    int32_t rank, ranks;
    struct verdict *verdict;
    volatile int64_t *alarm;
};

static __global__ void verdict_kernel(const __grid_constant__ verdict_arguments arguments) {
    const struct summary own = arguments.summaries[arguments.rank];
    struct verdict verdict = {{}, 0, -1};
    int32_t stray = -1;
    for (int32_t rank = arguments.ranks - 1; rank >= 0; rank--) {
        const struct summary other = arguments.summaries[rank];
        verdict.skip_reasons |= other.skip_reasons;
        if (other.wait_mode == DOES_NOT_WAIT)
            verdict.first_running_ahead = rank;
        if (other.wait_mode != own.wait_mode || other.signature != own.signature)
            stray = rank;
        if (stray >= 0 || other.values != own.values)
            verdict.skip_reasons |= OPTIM_SKIP_RANKS_DISAGREE;
    }
    verdict.found.bad_indices = verdict.skip_reasons & OPTIM_SKIP_BAD_INDEX ? 1 : 0;
    *arguments.verdict = verdict;
    if (own.wait_mode == DOES_NOT_WAIT && stray >= 0)
        *arguments.alarm = stray + 1;
}

struct tick_arguments {
    int64_t *on_device;
    volatile int64_t *on_host;
};

static __global__ void tick_kernel(const __grid_constant__ tick_arguments arguments) {
    *arguments.on_host = ++*arguments.on_device;
}

optim_status load_summary_kernels() {
    TRY(vendor::load(summary_kernel));
    TRY(vendor::load(verdict_kernel));
    return vendor::load(tick_kernel);
}

optim_status queue_summary(const struct device *device, const step_arguments &step,
                           const struct work_list *work, struct summary own,
                           struct summary *summaries, int32_t rank, int32_t ranks) {
    summary_arguments arguments = {step, own, summaries, rank, ranks, work != nullptr, 0, 0, {}};
    const int32_t items = work ? items_in(work) : 0;
    do {
        arguments.slot_count = (int32_t)lesser(items - arguments.first_item, SLOTS_AT_ONCE);
        for (int32_t i = 0; i < arguments.slot_count; i++)
            arguments.slots[i] = slot_of_item(work, arguments.first_item + i);
        TRY(launch_on(device, summary_kernel, 1, CTA_THREADS, arguments));
        arguments.first_item += arguments.slot_count;
    } while (arguments.first_item < items);
    return OPTIM_OK;
}

optim_status queue_verdict(const struct device *device, const struct summary *summaries,
                           int32_t rank, int32_t ranks, struct verdict *verdict, int64_t *alarm) {
    return launch_on(device, verdict_kernel, 1, 1,
                     verdict_arguments{summaries, rank, ranks, verdict, alarm});
}

optim_status queue_tick(const struct device *device, int64_t *on_device, int64_t *on_host) {
    return launch_on(device, tick_kernel, 1, 1, tick_arguments{on_device, on_host});
}

} // namespace gpu
