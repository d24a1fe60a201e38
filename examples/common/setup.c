#include "setup.h"

#include "check.h"

#include <cblas.h>
#include <stdio.h>

void print_setup(const optim_optimizer *optimizer) {
    optim_config config = {.size = sizeof config};
    optim_context_info info = {OPTIM_CONTEXT_INFO_INIT};
    optim_memory memory = {OPTIM_MEMORY_INIT};
    check(optim_get_config(optimizer, 0, &config));
    check(optim_context_get_info(optim_get_context(optimizer), &info));
    check(optim_get_memory(optimizer, &memory));
    printf("liboptim %s: AdamW%s, ISA %s, threads %d, state %.2f MB\n", optim_version(),
           config.amsgrad ? " with AMSGrad" : "", optim_isa_name(info.isa), info.threads,
           (double)memory.total / 1e6);
    printf("OpenBLAS: core %s, threads %d\n", openblas_get_corename(), openblas_get_num_threads());
}
