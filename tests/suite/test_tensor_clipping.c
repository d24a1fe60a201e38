/* Clipping each tensor by its own norm. With beta1 at 0, m is the gradient that an update saw. */
#include "support/checkpoints.h"
#include "support/random.h"

/* A gradient of g everywhere has the norm 10 g. */
enum { COUNT = 100 };

static optim_config clipping(double max_tensor_norm, double max_norm_ratio, double norm_decay) {
    optim_config config = base_config();
    config.beta1 = 0;
    config.max_tensor_norm = max_tensor_norm;
    config.max_norm_ratio = max_norm_ratio;
    config.norm_decay = norm_decay;
    return config;
}

/* Steps tensor 0 with a gradient of this norm, and gives the norm that the update saw. */
static double seen_norm(optim_optimizer *optimizer, double norm) {
    const optim_tensor tensor = described(optimizer, 0);
    fill(&tensor, G, norm / 10);
    OK(optim_step(optimizer));
    return 10 * at(&tensor, M, 0);
}

static optim_optimizer *with_one_tensor(optim_config config) {
    optim_optimizer *optimizer = test_optimizer(config);
    OK(optim_add(optimizer, (optim_tensor[]){named("w", (struct spec){COUNT, .dtype = OPTIM_F64})},
                 NULL));
    return optimizer;
}

TEST(tensor_clipping, shortens_only_the_long_gradients_of_its_own_groups) {
    EACH_ROUTE ()
        EACH_PRECISION () {
            optim_config configs[] = {clipping(5, 0, 0), clipping(0, 0, 0)};
            optim_tensor tensors[] = {TENSOR(COUNT, dtype), TENSOR(COUNT, dtype),
                                      TENSOR(COUNT, dtype, 1), TENSOR(0, dtype)};
            fill(&tensors[1], G, 0.25);
            struct trial trial = begin_trial(route, configs, 2, tensors, LENGTH(tensors));
            take_steps(&trial, 2);
            ALL_NEAR(&tensors[0], M, 0.5, 0);
            ALL_NEAR(&tensors[1], M, 0.25, 0);
            ALL_NEAR(&tensors[2], M, 1, 0);
            ALL_NEAR(&tensors[0], G, 1, 0);
            EXPECT(steps_of(&tensors[3]) == 2);
            EXPECT(route < FUSED ||
                   (trial.report.tensors_clipped == 2 && trial.report.tensors_skipped == 0));
        }
}

TEST(tensor_clipping, skips_a_tensor_with_an_inf_or_a_nan_and_steps_the_others) {
    const double bad[] = {(double)INFINITY, (double)NAN};
    EACH_ROUTE_FROM (FUSED)
        for (optim_sparsity sparsity = OPTIM_DENSE; sparsity <= OPTIM_SPARSE_LAZY_PER_ROW;
             sparsity++) {
            optim_config config = clipping((double)INFINITY, 2, 0);
            optim_tensor tensors[] = {TENSOR(16, .sparsity = sparsity,
                                             .row_width = sparsity ? 16 : 0,
                                             .moment2_format = OPTIM_FORMAT_8BIT),
                                      TENSOR(COUNT)};
            for (int i = 0; i < 2; i++)
                tensors[i].norm_average = make_buffer(sizeof(double[2]), 0);
            if (sparsity)
                give_rows(&tensors[0], OPTIM_INDEX_I64, (int64_t[]){0}, 1, (double[16]){0});
            fill(&tensors[0], G, 0);
            const uint64_t before = digest(&tensors[0], 1);
            put_at(&tensors[0], G, 7, bad[route % 2]);
            struct trial trial = begin_trial(route, &config, 1, tensors, 2);
            trial.options = &OPTIONS(.zero_grad = true);
            take_steps(&trial, 1);
            double average[2];
            to_host(average, tensors[0].norm_average, sizeof average);
            EXPECT(digest(&tensors[0], 1) == before && average[1] == 0);
            ALL_NEAR(&tensors[1], P, 0.9, 1e-6);
            EXPECT(!trial.report.skipped && trial.report.tensors_skipped == 1);
        }
}

