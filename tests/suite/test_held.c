/* Gradients that the optimizer holds. */
#include <float.h>

#include "support/checkpoints.h"
#include "support/isas.h"
#include "support/moments.h"
#include "support/numbers.h"
#include "support/random.h"

/* More than a chunk of the norm, and no whole block. */
enum { COUNT = 8192 + 1024 + 37, PASSES = 3 };

static const optim_format formats[] = {OPTIM_FORMAT_FULL, OPTIM_FORMAT_BF16, OPTIM_FORMAT_8BIT};

#define EACH_SUM_FORMAT()                                                                          \
    for (optim_format format = OPTIM_FORMAT_FULL;                                                  \
         format <= OPTIM_FORMAT_8BIT && (set_scene("format %d", format), true); format++)

static optim_config holding(optim_format format) {
    optim_config config = base_config();
    config.grad_sum_format = format;
    return config;
}

static optim_layout layout_of(optim_config config, optim_tensor tensor) {
    optim_layout layout = {OPTIM_LAYOUT_INIT};
    OK(optim_get_layout(&config, &tensor, &layout));
    return layout;
}

/* A sum of the test's own, which is not zeroed. It lies as far off a boundary as the gradient. */
static optim_tensor with_sum(struct spec spec, optim_format format) {
    optim_tensor tensor = make_tensor(spec);
    tensor.grad_sum_format = format;
    const size_t bytes = (size_t)layout_of(base_config(), tensor).grad_sum_bytes;
    tensor.grad_sum = make_buffer(bytes, (size_t)spec.offsets[G] * (bytes / (size_t)spec.count));
    to_device(tensor.grad_sum, memset(make_scratch(bytes), 0xff, bytes), bytes);
    return tensor;
}

static int64_t passes_of(const optim_optimizer *optimizer, int64_t id) {
    int64_t passes = -1;
    OK(optim_get_pass_count(optimizer, id, &passes));
    return passes;
}

static void add_all(optim_optimizer *optimizer) {
    OK(optim_accumulate(optimizer, NULL, OPTIM_ALL_TENSORS));
}

static optim_dtype sum_dtype(const optim_tensor *tensor) {
    return tensor->grad_sum_format == OPTIM_FORMAT_FULL ? part_dtype(tensor, E) : OPTIM_BF16;
}

/* Adds a random gradient, and checks the new sum against the last, which it replaces. */
static void add_a_pass(optim_optimizer *plan, const optim_tensor *tensor, uint64_t *seed,
                       double *sum) {
    double *grad = make_scratch((size_t)tensor->count * sizeof *grad);
    const size_t bytes = (size_t)layout_of(base_config(), *tensor).grad_sum_bytes;
    void *stored = make_scratch(bytes);
    for (int64_t i = 0; i < tensor->count; i++)
        grad[i] = rounded_to(part_dtype(tensor, G), random_magnitude(seed, -14, 4));
    put(tensor, G, grad);
    add_all(plan);
    const double *now = read_doubles(plan, 0, OPTIM_GRAD_SUM);
    to_host(stored, tensor->grad_sum, bytes);
    const optim_tensor as_m = {.count = tensor->count, .moment1_format = OPTIM_FORMAT_8BIT};
    for (int64_t i = 0; i < tensor->count; i++) {
        const double exact = rounded_to(part_dtype(tensor, E), sum[i] + grad[i]);
        if (tensor->grad_sum_format == OPTIM_FORMAT_8BIT) {
            const struct stored x =
                stored_moment(&as_m, (const void *[]){stored, NULL, NULL}, 0, i);
            EXPECT(now[i] == x.value && fabs(x.value - exact) < x.gap);
        } else {
            EXPECT(now[i] == rounded_to(sum_dtype(tensor), exact));
        }
        sum[i] = now[i];
    }
}

