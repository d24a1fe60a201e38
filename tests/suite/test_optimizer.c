/* The optimizer object's defaults, names and refusals. sequences/ tests what its calls do. */
#include <stdio.h>
#include <stdlib.h>

#include "support/routes.h"

enum { COUNT = 24 };

TEST(optimizer, defaults_are_pytorchs) {
    optim_config adam = {.size = sizeof adam}, adamw = {.size = sizeof adamw};
    OK(optim_adam_defaults(&adam));
    OK(optim_adamw_defaults(&adamw));
    EXPECT(adam.lr == 1e-3 && adam.beta1 == 0.9 && adam.beta2 == 0.999 && adam.eps == 1e-8);
    EXPECT(adam.weight_decay == 0 && !adam.decoupled_decay && !adam.amsgrad);
    EXPECT(adamw.lr == 1e-3 && adamw.weight_decay == 0.01 && adamw.decoupled_decay);
    REFUSED(optim_adam_defaults(&(optim_config){0}), OPTIM_ERROR_INVALID, "size is 0");
}

/* A struct of which only the size can be read, so that ASan sees any access beyond it. */
#define TOO_SHORT(type, call)                                                                      \
    do {                                                                                           \
        void *given = malloc(sizeof(size_t));                                                      \
        memcpy(given, &(size_t){sizeof(type) - 8}, sizeof(size_t));                                \
        REFUSED(call, OPTIM_ERROR_INVALID, #type ".size is");                                      \
        free(given);                                                                               \
    } while (0)

TEST(optimizer, structs_of_another_release_are_refused_unread) {
    const optim_config config = base_config();
    const optim_tensor tensor = TENSOR(COUNT, OPTIM_F32);
    optim_optimizer *o = test_optimizer(config), *made = NULL;
    optim_context *context = NULL;
    OK(optim_add(o, &tensor, NULL));
    TOO_SHORT(optim_config, optim_create(NULL, given, &made));
    TOO_SHORT(optim_config, optim_set_config(o, 0, given));
    TOO_SHORT(optim_config, optim_get_config(o, 0, given));
    TOO_SHORT(optim_tensor, optim_add(o, given, NULL));
    TOO_SHORT(optim_tensor, optim_get_tensor(o, 0, given));
    TOO_SHORT(optim_tensor, optim_adam_multi(optim_get_context(o), &config, 1, given, 2));
    TOO_SHORT(optim_tensor,
              optim_resize(o, 0, &(optim_new_rows){OPTIM_NEW_ROWS_INIT, .state = given}));
    TOO_SHORT(optim_rows, optim_set_rows(o, 0, given));
    TOO_SHORT(optim_new_rows, optim_resize(o, 0, given));
    TOO_SHORT(optim_layout, optim_get_layout(&config, &tensor, given));
    TOO_SHORT(optim_memory, optim_get_memory(o, given));
    TOO_SHORT(optim_schedule, optim_schedule_at(given, 0, &(double){0}));
    TOO_SHORT(optim_step_options, optim_set_step_options(o, given));
    TOO_SHORT(optim_loss_scaling, optim_set_loss_scaling(o, given));
    TOO_SHORT(optim_report, optim_get_report(o, given));
    TOO_SHORT(optim_linear, optim_apply_linear(o, 0, given));
    TOO_SHORT(optim_save_options, optim_save(o, given));
    TOO_SHORT(optim_load_options, optim_load(o, given));
    TOO_SHORT(optim_io, optim_save(o, &(optim_save_options){OPTIM_SAVE_OPTIONS_INIT, .io = given}));
    TOO_SHORT(optim_io, optim_load(o, &(optim_load_options){OPTIM_LOAD_OPTIONS_INIT, .io = given}));
    TOO_SHORT(optim_context_options, optim_context_create(given, &context));
    TOO_SHORT(
        optim_allocator,
        optim_context_create(
            &(optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT, .allocator = given}, &context));
    TOO_SHORT(optim_context_info, optim_context_get_info(optim_get_context(o), given));
    TOO_SHORT(optim_collectives, optim_create_sharded(given, NULL, NULL, &config, &made));
    TOO_SHORT(optim_shard, optim_get_shard(o, 0, given));
    EXPECT(!made && !context);
}

TEST(optimizer, names_and_shapes_are_copied_unique_and_found) {
    enum { TENSORS = 300 };
    optim_optimizer *optimizer = test_optimizer(base_config());
    optim_tensor tensor = {OPTIM_TENSOR_INIT, .dims = 2};
    int64_t shape[2] = {0}, id = -1;
    char name[32];
    tensor.name = name;
    tensor.shape = shape;
    for (int i = 0; i < TENSORS; i++) {
        snprintf(name, sizeof name, "layer.%d \"é\"", i);
        shape[1] = i;
        EXPECT(add_owned(optimizer, tensor) == i);
    }
    REFUSED(optim_add(optimizer, &tensor, NULL), OPTIM_ERROR_INVALID, "taken by tensor 299");
    for (int i = 0; i < TENSORS; i++) {
        snprintf(name, sizeof name, "layer.%d \"é\"", i);
        OK(optim_find(optimizer, name, &id));
        EXPECT(id == i && described(optimizer, id).shape[1] == i);
    }
    OK(optim_remove(optimizer, id));
    REFUSED(optim_find(optimizer, name, &id), OPTIM_ERROR_NOT_FOUND, "layer.299");
    EXPECT(add_owned(optimizer, tensor) == TENSORS);
    OK(optim_find(optimizer, name, &id));
    EXPECT(id == TENSORS);
}

TEST(optimizer, bad_arguments_are_refused_and_change_nothing) {
    optim_config config = base_config();
    optim_optimizer *optimizer = test_optimizer(config);
    optim_tensor tensor = TENSOR(COUNT);
    float values[4] = {0};
    add_owned(optimizer, tensor);
    add_owned(optimizer, tensor);
    REFUSED(optim_prepare(optimizer), OPTIM_ERROR_OVERLAP, "tensor 1");
    OK(optim_remove(optimizer, 1));

    config.beta1 = 2;
    REFUSED(optim_set_config(optimizer, 0, &config), OPTIM_ERROR_INVALID, "beta1 is 2");
    REFUSED(optim_set_lr(optimizer, 2, 1), OPTIM_ERROR_NOT_FOUND, "group is 2");
    REFUSED(optim_set_lr(optimizer, 0, -1), OPTIM_ERROR_INVALID, "lr is -1");
    REFUSED(optim_set_data(optimizer, 0, NULL), OPTIM_ERROR_INVALID, "data is NULL");
    REFUSED(optim_set_grad(optimizer, 3, NULL), OPTIM_ERROR_NOT_FOUND, "id is 3");
    REFUSED(optim_set_step_count(optimizer, 0, -1), OPTIM_ERROR_INVALID, "steps is -1");
    REFUSED(optim_read_state(optimizer, 0, OPTIM_MOMENT1, COUNT - 3, 4, values),
            OPTIM_ERROR_INVALID, "count is 4");
    REFUSED(optim_read_state(optimizer, 0, OPTIM_MOMENT1, -1, 1, values), OPTIM_ERROR_INVALID,
            "first is -1");
    REFUSED(optim_read_state(optimizer, 0, OPTIM_MOMENT2_MAX, 0, 1, values), OPTIM_ERROR_NOT_FOUND,
            "no moment2_max");
    REFUSED(optim_read_state(optimizer, 0, (optim_state)10, 0, 1, values), OPTIM_ERROR_INVALID,
            "state is 10");
    REFUSED(optim_write_state(optimizer, 0, OPTIM_MOMENT1, 0, 1, NULL), OPTIM_ERROR_INVALID,
            "values is NULL");
    OK(optim_step(optimizer));
    ALL_NEAR(&tensor, P, 0.9, 1e-6);

    tensor = TENSOR(COUNT);
    tensor.frozen = true;
    REFUSED(optim_read_state(optimizer, add_owned(optimizer, tensor), OPTIM_MOMENT1, 0, 1, values),
            OPTIM_ERROR_NOT_FOUND, "frozen");
}

TEST(optimizer, amsgrad_is_refused_without_a_sound_buffer_of_the_callers) {
    for (int overlaps = 0; overlaps < 2; overlaps++) {
        optim_config config = base_config();
        optim_tensor tensors[] = {TENSOR(COUNT), TENSOR(COUNT)};
        tensors[1].moment2_max = overlaps ? tensors[0].data : NULL;
        struct trial trial = begin_trial(PLAN, &config, 1, tensors, 2);
        take_steps(&trial, 1);
        config.amsgrad = true;
        REFUSED(try_step(&trial), overlaps ? OPTIM_ERROR_OVERLAP : OPTIM_ERROR_INVALID,
                "moment2_max");
        config.amsgrad = false;
        take_steps(&trial, 1);
        ALL_NEAR(&tensors[0], P, 0.8, 1e-6);
        ALL_NEAR(&tensors[0], VMAX, 0, 0);
    }
}

TEST(optimizer, lists_as_many_of_its_tensors_as_there_is_room_for) {
    optim_optimizer *optimizer = test_optimizer(base_config());
    int64_t ids[] = {-1, -1, -1}, count = -1;
    for (int id = 0; id < 4; id++)
        add_owned(optimizer, TENSOR(1));
    OK(optim_remove(optimizer, 1));
    OK(optim_list_tensors(optimizer, NULL, 0, &count));
    EXPECT(count == 3);
    OK(optim_list_tensors(optimizer, ids, 2, &count));
    EXPECT(count == 3 && ids[0] == 0 && ids[1] == 2 && ids[2] == -1);
    REFUSED(optim_list_tensors(optimizer, NULL, 1, &count), OPTIM_ERROR_INVALID, "ids is NULL");
}

TEST(optimizer, refuses_to_move_a_tensor_to_a_group_that_it_cannot_follow) {
    optim_config config = base_config();
    optim_optimizer *optimizer = test_optimizer(config);
    config.beta1 = 0;
    OK(optim_add_group(optimizer, &config, NULL));
    add_owned(optimizer, TENSOR(1, .group = 1, .moment1_format = OPTIM_FORMAT_NONE));
    REFUSED(optim_set_group(optimizer, 0, 2), OPTIM_ERROR_NOT_FOUND, "group is 2");
    REFUSED(optim_set_group(optimizer, 0, 0), OPTIM_ERROR_INVALID, "beta1 is 0.9");
    EXPECT(described(optimizer, 0).group == 1);
}
