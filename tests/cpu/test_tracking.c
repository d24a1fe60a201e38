/* The quality of compact moments. Every backend gives the same bits, so the CPU speaks for all.
 * `make tracking` shows the figures, and measures some that no test needs. */
#include <stdio.h>
#include <stdlib.h>

#include "cpu/tracking.h"

#define COURSE(...) ((struct course){.beta1 = 0.9, .updates = 12000, .window = 500, __VA_ARGS__})
#define BOTH(format) .moment1 = (format), .moment2 = (format)

static const double MOST_8BIT = 0.10, MOST_BF16 = 0.04;

static bool shows(void) {
    return getenv("SHOW_TRACKING") != NULL;
}

static struct errors shown(struct course course) {
    static const char *const formats[] = {"", "f32", "bf16", "8-bit", "", "4-bit"};
    static const char *const sparsities[] = {"dense", "sparse", "lazy", "per-row"};
    char label[200];
    snprintf(label, sizeof label,
             "betas %-4g %-6g AMSGrad %d, m %-5s v %-5s %-7s period %-3d fall %-4g of %-4s "
             "outlier %-5g",
             course.beta1, course.beta2, course.amsgrad, formats[course.moment1],
             formats[course.moment2], sparsities[course.sparsity], course.period, course.fall,
             course.only_half_fall ? "half" : "all", course.outlier);
    set_scene("%s", label);
    const struct errors errors = track(course);
    if (shows())
        printf("%s  next window %.3f  worst other %.3f  last %.3f\n", label,
               errors.after_disturbance, errors.worst, errors.last);
    return errors;
}

static void expect_every_window(struct course course, double most) {
    const struct errors errors = shown(course);
    NEAR(errors.worst, 0, most);
    NEAR(errors.after_disturbance, 0, most);
}

Test(tracking, an_8_bit_v_follows_gradients_that_fall) {
    for (int fall = 1; fall <= 1000; fall *= 10)
        expect_every_window(COURSE(.beta2 = 0.999, .moment1 = OPTIM_FORMAT_FULL,
                                   .moment2 = OPTIM_FORMAT_8BIT, .fall = fall),
                            MOST_8BIT);
}

/* Just after a deep fall, a window's movement is all from the m of one moment, so its rounding does
 * not average out. That error is the one that AMSGrad shows, with its finer v. */
Test(tracking, so_do_two_8_bit_moments) {
    for (int fall = 1; fall <= 1000; fall *= 10) {
        struct course course = COURSE(.beta2 = 0.999, BOTH(OPTIM_FORMAT_8BIT), .fall = fall);
        const struct errors errors = shown(course);
        NEAR(errors.worst, 0, MOST_8BIT);
        NEAR(errors.after_disturbance, 0, fall <= 10 ? MOST_8BIT : 0.115);
    }
}

Test(tracking, a_maximum_in_one_byte_follows_falls_rises_and_outliers) {
    static const struct {
        double beta2, fall, outlier;
    } cases[] = {{0.999, 1, 0},  {0.999, 1000, 0}, {0.999, 0.01, 0}, {0.95, 1, 0},
                 {0.9999, 1, 0}, {0.999, 1, 1e3},  {0.999, 1, 1e6},  {0.999, 1, 1e9}};
    for (int i = 0; i < LENGTH(cases); i++)
        expect_every_window(COURSE(.beta2 = cases[i].beta2, .amsgrad = true,
                                   .moment1 = OPTIM_FORMAT_FULL, .moment2 = OPTIM_FORMAT_8BIT,
                                   .fall = cases[i].fall, .outlier = cases[i].outlier),
                            0.035);
}

/* The limits are 0.015 above the errors with v and its maximum in bf16. */
Test(tracking, so_does_it_beside_an_8_bit_m) {
    static const double most[] = {0.038, 0.040, 0.073, 0.088};
    for (int i = 0; i < LENGTH(most); i++)
        expect_every_window(
            COURSE(.beta2 = 0.999, .amsgrad = true, BOTH(OPTIM_FORMAT_8BIT), .fall = pow(10, i)),
            most[i]);
}

