/* A kernel's PTX, ready to be interpreted a warp at a time. */
#ifndef EMULATOR_PTX_CODE_H
#define EMULATOR_PTX_CODE_H

#include <map>
#include <stdint.h>
#include <string>
#include <vector>

namespace emulator::ptx {

constexpr unsigned WARP_LANES = 32;

/* A set of a warp's lanes, a bit for each. */
using lane_set = uint32_t;
constexpr lane_set ALL_LANES = ~lane_set{0};

template <class Visit> inline void for_each_lane(lane_set lanes, Visit visit) {
    for (; lanes != 0; lanes &= lanes - 1)
        visit((unsigned)__builtin_ctz(lanes));
}

/* One register of a warp. The bits above its type's are not defined. */
struct alignas(64) row {
    uint64_t of[WARP_LANES];
};

/* These registers come first in every kernel. A constant gets one too. */
enum { THREAD_INDEX, CTA_INDEX, CTA_THREADS, GRID_CTAS };

/* Addresses that no memory of the host has. */
constexpr uint64_t PARAMETERS_START = 0x7000000000000000, SHARED_START = 0x400;

enum class space { GENERIC, GLOBAL, SHARED, PARAMETER };

/* What the warp does beside running an instruction's `effect`. */
enum class flow { NEXT, BRANCH, EXIT, MEET_CTA, MEET_LANES };

struct instruction;
struct warp;
using effect = void (*)(const instruction &code, warp &own, lane_set lanes);

struct instruction {
    effect run;
    flow then;
    int guard; /* a register, or -1 */
    bool is_negated;
    int operands[6], operand_count;
    size_t target;

    /* Of an access to memory. */
    space where;
    int bytes, vector;
    bool is_signed;
    int64_t offset;

    std::string text;
};

struct kernel {
    std::string name;
    std::vector<instruction> code;
    std::map<int, uint64_t> constants;
    size_t registers, parameter_bytes, shared_bytes;
    unsigned most_threads;
};

/* A file of what `cuobjdump -ptx` prints. Only the code for its latest architecture counts. */
class listing {
  public:
    explicit listing(const char *path);
    kernel parse(const std::string &name) const;
    int architecture = 0;

  private:
    std::map<std::string, std::vector<std::string>> kernels;
};

/* NULL for an instruction that they do not know. */
effect arithmetic_effect(const std::string &opcode);
effect warp_effect(const std::string &opcode);
effect memory_effect(const std::string &opcode, instruction *code);

} // namespace emulator::ptx

#endif
