/* The managed loss scale, and driving measure, apply and finish by hand. */
#include <float.h>

#include "support/routes.h"

static optim_optimizer *plan_of(const optim_tensor *tensors, int count,
                                optim_step_options options) {
    optim_optimizer *plan = test_plan(tensors, count);
    OK(optim_set_step_options(plan, &options));
    return plan;
}

static double scale_after_step(optim_optimizer *optimizer, const optim_tensor *tensor,
                               double grad) {
    const float *address = NULL;
    float on_device = 0;
    fill(tensor, G, grad);
    OK(optim_step(optimizer));
    OK(optim_get_loss_scale_address(optimizer, &address));
    to_host(&on_device, address, sizeof on_device);
    EXPECT(report_of(optimizer).loss_scale == (double)on_device);
    return (double)on_device;
}

TEST(loss_scale, starts_at_65536_halves_on_overflow_and_doubles_after_2000_good_steps) {
    const optim_tensor tensor = TENSOR(3);
    int32_t *skip = make_buffer(sizeof *skip, 0);
    optim_optimizer *optimizer = plan_of(&tensor, 1, OPTIONS(.skip = skip));
    optim_loss_scaling scaling = {.size = sizeof scaling};
    OK(optim_loss_scaling_defaults(&scaling));
    OK(optim_set_loss_scaling(optimizer, &scaling));
    EXPECT(report_of(optimizer).loss_scale == 65536);
    EXPECT(scale_after_step(optimizer, &tensor, 65536) == 65536);
    ALL_NEAR(&tensor, M, 0.1, 1e-7);
    EXPECT(scale_after_step(optimizer, &tensor, (double)INFINITY) == 32768);
    EXPECT(report_of(optimizer).skipped && steps_of(&tensor) == 1);

    fill(&tensor, G, 1);
    for (int step = 0; step < 1999; step++)
        OK(optim_step(optimizer));
    to_device(skip, &(int32_t){1}, sizeof *skip);
    EXPECT(scale_after_step(optimizer, &tensor, 1) == 32768);
    OK(optim_get_loss_scaling(optimizer, &scaling));
    EXPECT(scaling.good_steps == 1999 && scaling.scale == 32768);
    to_device(skip, &(int32_t){0}, sizeof *skip);
    EXPECT(scale_after_step(optimizer, &tensor, 1) == 65536);
}

TEST(loss_scale, stays_finite_and_above_zero) {
    const optim_tensor tensor = TENSOR(3);
    optim_optimizer *optimizer = plan_of(&tensor, 1, OPTIONS());
    optim_loss_scaling scaling = OPTIM_LOSS_SCALING_DEFAULTS;
    scaling.scale = 0x1p127;
    scaling.good_steps = 1999;
    OK(optim_set_loss_scaling(optimizer, &scaling));
    EXPECT(scale_after_step(optimizer, &tensor, 0x1p127) == 0x1p127);
    ALL_NEAR(&tensor, M, 0.1, 1e-7);
    scaling.scale = (double)FLT_MIN;
    OK(optim_set_loss_scaling(optimizer, &scaling));
    EXPECT(scale_after_step(optimizer, &tensor, (double)NAN) == (double)FLT_MIN);
}

#define REFUSED_SCALING(change, words)                                                             \
    (scaling = (optim_loss_scaling)OPTIM_LOSS_SCALING_DEFAULTS, (change),                          \
     REFUSED(optim_set_loss_scaling(optimizer, &scaling), OPTIM_ERROR_INVALID, (words)))

TEST(loss_scale, bad_settings_and_a_second_scale_are_refused) {
    const optim_step_options own_scale = OPTIONS(.loss_scale = make_buffer(sizeof(float), 0));
    optim_optimizer *optimizer = plan_of(NULL, 0, own_scale);
    optim_loss_scaling scaling;
    REFUSED_SCALING(scaling.scale = 0, "scale is 0");
    REFUSED_SCALING(scaling.scale = 1e39, "scale is 1e+39");
    REFUSED_SCALING(scaling.growth_factor = 0.5, "growth_factor is 0.5");
    REFUSED_SCALING(scaling.backoff_factor = (double)NAN, "backoff_factor is");
    REFUSED_SCALING(scaling.growth_interval = 0, "growth_interval is 0");
    REFUSED_SCALING(scaling.good_steps = 2000, "good_steps is 2000");
    REFUSED_SCALING(scaling.scale = 2, "already give a loss_scale");
    REFUSED(optim_get_loss_scaling(optimizer, &scaling), OPTIM_ERROR_NOT_FOUND, "no loss scale");
    OK(optim_set_step_options(optimizer, NULL));
    OK(optim_set_loss_scaling(optimizer, &scaling));
    REFUSED(optim_set_step_options(optimizer, &own_scale), OPTIM_ERROR_INVALID, "manages");
    OK(optim_set_loss_scaling(optimizer, NULL));
    OK(optim_set_step_options(optimizer, &own_scale));
}

