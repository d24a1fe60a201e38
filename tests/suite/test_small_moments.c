/* What is particular to moments that are coded in units of one another, or that change their format
 * with the config. test_format_table.c has what holds for every format. */
#include <stdio.h>

#include "support/checkpoints.h"
#include "support/random.h"

enum { COUNT = 203 };

static const optim_format narrow[] = {OPTIM_FORMAT_8BIT, OPTIM_FORMAT_4BIT};

static optim_tensor in_format(optim_format format, int64_t count) {
    return named("w", (struct spec){count, .moment1_format = format, .moment2_format = format});
}

static optim_optimizer *optimizer_of(optim_config config, const optim_tensor *tensor) {
    optim_optimizer *optimizer = test_optimizer(config);
    OK(optim_add(optimizer, tensor, NULL));
    return optimizer;
}

static void step_randomly(optim_optimizer *optimizer, const optim_tensor *tensor, int lowest,
                          int highest, uint64_t *seed) {
    double grads[COUNT];
    for (int i = 0; i < COUNT; i++)
        grads[i] = random_magnitude(seed, lowest, highest);
    put(tensor, G, grads);
    OK(optim_step(optimizer));
}

/* Each value is within so many roundings of the wanted one. */
static void expect_rounded(optim_optimizer *optimizer, int64_t id, enum part part,
                           const double *wanted, double roundings) {
    const optim_tensor now = described(optimizer, id);
    const double *values = read_doubles(optimizer, id, (optim_state)(part - M));
    double gaps[COUNT];
    get_gaps(&now, part, gaps);
    for (int i = 0; i < now.count; i++)
        NEAR(values[i], wanted[i], roundings * gaps[i] + 1e-6 * fabs(wanted[i]));
}

TEST(small_moments, take_the_bytes_that_the_docs_give) {
    static const struct {
        optim_format moment1, moment2;
        bool amsgrad;
        double beta1, bytes;
    } cases[] = {{OPTIM_FORMAT_8BIT, OPTIM_FORMAT_8BIT, false, 0.9, 2.125},
                 {OPTIM_FORMAT_8BIT, OPTIM_FORMAT_8BIT, false, 0.99, 2.125},
                 {OPTIM_FORMAT_8BIT, OPTIM_FORMAT_8BIT, true, 0.9, 3.125},
                 {OPTIM_FORMAT_8BIT, OPTIM_FORMAT_BF16, true, 0.9, 5.0625},
                 {OPTIM_FORMAT_4BIT, OPTIM_FORMAT_4BIT, false, 0.9, 1.125},
                 {OPTIM_FORMAT_4BIT, OPTIM_FORMAT_4BIT, false, 0.99, 1.625},
                 {OPTIM_FORMAT_4BIT, OPTIM_FORMAT_8BIT, false, 0.9, 1.625},
                 {OPTIM_FORMAT_4BIT, OPTIM_FORMAT_4BIT, true, 0.9, 2.625}};
    for (int i = 0; i < LENGTH(cases); i++) {
        optim_config config = base_config();
        config.moment1_format = cases[i].moment1;
        config.moment2_format = cases[i].moment2;
        config.amsgrad = cases[i].amsgrad;
        config.beta1 = cases[i].beta1;
        const optim_tensor tensor = in_format(OPTIM_FORMAT_DEFAULT, OPTIM_COMPACT_ELEMENTS);
        const optim_memory memory = memory_of(optimizer_of(config, &tensor));
        NEAR((double)(memory.moment1 + memory.moment2 + memory.moment2_max),
             cases[i].bytes * OPTIM_COMPACT_ELEMENTS, 0);
        EXPECT((memory.moment2_max != 0) == config.amsgrad);
    }
}

