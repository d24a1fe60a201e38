/* Rows that are listed so often that a block of their own sums them. */
#include "gpu/fixture.h"
#include "support/random.h"

/* Around the length that makes a row long, and around the entries that a block holds at once. */
static const int repeats[] = {63, 64, 1, 65, 64, 64, 0, 127, 128, 2, 129, 256, 257, 700};

static int64_t *shuffled_rows(int64_t *count, uint64_t *seed) {
    *count = 0;
    for (int row = 0; row < LENGTH(repeats); row++)
        *count += repeats[row];
    int64_t *rows = make_scratch((size_t)*count * sizeof *rows);
    for (int row = 0, done = 0; row < LENGTH(repeats); row++) {
        for (int k = 0; k < repeats[row]; k++, done++) {
            const int place = random_below(seed, done + 1);
            rows[done] = rows[place];
            rows[place] = row;
        }
    }
    return rows;
}

/* With beta1 = 0, m is the gradient. The values differ so much that any other order would show. */
static void expect_sums_in_order(struct spec spec, uint64_t seed) {
    const int64_t width = spec.row_width;
    int64_t count = 0;
    const int64_t *rows = shuffled_rows(&count, &seed);
    double *values = make_scratch((size_t)(count * width) * sizeof *values);
    for (int64_t i = 0; i < count * width; i++)
        values[i] = random_magnitude(&seed, -10, 10);
    spec.count = LENGTH(repeats) * width;
    optim_tensor table = make_tensor(spec);
    give_rows(&table, OPTIM_INDEX_I64, rows, count, values);
    get(&table, G, values);

    double *sums = make_scratch((size_t)spec.count * sizeof *sums), squares = 0;
    for (int64_t i = 0; i < count * width; i++) {
        double *sum = &sums[rows[i / width] * width + i % width];
        *sum = spec.dtype == OPTIM_F64 ? *sum + values[i] : (float)*sum + (float)values[i];
    }
    optim_config config = base_config();
    config.beta1 = 0;
    struct trial trial = begin_trial(FUSED, &config, 1, &table, 1);
    trial.options = &OPTIONS(.check_finite = true, .zero_grad = true);
    take_steps(&trial, 1);
    get(&table, M, values);
    for (int64_t i = 0; i < spec.count; i++) {
        NEAR(values[i], sums[i], 0);
        squares += sums[i] * sums[i];
    }
    NEAR(trial.report.grad_norm / sqrt(squares), 1, 1e-14);
    ALL_NEAR(&table, G, 0, 0);
    release_buffers();
}

Test(long_rows, repeats_are_summed_in_the_order_given) {
    static const int64_t widths[] = {1, 16, 35};
    EACH_DTYPE () {
        for (int i = 0; i < LENGTH(widths); i++) {
            set_scene("dtype %d, width %d", (int)dtype, (int)widths[i]);
            expect_sums_in_order(
                (struct spec){.dtype = dtype, .sparsity = OPTIM_SPARSE + i, .row_width = widths[i]},
                dtype);
        }
    }
}
