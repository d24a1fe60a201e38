/* Trials that between them run every kernel of a GPU. */
#include "checks.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "fused/variants.h"
#include "trial.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

enum { FAILURES_SHOWN = 8, STEPS = 3 };

struct check {
    optim_context *context, *portable;
    const char *label;
    bool is_quick;
    int trials, failures;
};

static void note(struct check *check, const char *name, const char *detail, const char *fault) {
    check->trials++;
    if (fault && check->failures++ < FAILURES_SHOWN)
        printf("%-18s FAILED: %s%s: %s\n", check->label, name, detail, fault);
}

static void compare(struct check *check, const struct trial *trial, const char *detail) {
    struct arena actual = {0}, wanted = {0};
    const char *fault = run_trial(trial, check->context, &actual);
    fault = fault ? fault : run_trial(trial, check->portable, &wanted);
    note(check, trial->name, detail, fault ? fault : first_difference(&actual, &wanted));
    close_arena(&actual);
    close_arena(&wanted);
}

static struct layout plain_layout(int dtype) {
    return uniform_layout(dtype, OPTIM_MASTER_NONE, OPTIM_FORMAT_FULL, false);
}

static struct trial trial_named(const char *name) {
    struct trial trial = {name, OPTIM_ADAMW_DEFAULTS, .values = ORDINARY, .steps = STEPS};
    trial.config.lr = 0.1;
    trial.config.weight_decay = 0.5;
    return trial;
}

/* -- A known answer, since the portable code shares its rule with the others. */

static void make_ramps(const struct trial *trial, const optim_tensor *tensor) {
    (void)trial;
    for (int64_t i = 0; i < tensor->count; i++) {
        ((float *)tensor->data)[i] = (float)i / (float)tensor->count;
        ((float *)tensor->grad)[i] = (i % 2 ? 0.37F : -0.37F) * (float)(i + 1);
    }
}

/* Under a constant gradient, Adam moves each weight by lr a step, whatever the gradient's size. */
static void check_known_answer(struct check *check) {
    enum { COUNT = 1003 };
    char text[96];
    struct arena arena = {0};
    struct trial trial = trial_named("a constant gradient");
    trial.tensors[0] = (struct trial_tensor){plain_layout(OPTIM_F32), .count = COUNT};
    trial.adjust = make_ramps;
    const char *fault = run_trial(&trial, check->context, &arena);
    for (int i = 0; i < COUNT && !fault; i++) {
        const double actual = (double)((float *)(arena.on_host + arena.buffers[0].first))[i];
        const double lr = trial.config.lr;
        double known = (double)i / (double)COUNT;
        for (int step = 0; step < STEPS; step++)
            known = known * (1 - lr * trial.config.weight_decay) - (i % 2 ? lr : -lr);
        if (!(fabs(actual - known) <= 1e-5)) {
            snprintf(text, sizeof text, "weight %d is %.9g, but the known answer is %.9g", i,
                     actual, known);
            fault = text;
        }
    }
    note(check, trial.name, "", fault);
    close_arena(&arena);
}

/* -- Roots and quotients. A GPU refines estimates of its own, whose documented bounds alone do not
 * promise correct rounding. So a full check takes the root of every fraction, with an even and an
 * odd exponent. A quick one has a sample. Both have the few for which the bounds are not enough. */

enum { ROOTS = 1 << 24, ROOTS_AT_ONCE = 1 << 19 };

static const float hard_squares[] = {0x1.f82294p0F, 0x1.dd26e4p1F, 0x1.fffffcp1F, 0x1.fffffep1F};

/* With no gradient, both moments halve, and then a weight is -m / sqrt(v). A trial with an odd seed
 * divides 1 by the roots, which is hardest for a root of all ones. */
static void make_roots(const struct trial *trial, const optim_tensor *tensor) {
    float *m = tensor->moment1, *v = tensor->moment2;
    for (int64_t i = 0; i < tensor->count; i++) {
        const uint64_t index = trial->seed / 2 * ROOTS_AT_ONCE + (uint64_t)i;
        const uint32_t bits = 0x40000000U + (uint32_t)(index * 0x9e3779 % ROOTS); /* each once */
        memcpy(&v[i], &bits, sizeof bits);
        m[i] = trial->seed % 2 ? 2 : ((float *)tensor->grad)[i];
        ((float *)tensor->data)[i] = ((float *)tensor->grad)[i] = 0;
    }
    for (int i = 0; trial->seed == 1 && i < COUNT_OF(hard_squares); i++)
        v[i] = 2 * hard_squares[i];
}

static void check_roots(struct check *check) {
    struct trial trial = trial_named("roots and quotients");
    trial.config.lr = 1;
    trial.config.beta1 = trial.config.beta2 = 0.5;
    trial.config.eps = trial.config.weight_decay = 0;
    trial.config.no_bias_correction = true;
    trial.tensors[0] = (struct trial_tensor){plain_layout(OPTIM_F32),
                                             .count = check->is_quick ? 1 << 14 : ROOTS_AT_ONCE};
    trial.adjust = make_roots;
    trial.steps = 1;
    const uint64_t batches = check->is_quick ? 1 : ROOTS / ROOTS_AT_ONCE;
    for (; trial.seed < 2 * batches; trial.seed++)
        compare(check, &trial, trial.seed % 2 ? " of 1" : "");
}

/* -- Every layout. */

static const struct {
    const char *detail;
    enum values values;
    bool has_options;
} settings[] = {{"", ORDINARY, false},
                {", with options", ORDINARY, true},
                {", on tiny values", TINY, false},
                {", on tiny values with options", TINY, true},
                {", on extreme values with options", EXTREME, true},
                {", on any bytes", ANY_BYTES, false}};

