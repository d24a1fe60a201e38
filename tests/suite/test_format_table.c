/* What holds for every moment's format in fused/formats/table.h, so a new row is tested too. */
#include "fused/formats/table.h"
#include "support/checkpoints.h"
#include "support/isas.h"
#include "support/random.h"

/* Rows that cut through blocks and bytes, and a last block that is not whole. */
enum { ROWS = 29, WIDTH = 21 };

static const optim_state moments[] = {OPTIM_MOMENT1, OPTIM_MOMENT2, OPTIM_MOMENT2_MAX};

struct mix {
    optim_format moment1, moment2;
    bool amsgrad;
};

/* An optimizer with one tensor. That of the portable loops is on the host, whatever the device. */
struct subject {
    optim_context *context;
    optim_optimizer *optimizer;
    optim_config config;
    float *weights, *grad;
    int64_t count;
    bool is_on_host;
};

static void for_each_mix(void (*check)(struct mix, optim_context_options),
                         optim_context_options options) {
#define AS_ROW(id, name, ...) {id, name},
    static const struct {
        optim_format id;
        const char *name;
    } rows[] = {EACH_MOMENT_FORMAT(AS_ROW)};
    for (int choice = 0; choice < 2 * LENGTH(rows) * LENGTH(rows); choice++) {
        const int m = choice / 2 % LENGTH(rows), v = choice / 2 / LENGTH(rows);
        if (!is_one_of((int)rows[m].id, MOMENT1_FORMATS) ||
            !is_one_of((int)rows[v].id, MOMENT2_FORMATS))
            continue;
        set_scene("%s m, %s v%s", rows[m].name, rows[v].name, choice % 2 ? ", AMSGrad" : "");
        check((struct mix){rows[m].id, rows[v].id, choice % 2}, options);
        release_buffers();
    }
}

static void give_buffers(struct subject *subject, int64_t count) {
    const size_t bytes = (size_t)count * sizeof(float);
    subject->count = count;
    subject->weights = subject->is_on_host ? make_scratch(bytes) : make_buffer(bytes, 0);
    subject->grad = subject->is_on_host ? make_scratch(bytes) : make_buffer(bytes, 0);
}

static struct subject begin(struct mix mix, optim_context_options options, int64_t width) {
    struct subject subject = {make_context(options), .config = base_config(),
                              .is_on_host = options.isa == OPTIM_ISA_PORTABLE};
    subject.config.amsgrad = mix.amsgrad;
    give_buffers(&subject, ROWS * width);
    OK(optim_create(subject.context, &subject.config, &subject.optimizer));
    destroy_with_buffers(subject.optimizer, subject.context);
    OK(optim_add(subject.optimizer,
                 &(optim_tensor){OPTIM_TENSOR_INIT, .name = "w", .data = subject.weights,
                                 .grad = subject.grad, .count = subject.count,
                                 .shape = (int64_t[]){ROWS, width}, .dims = 2,
                                 .moment1_format = mix.moment1, .moment2_format = mix.moment2},
                 NULL));
    return subject;
}

/* The gradients lie within a few octaves, which any format reaches. */
static void train(struct subject *subject, int first, int end) {
    float *grad =
        subject->is_on_host ? subject->grad : make_scratch((size_t)subject->count * sizeof *grad);
    for (int step = first; step < end; step++) {
        uint64_t seed = (uint64_t)step;
        for (int64_t i = 0; i < subject->count; i++)
            grad[i] = (float)(fabs(random_magnitude(&seed, -1, 0)) * (i % 3 ? 1 : -1.5));
        if (!subject->is_on_host)
            to_device(subject->grad, grad, (size_t)subject->count * sizeof *grad);
        OK(optim_step(subject->optimizer));
    }
}

static struct tape saved(const struct subject *subject) {
    struct tape tape = {0};
    OK(SAVE(subject->optimizer, &tape, .weights = true));
    return tape;
}

static void expect_same_bytes(const struct subject *a, const struct subject *b) {
    const struct tape first = saved(a), second = saved(b);
    EXPECT(first.length == second.length && same_bytes(first.bytes, second.bytes, first.length));
}

