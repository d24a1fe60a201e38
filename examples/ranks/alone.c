#include "ranks.h"

#include "../common/check.h"

ranks ranks_start(void) {
    return (ranks){.own = 0, .count = 1};
}

void ranks_end(void) {}

optim_optimizer *ranks_create_optimizer(const optim_config *config) {
    optim_optimizer *optimizer = NULL;
    check(optim_create(NULL, config, &optimizer));
    return optimizer;
}

double ranks_sum(double value) {
    return value;
}
