#include "core/state/transfer.h"

#include <string.h>

#include "backend.h"
#include "base/error.h"
#include "fused/factors.h"

static const char zeros[PIECE_ELEMENTS * sizeof(float)];

/* Whole blocks of a buffer on the host, with what it takes to make sense of them: the weights for a
 * master, or the bases for an 8-bit moment. */
struct piece {
    int64_t first, count;
    double factor; /* what is stored, over the values */
    struct buffers staged;
    float stored[2][PIECE_ELEMENTS];
    float values[PIECE_ELEMENTS];
};

static bool spares_pages(const struct device *device, const struct device_tensor *tensor) {
    return is_lazy(tensor) && is_host(device);
}

optim_status write_stored(const struct device *device, const struct device_tensor *tensor, char *to,
                          const char *from, size_t bytes) {
    if (!spares_pages(device, tensor))
        return device_copy(device, to, from, bytes);
    /* Reading a page that was never written costs no memory, but writing zeros to one would. */
    for (size_t done = 0; done < bytes; done += CACHE_LINE_BYTES) {
        const size_t here = bytes - done < CACHE_LINE_BYTES ? bytes - done : CACHE_LINE_BYTES;
        if (memcmp(to + done, from + done, here) != 0)
            memcpy(to + done, from + done, here);
    }
    return OPTIM_OK;
}

static optim_status move(const struct transfer *transfer, enum direction direction, char *stored,
                         char *host, int64_t bytes) {
    return direction == READ
               ? device_copy(transfer->device, host, stored, (size_t)bytes)
               : write_stored(transfer->device, transfer->tensor, stored, host, (size_t)bytes);
}

static optim_status move_piece(const struct transfer *transfer, enum direction direction,
                               const struct piece *piece) {
    const struct layout layout = transfer->tensor->layout;
    const struct buffers stored = buffers_from(transfer->tensor, piece->first);
    for (int b = 0; b < BUFFER_KINDS; b++)
        if (piece->staged.of[b] && uses(layout, b))
            TRY(move(transfer, direction, stored.of[b], piece->staged.of[b],
                     bytes_of_elements(layout, b, piece->count)));
    return OPTIM_OK;
}

static optim_status transfer_piece(const struct transfer *transfer, struct piece *piece) {
    const struct layout layout = transfer->tensor->layout;
    const int64_t from = transfer->first > piece->first ? transfer->first : piece->first;
    const int64_t count =
        lesser(transfer->first + transfer->count, piece->first + piece->count) - from;
    char *callers = transfer->values + (from - transfer->first) * (int64_t)sizeof(float);
    float *ours = piece->values + (from - piece->first);

    if (transfer->direction == READ || count < piece->count) {
        TRY(move_piece(transfer, READ, piece));
        decode_state(&piece->staged, transfer->buffer, piece->count, layout, piece->values);
    }
    if (transfer->direction == READ) {
        scale_values(ours, count, 1, piece->factor);
        memcpy(callers, ours, (size_t)count * sizeof(float));
        return OPTIM_OK;
    }
    memcpy(ours, callers, (size_t)count * sizeof(float));
    scale_values(ours, count, piece->factor, 1);
    /* Padding must not raise the last block's base. */
    for (int64_t i = piece->count; i % BLOCK_ELEMENTS != 0; i++)
        piece->values[i] = 0;
    encode_state(&piece->staged, transfer->buffer, piece->count, layout, piece->values);
    return move_piece(transfer, WRITE, piece);
}

optim_status transfer_values(const struct transfer *transfer) {
    const struct device_tensor *tensor = transfer->tensor;
    const bool is_own_master = tensor->layout.weights == working_dtype(tensor->layout);
    const int buffer = transfer->buffer == MASTER && is_own_master ? WEIGHTS : transfer->buffer;
    if (transfer->count == 0)
        return OPTIM_OK;
    if (buffer == WEIGHTS || format_of(tensor->layout, buffer) == OPTIM_FORMAT_FULL)
        return move(transfer, transfer->direction, buffers_from(tensor, transfer->first).of[buffer],
                    transfer->values, bytes_of_elements(tensor->layout, buffer, transfer->count));

    const int64_t unit =
        format_of(tensor->layout, buffer) == OPTIM_FORMAT_8BIT ? BLOCK_ELEMENTS : 1;
    const int64_t end =
        lesser(tensor->count, divide_up(transfer->first + transfer->count, unit) * unit);
    struct piece piece = {.first = transfer->first / unit * unit};
    if (factor_address(tensor, buffer))
        TRY(device_copy(transfer->device, &piece.factor, factor_address(tensor, buffer),
                        sizeof(double)));
    piece.factor = factor_from(piece.factor);
    piece.staged.of[buffer] = (char *)piece.stored[0];
    piece.staged.of[buffer == MASTER ? WEIGHTS : bases_of(buffer)] = (char *)piece.stored[1];
    for (; piece.first < end; piece.first += PIECE_ELEMENTS) {
        piece.count = lesser(end - piece.first, PIECE_ELEMENTS);
        TRY(transfer_piece(transfer, &piece));
    }
    return OPTIM_OK;
}

optim_status transcode(const struct device *device, const struct device_tensor *to,
                       const struct device_tensor *from, int buffer) {
    _Alignas(float) char values[sizeof zeros];
    for (int64_t first = 0; first < to->count; first += PIECE_ELEMENTS) {
        const int64_t count = lesser(to->count - first, PIECE_ELEMENTS);
        TRY(transfer_values(&(struct transfer){device, from, READ, buffer, first, count, values}));
        /* The pages of a lazy table's unused rows stay untouched. */
        if (memcmp(values, zeros, (size_t)count * sizeof(float)) != 0)
            TRY(transfer_values(
                &(struct transfer){device, to, WRITE, buffer, first, count, values}));
    }
    return OPTIM_OK;
}

optim_status start_state(const struct device *device, const struct device_tensor *tensor,
                         const struct state_kind *kind) {
    char *memory = buffer_memory(tensor, kind->buffer);
    const size_t bytes = state_bytes(tensor, kind);
    if (kind->starts_as != ZEROS)
        return write_stored(device, tensor, memory, buffer_memory(tensor, kind->starts_as), bytes);
    if (!spares_pages(device, tensor))
        return device_zero(device, memory, bytes);
    for (size_t done = 0; done < bytes; done += sizeof zeros)
        TRY(write_stored(device, tensor, memory + done, zeros,
                         bytes - done < sizeof zeros ? bytes - done : sizeof zeros));
    return OPTIM_OK;
}
