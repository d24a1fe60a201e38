#include "core/state/ema_values.h"

#include <string.h>

#include "backend.h"
#include "base/error.h"

union piece {
    char bytes[PIECE_ELEMENTS * sizeof(double)];
    uint32_t words[PIECE_ELEMENTS];
    uint64_t wide_words[PIECE_ELEMENTS];
};

static int dtype_of(const struct transfer *transfer) {
    return working_dtype(transfer->tensor->layout);
}

static struct transfer piece_at(const struct transfer *whole, int64_t done) {
    struct transfer piece = *whole;
    piece.first += done;
    piece.count = lesser(whole->count - done, PIECE_ELEMENTS);
    return piece;
}

static optim_status move_piece(struct transfer piece, enum direction direction, int buffer,
                               union piece *values) {
    piece.direction = direction;
    piece.buffer = buffer;
    piece.values = values->bytes;
    return transfer_values(&piece);
}

static void give_zeros_a_sign(const struct transfer *piece, union piece *values, bool minus) {
    typedef uint32_t words __attribute__((vector_size(16), aligned(4), may_alias));
    const int64_t count = dtype_of(piece) == OPTIM_F32 ? piece->count : 0;
    const uint32_t zero = (uint32_t)minus << 31;
    for (int64_t i = 0; i + 4 <= count; i += 4) {
        words *x = (words *)&values->words[i];
        *x ^= (words)(*x << 1 == 0) & (*x ^ zero);
    }
    for (int64_t i = count - count % 4; i < count; i++)
        values->words[i] = values->words[i] << 1 ? values->words[i] : zero;
    for (int64_t i = 0; dtype_of(piece) == OPTIM_F64 && i < piece->count; i++)
        values->wide_words[i] =
            values->wide_words[i] << 1 ? values->wide_words[i] : (uint64_t)minus << 63;
}

static optim_status write_piece(const struct transfer *piece, union piece *values) {
    give_zeros_a_sign(piece, values, true);
    return move_piece(*piece, WRITE, EMA, values);
}

static optim_status read_behind(const struct transfer *piece, const struct ema_lag *lag,
                                union piece *values) {
    struct layout layout =
        uniform_layout(dtype_of(piece), OPTIM_MASTER_NONE, OPTIM_FORMAT_NONE, false);
    union piece weights;
    layout.ema = true;
    TRY(move_piece(*piece, READ, MASTER, &weights));
    TRY(move_piece(*piece, READ, EMA, values));
    for (int64_t row = 0, done = 0; done < piece->count; row++) {
        const int64_t end = lesser((row + 1) * lag->row_width - lag->column, piece->count);
        const int64_t skipped = done * dtype_bytes(layout.weights);
        const struct buffers at = {
            .of = {[WEIGHTS] = weights.bytes + skipped, [EMA] = values->bytes + skipped}};
        catch_up_values(&at, end - done, layout, lag->stamps[row], lag->clock);
        done = end;
    }
    give_zeros_a_sign(piece, values, false);
    return OPTIM_OK;
}

static optim_status read_piece(const struct transfer *piece, union piece *values) {
    const struct device_tensor *tensor = piece->tensor;
    struct ema_lag lag = {.row_width = has_stamps(tensor) ? tensor->row_width : tensor->count};
    lag.column = piece->first % lag.row_width;
    if (has_stamps(tensor)) {
        TRY(device_copy(piece->device, &lag.clock, tensor->ema_clock, sizeof lag.clock));
        TRY(device_copy(piece->device, lag.stamps,
                        tensor->ema_stamps + piece->first / lag.row_width,
                        (size_t)rows_in_piece(&lag, piece->count) * sizeof *lag.stamps));
    }
    return read_behind(piece, &lag, values);
}

optim_status settle_ema_piece(const struct transfer *piece, const struct ema_lag *lag) {
    union piece values;
    TRY(read_behind(piece, lag, &values));
    return write_piece(piece, &values);
}

/* A row has one stamp, so what a write leaves of the row must come up to date too. */
static optim_status settle_rows(struct transfer rows) {
    union piece values;
    const struct device_tensor *tensor = rows.tensor;
    const int64_t width = tensor->row_width, first = rows.first / width;
    const int64_t count = divide_up(rows.first + rows.count, width) - first;
    rows.first = first * width;
    rows.count = count * width;
    for (int64_t done = 0; done < rows.count; done += PIECE_ELEMENTS) {
        const struct transfer piece = piece_at(&rows, done);
        TRY(read_piece(&piece, &values));
        TRY(write_piece(&piece, &values));
    }
    TRY(device_copy(rows.device, &values, tensor->ema_clock, sizeof(double)));
    for (int64_t i = 1; i < lesser(count, PIECE_ELEMENTS); i++)
        values.wide_words[i] = values.wide_words[0];
    for (int64_t done = 0; done < count; done += PIECE_ELEMENTS)
        TRY(device_copy(rows.device, tensor->ema_stamps + first + done, &values,
                        (size_t)lesser(count - done, PIECE_ELEMENTS) * sizeof(double)));
    return OPTIM_OK;
}

optim_status transfer_ema(const struct transfer *transfer) {
    const int64_t width = dtype_bytes(dtype_of(transfer));
    if (transfer->direction == WRITE && transfer->count > 0 && has_stamps(transfer->tensor))
        TRY(settle_rows(*transfer));
    for (int64_t done = 0; done < transfer->count; done += PIECE_ELEMENTS) {
        const struct transfer piece = piece_at(transfer, done);
        char *callers = transfer->values + done * width;
        union piece values;
        if (transfer->direction == READ) {
            TRY(read_piece(&piece, &values));
            memcpy(callers, &values, (size_t)(piece.count * width));
        } else {
            memcpy(&values, callers, (size_t)(piece.count * width));
            TRY(write_piece(&piece, &values));
        }
    }
    return OPTIM_OK;
}

optim_status copy_ema(const struct device *device, const struct device_tensor *tensor,
                      bool to_weights) {
    const struct transfer whole = {
        device, tensor, READ, MASTER, 0, tensor->count, tensor->buffers.of[EMA]};
    if (!is_host(device) && (to_weights || tensor->layout.weights != dtype_of(&whole)))
        return device->backend->copy_ema(device, tensor, to_weights);
    if (!to_weights)
        return transfer_values(&whole);
    struct device_tensor without_master = *tensor;
    without_master.layout.master = OPTIM_MASTER_NONE;
    for (int64_t done = 0; done < tensor->count; done += PIECE_ELEMENTS) {
        struct transfer piece = piece_at(&whole, done);
        union piece values;
        TRY(read_piece(&piece, &values));
        piece.tensor = &without_master;
        TRY(move_piece(piece, WRITE, MASTER, &values));
    }
    return OPTIM_OK;
}
