/* Sparse gradients, lazy and not. */
#include "support/numbers.h"
#include "support/random.h"
#include "support/scenario.h"

#define TABLE(rows, width, kind, ...)                                                              \
    TENSOR((int64_t)(rows) * (width), .sparsity = (kind), .row_width = (width), __VA_ARGS__)

TEST(sparse, an_empty_list_advances_t_but_no_list_does_not) {
    optim_config config = base_config();
    config.decoupled_decay = true;
    config.weight_decay = 0.5;
    EACH_ROUTE () {
        optim_tensor tables[] = {TABLE(3, 2, OPTIM_SPARSE_LAZY), TABLE(3, 2, OPTIM_SPARSE),
                                 TABLE(0, 2, OPTIM_SPARSE), TABLE(3, 2, OPTIM_SPARSE)};
        for (int i = 0; i < 3; i++)
            give_rows(&tables[i], OPTIM_INDEX_I64, NULL, 0, NULL);
        step_once(route, config, tables, LENGTH(tables));
        for (int i = 0; i < LENGTH(tables); i++) {
            EXPECT(steps_of(&tables[i]) == (i < 3));
            ALL_NEAR(&tables[i], P, i == 1 ? 0.95 : 1, 1e-7);
        }
    }
}

TEST(sparse, an_index_out_of_range_stops_the_whole_step) {
    static const struct {
        int64_t index;
        optim_index_type type;
        const char *words;
    } cases[] = {{3, OPTIM_INDEX_I64, "\"table\": indices[1] is 3, but there are 3 rows"},
                 {-1, OPTIM_INDEX_I32, "indices[1] is -1"},
                 {INT64_C(1) << 32, OPTIM_INDEX_I64, "is 4294967296"},
                 {INT64_MIN, OPTIM_INDEX_I64, "is -9223372036854775808"}};
    for (int i = 0; i < LENGTH(cases); i++) {
        EACH_ROUTE_FROM (FUSED) {
            optim_config config = base_config();
            optim_tensor tensors[] = {TENSOR(5), TABLE(3, 1, OPTIM_SPARSE_LAZY_PER_ROW)};
            tensors[1].name = "table";
            give_rows(&tensors[1], cases[i].type, (int64_t[]){0, cases[i].index}, 2,
                      (double[]){1, 1});
            const uint64_t before = digest(tensors, 2);
            struct trial trial = begin_trial(route, &config, 1, tensors, 2);
            trial.options = &OPTIONS(.max_grad_norm = i % 2 * 100);
            const optim_status status = try_step(&trial);
            if (!tests_a_gpu())
                REFUSED(status, OPTIM_ERROR_INVALID, cases[i].words);
            else
                EXPECT(status == OPTIM_OK && trial.report.skip_reasons == OPTIM_SKIP_BAD_INDEX);
            EXPECT(digest(tensors, 2) == before);

            give_rows(&tensors[1], cases[i].type, (int64_t[]){0}, 1, (double[]){1});
            take_steps(&trial, 1);
            EXPECT(!trial.report.skipped && steps_of(&tensors[0]) == 1);
        }
    }
}

/* Random rows for `table`, and the same gradient scattered into `dense`, summed in input order. */
static void scatter_random_rows(optim_tensor *table, const optim_tensor *dense, int count,
                                bool *listed, uint64_t *seed) {
    const int64_t width = table->row_width;
    int64_t *indices = make_scratch((size_t)count * sizeof *indices);
    double *values = make_scratch((size_t)(count * width) * sizeof *values);
    double *sums = make_scratch((size_t)table->count * sizeof *sums);
    memset(listed, 0, (size_t)(table->count / width));
    for (int i = 0; i < count; i++) {
        indices[i] = random_below(seed, 1 + random_below(seed, (int)(table->count / width)));
        listed[indices[i]] = true;
        for (int64_t column = 0; column < width; column++) {
            double *sum = &sums[indices[i] * width + column];
            values[i * width + column] =
                rounded_to(part_dtype(table, G), random_magnitude(seed, -8, 3));
            *sum = rounded_to(part_dtype(dense, G), *sum + values[i * width + column]);
        }
    }
    give_rows(table, (optim_index_type)random_below(seed, 2), indices, count, values);
    put(dense, G, sums);
}

