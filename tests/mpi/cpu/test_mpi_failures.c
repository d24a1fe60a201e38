/* Failures within MPI itself. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "mpi/model.h"
#include "support/counting_allocator.h"

static const optim_config adam = OPTIM_ADAM_DEFAULTS;

/* Counts this rank's calls of MPI_Isend. At the chosen one it dies, or the call fails. */
static struct {
    int64_t count;
    int64_t fatal, failing;
    bool never_end; /* as MPI_Test tells it, like those to a rank that has stalled */
} sends;

/* MPI's profiling interface lets a program stand in for any of its functions. */
int MPI_Isend(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
              MPI_Request *request) {
    if (++sends.count == sends.fatal)
        raise(SIGKILL);
    if (sends.count == sends.failing)
        return MPI_ERR_OTHER;
    return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}

int MPI_Test(MPI_Request *request, int *flag, MPI_Status *status) {
    *flag = *request == MPI_REQUEST_NULL;
    return sends.never_end ? MPI_SUCCESS : PMPI_Test(request, flag, status);
}

Test(a_failure_in_mpi, is_returned_if_mpi_returns_it) {
    if (is_alone())
        return;
    struct model *model = make_model(world(), mixed_recipe());
    OK(optim_prepare(model->optimizer));
    sends.failing = sends.count + 1;
    set_gradients(model, 0, size_of(world()));
    REFUSED(optim_step(model->optimizer), OPTIM_ERROR_TRANSPORT, "MPI_ERR_OTHER");
    free_model(model);
}

/* Gives the bytes that the optimizer has kept after optim_destroy. */
static int64_t fail_a_send(int64_t sends_before) {
    static struct allocations allocations;
    const optim_tensor large = {OPTIM_TENSOR_INIT, .count = 1 << 20};
    struct recipe recipe = recipe_of(&large, 1);
    OK(create_counting_context(&allocations, &recipe.context));
    struct model *model = make_model(world(), recipe);
    OK(optim_context_destroy(recipe.context));
    OK(optim_prepare(model->optimizer));
    set_gradients(model, 0, size_of(world()));
    sends.failing = sends.count + 1 + sends_before;
    REFUSED(optim_step(model->optimizer), OPTIM_ERROR_TRANSPORT, "MPI_ERR_OTHER");
    OK(optim_destroy(model->optimizer));
    return allocations.bytes; /* the model's buffers may be in use too */
}

/* The runner must be asked for this one alone, since it leaves messages under way. */
Test(alone, memory_is_kept_only_if_mpi_may_still_use_it) {
    EXPECT(fail_a_send(0) == 0);
    sends.never_end = true;
    EXPECT(fail_a_send(1) > 1 << 20);
}

/* The runner must be asked for this one alone. */
Test(alone, calls_outside_mpi_are_errors) {
    optim_optimizer *optimizer = NULL;
    REFUSED(optim_mpi_create(MPI_COMM_WORLD, NULL, NULL, &adam, &optimizer), OPTIM_ERROR_TRANSPORT,
            "MPI_Init has not been called");
    OK(optim_mpi_create(world(), NULL, NULL, &adam, &optimizer));
    MPI_Finalize();
    REFUSED(optim_step(optimizer), OPTIM_ERROR_TRANSPORT, "MPI_Finalize has been called");
    OK(optim_destroy(optimizer));
}

/* The runner must be asked for this one alone. Rank VICTIM dies in the last save, once the new file
 * is half written, and tests/mpi/run.sh looks at what is left. */
Test(alone, a_rank_dies_while_saving) {
    const char *victim = getenv("VICTIM");
    struct model *model = make_model(world(), mixed_recipe());
    optim_save_options options = {OPTIM_SAVE_OPTIONS_INIT, .path = scratch_path("copy"),
                                  .weights = true};
    EXPECT(victim != NULL);
    OK(optim_prepare(model->optimizer));
    sends.count = 0;
    OK(optim_save(model->optimizer, &options));
    const int64_t in_one_save = sends.count;
    options.path = scratch_path("kept");
    OK(optim_save(model->optimizer, &options));
    set_gradients(model, 0, size_of(world()));
    OK(optim_step(model->optimizer));
    if (model->rank == strtol(victim, NULL, 10)) {
        sends.fatal = sends.count + in_one_save * 3 / 4;
        fprintf(stderr, "rank %d will die in this save\n", model->rank);
    }
    (void)optim_save(model->optimizer, &options);
    free_model(model);
}
