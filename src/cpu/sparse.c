#include "cpu/sparse.h"

#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "cpu/coefficient_cache.h"
#include "cpu/dispatch.h"
#include "cpu/fp_mode.h"
#include "cpu/threads.h"

enum { TILE_ELEMENTS = 4 * NORM_LANES };

struct tile {
    _Alignas(CACHE_LINE_BYTES) char values[(TILE_ELEMENTS + PADDING_ELEMENTS) * sizeof(double)];
};

optim_status cpu_sort_rows(struct engine *engine, struct work_list *work, int32_t *bad_slot) {
    for (struct sparse_item *item = work->sparse; item < work->sparse + work->sparse_count;
         item++) {
        const int64_t row_count = row_count_of(&engine->slots[item->slot]);
        for (int64_t place = 0; place < item->count; place++) {
            const int64_t row = index_at(item, place);
            if (row < 0 || row >= row_count) {
                *bad_slot = item->slot;
                return FAIL(OPTIM_ERROR_INVALID,
                            "indices[%" PRId64 "] is %" PRId64 ", but there are %" PRId64 " rows",
                            place, row, row_count);
            }
            item->scratch[place] = (struct keyed){(uint64_t)row, (uint64_t)place};
        }
        if (item->count > 0)
            item->sorted =
                sort_by_key(item->scratch, item->scratch + item->count, (size_t)item->count);
    }
    return OPTIM_OK;
}

/* The layout of a gradient that is held as values in a tile. */
static struct layout merged_layout(const struct slot *slot) {
    struct layout layout = slot->layout;
    layout.grad = working_dtype(layout);
    return layout;
}

/* With -0, since adding anything to it gives exactly that thing. */
static void clear_tile(struct tile *tile, int64_t count, struct layout layout) {
    count = (int64_t)round_up((size_t)count, PADDING_ELEMENTS);
    for (int64_t i = 0; layout.grad == OPTIM_F64 && i < count; i++)
        memcpy(tile->values + i * (int64_t)sizeof(double), &(double){-0.0}, sizeof(double));
    for (int64_t i = 0; layout.grad == OPTIM_F32 && i < count; i++)
        memcpy(tile->values + i * (int64_t)sizeof(float), &(float){-0.0F}, sizeof(float));
}

static void add_row(const struct loops *loops, const struct sparse_item *item,
                    const struct slot *slot, int64_t entry, int64_t column, int64_t count,
                    char *values) {
    for (const int64_t end = end_of_row(item, entry); entry < end; entry++) {
        const char *later =
            values_of(item, slot, lesser(entry + ROWS_AHEAD, item->count - 1), column);
        for (int64_t byte = 0; byte < count * element_bytes(slot->layout, GRAD);
             byte += CACHE_LINE_BYTES)
            __builtin_prefetch(later + byte);
        loops->add_grad(values, values_of(item, slot, entry, column), count, slot->layout);
    }
}

void measure_merged(const struct loops *loops, const struct sparse_item *item,
                    const struct slot *slot, int64_t first, int64_t end, double scale,
                    struct lane_sums *sums) {
    const struct layout layout = merged_layout(slot);
    struct tile tile;
    for (; first < end; first += TILE_ELEMENTS) {
        const int64_t count = lesser(end - first, TILE_ELEMENTS);
        clear_tile(&tile, count + PADDING_ELEMENTS, layout);
        for (int64_t done = 0; done < count;) {
            const int64_t entry = (first + done) / slot->row_width;
            const int64_t column = (first + done) % slot->row_width;
            const int64_t here = lesser(count - done, slot->row_width - column);
            if (leads_row(item, entry))
                add_row(loops, item, slot, entry, column, here,
                        tile.values + done * element_bytes(layout, GRAD));
            done += here;
        }
        loops->measure(tile.values, count, layout, scale, sums);
    }
}

struct job {
    const struct engine *engine;
    const struct sparse_item *item;
    const struct slot *slot;
    const struct loops *loops;
    int32_t task_count;
};

static struct run run_at(const struct job *job, int64_t first, int64_t count, char *grad,
                         struct layout layout) {
    struct run run = {
        .buffers = buffers_from(job->slot, NULL, first), .count = count, .layout = layout};
    run.buffers.of[GRAD] = grad;
    run.next = run.buffers;
    return run;
}

static struct run run_of_entry(const struct job *job, int64_t entry) {
    const struct slot *slot = job->slot;
    return run_at(job, (int64_t)job->item->sorted[entry].key * slot->row_width, slot->row_width,
                  values_of(job->item, slot, entry, 0), slot->layout);
}

