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

/* Whether beta1 is so high that an m in 4 or 8 bits takes OPTIM_FORMAT_8BIT_LINEAR. */
bool has_slow_moment1(const optim_config *config);

/* What a tensor or its group asked for when it was added. Its moments' formats follow from this and
 * its group's present config. */
struct asked_formats {
    uint8_t moment1, moment2;
    bool is_lazy, gives_moment1;
};

struct asked_formats formats_asked_for(const optim_tensor *given, const optim_config *config);

/* Fails if the config needs an m that the tensor lacks, or more room than its given state has. */
optim_status check_can_take(const optim_config *config, struct asked_formats asked,
                            bool gives_state);

/* Fails unless the caller's moments are in the formats that the layout would take them for. */
optim_status check_given_formats(const optim_tensor *given, const optim_config *config,
                                 struct layout layout);

/* Fails if a length or an offset would cut through a block of the layout. */
optim_status check_whole_blocks(const char *field, int64_t value, struct layout layout);

/* The tensor's count and sparsity have been checked. */
optim_status resolve_layout(const optim_tensor *given, const optim_config *config,
                            struct layout *layout);

/* Gives 0 if the tensor holds no gradient. */
optim_status resolve_sum_format(const optim_tensor *given, const optim_config *config,
                                uint8_t *format);

/* With the kinds of state that the config switches on, and no others. */
struct layout layout_under(const optim_config *config, struct asked_formats asked,
                           struct layout layout);

#endif
