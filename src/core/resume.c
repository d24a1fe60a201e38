#include "core/resume.h"

#include "core/groups.h"
#include "core/optimizer_private.h"

void resume_tensor(optim_optimizer *opt, int32_t slot, const struct tensor_settings *settings) {
    struct device_tensor *tensor = &opt->view.tensors[slot];
    struct host_tensor *host = &opt->host_tensors[slot];
    host->frozen = settings->frozen;
    host->noise_key = settings->noise_key;
    tensor->lr_scale = settings->lr_scale;
    tensor->buffers.noise_position =
        noise_position_of(settings->noise_key, settings->first_element + host->global.shard_first);
    work_changed(opt);
}

optim_status resume_groups(optim_optimizer *opt, const optim_config *configs) {
    struct backend_view *view = &opt->view;
    for (int32_t group = 0; group < view->config_count; group++)
        replace_config(opt, group, &configs[group]);
    opt->awaits_finish = false;
    return publish_settings(opt, (struct range){0, view->config_count},
                            (struct range){0, view->tensor_count});
}

void set_broken_load(optim_optimizer *opt, uint64_t reach) {
    opt->broken_load = reach;
}

uint64_t broken_load_of(const optim_optimizer *opt) {
    return opt->broken_load;
}
