#include "checkpoint/restore.h"

#include <string.h>

#include "base/error.h"
#include "checkpoint/decode.h"
#include "core/state/access.h"
#include "core/state/ema_values.h"
#include "core/state/formats.h"
#include "core/state/transfer.h"
#include "fused/factors.h"

struct restorer {
    const optim_optimizer *opt;
    const struct source *source;
    const struct device_tensor *tensor;
    const struct entry *const *entries;
    char *chunk;
    int32_t slot;
    const struct match *match;
};

/* Reads elements of a part, counted from the first that this rank keeps. */
static optim_status read_elements(const struct restorer *restorer, int buffer, int64_t first,
                                  int64_t count, void *bytes) {
    const struct entry *entry = restorer->entries[buffer];
    const int width = dtype_width(entry->dtype);
    first +=
        shard_of_part(restorer->opt, restorer->slot, buffer, ranks_of(restorer->opt)->rank).first;
    return read_entry(restorer->source, entry, first * width, bytes, (size_t)(count * width));
}

/* The entry's bytes as they are, or zeros without one. */
static optim_status copy_part(const struct restorer *restorer, int buffer,
                              const struct entry *entry) {
    const struct part part = part_of(restorer->tensor, buffer);
    const int64_t total = part_bytes(part), width = dtype_width(part.dtype);
    for (int64_t done = 0; done < total; done += IO_BYTES) {
        const size_t bytes = next_io_bytes(done, total);
        if (entry)
            TRY(read_elements(restorer, buffer, done / width, (int64_t)bytes / width,
                              restorer->chunk));
        else
            memset(restorer->chunk, 0, bytes);
        TRY(write_stored(device_of(restorer->opt), restorer->tensor, part.memory + done,
                         restorer->chunk, bytes));
    }
    return OPTIM_OK;
}

static double factor_in_file(const struct restorer *restorer, int buffer) {
    const bool has_one = buffer == MOMENT1 || buffer == MOMENT2;
    return has_one ? factor_from(restorer->match->factors[buffer - MOMENT1]) : 1;
}

/* Before version 3, an average of +0 was one that had started. */
static bool has_true_zeros(const struct restorer *restorer) {
    return restorer->source->is_ours && restorer->source->version < THIRD_VERSION;
}

static bool needs_conversion(const struct restorer *restorer, int buffer) {
    const struct entry *entry = restorer->entries[buffer];
    const bool loses_factor = factor_in_file(restorer, buffer) != 1 && !restorer->tensor->factors;
    if (entry && buffer == EMA && has_true_zeros(restorer))
        return true;
    if (entry && buffer == MASTER)
        return restorer->match->master != restorer->tensor->layout.master;
    return entry && (loses_factor || entry->dtype != part_of(restorer->tensor, buffer).dtype);
}

/* Into a moment, or with MASTER into the weights and their master. */
static optim_status write_decoded(const struct restorer *restorer, struct encoded *encoded,
                                  int64_t first) {
    const struct device_tensor *tensor = restorer->tensor;
    union values values;
    decode_values(encoded, working_dtype(tensor->layout), &values);
    const struct transfer transfer = {device_of(restorer->opt), tensor, WRITE,
                                      encoded->buffer,          first,  encoded->count,
                                      (char *)&values};
    return encoded->buffer == EMA && has_true_zeros(restorer) ? transfer_ema(&transfer)
                                                              : transfer_values(&transfer);
}

static optim_status convert_moment(const struct restorer *restorer, int moment) {
    const struct entry *entry = restorer->entries[moment];
    struct encoded encoded = {
        .buffer = moment, .dtype = entry->dtype, .factor = factor_in_file(restorer, moment)};
    for (int64_t first = 0; first < restorer->tensor->count; first += DECODED_ELEMENTS) {
        encoded.count = lesser(restorer->tensor->count - first, DECODED_ELEMENTS);
        TRY(read_elements(restorer, moment, first, encoded.count, &encoded.stored));
        if (entry->dtype == DTYPE_U8)
            TRY(read_elements(restorer, bases_of(moment), first / BLOCK_ELEMENTS,
                              divide_up(encoded.count, BLOCK_ELEMENTS), encoded.companion));
        TRY(write_decoded(restorer, &encoded, first));
    }
    return OPTIM_OK;
}

static optim_status restore_kind(const struct restorer *restorer, const struct state_kind *kind) {
    const int buffer = kind->buffer;
    if (!restorer->entries[buffer])
        return start_state(device_of(restorer->opt), restorer->tensor, kind);
    if (needs_conversion(restorer, buffer))
        return convert_moment(restorer, buffer);
    if (format_in(restorer->tensor, kind) == OPTIM_FORMAT_8BIT)
        TRY(copy_part(restorer, bases_of(buffer), restorer->entries[bases_of(buffer)]));
    return copy_part(restorer, buffer, restorer->entries[buffer]);
}

static bool is_all_zero(const void *memory, int64_t bytes) {
    const char *first = memory;
    return *first == 0 && memcmp(first, first + 1, (size_t)bytes - 1) == 0;
}

