/* What holds for ranks on the CPU alone. */
#include "mpi/model.h"
#include "support/numbers.h"

static void measure_all(struct model *model) {
    OK(optim_measure(model->optimizer, NULL, OPTIM_ALL_TENSORS, false,
                     &model->scalars->measurement));
}

static void apply_all(struct model *model) {
    OK(optim_apply(model->optimizer, NULL, OPTIM_ALL_TENSORS, &model->scalars->measurement));
}

Test(steps, use_several_threads_on_each_rank) {
    const optim_tensor tensors[] = {{.count = 200003, .dtype = OPTIM_BF16, .group = 1}};
    struct recipe recipe = recipe_of(tensors, 1);
    OK(optim_context_create(&(optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT, .threads = 3},
                            &recipe.context));
    const struct twins twins = make_twins(recipe);
    run_steps(twins, 0, 2, 0);
    free_twins(twins);
    OK(optim_context_destroy(recipe.context));
}

/* Each change is one that leaves the norm as it was. */
Test(an_apply, takes_what_one_rank_has_changed_since_the_measure) {
    const optim_tensor tensors[] = {{.count = 40001},
                                    {.count = 400, .sparsity = OPTIM_SPARSE_LAZY, .row_width = 4}};
    const struct {
        int id;
        int64_t element; /* whose sign changes; -1 for an index */
    } changes[] = {{0, 0}, {0, 20000}, {0, 40000}, {1, 3}, {1, -1}};
    struct recipe recipe = recipe_of(tensors, LENGTH(tensors));
    recipe.lists_most_rows = true;
    struct model *early = make_model(world(), recipe), *late = make_model(world(), recipe);
    for (int i = 0; i < LENGTH(changes); i++) {
        struct model *const models[] = {early, late};
        for (int m = 0; m < 2; m++) {
            float *grad = models[m]->grads[changes[i].id];
            set_gradients(models[m], 0, size_of(world()));
            if (models[m] == late)
                measure_all(late);
            if (is_last_rank() && changes[i].element >= 0)
                grad[changes[i].element] *= -1;
            else if (is_last_rank())
                models[m]->indices[1][0] ^= 1;
        }
        OK(optim_step(early->optimizer));
        apply_all(late);
        set_scene("change %d", i);
        for (int id = 0; id < LENGTH(tensors); id++)
            EXPECT(same_bytes(early->tensors[id].data, late->tensors[id].data,
                              (size_t)tensors[id].count * sizeof(float)));
    }
    free_model(early);
    free_model(late);
}

static bool write_nothing(void *user, const void *bytes, size_t count) {
    (void)user, (void)bytes, (void)count;
    return true;
}

/* Rank 0 adds before it removes, so only the others close the gaps in their tables. */
Test(ranks, may_add_and_remove_in_different_orders) {
    enum { COUNT = 64 };
    static float weights[5][COUNT], grad[COUNT];
    const optim_config config = OPTIM_ADAM_DEFAULTS;
    const optim_io io = {OPTIM_IO_INIT, .write = write_nothing};
    const bool adds_first = rank_in(world()) == 0;
    optim_optimizer *optimizer = NULL;
    OK(optim_mpi_create(world(), NULL, NULL, &config, &optimizer));
    for (int i = 0; i < COUNT; i++)
        grad[i] = 1;
    for (int id = 0; id < LENGTH(weights); id++) {
        for (int old = 0; id == 4 && !adds_first && old < 3; old++)
            OK(optim_remove(optimizer, old));
        OK(optim_add(
            optimizer,
            &(optim_tensor){OPTIM_TENSOR_INIT, .data = weights[id], .grad = grad, .count = COUNT},
            NULL));
    }
    for (int old = 0; adds_first && old < 3; old++)
        OK(optim_remove(optimizer, old));
    OK(optim_apply(optimizer, (int64_t[]){4}, 1, NULL));
    OK(optim_step(optimizer));
    OK(optim_save(optimizer, &(optim_save_options){OPTIM_SAVE_OPTIONS_INIT, .io = &io}));
    for (int i = 0; i < COUNT; i++) {
        NEAR(weights[3][i], -0.001, 1e-8);
        NEAR(weights[4][i], -0.002, 1e-8);
    }
    OK(optim_destroy(optimizer));
}
