/* Seeded cases against the long-double reference, and against each other. */
#include <float.h>

#include "support/random.h"
#include "support/reference.h"
#include "support/scenario.h"

enum { COUNT = 45, STEPS = 12 };

static void read_all(const optim_tensor *tensor, double values[PARTS][COUNT]) {
    for (enum part part = P; part < PARTS; part++)
        get(tensor, part, values[part]);
}

/* Each step is judged from the library's own state before it, so that errors do not add up. A bound
 * is a few roundings of the terms that are summed, since a sum may cancel. */
static void expect_reference_step(double before[PARTS][COUNT], double after[PARTS][COUNT],
                                  const optim_config *config, int64_t t, double rounding) {
    /* 1 - beta^t cancels, in double, by up to 1 / (1 - beta). */
    const double coefficient_error = DBL_EPSILON / (1 - fmax(config->beta1, config->beta2));
    for (int i = 0; i < COUNT; i++) {
        struct reference x = {before[P][i], before[M][i], before[V][i], before[VMAX][i]};
        reference_step(&x, before[G][i], config, 1, t);
        const double decay = config->decoupled_decay ? 0 : config->weight_decay;
        const double g_size = fabs(before[G][i]) + decay * fabs(before[P][i]);
        const double v_size = before[V][i] + (1 - config->beta2) * g_size * g_size;
        NEAR(after[M][i], (double)x.m, 4 * rounding * (fabs(before[M][i]) + g_size));
        NEAR(after[V][i], (double)x.v, 6 * rounding * v_size);
        NEAR(after[VMAX][i], (double)x.vmax, 6 * rounding * v_size);

        /* The weight is judged from the new moments, which have just passed. */
        struct reference y = {before[P][i], after[M][i], after[V][i], after[VMAX][i]};
        reference_move(&y, config, 1, t);
        const double moved = fabs((double)y.p - before[P][i]);
        NEAR(after[P][i], (double)y.p,
             2 * rounding * fabs(before[P][i]) + (4 * rounding + coefficient_error) * moved);
    }
}

static void check_random_run(uint64_t seed, enum route route, optim_dtype dtype) {
    double before[PARTS][COUNT], after[PARTS][COUNT];
    optim_config config = random_config(&seed);
    optim_tensor tensor = TENSOR(COUNT, dtype);
    const int64_t first_step = random_below(&seed, 2) ? 0 : random_below(&seed, 5000);
    set_steps(&tensor, first_step);
    for (int i = 0; i < COUNT; i++)
        put_at(&tensor, P, i, random_magnitude(&seed, -12, 3));

    struct trial trial = begin_trial(route, &config, 1, &tensor, 1);
    for (int step = 1; step <= STEPS; step++) {
        if (step % 4 == 0) {
            const bool amsgrad = config.amsgrad;
            config = random_config(&seed);
            config.amsgrad = amsgrad;
        }
        for (int i = 0; i < COUNT; i++)
            before[G][i] = random_magnitude(&seed, i - 40, i - 32);
        put(&tensor, G, before[G]);
        read_all(&tensor, before);
        take_steps(&trial, 1);
        read_all(&tensor, after);
        expect_reference_step(before, after, &config, first_step + step,
                              dtype == OPTIM_F64 ? DBL_EPSILON : (double)FLT_EPSILON);
    }
    release_buffers();
}

Test(properties, every_step_is_within_rounding_of_the_reference) {
    for (int seed = 0; seed < 100; seed++) {
        EACH_PRECISION () {
            set_scene("seed %d, dtype %d", seed, (int)dtype);
            check_random_run((uint64_t)seed, (enum route)(seed % ROUTES), dtype);
        }
    }
}

static void expect_the_same_bits_from(enum route first, struct scenario scenario) {
    scenario.options = device_options();
    scenario.route = first;
    const uint64_t wanted = run_scenario(scenario);
    EACH_ROUTE_FROM (first) {
        scenario.route = route;
        scenario.alignment_seed = route == MULTI ? 0 : 100 + route;
        EXPECT(run_scenario(scenario) == wanted);
    }
    scenario.seed += 10;
    EXPECT(run_scenario(scenario) != wanted);
}

Test(properties, every_call_and_alignment_gives_the_same_bits) {
    expect_the_same_bits_from(DENSE, (struct scenario){.seed = 1, .values = ORDINARY});
    expect_the_same_bits_from(DENSE, (struct scenario){.seed = 2, .values = EXTREME});
}

Test(properties, every_fused_call_and_alignment_gives_the_same_bits_and_norm) {
    expect_the_same_bits_from(FUSED, (struct scenario){.seed = 7, .fused = true});
}
