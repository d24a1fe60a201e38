/* Loads, stores and atomics. Each is checked for its bounds and its alignment, and one in shared
 * memory for a race with another thread. */
#include <sstream>
#include <string.h>

#include "../arena.h"
#include "cta.h"

namespace emulator::ptx {

static bool is_unordered(const warp &own, int lane, const shared_access &earlier) {
    if (earlier.cta_barriers != own.block->barriers)
        return false;
    return earlier.warp != own.index ||
           (earlier.warp_barriers == own.barriers && earlier.lane != lane);
}

static void check_for_race(const instruction &code, const warp &own, int lane, bool writes,
                           shared_byte &history) {
    if (is_unordered(own, lane, history.written) ||
        (writes && is_unordered(own, lane, history.read)))
        fault_in(own, code, "two threads race for shared memory");
    shared_access now = {own.block->barriers, own.barriers, own.index, lane};
    if (!writes && is_unordered(own, lane, history.read)) {
        now.lane = -1;
        now.warp = history.read.warp == own.index ? own.index : -1;
    }
    (writes ? history.written : history.read) = now;
}

static bool is_allocated(cta &block, uint64_t address, uint64_t bytes) {
    constexpr size_t REMEMBERED = 12;
    for (const auto &[first, end] : block.known_ranges)
        if (address >= first && address + bytes <= end)
            return true;
    const allocation *memory = allocation_at(reinterpret_cast<void *>(address));
    if (!memory || !memory->usable)
        return false;
    check_global_access(memory->start, 1);
    const uint64_t first = reinterpret_cast<uint64_t>(memory->start);
    if (block.known_ranges.size() == REMEMBERED)
        block.known_ranges.clear();
    block.known_ranges.emplace_back(first, first + memory->bytes);
    return address + bytes <= first + memory->bytes;
}

/* Where the host has what the instruction's operand points to. */
static char *place_of(const instruction &code, warp &own, unsigned lane, int operand, bool writes) {
    cta &block = *own.block;
    const uint64_t bytes = (uint64_t)code.bytes * (uint64_t)code.vector;
    const uint64_t address = own.operand(code, operand)[lane] + (uint64_t)code.offset;
    const auto holds = [bytes](size_t size, uint64_t at) {
        return at < size && bytes <= size - at;
    };
    if ((address & (bytes - 1)) != 0)
        fault_in(own, code, "an access is misaligned");
    if (code.where == space::SHARED) {
        const uint64_t at = (uint32_t)address - SHARED_START;
        if (!holds(block.shared.size(), at))
            fault_in(own, code, "an access is outside shared memory");
        for (uint64_t k = 0; k < bytes; k++)
            check_for_race(code, own, (int)lane, writes, block.history[at + k]);
        return &block.shared[at];
    }
    if (code.where == space::PARAMETER ||
        (code.where == space::GENERIC && address >= PARAMETERS_START)) {
        if (writes || !holds(block.parameters->size(), address - PARAMETERS_START))
            fault_in(own, code, "an access is outside the parameters, or writes one");
        return const_cast<char *>(&(*block.parameters)[address - PARAMETERS_START]);
    }
    if (block.starts_early && !(own.has_waited_for_previous_kernel >> lane & 1))
        fault_in(own, code, "an access comes before the wait for the previous kernel");
    if (!is_allocated(block, address, bytes))
        fault_in(own, code, "an access is outside every allocation");
    return reinterpret_cast<char *>(address);
}

template <class T> static void load(const instruction &code, warp &own, lane_set lanes) {
    for_each_lane(lanes, [&](unsigned lane) {
        const T *from = reinterpret_cast<T *>(place_of(code, own, lane, code.vector, false));
        for (int k = 0; k < code.vector; k++)
            own.operand(code, k)[lane] =
                code.is_signed ? (uint64_t)(int64_t)(std::make_signed_t<T>)from[k] : from[k];
    });
}

template <class T> static void store(const instruction &code, warp &own, lane_set lanes) {
    for_each_lane(lanes, [&](unsigned lane) {
        T *to = reinterpret_cast<T *>(place_of(code, own, lane, 0, true));
        for (int k = 0; k < code.vector; k++)
            to[k] = (T)own.operand(code, 1 + k)[lane];
    });
}

template <class T, bool WRAPS> static void add(const instruction &code, warp &own, lane_set lanes) {
    for_each_lane(lanes, [&](unsigned lane) {
        T *counter = reinterpret_cast<T *>(place_of(code, own, lane, 1, true));
        const T old = *counter, given = (T)own.operand(code, 2)[lane];
        *counter = WRAPS ? (T)(old >= given ? 0 : old + 1) : (T)(old + given);
        own.operand(code, 0)[lane] = old;
    });
}

template <class T> static effect effect_for(const std::string &operation) {
    const std::map<std::string, effect> effects = {
        {"ld", load<T>}, {"st", store<T>}, {"atomadd", add<T, false>}, {"atominc", add<T, true>}};
    return effects.count(operation) ? effects.at(operation) : nullptr;
}

/* Words that are none of these add to the operation's name, so an unknown one finds no effect. */
effect memory_effect(const std::string &opcode, instruction *code) {
    static const std::map<std::string, space> spaces = {
        {"global", space::GLOBAL}, {"shared", space::SHARED}, {"param", space::PARAMETER}};
    const size_t last_dot = opcode.rfind('.');
    std::istringstream words(opcode.substr(0, last_dot));
    std::string operation;
    code->vector = 1;
    for (std::string word; getline(words, word, '.');) {
        if (spaces.count(word))
            code->where = spaces.at(word);
        else if (word == "v2" || word == "v4")
            code->vector = word[1] - '0';
        else if (word != "ca" && word != "cg" && word != "volatile")
            operation += word;
    }
    const std::string type = opcode.substr(last_dot + 1);
    code->is_signed = type[0] == 's';
    code->bytes = (int)strtol(type.c_str() + 1, nullptr, 10) / 8;
    if (type[0] == 'f' && operation != "ld" && operation != "st")
        return nullptr;
    if (code->bytes <= 2)
        return code->bytes == 1 ? effect_for<uint8_t>(operation) : effect_for<uint16_t>(operation);
    if (code->bytes == 4)
        return effect_for<uint32_t>(operation);
    return code->bytes == 8 ? effect_for<uint64_t>(operation) : nullptr;
}

} // namespace emulator::ptx
