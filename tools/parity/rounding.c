#include "rounding.h"

#include <float.h>
#include <string.h>

#include "distance.h"
#include "program.h"

/* The most by which f32 rounds a number just under 1. */
#define F32_ERROR_BELOW_1 0x1p-25

static double finite_norm(const double *values, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += isfinite(values[i]) ? values[i] * values[i] : 0;
    return sqrt(sum);
}

struct rounding start_rounding(const struct run *in_f64) {
    struct rounding rounding = {.weights = allocate(in_f64->tensor.count, sizeof(double))};
    read_result(in_f64, OF_WEIGHTS, rounding.weights);
    rounding.sizes[OF_WEIGHTS] = finite_norm(rounding.weights, in_f64->tensor.count);
    return rounding;
}

/* A moment forgets its errors, as it does its values. The root leaves room for those of beta. */
static double share_kept(enum result result, const optim_config *config) {
    if (result == OF_MOMENT1)
        return sqrt(config->beta1);
    return result == OF_MOMENT2 ? sqrt(config->beta2) : 1;
}

void follow_update(struct rounding *rounding, const struct run *in_f64, const optim_config *config,
                   double *scratch) {
    const int64_t count = in_f64->tensor.count;
    for (int k = RESULTS - 1; k >= OF_WEIGHTS; k--)
        if (read_result(in_f64, (enum result)k, scratch))
            rounding->sizes[k] = fmax(rounding->sizes[k] * share_kept((enum result)k, config),
                                      finite_norm(scratch, count));
    for (int64_t i = 0; i < count; i++)
        rounding->weights[i] -= scratch[i];
    const double moved = finite_norm(rounding->weights, count);
    const double kept = config->decoupled_decay ? 1 - config->lr * config->weight_decay : 1;
    memcpy(rounding->weights, scratch, (size_t)count * sizeof *scratch);
    rounding->updates++;
    rounding->path += moved;
    rounding->of_beta1 = fmax(rounding->of_beta1, F32_ERROR_BELOW_1 / (1 - config->beta1));
    rounding->of_beta2 = fmax(rounding->of_beta2, F32_ERROR_BELOW_1 / (1 - config->beta2));
    rounding->of_weights += (rounding->of_beta1 + rounding->of_beta2 / 2) * moved +
                            fabs(kept - (double)(float)kept) * rounding->sizes[OF_WEIGHTS];
}

static double precision_of(int dtype) {
    if (dtype == OPTIM_BF16)
        return 0x1p-8;
    return dtype == OPTIM_F16 ? 0x1p-11 : 0x1p-24;
}

static double precision_of_weights(const optim_tensor *formats) {
    if (formats->master_format == OPTIM_MASTER_NONE ||
        formats->master_format == OPTIM_MASTER_STOCHASTIC)
        return precision_of((int)formats->dtype);
    return formats->master_format == OPTIM_MASTER_SPLIT8 ? 0x1p-16 : precision_of(OPTIM_F32);
}

/* 0 for a format that adds no rounding. */
static double precision_of_moments(const optim_tensor *formats) {
    if (formats->moment1_format == OPTIM_FORMAT_8BIT ||
        formats->moment2_format == OPTIM_FORMAT_8BIT)
        return 0x1p-5;
    const bool has_bf16 = formats->moment1_format == OPTIM_FORMAT_BF16 ||
                          formats->moment2_format == OPTIM_FORMAT_BF16;
    return has_bf16 ? precision_of(OPTIM_BF16) : 0;
}

double allowance_for(const struct rounding *rounding, const struct traced *tensor,
                     enum result result) {
    const bool is_of_weights = result == OF_WEIGHTS || result == OF_EMA;
    const double of_moments = precision_of_moments(&tensor->formats);
    const double precision =
        fmax(precision_of(tensor->results[result]->dtype),
             is_of_weights ? precision_of_weights(&tensor->formats) : of_moments);
    /* Roundings add up as a random walk does, which varies most in a small tensor. */
    const double walk = precision * sqrt((double)rounding->updates) * rounding->sizes[result] *
                        (1 + 2 / sqrt((double)tensor->count));
    const double underflow = (double)FLT_MIN * sqrt((double)tensor->count);
    if (is_of_weights)
        return walk + rounding->of_weights + of_moments * rounding->path;
    return walk + underflow +
           rounding->sizes[result] *
               (result == OF_MOMENT1 ? rounding->of_beta1 : rounding->of_beta2);
}
