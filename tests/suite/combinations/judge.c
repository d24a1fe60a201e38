#include "suite/combinations/judge.h"

#include <float.h>
#include <stdio.h>

#include "support/moments.h"
#include "support/numbers.h"
#include "support/reference.h"
#include "support/tensors.h"

enum { F16_BITS = 10, BF16_BITS = 7, SPLIT8_BITS = 15 };

/* No result of the rule has been through more roundings than this. */
enum { ROUNDINGS = 16 };

struct hearing {
    const int *of;
    struct settings settings;
    const struct image *before, *after;
    double arithmetic; /* the relative error that it may have */
    long double grad[ROOM];
    bool listed[ROWS];
    char *fault;
};

enum { FAULT_BYTES = 160 };

static void expect_within(const struct hearing *h, const char *what, int64_t i, double value,
                          long double wanted, long double bound) {
    if (!(fabsl(value - wanted) <= bound) && !*h->fault)
        snprintf(h->fault, FAULT_BYTES, "%s[%d] is %.17g, not within %Lg of %.17Lg", what, (int)i,
                 value, bound, wanted);
}

#define REQUIRE(h, condition) expect_within(h, #condition, 0, (condition), 1, 0)

/* -- The formats. */

/* The distance between neighbours with so many bits of fraction. */
static double spacing(double x, int bits) {
    return x == 0 ? 0 : ldexp(1, ilogb(x) - bits);
}

static double weight_spacing(optim_dtype dtype, double x) {
    if (width_of(dtype) != 2)
        return 0;
    return dtype == OPTIM_F16 ? spacing(fmax(fabs(x), 0x1p-14), F16_BITS) : spacing(x, BF16_BITS);
}

static double full_weight(const optim_tensor *tensor, const struct image *image, int64_t i) {
    const double shown = decode(tensor->dtype, image->weights, i);
    const uint16_t *bits = (const void *)image->weights;
    const double master = decode(OPTIM_F32, image->master, i);
    switch (tensor->master_format) {
    case OPTIM_MASTER_F32:
        return rounded_to(tensor->dtype, master) == shown ? master : shown;
    case OPTIM_MASTER_F32_STOCHASTIC:
        return fabs(master - shown) < spacing(master, BF16_BITS) ? master : shown;
    case OPTIM_MASTER_SPLIT16:
        return decode_split(bits[i], ((const int16_t *)image->master)[i]);
    case OPTIM_MASTER_SPLIT8:
        return decode_split(bits[i], ((const int8_t *)image->master)[i] * 256);
    default:
        return shown;
    }
}

static double weight_bound(const optim_tensor *tensor, double stored) {
    if (tensor->master_format == OPTIM_MASTER_NONE)
        return weight_spacing(tensor->dtype, stored) / 2;
    if (tensor->master_format == OPTIM_MASTER_STOCHASTIC)
        return spacing(stored, BF16_BITS);
    return tensor->master_format == OPTIM_MASTER_SPLIT8 ? spacing(stored, SPLIT8_BITS) : 0;
}

static struct stored moment(const optim_tensor *tensor, const struct image *image, enum part part,
                            int64_t i) {
    const void *const buffers[] = {image->moment1, image->moment2, image->moment2_max};
    const bool has_factor =
        part == M || (part == V && tensor->moment2_format != OPTIM_FORMAT_8BIT_AMSGRAD);
    const double factor =
        has_factor && image->factors[part - M] != 0 ? image->factors[part - M] : 1;
    const struct stored x = stored_moment(tensor, buffers, (int)(part - M), i);
    return (struct stored){x.value / factor, x.gap / factor};
}

/* Absent state is zeros in the image, which is what the reference takes for it. */
static struct reference stored_state(const optim_tensor *tensor, const struct image *image,
                                     int64_t i) {
    return (struct reference){full_weight(tensor, image, i), moment(tensor, image, M, i).value,
                              moment(tensor, image, V, i).value,
                              moment(tensor, image, VMAX, i).value};
}

/* -- The step. */

