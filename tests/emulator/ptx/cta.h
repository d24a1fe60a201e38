/* A thread block that is being interpreted. One runs at a time. */
#ifndef EMULATOR_PTX_CTA_H
#define EMULATOR_PTX_CTA_H

#include "code.h"

namespace emulator::ptx {

/* The latest access of one kind to a byte of shared memory. */
struct shared_access {
    uint64_t cta_barriers, warp_barriers; /* how many had been passed */
    int warp, lane;                       /* -1 for several since the last barrier */
};

struct shared_byte {
    shared_access read, written;
};

struct cta {
    const kernel *code;
    const std::vector<char> *parameters;
    bool starts_early;
    std::vector<char> shared;
    std::vector<shared_byte> history;
    uint64_t barriers;
    std::vector<std::pair<uint64_t, uint64_t>> known_ranges; /* of global memory */
};

/* Lanes that are at the same instruction. */
struct group {
    size_t next;
    lane_set lanes;
    bool waits;
};

struct warp {
    cta *block;
    int index;
    row *registers;
    std::vector<group> groups;
    lane_set alive, has_waited_for_previous_kernel;
    uint64_t barriers;

    uint64_t *operand(const instruction &code, int which) const {
        return registers[code.operands[which]].of;
    }
};

[[noreturn]] void fault_in(const warp &own, const instruction &code, const char *what);

void run_kernel(const kernel &code, const std::vector<char> &parameters, unsigned ctas,
                unsigned threads, bool starts_early);

} // namespace emulator::ptx

#endif
