#include "core/resume.h"

#include "core/groups.h"
#include "core/plan_private.h"

void resume_tensor(struct plan *plan, int32_t slot, const struct tensor_settings *settings) {
    struct device_tensor *tensor = &plan->engine.tensors[slot];
    struct host_tensor *host = &plan->host_tensors[slot];
    host->frozen = settings->frozen;
    host->noise_key = settings->noise_key;
    tensor->lr_scale = settings->lr_scale;
    tensor->buffers.noise_position =
        noise_position_of(settings->noise_key, settings->first_element + host->global.first_kept);
    plan_work_changed(plan);
}

optim_status resume_groups(struct plan *plan, const optim_config *configs) {
    struct engine *engine = &plan->engine;
    for (int32_t group = 0; group < engine->config_count; group++)
        replace_config(plan, group, &configs[group]);
    plan->awaits_finish = false;
    return plan_publish(plan, (struct range){0, engine->config_count},
                        (struct range){0, engine->tensor_count});
}

void set_broken_load(struct plan *plan, uint64_t reach) {
    plan->broken_load = reach;
}

uint64_t broken_load_of(const struct plan *plan) {
    return plan->broken_load;
}