/* Merged and unscaled. Gives its norm. */
static long double gather_gradient(struct hearing *h) {
    const struct image *image = h->before;
    const int64_t width = h->settings.width;
    long double squares = 0;
    for (int64_t entry = 0; entry < ROWS; entry++) {
        const int64_t row = h->of[GRADIENT] == LISTED_ROWS ? image->indices[entry] : entry;
        h->listed[row] = true;
        for (int64_t j = 0; j < width; j++)
            h->grad[row * width + j] +=
                h->of[CALL] == LINEAR_CALL
                    ? (double)image->output_grads[entry] * (double)image->inputs[j]
                    : decode(h->settings.tensor.grad_dtype, image->grad, entry * width + j);
    }
    for (int64_t i = 0; i < ROWS * width; i++) {
        h->grad[i] *= (long double)h->settings.multiplier / image->loss_scale;
        squares += h->grad[i] * h->grad[i];
    }
    return sqrtl(squares);
}

static void judge_unchanged(const struct hearing *h, int64_t i) {
    const optim_tensor *tensor = &h->settings.tensor;
    const struct reference x = stored_state(tensor, h->before, i);
    const struct reference y = stored_state(tensor, h->after, i);
    expect_within(h, "unchanged", i, x.p == y.p && x.m == y.m && x.v == y.v && x.vmax == y.vmax, 1,
                  0);
}

/* The arithmetic's error is relative to the terms of each sum, since a sum may cancel. The weight
 * moves by the moments before they are rounded for storing. */
static void judge_update(const struct hearing *h, int64_t i, long double grad, int64_t t) {
    const optim_config *config = &h->settings.config;
    const optim_tensor *tensor = &h->settings.tensor;
    const struct image *after = h->after;
    const struct reference old = stored_state(tensor, h->before, i);
    const struct reference got = stored_state(tensor, after, i);
    struct reference x = old;
    const long double divisor_square =
        reference_step_as(tensor, &x, grad, config, h->settings.lr_scale, t);

    const long double g_size =
        fabsl(grad) + (config->decoupled_decay ? 0 : config->weight_decay * fabsl(old.p));
    const long double m_error = h->arithmetic * (fabsl(old.m) + g_size);
    const long double v_error = h->arithmetic * (old.v + (1 - config->beta2) * g_size * g_size);
    if (tensor->moment1_format != OPTIM_FORMAT_NONE)
        expect_within(h, "m", i, (double)got.m, x.m, m_error + moment(tensor, after, M, i).gap);
    expect_within(h, "v", i, (double)got.v, x.v, v_error + moment(tensor, after, V, i).gap);
    expect_within(h, "vmax", i, (double)got.vmax, x.vmax,
                  v_error + moment(tensor, after, VMAX, i).gap);

    struct reference per_m = {0, 1, divisor_square, divisor_square};
    reference_move(&per_m, config, h->settings.lr_scale, t);
    const long double root_error = x.v > 0 ? v_error / (2 * x.v) : 0;
    const long double p_error =
        h->arithmetic * fabsl(old.p) +
        fabsl(per_m.p) * (m_error + fabsl(x.m) * (root_error + h->arithmetic));
    expect_within(h, "p", i, (double)got.p, x.p, p_error + weight_bound(tensor, (double)got.p));
    expect_within(h, "the visible p", i, decode(tensor->dtype, after->weights, i), got.p,
                  weight_spacing(tensor->dtype, (double)got.p) /
                      (tensor->master_format == OPTIM_MASTER_F32_STOCHASTIC ? 1 : 2));
}

static void judge_ema(const struct hearing *h, int64_t i, bool moves) {
    const optim_tensor *tensor = &h->settings.tensor;
    const double ema = decode(part_dtype(tensor, E), h->before->ema, i);
    const double p = full_weight(tensor, h->after, i);
    expect_within(h, "ema", i, decode(part_dtype(tensor, E), h->after->ema, i),
                  moves ? ema + (1 - h->settings.config.ema_decay) * ((long double)p - ema) : ema,
                  moves * h->arithmetic * (fabs(ema) + fabs(p)));
}

static void judge_row(const struct hearing *h, int64_t row, bool skips, long double clip) {
    const optim_sparsity sparsity = h->settings.tensor.sparsity;
    const bool moves = !skips && (h->listed[row] || sparsity == OPTIM_SPARSE);
    const bool own_t = sparsity == OPTIM_SPARSE_LAZY_PER_ROW;
    REQUIRE(h, h->after->row_steps[row] == h->before->row_steps[row] + (own_t && moves));
    for (int64_t i = row * h->settings.width; i < (row + 1) * h->settings.width; i++) {
        if (moves)
            judge_update(h, i, h->grad[i] * clip,
                         1 + (own_t ? h->before->row_steps[row] : h->before->step));
        else
            judge_unchanged(h, i);
    }
}

