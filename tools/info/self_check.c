#include "self_check.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "gpu_memory.h"

/* An odd count has both whole vectors and a tail. */
enum { COUNT = 1003, STEPS = 3 };

static const double lr = 0.1, weight_decay = 0.5, tolerance = 1e-5;

struct problem {
    float weights[COUNT], grad[COUNT];
};

static struct problem make_problem(void) {
    struct problem problem;
    for (int i = 0; i < COUNT; i++) {
        problem.weights[i] = (float)i / (float)COUNT;
        problem.grad[i] = (i % 2 ? 0.37F : -0.37F) * (float)(i + 1);
    }
    return problem;
}

/* Under a constant gradient, Adam moves each weight by lr a step, whatever the gradient's size. */
static double known_answer(double weight, double grad) {
    for (int step = 0; step < STEPS; step++)
        weight = weight * (1 - lr * weight_decay) - copysign(lr, grad);
    return weight;
}

/* `problem` is in the memory of the context's device. */
static const char *train(optim_context *context, struct problem *problem) {
    const optim_tensor tensor = {OPTIM_TENSOR_INIT, .data = problem->weights, .grad = problem->grad,
                                 .count = COUNT};
    optim_config config = OPTIM_ADAMW_DEFAULTS;
    config.lr = lr;
    config.weight_decay = weight_decay;
    config.amsgrad = true;

    optim_optimizer *optimizer = NULL;
    optim_status status = optim_create(context, &config, &optimizer);
    if (status == OPTIM_OK)
        status = optim_add(optimizer, &tensor, NULL);
    for (int step = 0; step < STEPS && status == OPTIM_OK; step++)
        status = optim_step(optimizer);
    const optim_status destroyed = optim_destroy(optimizer);
    return status == OPTIM_OK && destroyed == OPTIM_OK ? NULL : optim_last_error();
}

static const char *train_on_gpu(optim_context *context, int device, struct problem *problem) {
    void *on_gpu = NULL;
    const char *fault = gpu_allocate(device, sizeof *problem, &on_gpu);
    if (fault)
        return fault;
    fault = gpu_copy(on_gpu, problem, sizeof *problem);
    if (!fault)
        fault = train(context, on_gpu);
    if (!fault)
        fault = gpu_copy(problem, on_gpu, sizeof *problem);
    const char *release_fault = gpu_release(on_gpu);
    return fault ? fault : release_fault;
}

static const char *train_on_portable_code(struct problem *problem) {
    const optim_context_options options = {OPTIM_CONTEXT_OPTIONS_INIT, .isa = OPTIM_ISA_PORTABLE};
    optim_context *context = NULL;
    if (optim_context_create(&options, &context) != OPTIM_OK)
        return optim_last_error();
    const char *fault = train(context, problem);
    optim_context_destroy(context);
    return fault;
}

static const char *wrong_weight(int index, double actual, const char *judge, double expected) {
    static char text[128];
    snprintf(text, sizeof text, "weight %d is %.9g, but %s is %.9g", index, actual, judge,
             expected);
    return text;
}

static uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

const char *self_check(optim_context *context) {
    const struct problem start = make_problem();
    struct problem actual = start, portable = start;
    optim_context_info info = {OPTIM_CONTEXT_INFO_INIT};
    if (optim_context_get_info(context, &info) != OPTIM_OK)
        return optim_last_error();
    const char *fault = info.device == OPTIM_HOST ? train(context, &actual)
                                                  : train_on_gpu(context, info.device, &actual);
    if (!fault)
        fault = train_on_portable_code(&portable);

    for (int i = 0; i < COUNT && !fault; i++) {
        const double weight = (double)actual.weights[i];
        const double known = known_answer((double)start.weights[i], (double)start.grad[i]);
        if (!(fabs(weight - known) <= tolerance))
            fault = wrong_weight(i, weight, "the known answer", known);
        else if (bits_of(actual.weights[i]) != bits_of(portable.weights[i]))
            fault = wrong_weight(i, weight, "the portable code's", (double)portable.weights[i]);
    }
    return fault;
}