/* A listed row, or any row of a step that is not lazy, has the bits of the dense step. */
static void compare_with_dense(uint64_t seed, int rows, int64_t width, int count) {
    optim_config config = random_config(&seed);
    const optim_dtype dtype = (optim_dtype)(OPTIM_F32 + random_below(&seed, 4));
    const bool lazy = random_below(&seed, 2);
    optim_tensor table =
        TABLE(rows, width, lazy ? OPTIM_SPARSE_LAZY : OPTIM_SPARSE, .dtype = dtype);
    optim_tensor dense =
        TENSOR(table.count, dtype, .grad_dtype = dtype == OPTIM_F64 ? dtype : OPTIM_F32);
    const size_t bytes = (size_t)table.count * sizeof(double);
    double *before = make_scratch(ALL_PARTS * bytes), *got = make_scratch(bytes),
           *wanted = make_scratch(bytes);
    bool *listed = make_scratch((size_t)rows);

    struct trial trial = begin_trial((enum route)(seed % ROUTES), &config, 1, &table, 1);
    for (int step = 0; step < 3; step++) {
        scatter_random_rows(&table, &dense, count, listed, &seed);
        for (enum part part = P; part < ALL_PARTS; part++) {
            if (part == G || !part_of(&table, part))
                continue;
            get(&table, part, before + part * table.count);
            put(&dense, part, before + part * table.count);
        }
        take_steps(&trial, 1);
        step_once(MULTI, config, &dense, 1);
        for (enum part part = P; part < ALL_PARTS; part++) {
            if (part == G || !part_of(&table, part))
                continue;
            get(&table, part, got);
            get(&dense, part, wanted);
            for (int64_t i = 0; i < table.count; i++)
                EXPECT(got[i] ==
                       (lazy && !listed[i / width] ? before[part * table.count + i] : wanted[i]));
        }
    }
    release_buffers();
}

TEST(sparse, any_width_and_option_agrees_with_the_dense_step) {
    static const int64_t widths[] = {1, 2, 3, 7, 15, 16, 17, 64, 100, 1030};
    for (int seed = 0; seed < 4 * LENGTH(widths); seed++) {
        const int64_t width = widths[seed % LENGTH(widths)];
        set_scene("seed %d", seed);
        compare_with_dense((uint64_t)seed, width > 100 ? 9 : 41, width, width > 100 ? 20 : 60);
    }
}

TEST(sparse, long_lists_agree_with_the_dense_step) {
    static const int counts[] = {1023, 1024, 1025, 2049, 5000, 9001};
    for (int i = 0; i < LENGTH(counts); i++) {
        set_scene("%d rows", counts[i]);
        compare_with_dense((uint64_t)i, 6000, 3, counts[i]);
    }
}

/* 2^24 + 1 rounds back to 2^24, so any other order would give more. */
TEST(sparse, a_row_repeated_100000_times_is_summed_in_input_order) {
    enum { REPEATS = 100000 };
    int64_t *indices = make_scratch(REPEATS * sizeof *indices);
    double *values = make_scratch(REPEATS * sizeof *values);
    optim_config config = base_config();
    optim_tensor table = TABLE(9, 1, OPTIM_SPARSE_LAZY);
    config.beta1 = 0;
    for (int i = 0; i < REPEATS; i++) {
        indices[i] = i % 1000 == 999 ? 2 : 7;
        values[i] = i ? 1 : 0x1p24;
    }
    give_rows(&table, OPTIM_INDEX_I32, indices, REPEATS, values);
    step_once(DENSE, config, &table, 1);
    EXPECT(at(&table, M, 7) == 0x1p24 && at(&table, M, 2) == 100);
}

TEST(sparse, a_fused_step_takes_the_norm_of_the_merged_rows_and_skips_them_too) {
    EACH_ROUTE_FROM (FUSED) {
        optim_config config = base_config();
        optim_tensor tensors[] = {TABLE(4, 1, OPTIM_SPARSE_LAZY), TENSOR(1)};
        struct trial trial = begin_trial(route, &config, 1, tensors, 2);
        trial.options = &OPTIONS(.max_grad_norm = 1, .check_finite = true);
        fill(&tensors[1], G, 4);
        give_rows(&tensors[0], OPTIM_INDEX_I64, (int64_t[]){3, 1, 3, 1}, 4,
                  (double[]){1, 9, 2, -9});
        take_steps(&trial, 1);
        EXPECT(trial.report.grad_norm == 5);
        NEAR(at(&tensors[0], M, 3), 0.06, 1e-7);

        give_rows(&tensors[0], OPTIM_INDEX_I64, (int64_t[]){2, 2}, 2, (double[]){3e38, 3e38});
        const uint64_t before = digest(tensors, 2);
        take_steps(&trial, 1);
        EXPECT(trial.report.skipped && digest(tensors, 2) == before);
    }
}

