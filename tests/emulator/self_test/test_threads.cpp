/* Barriers, warp operations and the order of blocks. */
#include "harness.h"

template <bool WITH_BARRIER> static __global__ void count_stale_neighbours(int *stale) {
    __shared__ unsigned written_by[THREADS];
    written_by[threadIdx.x] = blockIdx.x + 1;
    if (WITH_BARRIER)
        __syncthreads();
    /* Running threads in rising order would hide this. */
    if (threadIdx.x > 0 && written_by[threadIdx.x - 1] != blockIdx.x + 1)
        ++*stale;
}

Test(emulator_threads, a_missing_barrier_gives_wrong_results) {
    int *stale = make_ints();
    run(count_stale_neighbours<true>, stale, 3);
    EXPECT(read_int(stale) == 0);
    run(count_stale_neighbours<false>, stale, 3);
    EXPECT(read_int(stale) > 0);
}

static __global__ void record_arrivals(int *data) {
    if (threadIdx.x == 0)
        data[1 + blockIdx.x] = data[0]++;
}

Test(emulator_threads, blocks_run_once_each_and_out_of_order) {
    enum { BLOCKS = 32 };
    int *data = make_ints();
    run(record_arrivals, data, BLOCKS);
    int descents = 0;
    for (int block = 1; block < BLOCKS; block++)
        descents += read_int(data + block + 1) < read_int(data + block);
    EXPECT(read_int(data) == BLOCKS && descents > 4 && descents < BLOCKS - 4);
}

static __global__ void diverge(int * /* data */) {
    if (threadIdx.x == 0) {
        __syncthreads();
        return;
    }
    __syncthreads();
}

static __global__ void wait_for_each_other(int * /* data */) {
    if (threadIdx.x == 0)
        __syncwarp();
    __syncthreads();
}

static __global__ void leave_self_out(int * /* data */) {
    __syncwarp(1);
}

Test(emulator_threads, barriers_that_cannot_be_met_are_reported) {
    expect_kernel_caught("divergent barriers", diverge);
    expect_kernel_caught("deadlock", wait_for_each_other);
    expect_kernel_caught("missing from the mask", leave_self_out);
}

static __global__ void meet_without_odd_threads(int *data) {
    if (threadIdx.x % 2)
        return;
    data[threadIdx.x] = __popc(__ballot_sync(~0U, 1));
    __syncthreads();
    data[threadIdx.x + 1] = data[THREADS - 2 - threadIdx.x];
}

Test(emulator_threads, threads_that_have_exited_are_not_waited_for) {
    int *data = make_ints();
    run(meet_without_odd_threads, data);
    for (unsigned i = 0; i < THREADS; i++)
        EXPECT(read_int(data + i) == 16);
}

static __global__ void check_warp_operations(int *right) {
    const unsigned lane = threadIdx.x % 32;
    double sum = lane + 0.5;
    uint64_t prefix = uint64_t{1} << 40;
    for (unsigned distance = 1; distance < 32; distance *= 2) {
        sum += __shfl_xor_sync(~0U, sum, (int)distance);
        const uint64_t below = __shfl_up_sync(~0U, prefix, distance);
        prefix += lane >= distance ? below : 0;
    }
    const unsigned half = lane < 16 ? 0xffffU : 0xffff0000U;
    const bool halves_are_apart = __ballot_sync(half, lane % 2 == 1) == (0xaaaaaaaaU & half);
    const bool neighbour_is_right = __shfl_xor_sync(~0U, threadIdx.x, 1) == (threadIdx.x ^ 1);
    *right += sum == 512 && prefix >> 40 == lane + 1 && halves_are_apart && neighbour_is_right;
}

Test(emulator_threads, shuffles_and_ballots_give_cudas_results) {
    int *right = make_ints();
    run(check_warp_operations, right);
    EXPECT(read_int(right) == THREADS);
}
