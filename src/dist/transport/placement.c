#include "dist/transport/placement.h"

#include "base/error.h"
#include "core/tensors/names.h"
#include "fused/shared.h"

enum { RANKS_AT_ONCE = 256 };

/* A maximum over zeros gathers the ranks' names, and needs no memory that could run out. */
static optim_status count_on_own_machine(struct communicator *comm, int32_t *count) {
    const char *name = comm->collectives.machine;
    const int64_t own = name ? (int64_t)(hash_name(name) >> 1) : 0;
    *count = 0;
    for (int64_t first = 0; first < comm->size; first += RANKS_AT_ONCE) {
        const int64_t ranks = lesser(comm->size - first, RANKS_AT_ONCE);
        int64_t machines[RANKS_AT_ONCE] = {0};
        if (comm->rank >= first && comm->rank < first + ranks)
            machines[comm->rank - first] = own;
        TRY(all_reduce_maximum(comm, machines, (size_t)ranks));
        for (int64_t index = 0; index < ranks; index++)
            *count += machines[index] == own;
    }
    return OPTIM_OK;
}

optim_status find_shared_machines(struct communicator *comm, bool *are_shared) {
    int32_t count = 0;
    *are_shared = false;
    if (!is_queued(comm))
        return OPTIM_OK;
    TRY(count_on_own_machine(comm, &count));
    int64_t is_alone_or_with_all = count == 1 || count == comm->size;
    TRY(all_reduce_maximum(comm, &is_alone_or_with_all, 1));
    *are_shared = !is_alone_or_with_all;
    return OPTIM_OK;
}
