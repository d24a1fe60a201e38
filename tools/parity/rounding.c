#include "rounding.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "fused/formats/table.h"
#include "program.h"

/* A buffer is rounded twice in a step, as in p * keep - update, and there are two runs. */
#define ROUNDINGS 4

/* For all that happens to a gradient or to an update: scaling, clipping, a root, a division. */
#define OPERATIONS 16

/* The largest share of a weight that coupled decay may take in a step, and not make it swing. */
#define MOST_DAMPING 0.1

static struct grain grain_of(int dtype) {
    if (dtype == OPTIM_F64) /* with room for powers of beta that are running products */
        return (struct grain){.relative = 0x1p-48, .absolute = DBL_MIN};
    if (dtype == OPTIM_F16)
        return (struct grain){.relative = 0x1p-11, .absolute = 0x1p-25};
    return (struct grain){.relative = dtype == OPTIM_BF16 ? 0x1p-8 : 0x1p-24,
                          .absolute = (double)FLT_MIN};
}

/* liboptim's own formats round once in a step, so a stochastic one costs no more than two
 * roundings to nearest. */
static struct grain grain_of_weights(const optim_tensor *formats) {
    if (formats->master_format == OPTIM_MASTER_NONE ||
        formats->master_format == OPTIM_MASTER_STOCHASTIC)
        return grain_of((int)formats->dtype);
    if (formats->master_format == OPTIM_MASTER_SPLIT8)
        return (struct grain){.relative = 0x1p-16, .absolute = (double)FLT_MIN};
    return grain_of(OPTIM_F32);
}

static optim_format format_of(const struct traced *tensor, enum result moment) {
    return moment == OF_MOMENT1 ? tensor->formats.moment1_format : tensor->formats.moment2_format;
}

/* It covers each coding that the moment has had, in this release or an earlier one. */
static struct grain grain_of_moment(const struct traced *tensor, enum result moment) {
    const optim_format format = format_of(tensor, moment);
    struct grain grain = grain_of(format == OPTIM_FORMAT_BF16 ? OPTIM_BF16 : OPTIM_F32);
    if (!is_one_of((int)format, BLOCK_FORMATS))
        return grain;
    const bool is_4bit = format == OPTIM_FORMAT_4BIT;
    if (moment == OF_MOMENT1) {
        grain.relative = 0x1p-4;
        grain.of_block = 0x1p-15;
        grain.of_roots = is_4bit ? 1.0 / 7 : tensor->has_linear_moment1 ? 0x1p-6 : 0;
    } else if (moment == OF_MOMENT2) {
        grain.relative = is_4bit ? 0x1p-1 : 0x1p-4;
        grain.of_block = is_4bit ? 0x1p-9 : 0x1p-31;
        grain.of_maximum = tensor->has_8bit_maximum ? 0x1p-8 : 0;
    } else {
        grain.relative = 0x1p-3;
    }
    return grain;
}

static struct grain grain_in_run(const struct traced *tensor, enum result result) {
    struct grain grain = grain_of(OPTIM_F32);
    if (result != OF_EMA)
        grain = result == OF_WEIGHTS ? grain_of_weights(&tensor->formats)
                                     : grain_of_moment(tensor, result);
    const struct entry *recorded = tensor->results[AS_RECORDED][result];
    if (recorded && grain_of(recorded->dtype).relative > grain.relative) {
        grain.relative = grain_of(recorded->dtype).relative;
        grain.absolute = grain_of(recorded->dtype).absolute;
    }
    return grain;
}

static bool is_compact(const struct traced *tensor, enum result moment) {
    return is_one_of((int)format_of(tensor, moment), NOISY_FORMATS);
}

