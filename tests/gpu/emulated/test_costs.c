/* What a step asks of the runtime and of memory. */
#include <emulator_controls.h>

#include "gpu/fixture.h"

static int64_t patches(void) {
    return emulator_launches_of("patch_kernel");
}

TEST(costs, two_thousand_tensors_take_two_launches_and_are_sent_once) {
    enum { TENSORS = 2000, COUNT = 4 };
    const optim_tensor flat = TENSOR((int64_t)TENSORS * COUNT);
    optim_optimizer *optimizer = test_optimizer(base_config());
    add_views(optimizer, &flat, COUNT);
    OK(optim_step(optimizer));
    const struct emulator_counters first = emulator_counts();
    EXPECT(emulator_launches_of("update_f32_moments32_kernel") == 1 &&
           first.launches == 2 + patches());

    OK(optim_step(optimizer));
    EXPECT(emulator_counts().launches == first.launches + 2);
    EXPECT(emulator_counts().copies == first.copies);

    const int64_t sent = patches();
    OK(optim_set_grad(optimizer, TENSORS / 2, flat.grad));
    OK(optim_step(optimizer));
    EXPECT(patches() == sent + 1);
    ALL_NEAR(&flat, P, 0.7, 1e-6);
}

TEST(costs, launches_follow_the_layouts_and_not_the_tensors) {
    const struct spec specs[] = {{.dtype = OPTIM_F32},
                                 {.dtype = OPTIM_BF16, .master_format = OPTIM_MASTER_SPLIT16},
                                 {.dtype = OPTIM_F64},
                                 {.offsets = {[G] = 1}}};
    for (int copies = 1; copies <= 20; copies += 19) {
        optim_tensor tensors[20 * LENGTH(specs)];
        for (int id = 0; id < copies * LENGTH(specs); id++) {
            struct spec spec = specs[id % LENGTH(specs)];
            spec.count = id == 4 ? 0 : 1 + 37 * id;
            tensors[id] = make_tensor(spec);
        }
        optim_optimizer *plan = make_plan(tensors, copies * LENGTH(specs));
        OK(optim_step(plan));
        const struct emulator_counters before = emulator_counts();
        OK(optim_step(plan));
        EXPECT(emulator_counts().launches == before.launches + 1 + 4);
        EXPECT(emulator_counts().early_launches == before.early_launches + 4);
        for (int id = 0; id < copies * LENGTH(specs); id++) {
            ALL_NEAR(&tensors[id], P, 0.8, 0x1p-8);
            EXPECT(steps_of(&tensors[id]) == 2);
        }
        finish(plan);
    }
}

TEST(costs, a_small_model_is_cut_into_short_spans) {
    const optim_tensor tensor = TENSOR(INT64_C(100) * 1024);
    optim_optimizer *plan = test_plan(&tensor, 1);
    const int64_t before = emulator_counts().blocks;
    OK(optim_step(plan));
    EXPECT(emulator_counts().blocks - before >= 100);
}

static const struct coded_moments {
    optim_format moment1, moment2;
    double largest_gradient;
} coded_moments[] = {{OPTIM_FORMAT_8BIT, OPTIM_FORMAT_8BIT, 1e8},
                     {OPTIM_FORMAT_8BIT_LINEAR, OPTIM_FORMAT_8BIT, 1e8},
                     {OPTIM_FORMAT_4BIT, OPTIM_FORMAT_4BIT, 1e8},
                     {OPTIM_FORMAT_8BIT, OPTIM_FORMAT_8BIT_AMSGRAD, 1e4},
                     {OPTIM_FORMAT_4BIT, OPTIM_FORMAT_8BIT_AMSGRAD, 1e4}};

static void expect_the_fast_way(struct coded_moments moments, double gradient) {
    enum { COUNT = 4096, WORDS = COUNT * 2 / 16, PASSES = 3 }; /* p and g in, and p out */
    optim_config config = base_config();
    config.amsgrad = moments.moment2 == OPTIM_FORMAT_8BIT_AMSGRAD;
    optim_tensor tensor =
        TENSOR(COUNT, OPTIM_BF16, .master_format = OPTIM_MASTER_STOCHASTIC,
               .moment1_format = moments.moment1, .moment2_format = moments.moment2);
    set_scene("formats %d and %d, gradient %g", (int)moments.moment1, (int)moments.moment2,
              gradient);
    fill(&tensor, G, gradient);
    const int64_t before = emulator_counts().wide_accesses;
    for (int step = 0; step < 2; step++)
        step_once(PLAN, config, &tensor, 1);
    EXPECT(steps_of(&tensor) == 2);
    EXPECT(emulator_counts().wide_accesses - before == (int64_t)2 * PASSES * WORDS);
}

