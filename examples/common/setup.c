#include "setup.h"

#include "check.h"

#include <cblas.h>
#include <stdio.h>

static int64_t count_parameters(const optim_optimizer *optimizer) {
    optim_tensor tensor = {OPTIM_TENSOR_INIT};
    int64_t count = 0;
    for (int64_t id = 0; optim_get_tensor(optimizer, id, &tensor) == OPTIM_OK; id++)
        count += tensor.count;
    return count;
}

void print_setup(const optim_optimizer *optimizer) {
    optim_config config = {.size = sizeof config};
    optim_context_info info = {OPTIM_CONTEXT_INFO_INIT};
    optim_memory memory = {OPTIM_MEMORY_INIT};
    check(optim_get_config(optimizer, 0, &config));
    check(optim_context_get_info(optim_get_context(optimizer), &info));
    check(optim_get_memory(optimizer, &memory));
    printf("liboptim %s: AdamW%s, ISA %s, threads %d, state %.2f MB, %.2f bytes a parameter\n",
           optim_version(), config.amsgrad ? " with AMSGrad" : "", optim_isa_name(info.isa),
           info.threads, (double)memory.total / 1e6,
           (double)memory.total / (double)count_parameters(optimizer));
    printf("OpenBLAS: core %s, threads %d\n", openblas_get_corename(), openblas_get_num_threads());
}
