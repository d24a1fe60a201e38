/* A long list of rows is sorted and shared by several tasks. */
#include "support/random.h"
#include "support/scenario.h"

enum { ROWS = 3000, WIDTH = 16, LISTED = 20000 };

enum pattern { UNIFORM, CROWDED, DESCENDING, ONE_ROW, BOTH_ENDS, PATTERNS };

static int64_t row_in(enum pattern pattern, int place, uint64_t *seed) {
    switch (pattern) {
    case UNIFORM:
        return random_below(seed, ROWS);
    case CROWDED:
        return ROWS / (1 + random_below(seed, ROWS)) - 1;
    case DESCENDING:
        return (int64_t)(LISTED - 1 - place) * ROWS / LISTED;
    case ONE_ROW:
        return 5;
    default:
        return place % 3 ? ROWS - 1 : 0;
    }
}

static void run_backwards(void *user, int32_t count, void (*task)(void *, int32_t), void *work) {
    (void)user;
    while (count-- > 0)
        task(work, count);
}

static optim_context *context_with(int32_t threads) {
    return make_context((optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT, .threads = threads,
                                                .parallel_for = run_backwards});
}

/* Without beta1, m is the merged gradient itself. */
static void step_listed(enum pattern pattern, int32_t threads) {
    uint64_t seed = (uint64_t)threads;
    optim_config config = base_config();
    optim_context *context = context_with(threads);
    optim_tensor table =
        TENSOR((int64_t)ROWS * WIDTH, .sparsity = OPTIM_SPARSE_LAZY_PER_ROW, .row_width = WIDTH);
    int64_t *indices = make_scratch(LISTED * sizeof *indices);
    double *values = make_scratch((size_t)LISTED * WIDTH * sizeof *values);
    float sums[ROWS] = {0};
    bool listed[ROWS] = {0};
    config.beta1 = 0;
    for (int place = 0; place < LISTED; place++) {
        const float value = (float)random_magnitude(&seed, -8, 8);
        indices[place] = row_in(pattern, place, &seed);
        values[(int64_t)place * WIDTH] = value;
        sums[indices[place]] += value;
        listed[indices[place]] = true;
    }
    give_rows(&table, (optim_index_type)(threads % 2), indices, LISTED, values);
    OK(optim_adam_dense(context, &config, &table));
    for (int64_t row = 0; row < ROWS; row++)
        EXPECT(at(&table, M, row * WIDTH) == sums[row] && row_steps_of(&table, row) == listed[row]);
    optim_context_destroy(context);
    release_buffers();
}

TEST(sparse_threads, each_listed_row_is_updated_once_with_its_repeats_in_order) {
    static const int32_t thread_counts[] = {1, 2, 5, 16, 33};
    for (enum pattern pattern = UNIFORM; pattern < PATTERNS; pattern++) {
        for (int i = 0; i < LENGTH(thread_counts); i++) {
            set_scene("pattern %d, %d threads", pattern, thread_counts[i]);
            step_listed(pattern, thread_counts[i]);
        }
    }
}

TEST(sparse_threads, the_first_bad_index_is_named_however_many_follow) {
    const optim_config config = base_config();
    optim_context *context = context_with(4);
    optim_tensor table = TENSOR(ROWS, .sparsity = OPTIM_SPARSE_LAZY, .row_width = 1);
    int64_t *indices = make_scratch(LISTED * sizeof *indices);
    const double *values = make_scratch(LISTED * sizeof *values);
    indices[77] = ROWS;
    for (int round = 0; round < 2; round++) {
        give_rows(&table, OPTIM_INDEX_I32, indices, LISTED, values);
        REFUSED(optim_adam_dense(context, &config, &table), OPTIM_ERROR_INVALID,
                "indices[77] is 3000");
        for (int place = 78; place < LISTED; place++)
            indices[place] = -place;
    }
    EXPECT(steps_of(&table) == 0);
    optim_context_destroy(context);
}

enum { TABLES = 200, TABLE_ROWS = 40 };

static void count_regions(void *regions, int32_t count, void (*task)(void *, int32_t), void *work) {
    ++*(int *)regions;
    run_backwards(NULL, count, task, work);
}

/* Some lists are empty, and with `one_large` the first outweighs all the others. */
static void make_tables(optim_tensor tables[TABLES], bool one_large) {
    uint64_t seed = 1;
    int64_t *indices = make_scratch(LISTED * sizeof *indices);
    double *values = make_scratch((size_t)LISTED * WIDTH * sizeof *values);
    for (int i = 0; i < LISTED * WIDTH; i++) {
        indices[i / WIDTH] = random_below(&seed, TABLE_ROWS);
        values[i] = random_magnitude(&seed, -8, 0);
    }
    for (int i = 0; i < TABLES; i++) {
        tables[i] = TENSOR((int64_t)TABLE_ROWS * WIDTH, .row_width = WIDTH,
                           .sparsity = (optim_sparsity)(OPTIM_SPARSE + i % 3));
        give_rows(&tables[i], OPTIM_INDEX_I64, indices + i, one_large && i == 0 ? LISTED : i % 100,
                  values);
    }
}