static void compare_with_ordinary_step(struct spec spec, optim_format format) {
    optim_config config = base_config();
    config.ema_decay = spec.ema ? 0.5 : 0;
    config.amsgrad = spec.moment2_format == OPTIM_FORMAT_BF16;
    optim_tensor tensors[2] = {with_sum(spec, format)};
    spec.grad_dtype = sum_dtype(&tensors[0]);
    tensors[1] = make_tensor(spec);
    optim_optimizer *plans[2];
    uint64_t seed = (uint64_t)spec.count;
    for (int i = 0; i < 2; i++) {
        OK(optim_plan_create(test_context(), &config, 1, &tensors[i], 1, &plans[i]));
        destroy_with_buffers(plans[i], NULL);
        OK(optim_set_step_options(
            plans[i], &OPTIONS(.max_grad_norm = 1, .zero_grad = spec.offsets[G] == 0,
                               .grad_multiplier = make_copy(&(double){0.3}, sizeof(double)))));
    }
    for (int step = 0; step < 2; step++) {
        double *sum = make_scratch((size_t)spec.count * sizeof *sum);
        for (int pass = 0; pass < PASSES - step; pass++)
            add_a_pass(plans[0], &tensors[0], &seed, sum);
        put(&tensors[1], G, sum);
        for (int i = 0; i < 2; i++)
            OK(optim_step(plans[i]));
        optim_tensor results[2] = {tensors[0], tensors[1]};
        results[0].grad = results[1].grad = NULL;
        EXPECT(digest(&results[0], 1) == digest(&results[1], 1));
        EXPECT(report_of(plans[0]).grad_norm == report_of(plans[1]).grad_norm);
        EXPECT(report_of(plans[0]).clip < 1 && passes_of(plans[0], 0) == 0);
    }
    release_buffers();
}

TEST(held, a_step_has_the_bits_of_an_ordinary_one_on_the_rounded_sums) {
    static const struct spec specs[] = {
        {COUNT, OPTIM_BF16, .master_format = OPTIM_MASTER_STOCHASTIC, MOMENTS(OPTIM_FORMAT_8BIT)},
        {2101, OPTIM_BF16, .master_format = OPTIM_MASTER_SPLIT16, .offsets = {[G] = 3}},
        {2101, OPTIM_BF16, .grad_dtype = OPTIM_F32, MOMENTS(OPTIM_FORMAT_4BIT)},
        {4200, OPTIM_F32, .ema = true},
        {1100, OPTIM_F32, .grad_dtype = OPTIM_BF16, MOMENTS(OPTIM_FORMAT_BF16)},
        {1100, OPTIM_F16, .offsets = {[P] = 1, [G] = 1}},
        {75, OPTIM_F32, .moment2_format = OPTIM_FORMAT_8BIT},
        {7, .dtype = OPTIM_BF16},
        {301, .dtype = OPTIM_F64}};
    for (int s = 0; s < LENGTH(specs); s++)
        for (int f = 0; f < (specs[s].dtype == OPTIM_F64 ? 1 : LENGTH(formats)); f++) {
            set_scene("spec %d, format %d", s, formats[f]);
            compare_with_ordinary_step(specs[s], formats[f]);
        }
}

/* Sums with values of every kind, from memory that `copy` makes of each gradient. */
static const double *extreme_sums(optim_context_options options,
                                  void *(*copy)(const void *, size_t), optim_format format,
                                  optim_dtype dtype, int64_t count) {
    static const double special[] = {0.0, -0.0, (double)INFINITY, -(double)INFINITY, (double)NAN};
    const optim_config config = holding(format);
    const size_t bytes = (size_t)count * width_of(dtype);
    optim_context *context = make_context(options);
    optim_optimizer *optimizer = NULL;
    void *grad = make_scratch(bytes);
    uint64_t seed = 1;
    OK(optim_create(context, &config, &optimizer));
    destroy_with_buffers(optimizer, context);
    OK(optim_add(optimizer,
                 &(optim_tensor){OPTIM_TENSOR_INIT, .data = copy(grad, bytes), .count = count,
                                 .dtype = dtype, .first_element = 48},
                 NULL));
    OK(optim_set_step_count(optimizer, 0, 77));
    for (int pass = 0; pass < PASSES; pass++) {
        for (int64_t i = 0; i < count; i++) {
            const int lowest = lowest_exponent(dtype), kind = (int)(i / 700 % 4);
            const int middle = kind == 0 ? lowest : kind == 1 ? -lowest - 8 : 0;
            encode(dtype, grad, i,
                   kind == 2 && random_below(&seed, 200) == 0
                       ? special[random_below(&seed, LENGTH(special))]
                       : random_magnitude(&seed, middle - 9, middle + 9));
        }
        OK(optim_set_grad(optimizer, 0, copy(grad, bytes)));
        add_all(optimizer);
    }
    return read_doubles(optimizer, 0, OPTIM_GRAD_SUM);
}

