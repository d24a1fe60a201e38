/* Runs a kernel's source: one block at a time, in a random order. Within a block, a thread that is
 * picked at random runs until it exits or has to wait for others. */
#include <sanitizer/common_interface_defs.h>
#include <stdio.h>

#include "fiber.h"
#include "machine.h"

uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr uint64_t UNDEFINED_VALUE = 0x5b5b5b5b5b5b5b5b;

struct thread {
    fiber stack;
    uint3 index;
    unsigned mask, source_lane; /* of the warp operation that it is in */
    uint64_t offered;
    warp_answer answer;
};

/* Sets of lanes. */
struct warp {
    unsigned alive, waiting;
};

struct thread_list {
    unsigned ids[MOST_THREADS];
    unsigned count;
};

static const launch *running_launch;
static fiber host;
static thread threads[MOST_THREADS];
static warp warps[MOST_THREADS / WARP_LANES];
static thread_list runnable, at_barrier;
static unsigned running, alive;
static const char *barrier_file;
static int barrier_line;

static uint3 position(unsigned id, uint3 size) {
    return {id % size.x, id / size.x % size.y, id / size.x / size.y};
}

static void add(thread_list &list, unsigned id) {
    list.ids[list.count++] = id;
}

static unsigned take_any(thread_list &list) {
    unsigned &chosen = list.ids[random_below(list.count)];
    return std::exchange(chosen, list.ids[--list.count]);
}

static void thread_main();

/* Returns when it is the turn of `self` again. The host's comes when the block is done. */
static void give_way(fiber *self) {
    if (runnable.count == 0) {
        if (at_barrier.count != alive)
            fault("deadlock: a warp operation waits for a lane that will never come");
        memcpy(runnable.ids, at_barrier.ids, alive * sizeof *runnable.ids);
        runnable.count = std::exchange(at_barrier.count, 0);
    }
    fiber *next = &host;
    if (alive > 0) {
        running = take_any(runnable);
        threadIdx = threads[running].index;
        next = &threads[running].stack;
    }
    if (next != self)
        switch_fiber(self, next, thread_main);
}

static bool has_lane(unsigned lanes, unsigned lane) {
    return lane < WARP_LANES && (lanes >> lane & 1);
}

/* Completes the running warp's operation on `mask`, if all its living lanes are in it. */
static void complete_if_gathered(unsigned mask) {
    warp &group = warps[running / WARP_LANES];
    const unsigned first = running - lane(), members = mask & group.alive;
    if ((members & ~group.waiting) != 0)
        return;
    unsigned ballot = 0;
    for (unsigned i = 0; i < WARP_LANES; i++) {
        if (has_lane(members, i) && threads[first + i].mask != mask)
            return;
        ballot |= unsigned{has_lane(members, i) && threads[first + i].offered != 0} << i;
    }
    for (unsigned i = 0; i < WARP_LANES; i++) {
        if (!has_lane(members, i))
            continue;
        const unsigned source = threads[first + i].source_lane;
        threads[first + i].answer = {
            has_lane(members, source) ? threads[first + source].offered : UNDEFINED_VALUE, ballot};
        add(runnable, first + i);
    }
    group.waiting &= ~members;
}

/* Nobody waits for a thread that has exited. */
static void drop_out() {
    warp &group = warps[running / WARP_LANES];
    alive--;
    group.alive &= ~(1U << lane());
    for (unsigned i = 0; group.waiting != 0 && i < WARP_LANES; i++)
        if (has_lane(group.waiting, i))
            complete_if_gathered(threads[running - lane() + i].mask);
}

/* A fiber serves the same thread of every block. */
static void thread_main() {
    for (;;) {
        running_launch->kernel();
        drop_out();
        give_way(&threads[running].stack);
    }
}

unsigned lane() {
    return running % WARP_LANES;
}

warp_answer meet_warp(unsigned mask, uint64_t value, unsigned source_lane) {
    thread &self = threads[running];
    if (!has_lane(mask, lane()))
        fault("a lane is missing from the mask of its own warp operation");
    self.mask = mask;
    self.offered = value;
    self.source_lane = source_lane;
    warps[running / WARP_LANES].waiting |= 1U << lane();
    complete_if_gathered(mask);
    give_way(&self.stack);
    return self.answer;
}

void meet_block(const char *file, int line) {
    if (at_barrier.count > 0 &&
        (line != barrier_line || (file != barrier_file && strcmp(file, barrier_file) != 0))) {
        fprintf(stderr, "%s:%d and %s:%d\n", barrier_file, barrier_line, file, line);
        fault("divergent barriers: threads of one block wait at both of these");
    }
    barrier_file = file;
    barrier_line = line;
    add(at_barrier, running);
    give_way(&threads[running].stack);
}

static void run_block() {
    alive = (unsigned)volume(blockDim);
    for (unsigned id = 0; id < alive; id++) {
        warps[id / WARP_LANES].alive |= 1U << id % WARP_LANES;
        add(runnable, id);
    }
    give_way(&host);
}

void run_grid(const launch &request) {
    running_launch = &request;
    gridDim = request.grid;
    blockDim = request.block;
    for (unsigned id = 0; id < volume(blockDim); id++)
        threads[id].index = position(id, blockDim);
    for (const unsigned id : random_order((unsigned)volume(gridDim))) {
        blockIdx = position(id, gridDim);
        run_block();
    }
}

int ptx_version() {
    return lack == EMULATOR_LACKS_EARLY_START ? 80 : 90;
}

/* Kernels are static, so only the debug information has their names. */
bool is_named(const void *kernel, const char *name) {
    char frames[4096] = {};
    /* It takes a return address, and so looks one byte earlier. */
    __sanitizer_symbolize_pc(static_cast<char *>(const_cast<void *>(kernel)) + 1, "%f", frames,
                             sizeof frames - 2);
    for (const char *frame = frames; *frame; frame += strlen(frame) + 1)
        if (strstr(frame, name))
            return true;
    return false;
}

} // namespace emulator