TEST(small_moments, the_maximum_never_falls_whatever_the_gradients) {
    static const double bad[] = {(double)NAN, (double)INFINITY, 1e30, 1e20, 0};
    optim_config config = base_config();
    config.amsgrad = true;
    config.beta2 = 0.9;
    const optim_tensor tensor = in_format(OPTIM_FORMAT_8BIT, COUNT);
    optim_optimizer *optimizer = optimizer_of(config, &tensor);
    const double *before = read_doubles(optimizer, 0, OPTIM_MOMENT2_MAX);
    uint64_t seed = 1;
    for (int step = 0; step < 150; step++) {
        const int highest = step % 2 ? step - 80 : -70;
        step_randomly(optimizer, &tensor, highest - 12, highest, &seed);
        put_at(&tensor, G, random_below(&seed, COUNT), step < 100 ? 0 : bad[step % LENGTH(bad)]);
        OK(optim_step(optimizer));
        const double *now = read_doubles(optimizer, 0, OPTIM_MOMENT2_MAX);
        for (int i = 0; i < COUNT; i++)
            EXPECT(now[i] >= before[i] && isfinite(now[i]));
        before = now;
    }
    EXPECT(before[0] > 0x1p100);
}

TEST(small_moments, a_maximum_does_not_creep_up_while_v_falls_and_v_stays_above_zero) {
    optim_config config = base_config();
    config.amsgrad = true;
    config.beta2 = 0.9;
    const optim_tensor tensor = in_format(OPTIM_FORMAT_8BIT, COUNT);
    optim_optimizer *optimizer = optimizer_of(config, &tensor);
    step_randomly(optimizer, &tensor, -5, 5, &(uint64_t){2});
    const double *first = read_doubles(optimizer, 0, OPTIM_MOMENT2_MAX);
    fill(&tensor, G, 0);
    for (int step = 0; step < 150; step++)
        OK(optim_step(optimizer));
    const double *last = read_doubles(optimizer, 0, OPTIM_MOMENT2_MAX);
    const double *v = read_doubles(optimizer, 0, OPTIM_MOMENT2);
    for (int i = 0; i < COUNT; i++)
        EXPECT(last[i] == first[i] && v[i] > 0 && v[i] <= last[i] / 128);
}

static void expect_formats(optim_optimizer *optimizer, optim_format asked,
                           const optim_config *config) {
    const optim_tensor now = described(optimizer, 0);
    EXPECT(now.moment1_format == (config->beta1 > 0.95 ? OPTIM_FORMAT_8BIT_LINEAR : asked));
    EXPECT(now.moment2_format == (config->amsgrad ? OPTIM_FORMAT_8BIT_AMSGRAD : asked));
    EXPECT((now.moment2_max != NULL) == config->amsgrad);
}

/* Every change from one of the four configs to another, with each of its allocations failing. */
TEST(small_moments, follow_amsgrad_and_beta1_during_a_run_or_change_nothing) {
    for (int choice = 0; choice < 32; choice++) {
        struct allocations allocations = {0};
        optim_config configs[] = {base_config(), base_config()};
        const optim_format asked = narrow[choice / 16];
        const optim_tensor tensor = in_format(asked, COUNT);
        uint64_t seed = 3;
        set_scene("choice %d", choice);
        for (int k = 0; k < 2; k++) {
            configs[k].amsgrad = choice >> 2 * k & 1;
            configs[k].beta1 = choice >> 2 * k & 2 ? 0.99 : 0.95;
        }
        optim_optimizer *optimizer = make_counted_optimizer(&allocations, configs[0]);
        OK(optim_add(optimizer, &tensor, NULL));
        for (int step = 0; step < 3; step++)
            step_randomly(optimizer, &tensor, -2, 0, &seed);
        const double *m = read_doubles(optimizer, 0, OPTIM_MOMENT1),
                     *v = read_doubles(optimizer, 0, OPTIM_MOMENT2);
        const uint64_t before = fingerprint(optimizer);

        allocations.failing_call = allocations.calls + 1;
        for (int call = 2; optim_set_config(optimizer, 0, &configs[1]) != OPTIM_OK; call++) {
            expect_formats(optimizer, asked, &configs[0]);
            EXPECT(fingerprint(optimizer) == before && call < 20);
            allocations.failing_call = allocations.calls + call;
        }
        allocations.failing_call = 0;
        expect_formats(optimizer, asked, &configs[1]);
        expect_rounded(optimizer, 0, M, m, 1);
        expect_rounded(optimizer, 0, V, v, 1);
        if (configs[1].amsgrad > configs[0].amsgrad)
            expect_rounded(optimizer, 0, VMAX, v, 1);
        step_randomly(optimizer, &tensor, -2, 0, &seed);
        OK(optim_destroy(optimizer));
        release_buffers();
        EXPECT(allocations.bytes == 0);
    }
}

