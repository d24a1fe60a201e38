/* The packed loops take several rows, or part of one, in a batch. */
#include "support/checkpoints.h"
#include "support/isas.h"
#include "support/random.h"
#include "support/scenario.h"

enum { ROWS = 80, MOST_ENTRIES = 100 };

/* On either side of a line, a group of lines and a batch. */
static const int64_t widths[] = {16, 32, 48, 64, 144, 320, 512, 528, 1024, 1056};

/* Some are zero, and one may be out of every block's reach, or no number. */
static void draw(void *values, optim_dtype dtype, int64_t count, uint64_t *seed) {
    const float strays[] = {1e9F, 3e38F, INFINITY, NAN};
    const int stray = random_below(seed, 4 * (int)count + 1);
    for (int64_t i = 0; i < count; i++) {
        const float value = i == stray ? strays[random_below(seed, LENGTH(strays))]
                                       : (float)random_magnitude(seed, -20, 0) * (float)(i % 9 > 0);
        uint32_t bits;
        memcpy(&bits, &value, sizeof bits);
        if (dtype == OPTIM_F32)
            ((uint32_t *)values)[i] = bits;
        else
            ((uint16_t *)values)[i] = (uint16_t)(bits >> 16);
    }
}

/* The gradients are left in `grad`. */
static optim_optimizer *stepped_table(optim_isa isa, uint64_t seed, char *grad) {
    optim_config config = random_config(&seed);
    config.ema_decay = random_below(&seed, 3) ? 0 : 0.25;
    const int64_t width = widths[random_below(&seed, LENGTH(widths))];
    const optim_format formats[] = {OPTIM_FORMAT_BF16, OPTIM_FORMAT_8BIT, OPTIM_FORMAT_4BIT};
    optim_tensor table = {OPTIM_TENSOR_INIT, .count = ROWS * width, .row_width = width};
    table.data = make_scratch((size_t)table.count * sizeof(float));
    table.dtype = random_below(&seed, 2) ? OPTIM_F32 : OPTIM_BF16;
    table.grad_dtype = random_below(&seed, 2) ? OPTIM_F32 : OPTIM_BF16;
    table.sparsity = (optim_sparsity)(OPTIM_SPARSE + random_below(&seed, 3));
    table.moment1_format = formats[random_below(&seed, LENGTH(formats))];
    table.moment2_format = formats[random_below(&seed, LENGTH(formats))];
    if (random_below(&seed, 5) == 0) {
        config.beta1 = 0;
        table.moment1_format = OPTIM_FORMAT_NONE;
    }
    draw(table.data, table.dtype, table.count, &seed);

    optim_context *context =
        make_context((optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT, .isa = isa});
    optim_optimizer *optimizer = NULL;
    OK(optim_create(context, &config, &optimizer));
    destroy_with_buffers(optimizer, context);
    OK(optim_add(optimizer, &table, NULL));
    OK(optim_set_step_options(optimizer, &OPTIONS(.zero_grad = random_below(&seed, 2))));
    for (int step = 0; step < 3; step++) {
        int64_t indices[MOST_ENTRIES];
        const optim_rows rows = {OPTIM_ROWS_INIT, .indices = indices, .values = grad,
                                 .count = random_below(&seed, MOST_ENTRIES)};
        for (int64_t entry = 0; entry < rows.count; entry++)
            indices[entry] = random_below(&seed, ROWS);
        draw(grad, table.grad_dtype, rows.count * width, &seed);
        OK(optim_set_rows(optimizer, 0, &rows));
        OK(optim_step(optimizer));
    }
    return optimizer;
}

static void expect_same_state(optim_optimizer *ours, optim_optimizer *theirs, optim_state state) {
    optim_tensor tensor = {OPTIM_TENSOR_INIT};
    OK(optim_get_tensor(ours, 0, &tensor));
    const double *a = read_doubles(ours, 0, state), *b = read_doubles(theirs, 0, state);
    for (int i = 0; a && i < tensor.count; i++)
        if (!same_bytes(&a[i], &b[i], sizeof *a) && !(isnan(a[i]) && isnan(b[i])))
            fail_at(__FILE__, __LINE__, "element %d of state %d is %a, not %a", i, (int)state, a[i],
                    b[i]);
}

static void compare_tables(optim_isa isa) {
    const optim_state states[] = {OPTIM_MOMENT1, OPTIM_MOMENT2, OPTIM_MOMENT2_MAX, OPTIM_MASTER,
                                  OPTIM_EMA};
    const size_t bytes = (size_t)widths[LENGTH(widths) - 1] * MOST_ENTRIES * sizeof(float);
    for (int round = 0; round < 200; round++) {
        set_scene("round %d", round);
        char *grads = memset(make_scratch(2 * bytes), 0, 2 * bytes);
        optim_optimizer *ours = stepped_table(isa, (uint64_t)round, grads);
        optim_optimizer *theirs = stepped_table(OPTIM_ISA_PORTABLE, (uint64_t)round, grads + bytes);
        EXPECT(same_bytes(grads, grads + bytes, bytes));
        for (int k = 0; k < LENGTH(states); k++)
            expect_same_state(ours, theirs, states[k]);
        release_buffers();
    }
}

TEST_VECTOR_ISAS(batches, compact_rows_of_any_width_match_the_portable_loop, compare_tables)
