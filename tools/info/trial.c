#include "trial.h"

/* -- A transport for one rank, which has nobody to exchange anything with. */

static const char *open_alone(void *user, void **link, int32_t *rank, int32_t *rank_count) {
    *link = user, *rank = 0, *rank_count = 1;
    return NULL;
}

static const char *keep_values(void *link, int64_t *values, int32_t count) {
    (void)link, (void)values, (void)count;
    return NULL;
}

static const char *start_nothing(void *link, int32_t lane, const optim_message *sends,
                                 const optim_message *receives, void *stream) {
    (void)link, (void)lane, (void)sends, (void)receives, (void)stream;
    return NULL;
}

static const char *wait_for_nothing(void *link, int32_t lane, void *stream) {
    (void)link, (void)lane, (void)stream;
    return NULL;
}

static void close_alone(void *link) {
    (void)link;
}

static optim_status create(const struct trial *trial, optim_context *context, bool on_gpu,
                           optim_optimizer **optimizer) {
    const optim_collectives alone = {OPTIM_COLLECTIVES_INIT,
                                     .open = open_alone,
                                     .maximum = keep_values,
                                     .start = start_nothing,
                                     .wait = wait_for_nothing,
                                     .close = close_alone,
                                     .reach = on_gpu ? OPTIM_REACH_STREAM : OPTIM_REACH_HOST};
    optim_config config = trial->config;
    config.offload = trial->kind == OFFLOADED && on_gpu;
    return trial->kind == SHARDED ? optim_create_sharded(&alone, NULL, context, &config, optimizer)
                                  : optim_create(context, &config, optimizer);
}

/* -- Buffers. */

struct laid_out {
    optim_tensor tensors[TRIAL_TENSORS];
    optim_rows rows[TRIAL_TENSORS];
    int count;
    optim_new_rows new_rows;
    double *norm;
};

static int dtype_of(int format, struct layout layout) {
    if (format == OPTIM_FORMAT_FULL || format_bits(format) == 32)
        return working_dtype(layout);
    return format == OPTIM_FORMAT_BF16 ? OPTIM_BF16 : 0;
}

/* Each buffer of a misaligned tensor is off by another number of elements. */
static void *add_part(struct arena *arena, const struct trial_tensor *plan, int buffer,
                      const char *name, int64_t bytes, enum values values) {
    struct layout layout = plan->layout;
    layout.ema = true;
    const int dtype = buffer == WEIGHTS ? layout.weights
                      : buffer == GRAD  ? layout.grad
                                        : dtype_of(format_of(layout, buffer), layout);
    const int elements = plan->is_misaligned ? (int)(next_random(arena) % 7) + (buffer == GRAD) : 0;
    return add_buffer(arena, name, bytes, dtype, values,
                      (int)bytes_of_elements(layout, buffer, elements));
}

/* Some are the first row, which is then listed so often that a GPU sums it in another way. */
static int64_t *add_indices(struct arena *arena, int64_t count, int64_t rows) {
    int64_t *indices = add_buffer(arena, "indices", count * (int64_t)sizeof *indices, 0, ZEROS, 0);
    int64_t *values = on_host(arena, indices);
    for (int64_t i = 0; i < count; i++)
        values[i] = i % 8 ? (int64_t)(next_random(arena) % (uint64_t)rows) : 0;
    return indices;
}

static optim_status add_state(const struct trial *trial, const struct trial_tensor *plan,
                              struct arena *arena, optim_tensor *tensor) {
    const enum values values = trial->values == ANY_BYTES ? ANY_BYTES : ZEROS;
    optim_layout sizes = {OPTIM_LAYOUT_INIT};
    const optim_status status = optim_get_layout(&trial->config, tensor, &sizes);
    tensor->moment1 = add_part(arena, plan, MOMENT1, "moment1", sizes.moment1_bytes, values);
    tensor->moment2 = add_part(arena, plan, MOMENT2, "moment2", sizes.moment2_bytes, values);
    tensor->moment2_max =
        add_part(arena, plan, MOMENT2_MAX, "moment2_max", sizes.moment2_max_bytes, values);
    tensor->master = add_part(arena, plan, MASTER, "master", sizes.master_bytes, values);
    tensor->ema = add_part(arena, plan, EMA, "ema", sizes.ema_bytes, values);
    tensor->grad_sum = add_buffer(arena, "grad_sum", sizes.grad_sum_bytes,
                                  dtype_of((int)sizes.grad_sum_format, plan->layout), ZEROS, 0);
    tensor->step = add_buffer(arena, "step", sizeof(int64_t), 0, ZEROS, 0);
    tensor->row_steps = add_buffer(arena, "row_steps", sizes.row_steps_bytes, 0, ZEROS, 0);
    tensor->factors = add_buffer(arena, "factors", sizes.factors_bytes, OPTIM_F64, ZEROS, 0);
    return status;
}