TEST(small_moments, resume_bit_for_bit_with_a_beta1_that_comes_from_the_file) {
    for (int choice = 0; choice < 4; choice++) {
        optim_config configs[] = {base_config(), base_config()};
        const optim_tensor tensors[] = {in_format(narrow[choice / 2], COUNT),
                                        in_format(narrow[choice / 2], COUNT)};
        struct tape tape = {0};
        configs[choice % 2].beta1 = 0.99;
        optim_optimizer *both[] = {optimizer_of(configs[0], &tensors[0]),
                                   optimizer_of(configs[1], &tensors[1])};
        step_randomly(both[0], &tensors[0], -6, 0, &(uint64_t){4});
        OK(SAVE(both[0], &tape, .weights = true));
        OK(LOAD(both[1], &tape, .weights = true));
        for (int k = 0; k < 2; k++)
            step_randomly(both[k], &tensors[k], -6, 0, &(uint64_t){5});
        EXPECT(fingerprint(both[0]) == fingerprint(both[1]));
    }
}

TEST(small_moments, in_the_callers_buffers_change_in_place_but_never_grow) {
    optim_config config = base_config();
    optim_tensor tensor =
        TENSOR(COUNT, .moment1_format = OPTIM_FORMAT_4BIT, .moment2_format = OPTIM_FORMAT_8BIT);
    tensor.moment2_max = make_buffer(COUNT, 0);
    optim_optimizer *plan = test_plan(&tensor, 1);
    step_randomly(plan, &tensor, -2, 0, &(uint64_t){6});
    const double *v = read_doubles(plan, 0, OPTIM_MOMENT2);
    config.amsgrad = true;
    OK(optim_set_config(plan, 0, &config));
    EXPECT(described(plan, 0).moment2 == tensor.moment2);
    expect_rounded(plan, 0, V, v, 1);
    config.beta1 = 0.99;
    REFUSED(optim_set_config(plan, 0, &config), OPTIM_ERROR_UNSUPPORTED,
            "above 0.95 moment1 needs 8 bits");
    config.amsgrad = false;
    REFUSED(optim_adam_dense(test_context(), &config, &tensor), OPTIM_ERROR_UNSUPPORTED,
            "above 0.95 moment1 needs 8 bits");
}

/* Tensors of one group and step share their coefficients if they can. */
TEST(small_moments, are_rounded_the_same_whatever_the_format_of_the_tensor_before) {
    for (int choice = 0; choice < 2; choice++) {
        optim_config config = base_config();
        config.amsgrad = choice;
        struct spec spec = {64, MOMENTS(OPTIM_FORMAT_4BIT), .sparsity = OPTIM_SPARSE_LAZY,
                            .row_width = 16};
        name_formats_under(&config, &spec);
        optim_tensor tensors[] = {TENSOR(64, .sparsity = OPTIM_SPARSE_LAZY, .row_width = 16),
                                  make_tensor(spec), make_tensor(spec)};
        void *grad = make_buffer(sizeof(float[64]), 0);
        for (int i = 0; i < 3; i++) {
            tensors[i].grad = grad;
            tensors[i].noise_key = 1;
        }
        struct trial together = begin_trial(PLAN, &config, 1, tensors, 2),
                     alone = begin_trial(PLAN, &config, 1, tensors + 2, 1);
        for (int step = 0; step < 60; step++) {
            fill(&tensors[0], G, step == 0);
            take_steps(&together, 1);
            take_steps(&alone, 1);
        }
        EXPECT(digest(&tensors[1], 1) == digest(&tensors[2], 1));
    }
}