static void *host_copy(const void *values, size_t bytes) {
    return memcpy(make_scratch(bytes), values, bytes);
}

static void compare_with_portable_sums(optim_context_options options, int64_t count) {
    const optim_context_options portable = {OPTIM_CONTEXT_OPTIONS_INIT, .isa = OPTIM_ISA_PORTABLE,
                                            .threads = 1};
    EACH_SUM_FORMAT() {
        EACH_DTYPE () {
            const double *wanted = extreme_sums(portable, host_copy, format, dtype, count);
            const double *sums = extreme_sums(options, make_copy, format, dtype, count);
            for (int64_t i = 0; i < count; i++)
                EXPECT(isnan(wanted[i]) ? isnan(sums[i])
                                        : same_bytes(&sums[i], &wanted[i], sizeof *sums));
            release_buffers();
        }
    }
}

static void compare_isa(optim_isa isa) {
    compare_with_portable_sums((optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT, .isa = isa},
                               OPTIM_COMPACT_ELEMENTS + 19);
}

TEST_VECTOR_ISAS(held, sums_have_the_portable_bits, compare_isa)

TEST(held, sums_have_the_portable_bits_on_the_device_and_on_any_threads) {
    optim_context_options options = device_options();
    options.threads = tests_a_gpu() ? 0 : 3;
    compare_with_portable_sums(options, tests_a_gpu() ? COUNT : 3 * COUNT);
}

TEST(held, a_sum_keeps_subnormals_as_a_frameworks_does) {
    optim_optimizer *optimizer = test_optimizer(holding(OPTIM_FORMAT_FULL));
    const optim_tensor tensor = TENSOR(40);
    add_owned(optimizer, tensor);
    fill(&tensor, G, (double)FLT_MIN / 4);
    for (int pass = 0; pass < 5; pass++)
        add_all(optimizer);
    EXPECT(read_doubles(optimizer, 0, OPTIM_GRAD_SUM)[3] == 1.25 * (double)FLT_MIN);
}

/* Whether 1.0625, which is half way between two levels, went up. */
static const double *roundings(optim_optimizer *optimizer, int64_t id, int64_t pass) {
    OK(optim_write_state(optimizer, id, OPTIM_GRAD_SUM, 0, COUNT,
                         make_scratch(COUNT * sizeof(float))));
    OK(optim_set_pass_count(optimizer, id, pass));
    OK(optim_accumulate(optimizer, &id, 1));
    return read_doubles(optimizer, id, OPTIM_GRAD_SUM);
}

TEST(held, eight_bits_are_unbiased_with_other_noise_for_each_pass_step_and_tensor) {
    optim_optimizer *optimizer = test_optimizer(holding(OPTIM_FORMAT_8BIT));
    for (int id = 0; id < 2; id++) {
        const optim_tensor tensor = TENSOR(COUNT);
        fill(&tensor, G, 1.0625);
        add_owned(optimizer, tensor);
    }
    const double *sums[4] = {roundings(optimizer, 0, 0)};
    sums[1] = roundings(optimizer, 0, 1);
    sums[2] = roundings(optimizer, 1, 0);
    OK(optim_step(optimizer));
    sums[3] = roundings(optimizer, 0, 0);
    for (int a = 0; a < LENGTH(sums); a++)
        for (int b = 0; b <= a; b++) {
            double both_rose = 0;
            for (int i = 0; i < COUNT; i++)
                both_rose += sums[a][i] == 1.125 && sums[b][i] == 1.125;
            NEAR(both_rose / COUNT, a == b ? 0.5 : 0.25, 0.02);
        }
}

