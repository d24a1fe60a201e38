#include "run.h"

#include <stdlib.h>
#include <string.h>

#include "program.h"

struct scalars {
    optim_measurement measurement;
    float loss_scale;
};

static int working_dtype(const struct run *run) {
    return run->is_f64 ? OPTIM_F64 : OPTIM_F32;
}

/* The values in the precision of the run's arithmetic. They last until the next call. */
static const void *narrowed(const struct run *run, const double *values, int64_t count) {
    for (int64_t i = 0; !run->is_f64 && i < count; i++)
        ((float *)run->on_host)[i] = (float)values[i];
    return run->is_f64 ? (const void *)values : run->on_host;
}

static void put_weights(const struct trace *trace, const struct traced *tensor, struct run *run,
                        double *values) {
    const size_t bytes = (size_t)(tensor->count * dtype_width((int)run->tensor.dtype));
    const struct entry *master = tensor->first_values[OF_WEIGHTS];
    if (run->is_f64)
        read_numbers(trace, master ? master : tensor->start, 0, tensor->count, values);
    else
        require(read_entry(&trace->source, tensor->start, 0, values, bytes));
    run->tensor.data = make_buffer(run->target->device, bytes);
    copy_buffer(run->target->device, run->tensor.data, values, bytes);
}

/* They come before the moments, which are stored times them. */
static void put_factors(const struct trace *trace, const struct traced *tensor,
                        const struct run *run) {
    optim_tensor added = {OPTIM_TENSOR_INIT};
    double factors[2];
    require(optim_get_tensor(run->optimizer, 0, &added));
    if (!tensor->first_factors || !added.factors)
        return;
    read_numbers(trace, tensor->first_factors, 0, COUNT_OF(factors), factors);
    copy_buffer(run->target->device, added.factors, factors, sizeof factors);
}

/* State that the run's options do not call for is passed over. It may change `values`. */
static void write_result(const struct run *run, enum result result, double *values) {
    const int64_t count = run->tensor.count;
    /* To the library, an average of +0 has not started. */
    for (int64_t i = 0; result == OF_EMA && i < count; i++)
        values[i] = values[i] == 0 ? -0.0 : values[i];
    const optim_status status = optim_write_state(run->optimizer, 0, result_kinds[result].state, 0,
                                                  count, narrowed(run, values, count));
    require(status == OPTIM_ERROR_NOT_FOUND ? OPTIM_OK : status);
}

/* From the last to the first, since a moment may be coded in units of the next. */
static void put_state(const struct trace *trace, const struct traced *tensor, struct run *run,
                      double *values) {
    for (int k = RESULTS - 1; k >= 0; k--) {
        if (!tensor->first_values[k])
            continue;
        read_numbers(trace, tensor->first_values[k], 0, tensor->count, values);
        write_result(run, (enum result)k, values);
    }
}

struct run start_run(const struct trace *trace, const struct traced *tensor,
                     const struct target *target, bool is_f64, const optim_config *config,
                     int64_t step_count) {
    const int64_t listed = tensor->most_rows * tensor->formats.row_width;
    const int64_t most = listed > tensor->count ? listed : tensor->count;
    double *values = allocate(tensor->count + 2, sizeof *values);
    struct run run = {.target = target,
                      .tensor = tensor->formats,
                      .is_f64 = is_f64,
                      .averages_idle_weights = trace->version > 1};
    if (is_f64)
        run.tensor = (optim_tensor){.dtype = OPTIM_F64,
                                    .sparsity = tensor->formats.sparsity,
                                    .row_width = tensor->formats.row_width};
    run.tensor.size = sizeof run.tensor;
    run.tensor.name = tensor->name;
    run.tensor.count = tensor->count;
    run.tensor.grad_dtype = (optim_dtype)working_dtype(&run);
    run.on_host = allocate(most, sizeof(double));
    run.grad = make_buffer(target->device, (size_t)(most * dtype_width(working_dtype(&run))));
    run.rows = make_buffer(target->device, (size_t)tensor->most_rows * sizeof(int64_t));
    run.scalars = make_buffer(target->device, sizeof *run.scalars);
    put_weights(trace, tensor, &run, values);
    require(optim_create(target->context, config, &run.optimizer));
    require(optim_add(run.optimizer, &run.tensor, NULL));
    put_factors(trace, tensor, &run);
    put_state(trace, tensor, &run, values);
    if (config->max_norm_ratio > 0 && tensor->first_norm_average) {
        read_numbers(trace, tensor->first_norm_average, 0, 2, values);
        require(optim_write_state(run.optimizer, 0, OPTIM_NORM_AVERAGE, 0, 2, values));
    }
    require(optim_set_step_count(run.optimizer, 0, step_count));
    if (tensor->first_row_steps) {
        const int64_t rows = tensor->first_row_steps->count;
        require(read_entry(&trace->source, tensor->first_row_steps, 0, values,
                           (size_t)rows * sizeof(int64_t)));
        require(optim_write_state(run.optimizer, 0, OPTIM_ROW_STEPS, 0, rows, values));
    }
    free(values);
    return run;
}

