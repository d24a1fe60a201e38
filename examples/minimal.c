/* Finds the minimum of (x - 3)^2 + (y + 1)^2 with Adam. */
#include <optim.h>
#include <stdio.h>

int main(void) {
    float weights[2] = {0, 0}, grad[2] = {0, 0};
    optim_tensor tensor = {OPTIM_TENSOR_INIT, .data = weights, .grad = grad, .count = 2};
    optim_config config = OPTIM_ADAM_DEFAULTS;
    config.lr = 0.1;

    optim_optimizer *optimizer = NULL;
    optim_status status = optim_create(NULL, &config, &optimizer);
    if (status == OPTIM_OK)
        status = optim_add(optimizer, &tensor, NULL);
    for (int step = 0; step < 300 && status == OPTIM_OK; step++) {
        grad[0] = 2 * (weights[0] - 3);
        grad[1] = 2 * (weights[1] + 1);
        status = optim_step(optimizer);
    }
    if (status == OPTIM_OK)
        printf("x = %.3f, y = %.3f\n", (double)weights[0], (double)weights[1]);
    else
        fprintf(stderr, "%s\n", optim_last_error());
    optim_destroy(optimizer);
    return status != OPTIM_OK;
}
