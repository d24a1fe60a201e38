/* Calls the real NCCL and the installed adapter, as far as that needs no GPU. */
#include <optim_nccl.h>
#include <stdio.h>

int main(void) {
    const optim_config config = OPTIM_ADAMW_DEFAULTS;
    optim_optimizer *optimizer = NULL;
    const optim_status status = optim_nccl_create(NULL, NULL, NULL, &config, &optimizer);
    printf("%s, %s: %s\n", ncclGetErrorString(ncclSuccess), optim_status_name(status),
           optim_last_error());
    return 0;
}
