/* Groups, tensors and the loss scale as metadata values of the form "name=value name=value". */
#ifndef CHECKPOINT_SETTINGS_H
#define CHECKPOINT_SETTINGS_H

#include "checkpoint/checksum.h"
#include "checkpoint/text.h"
#include "core/fields.h"

#define GROUP_PREFIX OUR_PREFIX "group."
#define TENSOR_PREFIX OUR_PREFIX "tensor."
#define OPTIMIZER_KEY OUR_PREFIX "optimizer"
#define SCALING_KEY OUR_PREFIX "loss_scaling"

/* As a JSON string. */
void append_settings(struct text *text, const struct field *fields, const void *settings);

/* Takes the fields by name, in any order, and leaves the struct's other members alone. */
optim_status parse_settings(const char *text, const struct field *fields, void *settings);

#endif
