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

/* Updates the row that `entry` leads, and returns the entry after the row. */
static int64_t update_row(const struct job *job, int64_t entry, struct coefficient_cache *cache) {
    const struct sparse_item *item = job->item;
    const struct device_tensor *tensor = job->tensor;
    const int64_t end = end_of_row(item, entry);
    const uint64_t row = item->sorted[entry].key;
    const uint64_t row_ahead = item->sorted[entry_ahead(item, end - 1)].key;
    int64_t t = next_step_of(tensor);
    if (tensor->row_steps) {
        __builtin_prefetch(&tensor->row_steps[row_ahead]);
        t = tensor->row_steps[row] = next_step(tensor->row_steps[row]);
    }
    if (has_stamps(tensor)) {
        __builtin_prefetch(&tensor->ema_stamps[row_ahead]);
        catch_up_row(job->view, tensor, (int64_t)row, job->new_stamp);
    }
    job->loops->update_rows(tensor, item, entry, end,
                            cached_coefficients(cache, job->view, tensor, t));
    return end;
}

static void update_listed_rows(const struct job *job, int32_t task,
                               struct coefficient_cache *cache) {
    const struct device_tensor *tensor = job->tensor;
    const int64_t to = first_entry_of_share(job->item, task + 1, job->task_count);
    int64_t entry = first_entry_of_share(job->item, task, job->task_count);
    if (tensor->row_steps || has_stamps(tensor)) {
        while (entry < to)
            entry = update_row(job, entry, cache);
    } else {
        job->loops->update_rows(
            tensor, job->item, entry, to,
            cached_coefficients(cache, job->view, tensor, next_step_of(tensor)));
    }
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