static void write_doubles(optim_optimizer *optimizer, enum part part, const double *values) {
    float floats[COUNT];
    for (int i = 0; i < COUNT; i++)
        floats[i] = (float)values[i];
    OK(optim_write_state(optimizer, 0, (optim_state)(part - M), 0, COUNT, floats));
}

/* Into fresh state, and then back out of it. */
TEST(small_moments, can_be_written_in_any_order) {
    static const enum part orders[][3] = {{M, V, VMAX}, {M, VMAX, V}, {V, M, VMAX},
                                          {V, VMAX, M}, {VMAX, M, V}, {VMAX, V, M}};
    static const double zeros[COUNT];
    for (int choice = 0; choice < 4 * LENGTH(orders); choice++) {
        const enum part *order = orders[choice / 4];
        optim_config config = base_config();
        config.amsgrad = choice % 2;
        config.beta1 = choice & 2 ? 0.99 : 0.9;
        const optim_tensor full = in_format(OPTIM_FORMAT_FULL, COUNT),
                           small = in_format(OPTIM_FORMAT_4BIT, COUNT);
        optim_optimizer *from = optimizer_of(config, &full), *to = optimizer_of(config, &small);
        uint64_t seed = 7;
        set_scene("choice %d", choice);
        for (int step = 0; step < 20; step++)
            step_randomly(from, &full, -13, -10, &seed);
        for (int k = 0; k < 3; k++)
            if (order[k] != VMAX || config.amsgrad)
                write_doubles(to, order[k], read_doubles(from, 0, (optim_state)(order[k] - M)));
        for (enum part part = M; part <= (config.amsgrad ? VMAX : V); part++)
            expect_rounded(to, 0, part, read_doubles(from, 0, (optim_state)(part - M)), 2);

        for (enum part part = M; part <= (config.amsgrad ? VMAX : V); part++) {
            const double *values = read_doubles(to, 0, (optim_state)(part - M));
            write_doubles(to, part, values);
            expect_rounded(to, 0, part, values, 0);
        }
        for (enum part part = M; part <= (config.amsgrad ? VMAX : V); part++) {
            write_doubles(to, part, zeros);
            expect_rounded(to, 0, part, zeros, 0);
        }
    }
}

/* All of m and then v in short rows, or each row's m and v in turn. Then some of v is zeroed. */
TEST(small_moments, an_m_without_a_true_v_leaves_the_rest_of_its_block_alone) {
    enum { WIDTH = 7 };
    for (int choice = 0; choice < 4; choice++) {
        optim_config config = base_config();
        config.beta1 = choice % 2 ? 0.98 : 0.9;
        const optim_tensor tensor = in_format(OPTIM_FORMAT_4BIT, COUNT);
        optim_optimizer *optimizer = optimizer_of(config, &tensor);
        float m[COUNT], v[COUNT];
        uint64_t seed = 9;
        for (int i = 0; i < COUNT; i++) {
            m[i] = (float)random_magnitude(&seed, -11, -11);
            v[i] = 0x1p-20F;
        }
        if (choice / 2)
            OK(optim_write_state(optimizer, 0, OPTIM_MOMENT1, 0, COUNT, m));
        for (int i = 0; i < COUNT; i += WIDTH) {
            if (choice / 2 == 0)
                OK(optim_write_state(optimizer, 0, OPTIM_MOMENT1, i, WIDTH, m + i));
            OK(optim_write_state(optimizer, 0, OPTIM_MOMENT2, i, WIDTH, v + i));
        }
        for (int i = 0; i < COUNT; i += 16) {
            m[i] = 0;
            OK(optim_write_state(optimizer, 0, OPTIM_MOMENT2, i, 1, &m[i]));
        }
        const double *values = read_doubles(optimizer, 0, OPTIM_MOMENT1);
        for (int i = 0; i < COUNT; i++)
            NEAR(values[i], (double)m[i], fabs((double)m[i]) * (choice % 2 ? 0.05 : 0.5));
    }
}

