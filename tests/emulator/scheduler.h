/* Runs a grid: one block at a time, in a random order. Within a block, a thread that is picked at
 * random runs until it exits or has to wait for others. */
#ifndef EMULATOR_SCHEDULER_H
#define EMULATOR_SCHEDULER_H

#include "machine.h"

namespace emulator {

constexpr unsigned MOST_THREADS = 1024;

inline uint64_t volume(uint3 size) {
    return uint64_t{size.x} * size.y * size.z;
}

void run_grid(const launch &request);

} // namespace emulator

#endif