TEST(held, an_inf_or_a_nan_outlasts_later_passes_and_skips_only_its_own_step) {
    static const double bad[] = {(double)INFINITY, -(double)INFINITY, (double)NAN};
    EACH_SUM_FORMAT() {
        optim_optimizer *optimizer = test_optimizer(holding(format));
        const optim_tensor tensor = TENSOR(OPTIM_COMPACT_ELEMENTS + 3);
        add_owned(optimizer, tensor);
        OK(optim_set_loss_scaling(optimizer, &(optim_loss_scaling)OPTIM_LOSS_SCALING_DEFAULTS));
        for (int k = 0; k < 2 * LENGTH(bad); k++) {
            const int64_t i = k % 2 ? 100 : tensor.count - 1;
            put_at(&tensor, G, i, bad[k / 2]);
            add_all(optimizer);
            put_at(&tensor, G, i, 1);
            add_all(optimizer);
            /* Writing a neighbour must not lose it either. */
            OK(optim_write_state(optimizer, 0, OPTIM_GRAD_SUM, i - 1, 1, &(float){2}));
            OK(optim_step(optimizer));
            EXPECT(report_of(optimizer).skipped && passes_of(optimizer, 0) == 0);
        }
        EXPECT(report_of(optimizer).loss_scale == 1024);
        add_all(optimizer);
        OK(optim_step(optimizer));
        ALL_NEAR(&tensor, P, 0.9, 1e-5);
    }
}

TEST(held, tensors_share_one_buffer_in_turn_and_each_is_clipped_by_its_own_sum) {
    optim_config config = holding(OPTIM_FORMAT_8BIT);
    config.max_tensor_norm = 100;
    optim_optimizer *optimizer = test_optimizer(config);
    optim_tensor tensors[3];
    double norms[3];
    for (int id = 0; id < 3; id++) {
        tensors[id] = TENSOR(4096);
        tensors[id].grad = tensors[0].grad;
        add_owned(optimizer, tensors[id]);
    }
    OK(optim_keep_grad_norms(optimizer, true));
    OK(optim_set_step_options(optimizer, &OPTIONS(.zero_grad = true)));
    REFUSED(optim_accumulate(optimizer, NULL, OPTIM_ALL_TENSORS), OPTIM_ERROR_OVERLAP,
            "grad overlaps grad");
    for (int64_t call = 0; call < 4; call++) {
        fill(&tensors[0], G, call % 2 ? 4 : 0.5);
        OK(optim_accumulate(optimizer, &(int64_t){call % 2}, 1));
        ALL_NEAR(&tensors[0], G, 0, 0);
    }
    fill(&tensors[0], G, 9);
    OK(optim_step(optimizer));
    OK(optim_get_grad_norms(optimizer, NULL, OPTIM_ALL_TENSORS, norms, NULL));
    EXPECT(norms[0] == 64 && norms[1] == 512 && isnan(norms[2]));
    EXPECT(report_of(optimizer).tensors_clipped == 1 && report_of(optimizer).tensors_updated == 2);
    NEAR(read_doubles(optimizer, 1, OPTIM_MOMENT1)[0], 0.1 * 100 / 64, 1e-6);
    ALL_NEAR(&tensors[2], P, 1, 0);
    ALL_NEAR(&tensors[0], G, 9, 0);
}

