#include "arena.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fused/layout.h"
#include "fused/noise.h"
#include "gpu_memory.h"

enum { ALIGNMENT = 64, GAP_BYTE = 0xa5 };

const char *open_arena(struct arena *arena, int device, size_t capacity) {
    *arena = (struct arena){.on_host = malloc(capacity), .capacity = capacity};
    if (!arena->on_host)
        return "out of memory";
    memset(arena->on_host, GAP_BYTE, capacity);
    if (device != OPTIM_HOST)
        return gpu_allocate(device, capacity, (void **)&arena->start);
    arena->start = arena->on_host;
    return NULL;
}

static bool is_on_gpu(const struct arena *arena) {
    return arena->start && arena->start != arena->on_host;
}

const char *send_arena(const struct arena *arena) {
    return is_on_gpu(arena) ? gpu_copy(arena->start, arena->on_host, arena->used) : NULL;
}

const char *fetch_arena(const struct arena *arena) {
    return is_on_gpu(arena) ? gpu_copy(arena->on_host, arena->start, arena->used) : NULL;
}

void close_arena(const struct arena *arena) {
    if (is_on_gpu(arena))
        gpu_release(arena->start);
    free(arena->on_host);
}

uint64_t next_random(struct arena *arena) {
    return scrambled(arena->seed += MOMENT2_INCREMENT);
}

static int fraction_bits(int dtype) {
    static const int bits[] = {
        [OPTIM_F32] = 23, [OPTIM_F64] = 52, [OPTIM_F16] = 10, [OPTIM_BF16] = 7};
    return bits[dtype];
}

static uint64_t infinity_of(int dtype) {
    return (UINT64_MAX >> (65 - 8 * dtype_bytes(dtype))) >> fraction_bits(dtype)
                                                                << fraction_bits(dtype);
}

static uint64_t random_real(struct arena *arena, int dtype, enum values values) {
    const uint64_t choice = next_random(arena), infinity = infinity_of(dtype);
    const uint64_t highest = infinity >> fraction_bits(dtype), bias = highest / 2;
    const uint64_t spread = choice >> 32, kind = choice % 128;
    uint64_t exponent = bias - 14 + spread % 16;
    if (values == TINY)
        exponent = (kind % 2 ? 0 : bias / 2 - 4) + spread % 12;
    else if (values == EXTREME && kind < 4)
        exponent = kind == 0 ? highest : spread % highest;
    const uint64_t sign_and_fraction = next_random(arena) & ~infinity;
    if (kind >= 124 || (exponent == highest && spread % 2))
        return (kind >= 124 ? 0 : infinity) | (sign_and_fraction & ~(infinity - 1));
    return sign_and_fraction | exponent << fraction_bits(dtype);
}

void *add_buffer(struct arena *arena, const char *name, int64_t bytes, int dtype,
                 enum values values, int offset) {
    const struct region buffer = {name, arena->used + ALIGNMENT + (size_t)offset, (size_t)bytes,
                                  dtype};
    if (bytes == 0)
        return NULL;
    arena->used = ((buffer.first + buffer.bytes) / ALIGNMENT + 2) * ALIGNMENT;
    if (arena->used > arena->capacity || arena->count == MOST_BUFFERS)
        abort();
    arena->buffers[arena->count++] = buffer;
    char *first = memset(arena->on_host + buffer.first, 0, buffer.bytes);
    const int width = dtype ? dtype_bytes(dtype) : 1;
    for (int64_t at = 0; values != ZEROS && at < bytes; at += width) {
        const uint64_t bits =
            values == ANY_BYTES ? next_random(arena) : random_real(arena, dtype, values);
        memcpy(first + at, &bits, (size_t)width);
    }
    return arena->start + buffer.first;
}

void *on_host(const struct arena *arena, const void *address) {
    return arena->on_host + ((const char *)address - arena->start);
}

static bool is_nan(uint64_t bits, int dtype) {
    return dtype && (bits & (UINT64_MAX >> (65 - 8 * dtype_bytes(dtype)))) > infinity_of(dtype);
}

static const char *difference_in(const struct region *buffer, const char *actual,
                                 const char *wanted) {
    static char text[160];
    const size_t width = buffer->dtype ? (size_t)dtype_bytes(buffer->dtype) : 1;
    if (memcmp(actual + buffer->first, wanted + buffer->first, buffer->bytes) == 0)
        return NULL;
    for (size_t at = 0; at < buffer->bytes; at += width) {
        uint64_t got = 0, right = 0;
        memcpy(&got, actual + buffer->first + at, width);
        memcpy(&right, wanted + buffer->first + at, width);
        if (got == right || (is_nan(got, buffer->dtype) && is_nan(right, buffer->dtype)))
            continue;
        snprintf(text, sizeof text,
                 "%s[%" PRIu64 "] is 0x%" PRIx64 ", but the portable code's is 0x%" PRIx64,
                 buffer->name, (uint64_t)(at / width), got, right);
        return text;
    }
    return NULL;
}

const char *first_difference(const struct arena *actual, const struct arena *wanted) {
    const char *text = NULL;
    for (int index = 0; index < actual->count && !text; index++) {
        const struct region *buffer = &actual->buffers[index];
        const size_t end = buffer->first + buffer->bytes;
        const struct region before = {"the gap before a buffer", buffer->first - ALIGNMENT,
                                      ALIGNMENT, 0};
        const struct region after = {"the gap after a buffer", end, ALIGNMENT, 0};
        text = difference_in(buffer, actual->on_host, wanted->on_host);
        text = text ? text : difference_in(&before, actual->on_host, wanted->on_host);
        text = text ? text : difference_in(&after, actual->on_host, wanted->on_host);
    }
    return text;
}