TEST(costs, zero_and_tiny_gradients_stay_on_the_fast_way) {
    static const double gradients[] = {0, 1e-40, 1e-37, 1e-20, 1e-18, 1};
    for (int k = 0; k < LENGTH(coded_moments); k++) {
        for (int i = 0; i < LENGTH(gradients); i++)
            expect_the_fast_way(coded_moments[k], gradients[i]);
        expect_the_fast_way(coded_moments[k], coded_moments[k].largest_gradient);
    }
}

TEST(costs, the_norm_loads_wide_words) {
    enum { COUNT = 3 * 8192 };
    optim_measurement *measurement = make_buffer(sizeof *measurement, 0);
    EACH_DTYPE () {
        const optim_tensor tensor = TENSOR(COUNT, dtype);
        optim_optimizer *plan = make_plan(&tensor, 1);
        optim_measurement found;
        const int64_t before = emulator_counts().wide_accesses;
        OK(optim_measure(plan, NULL, OPTIM_ALL_TENSORS, false, measurement));
        to_host(&found, measurement, sizeof found);
        NEAR(found.squares, COUNT, 0);
        EXPECT(emulator_counts().wide_accesses - before >= (int64_t)part_bytes(&tensor, G) / 16);
        OK(optim_destroy(plan));
    }
}

TEST(costs, settings_that_are_given_again_are_not_sent_again) {
    static const double half = 0.5;
    EACH_ROUTE () {
        optim_config config = base_config();
        optim_tensor tensor = TENSOR(10);
        tensor.lr_scale = &half;
        struct trial trial = begin_trial(route, &config, 1, &tensor, 1);
        take_steps(&trial, 1);
        const int64_t sent = patches();
        take_steps(&trial, 2);
        EXPECT(sent > 0 && patches() == sent);
    }
}

TEST(costs, steady_steps_neither_allocate_nor_wait_nor_copy) {
    optim_config config = base_config();
    optim_tensor tensors[] = {TENSOR(10), TENSOR(10), TENSOR(10)};
    void *grads[] = {NULL, tensors[0].grad, tensors[1].grad};
    optim_optimizer *plan = test_plan(tensors, 2);
    optim_context *context = optim_get_context(plan);
    OK(optim_adam_dense(context, &config, &tensors[2]));
    const struct emulator_counters before = emulator_counts();
    for (int step = 0; step < 6; step++) {
        config.lr /= 2;
        tensors[2].grad = grads[step % LENGTH(grads)];
        OK(optim_adam_dense(context, &config, &tensors[2]));
        OK(optim_set_grad(plan, 0, tensors[2].grad));
        OK(optim_set_frozen(plan, 1, step % 2));
        OK(optim_set_config(plan, 0, &config));
        OK(optim_set_lr(plan, 0, 0.01));
        OK(optim_set_lr_scale(plan, 1, step));
        OK(optim_step(plan));
    }
    const struct emulator_counters after = emulator_counts();
    EXPECT(after.allocations == before.allocations && after.waits == before.waits);
    EXPECT(after.copies == before.copies);
    EXPECT(steps_of(&tensors[0]) == 4 && steps_of(&tensors[1]) == 3 && steps_of(&tensors[2]) == 5);
}

TEST(costs, nothing_waits_for_the_whole_device) {
    const optim_tensor tensor = without_state(TENSOR(10));
    optim_optimizer *optimizer = make_optimizer(base_config());
    int64_t steps = 0;
    OK(optim_add(optimizer, &tensor, NULL));
    OK(optim_step(optimizer));
    OK(optim_get_step_count(optimizer, 0, &steps));
    OK(optim_destroy(optimizer));
    EXPECT(steps == 1 && emulator_counts().device_waits == 0);
}

