/* When the average of the weights starts, and how a lazy table's rows catch up with it.
 *
 * An element whose bits are all zero has not started, and stands for its weight. An average that
 * really is zero is stored as -0.
 *
 * While a row is not listed its weights are constant, so all the steps that it misses come to one
 * move, by the product of their decays. A table's clock holds that product for the whole run, and a
 * row's stamp is the clock that the row has caught up with. */
#ifndef FUSED_EMA_H
#define FUSED_EMA_H

#include "fused/tensor.h"

SHARED bool has_stamps(const struct device_tensor *tensor) {
    return tensor->ema_clock != NULL;
}

/* Without stamps, a step must visit a lazy table's other rows for their averages alone. */
SHARED bool visits_all_rows(const struct device_tensor *tensor) {
    return !is_lazy(tensor) || (tensor->layout.ema && !has_stamps(tensor));
}

/* A clock of n + f, with n whole, stands for 1 / product = (1 + f) * 2^n. So it starts as 0, never
 * overflows, and needs no `log` or `exp`, which differ from one platform to the next. */
SHARED double mantissa_of(double clock) {
    return 1 + (clock - floor(clock));
}

SHARED double next_clock(double clock, double decay) {
    const double negligible = 0x1p-64;
    int exponent = 0;
    const double half =
        frexp(mantissa_of(clock) / (decay < negligible ? negligible : decay), &exponent);
    return floor(clock) + (exponent - 1) + (2 * half - 1);
}

/* The part of the way to its weights that a row's average has missed. Total, because device memory
 * cannot be checked without a wait. */
SHARED double share_since(double stamp, double clock) {
    if (!(stamp < clock))
        return 0;
    const double halvings = floor(clock) - floor(stamp);
    return halvings < 64 ? 1 - ldexp(mantissa_of(stamp) / mantissa_of(clock), -(int)halvings) : 1;
}

/* For a row that this step will update. The clock follows when the step ends. */
SHARED double stamp_after_step(const struct device_tensor *tensor, const optim_config *configs) {
    return next_clock(*tensor->ema_clock, configs[tensor->group].ema_decay);
}

SHARED bool has_started(const char *ema, int64_t i, struct layout layout) {
    typedef uint32_t __attribute__((may_alias)) word;
    const word *words = (const word *)(const void *)ema;
    return (layout.weights == OPTIM_F64 ? words[2 * i] | words[2 * i + 1] : words[i]) != 0;
}

/* Looking at both ends finds elements that have been zeroed together, or appended, at almost no
 * cost. The control block's `starts_ema` tells of any others. */
SHARED bool has_unstarted_end(const char *ema, int64_t count, struct layout layout) {
    return !has_started(ema, 0, layout) || !has_started(ema, count - 1, layout);
}

#endif
