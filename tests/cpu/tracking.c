#include "cpu/tracking.h"

#include "support/random.h"

enum { COUNT = 4096, WIDTH = 64, ROWS = COUNT / WIDTH, NORMALS = 1 << 18 };

/* Box and Muller. */
static double random_normal(uint64_t *seed) {
    const double radius = sqrt(-2 * log((1 - random_signed(seed)) / 2));
    return radius * cos(M_PI * random_signed(seed));
}

struct gradients {
    uint64_t seed;
    float scales[COUNT], means[COUNT], values[COUNT];
    float normals[NORMALS + COUNT]; /* each step takes a stretch, since drawing them is slow */
};

static struct gradients *make_gradients(void) {
    struct gradients *gradients = make_scratch(sizeof *gradients);
    gradients->seed = 1;
    for (int i = 0; i < COUNT; i++) {
        gradients->scales[i] = (float)(1e-3 * exp(random_normal(&gradients->seed)));
        gradients->means[i] = (float)(0.3 * random_normal(&gradients->seed));
    }
    for (int i = 0; i < LENGTH(gradients->normals); i++)
        gradients->normals[i] = (float)random_normal(&gradients->seed);
    return gradients;
}

static bool is_outlier(const struct course *course, int i) {
    return course->outlier != 0 &&
           i % OPTIM_BLOCK_ELEMENTS == i / OPTIM_BLOCK_ELEMENTS % OPTIM_BLOCK_ELEMENTS;
}

static void draw(struct gradients *gradients, const struct course *course, bool disturbs) {
    for (int i = 0; disturbs && course->fall != 0 && i < COUNT; i++)
        if (!course->only_half_fall || random_below(&gradients->seed, 2))
            gradients->scales[i] /= (float)course->fall;
    const float *normals = gradients->normals + random_below(&gradients->seed, NORMALS);
    for (int i = 0; i < COUNT; i++)
        gradients->values[i] = gradients->scales[i] * (gradients->means[i] + normals[i]);
    for (int i = 0; disturbs && i < COUNT; i++)
        if (is_outlier(course, i))
            gradients->values[i] = (float)course->outlier;
}

/* Starts the next window too. */
static double error_of(float *moved, float *wanted, const struct course *course) {
    double difference = 0, length = 0;
    for (int i = 0; i < COUNT; i++) {
        if (!is_outlier(course, i)) {
            difference += pow((double)moved[i] - (double)wanted[i], 2);
            length += pow((double)wanted[i], 2);
        }
        moved[i] = wanted[i] = 0;
    }
    return sqrt(difference / length);
}

static void step_with_rows(optim_optimizer *optimizer, optim_rows rows) {
    for (int id = 0; id < 2; id++)
        OK(optim_set_rows(optimizer, id, &rows));
    OK(optim_step(optimizer));
}

static void update(optim_optimizer *optimizer, const struct course *course, float *values) {
    int64_t all[ROWS];
    if (!course->period) {
        OK(optim_step(optimizer));
        return;
    }
    for (int row = 0; row < ROWS; row++)
        all[row] = row;
    for (int idle = 1; idle < course->period; idle++)
        step_with_rows(optimizer, (optim_rows){OPTIM_ROWS_INIT});
    step_with_rows(optimizer,
                   (optim_rows){OPTIM_ROWS_INIT, .indices = all, .values = values, .count = ROWS});
}

struct errors track(struct course course) {
    struct gradients *gradients = make_gradients();
    optim_config config = OPTIM_ADAM_DEFAULTS;
    config.beta1 = course.beta1;
    config.beta2 = course.beta2;
    config.amsgrad = course.amsgrad;
    optim_optimizer *optimizer = make_optimizer(config);
    float *weights[2];
    for (int id = 0; id < 2; id++) {
        weights[id] = make_scratch(COUNT * sizeof(float));
        add_owned(optimizer,
                  (optim_tensor){OPTIM_TENSOR_INIT, .data = weights[id],
                                 .grad = course.period ? NULL : gradients->values, .count = COUNT,
                                 .moment1_format = id ? OPTIM_FORMAT_FULL : course.moment1,
                                 .moment2_format = id ? OPTIM_FORMAT_FULL : course.moment2,
                                 .sparsity = course.sparsity,
                                 .row_width = course.sparsity ? WIDTH : 0});
    }

    struct errors errors = {0};
    for (int step = 1; step <= course.updates; step++) {
        if (step == DISTURBED_STEP && course.later_beta2 != 0) {
            config.beta2 = course.later_beta2;
            OK(optim_set_config(optimizer, 0, &config));
        }
        draw(gradients, &course, step == DISTURBED_STEP);
        update(optimizer, &course, gradients->values);
        if (step % course.window != 0)
            continue;
        errors.last = error_of(weights[0], weights[1], &course);
        if (step == DISTURBED_STEP + course.window)
            errors.after_disturbance = errors.last;
        else if (!(errors.last <= errors.worst))
            errors.worst = errors.last;
    }
    OK(optim_destroy(optimizer));
    release_buffers();
    return errors;
}