/* The counterexample of suite/test_published.c, whose best point is -1. Each element has a scale
 * of its own, so the maxima lie all over their levels. */
TEST(tracking, amsgrad_in_one_byte_converges_where_adam_finds_the_worst_point) {
    enum { RUNS = 64 };
    for (int choice = 0; choice < 4; choice++) {
        const optim_format format = choice / 2 ? OPTIM_FORMAT_4BIT : OPTIM_FORMAT_8BIT;
        float x[RUNS] = {0}, grad[RUNS];
        optim_config config = OPTIM_ADAM_DEFAULTS;
        config.beta2 = 0.99;
        config.amsgrad = choice % 2;
        optim_optimizer *optimizer = test_optimizer(config);
        add_owned(optimizer, (optim_tensor){OPTIM_TENSOR_INIT, .data = x, .grad = grad,
                                            .count = RUNS, MOMENTS(format)});
        for (int t = 1; t <= 100000; t++) {
            for (int i = 0; i < RUNS; i++) {
                x[i] = fmaxf(-1, fminf(1, x[i]));
                grad[i] = (t % 101 == 1 ? 1010.0F : -10.0F) * exp2f((float)i / RUNS);
            }
            OK(optim_set_lr(optimizer, 0, 5 / sqrt(t)));
            OK(optim_step(optimizer));
        }
        double mean = 0;
        for (int i = 0; i < RUNS; i++) {
            mean += (double)x[i] / RUNS;
            if (format == OPTIM_FORMAT_8BIT)
                NEAR(x[i], config.amsgrad ? -1 : 1, 0.1);
        }
        /* A 4-bit m is too noisy for each run to have settled by now. */
        NEAR(mean, config.amsgrad ? -1 : 1, 0.4);
    }
}

Test(tracking, four_bits) {
    static const struct {
        optim_format moment2;
        bool amsgrad;
        double steady, after_fall;
    } cases[] = {{OPTIM_FORMAT_4BIT, false, 0.32, 0.38},
                 {OPTIM_FORMAT_8BIT, false, 0.10, 0.27},
                 {OPTIM_FORMAT_4BIT, true, 0.085, 0.25}};
    for (int i = 0; i < LENGTH(cases); i++)
        for (int fall = 1; fall <= (shows() ? 1000 : 100); fall *= shows() ? 10 : 100) {
            const struct errors errors = shown(COURSE(.beta2 = 0.999, .amsgrad = cases[i].amsgrad,
                                                      .moment1 = OPTIM_FORMAT_4BIT,
                                                      .moment2 = cases[i].moment2, .fall = fall));
            if (fall <= 100)
                NEAR(fmax(errors.worst, errors.after_disturbance), 0,
                     fall == 1 ? cases[i].steady : cases[i].after_fall);
        }
}

Test(tracking, when_half_of_each_block_falls) {
    for (int choice = 0; choice < 8; choice++) {
        const optim_format format = choice % 2 ? OPTIM_FORMAT_8BIT : OPTIM_FORMAT_BF16;
        struct course course = COURSE(.beta2 = choice / 2 % 2 ? 0.95 : 0.999, .amsgrad = choice / 4,
                                      BOTH(format), .fall = 10, .only_half_fall = true);
        course.updates = 4000;
        expect_every_window(course, choice % 2 ? MOST_8BIT : MOST_BF16);
    }
    expect_every_window(
        COURSE(.beta2 = 0.999, BOTH(OPTIM_FORMAT_8BIT), .fall = 1000, .only_half_fall = true),
        MOST_8BIT);
}

Test(tracking, beta2_may_change_during_a_run) {
    expect_every_window(
        COURSE(.beta2 = 0.95, .later_beta2 = 0.999, BOTH(OPTIM_FORMAT_8BIT), .fall = 10),
        MOST_8BIT);
    expect_every_window(COURSE(.beta2 = 0.9999, .later_beta2 = 0.99, BOTH(OPTIM_FORMAT_8BIT)),
                        MOST_8BIT);
}

