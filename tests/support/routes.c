#include "support/routes.h"

#include <stdlib.h>

const char *route_name(enum route route) {
    static const char *const names[ROUTES] = {"dense", "multi", "fused", "plan", "object"};
    return names[route];
}

optim_context *make_context(optim_context_options options) {
    optim_context *context = NULL;
    OK(optim_context_create(&options, &context));
    return context;
}

/* The optimizer takes the context over. */
static optim_optimizer *make_optimizer_on(optim_context *context, optim_config config) {
    optim_optimizer *optimizer = NULL;
    OK(optim_create(context, &config, &optimizer));
    OK(optim_context_destroy(context));
    return optimizer;
}

optim_optimizer *make_optimizer(optim_config config) {
    return make_optimizer_on(make_context(device_options()), config);
}

optim_optimizer *make_counted_optimizer(struct allocations *allocations, optim_config config) {
    optim_context *context = NULL;
    OK(create_counting_context(allocations, &context));
    return make_optimizer_on(context, config);
}

optim_context *counting_context(struct allocations *allocations) {
    optim_context *context = NULL;
    OK(create_counting_context(allocations, &context));
    destroy_with_buffers(NULL, context);
    return context;
}

optim_context *test_context(void) {
    optim_context *context = make_context(device_options());
    destroy_with_buffers(NULL, context);
    return context;
}

optim_optimizer *test_optimizer(optim_config config) {
    optim_optimizer *optimizer = make_optimizer(config);
    destroy_with_buffers(optimizer, NULL);
    return optimizer;
}

optim_optimizer *make_plan(const optim_tensor *tensors, int count) {
    const optim_config config = base_config();
    optim_context *context = make_context(device_options());
    optim_optimizer *plan = NULL;
    OK(optim_plan_create(context, &config, 1, tensors, count, &plan));
    optim_context_destroy(context);
    return plan;
}

optim_optimizer *test_plan(const optim_tensor *tensors, int count) {
    optim_optimizer *plan = make_plan(tensors, count);
    destroy_with_buffers(plan, NULL);
    return plan;
}

struct trial begin_trial(enum route route, optim_config *configs, int config_count,
                         optim_tensor *tensors, int tensor_count) {
    return (struct trial){.route = route,
                          .configs = configs,
                          .config_count = config_count,
                          .tensors = tensors,
                          .tensor_count = tensor_count,
                          .report = {OPTIM_REPORT_INIT}};
}

enum direction { INTO_OPTIMIZER, OUT_OF_OPTIMIZER };

/* As it is stored, since optim_write_state would round, and set the weights too. */
static void copy_bytes(void *to, const void *from, size_t bytes) {
    void *staged = malloc(bytes + 1);
    to_host(staged, from, bytes);
    to_device(to, staged, bytes);
    free(staged);
}

static void move_state(const struct trial *trial, int id, enum direction direction) {
    const optim_tensor *tensor = &trial->tensors[id];
    optim_tensor owned = {OPTIM_TENSOR_INIT};
    OK(optim_get_tensor(trial->optimizer, id, &owned));
    const optim_tensor *to = direction == INTO_OPTIMIZER ? &owned : tensor;
    const optim_tensor *from = direction == INTO_OPTIMIZER ? tensor : &owned;
    if (!owned.step)
        return;
    for (enum part part = M; part < ALL_PARTS; part++)
        if (part_of(&owned, part))
            copy_bytes(part_of(to, part), part_of(from, part), part_bytes(tensor, part));
    if (owned.row_steps)
        copy_bytes(to->row_steps, from->row_steps,
                   (size_t)(tensor->count / tensor->row_width) * sizeof(int64_t));
    if (owned.factors)
        copy_bytes(to->factors, from->factors, sizeof(double[2]));
    if (owned.norm_average)
        copy_bytes(to->norm_average, from->norm_average, sizeof(double[2]));
    if (owned.ema_clock && tensor->ema_clock) {
        copy_bytes(to->ema_stamps, from->ema_stamps,
                   (size_t)(tensor->count / tensor->row_width) * sizeof(double));
        copy_bytes(to->ema_clock, from->ema_clock, sizeof(double));
    }
    int64_t steps = steps_of(tensor);
    if (direction == INTO_OPTIMIZER)
        OK(optim_set_step_count(trial->optimizer, id, steps));
    OK(optim_get_step_count(trial->optimizer, id, &steps));
    set_steps(tensor, steps);
}

static optim_status create_object(struct trial *trial) {
    PASS_ON(optim_create(trial->context, trial->configs, &trial->optimizer));
    for (int group = 1; group < trial->config_count; group++)
        PASS_ON(optim_add_group(trial->optimizer, &trial->configs[group], NULL));
    for (int id = 0; id < trial->tensor_count; id++) {
        const optim_tensor tensor = without_state(trial->tensors[id]);
        PASS_ON(optim_add(trial->optimizer, &tensor, NULL));
        move_state(trial, id, INTO_OPTIMIZER);
    }
    return OPTIM_OK;
}