bool rounds_by_the_same_chance(const struct traced *tensor, enum result result) {
    const bool has_blocks = is_one_of((int)format_of(tensor, OF_MOMENT1), BLOCK_FORMATS) ||
                            is_one_of((int)format_of(tensor, OF_MOMENT2), BLOCK_FORMATS);
    /* Other factors put the values on another grid, which may suit all of them better. */
    const bool lacks_factors = tensor->first_values[OF_MOMENT2] && !tensor->first_factors &&
                               tensor->formats.sparsity < OPTIM_SPARSE_LAZY;
    if (tensor->was_coded_otherwise || (has_blocks && lacks_factors))
        return false;
    if (result != OF_WEIGHTS && result != OF_EMA)
        return is_compact(tensor, result);
    return tensor->formats.master_format == OPTIM_MASTER_STOCHASTIC ||
           tensor->formats.master_format == OPTIM_MASTER_SPLIT8 || is_compact(tensor, OF_MOMENT1) ||
           is_compact(tensor, OF_MOMENT2);
}

/* What storing element i of a buffer costs both runs. */
static double cost_of_storing(struct grain grain, const struct values *all, enum result result,
                              int64_t i, int64_t count) {
    const double *values = all->of[result], *v = all->of[OF_MOMENT2];
    double largest = 0, most_roots = 0;
    const int64_t first = i - i % OPTIM_BLOCK_ELEMENTS;
    for (int64_t j = first; grain.of_block > 0 && j < first + OPTIM_BLOCK_ELEMENTS && j < count;
         j++) {
        largest = isfinite(values[j]) ? fmax(largest, fabs(values[j])) : largest;
        const double roots = grain.of_roots > 0 ? fabs(values[j]) / sqrt(v[j]) : 0;
        most_roots = isfinite(roots) ? fmax(most_roots, roots) : most_roots;
    }
    double cost = grain.relative * fabs(values[i]) + grain.absolute + grain.of_block * largest;
    if (grain.of_roots > 0)
        cost += grain.of_roots * most_roots * sqrt(v[i]);
    if (grain.of_maximum > 0)
        cost += grain.of_maximum * all->of[OF_MAXIMUM][i];
    return ROUNDINGS * cost;
}

struct rounding start_rounding(const struct traced *tensor, enum precision precision,
                               const struct values *start) {
    const bool is_f64 = precision == IN_F64;
    struct rounding rounding = {.arithmetic = grain_of(is_f64 ? OPTIM_F64 : OPTIM_F32).relative,
                                .of_a_constant = is_f64 ? 0x1p-52 : 0x1p-24};
    /* A framework that keeps its moments in 16 bits does each operation in them. */
    const struct entry *moment2 = tensor->results[AS_RECORDED][OF_MOMENT2];
    if (!is_f64 && moment2 && moment2->dtype != OPTIM_F32 && !is_compact(tensor, OF_MOMENT2))
        rounding.arithmetic = grain_of(moment2->dtype).relative / 2;
    rounding.fed_to_m = allocate(tensor->count, sizeof(double));
    rounding.fed_to_v = allocate(tensor->count, sizeof(double));
    for (int k = 0; k < RESULTS; k++) {
        rounding.grains[k] = is_f64 ? grain_of(OPTIM_F64) : grain_in_run(tensor, (enum result)k);
        rounding.allowances[k] = allocate(tensor->count, sizeof(double));
        for (int64_t i = 0; i < tensor->count; i++)
            rounding.allowances[k][i] =
                cost_of_storing(rounding.grains[k], start, (enum result)k, i, tensor->count) / 2;
    }
    return rounding;
}

void end_rounding(struct rounding *rounding) {
    for (int k = 0; k < RESULTS; k++)
        free(rounding->allowances[k]);
    free(rounding->fed_to_m);
    free(rounding->fed_to_v);
}

/* A row that is listed again is summed, and the terms may cancel. For each element, this is the
 * sum of the sizes that its partial sums may have. The caller frees it. */
