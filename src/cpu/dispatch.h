/* Choosing an instruction set at run time. */
#ifndef CPU_DISPATCH_H
#define CPU_DISPATCH_H

#include "cpu/loops/loops.h"

/* Resolves OPTIM_ISA_AUTO, and refuses a set that cannot run here. */
optim_status choose_isa(optim_isa wanted, optim_isa *chosen);

/* `isa` is one that choose_isa gave. */
const struct loops *loops_for(optim_isa isa, struct layout layout);

#endif
