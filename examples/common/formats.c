#include "formats.h"

option_entry master_option(formats *chosen) {
    static const choice masters[] = {
        {"f32", OPTIM_MASTER_F32},
        {"split16", OPTIM_MASTER_SPLIT16},
        {"split8", OPTIM_MASTER_SPLIT8},
        {"stochastic", OPTIM_MASTER_STOCHASTIC},
        {"f32_stochastic", OPTIM_MASTER_F32_STOCHASTIC},
        {"none", OPTIM_MASTER_NONE},
        {0},
    };
    return (option_entry){"--master", "train in bf16, with this master", .integer = &chosen->master,
                          .choices = masters};
}

option_entry moments_option(formats *chosen) {
    static const choice moments[] = {
        {"f32", OPTIM_FORMAT_FULL}, {"bf16", OPTIM_FORMAT_BF16}, {"8bit", OPTIM_FORMAT_8BIT}, {0}};
    return (option_entry){"--moments", "how m and v are stored", .integer = &chosen->moments,
                          .choices = moments};
}

optim_dtype formats_dtype(formats chosen) {
    return chosen.master == OPTIM_MASTER_DEFAULT ? OPTIM_F32 : OPTIM_BF16;
}

void formats_configure(formats chosen, int seed, optim_config *config) {
    config->master_format = (optim_master)chosen.master;
    config->moment1_format = config->moment2_format = (optim_format)chosen.moments;
    config->seed = (uint64_t)seed;
}
