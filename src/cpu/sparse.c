#include "cpu/sparse.h"

#include <string.h>

#include "cpu/coefficient_cache.h"
#include "cpu/control.h"
#include "cpu/dispatch.h"
#include "cpu/ema.h"
#include "cpu/sort_rows.h"
#include "cpu/tables.h"
#include "cpu/threads.h"
#include "fused/fp_mode.h"

void measure_merged(const struct loops *loops, const struct sparse_item *item,
                    const struct device_tensor *tensor, int64_t first, int64_t end, double scale,
                    struct lane_sums *sums) {
    const struct layout layout = layout_of_grad(working_dtype(tensor->layout));
    struct row_part part = {tensor, item, .entry = first / tensor->row_width,
                            .column = first % tensor->row_width};
    struct row_tile tile;
    for (; first < end; first += ROW_TILE_ELEMENTS) {
        const int64_t count = lesser(end - first, ROW_TILE_ELEMENTS);
        for (int64_t done = 0; done < count; done += part.count) {
            char *values = tile.values + offset_of_element(layout, GRAD, done);
            part.count = lesser(count - done, tensor->row_width - part.column);
            if (leads_row(item, part.entry)) {
                part.end = end_of_row(item, part.entry);
                loops->merge(values, &part);
            } else {
                memset(values, 0, (size_t)bytes_of_elements(layout, GRAD, part.count));
            }
            part.column += part.count;
            if (part.column == tensor->row_width) {
                part.column = 0;
                part.entry++;
            }
        }
        loops->measure(tile.values, count, layout, scale, sums);
    }
}

struct job {
    const struct backend_view *view;
    const struct sparse_item *item;
    const struct device_tensor *tensor;
    const struct loops *loops;
    int32_t task_count;
    double new_stamp;                /* if the table has stamps */
    struct coefficient_cache *cache; /* or NULL, for each task to have its own */
};

static void catch_up_entries(const struct job *job, const struct sparse_item *item, int64_t entry,
                             int64_t end) {
    for (; entry < end; entry = end_of_row(item, entry)) {
        __builtin_prefetch(&job->tensor->ema_stamps[item->sorted[entry_ahead(item, entry)].key]);
        catch_up_row(job->view, job->tensor, (int64_t)item->sorted[entry].key, job->new_stamp);
    }
}

static void update_entries(const struct job *job, const struct sparse_item *item, int64_t entry,
                           int64_t to, const struct coefficients *coefficients) {
    for (int64_t end = to; entry < to; entry = end) {
        if (has_stamps(job->tensor)) { /* as many as the last updates have prefetched */
            end = end_of_row(item, lesser(entry + ROWS_AHEAD, to) - 1);
            catch_up_entries(job, item, entry, end);
        }
        job->loops->update_rows(job->tensor, item, entry, end, coefficients);
    }
}

/* Counts a step of the row that `entry` leads, and returns its number. */
static int64_t count_row_step(const struct job *job, int64_t entry) {
    int64_t *steps = &job->tensor->row_steps[job->item->sorted[entry].key];
    return *steps = next_step(*steps);
}

/* Returns the entry after the row. */
static int64_t update_row(const struct job *job, int64_t entry, struct coefficient_cache *cache) {
    const int64_t end = end_of_row(job->item, entry);
    const int64_t t =
        job->tensor->row_steps ? count_row_step(job, entry) : next_step_of(job->tensor);
    update_entries(job, job->item, entry, end,
                   cached_coefficients(cache, job->view, job->tensor, t));
    return end;
}

enum { GROUPED_ENTRIES = 512 };

/* Counts a step of each row in the entries [first, end), and lists each entry under its row's t.
 * Returns whether several rows have the same t, on average. */
static bool count_row_steps(const struct job *job, int64_t first, int64_t end, struct keyed *list) {
    bool seen[GROUPED_ENTRIES] = {0};
    int64_t rows = 0, different = 0;
    for (int64_t entry = first, t = 0; entry < end; entry++) {
        if (leads_row(job->item, entry)) {
            t = count_row_step(job, entry);
            rows++;
        }
        list[entry - first] = (struct keyed){(uint64_t)t, (uint64_t)entry};
    }
    for (int64_t i = 0; i < end - first; i++) {
        different += !seen[list[i].key % GROUPED_ENTRIES];
        seen[list[i].key % GROUPED_ENTRIES] = true;
    }
    return 3 * different < rows;
}

/* Each of the first `count` entries has its t as the key of `steps`. Neighbours with the same t go
 * together. */
static void update_by_steps(const struct job *job, const struct sparse_item *item,
                            const struct keyed *steps, int64_t count) {
    enum { AT_ONCE = 16 };
    for (int64_t entry = 0; entry < count;) {
        struct coefficients coefficients[AT_ONCE];
        int64_t t[AT_ONCE], starts[AT_ONCE + 1] = {entry};
        int groups = 0;
        for (; groups < AT_ONCE && entry < count; starts[++groups] = entry) {
            t[groups] = (int64_t)steps[entry].key;
            while (entry < count && steps[entry].key == (uint64_t)t[groups])
                entry++;
        }
        coefficients_for_steps(job->view, job->tensor, t, groups, coefficients);
        for (int i = 0; i < groups; i++)
            update_entries(job, item, starts[i], starts[i + 1], &coefficients[i]);
    }
}

