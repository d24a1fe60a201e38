/* A plain model of an optimizer, kept beside a real one: arrays, loops and the reference rule. */
#ifndef SEQUENCES_MODEL_H
#define SEQUENCES_MODEL_H

#include "support/checkpoints.h"
#include "support/reference.h"

enum {
    MOST_TENSORS = 48,
    MOST_GROUPS = 6,
    WIDTH = 16,
    MOST_ROWS = 2,
    MOST_ELEMENTS = MOST_ROWS * WIDTH
};

struct entry {
    int64_t id;
    char name[24];      /* empty if it has none */
    optim_tensor given; /* with its buffers as they are now */
    bool owns_state, has_state, frozen;
    double lr_scale;
    int64_t steps;
    bool row_has_gradient[MOST_ROWS];
    double grad[MOST_ELEMENTS];
    int64_t passes; /* of a tensor that holds its gradients */
    double sum[MOST_ELEMENTS];
    struct reference values[MOST_ELEMENTS];
    long double ema[MOST_ELEMENTS];
};

struct model {
    uint64_t seed;
    struct allocations allocations;
    optim_optimizer *optimizer;
    struct entry entries[MOST_TENSORS]; /* in no order */
    int count;
    int wanted_count; /* toward which the calls add or remove */
    int64_t next_id;
    optim_config configs[MOST_GROUPS];
    int group_count;
    double grad_multiplier, loss_scale; /* the scale is 0 unless it is managed */
    double lr_multiplier;
    bool zeroes_grad;
};

bool has_gradient(const struct entry *entry);

/* What a step would take, or NULL if it leaves the tensor alone. */
const double *gradient_for_step(const struct entry *entry);

/* Starts the state that the tensor gains when it goes from one config to another. */
void model_switch(struct entry *entry, const optim_config *from, const optim_config *to);
void model_start_ema(struct entry *entry);

/* Steps the model's tensor, if it has a gradient and is not frozen. */
void model_update(const struct model *model, struct entry *entry);

/* Moves all averages. */
void model_end_step(struct model *model);

/* Fails unless the optimizer's tensor is the model's, whose rounding errors it then takes over. */
void compare_tensor(const struct model *model, struct entry *entry);

/* The same for all tensors, and for the groups and the memory report. */
void compare_all(struct model *model);

#endif