/* Element i of `ours` has the moments of element from[i] of `theirs`, or zeros for -1. The error is
 * over the length of all. */
static void expect_moments(const struct subject *ours, optim_optimizer *theirs, const int64_t *from,
                           double error) {
    for (int k = 0; k < LENGTH(moments); k++) {
        const double *values = read_doubles(ours->optimizer, 0, moments[k]);
        const double *all = read_doubles(theirs, 0, moments[k]);
        double distance = 0, length = 0;
        for (int64_t i = 0; values && all && i < ours->count; i++) {
            const double wanted = !from ? all[i] : from[i] < 0 ? 0 : all[from[i]];
            distance = hypot(distance, values[i] - wanted);
            length = hypot(length, wanted);
        }
        NEAR(distance, 0, error * length);
    }
}

/* That of a few roundings in the coarser of the two formats. */
static double error_of(struct mix mix) {
    const int64_t bits = lesser(format_bits((int)mix.moment1), format_bits((int)mix.moment2));
    return bits == 32 ? 0 : bits == 16 ? 0x1p-7 : bits == 8 ? 0x1p-3 : 0.5;
}

static struct subject in_f32(struct mix mix, optim_context_options options) {
    return begin((struct mix){OPTIM_FORMAT_FULL, OPTIM_FORMAT_FULL, mix.amsgrad}, options, WIDTH);
}

static void switch_amsgrad(struct subject *subject) {
    subject->config.amsgrad = !subject->config.amsgrad;
    OK(optim_set_config(subject->optimizer, 0, &subject->config));
}

/* Returns where each element came from. */
static int64_t *shuffle_rows(struct subject *subject) {
    enum { NEW_ROWS = ROWS + 4 };
    const int64_t width = subject->count / ROWS;
    int64_t *sources = make_scratch(NEW_ROWS * sizeof *sources);
    int64_t *from = make_scratch((size_t)(NEW_ROWS * width) * sizeof *from);
    for (int64_t i = 0; i < NEW_ROWS * width; i++) {
        const int64_t row = sources[i / width] = (i / width * 7 + 3) % (ROWS + 1) - 1;
        from[i] = row < 0 ? -1 : row * width + i % width;
    }
    give_buffers(subject, NEW_ROWS * width);
    OK(optim_resize(
        subject->optimizer, 0,
        &(optim_new_rows){OPTIM_NEW_ROWS_INIT, .data = subject->weights, .grad = subject->grad,
                          .row_count = NEW_ROWS,
                          .sources = subject->is_on_host
                                         ? sources
                                         : make_copy(sources, NEW_ROWS * sizeof *sources)}));
    return from;
}

static void compare_with_portable(struct mix mix, optim_context_options options) {
    const optim_context_options portable = {OPTIM_CONTEXT_OPTIONS_INIT, .isa = OPTIM_ISA_PORTABLE};
    struct subject both[] = {begin(mix, options, WIDTH), begin(mix, portable, WIDTH)};
    for (int k = 0; k < 2; k++) {
        train(&both[k], 0, 3);
        shuffle_rows(&both[k]);
        train(&both[k], 3, 4);
    }
    expect_same_bytes(&both[0], &both[1]);
}

TEST(format_table, every_mix_has_the_bytes_of_the_portable_loops) {
    for_each_mix(compare_with_portable, device_options());
}

static void compare_mixes_of(optim_isa isa) {
    for_each_mix(compare_with_portable,
                 (optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT, .isa = isa});
}

TEST_VECTOR_ISAS(format_table, every_mix_has_the_portable_bytes, compare_mixes_of)

static void follow_f32(struct mix mix, optim_context_options options) {
    struct subject both[] = {begin(mix, options, WIDTH), in_f32(mix, options)};
    for (int k = 0; k < 2; k++) {
        train(&both[k], 0, 3);
        switch_amsgrad(&both[k]);
    }
    expect_moments(&both[0], both[1].optimizer, NULL, error_of(mix));
}