void end_run(struct run *run) {
    require(optim_destroy(run->optimizer));
    void *const buffers[] = {run->tensor.data, run->grad, run->rows, run->scalars};
    for (int i = 0; i < COUNT_OF(buffers); i++)
        free_buffer(run->target->device, buffers[i]);
    free(run->on_host);
}

static void give_step(struct run *run, const struct traced_step *step) {
    const struct traced_gradient *gradient = &step->gradient;
    const int device = run->target->device;
    require(optim_set_config(run->optimizer, 0, &step->config));
    copy_buffer(device, &run->scalars->loss_scale, &step->loss_scale, sizeof step->loss_scale);
    require(optim_set_step_options(run->optimizer,
                                   &(optim_step_options){OPTIM_STEP_OPTIONS_INIT,
                                                         .loss_scale = &run->scalars->loss_scale,
                                                         .max_grad_norm = step->max_grad_norm,
                                                         .check_finite = step->check_finite}));
    if (step->is_idle) {
        require(optim_set_grad(run->optimizer, 0, NULL));
        return;
    }
    copy_buffer(device, run->grad, narrowed(run, gradient->values, gradient->count),
                (size_t)(gradient->count * dtype_width(working_dtype(run))));
    if (!gradient->rows) {
        require(optim_set_grad(run->optimizer, 0, run->grad));
        return;
    }
    copy_buffer(device, run->rows, gradient->rows, (size_t)gradient->row_count * sizeof(int64_t));
    require(optim_set_rows(run->optimizer, 0,
                           &(optim_rows){OPTIM_ROWS_INIT, .indices = run->rows, .values = run->grad,
                                         .count = gradient->row_count}));
}

void measure_step(struct run *run, const struct traced_step *step, optim_measurement *sum) {
    give_step(run, step);
    require(optim_measure(run->optimizer, NULL, OPTIM_ALL_TENSORS, true, sum));
}

static void apply_step(struct run *run, const struct traced_step *step) {
    optim_measurement *measurement = step->measurement ? &run->scalars->measurement : NULL;
    /* The tensor may be clipped by its own norm too, so that is measured before the sum goes in. */
    if (measurement) {
        require(optim_measure(run->optimizer, NULL, OPTIM_ALL_TENSORS, false, measurement));
        copy_buffer(run->target->device, measurement, step->measurement, sizeof *measurement);
    }
    require(optim_apply(run->optimizer, NULL, OPTIM_ALL_TENSORS, measurement));
}

int64_t step_count_of(const struct run *run) {
    int64_t steps = 0;
    require(optim_get_step_count(run->optimizer, 0, &steps));
    return steps;
}

/* The library moves every average, so those of the elements that it has not updated are put back.
 */
static void apply_with_idle_averages_still(struct run *run, const struct traced_step *step) {
    const int64_t count = run->tensor.count, width = run->tensor.row_width;
    const int64_t steps_before = step_count_of(run);
    double *kept = allocate(2 * count, sizeof *kept), *moved = kept + count;
    read_result(run, OF_EMA, kept);
    apply_step(run, step);
    read_result(run, OF_EMA, moved);
    const bool is_updated = step_count_of(run) != steps_before;
    const bool is_lazy = run->tensor.sparsity >= OPTIM_SPARSE_LAZY;
    for (int64_t i = 0; is_updated && is_lazy && i < step->gradient.row_count; i++) {
        const int64_t first = step->gradient.rows[i] * width;
        memcpy(kept + first, moved + first, (size_t)width * sizeof *kept);
    }
    if (!is_updated || is_lazy)
        write_result(run, OF_EMA, kept);
    free(kept);
}

void advance_run(struct run *run, const struct traced_step *step) {
    give_step(run, step);
    if (step->config.ema_decay > 0 && !run->averages_idle_weights)
        apply_with_idle_averages_still(run, step);
    else
        apply_step(run, step);
}

void read_result(const struct run *run, enum result result, double *values) {
    const int64_t count = run->tensor.count;
    int dtype = working_dtype(run);
    const optim_status status =
        optim_read_state(run->optimizer, 0, result_kinds[result].state, 0, count, run->on_host);
    if (status == OPTIM_ERROR_NOT_FOUND && result != OF_WEIGHTS) {
        memset(values, 0, (size_t)count * sizeof *values);
        return;
    }
    if (status == OPTIM_ERROR_NOT_FOUND) {
        dtype = (int)run->tensor.dtype;
        copy_buffer(run->target->device, run->on_host, run->tensor.data,
                    (size_t)(count * dtype_width(dtype)));
    } else {
        require(status);
    }
    to_doubles(dtype, run->on_host, count, values);
}
