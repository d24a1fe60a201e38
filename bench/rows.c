/* A lazy step, beside its sort alone and a loop that only reads and writes the same rows. */
#include <stdlib.h>
#include <string.h>

#include "speed.h"

enum { LISTED = 16384, WIDTH = 64, AHEAD = 12, EVICTED_BYTES = 64 << 20 };

typedef float line __attribute__((vector_size(LINE_BYTES)));
enum { ROW_LINES = WIDTH / LINE_FLOATS };

struct table {
    optim_optimizer *optimizer;
    line *buffers[3]; /* the weights, m and v */
    float *values;
    char *other_work;
    int64_t rows;
    bool is_zipf;
    int64_t indices[LISTED];
    int64_t sorted[LISTED]; /* each is its row times LISTED, plus its place in the list */
};

static int ascending(const void *left, const void *right) {
    const int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

/* Under Zipf's law the kth most common row has a weight of about 1 / k, and lies anywhere. */
static int64_t draw_row(const struct table *table) {
    if (!table->is_zipf)
        return lrand48() % table->rows;
    return (int64_t)(0.5 * pow(2.0 * (double)table->rows, drand48()) + 0.5) * 1000003 % table->rows;
}

/* As in training, the rest of the model has had the caches, and the values are newly written. */
static void list_rows(void *argument) {
    struct table *table = argument;
    for (int64_t place = 0; place < LISTED; place++) {
        table->indices[place] = draw_row(table);
        table->sorted[place] = table->indices[place] * LISTED + place;
    }
    qsort(table->sorted, LISTED, sizeof *table->sorted, ascending);
    for (int64_t byte = 0; byte < EVICTED_BYTES; byte += LINE_BYTES)
        table->other_work[byte]++;
    fill_values(table->values, (int64_t)LISTED * WIDTH, GRADIENT_SCALE, 1);
}

static optim_status try_step(const struct table *table) {
    require(optim_set_rows(
        table->optimizer, 0,
        &(optim_rows){OPTIM_ROWS_INIT, table->indices, table->values, LISTED, OPTIM_INDEX_I64}));
    return optim_step(table->optimizer);
}

static void step(void *table) {
    require(try_step(table));
}

/* A bad index is found by the sort, and ends the step there. */
static void only_sort(void *argument) {
    struct table *table = argument;
    table->indices[0] = -1;
    if (try_step(table) != OPTIM_ERROR_INVALID)
        fail("a bad index was not refused");
}

static void touch_entries(const struct table *table, int first, int end) {
    const line *values = (const line *)(void *)table->values;
    line *const buffers[] = {table->buffers[0], table->buffers[1], table->buffers[2]};
    for (int entry = first; entry < end; entry++) {
        const uint64_t own = (uint64_t)table->sorted[entry];
        const uint64_t ahead = (uint64_t)table->sorted[smaller(entry + AHEAD, end - 1)];
#pragma GCC unroll 4
        for (uint64_t k = 0; k < ROW_LINES; k++) {
            const line g = values[own % LISTED * ROW_LINES + k];
            __builtin_prefetch(&values[ahead % LISTED * ROW_LINES + k]);
#pragma GCC unroll 3
            for (int b = 0; b < COUNT_OF(buffers); b++) {
                __builtin_prefetch(&buffers[b][ahead / LISTED * ROW_LINES + k]);
                buffers[b][own / LISTED * ROW_LINES + k] += g * g;
            }
        }
    }
}

/* It is given the rows sorted. Threads take equal numbers of entries, and part no row. */
static void touch_rows(void *argument) {
    const struct table *table = argument;
    OPENMP(omp parallel for num_threads(options.threads) schedule(static, 1))
    for (int part = 0; part < options.threads; part++) {
        int cuts[2];
        for (int i = 0; i < 2; i++) {
            cuts[i] = (part + i) * LISTED / options.threads;
            while (cuts[i] % LISTED != 0 &&
                   table->sorted[cuts[i]] / LISTED == table->sorted[cuts[i] - 1] / LISTED)
                cuts[i]++;
        }
        touch_entries(table, cuts[0], cuts[1]);
    }
}

enum { STEP, SORT, FLOOR, TIMED };

static void time_pattern(const char *workload, struct table *table) {
    struct implementation timed[TIMED] = {
        [STEP] = {.step = step}, [SORT] = {.step = only_sort}, [FLOOR] = {.step = touch_rows}};
    for (int i = 0; i < TIMED; i++) {
        timed[i].argument = table;
        timed[i].prepare = list_rows;
        timed[i].repeats = 1;
    }
    time_rounds(timed, TIMED, (int)smaller(5L * options.rounds, MAX_ROUNDS));
    REPORT_ROW(TEXT("workload", 10, workload), TEXT("rows", 8, table->is_zipf ? "Zipf" : "uniform"),
               NUMBER("step_us", 0, 1e6 * median_seconds(&timed[STEP])),
               NUMBER("sort_us", 0, 1e6 * median_seconds(&timed[SORT])),
               NUMBER("floor_us", 0, 1e6 * median_seconds(&timed[FLOOR])),
               NUMBER("x_floor", 2, time_ratio(&timed[STEP], &timed[FLOOR])));
}

/* The workload's elements make one table. All three use the same pages. */
void section_rows(const char *workload) {
    struct table *table = allocate(1, sizeof *table);
    const int64_t rows = (list_tensors(workload, NULL).elements + WIDTH - 1) / WIDTH;
    int64_t steps = 0;
    *table = (struct table){.values = allocate((int64_t)LISTED * WIDTH, sizeof(float)),
                            .other_work = memset(allocate(EVICTED_BYTES, 1), 0, EVICTED_BYTES),
                            .rows = rows};
    for (int b = 0; b < COUNT_OF(table->buffers); b++)
        table->buffers[b] = memset(allocate(rows * ROW_LINES, sizeof(line)), 0,
                                   (size_t)rows * ROW_LINES * sizeof(line));
    optim_context *context = NULL;
    require(optim_context_create(&ON_THREADS(options.threads), &context));
    require(optim_create(context, &(optim_config)OPTIM_ADAMW_DEFAULTS, &table->optimizer));
    require(optim_add(table->optimizer,
                      &(optim_tensor){OPTIM_TENSOR_INIT, .data = table->buffers[0],
                                      .count = rows * WIDTH, .moment1 = table->buffers[1],
                                      .moment2 = table->buffers[2], .step = &steps,
                                      .sparsity = OPTIM_SPARSE_LAZY, .row_width = WIDTH},
                      NULL));
    time_pattern(workload, table);
    table->is_zipf = true;
    time_pattern(workload, table);

    optim_destroy(table->optimizer);
    optim_context_destroy(context);
    for (int b = 0; b < COUNT_OF(table->buffers); b++)
        free(table->buffers[b]);
    free(table->values);
    free(table->other_work);
    free(table);
}
