/* Loading the list of a kernel call into its context's optimizer. */
#include <string.h>

#include "core/context.h"
#include "core/groups.h"
#include "core/hyperparameters.h"
#include "core/optimizer_private.h"
#include "core/step/ema_step.h"
#include "core/tensors/describe.h"

static bool same_tensor(const struct device_tensor *a, const struct device_tensor *b) {
    return memcmp(&a->buffers, &b->buffers, sizeof a->buffers) == 0 && a->step == b->step &&
           a->float_step == b->float_step && a->factors == b->factors &&
           a->norm_average == b->norm_average && a->measurement == b->measurement &&
           a->ema_stamps == b->ema_stamps && a->ema_clock == b->ema_clock &&
           a->row_steps == b->row_steps && a->row_width == b->row_width &&
           a->sparsity == b->sparsity && a->count == b->count && a->lr_scale == b->lr_scale &&
           a->group == b->group && same_layout(a->layout, b->layout);
}

optim_status begin_list(optim_optimizer *opt, int32_t group_count, int64_t tensor_count) {
    TRY(check_not_capturing(opt, "step a list that is not a plan"));
    TRY(reserve_configs(opt, group_count));
    TRY(reserve_tensors(opt, tensor_count));
    mark_stale(opt, STALE_SETTINGS);
    if (group_count != opt->view.config_count || tensor_count != opt->view.tensor_count)
        mark_stale(opt, STALE_ALL);
    opt->view.config_count = group_count;
    opt->view.clipping_groups = 0;
    opt->view.tensor_count = (int32_t)tensor_count;
    opt->next_id = tensor_count;
    return OPTIM_OK;
}

optim_status load_config(optim_optimizer *opt, int32_t group, const optim_config *config) {
    TRY(check_group_config(config, group));
    TRY(admit_device_values(opt, config));
    put_config(opt, group, config);
    return OPTIM_OK;
}

optim_status load_tensor(optim_optimizer *opt, int32_t slot, const optim_tensor *given) {
    struct device_tensor tensor;
    struct host_tensor host;
    TRY(check_group(opt, given->group));
    TRY(check_tensor(given, &opt->view.configs[given->group], slot, true, &tensor, &host));
    if (holds_grad(&tensor))
        return FAIL(OPTIM_ERROR_UNSUPPORTED,
                    "it has a grad_sum_format, but only an optimizer or a plan can hold gradients");
    const bool moved = !same_tensor(&tensor, &opt->view.tensors[slot]);
    const bool regraded = !same_gradient(&host.gradient, &opt->host_tensors[slot].gradient) ||
                          host.frozen != opt->host_tensors[slot].frozen;
    if (moved)
        TRY(check_tensor_pointers(opt->view.device, &tensor));
    if (moved || regraded)
        TRY(check_gradient_pointers(opt->view.device, &tensor, &host.gradient));
    TRY(check_scalars(opt->view.device, &tensor));

    if (moved) {
        TRY(has_ema(&tensor) ? expect_unstarted_ema(opt) : OPTIM_OK);
        opt->view.tensors[slot] = tensor;
        mark_stale(opt, STALE_ALL);
    }
    opt->host_tensors[slot] = host;
    if (regraded)
        mark_stale(opt, STALE_WORK);
    return OPTIM_OK;
}