static void make_model(optim_tensor tensors[3]) {
    tensors[0] = TENSOR(9000);
    tensors[1] = TENSOR(7, OPTIM_BF16);
    tensors[2] = TENSOR(12, .sparsity = OPTIM_SPARSE_LAZY, .row_width = 1);
    fill(&tensors[1], G, 3);
    give_rows(&tensors[2], OPTIM_INDEX_I32, (int64_t[]){5, 1, 5}, 3, (double[]){1, 2, 4});
}

TEST(phases, by_hand_and_in_subsets_give_the_bits_of_a_step) {
    const optim_step_options options = OPTIONS(.max_grad_norm = 1e-3, .zero_grad = true);
    optim_measurement *measurement = make_buffer(sizeof *measurement, 0);
    optim_loss_scaling scaling = OPTIM_LOSS_SCALING_DEFAULTS;
    optim_tensor whole[3], parts[3];
    make_model(whole);
    make_model(parts);
    optim_optimizer *stepped = plan_of(whole, 3, options), *driven = plan_of(parts, 3, options);
    scaling.growth_interval = 1;
    OK(optim_set_loss_scaling(stepped, &scaling));
    OK(optim_set_loss_scaling(driven, &scaling));

    OK(optim_step(stepped));
    OK(optim_measure(driven, NULL, OPTIM_ALL_TENSORS, false, measurement));
    OK(optim_apply(driven, (int64_t[]){2, 0}, 2, measurement));
    EXPECT(steps_of(&parts[1]) == 0);
    OK(optim_apply(driven, NULL, 0, measurement));
    OK(optim_apply(driven, (int64_t[]){1}, 1, measurement));
    OK(optim_finish(driven));
    REFUSED(optim_finish(driven), OPTIM_ERROR_INVALID, "no optim_apply");
    EXPECT(digest(whole, 3) == digest(parts, 3));
    EXPECT(report_of(driven).loss_scale == 131072 && report_of(driven).clip < 1);

    OK(optim_step(stepped));
    OK(optim_step(driven));
    EXPECT(digest(whole, 3) == digest(parts, 3));
}

TEST(phases, shards_add_their_measurements_in_place_or_as_doubles) {
    enum { DOUBLES = sizeof(optim_measurement) / sizeof(double) };
    const optim_tensor shards[] = {TENSOR(9), TENSOR(16, OPTIM_F64)};
    optim_measurement *measurements = make_buffer(3 * sizeof *measurements, 0);
    optim_optimizer *plans[2];
    double each[3][DOUBLES];
    for (int i = 0; i < 2; i++) {
        plans[i] = plan_of(&shards[i], 1, OPTIONS(.max_grad_norm = 1, .check_finite = true));
        OK(optim_measure(plans[i], NULL, OPTIM_ALL_TENSORS, false, &measurements[i]));
        OK(optim_measure(plans[i], (int64_t[]){0}, 1, i > 0, &measurements[2]));
    }
    to_host(each, measurements, sizeof each);
    EXPECT(DOUBLES == 5 && each[2][0] == 25);
    for (int field = 0; field < DOUBLES; field++)
        EXPECT(each[0][field] + each[1][field] == each[2][field]);
    for (int i = 0; i < 2; i++) {
        OK(optim_apply(plans[i], NULL, OPTIM_ALL_TENSORS, &measurements[2]));
        ALL_NEAR(&shards[i], M, 0.02, 1e-7);
    }

    put_at(&shards[0], G, 8, (double)INFINITY);
    OK(optim_measure(plans[0], NULL, OPTIM_ALL_TENSORS, true, &measurements[1]));
    OK(optim_apply(plans[1], NULL, OPTIM_ALL_TENSORS, &measurements[1]));
    EXPECT(report_of(plans[1]).skipped && steps_of(&shards[1]) == 1);
}

