/* Each tensor's norm and overflow, and the count of updated tensors. */
#include "support/routes.h"

TEST(grad_norms, are_unscaled_and_unclipped_and_name_the_tensor_that_overflowed) {
    optim_optimizer *optimizer = test_optimizer(base_config());
    optim_tensor tensors[] = {TENSOR(10000, OPTIM_BF16), TENSOR(9, OPTIM_F64), TENSOR(4),
                              TENSOR(8, .sparsity = OPTIM_SPARSE_LAZY, .row_width = 1), TENSOR(5)};
    double norms[LENGTH(tensors)];
    bool overflowed[LENGTH(tensors)];
    fill(&tensors[1], G, 1e200);
    tensors[2].measurement = make_buffer(sizeof(optim_measurement), 0);
    give_rows(&tensors[3], OPTIM_INDEX_I64, (const int64_t[]){2, 2}, 2, (const double[]){3, 4});
    for (int id = 0; id < LENGTH(tensors); id++)
        add_owned(optimizer, tensors[id]);
    REFUSED(optim_get_grad_norms(optimizer, NULL, OPTIM_ALL_TENSORS, norms, NULL),
            OPTIM_ERROR_NOT_FOUND, "optim_keep_grad_norms");
    OK(optim_keep_grad_norms(optimizer, true));
    OK(optim_set_step_options(optimizer, &OPTIONS(.loss_scale = make_copy(&(float){2}, 4),
                                                  .max_grad_norm = 1, .check_finite = true)));
    OK(optim_step(optimizer));
    EXPECT(report_of(optimizer).tensors_updated == 5);

    put_at(&tensors[2], G, 3, (double)INFINITY);
    OK(optim_set_grad(optimizer, 4, NULL));
    OK(optim_step(optimizer));
    OK(optim_get_grad_norms(optimizer, NULL, OPTIM_ALL_TENSORS, norms, overflowed));
    EXPECT(norms[0] == 50 && isinf(norms[2]) && norms[3] == 3.5 && isnan(norms[4]));
    NEAR(norms[1] / 1.5e200, 1, 1e-15);
    for (int id = 0; id < LENGTH(tensors); id++)
        EXPECT(overflowed[id] == (id == 2));
    EXPECT(report_of(optimizer).tensors_updated == 0);
    REFUSED(optim_get_grad_norms(optimizer, (const int64_t[]){3, 9}, 2, norms, NULL),
            OPTIM_ERROR_NOT_FOUND, "id is 9");
    EXPECT(norms[0] == 50);
}

TEST(grad_norms, of_many_tensors_come_in_the_order_asked_and_from_separate_applies) {
    enum { TENSORS = 600 };
    optim_optimizer *optimizer = test_optimizer(base_config());
    const optim_tensor flat = TENSOR(TENSORS);
    double values[TENSORS];
    int64_t ids[TENSORS];
    for (int id = 0; id < TENSORS; id++) {
        values[id] = id;
        ids[id] = id * 7 % TENSORS;
        add_owned(optimizer, (optim_tensor){OPTIM_TENSOR_INIT, .data = (float *)flat.data + id,
                                            .grad = (float *)flat.grad + id, .count = 1});
    }
    put(&flat, G, values);
    OK(optim_keep_grad_norms(optimizer, true));
    OK(optim_apply(optimizer, ids, 100, NULL));
    OK(optim_apply(optimizer, ids + 100, TENSORS - 100, NULL));
    EXPECT(report_of(optimizer).tensors_updated == TENSORS - 100);
    OK(optim_get_grad_norms(optimizer, ids, TENSORS, values, NULL));
    for (int i = 0; i < TENSORS; i++)
        EXPECT(values[i] == (double)ids[i]);
}

TEST(grad_norms, report_leaves_out_a_tensor_that_is_skipped_alone_in_that_step_only) {
    optim_config config = base_config();
    config.max_tensor_norm = 1;
    optim_optimizer *optimizer = test_optimizer(config);
    const optim_tensor tensor = TENSOR(3);
    add_owned(optimizer, tensor);
    add_owned(optimizer, TENSOR(3));
    EXPECT(report_of(optimizer).tensors_updated == 0);
    for (int step = 0; step < 4; step++) {
        fill(&tensor, G, step % 2 ? 1 : (double)NAN);
        config.max_tensor_norm = step < 3;
        OK(optim_set_config(optimizer, 0, &config));
        OK(optim_step(optimizer));
        EXPECT(report_of(optimizer).tensors_updated == 1 + step % 2);
    }
}

TEST(grad_norms, last_from_the_first_apply_of_a_step_to_that_of_the_next) {
    optim_optimizer *optimizer = test_optimizer(base_config());
    const optim_tensor second = TENSOR(9);
    const int64_t ids[] = {add_owned(optimizer, TENSOR(4)), add_owned(optimizer, second)};
    double norms[2];
    OK(optim_keep_grad_norms(optimizer, true));
    OK(optim_apply(optimizer, ids, 2, NULL));
    OK(optim_finish(optimizer));
    OK(optim_apply(optimizer, ids, 1, NULL));
    OK(optim_get_grad_norms(optimizer, ids, 2, norms, NULL));
    EXPECT(norms[0] == 2 && isnan(norms[1]));

    OK(optim_set_grad(optimizer, ids[0], NULL));
    OK(optim_step(optimizer)); /* of what is left */
    OK(optim_get_grad_norms(optimizer, ids, 2, norms, NULL));
    EXPECT(norms[0] == 2 && norms[1] == 3);
    OK(optim_step(optimizer));
    OK(optim_get_grad_norms(optimizer, ids, 2, norms, NULL));
    EXPECT(isnan(norms[0]) && norms[1] == 3);
}

TEST(grad_norms, outlast_tensors_that_are_added_in_the_middle_of_a_step) {
    enum { TENSORS = 9 };
    optim_optimizer *optimizer = test_optimizer(base_config());
    double norms[TENSORS];
    OK(optim_keep_grad_norms(optimizer, true));
    for (int64_t side = 1; side <= TENSORS; side++)
        OK(optim_apply(optimizer, (const int64_t[]){add_owned(optimizer, TENSOR(side * side))}, 1,
                       NULL));
    OK(optim_get_grad_norms(optimizer, NULL, OPTIM_ALL_TENSORS, norms, NULL));
    for (int id = 0; id < TENSORS; id++)
        EXPECT(norms[id] == id + 1);

    for (int id = 0; id < TENSORS - 1; id++)
        OK(optim_remove(optimizer, id));
    add_owned(optimizer, TENSOR(1));
    OK(optim_get_grad_norms(optimizer, NULL, OPTIM_ALL_TENSORS, norms, NULL));
    EXPECT((isnan(norms[0]) || norms[0] == TENSORS) && isnan(norms[1]));
}
