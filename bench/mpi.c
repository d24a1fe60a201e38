/* `make bench-mpi`: the sharded step, against all-reduce and a full step on every rank. */
#include <optim_mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sharded.h"

static int rank, ranks;

void *allocate_on_device(size_t bytes) {
    return allocate(1, bytes);
}

void release_on_device(void *memory) {
    free(memory);
}

void copy_and_wait(void *to, const void *from, size_t bytes) {
    memcpy(to, from, bytes);
}

void all_reduce(float *values, int64_t count) {
    MPI_Allreduce(MPI_IN_PLACE, values, (int)count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

void wait_for_step(void) {
    MPI_Barrier(MPI_COMM_WORLD);
}

optim_status create_sharded(const optim_shard_options *sharding, const optim_config *config,
                            optim_optimizer **optimizer) {
    return optim_mpi_create(MPI_COMM_WORLD, sharding, NULL, config, optimizer);
}

/* The most that any rank has allocated, with scratch or without. */
static double bytes_held(const optim_optimizer *optimizer, bool with_scratch) {
    const optim_memory memory = memory_of(optimizer);
    int64_t bytes = memory.total - (with_scratch ? 0 : memory.overhead);
    MPI_Allreduce(MPI_IN_PLACE, &bytes, 1, MPI_INT64_T, MPI_MAX, MPI_COMM_WORLD);
    return (double)bytes;
}

static void section_steps(const char *workload) {
    struct comparison steps = {
        rank, ranks,
        .strategies = {{.name = "sharded, overlapped"},
                       {"sharded, in turn by bucket", .in_turn = true},
                       {"sharded, in turn by tensor", .in_turn = true, .by_tensor = true},
                       {"all-reduce 256 KiB, step", .piece_bytes = MIB / 4},
                       {"all-reduce 1 MiB, step", .piece_bytes = MIB},
                       {"all-reduce 25 MiB, step", .piece_bytes = 25 * (int64_t)MIB}}};
    start_comparison(&steps, workload);
    time_strategies(&steps, take_step);
    const double share = bytes_held(steps.model.optimizer, false) / ranks;
    for (const struct strategy *each = steps.strategies; each < steps.strategies + steps.count;
         each++)
        REPORT_ROW(TEXT("workload", 9, workload), TIMING_CELLS(each),
                   NUMBER("state_x", 4, bytes_held(each->optimizer, false) / share),
                   NUMBER("total_x", 4, bytes_held(each->optimizer, true) / share));
    end_comparison(&steps);
}

static void report_facts(void) {
    report_fact(NUMBER("ranks", 0, ranks));
    report_fact(NUMBER("rounds", 0, options.rounds));
}

/* At exit, since --help does not return. */
static void finalize(void) {
    MPI_Finalize();
}

int main(int argc, char **argv) {
    const struct section sections[] = {
        {"steps", "One AdamW step in f32, with its communication", "gpt2", section_steps}, {0}};
    const struct program program = {
        "Run it with mpirun. The two speed-ups are over the fastest all-reduce, and over one\n"
        "bucket at a time. state_x and total_x are the fullest rank's state and all its memory,\n"
        "over 1/N of the whole state.",
        SHARDED_OPTIONS, report_facts, sections};
    int provided = 0;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (atexit(finalize) != 0 || (rank != 0 && !freopen("/dev/null", "w", stdout)))
        fail("cannot set up rank %d", rank);
    read_options(&program, argc, argv);
    run_sections(&program);
    return 0;
}