/* Joins the file's master, if any, with these weights, or with NULL with the tensor's own. */
static optim_status convert_weights(const struct restorer *restorer, const struct entry *weights) {
    const struct part own = part_of(restorer->tensor, WEIGHTS);
    const struct entry *master = restorer->entries[MASTER];
    struct encoded encoded = {.buffer = MASTER,
                              .dtype = weights ? weights->dtype : own.dtype,
                              .master = restorer->match->master};
    const int width = dtype_width(encoded.dtype);
    for (int64_t first = 0; first < own.count; first += DECODED_ELEMENTS) {
        encoded.count = lesser(own.count - first, DECODED_ELEMENTS);
        if (master)
            TRY(read_elements(restorer, MASTER, first, encoded.count, encoded.companion));
        /* Zeros mean the same in every format, and keep a lazy table's pages untouched. */
        if (!weights && master &&
            is_all_zero(encoded.companion, encoded.count * dtype_width(master->dtype)))
            continue;
        TRY(weights ? read_elements(restorer, WEIGHTS, first, encoded.count, &encoded.stored)
                    : device_copy(device_of(restorer->opt), &encoded.stored,
                                  own.memory + first * width, (size_t)(encoded.count * width)));
        TRY(write_decoded(restorer, &encoded, first));
    }
    return OPTIM_OK;
}

static optim_status restore_weights(const struct restorer *restorer) {
    const struct entry *weights = restorer->entries[WEIGHTS];
    if (needs_conversion(restorer, WEIGHTS))
        return convert_weights(restorer, weights);
    if (weights)
        TRY(copy_part(restorer, WEIGHTS, weights));
    if (!needs_conversion(restorer, MASTER))
        return copy_part(restorer, MASTER, restorer->entries[MASTER]);
    TRY(copy_part(restorer, MASTER, NULL));
    return convert_weights(restorer, NULL);
}

/* The file's rows may be behind, and this tensor has no stamps to tell that by. */
static optim_status settle_ema(const struct restorer *restorer) {
    const struct entry *stamps = restorer->entries[EMA_STAMPS];
    const int64_t shard_first = host_tensor_at(restorer->opt, restorer->slot)->global.shard_first;
    struct ema_lag lag = {.row_width = restorer->match->count / stamps->count};
    struct transfer piece = {.device = device_of(restorer->opt), .tensor = restorer->tensor};
    TRY(read_entry(restorer->source, restorer->entries[EMA_CLOCK], 0, &lag.clock, sizeof(double)));
    for (; piece.first < restorer->tensor->count; piece.first += PIECE_ELEMENTS) {
        const int64_t row = (shard_first + piece.first) / lag.row_width;
        piece.count = lesser(restorer->tensor->count - piece.first, PIECE_ELEMENTS);
        lag.column = (shard_first + piece.first) % lag.row_width;
        TRY(read_entry(restorer->source, stamps, row * (int64_t)sizeof(double), lag.stamps,
                       (size_t)rows_in_piece(&lag, piece.count) * sizeof(double)));
        TRY(settle_ema_piece(&piece, &lag));
    }
    return OPTIM_OK;
}

static optim_status restore_state(const struct restorer *restorer) {
    const struct device_tensor *tensor = restorer->tensor;
    const struct match *match = restorer->match;
    if (tensor->factors)
        TRY(device_copy(device_of(restorer->opt), tensor->factors, match->factors,
                        sizeof match->factors));
    FOR_EACH_STATE (kind)
        if (kind->buffer != MASTER && has_kind(tensor, kind))
            TRY(restore_kind(restorer, kind));
    if (restorer->entries[EMA_STAMPS] && !has_stamps(tensor))
        TRY(settle_ema(restorer));
    return set_step_count(restorer->opt, restorer->slot, match->step);
}

/* For a tensor that has grown, before the file's rows are written over it. */
static optim_status start_all_state(const optim_optimizer *opt,
                                    const struct device_tensor *tensor) {
    FOR_EACH_STATE (kind)
        if (has_kind(tensor, kind))
            TRY(start_state(device_of(opt), tensor, kind));
    return OPTIM_OK;
}

optim_status restore_tensor(const struct loader *loader, int32_t slot, const struct match *match) {
    const optim_optimizer *opt = loader->opt;
    const struct device_tensor *tensor = tensor_at(opt, slot);
    const int64_t in_file = match->count - host_tensor_at(opt, slot)->global.shard_first;
    struct device_tensor target = *tensor;
    const struct restorer restorer = {
        opt, &loader->source, &target, match->entries, loader->chunk.memory, slot, match};
    target.count = in_file < 0 ? 0 : lesser(in_file, tensor->count);
    if (!has_state(tensor)) {
        target.layout =
            uniform_layout(tensor->layout.weights, OPTIM_MASTER_NONE, OPTIM_FORMAT_NONE, false);
        return restore_weights(&restorer);
    }
    if (loader->options->weights_only) {
        TRY(restore_weights(&restorer));
        return has_ema(tensor) ? start_state(device_of(opt), tensor, kind_in(EMA)) : OPTIM_OK;
    }
    if (target.count < tensor->count)
        TRY(start_all_state(opt, tensor));
    TRY(restore_weights(&restorer));
    return restore_state(&restorer);
}
