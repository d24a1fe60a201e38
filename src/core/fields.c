#include "core/fields.h"

#include <string.h>

const struct field group_fields[] = {FIELD(optim_config, lr, REAL),
                                     FIELD(optim_config, beta1, REAL),
                                     FIELD(optim_config, beta2, REAL),
                                     FIELD(optim_config, eps, REAL),
                                     FIELD(optim_config, weight_decay, REAL),
                                     FIELD(optim_config, decoupled_decay, FLAG),
                                     FIELD(optim_config, amsgrad, FLAG),
                                     FIELD(optim_config, maximize, FLAG),
                                     FIELD(optim_config, eps_before_correction, FLAG),
                                     FIELD(optim_config, no_bias_correction, FLAG),
                                     FIELD(optim_config, seed, WORD),
                                     ADDED_FIELD(optim_config, max_tensor_norm, REAL),
                                     ADDED_FIELD(optim_config, max_norm_ratio, REAL),
                                     ADDED_FIELD(optim_config, norm_decay, REAL),
                                     ADDED_FIELD(optim_config, ema_decay, REAL),
                                     ADDED_FIELD(optim_config, cautious_decay, FLAG),
                                     {0}};

const struct field tensor_fields[] = {FIELD(struct tensor_settings, count, COUNT),
                                      FIELD(struct tensor_settings, first_element, COUNT),
                                      FIELD(struct tensor_settings, group, COUNT),
                                      FIELD(struct tensor_settings, lr_scale, REAL),
                                      FIELD(struct tensor_settings, noise_key, WORD),
                                      FIELD(struct tensor_settings, frozen, FLAG),
                                      ADDED_FIELD(struct tensor_settings, moment1_format, FORMAT),
                                      ADDED_FIELD(struct tensor_settings, moment2_format, FORMAT),
                                      ADDED_FIELD(struct tensor_settings, master_format, FORMAT),
                                      ADDED_FIELD(struct tensor_settings, stochastic_master, FLAG),
                                      {0}};

const struct field optimizer_fields[] = {FIELD(struct optimizer_settings, lr_multiplier, REAL),
                                         {0}};

const struct field scaling_fields[] = {FIELD(optim_loss_scaling, scale, REAL),
                                       FIELD(optim_loss_scaling, growth_factor, REAL),
                                       FIELD(optim_loss_scaling, backoff_factor, REAL),
                                       FIELD(optim_loss_scaling, growth_interval, COUNT),
                                       FIELD(optim_loss_scaling, good_steps, COUNT),
                                       {0}};

/* A value is the low bytes of a word. */
static size_t bytes_of(const struct field *field) {
    return field->type == FLAG ? sizeof(bool) : sizeof(uint64_t);
}

uint64_t field_value(const struct field *field, const void *settings) {
    uint64_t value = 0;
    memcpy(&value, (const char *)settings + field->offset, bytes_of(field));
    return value;
}

void set_field(const struct field *field, void *settings, uint64_t value) {
    memcpy((char *)settings + field->offset, &value, bytes_of(field));
}