static double *partial_sums_of(const struct traced_step *step, const optim_tensor *tensor) {
    const struct traced_gradient *gradient = &step->gradient;
    double *sums = allocate(2 * tensor->count, sizeof *sums), *sizes = sums + tensor->count;
    for (int64_t listed = 0; gradient->rows && !step->is_idle && listed < gradient->count;
         listed++) {
        const int64_t width = tensor->row_width;
        const int64_t i = gradient->rows[listed / width] * width + listed % width;
        sizes[i] += fabs(gradient->values[listed] / (double)step->loss_scale);
        sums[i] += sizes[i];
    }
    return sums;
}

/* An update is size * m / (sqrt(v) + eps). */
struct coefficients {
    double size, eps;
    double of_corrections; /* the relative error of `size`, from that of the betas */
};

static struct coefficients coefficients_at(const struct rounding *rounding,
                                           const optim_config *config, double t) {
    if (config->no_bias_correction)
        return (struct coefficients){config->lr, config->eps, 0};
    const double root2 = sqrt(1 - pow(config->beta2, t));
    return (struct coefficients){config->lr * root2 / (1 - pow(config->beta1, t)),
                                 config->eps * (config->eps_before_correction ? 1 : root2),
                                 rounding->of_a_constant *
                                     (t * pow(config->beta1, t - 1) / (1 - pow(config->beta1, t)) +
                                      t * pow(config->beta2, t - 1) / (root2 * root2))};
}

static struct coefficients coefficients_of(const struct rounding *rounding, const struct run *run,
                                           const optim_config *config) {
    if (run->tensor.sparsity != OPTIM_SPARSE_LAZY_PER_ROW)
        return coefficients_at(rounding, config, fmax((double)step_count_of(run), 1));
    /* A row's own count may be anything, and the first update's are the worst. */
    struct coefficients worst = coefficients_at(rounding, config, 1);
    worst.size = fmax(worst.size, config->lr);
    return worst;
}

/* One step of a tensor. */
struct update {
    const optim_config *config;
    struct coefficients coefficients;
    const struct values *before, *after;
    const double *partial_sums;
    int64_t count;
};

/* By the larger of the two values, since the new one may be what is left of a subtraction. */
static double cost_in(const struct rounding *rounding, const struct update *update,
                      enum result result, int64_t i) {
    const struct grain grain = rounding->grains[result];
    return fmax(cost_of_storing(grain, update->before, result, i, update->count),
                cost_of_storing(grain, update->after, result, i, update->count));
}

static double coupled_decay_of(const optim_config *config) {
    return config->decoupled_decay ? 0 : config->weight_decay;
}

static void follow_moments(struct rounding *rounding, const struct update *update, int64_t i) {
    const double beta1 = update->config->beta1, beta2 = update->config->beta2;
    double *const *of = rounding->allowances;
    const double m = update->before->of[OF_MOMENT1][i], v = update->before->of[OF_MOMENT2][i];
    const double g = fabs(update->after->of[OF_MOMENT1][i] - beta1 * m) / (1 - beta1);
    const double decay = coupled_decay_of(update->config);
    const double terms = g + decay * fabs(update->before->of[OF_WEIGHTS][i]);
    const double fed = decay > 0 ? decay * of[OF_WEIGHTS][i] : 0;
    const double of_g =
        fed + rounding->arithmetic * (OPERATIONS * terms + 2 * update->partial_sums[i]);
    of[OF_MOMENT1][i] = beta1 * of[OF_MOMENT1][i] + (1 - beta1) * of_g +
                        rounding->of_a_constant * (g + fabs(m)) +
                        cost_in(rounding, update, OF_MOMENT1, i);
    of[OF_MOMENT2][i] = beta2 * of[OF_MOMENT2][i] + (1 - beta2) * of_g * (2 * g + of_g) +
                        rounding->of_a_constant * (g * g + v) +
                        cost_in(rounding, update, OF_MOMENT2, i);
    /* The maximum's own rounding does not add up. */
    of[OF_MAXIMUM][i] =
        fmax(of[OF_MAXIMUM][i], fmax(of[OF_MOMENT2][i], cost_in(rounding, update, OF_MAXIMUM, i)));
    rounding->fed_to_m[i] = beta1 * rounding->fed_to_m[i] + (1 - beta1) * fed;
    rounding->fed_to_v[i] = beta2 * rounding->fed_to_v[i] + (1 - beta2) * fed * (2 * g + fed);
}

