/* The choice of how many threads to use, on a made-up machine with a made-up clock. */
#include "cpu/pacing.h"
#include "support/tensors.h"

#define WAKING 1e-6

struct machine {
    int32_t cores, busy_cores;
    double slice;   /* how long a thread on a busy core waits, and then runs */
    double slowest; /* how much longer the last thread takes than the others */
    double now;
    struct pacing pacing;
    int64_t regions;
};

static int64_t in_nanoseconds(double seconds) {
    return (int64_t)(1e9 * seconds);
}

/* Runs one region of `work` seconds, and returns its number of threads. Any thread may lose its
 * core, in its task or before it. */
static int32_t run_region(struct machine *machine, double work, int32_t tasks) {
    const int32_t threads =
        paced_threads(&machine->pacing, tasks, (int32_t)lesser(tasks, machine->cores));
    const double each = work / threads, last = threads > 1 ? each * (1 + machine->slowest) : each;
    double stall = 0;
    if (threads > 1 && threads > machine->cores - machine->busy_cores)
        stall = machine->slice *
                fmin(1, last / machine->slice * 4 + (double)(machine->regions % 5 == 0));
    struct share shares[128];
    for (int32_t i = 0; i < threads; i++) {
        shares[i].tasks = tasks / threads;
        shares[i].time = in_nanoseconds(i + 1 < threads ? each : last);
    }
    if (machine->regions++ % 3 > 0)
        shares[machine->regions % threads].time += in_nanoseconds(stall);
    const double seconds = last + stall + (threads > 1 ? WAKING : 0);
    note_region(&machine->pacing,
                &(struct outcome){in_nanoseconds(seconds), tasks, threads, shares});
    machine->now += seconds;
    return threads;
}

/* The mean time of regions that last for some seconds together. */
static double mean_time(struct machine *machine, double work, double seconds) {
    const double start = machine->now;
    int count = 0;
    for (; machine->now < start + seconds; count++)
        run_region(machine, work, machine->cores);
    return (machine->now - start) / count;
}

TEST(pacing, a_quiet_machine_keeps_all_threads_through_rare_stalls_and_on_unequal_cores) {
    for (int32_t cores = 2; cores <= 128; cores *= 4) {
        struct machine machine = {cores, .slice = 4e-3, .slowest = 0.7};
        for (int region = 1; region < 20000; region++) {
            machine.busy_cores = region % 2000 == 0;
            EXPECT(run_region(&machine, 50e-6 * cores, cores) == cores);
        }
    }
}

TEST(pacing, a_slow_first_region_costs_no_threads) {
    struct machine machine = {2, 1, .slice = 2e-3, .pacing = FRESH_PACING};
    run_region(&machine, 50e-6, 2);
    machine.busy_cores = 0;
    EXPECT(machine.now > 2e-3 && run_region(&machine, 50e-6, 2) == 2);
}

TEST(pacing, beside_busy_cores_a_step_takes_little_longer_than_on_one_thread) {
    for (int milliseconds = 1; milliseconds < 50; milliseconds *= 3) {
        for (int microseconds = 5; microseconds < 2000; microseconds *= 4) {
            const double slice = 1e-3 * milliseconds, work = 1e-6 * microseconds;
            struct machine machine = {2, .slice = slice};
            set_scene("slices of %g s, work of %g s", slice, work);
            mean_time(&machine, work, 0.1);
            machine.busy_cores = 1;
            EXPECT(mean_time(&machine, work, 2) < 1.1 * work);
        }
    }
}

TEST(pacing, a_large_machine_gives_up_only_as_many_threads_as_it_must) {
    for (int32_t busy = 1, left = 32; busy < 64; busy += left, left /= 2) {
        struct machine machine = {64, busy, .slice = 4e-3};
        set_scene("%d busy cores", busy);
        EXPECT(mean_time(&machine, 2e-3, 3) < 1.2 * 2e-3 / left);
    }
}

TEST(pacing, all_threads_come_back_when_the_load_goes) {
    for (int milliseconds = 4; milliseconds < 100000; milliseconds *= 10) {
        const double slice = 1e-3 * milliseconds;
        struct machine machine = {16, 15, .slice = slice};
        mean_time(&machine, 1e-3, 1 + 10 * slice);
        machine.busy_cores = 0;
        mean_time(&machine, 1e-3, 1e-9 * MOST_DEBT);
        for (int region = 0; region < 1000; region++)
            EXPECT(run_region(&machine, 1e-3, 16) == 16);
    }
}

TEST(pacing, small_regions_that_do_not_pay_take_no_threads_from_large_ones) {
    struct machine machine = {.cores = 8};
    int alone = 0;
    for (int step = 0; step < 10; step++) {
        for (int region = 0; region < 20000; region++)
            alone += run_region(&machine, WAKING / 4, 2) == 1;
        EXPECT(run_region(&machine, 1e-4, 64) == 8);
    }
    EXPECT(alone > 190000);
    for (int region = 0; region < 500; region++)
        run_region(&machine, 1e-4, 2);
    EXPECT(run_region(&machine, 1e-4, 2) == 2);
}
