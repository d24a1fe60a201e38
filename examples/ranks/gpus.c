#include "gpus.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static _Noreturn void fail(const char *who, const char *why) {
    fprintf(stderr, "%s: %s\n", who, why);
    _exit(EXIT_FAILURE);
}

void check_nccl(ncclResult_t result) {
    if (result != ncclSuccess)
        fail("NCCL", ncclGetErrorString(result));
}

static void check_system(bool has_worked) {
    if (has_worked)
        return;
    perror("cannot start a process for each GPU");
    _exit(EXIT_FAILURE);
}

/* In a process of its own, since CUDA does not survive a fork. */
static int count_gpus(void) {
    int ends[2], status = 0;
    int32_t count = 0;
    check_system(pipe(ends) == 0);
    const pid_t child = fork();
    if (child == 0) {
        const optim_status counted = optim_device_count(OPTIM_BACKEND_CUDA, &count);
        if (counted != OPTIM_OK)
            fail(optim_status_name(counted), optim_last_error());
        _exit(write(ends[1], &count, sizeof count) != sizeof count);
    }
    check_system(child > 0 && waitpid(child, &status, 0) == child);
    if (status != 0)
        _exit(EXIT_FAILURE);
    check_system(read(ends[0], &count, sizeof count) == sizeof count);
    close(ends[0]);
    close(ends[1]);
    return count;
}

static struct gpus join(struct gpus gpus, const int id_pipe[2]) {
    ncclUniqueId id;
    check_system(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
    if (gpus.own == 0) {
        check_nccl(ncclGetUniqueId(&id));
        for (int rank = 1; rank < gpus.count; rank++)
            check_system(write(id_pipe[1], &id, sizeof id) == sizeof id);
    } else {
        check_system(read(id_pipe[0], &id, sizeof id) == sizeof id &&
                     freopen("/dev/null", "w", stdout));
    }
    const cudaError_t error = cudaSetDevice(gpus.own);
    if (error != cudaSuccess)
        fail("CUDA", cudaGetErrorString(error));
    check_nccl(ncclCommInitRank(&gpus.communicator, gpus.count, id, gpus.own));
    return gpus;
}

struct gpus gpus_start(int count) {
    const int present = count_gpus();
    struct gpus gpus = {.count = count ? count : present};
    int id_pipe[2], status = 0;
    if (gpus.count > present) {
        fprintf(stderr, "%d GPUs are asked for, but there are %d\n", gpus.count, present);
        _exit(EXIT_FAILURE);
    }
    check_system(fflush(NULL) == 0 && pipe(id_pipe) == 0);
    for (; gpus.own < gpus.count; gpus.own++) {
        const pid_t child = fork();
        check_system(child >= 0);
        if (child == 0)
            return join(gpus, id_pipe);
    }
    while (status == 0 && wait(&status) > 0)
        continue;
    _exit(WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE);
}

void gpus_end(struct gpus gpus) {
    check_nccl(ncclCommDestroy(gpus.communicator));
}
