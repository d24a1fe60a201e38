/* Groups, tensors and the loss scale as metadata values of the form "name=value name=value". */
#ifndef CHECKPOINT_SETTINGS_H
#define CHECKPOINT_SETTINGS_H

#include "checkpoint/checksum.h"
#include "checkpoint/text.h"
#include "core/plan.h"

#define GROUP_PREFIX OUR_PREFIX "group."
#define TENSOR_PREFIX OUR_PREFIX "tensor."
#define SCALING_KEY OUR_PREFIX "loss_scaling"

struct tensor_settings {
    int64_t count, first_element, group;
    double lr_scale;
    uint64_t noise_key; /* 0 if it had no use for one */
    bool frozen;
};

static inline struct tensor_settings tensor_settings_of(const struct device_tensor *tensor,
                                                        const struct host_tensor *host) {
    return (struct tensor_settings){host->global.count, host->first_element, tensor->group,
                                    tensor->lr_scale,   host->noise_key,     host->frozen};
}

enum kind { FLAG, COUNT, WORD, REAL };

struct field {
    const char *name;
    size_t offset;
    enum kind kind;
};

/* The fields of one struct, in order, until one without a name. */
extern const struct field group_fields[];   /* optim_config, but for its formats */
extern const struct field tensor_fields[];  /* struct tensor_settings */
extern const struct field scaling_fields[]; /* optim_loss_scaling */

/* Its bits. */
uint64_t field_value(const struct field *field, const void *settings);

/* As a JSON string. */
void append_settings(struct text *text, const struct field *fields, const void *settings);

/* Leaves the struct's other members alone. */
optim_status parse_settings(const char *value, const struct field *fields, void *settings);

#endif