TEST(tensor_clipping, a_ratio_follows_the_average_of_the_clipped_norm_after_a_warm_up) {
    optim_optimizer *optimizer = with_one_tensor(clipping(0, 1.5, 0.75));
    const double warm_up[] = {1, 0, 5, 2, 0, 8}; /* zeros do not count, so their mean is 4 */
    for (int i = 0; i < LENGTH(warm_up); i++)
        NEAR(seen_norm(optimizer, warm_up[i]), warm_up[i], 1e-14);
    NEAR(seen_norm(optimizer, 200), 6, 1e-14);
    NEAR(seen_norm(optimizer, 200), 1.5 * 4.5, 1e-14);
    NEAR(seen_norm(optimizer, 1), 1, 1e-14);
    double average[2];
    OK(optim_read_state(optimizer, 0, OPTIM_NORM_AVERAGE, 0, 2, average));
    NEAR(average[0], 0.75 * (0.75 * 4.5 + 0.25 * 6.75) + 0.25, 1e-14);
    EXPECT(average[1] == 7 && report_of(optimizer).tensors_clipped == 2);
}

TEST(tensor_clipping, the_usual_decay_warms_up_in_50_steps_at_any_scale) {
    const double scales[] = {1e-150, 1e-9, 1e150};
    for (int i = 0; i < LENGTH(scales); i++) {
        optim_optimizer *optimizer = with_one_tensor(clipping(0, 1.05, 0));
        OK(optim_write_state(optimizer, 0, OPTIM_NORM_AVERAGE, 0, 2, (double[]){scales[i], 49}));
        NEAR(seen_norm(optimizer, 51 * scales[i]) / scales[i], 51, 1e-12);
        NEAR(seen_norm(optimizer, 51 * scales[i]) / scales[i], 1.05 * 2, 1e-12);
        NEAR(seen_norm(optimizer, 51 * scales[i]) / scales[i], 1.05 * 2.002, 1e-12);
    }
}

TEST(tensor_clipping, a_ratio_accepts_a_lasting_rise_and_stops_a_spike_even_meanwhile) {
    const double rises[] = {3, 5, 1e7, 1e12};
    for (int i = 0; i < LENGTH(rises); i++) {
        optim_optimizer *optimizer = with_one_tensor(clipping(0, 1.05, 0));
        OK(optim_write_state(optimizer, 0, OPTIM_NORM_AVERAGE, 0, 2, (double[]){1, 100}));
        for (int step = 0; step < 19; step++)
            EXPECT(seen_norm(optimizer, rises[i]) < 1.1);
        EXPECT(seen_norm(optimizer, 1e30) < 1.1);
        EXPECT(seen_norm(optimizer, rises[i]) < 4.4);
        for (int step = 0; step < 24; step++)
            (void)seen_norm(optimizer, rises[i]);
        NEAR(seen_norm(optimizer, rises[i]) / rises[i], 1, 1e-12);
        EXPECT(seen_norm(optimizer, 1e30) < 1.5 * rises[i]);
    }
}

TEST(tensor_clipping, a_ratio_stops_spikes_that_keep_coming_and_accepts_every_other_step) {
    for (int period = 2; period <= 5; period += 3) {
        optim_optimizer *optimizer = with_one_tensor(clipping(0, 1.05, 0));
        double seen = 0;
        OK(optim_write_state(optimizer, 0, OPTIM_NORM_AVERAGE, 0, 2, (double[]){1, 100}));
        for (int step = 0; step <= 100; step++)
            seen = seen_norm(optimizer, step % period ? 1 : 1e4);
        EXPECT(period == 2 ? seen > 4e3 : seen < 1.1);
    }
}

TEST(tensor_clipping, takes_the_least_of_all_limits_on_unscaled_gradients) {
    optim_optimizer *optimizer = with_one_tensor(clipping(4, 2, 0.25));
    const float *scale = make_copy(&(float){8}, sizeof(float));
    OK(optim_set_step_options(optimizer, &OPTIONS(.loss_scale = scale, .max_grad_norm = 1)));
    NEAR(seen_norm(optimizer, 800), 1, 1e-7);
    OK(optim_set_step_options(optimizer, &OPTIONS(.loss_scale = scale)));
    NEAR(seen_norm(optimizer, 800), 2, 1e-7);
    NEAR(seen_norm(optimizer, 800), 3.5, 1e-7);
    NEAR(seen_norm(optimizer, 800), 4, 1e-7);
    OK(optim_set_step_options(optimizer,
                              &OPTIONS(.skip = make_copy(&(int32_t){1}, sizeof(int32_t)))));
    const uint64_t before = fingerprint(optimizer);
    (void)seen_norm(optimizer, 800);
    EXPECT(fingerprint(optimizer) == before && report_of(optimizer).tensors_clipped == 3);
}

enum { TENSORS = 4 };