/* Rows with the same t share their coefficients, and the loops take them in batches. Where there
 * are many such, that gains more than the order of their addresses would. Returns the entry after
 * the rows that it has taken. */
static int64_t update_rows_by_step(const struct job *job, int64_t first, int64_t to,
                                   struct coefficient_cache *cache) {
    struct sparse_item item = *job->item;
    int64_t end = lesser(first + GROUPED_ENTRIES, to);
    if (end < to)
        end = first_entry_from(&item, item.sorted[end].key, first, end);
    if (end == first)
        return update_row(job, first, cache);

    struct keyed lists[2][GROUPED_ENTRIES];
    const struct keyed *steps = lists[0];
    const int64_t count = end - first;
    if (count_row_steps(job, first, end, lists[0])) {
        steps = sort_by_key(lists[0], lists[1], (size_t)count);
        struct keyed *entries = lists[steps == lists[0]];
        for (int64_t i = 0; i < count; i++)
            entries[i] = item.sorted[steps[i].value];
        item.sorted = entries;
        item.count = count;
    } else {
        item.sorted += first;
        item.count -= first;
    }
    update_by_steps(job, &item, steps, count);
    return end;
}

static void update_listed_rows(const struct job *job, int32_t task,
                               struct coefficient_cache *cache) {
    int64_t entry = first_entry_of_share(job->item, task, job->task_count);
    const int64_t to = first_entry_of_share(job->item, task + 1, job->task_count);
    if (!job->tensor->row_steps && entry < to)
        update_entries(
            job, job->item, entry, to,
            cached_coefficients(cache, job->view, job->tensor, next_step_of(job->tensor)));
    while (job->tensor->row_steps && entry < to)
        entry = update_rows_by_step(job, entry, to, cache);
}

static void update_unlisted_rows(const struct job *job, int64_t row, int64_t end,
                                 struct coefficient_cache *cache) {
    const struct device_tensor *tensor = job->tensor;
    if (is_lazy(tensor)) {
        move_ema_of(job->view, tensor, row * tensor->row_width, (end - row) * tensor->row_width);
        return;
    }
    struct run run = {.buffers = buffers_from(tensor, row * tensor->row_width),
                      .count = (end - row) * tensor->row_width,
                      .layout = tensor->layout};
    run.next = run.buffers;
    run.layout.grad = NO_GRAD;
    job->loops->update(&run, cached_coefficients(cache, job->view, tensor, next_step_of(tensor)));
}

static void update_all_rows(const struct job *job, int32_t task, struct coefficient_cache *cache) {
    const struct sparse_item *item = job->item;
    const int64_t to = share_start(row_count_of(job->tensor), task + 1, job->task_count);
    int64_t row = share_start(row_count_of(job->tensor), task, job->task_count);
    int64_t entry = first_entry_from(item, (uint64_t)row, 0, item->count);
    while (row < to) {
        const int64_t listed =
            entry < item->count ? lesser((int64_t)item->sorted[entry].key, to) : to;
        if (row < listed) {
            update_unlisted_rows(job, row, listed, cache);
            row = listed;
        } else {
            entry = update_row(job, entry, cache);
            row++;
        }
    }
}

static void update_share(void *argument, int32_t task) {
    const struct job *job = argument;
    struct coefficient_cache own, *cache = job->cache ? job->cache : &own;
    empty_cache(&own);
    const fp_mode callers_mode = fp_mode_enter(true);
    if (visits_all_rows(job->tensor))
        update_all_rows(job, task, cache);
    else
        update_listed_rows(job, task, cache);
    fp_mode_restore(&callers_mode);
}

static int64_t elements_read(const struct backend_view *view, const struct sparse_item *item) {
    const struct device_tensor *tensor = &view->tensors[item->slot];
    return item->count * tensor->row_width + (visits_all_rows(tensor) ? tensor->count : 0);
}

static void update_table(const struct backend_view *view, struct sparse_item *item,
                         int32_t task_count, struct coefficient_cache *cache) {
    const struct decision *decision = &control_of(view)->decision;
    const struct device_tensor *tensor = &view->tensors[item->slot];
    const int64_t listed = item->count * tensor->row_width;
    if (is_skipped(view, item->slot)) {
        if (decision->zero_grad && listed > 0)
            memset(item->values, 0, (size_t)(listed * dtype_bytes(item->grad_dtype)));
        return;
    }
    struct job job = {view,       item,
                      tensor,     loops_for(view->device->isa, tensor->layout),
                      task_count, has_stamps(tensor) ? cpu_stamp_after_step(view, tensor) : 0,
                      cache};
    run_tasks(view->device, job.task_count, update_share, &job);
    cpu_count_step(view, tensor);
}

void apply_sparse(const struct backend_view *view, const struct work_list *work) {
    visit_tables(view, work, (struct table_visitor){elements_read, update_table});
}
