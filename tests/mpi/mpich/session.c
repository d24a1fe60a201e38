/* A sharded step on the communicator of a session, with no MPI_Init. It needs MPI 4. */
#include <stdio.h>

#include "optim_mpi.h"

int main(void) {
#if MPI_VERSION >= 4
    MPI_Session session = MPI_SESSION_NULL;
    MPI_Group group = MPI_GROUP_NULL;
    MPI_Comm communicator = MPI_COMM_NULL;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "liboptim", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL,
                               &communicator);

    float weight = 1, grad = 1;
    const optim_config config = OPTIM_ADAM_DEFAULTS;
    const optim_tensor tensor = {OPTIM_TENSOR_INIT, .data = &weight, .grad = &grad, .count = 1};
    optim_optimizer *optimizer = NULL;
    if (optim_mpi_create(communicator, NULL, NULL, &config, &optimizer) ||
        optim_add(optimizer, &tensor, NULL) || optim_step(optimizer) || optim_destroy(optimizer)) {
        puts(optim_last_error());
        return 1;
    }
    printf("the weight is %.3f\n", (double)weight);
    MPI_Comm_free(&communicator);
    MPI_Group_free(&group);
    MPI_Session_finalize(&session);
#endif
    return 0;
}