static void update_repeated_row(const struct job *job, int64_t entry, int64_t end,
                                const struct buffers *next,
                                const struct coefficients *coefficients) {
    const struct slot *slot = job->slot;
    const int64_t start = (int64_t)job->item->sorted[entry].key * slot->row_width;
    struct tile tile;
    for (int64_t column = 0; column < slot->row_width; column += TILE_ELEMENTS) {
        const int64_t count = lesser(slot->row_width - column, TILE_ELEMENTS);
        struct run run = run_at(job, start + column, count, tile.values, merged_layout(slot));
        run.next = *next;
        clear_tile(&tile, count, run.layout);
        add_row(job->loops, job->item, slot, entry, column, count, tile.values);
        job->loops->update(&run, coefficients);
    }
    for (; coefficients->zeroes_grad && entry < end; entry++)
        memset(values_of(job->item, slot, entry, 0), 0,
               (size_t)(slot->row_width * element_bytes(slot->layout, GRAD)));
}

/* Updates the row that `entry` leads, and returns the entry after the row. */
static int64_t update_row(const struct job *job, int64_t entry, struct coefficient_cache *cache) {
    const struct slot *slot = job->slot;
    const int64_t end = end_of_row(job->item, entry);
    const int64_t later = lesser(end - 1 + ROWS_AHEAD, job->item->count - 1);
    const struct buffers next = run_of_entry(job, later).buffers;

    int64_t t = next_step(*slot->step);
    if (slot->row_steps) {
        int64_t *row_step = &slot->row_steps[job->item->sorted[entry].key];
        __builtin_prefetch(&slot->row_steps[job->item->sorted[later].key]);
        t = *row_step = next_step(*row_step);
    }
    const struct coefficients *coefficients = cached_coefficients(cache, job->engine, slot, t);
    if (end == entry + 1) {
        struct run run = run_of_entry(job, entry);
        run.next = next;
        job->loops->update(&run, coefficients);
    } else {
        update_repeated_row(job, entry, end, &next, coefficients);
    }
    return end;
}

/* Updates the rows from `entry` on that can be taken in one sweep, and returns the entry after. */
static int64_t update_single_rows(const struct job *job, int64_t entry, int64_t to,
                                  struct coefficient_cache *cache) {
    const struct sparse_item *item = job->item;
    const struct slot *slot = job->slot;
    if (slot->row_steps || slot->row_width % PADDING_ELEMENTS != 0)
        return entry;
    int64_t end = entry;
    while (end < to && (end + 1 == item->count || leads_row(item, end + 1)))
        end++;
    if (end > entry)
        job->loops->update_rows(
            slot, item, entry, end,
            cached_coefficients(cache, job->engine, slot, next_step(*slot->step)));
    return end;
}

static void update_listed_rows(const struct job *job, int32_t task,
                               struct coefficient_cache *cache) {
    const int64_t to = share_start(job->item->count, task + 1, job->task_count);
    int64_t entry = share_start(job->item->count, task, job->task_count);
    if (entry < to && !leads_row(job->item, entry))
        entry = end_of_row(job->item, entry);
    while ((entry = update_single_rows(job, entry, to, cache)) < to)
        entry = update_row(job, entry, cache);
}

static void update_all_rows(const struct job *job, int32_t task, struct coefficient_cache *cache) {
    const struct sparse_item *item = job->item;
    const struct slot *slot = job->slot;
    const int64_t to = share_start(row_count_of(slot), task + 1, job->task_count);
    int64_t row = share_start(row_count_of(slot), task, job->task_count);
    int64_t entry = first_entry_from(item, (uint64_t)row, 0, item->count);
    struct layout unlisted = slot->layout;
    unlisted.grad = NO_GRAD;
    while (row < to) {
        const int64_t listed =
            entry < item->count ? lesser((int64_t)item->sorted[entry].key, to) : to;
        if (row < listed) {
            const struct run gap = run_at(job, row * slot->row_width,
                                          (listed - row) * slot->row_width, NULL, unlisted);
            job->loops->update(
                &gap, cached_coefficients(cache, job->engine, slot, next_step(*slot->step)));
            row = listed;
        } else {
            entry = update_row(job, entry, cache);
            row++;
        }
    }
}

static void update_share(void *argument, int32_t task) {
    const struct job *job = argument;
    struct coefficient_cache cache = {0};
    const fp_mode callers_mode = fp_mode_enter(true);
    if (is_lazy(job->slot))
        update_listed_rows(job, task, &cache);
    else
        update_all_rows(job, task, &cache);
    fp_mode_restore(&callers_mode);
}

void apply_sparse(const struct engine *engine, const struct sparse_item *item) {
    const struct decision *decision = &control_of(engine)->decision;
    const struct slot *slot = &engine->slots[item->slot];
    const int64_t listed = item->count * slot->row_width;
    if (decision->skip_reasons) {
        if (decision->zero_grad && listed > 0)
            memset(item->values, 0, (size_t)(listed * element_bytes(slot->layout, GRAD)));
        return;
    }
    struct job job = {engine, item, slot, loops_for(engine->device->isa, slot->layout),
                      tasks_for(engine->device, is_lazy(slot) ? listed : slot->count)};
    run_tasks(engine->device, job.task_count, update_share, &job);
    *slot->step = next_step(*slot->step);
}