TEST(phases, one_gradient_buffer_serves_every_layer) {
    optim_tensor layers[] = {TENSOR(50), TENSOR(50), TENSOR(50)};
    layers[1].grad = layers[2].grad = layers[0].grad;
    optim_optimizer *plan = plan_of(layers, 3, OPTIONS(.zero_grad = true));
    for (int64_t id = 2; id >= 0; id--) {
        fill(&layers[id], G, (double)id + 1);
        OK(optim_apply(plan, &id, 1, NULL));
        ALL_NEAR(&layers[id], M, 0.1 * ((double)id + 1), 1e-7);
        ALL_NEAR(&layers[id], G, 0, 0);
    }
    OK(optim_finish(plan));
    REFUSED(optim_step(plan), OPTIM_ERROR_OVERLAP, "grad overlaps grad");
}

TEST(phases, clipping_checking_and_scaling_are_refused_without_a_measurement) {
    const optim_tensor tensor = TENSOR(10);
    const int64_t ids[] = {0, 0, 7};
    optim_optimizer *plan = plan_of(&tensor, 1, OPTIONS(.max_grad_norm = 1));
    REFUSED(optim_apply(plan, ids, 1, NULL), OPTIM_ERROR_UNSUPPORTED, "max_grad_norm needs");
    OK(optim_set_step_options(plan, &OPTIONS(.check_finite = true)));
    REFUSED(optim_apply(plan, ids, 1, NULL), OPTIM_ERROR_UNSUPPORTED, "check_finite needs");
    OK(optim_set_step_options(plan, NULL));
    REFUSED(optim_apply(plan, ids, 2, NULL), OPTIM_ERROR_OVERLAP, "twice");
    REFUSED(optim_apply(plan, ids + 1, 2, NULL), OPTIM_ERROR_NOT_FOUND, "id is 7");
    REFUSED(optim_apply(plan, NULL, 1, NULL), OPTIM_ERROR_INVALID, "ids is NULL");
    REFUSED(optim_apply(plan, ids, -2, NULL), OPTIM_ERROR_INVALID, "id_count is -2");
    REFUSED(optim_measure(plan, ids, 1, false, NULL), OPTIM_ERROR_INVALID, "measurement is NULL");
    REFUSED(optim_measure(plan, ids, 1, false, tensor.data), OPTIM_ERROR_OVERLAP, "measurement");
    OK(optim_set_loss_scaling(plan, &(optim_loss_scaling)OPTIM_LOSS_SCALING_DEFAULTS));
    REFUSED(optim_apply(plan, ids, 1, NULL), OPTIM_ERROR_UNSUPPORTED, "managed loss scale needs");
    EXPECT(steps_of(&tensor) == 0);
}

TEST(phases, what_a_step_reads_may_not_lie_in_what_it_writes) {
    const optim_tensor tensor = TENSOR(16);
    const optim_step_options zeroing = {OPTIM_STEP_OPTIONS_INIT, .zero_grad = true};
    const optim_step_options overlapping[] = {
        {OPTIM_STEP_OPTIONS_INIT, .skip = tensor.moment1},
        {OPTIM_STEP_OPTIONS_INIT, .grad_multiplier = tensor.data},
        {OPTIM_STEP_OPTIONS_INIT, .loss_scale = tensor.grad, .zero_grad = true}};
    const char *const fields[] = {"skip overlaps", "grad_multiplier overlaps",
                                  "loss_scale overlaps"};
    optim_optimizer *optimizer = test_optimizer(base_config());
    OK(optim_add(optimizer, &tensor, NULL));
    for (int i = 0; i < LENGTH(overlapping); i++) {
        OK(optim_set_step_options(optimizer, &overlapping[i]));
        REFUSED(optim_step(optimizer), OPTIM_ERROR_OVERLAP, fields[i]);
    }
    OK(optim_set_step_options(optimizer, &zeroing));
    REFUSED(optim_apply(optimizer, NULL, OPTIM_ALL_TENSORS, tensor.grad), OPTIM_ERROR_OVERLAP,
            "measurement overlaps");
    ALL_NEAR(&tensor, P, 1, 0);
    ALL_NEAR(&tensor, G, 1, 0);
}
