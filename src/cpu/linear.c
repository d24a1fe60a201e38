/* Stepping a linear layer from its inputs and output gradients. */
#include "cpu/entries.h"

#include <string.h>

#include "base/error.h"
#include "cpu/coefficient_cache.h"
#include "cpu/control.h"
#include "cpu/dispatch.h"
#include "cpu/threads.h"
#include "fused/fp_mode.h"

/* A tile stays in the second-level cache between sgemm and the update. Its shape does not depend on
 * the thread count, so neither does what sgemm rounds. */
enum { TILE_ROWS = 64, TILE_COLUMNS = 1024 };

enum { CBLAS_ROW_MAJOR = 101, CBLAS_AS_IS = 111, CBLAS_TRANSPOSED = 112 };

/* The gradient is transpose(left) * right: a row for each column of `left`. */
struct job {
    const struct backend_view *view;
    const struct device_tensor *tensor;
    const optim_linear *linear;
    const float *left, *right;
    int64_t rows, columns;
    int64_t tile_count;
    int64_t tile_elements;
    int32_t task_count;
};

struct tile {
    int64_t row, column, rows, columns;
    float *grad;
};

static void make_gradient(const struct job *job, const struct tile *tile) {
    if (job->linear->batch == 0) {
        memset(tile->grad, 0, (size_t)(tile->rows * tile->columns) * sizeof *tile->grad);
        return;
    }
    job->linear->sgemm(CBLAS_ROW_MAJOR, CBLAS_TRANSPOSED, CBLAS_AS_IS, (int)tile->rows,
                       (int)tile->columns, (int)job->linear->batch, 1, job->left + tile->row,
                       (int)job->rows, job->right + tile->column, (int)job->columns, 0, tile->grad,
                       (int)tile->columns);
}

static struct buffers buffers_of_row(const struct job *job, const struct tile *tile, int64_t row) {
    struct buffers buffers =
        buffers_from(job->tensor, (tile->row + row) * job->columns + tile->column);
    buffers.of[GRAD] = (char *)(tile->grad + row * tile->columns);
    return buffers;
}

static void apply_gradient(const struct job *job, const struct tile *tile,
                           struct coefficient_cache *cache) {
    const fp_mode callers_mode = fp_mode_enter(true);
    struct coefficients coefficients =
        *cached_coefficients(cache, job->view, job->tensor, next_step_of(job->tensor));
    coefficients.zeroes_grad = false;
    /* Whole rows lie end to end, and make one run. */
    const int64_t rows_per_run = tile->columns == job->columns ? tile->rows : 1;
    for (int64_t row = 0; row < tile->rows; row += rows_per_run) {
        struct run run = {.buffers = buffers_of_row(job, tile, row),
                          .next = buffers_of_row(job, tile, lesser(row + 1, tile->rows - 1)),
                          .count = rows_per_run * tile->columns,
                          .layout = job->tensor->layout};
        run.layout.grad = OPTIM_F32;
        loops_for(job->view->device->isa, run.layout)->update(&run, &coefficients);
    }
    fp_mode_restore(&callers_mode);
}

static void update_share(void *argument, int32_t task) {
    const struct job *job = argument;
    const int64_t across = divide_up(job->columns, TILE_COLUMNS);
    const int64_t end = share_start(job->tile_count, task + 1, job->task_count);
    struct coefficient_cache cache;
    empty_cache(&cache);
    for (int64_t index = share_start(job->tile_count, task, job->task_count); index < end;
         index++) {
        struct tile tile = {.row = index / across * TILE_ROWS,
                            .column = index % across * TILE_COLUMNS,
                            .grad = (float *)job->view->backend_state.memory +
                                    task * job->tile_elements};
        tile.rows = lesser(job->rows - tile.row, TILE_ROWS);
        tile.columns = lesser(job->columns - tile.column, TILE_COLUMNS);
        make_gradient(job, &tile);
        apply_gradient(job, &tile, &cache);
    }
}

optim_status cpu_apply_linear(struct backend_view *view, const struct step_settings *settings,
                              int32_t slot, const optim_linear *linear) {
    const bool in_by_out = linear->weights_in_by_out;
    struct job job = {.view = view,
                      .tensor = &view->tensors[slot],
                      .linear = linear,
                      .left = in_by_out ? linear->inputs : linear->output_grads,
                      .right = in_by_out ? linear->output_grads : linear->inputs,
                      .rows = in_by_out ? linear->in_features : linear->out_features,
                      .columns = in_by_out ? linear->out_features : linear->in_features};
    job.tile_count = divide_up(job.rows, TILE_ROWS) * divide_up(job.columns, TILE_COLUMNS);
    job.tile_elements =
        (int64_t)round_up((size_t)(lesser(job.rows, TILE_ROWS) * lesser(job.columns, TILE_COLUMNS)),
                          PADDING_ELEMENTS);
    job.task_count = (int32_t)lesser(threads_for(view->device, job.tensor->count), job.tile_count);
    TRY(heap_grow(&view->heap, (size_t)(job.task_count * job.tile_elements) * sizeof(float),
                  &view->backend_state));

    const fp_mode callers_mode = fp_mode_enter(false);
    const optim_status status = cpu_decide(view, settings, NULL);
    fp_mode_restore(&callers_mode);
    TRY(status);
    if (control_of(view)->decision.skip_reasons)
        return OPTIM_OK;
    if (job.task_count > 0)
        run_tasks(view->device, job.task_count, update_share, &job);
    cpu_count_step(view, job.tensor);
    return OPTIM_OK;
}
