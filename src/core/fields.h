/* The settings that a checkpoint stores and that ranks compare, as lists of named fields. */
#ifndef CORE_FIELDS_H
#define CORE_FIELDS_H

#include "optim.h"

enum field_type { FLAG, COUNT, WORD, REAL, FORMAT };

struct field {
    const char *name;
    size_t offset;
    enum field_type type;
    bool is_optional; /* a save leaves it out if it is 0, as files from before it was added do */
};

#define FIELD(owner, member, type)                                                                 \
    { #member, offsetof(owner, member), type, false }

/* For any field that release 0.1.0 did not save. Its 0 must mean the earlier behaviour. */
#define ADDED_FIELD(owner, member, type)                                                           \
    { #member, offsetof(owner, member), type, true }

struct tensor_settings {
    int64_t count, first_element, group;
    double lr_scale;
    uint64_t noise_key; /* 0 if it had no use for one */
    bool frozen;
    /* Rows of fused/formats/table.h, or 0 where there is no buffer or the file names none. */
    int64_t moment1_format, moment2_format, master_format;
    bool stochastic_master; /* how version 2 told OPTIM_MASTER_F32_STOCHASTIC */
};

struct optimizer_settings {
    double lr_multiplier;
};

/* Each ends with a field that has no name. */
extern const struct field group_fields[];  /* optim_config, but for how and where state is stored */
extern const struct field tensor_fields[]; /* struct tensor_settings */
extern const struct field optimizer_fields[]; /* struct optimizer_settings */
extern const struct field scaling_fields[];   /* optim_loss_scaling */

/* These pass a value as its bits. */
uint64_t field_value(const struct field *field, const void *settings);
void set_field(const struct field *field, void *settings, uint64_t value);

#endif