static uint64_t step_tables(int32_t threads, bool one_large, int *regions) {
    const optim_config config = base_config();
    optim_tensor tables[TABLES];
    optim_context *context = make_context(
        (optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT, .threads = threads,
                                .parallel_for = count_regions, .parallel_for_user = regions});
    make_tables(tables, one_large);
    *regions = 0;
    OK(optim_adam_fused(context, &config, 1, tables, TABLES,
                        &OPTIONS(.max_grad_norm = 1, .zero_grad = true), NULL));
    for (int i = 0; i < TABLES; i++)
        EXPECT(steps_of(&tables[i]) == 1);
    const uint64_t hash = digest(tables, TABLES);
    optim_context_destroy(context);
    release_buffers();
    return hash;
}

TEST(sparse_threads, many_small_tables_share_one_region_a_phase_and_keep_their_bits) {
    for (int one_large = 0; one_large <= 1; one_large++) {
        int regions = 0;
        const uint64_t wanted = step_tables(1, one_large, &regions);
        for (int32_t threads = 2; threads <= 64; threads += 31) {
            set_scene("%d threads, %d large", threads, one_large);
            EXPECT(step_tables(threads, one_large, &regions) == wanted);
            /* The sort, the norm and the update; a large table has its own for two of those. */
            EXPECT(regions == 3 + 2 * one_large);
        }
    }
}

TEST(sparse_threads, the_first_of_many_tables_with_a_bad_index_is_named) {
    const optim_config config = base_config();
    optim_context *context = context_with(7);
    optim_tensor tables[TABLES];
    make_tables(tables, false);
    for (int i = 150; i < TABLES; i += 20)
        give_rows(&tables[i], OPTIM_INDEX_I64, (int64_t[]){TABLE_ROWS}, 1, (double[WIDTH]){0});
    REFUSED(optim_adam_multi(context, &config, 1, tables, TABLES), OPTIM_ERROR_INVALID,
            "tensor 150: indices[0] is 40");
    for (int i = 0; i < TABLES; i++)
        EXPECT(steps_of(&tables[i]) == 0);
    optim_context_destroy(context);
}

enum { ENTRIES = 3000 };

/* Lists all entries in one step, or each row's in a step of its own. */
static uint64_t step_counted_rows(optim_format format, enum pattern pattern, int different_steps,
                                  bool is_one_by_one) {
    enum { WIDE = 2 * WIDTH };
    uint64_t seed = 1;
    const optim_config config = base_config();
    optim_context *context = context_with(2);
    optim_tensor table = TENSOR((int64_t)ROWS * WIDE, MOMENTS(format), .row_width = WIDE,
                                .sparsity = OPTIM_SPARSE_LAZY_PER_ROW);
    int64_t *indices = make_scratch(ENTRIES * sizeof *indices);
    float *values = make_scratch((size_t)ENTRIES * WIDE * sizeof *values);
    for (int row = 0; row < ROWS; row++)
        table.row_steps[row] = random_below(&seed, different_steps);
    for (int place = 0; place < ENTRIES; place++) {
        indices[place] = row_in(pattern, place, &seed);
        for (int column = 0; column < WIDE; column++)
            values[place * WIDE + column] = (float)random_magnitude(&seed, -3, 0);
    }
    int64_t *listed = make_scratch(ENTRIES * sizeof *listed);
    float *listed_values = make_scratch((size_t)ENTRIES * WIDE * sizeof *values);
    for (int row = 0; row < (is_one_by_one ? ROWS : 1); row++) {
        optim_rows rows = {OPTIM_ROWS_INIT, .indices = listed, .values = listed_values};
        for (int64_t place = 0; place < ENTRIES; place++) {
            if (is_one_by_one && indices[place] != row)
                continue;
            memcpy(&listed_values[rows.count * WIDE], &values[place * WIDE], sizeof(float[WIDE]));
            listed[rows.count++] = indices[place];
        }
        OK(optim_adam_sparse(context, &config, &table, &rows));
    }
    set_steps(&table, 0);
    const uint64_t hash = digest(&table, 1);
    optim_context_destroy(context);
    release_buffers();
    return hash;
}

TEST(sparse_threads, a_row_with_its_own_t_gets_the_bits_that_it_would_get_alone) {
    static const int different_steps[] = {3, 200, 100000};
    for (int i = 0; i < 2 * LENGTH(different_steps); i++) {
        for (enum pattern pattern = UNIFORM; pattern <= CROWDED; pattern++) {
            const optim_format format = i % 2 ? OPTIM_FORMAT_8BIT : OPTIM_FORMAT_FULL;
            set_scene("format %d, pattern %d, %d steps", format, pattern, different_steps[i / 2]);
            EXPECT(step_counted_rows(format, pattern, different_steps[i / 2], false) ==
                   step_counted_rows(format, pattern, different_steps[i / 2], true));
        }
    }
}
