#include "arena.h"

#include <map>
#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <vector>

namespace emulator {

static size_t chosen_gib() noexcept {
    const char *given = getenv("EMULATOR_GIB");
    return given ? strtoul(given, nullptr, 10) : 1;
}

const size_t DEVICE_BYTES = chosen_gib() << 30;
static const size_t ARENA_BYTES = 16 * DEVICE_BYTES;
constexpr size_t ALIGNMENT = 256, REDZONE_BYTES = 256;

/* Neither a NaN nor a zero, since either could hide in a comparison. */
constexpr int GARBAGE = 0x5b;

struct page_run {
    size_t first, end; /* in bytes from an arena's start */
};

/* One file, mapped twice: `start` is what programs see, and `back_door` is always open. */
struct arena {
    char *start, *back_door;
    size_t used, live;
    std::vector<page_run> live_runs; /* empty if they must be found anew */
};

enum { MANAGED = DEVICES, PINNED, ARENAS };

static arena arenas[ARENAS];
static arena *open_arena;
static std::map<const void *, allocation> allocations;

static arena &arena_for(cudaMemoryType type, int device) {
    if (type == cudaMemoryTypeDevice)
        return arenas[device];
    return arenas[type == cudaMemoryTypeManaged ? MANAGED : PINNED];
}

static char *map_file(int file, int protection) {
    void *memory = mmap(nullptr, ARENA_BYTES, protection, MAP_SHARED | MAP_NORESERVE, file, 0);
    if (memory == MAP_FAILED)
        fault("cannot map an arena");
    return static_cast<char *>(memory);
}

static arena make_arena(int protection) {
    const int file = memfd_create("emulated memory", MFD_CLOEXEC);
    if (file < 0 || ftruncate(file, static_cast<off_t>(ARENA_BYTES)) != 0)
        fault("cannot make an arena");
    arena fresh = {
        map_file(file, protection), map_file(file, PROT_READ | PROT_WRITE), REDZONE_BYTES, 0, {}};
    close(file);
    ASAN_POISON_MEMORY_REGION(fresh.start, REDZONE_BYTES);
    return fresh;
}

static bool holds(const arena &home, const void *address) {
    return home.start && (uintptr_t)address - (uintptr_t)home.start < ARENA_BYTES;
}

static char *through_back_door(const allocation &memory, const void *address) {
    const arena &home = arena_for(memory.type, memory.device);
    return home.back_door + (static_cast<const char *>(address) - home.start);
}

size_t free_device_bytes() {
    return DEVICE_BYTES - arenas[current_device].live;
}

allocation *reserve(cudaMemoryType type, int device, size_t bytes) {
    arena &home = arena_for(type, device);
    if (!home.start)
        home = make_arena(type == cudaMemoryTypeDevice ? PROT_NONE : PROT_READ | PROT_WRITE);
    const size_t span = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT + REDZONE_BYTES;
    if ((type == cudaMemoryTypeHost && lack == EMULATOR_LACKS_PINNED_MEMORY) ||
        bytes > DEVICE_BYTES - home.live || span > ARENA_BYTES - home.used)
        return nullptr;
    char *start = home.start + home.used;
    home.used += span;
    home.live += bytes;
    home.live_runs.clear();
    ASAN_POISON_MEMORY_REGION(start, span);
    counters.allocations++;
    counters.device_bytes += type == cudaMemoryTypeDevice ? (int64_t)bytes : 0;
    counters.pinned_bytes += type == cudaMemoryTypeHost ? (int64_t)bytes : 0;
    return &(allocations[start] = {start, bytes, type, device, false});
}

void make_usable(allocation *memory) {
    memset(through_back_door(*memory, memory->start), GARBAGE, memory->bytes);
    ASAN_UNPOISON_MEMORY_REGION(memory->start, memory->bytes);
    memory->usable = true;
}

static void give_back_whole_pages(char *start, size_t bytes) {
    const size_t page = (size_t)getpagesize();
    const size_t head = -(uintptr_t)start % page;
    if (bytes >= head + page)
        madvise(start + head, (bytes - head) / page * page, MADV_REMOVE);
}

void release(const void *start) {
    const allocation *memory = allocation_at(start);
    if (!memory || memory->start != start || !memory->usable)
        fault("a free is of memory that is not allocated");
    ASAN_POISON_MEMORY_REGION(memory->start, memory->bytes);
    give_back_whole_pages(through_back_door(*memory, memory->start), memory->bytes);
    arena &home = arena_for(memory->type, memory->device);
    home.live -= memory->bytes;
    home.live_runs.clear();
    counters.device_bytes -= memory->type == cudaMemoryTypeDevice ? (int64_t)memory->bytes : 0;
    counters.pinned_bytes -= memory->type == cudaMemoryTypeHost ? (int64_t)memory->bytes : 0;
    allocations.erase(start);
}

allocation *allocation_at(const void *address) {
    const auto next = allocations.upper_bound(address);
    if (next == allocations.begin())
        return nullptr;
    allocation &memory = std::prev(next)->second;
    return (uintptr_t)address - (uintptr_t)memory.start < memory.bytes ? &memory : nullptr;
}

bool is_device_address(const void *address) {
    for (int index = 0; index <= MANAGED; index++)
        if (holds(arenas[index], address))
            return true;
    return false;
}

char *copy_view(const void *address, size_t bytes) {
    char *first = static_cast<char *>(const_cast<void *>(address));
    if (!is_device_address(address))
        return first;
    const allocation *memory = allocation_at(address);
    if (!memory || !memory->usable || first + bytes > memory->start + memory->bytes)
        fault("a copy or memset reaches device memory that is not allocated");
    return through_back_door(*memory, address);
}

static void find_live_runs(arena &home) {
    constexpr size_t SHORT_GAP_BYTES = size_t{1} << 20;
    const size_t page = (size_t)getpagesize();
    for (auto next = allocations.lower_bound(home.start);
         next != allocations.end() && holds(home, next->first); ++next) {
        const size_t offset = (size_t)(next->second.start - home.start);
        if (home.live_runs.empty() || offset > home.live_runs.back().end + SHORT_GAP_BYTES)
            home.live_runs.push_back({offset / page * page, 0});
        home.live_runs.back().end = offset + next->second.bytes + REDZONE_BYTES;
    }
}

/* Addresses are never reused, and Linux would walk the page tables of all freed ones. */
static void protect(arena &home, int protection) {
    if (home.live_runs.empty())
        find_live_runs(home);
    for (const page_run run : home.live_runs)
        if (mprotect(home.start + run.first, run.end - run.first, protection) != 0)
            fault("cannot change the protection of an arena");
}

device_access::device_access(int device) {
    open_arena = &arenas[device];
    protect(*open_arena, PROT_READ | PROT_WRITE);
}

device_access::~device_access() {
    protect(*std::exchange(open_arena, nullptr), PROT_NONE);
}

static bool is_within_reach(const void *address) {
    return holds(*open_arena, address) || holds(arenas[MANAGED], address) ||
           holds(arenas[PINNED], address) || (reaches_system_memory && !is_device_address(address));
}

void check_global_access(const void *address, size_t bytes) {
    if (!open_arena || !is_within_reach(address))
        fault("a global access is not to this device's memory");
    if (((uintptr_t)address & (bytes - 1)) != 0)
        fault("a global access is misaligned");
    counters.wide_accesses += bytes == 16;
}

} // namespace emulator
