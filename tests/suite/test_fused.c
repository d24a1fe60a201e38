/* Unscaling, the overflow check, clipping and zeroing. */
#include "support/random.h"
#include "support/routes.h"

static const float *scale_of(float scale) {
    return make_copy(&scale, sizeof scale);
}

static optim_report fused_step(enum route route, optim_step_options options, optim_tensor *tensors,
                               int count) {
    optim_config config = base_config();
    struct trial trial = begin_trial(route, &config, 1, tensors, count);
    trial.options = &options;
    take_steps(&trial, 1);
    return trial.report;
}

TEST(fused, only_a_large_norm_is_clipped_and_an_unasked_one_is_not_measured) {
    optim_tensor tensor = TENSOR(4);
    optim_report report = fused_step(FUSED, OPTIONS(.max_grad_norm = 2.1), &tensor, 1);
    EXPECT(report.grad_norm == 2 && report.clip == 1);
    NEAR(fused_step(FUSED, OPTIONS(.max_grad_norm = 1), &tensor, 1).clip, 1 / (2 + 1e-6), 1e-16);
    tensor = TENSOR(4);
    report = fused_step(FUSED,
                        OPTIONS(.loss_scale = scale_of(4),
                                .grad_multiplier = make_copy(&(double){0.5}, sizeof(double))),
                        &tensor, 1);
    EXPECT(isnan(report.grad_norm) && report.clip == 1);
    ALL_NEAR(&tensor, M, 0.0125, 1e-8);
    report = fused_step(FUSED, OPTIONS(.max_grad_norm = 1), NULL, 0);
    EXPECT(report.grad_norm == 0 && !report.skipped);
}

/* Draws gradients between these powers of two, and holds their norm to a sum in long double. */
static void expect_exact_norm(optim_tensor *tensors, int count, int lowest, int highest) {
    uint64_t seed = 9;
    long double squares = 0;
    for (const optim_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        double *values = make_scratch((size_t)tensor->count * sizeof *values);
        for (int64_t i = 0; i < tensor->count; i++)
            values[i] = random_magnitude(&seed, lowest, highest);
        put(tensor, G, values);
        get(tensor, G, values); /* as they were rounded */
        for (int64_t i = 0; i < tensor->count; i++)
            squares += (long double)values[i] * values[i];
    }
    const optim_report report =
        fused_step(FUSED, OPTIONS(.max_grad_norm = (double)INFINITY), tensors, count);
    NEAR(report.grad_norm / (double)sqrtl(squares), 1, 1e-14);
    EXPECT(report.clip == 1);
}

TEST(fused, the_norm_matches_a_long_double_sum) {
    const int64_t counts[] = {70001, 0, 1, 255, 257, 8193};
    optim_tensor tensors[4 * LENGTH(counts)];
    for (int i = 0; i < LENGTH(tensors); i++)
        tensors[i] = TENSOR(counts[i / 4], (optim_dtype)(OPTIM_F32 + i % 4), .offsets = {0, i % 7});
    expect_exact_norm(tensors, LENGTH(tensors), -6, 3);
}

TEST(fused, the_norm_of_16_bit_gradients_is_as_exact_at_every_magnitude) {
    for (int highest = -110; highest <= 120; highest += 10) {
        set_scene("up to 2^%d", highest);
        optim_tensor tensor = TENSOR(9001, highest == 0 ? OPTIM_F16 : OPTIM_BF16);
        expect_exact_norm(&tensor, 1, highest - 14, highest);
    }
}

