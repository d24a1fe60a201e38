#include "support/tracking.h"

#include "support/random.h"

enum { COUNT = 4096, STEPS = 4000, DISTURBED_STEP = 1000, JUDGED_STEPS = 500, FORMATS = 3 };

/* Box and Muller. */
static double random_normal(uint64_t *seed) {
    const double radius = sqrt(-2 * log((1 - random_signed(seed)) / 2));
    return radius * cos(M_PI * random_signed(seed));
}

static bool is_outlier(enum disturbance disturbance, int i) {
    return disturbance == OUTLIER &&
           i % OPTIM_BLOCK_ELEMENTS == i / OPTIM_BLOCK_ELEMENTS % OPTIM_BLOCK_ELEMENTS;
}

static double error_of(const optim_tensor *tensor, const optim_tensor *exact,
                       enum disturbance disturbance) {
    static double moved[COUNT], wanted[COUNT];
    double difference = 0, length = 0;
    get(tensor, P, moved);
    get(exact, P, wanted);
    for (int i = 0; i < COUNT; i++) {
        if (is_outlier(disturbance, i))
            continue;
        difference += (moved[i] - wanted[i]) * (moved[i] - wanted[i]);
        length += wanted[i] * wanted[i];
    }
    return sqrt(difference / length);
}

struct tracking_errors track(double beta2, enum disturbance disturbance, uint64_t seed) {
    static double scales[COUNT], means[COUNT], grad[COUNT];
    optim_config configs[] = {OPTIM_ADAM_DEFAULTS, OPTIM_ADAM_DEFAULTS};
    optim_tensor tensors[2 * FORMATS];
    configs[0].beta2 = configs[1].beta2 = beta2;
    configs[1].amsgrad = true;
    for (int i = 0; i < LENGTH(tensors); i++) {
        const optim_format format = (optim_format)(OPTIM_FORMAT_FULL + i / 2);
        tensors[i] =
            TENSOR(COUNT, .group = i % 2, .moment1_format = format,
                   .moment2_format = i == LENGTH(tensors) - 1 ? OPTIM_FORMAT_BF16 : format);
        tensors[i].grad = tensors[0].grad;
    }
    for (int i = 0; i < COUNT; i++) {
        scales[i] = 1e-3 * exp(random_normal(&seed));
        means[i] = 0.3 * random_normal(&seed);
    }

    struct trial trial = begin_trial(PLAN, configs, 2, tensors, LENGTH(tensors));
    for (int step = 1; step <= STEPS; step++) {
        for (int i = 0; i < COUNT; i++) {
            if (step == DISTURBED_STEP && disturbance == DROP && random_below(&seed, 2))
                scales[i] /= 10;
            grad[i] = scales[i] * (means[i] + random_normal(&seed));
            if (step == DISTURBED_STEP && is_outlier(disturbance, i))
                grad[i] = 1e6;
        }
        put(&tensors[0], G, grad);
        take_steps(&trial, 1);
        for (int i = 0; step == STEPS - JUDGED_STEPS && i < LENGTH(tensors); i++)
            fill(&tensors[i], P, 0);
    }
    end_trial(&trial);

    struct tracking_errors errors;
    for (int amsgrad = 0; amsgrad < 2; amsgrad++) {
        errors.of_bf16[amsgrad] = error_of(&tensors[2 + amsgrad], &tensors[amsgrad], disturbance);
        errors.of_8bit[amsgrad] = error_of(&tensors[4 + amsgrad], &tensors[amsgrad], disturbance);
    }
    release_buffers();
    return errors;
}