/* The error of the step that the moments make. */
static double error_of_update(const struct rounding *rounding, const struct update *update,
                              int64_t i) {
    const struct coefficients *c = &update->coefficients;
    const enum result second = update->config->amsgrad ? OF_MAXIMUM : OF_MOMENT2;
    const double m = fabs(update->after->of[OF_MOMENT1][i]),
                 root = sqrt(update->after->of[second][i]);
    const double gain = c->size / (root + c->eps);
    double of_m = rounding->allowances[OF_MOMENT1][i], of_v = rounding->allowances[second][i];
    /* Coupled decay damps a weight's error, unless it is so strong that the weight swings round
     * zero. Then each swing magnifies it, and any two programs drift apart. */
    if (gain * coupled_decay_of(update->config) < MOST_DAMPING) {
        of_m = fmax(of_m - rounding->fed_to_m[i], 0);
        of_v = fmax(of_v - rounding->fed_to_v[i], 0);
    }
    const double of_root = fmin(of_v / root, sqrt(of_v));
    /* In f16, v may underflow altogether, which leaves eps alone to divide by. */
    const bool may_underflow = rounding->grains[OF_MOMENT2].absolute > (double)FLT_MIN;
    const double divisor = (may_underflow ? fmax(root - of_root, 0) : root) + c->eps;
    const double relative =
        of_root / divisor + c->of_corrections + OPERATIONS * rounding->arithmetic;
    return gain * (of_m + (m + of_m) * relative);
}

static void follow_weight(struct rounding *rounding, const struct update *update, int64_t i) {
    const optim_config *config = update->config;
    double *const *of = rounding->allowances;
    const double p = fabs(update->before->of[OF_WEIGHTS][i]);
    const double decay = config->decoupled_decay ? config->lr * config->weight_decay : 0;
    const bool may_decay_in_one_run =
        config->cautious_decay &&
        (fabs(update->after->of[OF_MOMENT1][i]) <= of[OF_MOMENT1][i] || p <= of[OF_WEIGHTS][i]);
    const double of_decay = may_decay_in_one_run ? decay : fmin(decay, rounding->of_a_constant);
    of[OF_WEIGHTS][i] += error_of_update(rounding, update, i) + of_decay * p +
                         cost_in(rounding, update, OF_WEIGHTS, i);
}

static bool has_changed(const struct update *update, enum result result, int64_t i) {
    return update->before->of[result][i] != update->after->of[result][i];
}

void follow_step(struct rounding *rounding, const struct run *in_f64,
                 const struct traced_step *step, const struct values *before,
                 const struct values *after) {
    double *const *of = rounding->allowances;
    double *partial_sums = partial_sums_of(step, &in_f64->tensor);
    const struct update update = {&step->config, coefficients_of(rounding, in_f64, &step->config),
                                  before,        after,
                                  partial_sums,  in_f64->tensor.count};
    for (int64_t i = 0; i < update.count; i++) {
        /* A skipped step and a lazy row that is not listed cost nothing. */
        if (has_changed(&update, OF_WEIGHTS, i) || has_changed(&update, OF_MOMENT1, i) ||
            has_changed(&update, OF_MOMENT2, i) || partial_sums[i] > 0) {
            follow_moments(rounding, &update, i);
            follow_weight(rounding, &update, i);
        }
        if (step->config.ema_decay > 0)
            of[OF_EMA][i] =
                fmax(of[OF_EMA][i], of[OF_WEIGHTS][i]) + cost_in(rounding, &update, OF_EMA, i) +
                rounding->of_a_constant * fabs(after->of[OF_WEIGHTS][i] - before->of[OF_EMA][i]);
    }
    free(partial_sums);
}