/* The second has more chunks than the norm has lanes. */
static optim_optimizer *with_mixed_tensors(optim_config config, optim_measurement *each) {
    const struct spec specs[TENSORS] = {{20011, .dtype = OPTIM_BF16},
                                        {each ? 257 * 8192 + 5 : 3, .dtype = OPTIM_F32},
                                        {640, .sparsity = OPTIM_SPARSE_LAZY, .row_width = 64},
                                        {9000, .dtype = OPTIM_F64}};
    optim_optimizer *optimizer = test_optimizer(config);
    uint64_t seed = 5;
    for (int id = 0; id < TENSORS; id++) {
        optim_tensor tensor = make_tensor(specs[id]);
        double *values = make_scratch((size_t)tensor.count * sizeof *values);
        for (int64_t i = 0; i < tensor.count; i++)
            values[i] = random_magnitude(&seed, -8, 2);
        if (tensor.sparsity)
            give_rows(&tensor, OPTIM_INDEX_I64, (int64_t[]){4, 1, 4}, 3, values);
        put(&tensor, G, values);
        tensor.measurement = each ? &each[id] : NULL;
        add_owned(optimizer, tensor);
    }
    return optimizer;
}

TEST(tensor_clipping, gives_the_same_bits_in_one_step_in_phases_and_tensor_by_tensor) {
    optim_measurement *measurement = make_buffer(sizeof *measurement, 0);
    uint64_t results[3];
    for (int way = 0; way < LENGTH(results); way++) {
        optim_optimizer *optimizer = with_mixed_tensors(clipping(0.5, 1.05, 0.25), NULL);
        for (int step = 0; step < 2; step++) {
            if (way == 0)
                OK(optim_step(optimizer));
            if (way == 1) {
                OK(optim_measure(optimizer, NULL, OPTIM_ALL_TENSORS, false, measurement));
                OK(optim_apply(optimizer, NULL, OPTIM_ALL_TENSORS, measurement));
            }
            for (int64_t id = TENSORS - 1; way == 2 && id >= 0; id--)
                OK(optim_apply(optimizer, &id, 1, NULL));
        }
        EXPECT(report_of(optimizer).tensors_clipped >= 6);
        results[way] = fingerprint(optimizer);
    }
    EXPECT(results[0] == results[1] && results[0] == results[2]);
}

TEST(tensor_clipping, a_tensors_measurement_has_the_bits_of_measuring_it_alone) {
    optim_measurement *each = make_buffer((TENSORS + 1) * sizeof *each, 0), found[TENSORS], alone;
    optim_optimizer *optimizer = with_mixed_tensors(base_config(), each);
    OK(optim_measure(optimizer, NULL, OPTIM_ALL_TENSORS, false, &each[TENSORS]));
    to_host(found, each, sizeof found);
    for (int64_t id = 0; id < TENSORS; id++) {
        OK(optim_measure(optimizer, &id, 1, false, &each[TENSORS]));
        to_host(&alone, &each[TENSORS], sizeof alone);
        EXPECT(alone.squares > 0 && same_bytes(&alone, &found[id], sizeof alone));
    }
    REFUSED(optim_measure(optimizer, NULL, 0, false, &each[1]), OPTIM_ERROR_OVERLAP,
            "measurement overlaps measurement of tensor 1");
}

TEST(tensor_clipping, a_shard_is_clipped_by_the_measurement_that_it_is_given) {
    optim_optimizer *optimizer = test_optimizer(clipping(5, 0, 0));
    optim_measurement *total = make_buffer(sizeof *total, 0);
    optim_tensor shard = TENSOR(COUNT);
    shard.measurement = make_copy(&(optim_measurement){.squares = 400}, sizeof *total);
    OK(optim_add(optimizer, &shard, NULL));
    OK(optim_apply(optimizer, NULL, OPTIM_ALL_TENSORS, total));
    ALL_NEAR(&shard, M, 0.25, 0);

    const int64_t unmeasured = add_owned(optimizer, TENSOR(COUNT));
    REFUSED(optim_apply(optimizer, &unmeasured, 1, total), OPTIM_ERROR_INVALID,
            "optim_measure has not covered it");
    OK(optim_measure(optimizer, &unmeasured, 1, false, total));
    OK(optim_apply(optimizer, &unmeasured, 1, total));
    REFUSED(optim_apply(optimizer, &unmeasured, 1, total), OPTIM_ERROR_INVALID,
            "optim_measure has not covered it");
}