static optim_status add_tensor(const struct trial *trial, struct arena *arena,
                               struct laid_out *all) {
    const struct trial_tensor *plan = &trial->tensors[all->count];
    const struct layout layout = plan->layout;
    const int64_t grads = plan->sparsity ? plan->listed_rows * plan->row_width : plan->count;
    optim_rows *rows = &all->rows[all->count];
    optim_tensor *tensor = &all->tensors[all->count++];
    *tensor = (optim_tensor){OPTIM_TENSOR_INIT,
                             .count = plan->count,
                             .dtype = layout.weights,
                             .grad_dtype = layout.grad,
                             .master_format = layout.master,
                             .moment1_format = layout.moment1,
                             .moment2_format = layout.moment2,
                             .grad_sum_format = plan->grad_sum_format,
                             .sparsity = plan->sparsity,
                             .row_width = plan->row_width};
    tensor->data = add_part(arena, plan, WEIGHTS, "weights",
                            bytes_of_elements(layout, WEIGHTS, plan->count), trial->values);
    void *grad =
        add_part(arena, plan, GRAD, "grad",
                 plan->is_idle ? 0 : bytes_of_elements(layout, GRAD, grads), trial->values);
    if (plan->sparsity) {
        *rows = (optim_rows){
            OPTIM_ROWS_INIT, .values = grad, .count = plan->listed_rows,
            .indices = add_indices(arena, plan->listed_rows, plan->count / plan->row_width),
            .index_type = OPTIM_INDEX_I64};
        tensor->rows = rows;
    } else {
        tensor->grad = grad;
    }
    return trial->kind == PLAIN ? add_state(trial, plan, arena, tensor) : OPTIM_OK;
}

static optim_status lay_out(const struct trial *trial, struct arena *arena, struct laid_out *all) {
    const optim_tensor *first = &all->tensors[0];
    optim_status status = OPTIM_OK;
    arena->seed = trial->seed;
    while (status == OPTIM_OK && all->count < TRIAL_TENSORS && trial->tensors[all->count].count > 0)
        status = add_tensor(trial, arena, all);
    all->norm = add_buffer(arena, "the norm", sizeof(double), OPTIM_F64, ZEROS, 0);
    if (trial->kind == RESIZED)
        all->new_rows = (optim_new_rows){
            OPTIM_NEW_ROWS_INIT, .data = first->data,
            .grad = first->grad, .row_count = first->count,
            .row_width = 1,      .sources = add_indices(arena, first->count, first->count)};
    if (trial->adjust)
        trial->adjust(trial, &(optim_tensor){.count = first->count,
                                             .data = on_host(arena, first->data),
                                             .grad = on_host(arena, first->grad),
                                             .moment1 = on_host(arena, first->moment1),
                                             .moment2 = on_host(arena, first->moment2)});
    return status;
}

/* -- Steps. */

static optim_status add_passes(const struct laid_out *all, optim_optimizer *optimizer) {
    optim_status status = OPTIM_OK;
    for (int call = 0; call < 2 * all->count && status == OPTIM_OK; call++)
        if (all->tensors[call / 2].grad_sum_format)
            status = optim_accumulate(optimizer, &(int64_t){call / 2}, 1);
    return status;
}

static optim_status take_steps(const struct trial *trial, const struct laid_out *all,
                               optim_optimizer *optimizer, optim_report *report) {
    const optim_loss_scaling scaling = OPTIM_LOSS_SCALING_DEFAULTS;
    optim_step_options options = trial->options;
    optim_status status =
        trial->scales_loss ? optim_set_loss_scaling(optimizer, &scaling) : OPTIM_OK;
    options.size = sizeof options;
    for (int id = 0; id < all->count && status == OPTIM_OK; id++)
        status = optim_add(optimizer, &all->tensors[id], NULL);
    for (int step = 1; step <= trial->steps && status == OPTIM_OK; step++) {
        options.zero_grad = trial->options.zero_grad && step == trial->steps;
        status = optim_set_step_options(optimizer, &options);
        if (status == OPTIM_OK)
            status = add_passes(all, optimizer);
        if (status == OPTIM_OK)
            status = optim_step(optimizer);
        if (status == OPTIM_OK && trial->kind == RESIZED && step == 1)
            status = optim_resize(optimizer, 0, &all->new_rows);
    }
    if (status == OPTIM_OK)
        status = optim_get_report(optimizer, report);
    return status == OPTIM_OK && trial->kind == AVERAGED ? optim_use_ema(optimizer, true) : status;
}

static size_t capacity_for(const struct trial *trial) {
    int64_t bytes = 1 << 14; /* for the gaps, and the buffers of a few numbers */
    for (const struct trial_tensor *plan = trial->tensors; plan < trial->tensors + TRIAL_TENSORS;
         plan++) {
        const int64_t value_bytes = dtype_bytes(working_dtype(plan->layout));
        bytes +=
            (plan->count * BUFFER_KINDS + plan->listed_rows * (plan->row_width + 2)) * value_bytes;
    }
    return (size_t)bytes;
}

const char *run_trial(const struct trial *trial, optim_context *context, struct arena *arena) {
    optim_context_info info = {OPTIM_CONTEXT_INFO_INIT};
    optim_report report = {OPTIM_REPORT_INIT};
    optim_optimizer *optimizer = NULL;
    struct laid_out all = {0};
    optim_context_get_info(context, &info);
    const char *fault = open_arena(arena, info.device, capacity_for(trial));
    if (!fault && lay_out(trial, arena, &all) != OPTIM_OK)
        fault = optim_last_error();
    if (fault || (fault = send_arena(arena)))
        return fault;

    optim_status status = create(trial, context, info.device != OPTIM_HOST, &optimizer);
    if (status == OPTIM_OK)
        status = take_steps(trial, &all, optimizer, &report);
    if (optim_destroy(optimizer) != OPTIM_OK || status != OPTIM_OK)
        return optim_last_error();
    fault = fetch_arena(arena);
    *(double *)on_host(arena, all.norm) = report.grad_norm;
    return fault;
}