static const optim_format sum_formats[] = {OPTIM_FORMAT_BF16, OPTIM_FORMAT_8BIT, OPTIM_FORMAT_FULL,
                                           OPTIM_FORMAT_8BIT, OPTIM_FORMAT_8BIT};

/* Aligned, misaligned, with a gradient in f32, and from a sum. The odd counts leave a tail. */
static void check_layout(struct check *check, const char *name, struct layout layout) {
    const int64_t count = check->is_quick ? 1101 : 9003;
    for (int index = 0; index < COUNT_OF(settings); index++) {
        struct trial trial = trial_named(name);
        trial.seed = (uint64_t)check->trials;
        trial.values = settings[index].values;
        trial.steps = trial.values == ORDINARY ? STEPS : 2;
        trial.config.amsgrad = layout.amsgrad;
        trial.tensors[0] = (struct trial_tensor){layout, .count = count};
        trial.tensors[1] = (struct trial_tensor){layout, count / 2, .is_misaligned = true};
        trial.tensors[2] = (struct trial_tensor){layout, .count = count / 4};
        trial.tensors[2].layout.grad = working_dtype(layout);
        trial.tensors[3] = (struct trial_tensor){layout, .count = count / 4};
        trial.tensors[3].grad_sum_format = layout.weights == OPTIM_F64
                                               ? OPTIM_FORMAT_FULL
                                               : sum_formats[index % COUNT_OF(sum_formats)];
        if (settings[index].has_options) {
            trial.config.decoupled_decay = trial.config.cautious_decay = trial.values != TINY;
            trial.config.ema_decay = 0.25;
            trial.options.zero_grad = true;
            trial.options.max_grad_norm = trial.values == EXTREME ? 0 : 1;
        }
        compare(check, &trial, settings[index].detail);
    }
}

static void check_layouts(struct check *check) {
    struct layout mixed = uniform_layout(OPTIM_BF16, OPTIM_MASTER_SPLIT8, OPTIM_FORMAT_8BIT, false);
    mixed.moment1 = OPTIM_FORMAT_BF16;
#define CHECK_VARIANT(name, ...) check_layout(check, #name, layout_from(__VA_ARGS__));
    EACH_GPU_VARIANT(CHECK_VARIANT)
    check_layout(check, "f64", plain_layout(OPTIM_F64));
    check_layout(check, "mixed moments", mixed);
}

/* -- The other kernels. */

static void check_norms(struct check *check) {
    for (int dtype = OPTIM_F32; dtype <= OPTIM_BF16; dtype++) {
        for (int values = ORDINARY; values <= EXTREME; values++) {
            struct trial trial = trial_named("the norm");
            trial.values = (enum values)values;
            trial.steps = 1;
            trial.options.max_grad_norm = 1;
            trial.tensors[0] = (struct trial_tensor){plain_layout(dtype),
                                                     .count = check->is_quick ? 20003 : 500003};
            compare(check, &trial, values == ORDINARY ? "" : ", of unusual values");
        }
    }
}

static void check_features(struct check *check) {
    static const char *const names[] = {[PLAIN] = "clipping each tensor, and sparse rows",
                                        [OFFLOADED] = "offloading",
                                        [SHARDED] = "sharding",
                                        [RESIZED] = "resizing",
                                        [AVERAGED] = "the weights' average"};
    const struct layout compact =
        uniform_layout(OPTIM_BF16, OPTIM_MASTER_SPLIT16, OPTIM_FORMAT_8BIT, false);
    const struct layout smallest =
        uniform_layout(OPTIM_F32, OPTIM_MASTER_NONE, OPTIM_FORMAT_4BIT, false);
    const int64_t staged = check->is_quick ? 300001 : 5000001;
    for (int kind = PLAIN; kind <= AVERAGED; kind++) {
        struct trial trial = trial_named(names[kind]);
        trial.kind = (enum trial_kind)kind;
        trial.steps = 2;
        trial.scales_loss = kind == PLAIN;
        trial.config.max_tensor_norm = kind == PLAIN ? 1e-4 : 0;
        trial.config.ema_decay = kind == AVERAGED ? 0.5 : 0;
        trial.tensors[0] = (struct trial_tensor){kind == RESIZED ? smallest : compact,
                                                 .count = kind == OFFLOADED ? staged : 3001};
        trial.tensors[1] =
            (struct trial_tensor){plain_layout(OPTIM_F32), 100000, .sparsity = OPTIM_SPARSE_LAZY,
                                  .row_width = 20, .listed_rows = 1100};
        trial.tensors[2] = (struct trial_tensor){kind == AVERAGED ? compact : smallest, 501,
                                                 .is_idle = kind == AVERAGED};
        if (kind == OFFLOADED)
            trial.tensors[0].grad_sum_format = OPTIM_FORMAT_8BIT;
        compare(check, &trial, "");
    }
}

bool self_check(optim_context *context, const char *label, bool is_quick) {
    const optim_context_options portable = {OPTIM_CONTEXT_OPTIONS_INIT, .isa = OPTIM_ISA_PORTABLE};
    struct check check = {context, .label = label, .is_quick = is_quick};
    if (optim_context_create(&portable, &check.portable) != OPTIM_OK) {
        note(&check, "the portable code", "", optim_last_error());
        return false;
    }
    check_known_answer(&check);
    check_layouts(&check);
    check_roots(&check);
    check_norms(&check);
    check_features(&check);
    optim_context_destroy(check.portable);
    if (check.failures > 0)
        printf("%-18s FAILED in %d of %d trials\n", label, check.failures, check.trials);
    else
        printf("%-18s passed\n", label);
    return check.failures == 0;
}
