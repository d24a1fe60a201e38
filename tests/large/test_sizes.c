/* Sizes far past the usual ones. */
#include <float.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/numbers.h"
#include "support/random.h"
#include "support/reference.h"
#include "support/routes.h"

enum { MILLION = 1000000 };

/* In the smallest formats, which take 13 GB. */
Test(large, the_last_of_two_billion_compact_elements_moves) {
    const int64_t count = (INT64_C(1) << 31) + 5;
    const int64_t probes[] = {0, INT64_C(1) << 30, INT32_MAX, INT64_C(1) << 31, count - 1};
    const optim_tensor tensor = {OPTIM_TENSOR_INIT,
                                 .data = calloc((size_t)count + 1, sizeof(uint16_t)),
                                 .grad = calloc((size_t)count + 1, sizeof(uint16_t)),
                                 .count = count,
                                 .dtype = OPTIM_BF16,
                                 .master_format = OPTIM_MASTER_STOCHASTIC,
                                 MOMENTS(OPTIM_FORMAT_8BIT)};
    EXPECT(tensor.data && tensor.grad);
    for (int i = 0; i < LENGTH(probes); i++)
        encode(OPTIM_BF16, tensor.grad, probes[i], 1);
    encode(OPTIM_BF16, tensor.grad, count, 1); /* so that an overrun would move a weight */

    optim_optimizer *optimizer = make_optimizer(base_config());
    OK(optim_add(optimizer, &tensor, NULL));
    OK(optim_step(optimizer));
    for (int i = 0; i < LENGTH(probes); i++) {
        float moment1 = 0;
        OK(optim_read_state(optimizer, 0, OPTIM_MOMENT1, probes[i], 1, &moment1));
        NEAR(moment1, 0.1, 0.02);
        NEAR(decode(OPTIM_BF16, tensor.data, probes[i]), -0.1, 1e-3);
    }
    NEAR(decode(OPTIM_BF16, tensor.data, count - 2), 0, 0);
    NEAR(decode(OPTIM_BF16, tensor.data, count), 0, 0);
    OK(optim_destroy(optimizer));
    free(tensor.data);
    free(tensor.grad);
}

static const char *name_of(int64_t id) {
    static char name[32];
    snprintf(name, sizeof name, "layer.%d", (int)id);
    return name;
}

Test(large, each_of_a_million_tensors_is_found_clipped_and_stepped) {
    enum { WIDTH = 3, COUNT = MILLION * WIDTH };
    float *weights = make_scratch(COUNT * sizeof *weights);
    float *grads = make_scratch(COUNT * sizeof *grads);
    optim_config config = base_config();
    config.amsgrad = true;
    optim_optimizer *optimizer = make_optimizer(config);
    long double squares = 0;
    for (int64_t i = 0; i < COUNT; i++) {
        grads[i] = (float)(1 + i % 1009);
        squares += (long double)grads[i] * grads[i];
    }
    for (int64_t id = 0; id < MILLION; id++) {
        const int64_t first = id * 7919 % MILLION * WIDTH; /* not in the order of memory */
        OK(optim_add(optimizer,
                     &(optim_tensor){OPTIM_TENSOR_INIT, .name = name_of(id), .count = WIDTH,
                                     .data = weights + first, .grad = grads + first},
                     NULL));
    }
    optim_report report = {OPTIM_REPORT_INIT};
    OK(optim_set_step_options(optimizer, &OPTIONS(.max_grad_norm = 1e4, .zero_grad = true)));
    OK(optim_step(optimizer));
    OK(optim_get_report(optimizer, &report));
    NEAR(report.grad_norm / sqrtl(squares), 1, 1e-12);

    for (int64_t id = 0; id < MILLION; id++) {
        int64_t found = -1, steps = 0;
        float moment1[WIDTH];
        OK(optim_find(optimizer, name_of(id), &found));
        OK(optim_get_step_count(optimizer, id, &steps));
        OK(optim_read_state(optimizer, id, OPTIM_MOMENT1, 0, WIDTH, moment1));
        EXPECT(found == id && steps == 1);
        for (int64_t j = 0, i = id * 7919 % MILLION * WIDTH; j < WIDTH; j++, i++) {
            NEAR(moment1[j] / (double)(1 + i % 1009), 1e3 / (double)sqrtl(squares), 1e-9);
            NEAR(weights[i], -0.1, 1e-6);
            EXPECT(grads[i] == 0);
        }
    }
    OK(optim_set_grad(optimizer, MILLION - 1, weights));
    REFUSED(optim_step(optimizer), OPTIM_ERROR_OVERLAP, "grad overlaps data of tensor 0 ");
    OK(optim_destroy(optimizer));
    release_buffers();
}

/* The reference runs free, from zero. Decay makes a weight forget its errors in 1 / (lr * decay)
 * steps, so it holds at most so many steps' roundings. */
Test(large, a_million_steps_stay_with_the_reference_and_allocate_nothing) {
    enum { COUNT = 3 };
    struct allocations allocations = {0};
    optim_context *context = NULL;
    optim_optimizer *optimizer = NULL;
    optim_config config = OPTIM_ADAMW_DEFAULTS;
    config.lr = config.weight_decay = 0.1;
    config.amsgrad = true;
    optim_tensor tensors[] = {TENSOR(COUNT, OPTIM_F32), TENSOR(COUNT, OPTIM_F64)};
    struct reference wanted[COUNT] = {{.p = 1}, {.p = 1}, {.p = 1}};
    OK(create_counting_context(&allocations, &context));
    OK(optim_plan_create(context, &config, 1, tensors, LENGTH(tensors), &optimizer));
    const int64_t calls = allocations.calls;

    uint64_t seed = 1;
    for (int64_t t = 1; t <= MILLION; t++) {
        for (int i = 0; i < COUNT; i++) {
            const double grad = rounded_to(OPTIM_F32, i - 1 + random_signed(&seed));
            encode(OPTIM_F32, tensors[0].grad, i, grad);
            encode(OPTIM_F64, tensors[1].grad, i, grad);
            reference_step(&wanted[i], grad, &config, 1, t);
        }
        OK(optim_step(optimizer));
    }
    EXPECT(allocations.calls == calls);

    /* v holds 1 / (1 - beta2) steps' roundings likewise, and no weight gets past 1 / decay. */
    const double roundings = 1 / (config.lr * config.weight_decay) + 1 / (1 - config.beta2);
    for (int k = 0; k < LENGTH(tensors); k++) {
        const double error = roundings * (k ? DBL_EPSILON : (double)FLT_EPSILON);
        EXPECT(steps_of(&tensors[k]) == MILLION);
        for (int i = 0; i < COUNT; i++) {
            NEAR(at(&tensors[k], V, i) / wanted[i].v, 1, error);
            NEAR(at(&tensors[k], VMAX, i) / wanted[i].vmax, 1, error);
            NEAR(at(&tensors[k], P, i), (double)wanted[i].p, error / config.weight_decay);
        }
    }
    OK(optim_destroy(optimizer));
    OK(optim_context_destroy(context));
    release_buffers();
}