static int64_t scratch_for_table(int rows) {
    struct allocations allocations = {0};
    optim_config config = base_config();
    optim_tensor table = TABLE(rows, 1, OPTIM_SPARSE_LAZY);
    struct trial trial = begin_trial(FUSED, &config, 1, &table, 1);
    trial.context = counting_context(&allocations);
    trial.options = &OPTIONS(.max_grad_norm = 1);
    give_rows(&table, OPTIM_INDEX_I64, (int64_t[]){rows - 1, 0}, 2, (double[]){1, 1});
    take_steps(&trial, 1);
    const struct allocations first = allocations;
    give_rows(&table, OPTIM_INDEX_I64, (int64_t[]){1}, 1, (double[]){1});
    take_steps(&trial, 1);
    EXPECT(allocations.calls == first.calls);
    release_buffers();
    return first.bytes;
}

TEST(sparse, scratch_does_not_depend_on_the_size_of_the_table) {
    EXPECT(scratch_for_table(10) == scratch_for_table(1000000));
}

#define REFUSED_ROWS(change, status, words)                                                        \
    (tensor = good, rows = *good.rows, (change),                                                   \
     REFUSED(optim_adam_sparse(context, &config, &tensor, &rows), (status), (words)))

TEST(sparse, bad_tables_and_rows_are_refused) {
    const optim_config config = base_config();
    optim_context *context = test_context();
    optim_tensor good = TABLE(3, 2, OPTIM_SPARSE_LAZY_PER_ROW), tensor;
    optim_rows rows;
    give_rows(&good, OPTIM_INDEX_I64, (int64_t[]){0}, 1, (double[]){1, 1});
    REFUSED_ROWS(tensor.row_width = 4, OPTIM_ERROR_INVALID, "row_width is 4");
    REFUSED_ROWS(tensor.row_width = 0, OPTIM_ERROR_INVALID, "row_width is 0");
    REFUSED_ROWS(tensor.sparsity = OPTIM_DENSE, OPTIM_ERROR_INVALID, "OPTIM_DENSE");
    REFUSED_ROWS(tensor.sparsity = (optim_sparsity)4, OPTIM_ERROR_INVALID, "sparsity is 4");
    REFUSED_ROWS(tensor.grad = rows.values, OPTIM_ERROR_INVALID, "both grad and rows");
    REFUSED_ROWS(tensor.row_steps = NULL, OPTIM_ERROR_INVALID, "row_steps is NULL");
    REFUSED_ROWS(rows.size = 1, OPTIM_ERROR_INVALID, "optim_rows.size is 1");
    REFUSED_ROWS(rows.count = -1, OPTIM_ERROR_INVALID, "rows.count is -1");
    REFUSED_ROWS(rows.count = INT64_MAX, OPTIM_ERROR_INVALID, "rows.count is");
    REFUSED_ROWS(rows.indices = NULL, OPTIM_ERROR_INVALID, "rows.indices is NULL");
    REFUSED_ROWS(rows.values = NULL, OPTIM_ERROR_INVALID, "rows.values is NULL");
    REFUSED_ROWS(rows.index_type = (optim_index_type)2, OPTIM_ERROR_INVALID, "index_type is 2");
    REFUSED_ROWS(rows.values = good.moment1, OPTIM_ERROR_OVERLAP, "rows.values overlaps moment1");
    REFUSED_ROWS(rows.indices = good.row_steps, OPTIM_ERROR_OVERLAP, "overlaps row_steps");
    tensor = good;
    tensor.rows = NULL;
    tensor.grad = TENSOR(6).grad;
    REFUSED(optim_adam_dense(context, &config, &tensor), OPTIM_ERROR_UNSUPPORTED, "grad is dense");
    EXPECT(steps_of(&good) == 0);
}

TEST(sparse, a_negative_step_count_for_a_row_is_refused) {
    const optim_tensor table = TENSOR(2, .sparsity = OPTIM_SPARSE_LAZY_PER_ROW, .row_width = 1);
    const int64_t steps[] = {3, -1};
    optim_optimizer *optimizer = test_optimizer(base_config());
    OK(optim_add(optimizer, &table, NULL));
    REFUSED(optim_write_state(optimizer, 0, OPTIM_ROW_STEPS, 0, 2, steps), OPTIM_ERROR_INVALID,
            "step count is -1");
    EXPECT(row_steps_of(&table, 0) == 0);
}