TEST(costs, odd_lengths_and_f64_views_move_in_wide_words) {
    enum { COUNT = 20011, WORD_BYTES = 16, PASSES = 7 }; /* p, g, m and v in; p, m and v out */
    const struct spec specs[] = {{.count = COUNT},
                                 {.count = COUNT, .dtype = OPTIM_F64, .offsets = {1, 0, 1, 0}}};
    for (int i = 0; i < LENGTH(specs); i++) {
        set_scene("spec %d", i);
        optim_tensor tensor = make_tensor(specs[i]);
        const int64_t before = emulator_counts().wide_accesses;
        step_once(PLAN, base_config(), &tensor, 1);
        ALL_NEAR(&tensor, P, 0.9, 1e-6);
        const double all = (double)part_width(&tensor, P) * COUNT * PASSES / WORD_BYTES;
        NEAR(emulator_counts().wide_accesses - before, all, all / 100);
    }
}

TEST(costs, offset_views_and_wide_gradients_take_their_variants_kernel) {
    const struct spec specs[] = {{.offsets = {1, 1, 1, 1}},
                                 {.offsets = {1, 2, 3, 0}},
                                 {.dtype = OPTIM_BF16, .offsets = {[G] = 3}},
                                 {.offsets = {0, 0, 1, 3}, MOMENTS(OPTIM_FORMAT_4BIT)},
                                 {.dtype = OPTIM_BF16,
                                  .grad_dtype = OPTIM_F32,
                                  .master_format = OPTIM_MASTER_STOCHASTIC,
                                  MOMENTS(OPTIM_FORMAT_8BIT)}};
    for (int i = 0; i < LENGTH(specs); i++) {
        struct spec spec = specs[i];
        spec.count = 2011;
        optim_tensor tensor = make_tensor(spec);
        step_once(PLAN, base_config(), &tensor, 1);
        ALL_NEAR(&tensor, P, 0.9, spec.dtype ? 0x1p-8 : 1e-6);
    }
    EXPECT(emulator_launches_of("anywhere_kernel") == LENGTH(specs));
    EXPECT(emulator_launches_of("update_general_kernel") == 0);
}

static int64_t settled_device_bytes(void) {
    CUDA_OK(cudaStreamSynchronize(test_stream()));
    return emulator_counts().device_bytes;
}

TEST(costs, the_device_holds_moment2_max_only_under_amsgrad) {
    enum { COUNT = 50000, BYTES = COUNT * sizeof(float) };
    optim_config config = base_config();
    const optim_tensor tensor = without_state(TENSOR(COUNT));
    const int64_t of_test = settled_device_bytes();
    optim_optimizer *optimizer = make_optimizer(config);
    OK(optim_add(optimizer, &tensor, NULL));
    for (int round = 0; round < 3; round++) {
        config.amsgrad = round == 1;
        OK(optim_set_config(optimizer, 0, &config));
        OK(optim_step(optimizer));
        const optim_memory memory = memory_of(optimizer);
        EXPECT(memory.on_gpu == settled_device_bytes() - of_test);
        NEAR(memory.on_gpu, (config.amsgrad ? 3.0 : 2.0) * BYTES, 0.1 * BYTES);
    }
    OK(optim_destroy(optimizer));
    EXPECT(settled_device_bytes() == of_test);
}

TEST(costs, a_clipped_and_scaled_step_takes_four_launches_and_only_its_report_waits) {
    enum { TENSORS = 2000, COUNT = 4 };
    const optim_tensor flat = TENSOR((int64_t)TENSORS * COUNT);
    optim_report report = {OPTIM_REPORT_INIT};
    optim_optimizer *optimizer = test_optimizer(base_config());
    add_views(optimizer, &flat, COUNT);
    clip_and_scale(optimizer);
    fill(&flat, G, FIRST_LOSS_SCALE);
    OK(optim_prepare(optimizer));

    const struct emulator_counters before = emulator_counts();
    const int64_t sent = patches();
    OK(optim_step(optimizer));
    const struct emulator_counters after = emulator_counts();
    EXPECT(after.launches - before.launches - (patches() - sent) == 4);
    EXPECT(after.allocations == before.allocations && after.waits == before.waits);
    EXPECT(after.copies == before.copies);

    OK(optim_get_report(optimizer, &report));
    EXPECT(emulator_counts().waits == before.waits + 1);
    NEAR(report.clip, 1 / sqrt(TENSORS * COUNT), 1e-6);
    ALL_NEAR(&flat, P, 0.9, 1e-6);
}