TEST(held, zero_grad_zeroes_other_gradients_in_the_step_and_never_a_sum) {
    EACH_SUM_FORMAT() {
        for (int32_t skip = 0; skip < 2; skip++) {
            const optim_tensor tensors[] = {with_sum((struct spec){.count = 3000}, format),
                                            TENSOR(50)};
            optim_optimizer *plan = test_plan(tensors, 2);
            OK(optim_set_step_options(
                plan, &OPTIONS(.zero_grad = true, .skip = make_copy(&skip, sizeof skip))));
            add_all(plan);
            ALL_NEAR(&tensors[1], G, 1, 0);
            OK(optim_step(plan));
            ALL_NEAR(&tensors[1], G, 0, 0);
            EXPECT(read_doubles(plan, 0, OPTIM_GRAD_SUM)[9] == 0);
            OK(optim_set_pass_count(plan, 0, 1));
            EXPECT(read_doubles(plan, 0, OPTIM_GRAD_SUM)[9] == 1);
        }
    }
}

TEST(held, a_new_plan_carries_on_a_sum_with_the_same_bits) {
    optim_tensor tensors[2];
    for (int remakes = 0; remakes < 2; remakes++) {
        optim_tensor *tensor = &tensors[remakes];
        *tensor = with_sum((struct spec){.count = 500}, OPTIM_FORMAT_8BIT);
        fill(tensor, G, 0.3);
        optim_optimizer *plan = test_plan(tensor, 1);
        for (int pass = 1; pass <= PASSES; pass++) {
            add_all(plan);
            if (remakes)
                OK(optim_set_pass_count(plan = test_plan(tensor, 1), 0, pass));
        }
        OK(optim_step(plan));
    }
    EXPECT(steps_of(&tensors[1]) == 1 && digest(&tensors[0], 1) == digest(&tensors[1], 1));
}

TEST(held, writing_starts_a_sum_from_zeros_and_rounds_to_nearest) {
    EACH_SUM_FORMAT() {
        const optim_tensor tensor = with_sum((struct spec){.count = 37}, format);
        optim_optimizer *plan = test_plan(&tensor, 1);
        OK(optim_write_state(plan, 0, OPTIM_GRAD_SUM, 31, 2, (const float[]){1.001F, -2.999F}));
        const double *sum = read_doubles(plan, 0, OPTIM_GRAD_SUM);
        for (int i = 0; i < tensor.count; i++)
            NEAR(sum[i], i == 31 ? 1 : i == 32 ? -3 : 0, format == OPTIM_FORMAT_FULL ? 0.002 : 0);
        EXPECT(passes_of(plan, 0) == 1);
        REFUSED(optim_read_state(plan, 0, OPTIM_GRAD_SUM, 37, 1, &(float){0}), OPTIM_ERROR_INVALID,
                "count is 1");
    }
}

TEST(held, a_group_gives_each_tensor_a_format_that_it_can_take) {
    const optim_config config = holding(OPTIM_FORMAT_8BIT);
    const optim_tensor large = {OPTIM_TENSOR_INIT, .count = 4097};
    optim_tensor small = large, wide = large, table = large, without = large;
    small.count = 4095;
    wide.dtype = OPTIM_F64;
    table.sparsity = OPTIM_SPARSE;
    table.row_width = 1;
    without.grad_sum_format = OPTIM_FORMAT_NONE;
    EXPECT(layout_of(config, large).grad_sum_bytes == 4097 + 257);
    EXPECT(layout_of(config, small).grad_sum_format == OPTIM_FORMAT_FULL);
    EXPECT(layout_of(holding(OPTIM_FORMAT_BF16), small).grad_sum_bytes == 8190);
    EXPECT(layout_of(config, wide).grad_sum_bytes == INT64_C(8) * 4097);
    EXPECT(layout_of(config, table).grad_sum_bytes == 0);
    EXPECT(layout_of(config, without).grad_sum_format == OPTIM_FORMAT_NONE);
    EXPECT(layout_of(base_config(), large).grad_sum_bytes == 0);

    optim_optimizer *optimizer = test_optimizer(config);
    add_owned(optimizer, TENSOR(4097));
    EXPECT(memory_of(optimizer).grad_sum == 4097 + 257);
    table.grad_sum_format = wide.grad_sum_format = OPTIM_FORMAT_BF16;
    small.grad_sum_format = OPTIM_FORMAT_4BIT;
    REFUSED(optim_add(optimizer, &table, NULL), OPTIM_ERROR_UNSUPPORTED, "a sparse tensor cannot");
    REFUSED(optim_add(optimizer, &wide, NULL), OPTIM_ERROR_UNSUPPORTED, "f64 weights cannot");
    REFUSED(optim_add(optimizer, &small, NULL), OPTIM_ERROR_INVALID, "grad_sum_format is 4bit");
    const optim_config plain = base_config();
    REFUSED(optim_set_config(optimizer, 0, &plain), OPTIM_ERROR_UNSUPPORTED, "cannot be changed");
}

