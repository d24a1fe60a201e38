/* Calls the real NCCL and the installed adapter, as far as that needs no GPU. */
#include <optim_nccl.h>
#include <stdio.h>

/* This is the adapter's whole ABI, since liboptim's description has the structs. */
static optim_status (*const create)(ncclComm_t, const optim_shard_options *, optim_context *,
                                    const optim_config *, optim_optimizer **) = optim_nccl_create;

int main(void) {
    const optim_config config = OPTIM_ADAMW_DEFAULTS;
    optim_optimizer *optimizer = NULL;
    const optim_status status = create(NULL, NULL, NULL, &config, &optimizer);
    printf("%s, %s: %s\n", ncclGetErrorString(ncclSuccess), optim_status_name(status),
           optim_last_error());
    return 0;
}