TEST(fused, the_norm_and_the_clip_are_right_for_any_finite_gradient) {
    static const struct {
        optim_dtype dtype;
        double size;
    } cases[] = {{OPTIM_F32, 0x1p127},  {OPTIM_F32, 0x1p-126}, {OPTIM_BF16, 0x1p127},
                 {OPTIM_F16, 0x1p15},   {OPTIM_F64, 0x1p1023}, {OPTIM_F64, 0x1p600},
                 {OPTIM_F64, 0x1p399},  {OPTIM_F64, 0x1p-399}, {OPTIM_F64, 0x1p-600},
                 {OPTIM_F64, 0x1p-1022}};
    for (int i = 0; i < LENGTH(cases); i++) {
        const double size = cases[i].size;
        set_scene("%a", size);
        optim_tensor tensors[] = {TENSOR(9990, cases[i].dtype), TENSOR(10, cases[i].dtype)};
        fill(&tensors[0], G, size);
        fill(&tensors[1], G, -size);
        const optim_report report =
            fused_step(FUSED, OPTIONS(.max_grad_norm = 1, .check_finite = true), tensors, 2);
        EXPECT(!report.skipped && report.grad_norm == 100 * size);
        if (size > 1)
            ALL_NEAR(&tensors[1], M, -0.001, 1e-9);
    }
}

TEST(fused, f64_chunks_of_different_ranges_add_up) {
    for (int sign = -1; sign <= 1; sign += 2) {
        const double edge = sign > 0 ? 0x1p398 : 0x1p-402;
        optim_tensor tensors[] = {TENSOR(1, OPTIM_F64), TENSOR(1, OPTIM_F64)};
        fill(&tensors[0], G, 3.75 * edge);
        fill(&tensors[1], G, 5 * edge);
        EXPECT(fused_step(FUSED, OPTIONS(.check_finite = true), tensors, 2).grad_norm ==
               6.25 * edge);
    }
}

TEST(fused, an_extreme_loss_scale_is_not_flushed) {
    const float scales[] = {0x1p127F, 0x1p-140F};
    for (int i = 0; i < LENGTH(scales); i++) {
        optim_tensor tensor = TENSOR(20);
        const double unscaled = i ? 0x1p20 : 1;
        fill(&tensor, G, unscaled * (double)scales[i]);
        fused_step(FUSED, OPTIONS(.loss_scale = scale_of(scales[i])), &tensor, 1);
        ALL_NEAR(&tensor, M, 0.1 * unscaled, 1e-7 * unscaled);
    }
}

TEST(fused, one_inf_or_nan_skips_the_whole_step) {
    const double poisons[] = {(double)INFINITY, -(double)INFINITY, (double)NAN};
    int round = 0;
    EACH_ROUTE_FROM (FUSED) {
        EACH_DTYPE () {
            optim_config config = base_config();
            optim_tensor tensors[] = {TENSOR(100), TENSOR(17001, dtype)};
            const int64_t where = round % 2 ? 17000 : 8192;
            put_at(&tensors[1], G, where, poisons[round++ % LENGTH(poisons)]);
            const uint64_t before = digest(tensors, 2);
            struct trial trial = begin_trial(route, &config, 1, tensors, 2);
            trial.options = &OPTIONS(.check_finite = true);
            take_steps(&trial, 1);
            EXPECT(trial.report.skipped && trial.report.skip_reasons == OPTIM_SKIP_OVERFLOW);
            EXPECT(digest(tensors, 2) == before && !isfinite(trial.report.grad_norm));
            put_at(&tensors[1], G, where, 1);
            take_steps(&trial, 1);
            EXPECT(!trial.report.skipped && steps_of(&tensors[1]) == 1);
            ALL_NEAR(&tensors[0], P, 0.9, 1e-6);
            release_buffers();
        }
    }
}

TEST(fused, a_gradient_that_overflows_once_unscaled_skips_the_step) {
    EACH_PRECISION () {
        optim_tensor tensor = TENSOR(3, dtype);
        put_at(&tensor, G, 1, dtype == OPTIM_F64 ? 1.5e308 : 3e38);
        EXPECT(fused_step(FUSED, OPTIONS(.loss_scale = scale_of(0.5F), .check_finite = true),
                          &tensor, 1)
                   .skipped);
        EXPECT(steps_of(&tensor) == 0);
    }
}