TEST(small_moments, a_load_that_converts_leaves_nothing_of_a_larger_maximum) {
    optim_config config = base_config();
    config.amsgrad = true;
    const optim_tensor full = in_format(OPTIM_FORMAT_BF16, COUNT),
                       small = in_format(OPTIM_FORMAT_8BIT, COUNT);
    optim_optimizer *from = optimizer_of(config, &full), *to = optimizer_of(config, &small);
    struct tape tape = {0};
    step_randomly(from, &full, -12, -10, &(uint64_t){8});
    step_randomly(to, &small, 0, 2, &(uint64_t){8});
    OK(SAVE(from, &tape, .weights = false));
    OK(LOAD(to, &tape, .weights = false));
    for (enum part part = M; part <= VMAX; part++)
        expect_rounded(to, 0, part, read_doubles(from, 0, (optim_state)(part - M)), 1);
}

/* The samples have one step of run_gradient. Tensors "a" to "c" asked for 8 bits, and in version 3
 * "d" to "f" for 4. The first is lazy, each second has AMSGrad, and each third a beta1 of 0.99. */
static optim_optimizer *load_sample(int version, optim_format moment1, optim_format moment2) {
    char path[sizeof TEST_DATA + 64];
    optim_config config = base_config();
    optim_optimizer *optimizer = test_optimizer(config);
    OK(optim_add_group(optimizer, &(optim_config){.size = sizeof config, .eps = 1, .amsgrad = true},
                       NULL));
    OK(optim_add_group(optimizer, &config, NULL));
    for (int id = 0; id < (version == 2 ? 3 : 6); id++) {
        const optim_format asked = narrow[id / 3];
        add_owned(optimizer, named((const char[]){(char)('a' + id), 0},
                                   (struct spec){32, .group = id % 3,
                                                 .moment1_format = moment1 ? moment1 : asked,
                                                 .moment2_format = moment2 ? moment2 : asked,
                                                 .sparsity = id ? OPTIM_DENSE : OPTIM_SPARSE_LAZY,
                                                 .row_width = id ? 0 : 16}));
    }
    snprintf(path, sizeof path, TEST_DATA "/checkpoints/v%d_small_moments.safetensors", version);
    OK(optim_load(optimizer, &LOADING(.path = path)));
    return optimizer;
}

TEST(small_moments, of_version_3_load) {
    optim_optimizer *optimizer = load_sample(3, OPTIM_FORMAT_DEFAULT, OPTIM_FORMAT_DEFAULT);
    for (int id = 0; id < 6; id++) {
        double m[32], v[32];
        for (int i = 0; i < 32; i++) {
            m[i] = (id % 3 == 2 ? 0.01 : 0.1) * run_gradient(0, i);
            v[i] = 0.001 * pow(run_gradient(0, i), 2);
        }
        expect_rounded(optimizer, id, M, m, 1);
        expect_rounded(optimizer, id, V, v, 1);
        if (id % 3 == 1)
            expect_rounded(optimizer, id, VMAX, v, 1);
    }
}

/* Release 0.2.0 had v and its maximum in bf16 there, and every m on the 8-bit grid. */
TEST(small_moments, of_version_2_are_converted_or_kept_by_a_caller_who_names_bf16) {
    optim_optimizer *exact = load_sample(2, OPTIM_FORMAT_FULL, OPTIM_FORMAT_FULL);
    optim_optimizer *converted = load_sample(2, OPTIM_FORMAT_DEFAULT, OPTIM_FORMAT_DEFAULT);
    optim_optimizer *kept = load_sample(2, OPTIM_FORMAT_DEFAULT, OPTIM_FORMAT_BF16);
    for (int id = 0; id < 3; id++)
        for (enum part part = M; part <= (id == 1 ? VMAX : V); part++) {
            const double *values = read_doubles(exact, id, (optim_state)(part - M));
            const double g = run_gradient(0, 1);
            NEAR(values[1] / (part > M ? 0.001 * g * g : id == 2 ? 0.01 * g : 0.1 * g), 1, 0.125);
            expect_rounded(converted, id, part, values, 1);
            if (id == 1)
                expect_rounded(kept, id, part, values, 0);
        }
}