TEST(held, a_checkpoint_has_no_sum_and_a_load_leaves_one_alone) {
    struct tape tapes[2] = {0};
    optim_optimizer *optimizers[] = {test_optimizer(base_config()),
                                     test_optimizer(holding(OPTIM_FORMAT_BF16))};
    for (int holds = 0; holds < 2; holds++) {
        add_owned(optimizers[holds], TENSOR(100));
        if (holds)
            add_all(optimizers[holds]);
        OK(SAVE(optimizers[holds], &tapes[holds], .weights = true));
    }
    EXPECT(tapes[0].length == tapes[1].length &&
           same_bytes(tapes[0].bytes, tapes[1].bytes, (size_t)tapes[0].length));
    OK(LOAD(optimizers[1], &tapes[0], .weights = true));
    EXPECT(read_doubles(optimizers[1], 0, OPTIM_GRAD_SUM)[99] == 1);
}

TEST(held, mistakes_are_named) {
    const optim_config config = base_config();
    optim_tensor tensors[] = {with_sum((struct spec){.count = 64}, OPTIM_FORMAT_FULL), TENSOR(64)};
    optim_optimizer *plan = test_plan(tensors, 2);
    REFUSED(optim_step(plan), OPTIM_ERROR_INVALID, "call optim_accumulate");
    REFUSED(optim_accumulate(plan, (const int64_t[]){0, 1}, 2), OPTIM_ERROR_NOT_FOUND,
            "tensor 1: it has no grad_sum");
    REFUSED(optim_accumulate(plan, (const int64_t[]){0, 0}, 2), OPTIM_ERROR_OVERLAP, "twice");
    REFUSED(optim_accumulate(test_plan(&tensors[1], 1), NULL, OPTIM_ALL_TENSORS),
            OPTIM_ERROR_NOT_FOUND, "set grad_sum_format");
    REFUSED(optim_set_pass_count(plan, 0, -1), OPTIM_ERROR_INVALID, "passes is -1");
    REFUSED(optim_get_pass_count(plan, 1, &(int64_t){0}), OPTIM_ERROR_NOT_FOUND, "no grad_sum");
    OK(optim_set_grad(plan, 0, tensors[0].grad_sum));
    REFUSED(optim_accumulate(plan, NULL, OPTIM_ALL_TENSORS), OPTIM_ERROR_OVERLAP,
            "grad overlaps grad_sum");
    EXPECT(passes_of(plan, 0) == 0 && steps_of(&tensors[1]) == 0);

    REFUSED(optim_apply_linear(plan, 0, &(optim_linear){OPTIM_LINEAR_INIT}),
            OPTIM_ERROR_UNSUPPORTED, tests_a_gpu() ? "CPU" : "grad_sum_format");
    OK(optim_set_frozen(plan, 0, true));
    REFUSED(optim_set_pass_count(plan, 0, 1), OPTIM_ERROR_INVALID, "frozen");
    REFUSED(optim_adam_dense(test_context(), &config, &tensors[0]), OPTIM_ERROR_UNSUPPORTED,
            "only an optimizer or a plan");
    tensors[0].grad_sum = NULL;
    REFUSED(optim_add(plan, &tensors[0], NULL), OPTIM_ERROR_INVALID, "grad_sum is NULL");
}