static optim_status step_optimizer(struct trial *trial) {
    if (!trial->optimizer) {
        const optim_status created =
            trial->route == OBJECT
                ? create_object(trial)
                : optim_plan_create(trial->context, trial->configs, trial->config_count,
                                    trial->tensors, trial->tensor_count, &trial->optimizer);
        destroy_with_buffers(trial->optimizer, NULL);
        PASS_ON(created);
        PASS_ON(optim_set_step_options(trial->optimizer, trial->options));
        if (trial->scaling)
            PASS_ON(optim_set_loss_scaling(trial->optimizer, trial->scaling));
    }
    for (int group = 0; group < trial->config_count; group++)
        PASS_ON(optim_set_config(trial->optimizer, group, &trial->configs[group]));
    for (int id = 0; id < trial->tensor_count; id++) {
        const optim_tensor *tensor = &trial->tensors[id];
        PASS_ON(tensor->rows ? optim_set_rows(trial->optimizer, id, tensor->rows)
                             : optim_set_grad(trial->optimizer, id, tensor->grad));
        if (tensor->lr_scale)
            PASS_ON(optim_set_lr_scale(trial->optimizer, id, *tensor->lr_scale));
    }
    PASS_ON(optim_step(trial->optimizer));
    for (int id = 0; trial->route == OBJECT && id < trial->tensor_count; id++)
        move_state(trial, id, OUT_OF_OPTIMIZER);
    return optim_get_report(trial->optimizer, &trial->report);
}

static optim_status step_one_by_one(const struct trial *trial) {
    for (int id = 0; id < trial->tensor_count; id++) {
        optim_tensor tensor = trial->tensors[id];
        const optim_config *config = &trial->configs[tensor.group];
        tensor.group = 0;
        tensor.rows = NULL;
        PASS_ON(trial->tensors[id].rows
                    ? optim_adam_sparse(trial->context, config, &tensor, trial->tensors[id].rows)
                    : optim_adam_dense(trial->context, config, &tensor));
    }
    return OPTIM_OK;
}

optim_status try_step(struct trial *trial) {
    EXPECT(!trial->options || trial->route >= FUSED);
    EXPECT(!trial->scaling || trial->route >= PLAN);
    if (!trial->context)
        trial->context = test_context();
    switch (trial->route) {
    case DENSE:
        return step_one_by_one(trial);
    case MULTI:
        return optim_adam_multi(trial->context, trial->configs, trial->config_count, trial->tensors,
                                trial->tensor_count);
    case FUSED:
        return optim_adam_fused(trial->context, trial->configs, trial->config_count, trial->tensors,
                                trial->tensor_count, trial->options, &trial->report);
    default:
        return step_optimizer(trial);
    }
}

void take_steps(struct trial *trial, int count) {
    for (int i = 0; i < count; i++)
        OK(try_step(trial));
}

void step_once(enum route route, optim_config config, optim_tensor *tensors, int tensor_count) {
    struct trial trial = begin_trial(route, &config, 1, tensors, tensor_count);
    take_steps(&trial, 1);
}

int64_t add_owned(optim_optimizer *optimizer, optim_tensor tensor) {
    int64_t id = -1;
    tensor = without_state(tensor);
    OK(optim_add(optimizer, &tensor, &id));
    return id;
}

optim_tensor described(const optim_optimizer *optimizer, int64_t id) {
    optim_tensor tensor = {OPTIM_TENSOR_INIT};
    OK(optim_get_tensor(optimizer, id, &tensor));
    return tensor;
}

optim_report report_of(optim_optimizer *optimizer) {
    optim_report report = {OPTIM_REPORT_INIT};
    OK(optim_get_report(optimizer, &report));
    return report;
}

optim_memory memory_of(const optim_optimizer *optimizer) {
    optim_memory memory = {OPTIM_MEMORY_INIT};
    OK(optim_get_memory(optimizer, &memory));
    return memory;
}

double *read_doubles(optim_optimizer *optimizer, int64_t id, optim_state state) {
    const optim_tensor now = described(optimizer, id);
    double *values = make_scratch((size_t)now.count * sizeof *values);
    float *floats = make_scratch((size_t)now.count * sizeof *floats);
    const bool f64 = now.dtype == OPTIM_F64;
    const optim_status status =
        optim_read_state(optimizer, id, state, 0, now.count, f64 ? (void *)values : floats);
    EXPECT(status == OPTIM_OK || status == OPTIM_ERROR_NOT_FOUND);
    for (int64_t i = 0; !f64 && i < now.count; i++)
        values[i] = (double)floats[i];
    return status == OPTIM_OK ? values : NULL;
}

void outer_product(unsigned order, unsigned transpose_a, unsigned transpose_b, int m, int n, int k,
                   float alpha, const float *a, int lda, const float *b, int ldb, float beta,
                   float *c, int ldc) {
    EXPECT(order == 101 && transpose_a == 112 && transpose_b == 111);
    EXPECT(k == 1 && alpha == 1 && beta == 0 && lda >= m && ldb >= n);
    for (int row = 0; row < m; row++)
        for (int column = 0; column < n; column++)
            c[row * ldc + column] = a[row] * b[column];
}
