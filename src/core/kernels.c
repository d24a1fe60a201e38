/* The calls on the caller's own buffers. Each loads its list into the context's plan, which skips
 * the search for overlaps when the buffers are those of the last call. */
#include <string.h>

#include "base/check.h"
#include "core/context.h"
#include "core/describe.h"
#include "core/hyperparameters.h"
#include "core/step.h"

static bool same_tensor(const struct device_tensor *a, const struct device_tensor *b) {
    return memcmp(&a->buffers, &b->buffers, sizeof a->buffers) == 0 && a->step == b->step &&
           a->row_steps == b->row_steps && a->row_width == b->row_width &&
           a->sparsity == b->sparsity && a->count == b->count && a->lr_scale == b->lr_scale &&
           a->group == b->group && same_layout(a->layout, b->layout);
}

static optim_status load_configs(struct plan *plan, const optim_config *configs, int32_t count) {
    TRY(plan_reserve_configs(plan, count));
    if (count > 0)
        REQUIRE(configs);
    plan->unpublished = true;
    plan->tensors_changed |= count != plan->engine.config_count;
    plan->engine.config_count = count;
    for (int32_t group = 0; group < count; group++) {
        TRY(check_group_config(&configs[group], group));
        plan->engine.configs[group] = configs[group];
    }
    return OPTIM_OK;
}

static optim_status load_tensor(struct plan *plan, const optim_tensor *given, int32_t id) {
    struct device_tensor tensor;
    struct host_tensor host;
    TRY(plan_check_group(plan, given->group));
    TRY(check_tensor(given, &plan->engine.configs[given->group], id, true, &tensor, &host));
    const bool moved = !same_tensor(&tensor, &plan->engine.tensors[id]);
    const bool regraded = !same_gradient(&host.gradient, &plan->host_tensors[id].gradient) ||
                          host.frozen != plan->host_tensors[id].frozen;
    if (moved)
        TRY(check_tensor_pointers(plan->engine.device, &tensor));
    if (moved || regraded)
        TRY(check_gradient_pointers(plan->engine.device, &tensor, &host.gradient));
    TRY(check_step_count(plan->engine.device, &tensor));

    if (moved)
        plan->engine.tensors[id] = tensor;
    plan->host_tensors[id] = host;
    plan->tensors_changed |= moved;
    plan->work_changed |= regraded;
    return OPTIM_OK;
}

static optim_status load_tensors(struct plan *plan, const optim_tensor *tensors, int64_t count) {
    if (count > 0)
        REQUIRE(tensors);
    TRY(plan_reserve_tensors(plan, count));
    if (count != plan->engine.tensor_count)
        plan->tensors_changed = true;
    plan->engine.tensor_count = (int32_t)count;
    for (int32_t id = 0; id < count; id++) {
        TRY(with_tensor_context(CHECK_STRUCT(&tensors[id], optim_tensor), id, NULL));
        TRY(with_tensor_context(load_tensor(plan, &tensors[id], id), id, tensors[id].name));
    }
    return OPTIM_OK;
}

optim_status optim_adam_fused(optim_context *context, const optim_config *configs,
                              int32_t config_count, const optim_tensor *tensors,
                              int64_t tensor_count, const optim_step_options *options,
                              optim_report *report) {
    REQUIRE(context);
    struct plan *plan = &context->list_plan;
    if (report)
        TRY(CHECK_STRUCT(report, optim_report));
    TRY(plan_allow_tuning(plan, "step a list that is not a plan"));
    TRY(load_configs(plan, configs, config_count));
    TRY(load_tensors(plan, tensors, tensor_count));
    TRY(plan_set_step_options(plan, options));
    TRY(plan_step(plan));
    return report ? plan_get_report(plan, report) : OPTIM_OK;
}

optim_status optim_adam_multi(optim_context *context, const optim_config *configs,
                              int32_t config_count, const optim_tensor *tensors,
                              int64_t tensor_count) {
    return optim_adam_fused(context, configs, config_count, tensors, tensor_count, NULL, NULL);
}

optim_status optim_adam_dense(optim_context *context, const optim_config *config,
                              const optim_tensor *tensor) {
    REQUIRE(config);
    REQUIRE(tensor);
    return optim_adam_multi(context, config, 1, tensor, 1);
}

optim_status optim_adam_sparse(optim_context *context, const optim_config *config,
                               const optim_tensor *tensor, const optim_rows *rows) {
    TRY(CHECK_STRUCT(tensor, optim_tensor));
    REQUIRE(rows);
    optim_tensor with_rows = *tensor;
    with_rows.rows = rows;
    return optim_adam_dense(context, config, &with_rows);
}