TEST(format_table, every_mix_follows_f32_and_keeps_its_moments_when_amsgrad_is_switched) {
    for_each_mix(follow_f32, device_options());
}

static void resume_and_convert(struct mix mix, optim_context_options options) {
    struct subject run = begin(mix, options, WIDTH), resumed = begin(mix, options, WIDTH);
    struct subject wide = in_f32(mix, options);
    train(&run, 0, 2);
    struct tape tape = saved(&run);
    OK(LOAD(wide.optimizer, &tape, .weights = true));
    expect_moments(&wide, run.optimizer, NULL, 0);
    OK(LOAD(resumed.optimizer, &tape, .weights = true));
    train(&run, 2, 3);
    train(&resumed, 2, 3);
    expect_same_bytes(&resumed, &run);

    tape = saved(&wide);
    OK(LOAD(run.optimizer, &tape, .weights = true));
    expect_moments(&run, wide.optimizer, NULL, error_of(mix));
}

TEST(format_table, every_mix_resumes_bit_for_bit_and_loads_to_and_from_f32) {
    for_each_mix(resume_and_convert, device_options());
}

static void load_into_more_rows(struct mix mix, optim_context_options options) {
    struct subject run = begin(mix, options, WIDTH), grown = begin(mix, options, WIDTH);
    train(&run, 0, 2);
    struct tape tape = saved(&run);
    int64_t *from = shuffle_rows(&grown);
    for (int64_t i = 0; i < grown.count; i++)
        from[i] = i < run.count ? i : -1;
    OK(LOAD(grown.optimizer, &tape, .allow_growth = true));
    expect_moments(&grown, run.optimizer, from, 0);

    struct subject narrow = begin(mix, options, BLOCK_ELEMENTS);
    REFUSED(LOAD(narrow.optimizer, &tape, .allow_growth = true), OPTIM_ERROR_MISMATCH, "count");
}

TEST(format_table, every_mix_loads_into_a_tensor_that_has_grown) {
    for_each_mix(load_into_more_rows, device_options());
}

/* A table that lists every row has the bytes of a dense tensor. */
static void step_rows(struct mix mix, optim_context_options options) {
    struct subject dense = begin(mix, options, BLOCK_ELEMENTS);
    struct subject table = begin(mix, options, BLOCK_ELEMENTS);
    int64_t indices[ROWS];
    for (int64_t row = 0; row < ROWS; row++)
        indices[row] = row;
    OK(optim_create(table.context, &table.config, &table.optimizer));
    destroy_with_buffers(table.optimizer, NULL);
    OK(optim_add(
        table.optimizer,
        &(optim_tensor){OPTIM_TENSOR_INIT, .name = "w", .data = table.weights, .count = table.count,
                        .sparsity = OPTIM_SPARSE, .row_width = BLOCK_ELEMENTS,
                        .rows = &(optim_rows){OPTIM_ROWS_INIT,
                                              .indices = make_copy(indices, sizeof indices),
                                              .values = table.grad, .count = ROWS},
                        .moment1_format = mix.moment1, .moment2_format = mix.moment2},
        NULL));
    train(&dense, 0, 2);
    train(&table, 0, 2);
    expect_same_bytes(&table, &dense);
}

TEST(format_table, every_mix_steps_sparse_rows_as_it_does_a_dense_gradient) {
    for_each_mix(step_rows, device_options());
}

/* Whole blocks move as they are, and others are stored anew. */
static void resize(struct mix mix, optim_context_options options) {
    for (int64_t width = BLOCK_ELEMENTS; width <= WIDTH; width += WIDTH - BLOCK_ELEMENTS) {
        struct subject resized = begin(mix, options, width), before = begin(mix, options, width);
        train(&resized, 0, 2);
        train(&before, 0, 2);
        const int64_t *from = shuffle_rows(&resized);
        expect_moments(&resized, before.optimizer, from, width == WIDTH ? error_of(mix) : 0);
    }
}

TEST(format_table, every_mix_keeps_its_moments_in_a_resize) {
    for_each_mix(resize, device_options());
}