Test(tracking, a_finite_outlier_stalls_its_block_only_until_it_has_decayed) {
    for (int choice = 0; choice < 4; choice++) {
        const optim_format format = choice % 2 ? OPTIM_FORMAT_8BIT : OPTIM_FORMAT_BF16;
        struct course course =
            COURSE(.beta2 = 0.95, .amsgrad = choice / 2, BOTH(format), .outlier = 1e6);
        course.updates = 2500;
        NEAR(shown(course).last, 0, choice % 2 ? MOST_8BIT : MOST_BF16);
    }
}

/* The square of the last overflows. */
Test(tracking, a_bad_gradient_does_not_disturb_its_block) {
    const double bad[] = {(double)NAN, (double)INFINITY, -(double)INFINITY, 1e30};
    for (int choice = 0; choice < 2 * LENGTH(bad); choice++) {
        struct course course = COURSE(.beta2 = 0.999, .amsgrad = choice % 2,
                                      BOTH(OPTIM_FORMAT_8BIT), .outlier = bad[choice / 2]);
        course.updates = 2000;
        expect_every_window(course, MOST_8BIT);
    }
}

/* Most of these periods take one of the three increments close to a whole number of turns. */
Test(tracking, lazy_rows_are_followed_whatever_the_period_of_their_visits) {
    const int periods[] = {1, 13, 89, 151, 233, 265, 351, 987, 1024};
    for (int choice = 0; choice < 2 * LENGTH(periods); choice++) {
        const optim_format format = choice % 2 ? OPTIM_FORMAT_8BIT : OPTIM_FORMAT_BF16;
        struct course course = COURSE(.beta2 = 0.999, BOTH(format), .sparsity = OPTIM_SPARSE_LAZY,
                                      .period = periods[choice / 2]);
        course.updates = 300;
        course.window = 100;
        NEAR(shown(course).worst, 0, choice % 2 ? 0.11 : 0.012);
    }
}

/* Slower moments are rounded more often in the time that they remember. */
Test(tracking, with_slower_moments) {
    static const double betas[][2] = {{0.9, 0.9999}, {0.99, 0.999}, {0.99, 0.9999}};
    for (int i = 0; i < LENGTH(betas); i++) {
        for (int fall = shows() ? 1 : 1000; fall <= 1000; fall *= 10) {
            struct course course =
                COURSE(.beta2 = betas[i][1], BOTH(OPTIM_FORMAT_8BIT), .fall = fall);
            course.beta1 = betas[i][0];
            expect_every_window(course, 0.12);
            course.moment1 = OPTIM_FORMAT_BF16;
            expect_every_window(course, MOST_8BIT);
            course.moment2 = OPTIM_FORMAT_BF16;
            expect_every_window(course, MOST_BF16);
        }
    }
}

Test(tracking, a_slow_m_that_is_asked_for_in_4_bits_is_no_worse_for_it) {
    static const double betas[] = {OPTIM_SLOW_BETA1, 0.99, 0.999};
    for (int i = 0; i < LENGTH(betas); i++) {
        struct course course = COURSE(.beta2 = 0.999, BOTH(OPTIM_FORMAT_4BIT));
        course.beta1 = betas[i];
        expect_every_window(course, 0.33);
    }
}

Test(tracking, lazy_rows_that_are_listed_at_every_step_follow_gradients_that_fall) {
    for (int fall = 1; fall <= 1000; fall *= 10) {
        struct course course = COURSE(.beta2 = 0.999, BOTH(OPTIM_FORMAT_8BIT), .fall = fall,
                                      .sparsity = OPTIM_SPARSE_LAZY, .period = 1);
        expect_every_window(course, 0.12);
        course.moment1 = course.moment2 = OPTIM_FORMAT_4BIT;
        expect_every_window(course, 0.6);
    }
}
