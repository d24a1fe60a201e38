/* Each function makes calls with random arguments, and changes the model to match.
 * `make test-sequences` fails if the header has a call on an optimizer that they never make. */
#ifndef SEQUENCES_CALLS_H
#define SEQUENCES_CALLS_H

#include "suite/sequences/model.h"
#include "support/random.h"

static inline int pick(struct model *model, int choices) {
    return random_below(&model->seed, choices);
}

/* There is always a tensor. */
static inline struct entry *pick_entry(struct model *model) {
    return &model->entries[pick(model, model->count)];
}

/* -- On tensors. */

void add_a_tensor(struct model *model);
void add_or_remove(struct model *model);
void move_weights(struct model *model);
void move_onto_another(struct model *model);
void give_the_optimizers_memory(struct model *model);
void change_a_gradient(struct model *model);
void tune_a_tensor(struct model *model);
void write_state(struct model *model);
void move_to_another_group(struct model *model);
void resize_a_tensor(struct model *model);

/* -- On the whole. */

void change_groups(struct model *model);
void change_options(struct model *model);
void add_pass_of(struct model *model, struct entry *entry);
void add_or_drop_passes(struct model *model);
void step_all(struct model *model);
void look_at_averages(struct model *model);
void step_some(struct model *model);
void step_a_layer(struct model *model);
void save_and_go_back(struct model *model);

#endif
