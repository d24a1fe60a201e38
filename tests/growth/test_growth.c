/* Each thing that a caller can have more of. */
#include <stdio.h>

#include "growth/growth.h"
#include "support/checkpoints.h"
#include "support/random.h"

enum { WIDTH = 16 };

static float *ones(int64_t count) {
    float *values = make_scratch((size_t)count * sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = 1;
    return values;
}

static optim_optimizer *create(optim_context *context, optim_config config) {
    optim_optimizer *optimizer = NULL;
    OK(optim_create(context, &config, &optimizer));
    return optimizer;
}

static optim_tensor ones_tensor(int64_t count) {
    return (optim_tensor){OPTIM_TENSOR_INIT, .data = ones(count), .grad = ones(count),
                          .count = count};
}

/* Cuts `whole` into named tensors of WIDTH elements, which take the groups round-robin. */
static void add_slices(optim_optimizer *optimizer, const optim_tensor *whole, int64_t groups) {
    for (int64_t id = 0; id < whole->count / WIDTH; id++) {
        char name[32];
        snprintf(name, sizeof name, "%07d", (int)id);
        OK(optim_add(optimizer,
                     &(optim_tensor){OPTIM_TENSOR_INIT, .name = name, .count = WIDTH,
                                     .data = (float *)whole->data + id * WIDTH,
                                     .grad = (float *)whole->grad + id * WIDTH,
                                     .group = (int32_t)(id % groups)},
                     NULL));
    }
}

static void many_elements(optim_context *context, int64_t count, struct meter *meter) {
    const optim_tensor tensor = ones_tensor(count);
    optim_optimizer *optimizer = create(context, base_config());
    end_part(meter, NULL);
    OK(optim_add(optimizer, &tensor, NULL));
    OK(optim_step(optimizer));
    end_part(meter, "add and first step");
    OK(optim_step(optimizer));
    end_part(meter, "step");
    OK(optim_set_step_options(optimizer, &OPTIONS(.max_grad_norm = 1, .zero_grad = true)));
    OK(optim_step(optimizer));
    end_part(meter, "clip, step and zero");
    OK(optim_destroy(optimizer));
}

Test(growth, with_elements) {
    EXPECT(grows_in_proportion("Elements", 125000, many_elements));
}

static void many_tensors(optim_context *context, int64_t count, struct meter *meter) {
    const optim_tensor whole = ones_tensor(count * WIDTH);
    optim_optimizer *optimizer = create(context, base_config());
    end_part(meter, NULL);
    add_slices(optimizer, &whole, 1);
    end_part(meter, "add");
    OK(optim_prepare(optimizer));
    end_part(meter, "prepare");
    OK(optim_step(optimizer));
    end_part(meter, "step");
    for (int64_t id = 0; id < count; id++)
        OK(optim_set_grad(optimizer, id, (float *)whole.grad + (count - 1 - id) * WIDTH));
    OK(optim_set_step_options(optimizer, &OPTIONS(.zero_grad = true)));
    OK(optim_step(optimizer));
    end_part(meter, "new gradients, step and zero");
    for (int64_t id = 0; id < count; id++)
        OK(optim_apply(optimizer, &id, 1, NULL));
    end_part(meter, "apply one by one");
    for (int64_t id = 0; id < count; id++)
        OK(optim_remove(optimizer, id));
    OK(optim_destroy(optimizer));
    end_part(meter, "remove and destroy");
}

Test(growth, with_tensors) {
    EXPECT(grows_in_proportion("Tensors", 3000, many_tensors));
}

static void many_steps(optim_context *context, int64_t count, struct meter *meter) {
    const optim_tensor tensor = ones_tensor(512);
    optim_optimizer *optimizer = create(context, base_config());
    OK(optim_add(optimizer, &tensor, NULL));
    end_part(meter, NULL);
    for (int64_t step = 0; step < count; step++)
        OK(optim_step(optimizer));
    end_part(meter, "of 512 elements");
    OK(optim_destroy(optimizer));
}

Test(growth, with_steps) {
    EXPECT(grows_in_proportion("Steps", 300, many_steps));
}

/* The table grows with the list. */
static void many_rows(optim_context *context, int64_t count, struct meter *meter) {
    const int64_t table_rows = 4 * count;
    const optim_tensor table = {OPTIM_TENSOR_INIT, .data = ones(table_rows * WIDTH),
                                .count = table_rows * WIDTH, .sparsity = OPTIM_SPARSE_LAZY,
                                .row_width = WIDTH};
    int64_t *indices = make_scratch((size_t)count * sizeof *indices);
    uint64_t seed = 1;
    for (int64_t i = 0; i < count; i++)
        indices[i] = random_below(&seed, (int)table_rows);
    optim_optimizer *optimizer = create(context, base_config());
    OK(optim_add(optimizer, &table, NULL));
    OK(optim_set_rows(optimizer, 0,
                      &(optim_rows){OPTIM_ROWS_INIT, .indices = indices,
                                    .values = ones(count * WIDTH), .count = count}));
    OK(optim_step(optimizer));
    end_part(meter, NULL);
    OK(optim_step(optimizer));
    end_part(meter, "lazy step");
    memset(indices, 0, (size_t)count * sizeof *indices);
    end_part(meter, NULL);
    OK(optim_step(optimizer));
    end_part(meter, "lazy step, all on one row");
    OK(optim_destroy(optimizer));
}

Test(growth, with_rows) {
    EXPECT(grows_in_proportion("Listed rows", 3000, many_rows));
}

static void large_table(optim_context *context, int64_t rows, struct meter *meter) {
    optim_config config = base_config();
    int64_t index = 0;
    optim_optimizer *optimizer = create(context, config);
    OK(optim_add(optimizer,
                 &(optim_tensor){OPTIM_TENSOR_INIT, .data = ones(rows), .count = rows,
                                 .sparsity = OPTIM_SPARSE_LAZY, .row_width = 1,
                                 .rows = &(optim_rows){OPTIM_ROWS_INIT, .indices = &index,
                                                       .values = ones(1), .count = 1}},
                 NULL));
    config.ema_decay = 0.5;
    OK(optim_set_config(optimizer, 0, &config));
    end_part(meter, NULL);
    for (; index < 10; index++) {
        config.ema_decay += 0.01;
        OK(optim_set_config(optimizer, 0, &config));
        OK(optim_step(optimizer));
    }
    end_part(meter, "steps with an average whose decay changes");
    OK(optim_destroy(optimizer));
}

Test(growth, of_a_table_costs_a_lazy_step_nothing) {
    EXPECT(costs_the_same("Rows of a table", large_table));
}

static void many_groups(optim_context *context, int64_t count, struct meter *meter) {
    const optim_tensor whole = ones_tensor(count * WIDTH);
    optim_config config = base_config();
    config.beta1 = 0;
    optim_optimizer *optimizer = create(context, config);
    end_part(meter, NULL);
    for (int64_t group = 1; group < count; group++)
        OK(optim_add_group(optimizer, &config, NULL));
    add_slices(optimizer, &whole, count);
    OK(optim_step(optimizer));
    end_part(meter, "add and first step");
    for (int32_t group = 0; group < count; group++)
        OK(optim_set_config(optimizer, group, &config));
    OK(optim_step(optimizer));
    end_part(meter, "set each and step");
    config.beta1 = 0.9;
    config.amsgrad = true;
    OK(optim_set_config(optimizer, OPTIM_ALL_GROUPS, &config));
    end_part(meter, "start m and AMSGrad in all");
    OK(optim_destroy(optimizer));
}

Test(growth, with_groups) {
    EXPECT(grows_in_proportion("Groups, of a tensor each", 3000, many_groups));
}

static void many_replacements(optim_context *context, int64_t count, struct meter *meter) {
    optim_tensor tensor = ones_tensor(WIDTH);
    optim_optimizer *optimizer = create(context, base_config());
    tensor.name = "head";
    end_part(meter, NULL);
    for (int64_t id = 0; id < count; id++) {
        OK(optim_add(optimizer, &tensor, NULL));
        OK(optim_remove(optimizer, id));
    }
    end_part(meter, "add and remove");
    OK(optim_destroy(optimizer));
}

Test(growth, with_replacements) {
    EXPECT(grows_in_proportion("Replacements under one name", 3000, many_replacements));
}

static void many_entries(optim_context *context, int64_t count, struct meter *meter) {
    const optim_tensor whole = ones_tensor(count * WIDTH);
    optim_optimizer *optimizer = create(context, base_config());
    struct tape tape = {0};
    add_slices(optimizer, &whole, 1);
    end_part(meter, NULL);
    OK(SAVE(optimizer, &tape, .weights = true));
    end_part(meter, "save");
    OK(LOAD(optimizer, &tape, .weights = true));
    end_part(meter, "load");
    OK(optim_destroy(optimizer));
}

Test(growth, with_checkpoints) {
    EXPECT(grows_in_proportion("Tensors in a checkpoint", 3000, many_entries));
}

enum { CHANGES = 1000 };

static void apply_one(optim_optimizer *optimizer, int64_t id) {
    OK(optim_apply(optimizer, &id, 1, NULL));
    (void)memory_of(optimizer);
}

static void switch_amsgrad(optim_optimizer *optimizer, int32_t group) {
    optim_config config = base_config();
    OK(optim_get_config(optimizer, group, &config));
    config.amsgrad = !config.amsgrad;
    config.beta1 = config.amsgrad ? 0.9 : 0;
    OK(optim_set_config(optimizer, group, &config));
}

/* Each tensor has a group of its own, and each change is followed by a step of its tensor. */
static void changes_among_many(optim_context *context, int64_t count, struct meter *meter) {
    const optim_config config = base_config();
    const optim_tensor whole = ones_tensor(count * WIDTH);
    float *spare = ones((int64_t)CHANGES * WIDTH);
    optim_tensor extra = ones_tensor(WIDTH);
    uint64_t seed = 1;
    optim_optimizer *optimizer = create(context, config);
    for (int64_t group = 1; group < count; group++)
        OK(optim_add_group(optimizer, &config, NULL));
    add_slices(optimizer, &whole, count);
    OK(optim_step(optimizer));
    /* Tables that were just large enough double here, which is paid for by what is in them. */
    OK(optim_add_group(optimizer, &config, NULL));
    apply_one(optimizer, add_owned(optimizer, ones_tensor(WIDTH)));
    end_part(meter, NULL);

    for (int64_t i = 0; i < CHANGES; i++) {
        const int64_t id = random_below(&seed, (int)count);
        OK(optim_set_data(optimizer, id, spare + i * WIDTH));
        apply_one(optimizer, id);
    }
    end_part(meter, "move");
    for (int i = 0; i < CHANGES; i++) {
        const int64_t id = random_below(&seed, (int)count);
        OK(optim_set_lr_scale(optimizer, id, i));
        OK(optim_set_frozen(optimizer, id, i % 2));
        OK(optim_set_grad(optimizer, id, extra.grad));
        apply_one(optimizer, id);
    }
    end_part(meter, "tune, freeze, set a gradient");
    for (int i = 0; i < CHANGES; i++) {
        const int32_t group = random_below(&seed, (int)count);
        switch_amsgrad(optimizer, group);
        apply_one(optimizer, group);
    }
    end_part(meter, "switch AMSGrad");
    extra.name = "extra";
    for (int i = 0; i < CHANGES; i++) {
        int64_t id = 0;
        OK(optim_add_group(optimizer, &config, &extra.group));
        OK(optim_add(optimizer, &extra, &id));
        apply_one(optimizer, id);
        OK(optim_remove(optimizer, id));
    }
    end_part(meter, "add with a group, and remove");
    OK(optim_destroy(optimizer));
}

Test(growth, of_one_change_with_the_other_tensors) {
    EXPECT(costs_the_same("1,000 changes among tensors", changes_among_many));
}

/* Five tensors are left of all that there were, and one more comes and goes. */
static void steps_after_removals(optim_context *context, int64_t count, struct meter *meter) {
    const optim_tensor whole = ones_tensor(count * WIDTH);
    optim_tensor extra = ones_tensor(WIDTH);
    optim_optimizer *optimizer = create(context, base_config());
    optim_memory before = {OPTIM_MEMORY_INIT}, after = {OPTIM_MEMORY_INIT};
    extra.name = "extra";
    add_slices(optimizer, &whole, 1);
    for (int64_t id = 0; id < count; id++)
        if (id % (count / 5) != 0)
            OK(optim_remove(optimizer, id));
    OK(optim_step(optimizer));
    end_part(meter, NULL);
    for (int i = 0; i < CHANGES; i++) {
        OK(optim_set_grad(optimizer, 0, i % 2 ? extra.grad : whole.grad));
        OK(optim_step(optimizer));
    }
    end_part(meter, "step");
    for (int i = -CHANGES; i < CHANGES; i++) {
        int64_t id = 0;
        if (i == 0) {
            OK(optim_get_memory(optimizer, &before));
            end_part(meter, NULL);
        }
        OK(optim_add(optimizer, &extra, &id));
        OK(optim_step(optimizer));
        OK(optim_remove(optimizer, id));
    }
    end_part(meter, "add, step and remove");
    OK(optim_get_memory(optimizer, &after));
    EXPECT(after.total <= before.total + 100);
    OK(optim_destroy(optimizer));
}

Test(growth, of_a_step_with_removed_tensors) {
    EXPECT(costs_the_same("1,000 steps after removals", steps_after_removals));
}

/* Each step takes all the tensors so far. */
static void a_step_after_each_tensor(optim_context *context, int64_t count, struct meter *meter) {
    optim_optimizer *optimizer = create(context, base_config());
    end_part(meter, NULL);
    for (int64_t id = 0; id < count; id++) {
        const optim_tensor tensor = ones_tensor(WIDTH);
        OK(optim_add(optimizer, &tensor, NULL));
        OK(optim_step(optimizer));
    }
    end_part(meter, "add and step");
    OK(optim_destroy(optimizer));
}

Test(growth, that_is_quadratic_is_noticed) {
    EXPECT(!grows_in_proportion("A job that must be quadratic", 24, a_step_after_each_tensor));
}
