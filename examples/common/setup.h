/* What a run's speed and memory depend on. */
#ifndef EXAMPLES_SETUP_H
#define EXAMPLES_SETUP_H

#include <optim.h>

/* Prints a line about the optimizer, and one about OpenBLAS. */
void print_setup(const optim_optimizer *optimizer);

#endif
