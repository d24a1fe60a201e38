/* The hyperparameters that a group has in the device's memory. */
#ifndef FUSED_DEVICE_VALUES_H
#define FUSED_DEVICE_VALUES_H

#include <float.h>
#include <math.h>

#include "fused/shared.h"
#include "optim.h"

SHARED bool has_device_values(const optim_config *config) {
    return config->device_lr || config->device_beta1 || config->device_beta2;
}

SHARED double value_now(const optim_config *config, const void *on_device, double otherwise) {
    if (!on_device)
        return otherwise;
    return config->device_dtype == OPTIM_F64 ? *(const double *)on_device
                                             : (double)*(const float *)on_device;
}

struct scheduled {
    double lr, beta1, beta2;
};

/* Only for the device that runs the step. */
SHARED struct scheduled scheduled_now(const optim_config *config) {
    const struct scheduled now = {value_now(config, config->device_lr, config->lr),
                                  value_now(config, config->device_beta1, config->beta1),
                                  value_now(config, config->device_beta2, config->beta2)};
    return now;
}

/* The first group whose values no step can take, or -1. */
SHARED int32_t find_bad_group(const optim_config *configs, int32_t count) {
    for (int32_t group = 0; group < count; group++) {
        const struct scheduled now = scheduled_now(&configs[group]);
        if (!(fabs(now.lr) <= DBL_MAX && now.beta1 >= 0 && now.beta1 < 1 && now.beta2 >= 0 &&
              now.beta2 < 1))
            return group;
    }
    return -1;
}

#endif
