/* Linked with --wrap=optim_step, it spoils step number FAULTY_STEP on the CPU as FAULT says. */
#include <math.h>
#include <optim.h>
#include <stdlib.h>
#include <string.h>

optim_status __real_optim_step(optim_optimizer *optimizer);
optim_status __wrap_optim_step(optim_optimizer *optimizer);

optim_status __wrap_optim_step(optim_optimizer *optimizer) {
    static int calls;
    const char *fault = getenv("FAULT");
    optim_tensor tensor = {OPTIM_TENSOR_INIT};
    const char *step = getenv("FAULTY_STEP");
    if (fault && ++calls == (step ? strtol(step, NULL, 10) : 1) &&
        optim_get_tensor(optimizer, 0, &tensor) == OPTIM_OK) {
        float *last = (float *)tensor.data + tensor.count - 1;
        if (strcmp(fault, "error") == 0)
            return __real_optim_step(NULL);
        last += strcmp(fault, "overrun") == 0;
        *last += strcmp(fault, "nan") == 0 ? NAN : 1e-6F;
    }
    return __real_optim_step(optimizer);
}
