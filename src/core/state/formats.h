/* From the formats that a tensor and its group ask for to the layout that it gets. */
#ifndef CORE_STATE_FORMATS_H
#define CORE_STATE_FORMATS_H

#include "fused/layout.h"

/* The name of a row of the table, and the first row of a name, or else 0. */
const char *format_name(int format);
int format_named(const char *name, size_t length);

/* Checks the formats of a config by themselves. */
optim_status check_config_formats(const optim_config *config);

static inline bool needs_moment1(const optim_config *config) {
    return config->beta1 != 0 || config->device_beta1;
}

/* Fails unless a group with this config can do with this optim_format of moment1. */
optim_status check_beta1_for(int moment1_format, const optim_config *config);

/* Fails if AMSGrad would have the caller's moment2 taken for one of another format. */
optim_status check_given_moment2(int format, const optim_config *config);

/* Fails if a length or an offset would cut through a block of the layout. */
optim_status check_whole_blocks(const char *field, int64_t value, struct layout layout);

/* The tensor's count and sparsity have been checked. */
optim_status resolve_layout(const optim_tensor *given, const optim_config *config,
                            struct layout *layout);

/* The optim_format that the tensor or its group asks for, before AMSGrad has its say. */
uint8_t requested_moment2(const optim_tensor *given, const optim_config *config);

/* With the kinds of state that the config switches on, and no others. */
struct layout layout_under(const optim_config *config, struct layout layout);

#endif