static bool is_zero_from(const double *buffer, size_t first_byte) {
    static const char zeros[ROOM * sizeof *buffer];
    return memcmp((const char *)buffer + first_byte, zeros, sizeof zeros - first_byte) == 0;
}

static void judge_other_bytes(const struct hearing *h) {
    const optim_tensor *tensor = &h->settings.tensor;
    const struct image *after = h->after;
    const bool has_master = tensor->master_format != OPTIM_MASTER_NONE &&
                            tensor->master_format != OPTIM_MASTER_STOCHASTIC;
    const bool has_m = tensor->moment1_format != OPTIM_FORMAT_NONE;
    REQUIRE(h, is_zero_from(after->weights, part_bytes(tensor, P)));
    REQUIRE(h, is_zero_from(after->moment1, has_m ? part_bytes(tensor, M) : 0));
    REQUIRE(h, is_zero_from(after->moment2, part_bytes(tensor, V)));
    REQUIRE(h, is_zero_from(after->moment2_max, h->of[AMSGRAD] ? part_bytes(tensor, VMAX) : 0));
    REQUIRE(h, is_zero_from(after->master, has_master ? part_bytes(tensor, W) : 0));
    REQUIRE(h, is_zero_from(after->ema, part_bytes(tensor, E)));
    if (h->of[ZERO_GRAD] && h->of[CALL] != LINEAR_CALL)
        REQUIRE(h, is_zero_from(after->grad, 0));
    else
        REQUIRE(h, same_bytes(after->grad, h->before->grad, sizeof after->grad));
}

/* As docs/formats.md says that the library does. */
static void choose_formats(optim_tensor *tensor, bool amsgrad) {
    if (tensor->moment1_format == OPTIM_FORMAT_8BIT && tensor->sparsity >= OPTIM_SPARSE_LAZY)
        tensor->moment1_format = OPTIM_FORMAT_8BIT_LINEAR;
    if (amsgrad && code_bits(tensor->moment2_format))
        tensor->moment2_format = OPTIM_FORMAT_8BIT_AMSGRAD;
    else if (tensor->moment2_format == OPTIM_FORMAT_8BIT_AMSGRAD)
        tensor->moment2_format = OPTIM_FORMAT_8BIT;
}

const char *fault_in_step(const struct choice *choice, const struct image *before,
                          const struct image *after, const optim_report *report) {
    static char fault[FAULT_BYTES];
    struct hearing h = {choice->of, settings_of(choice), before, after, .fault = fault};
    optim_tensor *tensor = &h.settings.tensor;
    *fault = '\0';
    h.arithmetic = ROUNDINGS * (tensor->dtype == OPTIM_F64 ? DBL_EPSILON : FLT_EPSILON) / 2;
    if (h.of[STATE] == LIBRARYS_STATE)
        choose_formats(tensor, h.of[AMSGRAD]);

    const long double norm = gather_gradient(&h);
    long double clip = h.of[CLIP] ? fminl(1, h.settings.max_grad_norm / (norm + 1e-6L)) : 1;
    if (h.of[TENSOR_CLIP])
        clip = fminl(clip, h.settings.config.max_tensor_norm / norm);
    const bool overflows = !isfinite(norm), skips = overflows || before->skip;
    const bool skips_alone =
        overflows && !h.of[CLIP] && !h.of[CHECK_FINITE] && !h.of[MANAGED_SCALE];
    for (int64_t row = 0; row < ROWS; row++)
        judge_row(&h, row, skips, clip);
    for (int64_t i = 0; i < tensor->count; i++)
        judge_ema(&h, i, h.of[AVERAGE] && (!skips || skips_alone));
    REQUIRE(&h, after->step == before->step + !skips);
    judge_other_bytes(&h);

    if (h.of[CALL] >= FUSED_CALL) {
        REQUIRE(&h, report->skipped == (skips && !skips_alone));
        expect_within(&h, "the next loss scale", 0, report->loss_scale,
                      before->loss_scale / (h.of[MANAGED_SCALE] && overflows ? 2.0L : 1), 0);
    }
    if (h.of[CLIP] && !overflows)
        expect_within(&h, "the norm", 0, report->grad_norm, norm, h.arithmetic * norm);
    return *fault ? fault : NULL;
}