TEST(fused, clipping_skips_a_step_that_is_not_finite_and_measuring_alone_does_not) {
    const double bad[] = {(double)NAN, (double)INFINITY};
    for (int i = 0; i < LENGTH(bad); i++) {
        optim_tensor tensor = TENSOR(3);
        put_at(&tensor, G, 1, bad[i]);
        optim_report report = fused_step(FUSED, OPTIONS(.max_grad_norm = 1), &tensor, 1);
        EXPECT(report.skip_reasons == OPTIM_SKIP_OVERFLOW && !isfinite(report.grad_norm));
        ALL_NEAR(&tensor, P, 1, 0);
        report = fused_step(FUSED, OPTIONS(.max_grad_norm = (double)INFINITY), &tensor, 1);
        EXPECT(!report.skipped && isnan(at(&tensor, P, 1)));
        NEAR(at(&tensor, P, 0), 0.9, 1e-6);
    }
}

TEST(fused, zeroing_covers_every_stepped_gradient_even_in_a_skipped_step) {
    for (int32_t skip = 0; skip < 2; skip++) {
        EACH_ROUTE_FROM (FUSED) {
            optim_tensor tensors[] = {TENSOR(5),
                                      TENSOR(20003, .offsets = {0, 3}),
                                      TENSOR(8197, OPTIM_BF16),
                                      TENSOR(3, OPTIM_F16, .offsets = {0, 7}),
                                      TENSOR(77, OPTIM_F64, .offsets = {0, 1}),
                                      TENSOR(30, .sparsity = OPTIM_SPARSE_LAZY, .row_width = 2),
                                      TENSOR(30, .sparsity = OPTIM_SPARSE, .row_width = 2)};
            tensors[0].frozen = true;
            for (int i = 5; i < 7; i++)
                give_rows(&tensors[i], OPTIM_INDEX_I64, (int64_t[]){4, 0, 4}, 3,
                          (double[]){1, 1, 1, 1, 1, 1});
            fused_step(route, OPTIONS(.skip = make_copy(&skip, sizeof skip), .zero_grad = true),
                       tensors, LENGTH(tensors));
            ALL_NEAR(&tensors[0], G, 1, 0);
            for (int i = 1; i < LENGTH(tensors); i++) {
                ALL_NEAR(&tensors[i], G, 0, 0);
                NEAR(at(&tensors[i], M, 1), skip ? 0 : 0.1, 1e-7);
                EXPECT(steps_of(&tensors[i]) == !skip);
            }
            release_buffers();
        }
    }
}

TEST(fused, bad_options_are_refused) {
    const optim_config config = base_config();
    optim_context *context = test_context();
    optim_tensor tensors[] = {TENSOR(8), TENSOR(8)};
    tensors[1].grad = tensors[0].grad;
    OK(optim_adam_fused(context, &config, 1, tensors, 2, NULL, NULL));
    const uint64_t before = digest(tensors, 2);
    REFUSED(optim_adam_fused(context, &config, 1, tensors, 2, &OPTIONS(.zero_grad = true), NULL),
            OPTIM_ERROR_OVERLAP, "grad overlaps grad");
    REFUSED(optim_adam_fused(context, &config, 1, tensors, 2, &OPTIONS(.max_grad_norm = -1), NULL),
            OPTIM_ERROR_INVALID, "max_grad_norm is -1");
    REFUSED(optim_adam_fused(context, &config, 1, tensors, 2,
                             &OPTIONS(.max_grad_norm = (double)NAN), NULL),
            OPTIM_ERROR_INVALID, "max_grad_norm is");

    const float never[] = {0, -1, INFINITY, NAN};
    for (int i = 0; i < LENGTH(never); i++) {
        optim_report report = {OPTIM_REPORT_INIT};
        const optim_status status = optim_adam_fused(
            context, &config, 1, tensors, 2,
            &OPTIONS(.loss_scale = scale_of(never[i]), .check_finite = i % 2), &report);
        if (!tests_a_gpu())
            REFUSED(status, OPTIM_ERROR_INVALID, "loss_scale is");
        else
            EXPECT(status == OPTIM_OK && report.skip_reasons == OPTIM_SKIP_BAD_SCALE);
    }
    EXPECT(digest(tensors, 2) == before);
}
