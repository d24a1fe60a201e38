/* Each rank pulls x toward its own number, so together they find the mean. */
#include <optim_mpi.h>
#include <stdio.h>

static void check(optim_status status) {
    if (status != OPTIM_OK) {
        fprintf(stderr, "%s\n", optim_last_error());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

int main(int argc, char **argv) {
    int rank = 0, provided = 0;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);

    float x = 0, grad = 0;
    optim_tensor tensor = {OPTIM_TENSOR_INIT, .data = &x, .grad = &grad, .count = 1};
    optim_config config = OPTIM_ADAM_DEFAULTS;
    config.lr = 0.1;

    optim_optimizer *optimizer = NULL;
    check(optim_mpi_create(MPI_COMM_WORLD, NULL, NULL, &config, &optimizer));
    check(optim_add(optimizer, &tensor, NULL));
    for (int step = 0; step < 300; step++) {
        grad = 2 * (x - (float)rank);
        check(optim_step(optimizer));
    }
    if (rank == 0)
        printf("x = %.3f\n", (double)x);
    check(optim_destroy(optimizer));
    return MPI_Finalize();
}
