#include "isas.h"

#include <stdlib.h>

#include "support.h"
#include "timings.h"

int isa_contenders_create(const optim_optimizer *optimizer, int tensor_count, int threads,
                          struct contender *contenders) {
    optim_config config = OPTIM_ADAMW_DEFAULTS;
    optim_tensor *tensors = allocate(tensor_count, sizeof *tensors);
    require(optim_get_config(optimizer, 0, &config));
    for (int i = 0; i < tensor_count; i++) {
        tensors[i] = (optim_tensor){OPTIM_TENSOR_INIT};
        require(optim_get_tensor(optimizer, i, &tensors[i]));
    }

    int count = 0;
    for (optim_isa isa = OPTIM_ISA_PORTABLE; optim_isa_name(isa) && count < MAX_ISAS; isa++) {
        if (!optim_isa_available(isa))
            continue;
        const optim_context_options options = {OPTIM_CONTEXT_OPTIONS_INIT, .isa = isa,
                                               .threads = threads};
        optim_context *context = NULL;
        optim_optimizer *plan = NULL;
        require(optim_context_create(&options, &context));
        require(optim_plan_create(context, &config, 1, tensors, tensor_count, &plan));
        optim_context_destroy(context);
        contenders[count++] = optimizer_contender(optim_isa_name(isa), plan);
    }
    free(tensors);
    return count;
}

void isa_contenders_destroy(struct contender *contenders, int count) {
    for (int i = 0; i < count; i++)
        require(optim_destroy(contenders[i].argument));
}
