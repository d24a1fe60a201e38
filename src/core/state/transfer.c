#include "core/state/transfer.h"

#include <string.h>

#include "backend.h"
#include "base/error.h"
#include "fused/factors.h"

static const char zeros[PIECE_ELEMENTS * sizeof(float)];

typedef void encoder(const struct buffers *at, int buffer, int64_t count, struct layout layout,
                     const float *values);

/* Whole blocks of a buffer on the host, with what it takes to make sense of them. */
struct piece {
    int64_t first, count;
    double factor; /* what is stored, over the values */
    struct staged stored;
    float values[PIECE_ELEMENTS];
};

static bool is_needed_for(struct layout layout, int buffer, int other) {
    if (buffer == MASTER)
        return other == WEIGHTS || (other == MASTER && uses(layout, MASTER));
    const int owner = holds_bases(other) ? kind_in(other)->buffer : other;
    return uses(layout, other) && owner >= first_coded_with(layout, buffer) &&
           owner <= last_coded_with(layout, buffer);
}

void stage_for(struct layout layout, int buffer, struct staged *staged) {
    float(*next)[PIECE_ELEMENTS] = staged->codes;
    staged->at = (struct buffers){0};
    for (int b = 0; b < BUFFER_KINDS; b++)
        if (is_needed_for(layout, buffer, b))
            staged->at.of[b] = holds_bases(b) ? staged->bases[b - MOMENT1_BASES] : (char *)*next++;
}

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
        if (piece->stored.at.of[b])
            TRY(move(transfer, direction, stored.of[b], piece->stored.at.of[b],
                     bytes_of_elements(layout, b, piece->count)));
    return OPTIM_OK;
}

static optim_status transfer_piece(const struct transfer *transfer, encoder *encode,
                                   struct piece *piece) {
    const struct layout layout = transfer->tensor->layout;
    const int64_t from = transfer->first > piece->first ? transfer->first : piece->first;
    const int64_t count =
        lesser(transfer->first + transfer->count, piece->first + piece->count) - from;
    char *callers = transfer->values + (from - transfer->first) * (int64_t)sizeof(float);
    float *ours = piece->values + (from - piece->first);

    if (transfer->direction == READ || count < piece->count ||
        !is_coded_alone(layout, transfer->buffer)) {
        TRY(move_piece(transfer, READ, piece));
        decode_state(&piece->stored.at, transfer->buffer, piece->count, layout, piece->values);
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
    encode(&piece->stored.at, transfer->buffer, piece->count, layout, piece->values);
    return move_piece(transfer, WRITE, piece);
}

static optim_status transfer_with(encoder *encode, const struct transfer *transfer) {
    const struct device_tensor *tensor = transfer->tensor;
    const bool is_own_master = tensor->layout.weights == working_dtype(tensor->layout);
    const int buffer = transfer->buffer == MASTER && is_own_master ? WEIGHTS : transfer->buffer;
    const bool is_alone = is_coded_alone(tensor->layout, buffer);
    if (transfer->count == 0)
        return OPTIM_OK;
    if (buffer == WEIGHTS || (format_of(tensor->layout, buffer) == OPTIM_FORMAT_FULL && is_alone))
        return move(transfer, transfer->direction, buffers_from(tensor, transfer->first).of[buffer],
                    transfer->values, bytes_of_elements(tensor->layout, buffer, transfer->count));

    const int64_t unit = is_one_of(format_of(tensor->layout, buffer), BLOCK_FORMATS) || !is_alone
                             ? BLOCK_ELEMENTS
                             : 1;
    const int64_t end =
        lesser(tensor->count, divide_up(transfer->first + transfer->count, unit) * unit);
    struct piece piece = {.first = transfer->first / unit * unit};
    if (factor_address(tensor, buffer))
        TRY(device_copy(transfer->device, &piece.factor, factor_address(tensor, buffer),
                        sizeof(double)));
    piece.factor = factor_from(piece.factor);
    stage_for(tensor->layout, buffer, &piece.stored);
    for (; piece.first < end; piece.first += PIECE_ELEMENTS) {
        piece.count = lesser(end - piece.first, PIECE_ELEMENTS);
        TRY(transfer_piece(transfer, encode, &piece));
    }
    return OPTIM_OK;
}

/* A sum of gradients is stored as an m would be that has no factor. */
optim_status transfer_values(const struct transfer *transfer) {
    if (transfer->buffer != GRAD_SUM)
        return transfer_with(encode_state, transfer);
    const struct device_tensor *tensor = transfer->tensor;
    struct device_tensor with_sum = *tensor;
    struct transfer of_moment = *transfer;
    with_sum.layout.moment1 = tensor->grad_sum_format;
    with_sum.factors = NULL;
    point_at_state(&with_sum, kind_in(MOMENT1), tensor->grad_sum);
    of_moment.tensor = &with_sum;
    of_moment.buffer = MOMENT1;
    return transfer_with(encode_sum, &of_moment);
}

static optim_status clear_piece(const struct transfer *transfer) {
    const struct layout layout = transfer->tensor->layout;
    const struct buffers stored = buffers_from(transfer->tensor, transfer->first);
    for (int b = FIRST_STATE; b < BUFFER_KINDS; b++)
        if (uses(layout, b) && kind_in(b)->buffer == transfer->buffer)
            TRY(write_stored(transfer->device, transfer->tensor, stored.of[b], zeros,
                             (size_t)bytes_of_elements(layout, b, transfer->count)));
    return OPTIM_OK;
}

/* All are read before any is written, since `to` and `from` may share their buffers. */
static optim_status recode_piece(const struct device *device, const struct device_tensor *to,
                                 const struct device_tensor *from, int64_t first) {
    _Alignas(float) char values[MOMENT2_MAX - MOMENT1 + 1][sizeof zeros];
    const bool keeps_moment1 =
        to->layout.moment1 == from->layout.moment1 && !is_coded_with_next(to->layout, MOMENT1);
    const int lowest = keeps_moment1 ? MOMENT2 : MOMENT1;
    const int highest = to->layout.amsgrad ? MOMENT2_MAX : MOMENT2;
    const int64_t count = lesser(to->count - first, PIECE_ELEMENTS);
    bool is_zero = true;
    for (int b = lowest; b <= highest; b++) {
        const int source = uses(from->layout, b) ? b : MOMENT2;
        TRY(transfer_values(
            &(struct transfer){device, from, READ, source, first, count, values[b - MOMENT1]}));
        is_zero = is_zero && memcmp(values[b - MOMENT1], zeros, (size_t)count * sizeof(float)) == 0;
    }
    for (int b = lowest; b <= highest; b++)
        TRY(clear_piece(&(struct transfer){device, to, WRITE, b, first, count, NULL}));
    /* The pages of a lazy table's unused rows stay untouched. */
    for (int b = highest; !is_zero && b >= lowest; b--)
        TRY(transfer_values(
            &(struct transfer){device, to, WRITE, b, first, count, values[b - MOMENT1]}));
    return OPTIM_OK;
}

optim_status recode_moments(const struct device *device, const struct device_tensor *to,
                            const struct device_tensor *from) {
    for (int64_t first = 0; first < to->count; first += PIECE_ELEMENTS)
        TRY(recode_piece(device, to, from, first));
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
