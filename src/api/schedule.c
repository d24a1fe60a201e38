/* Warm-up and decay, as a multiplier of the learning rates. It involves no optimizer. */
#include <inttypes.h>

#include "api/arguments.h"
#include "base/check.h"
#include "fused/fp_mode.h"

/* For x in [0, pi / 2], by its series: `sin` differs from one platform to the next, and ranks must
 * agree on every bit. */
static double sine(double x) {
    double sum = 1;
    for (int power = 23; power > 1; power -= 2)
        sum = 1 - sum * x * x / (power * (power - 1));
    return x * sum;
}

/* Not inlined, so that none of its arithmetic moves across a change of mode. */
static __attribute__((noinline)) double multiplier_at(const optim_schedule *schedule,
                                                      int64_t step) {
    const double half_pi = 0x1.921fb54442d18p0, last = schedule->final_multiplier;
    if (step < schedule->warmup_steps)
        return (double)(step + 1) / (double)schedule->warmup_steps;
    if (schedule->decay == OPTIM_LR_CONSTANT)
        return 1;
    if (step >= schedule->total_steps)
        return last;
    if (step == schedule->warmup_steps)
        return 1;
    double left = (double)(schedule->total_steps - step) /
                  (double)(schedule->total_steps - schedule->warmup_steps);
    if (schedule->decay == OPTIM_LR_COSINE)
        left = sine(half_pi * left) * sine(half_pi * left);
    return last + (1 - last) * left;
}

static optim_status check_decay(const optim_schedule *schedule) {
    if (schedule->total_steps < schedule->warmup_steps || schedule->total_steps < 1)
        return FAIL(
            OPTIM_ERROR_INVALID,
            "total_steps is %" PRId64
            ", but must be at least 1 and at least warmup_steps, unless the decay is constant",
            schedule->total_steps);
    if (!(schedule->final_multiplier >= 0 && schedule->final_multiplier <= 1))
        return FAIL(OPTIM_ERROR_INVALID, "final_multiplier is %g, but must be from 0 to 1",
                    schedule->final_multiplier);
    return OPTIM_OK;
}

optim_status optim_schedule_at(const optim_schedule *schedule, int64_t step, double *multiplier) {
    TRY(CHECK_SIZE(optim_schedule, schedule));
    REQUIRE(multiplier);
    TRY(check_enum("decay", "optim_lr_decay", (int)schedule->decay, OPTIM_LR_CONSTANT));
    TRY(check_count("warmup_steps", schedule->warmup_steps, INT64_MAX));
    TRY(check_count("step", step, INT64_MAX));
    if (schedule->decay != OPTIM_LR_CONSTANT)
        TRY(check_decay(schedule));
    const fp_mode callers_mode = fp_mode_enter(false);
    *multiplier = multiplier_at(schedule, step);
    fp_mode_restore(&callers_mode);
    return OPTIM_OK;
}