TEST(tensor_clipping, the_average_exists_only_under_a_ratio) {
    optim_optimizer *optimizer = with_one_tensor(clipping(1, -0.0, 0));
    double average[2];
    for (int round = 0; round < 2; round++) {
        REFUSED(optim_read_state(optimizer, 0, OPTIM_NORM_AVERAGE, 0, 2, average),
                OPTIM_ERROR_NOT_FOUND, "it has no norm_average");
        OK(optim_set_config(optimizer, 0, (optim_config[]){clipping(0, 2, 0.25)}));
        NEAR(seen_norm(optimizer, 3 + 7 * round), 3 + 7 * round, 1e-14);
        NEAR(seen_norm(optimizer, 100), 2 * (3 + 7 * round), 1e-14);
        EXPECT(memory_of(optimizer).norm_average == 16);
        REFUSED(optim_read_state(optimizer, 0, OPTIM_NORM_AVERAGE, 1, 2, average),
                OPTIM_ERROR_INVALID, "count");
        REFUSED(optim_write_state(optimizer, 0, OPTIM_NORM_AVERAGE, 0, 1, &(double){-1}),
                OPTIM_ERROR_INVALID, "norm_average is -1");
        OK(optim_set_config(optimizer, 0, (optim_config[]){clipping(0, 0, 0)}));
        NEAR(seen_norm(optimizer, 100), 100, 1e-13);
        EXPECT(memory_of(optimizer).norm_average == 0 && isnan(report_of(optimizer).grad_norm));
    }
}

TEST(tensor_clipping, resumes_from_a_checkpoint_with_the_same_bits) {
    optim_optimizer *saved = with_one_tensor(clipping((double)INFINITY, 1.5, 0.5));
    optim_optimizer *resumed = with_one_tensor(clipping(0, 3, 0));
    optim_optimizer *plain = with_one_tensor(clipping(0, 0, 0));
    struct tape tape = {0};
    for (int step = 0; step < 3; step++)
        (void)seen_norm(saved, 2 + step);
    OK(SAVE(saved, &tape, .weights = true));
    OK(LOAD(resumed, &tape, .weights = true));
    EXPECT(seen_norm(saved, 50) == seen_norm(resumed, 50) && seen_norm(saved, 50) < 10);
    REFUSED(LOAD(plain, &tape), OPTIM_ERROR_MISMATCH, "max_norm_ratio only in the file");
    OK(LOAD(plain, &tape, .keep_hyperparameters = true));

    OK(SAVE(plain, &tape));
    EXPECT(!memmem(tape.bytes, tape.length, "norm", 4)); /* so release 0.1.0 can read it */
    OK(LOAD(resumed, &tape));
    NEAR(seen_norm(resumed, 50), 50, 1e-13);
    optim_config kept = OPTIM_ADAM_DEFAULTS;
    OK(optim_get_config(resumed, 0, &kept));
    EXPECT(isinf(kept.max_tensor_norm) && kept.max_norm_ratio == 1.5 && kept.norm_decay == 0.5);
}

TEST(tensor_clipping, a_tensor_may_be_named_like_state_that_another_lacks) {
    optim_optimizer *optimizer = with_one_tensor(base_config());
    struct tape tape = {0};
    add_owned(optimizer, named("w.norm_average", (struct spec){.count = 3}));
    add_owned(optimizer, named("w.factors", (struct spec){.count = 3}));
    add_owned(optimizer, named("w.master", (struct spec){.count = 3}));
    for (int weights = 0; weights <= 1; weights++) {
        OK(SAVE(optimizer, &tape, .weights = weights));
        OK(LOAD(optimizer, &tape, .weights = weights));
    }
}

TEST(tensor_clipping, limits_that_make_no_sense_are_refused) {
    const struct {
        optim_config config;
        const char *words;
    } cases[] = {{clipping(-1, 0, 0), "max_tensor_norm is -1"},
                 {clipping((double)NAN, 0, 0), "max_tensor_norm is nan"},
                 {clipping(0, 1, 0), "max_norm_ratio is 1,"},
                 {clipping(0, (double)INFINITY, 0), "max_norm_ratio is inf"},
                 {clipping(0, 2, 1), "norm_decay is 1,"}};
    optim_optimizer *optimizer = test_optimizer(clipping(0, 2, 0));
    for (int i = 0; i < LENGTH(cases); i++)
        REFUSED(optim_set_config(optimizer, 0, &cases[i].config), OPTIM_ERROR_INVALID,
                cases[i].words);
    REFUSED(optim_add(optimizer, (optim_tensor[]){TENSOR(4)}, NULL), OPTIM_ERROR_INVALID,
            "norm_average is NULL");
}
