/* Seeded sequences of calls against a plain model. SEQUENCES=N in the environment runs N of them.
 */
#include <stdlib.h>

#include "suite/sequences/calls.h"

enum { USUAL_SEQUENCES = 4, CALLS = 600 };

#define CALL(function, weight)                                                                     \
    { #function, function, weight }

static const struct {
    const char *name;
    void (*make)(struct model *model);
    int weight;
} calls[] = {CALL(add_or_remove, 24),     CALL(move_weights, 6),
             CALL(move_onto_another, 3),  CALL(give_the_optimizers_memory, 2),
             CALL(change_a_gradient, 10), CALL(tune_a_tensor, 5),
             CALL(write_state, 2),        CALL(change_groups, 3),
             CALL(change_options, 2),     CALL(step_all, 2),
             CALL(step_some, 20),         CALL(step_a_layer, 2),
             CALL(save_and_go_back, 1),   CALL(move_to_another_group, 4),
             CALL(resize_a_tensor, 4),    CALL(look_at_averages, 1),
             CALL(add_or_drop_passes, 10)};

static int pick_call(struct model *model) {
    int total = 0, call = 0;
    for (int i = 0; i < LENGTH(calls); i++)
        total += calls[i].weight;
    for (int left = pick(model, total); left >= calls[call].weight; call++)
        left -= calls[call].weight;
    return call;
}

/* Every other one has the default allocator, which pools small state. */
static void run_sequence(int number) {
    struct model *model = make_scratch(sizeof *model);
    model->seed = (uint64_t)number;
    model->configs[model->group_count++] = base_config();
    model->configs[0].eps = 0.125;
    model->configs[0].beta2 = 0.9999;
    model->grad_multiplier = model->lr_multiplier = 1;
    model->wanted_count = MOST_TENSORS / 2;
    model->optimizer = number % 2 ? make_counted_optimizer(&model->allocations, model->configs[0])
                                  : make_optimizer(model->configs[0]);
    add_a_tensor(model);
    for (int i = 0; i < CALLS; i++) {
        const int call = pick_call(model);
        set_scene("sequence %d, call %d, %s", number, i, calls[call].name);
        calls[call].make(model);
    }
    step_all(model);
    OK(optim_destroy(model->optimizer));
    EXPECT(model->allocations.bytes == 0);
    release_buffers();
}

Test(sequences, of_random_calls_match_a_plain_model) {
    const char *asked = getenv("SEQUENCES");
    const long count = asked ? strtol(asked, NULL, 10) : USUAL_SEQUENCES;
    for (int number = 0; number < count; number++)
        run_sequence(number);
}
