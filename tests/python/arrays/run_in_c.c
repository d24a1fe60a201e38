/* A part of a run, as a C program would make it. test_checkpoints.py takes the others. */
#include <optim.h>

optim_status run_in_c(const char *path, const char *name, float *weights, float *grad, int steps);

/* Resumes from the file, takes the steps on a 128 x 64 tensor with 8-bit moments, and saves. */
optim_status run_in_c(const char *path, const char *name, float *weights, float *grad, int steps) {
    optim_config config = OPTIM_ADAM_DEFAULTS;
    config.moment1_format = config.moment2_format = OPTIM_FORMAT_8BIT;
    optim_tensor tensor = {OPTIM_TENSOR_INIT, .name = name, .count = 8192, .dims = 2,
                           .shape = (int64_t[]){128, 64}};
    tensor.data = weights;
    tensor.grad = grad;
    const optim_load_options load = {OPTIM_LOAD_OPTIONS_INIT, .path = path, .weights = true};
    const optim_save_options save = {OPTIM_SAVE_OPTIONS_INIT, .path = path, .weights = true};

    optim_optimizer *optimizer = NULL;
    optim_status status = optim_create(NULL, &config, &optimizer);
    if (status == OPTIM_OK)
        status = optim_add(optimizer, &tensor, NULL);
    if (status == OPTIM_OK)
        status = optim_load(optimizer, &load);
    for (int step = 0; step < steps && status == OPTIM_OK; step++)
        status = optim_step(optimizer);
    if (status == OPTIM_OK)
        status = optim_save(optimizer, &save);
    optim_destroy(optimizer);
    return status;
}
