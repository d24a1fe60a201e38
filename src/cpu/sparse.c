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
    double new_stamp; /* if the table has stamps */
};

static void catch_up_entries(const struct job *job, int64_t entry, int64_t end) {
    const struct sparse_item *item = job->item;
    for (; entry < end; entry = end_of_row(item, entry)) {
        __builtin_prefetch(&job->tensor->ema_stamps[item->sorted[entry_ahead(item, entry)].key]);
        catch_up_row(job->view, job->tensor, (int64_t)item->sorted[entry].key, job->new_stamp);
    }
}

/* Updates the row that `entry` leads, and as many others before `to` as can go with it. Returns the
 * entry after them. */
static int64_t update_rows_from(const struct job *job, int64_t entry, int64_t to,
                                struct coefficient_cache *cache) {
    const struct sparse_item *item = job->item;
    const struct device_tensor *tensor = job->tensor;
    int64_t t = next_step_of(tensor);
    if (tensor->row_steps) {
        int64_t *steps = &tensor->row_steps[item->sorted[entry].key];
        to = end_of_row(item, entry);
        __builtin_prefetch(&tensor->row_steps[item->sorted[entry_ahead(item, to - 1)].key]);
        t = *steps = next_step(*steps);
    }
    if (has_stamps(tensor)) { /* as many as the last updates have prefetched */
        to = end_of_row(item, lesser(entry + ROWS_AHEAD, to) - 1);
        catch_up_entries(job, entry, to);
    }
    job->loops->update_rows(tensor, item, entry, to,
                            cached_coefficients(cache, job->view, tensor, t));
    return to;
}

static void update_listed_rows(const struct job *job, int32_t task,
                               struct coefficient_cache *cache) {
    const int64_t to = first_entry_of_share(job->item, task + 1, job->task_count);
    for (int64_t entry = first_entry_of_share(job->item, task, job->task_count); entry < to;)
        entry = update_rows_from(job, entry, to, cache);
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
            entry = update_rows_from(job, entry, end_of_row(item, entry), cache);
            row++;
        }
    }
}

static void update_share(void *argument, int32_t task) {
    const struct job *job = argument;
    struct coefficient_cache cache;
    empty_cache(&cache);
    const fp_mode callers_mode = fp_mode_enter(true);
    if (visits_all_rows(job->tensor))
        update_all_rows(job, task, &cache);
    else
        update_listed_rows(job, task, &cache);
    fp_mode_restore(&callers_mode);
}

static int64_t elements_read(const struct backend_view *view, const struct sparse_item *item) {
    const struct device_tensor *tensor = &view->tensors[item->slot];
    return item->count * tensor->row_width + (visits_all_rows(tensor) ? tensor->count : 0);
}

static void update_table(const struct backend_view *view, struct sparse_item *item,
                         int32_t task_count) {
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
                      task_count, has_stamps(tensor) ? cpu_stamp_after_step(view, tensor) : 0};
    run_tasks(view->device, job.task_count, update_share, &job);
    cpu_count_step(view, tensor);
}

void apply_sparse(const struct backend_view *view, const struct work_list *work) {
    visit_tables(view, work, (struct table_visitor){elements_read, update_table});
}
