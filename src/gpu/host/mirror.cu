#include "gpu/host/mirror.cuh"

#include <string.h>

namespace gpu {

optim_status reserve_mirror(struct heap *heap, mirror *table, size_t bytes) {
    TRY(heap_grow(heap, bytes, &table->sent));
    if (bytes > table->on_device.bytes)
        table->known = 0;
    return heap_reserve_on_device(heap, bytes, &table->on_device);
}

void release_mirror(struct heap *heap, mirror *table) {
    heap_release(heap, ON_DEVICE, &table->on_device);
    heap_release(heap, ON_HOST, &table->sent);
}

optim_status sender::flush() {
    if (changes.used > 0)
        TRY(launch_patch(changes, stream));
    changes.used = 0;
    open_end = 0;
    return OPTIM_OK;
}

optim_status sender::append(uint64_t address, const char *row, size_t row_bytes) {
    const int64_t words = (int64_t)(row_bytes / sizeof(uint64_t));
    if (changes.used + patch::HEADER_WORDS + words > patch::CAPACITY)
        TRY(flush());
    if (address != open_end) {
        open_entry = changes.used;
        changes.words[open_entry] = address;
        changes.words[open_entry + 1] = 0;
        changes.used += patch::HEADER_WORDS;
    }
    memcpy(&changes.words[changes.used], row, row_bytes);
    changes.used += words;
    changes.words[open_entry + 1] += (uint64_t)words;
    open_end = address + row_bytes;
    return OPTIM_OK;
}

optim_status sender::send_bytes(mirror *table, const char *rows, size_t first, size_t end,
                                size_t row_bytes) {
    char *sent = static_cast<char *>(table->sent.memory);
    if (first >= end ||
        (end <= table->known && memcmp(sent + first, rows + first, end - first) == 0))
        return OPTIM_OK;
    for (size_t at = first; at < end; at += row_bytes) {
        if (at < table->known && memcmp(sent + at, rows + at, row_bytes) == 0)
            continue;
        TRY(append(reinterpret_cast<uintptr_t>(table->on_device.memory) + at, rows + at,
                   row_bytes));
        memcpy(sent + at, rows + at, row_bytes);
    }
    if (first <= table->known && end > table->known)
        table->known = end;
    return OPTIM_OK;
}

} // namespace gpu
