/* Runs thread blocks, and the warps of each, in a random order. Lanes that have branched apart take
 * turns, the earliest instruction first, and so they join again. */
#include "cta.h"

#include <algorithm>

#include "../machine.h"

namespace emulator::ptx {

constexpr uint64_t UNDEFINED_VALUE = 0x5b5b5b5b5b5b5b5b;

void fault_in(const warp &own, const instruction &code, const char *what) {
    fault((own.block->code->name + ": " + what + ": " + code.text).c_str());
}

/* -- Instructions in which a warp's lanes work together. */

static void shuffle_by_xor(const instruction &code, warp &own, lane_set lanes) {
    const row offered = own.registers[code.operands[2]];
    for_each_lane(lanes, [&](unsigned lane) {
        const unsigned source = lane ^ (own.operand(code, 3)[lane] % WARP_LANES);
        if ((uint32_t)own.operand(code, 4)[lane] != WARP_LANES - 1)
            fault_in(own, code, "the interpreter knows only shuffles across a whole warp");
        own.operand(code, 0)[lane] = lanes >> source & 1 ? offered.of[source] : UNDEFINED_VALUE;
        own.operand(code, 1)[lane] = true;
    });
}

static lane_set lanes_where(const uint64_t *predicate) {
    lane_set set = 0;
    for (unsigned lane = 0; lane < WARP_LANES; lane++)
        set |= (lane_set)(predicate[lane] & 1) << lane;
    return set;
}

static void give_all(const instruction &code, warp &own, lane_set lanes, uint64_t value) {
    for_each_lane(lanes, [&](unsigned lane) { own.operand(code, 0)[lane] = value; });
}

effect warp_effect(const std::string &opcode) {
    const effect nothing = [](const instruction &, warp &, lane_set) {};
    static const std::map<std::string, effect> effects = {
        {"shfl.sync.bfly.b32", shuffle_by_xor},
        {"vote.sync.ballot.b32",
         [](const instruction &code, warp &own, lane_set lanes) {
             give_all(code, own, lanes, lanes_where(own.operand(code, 1)) & lanes);
         }},
        {"activemask.b32", [](const instruction &code, warp &own,
                              lane_set lanes) { give_all(code, own, lanes, lanes); }},
        {"bar.warp.sync", [](const instruction &, warp &own, lane_set) { own.barriers++; }},
        {"griddepcontrol.wait",
         [](const instruction &, warp &own, lane_set lanes) {
             for_each_lane(lanes & ~own.has_waited_for_previous_kernel,
                           [](unsigned) { wait_for_previous_kernel(); });
             own.has_waited_for_previous_kernel |= lanes;
         }},
        {"griddepcontrol.launch_dependents", nothing},
        {"prefetch.global.L2", nothing},
        {"membar.gl", nothing},
        {"bar.sync", nothing},
        {"bra", nothing},
        {"bra.uni", nothing},
        {"ret", nothing}};
    const auto found = effects.find(opcode);
    return found == effects.end() ? nullptr : found->second;
}

/* -- A warp's turn. */

static const instruction &next_of(const warp &own, const group &lanes) {
    return own.block->code->code[lanes.next];
}

static void add_group(warp &own, group added) {
    for (group &other : own.groups) {
        if (other.next == added.next && other.waits == added.waits) {
            other.lanes |= added.lanes;
            return;
        }
    }
    if (added.lanes != 0)
        own.groups.push_back(added);
}

/* The lanes of a group that can go on, since all the living lanes of their mask are with them. */
static lane_set gathered_lanes(const warp &own, const group &waiting) {
    const instruction &code = next_of(own, waiting);
    const uint64_t *masks = own.operand(code, code.operand_count - 1);
    for (lane_set rest = waiting.lanes; rest != 0;) {
        const lane_set mask = (lane_set)masks[__builtin_ctz(rest)];
        lane_set same = 0;
        for_each_lane(
            rest, [&](unsigned lane) { same |= lane_set{(lane_set)masks[lane] == mask} << lane; });
        if ((same & ~mask) != 0)
            fault_in(own, code, "a lane is missing from its own mask");
        if (same == (mask & own.alive))
            return same;
        rest &= ~same;
    }
    return 0;
}

static bool release_some_lanes(warp &own) {
    for (auto waiting = own.groups.begin(); waiting != own.groups.end(); ++waiting) {
        const instruction &code = next_of(own, *waiting);
        const lane_set lanes =
            waiting->waits && code.then == flow::MEET_LANES ? gathered_lanes(own, *waiting) : 0;
        if (lanes == 0)
            continue;
        const size_t next = waiting->next + 1;
        code.run(code, own, lanes);
        if ((waiting->lanes &= ~lanes) == 0)
            own.groups.erase(waiting);
        add_group(own, {next, lanes, false});
        return true;
    }
    return false;
}

/* Until it reaches `end`, has to wait, or comes apart. */
static void advance(warp &own, group running, size_t end) {
    for (; running.next < end && running.lanes != 0 && !running.waits;) {
        const instruction &code = next_of(own, running);
        lane_set lanes = running.lanes;
        if (code.guard >= 0)
            lanes &= lanes_where(own.registers[code.guard].of) ^ (code.is_negated ? ALL_LANES : 0);
        running.waits = code.then == flow::MEET_CTA || code.then == flow::MEET_LANES;
        running.next += !running.waits;
        if (code.then == flow::NEXT) {
            code.run(code, own, lanes);
        } else if (code.then == flow::EXIT) {
            own.alive &= ~lanes;
            running.lanes &= ~lanes;
        } else if (code.then == flow::BRANCH && lanes == running.lanes) {
            running.next = code.target;
        } else if (code.then == flow::BRANCH && lanes != 0) {
            add_group(own, {code.target, lanes, false});
            running.lanes &= ~lanes;
            break;
        }
    }
    add_group(own, running);
}

/* Until all its lanes have exited, or are at a barrier of the block. */
static void run_warp(warp &own) {
    const auto is_earlier = [](const group &a, const group &b) {
        return a.waits != b.waits ? b.waits : a.next < b.next;
    };
    for (;;) {
        while (release_some_lanes(own)) {
        }
        std::sort(own.groups.begin(), own.groups.end(), is_earlier);
        if (own.groups.empty() || own.groups[0].waits)
            break;
        const group running = own.groups[0];
        own.groups.erase(own.groups.begin());
        advance(own, running,
                own.groups.empty() || own.groups[0].waits ? SIZE_MAX : own.groups[0].next);
    }
    for (const group &waiting : own.groups)
        if (next_of(own, waiting).then == flow::MEET_LANES)
            fault_in(own, next_of(own, waiting), "a lane that will never come is waited for");
}

/* -- Blocks. */

static void run_cta(cta &block, std::vector<warp> &warps) {
    for (bool has_waiting = true; has_waiting;) {
        const instruction *barrier = nullptr;
        block.barriers++;
        for (const unsigned index : random_order((unsigned)warps.size())) {
            run_warp(warps[index]);
            for (group &waiting : warps[index].groups) {
                const instruction &code = next_of(warps[index], waiting);
                if (barrier && barrier != &code)
                    fault_in(warps[index], code, "threads of one block wait at different barriers");
                barrier = &code;
                waiting = {waiting.next + 1, waiting.lanes, false};
            }
        }
        has_waiting = barrier != nullptr;
    }
}

static void fill(row &own, uint64_t value) {
    std::fill(std::begin(own.of), std::end(own.of), value);
}

/* A kernel has thousands of registers, so a launch clears only those that hold constants. The rest
 * have whatever the last launch left, as on a card. */
void run_kernel(const kernel &code, const std::vector<char> &parameters, unsigned ctas,
                unsigned threads, bool starts_early) {
    static std::vector<row> registers;
    cta block = {&code, &parameters, starts_early, {}, {}, 0, {}};
    std::vector<warp> warps((threads + WARP_LANES - 1) / WARP_LANES);
    if (threads > code.most_threads)
        fault("a block has more threads than its kernel's launch bounds allow");
    registers.resize(std::max(registers.size(), warps.size() * code.registers));
    block.history.resize(code.shared_bytes);
    for (unsigned index = 0; index < warps.size(); index++) {
        row *own = &registers[index * code.registers];
        warps[index] = {&block, (int)index, own, {}, 0, 0, 0};
        for (const auto &[constant, value] : code.constants)
            fill(own[constant], value);
        for (unsigned lane = 0; lane < WARP_LANES; lane++)
            own[THREAD_INDEX].of[lane] = index * WARP_LANES + lane;
        fill(own[CTA_THREADS], threads);
        fill(own[GRID_CTAS], ctas);
    }
    for (const unsigned index : random_order(ctas)) {
        block.shared.assign(code.shared_bytes, (char)UNDEFINED_VALUE);
        for (warp &own : warps) {
            const unsigned rest = threads - (unsigned)own.index * WARP_LANES;
            own.alive = rest < WARP_LANES ? (1U << rest) - 1 : ALL_LANES;
            own.has_waited_for_previous_kernel = 0;
            own.groups = {{0, own.alive, false}};
            fill(own.registers[CTA_INDEX], index);
        }
        run_cta(block, warps);
    }
}

} // namespace emulator::ptx
