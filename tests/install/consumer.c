/* A user's program, in what C and C++20 have in common. It prints the library's version. */
#include <optim.h>
#include <stdio.h>

int main(void) {
    float weight = 1, grad = 4;
    optim_tensor tensor = {OPTIM_TENSOR_INIT, .data = &weight, .grad = &grad, .count = 1};
    optim_config config = OPTIM_ADAM_DEFAULTS;
    config.lr = 0.25;

    optim_optimizer *optimizer = NULL;
    if (optim_create(NULL, &config, &optimizer) || optim_add(optimizer, &tensor, NULL) ||
        optim_step(optimizer) || optim_destroy(optimizer)) {
        fprintf(stderr, "%s\n", optim_last_error());
        return 1;
    }
    /* Adam's first step moves a weight by lr. */
    printf("liboptim %s, weight %.4f\n", optim_version(), (double)weight);
    return 0;
}
