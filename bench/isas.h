/* The same step on each instruction set. */
#ifndef BENCH_ISAS_H
#define BENCH_ISAS_H

#include <optim.h>

#include "turns.h"

enum { MAX_ISAS = 8 };

/* Makes a contender for each instruction set that this CPU has, and returns their number. Each is a
 * plan over the optimizer's own buffers, so that nothing else differs. */
int isa_contenders_create(const optim_optimizer *optimizer, int tensor_count, int threads,
                          struct contender *contenders);
void isa_contenders_destroy(struct contender *contenders, int count);

#endif
