#include "checkpoint/restore.h"

#include <string.h>

#include "backend.h"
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
    const bool has_halves = is_half_byte(format_bits(restorer->match->formats[buffer]));
    const int bits = has_halves ? 4 : 8 * dtype_width(entry->dtype);
    first +=
        shard_of_part(restorer->opt, restorer->slot, buffer, ranks_of(restorer->opt)->rank).first;
    return read_entry(restorer->source, entry, offset_of_code(bits, first), bytes,
                      (size_t)bytes_of_codes(bits, count));
}

/* Fills a buffer with the bytes that the file has for `source`, or with zeros if it has none. */
static optim_status copy_part(const struct restorer *restorer, int buffer, int source) {
    const struct part part = part_of(restorer->tensor, buffer);
    const bool is_in_file = source != ZEROS && restorer->entries[source];
    /* A lazy table's zeros must not be written, so they pass through the chunk. */
    const bool is_direct =
        is_in_file && is_host(device_of(restorer->opt)) && !is_lazy(restorer->tensor);
    const int64_t at_once = part.bits ? 8L * IO_BYTES / part.bits : 1;
    for (int64_t first = 0; first < part.count; first += at_once) {
        const int64_t count = lesser(part.count - first, at_once);
        const size_t bytes = (size_t)bytes_of_codes(part.bits, count);
        char *stored = part.memory + offset_of_code(part.bits, first);
        if (is_in_file)
            TRY(read_elements(restorer, source, first, count,
                              is_direct ? stored : restorer->chunk));
        else
            memset(restorer->chunk, 0, bytes);
        if (!is_direct)
            TRY(write_stored(device_of(restorer->opt), restorer->tensor, stored, restorer->chunk,
                             bytes));
    }
    return OPTIM_OK;
}

static double factor_in_file(const struct restorer *restorer, int buffer) {
    const struct match *match = restorer->match;
    const bool has_one =
        buffer <= MOMENT2 && is_one_of(match->formats[buffer], FORMATS_WITH_FACTORS);
    return has_one ? factor_from(match->factors[buffer - MOMENT1]) : 1;
}

/* Before version 3, an average of +0 was one that had started. */
static bool has_true_zeros(const struct restorer *restorer) {
    return restorer->source->is_ours && restorer->source->version < THIRD_VERSION;
}

static bool needs_conversion(const struct restorer *restorer, int buffer) {
    const struct device_tensor *tensor = restorer->tensor;
    const struct match *match = restorer->match;
    if (!restorer->entries[buffer])
        return false;
    if (restorer->entries[buffer]->dtype != part_of(tensor, buffer).dtype)
        return true;
    if (buffer == MASTER)
        return match->formats[MASTER] != format_of(tensor->layout, MASTER);
    if (buffer < MOMENT1 || buffer > MOMENT2_MAX)
        return buffer == EMA && has_true_zeros(restorer);
    const int last = last_coded_with(tensor->layout, buffer);
    bool differs = last != last_coded_with(saved_layout(match), buffer);
    for (int b = buffer; b <= last; b++)
        differs = differs || match->formats[b] != format_of(tensor->layout, b) ||
                  (factor_in_file(restorer, b) != 1 && !factor_address(tensor, b));
    return differs;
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

/* Reads a moment of the file by its format's own load, as f32. */
static optim_status read_coded(const struct restorer *restorer, int moment, int64_t first,
                               struct encoded *encoded) {
    _Static_assert(sizeof(struct staged) <= IO_BYTES, "the chunk serves as scratch");
    struct staged *staged = (struct staged *)(void *)restorer->chunk;
    struct layout saved = saved_layout(restorer->match);
    if (moment != MOMENT1)
        saved.moment1 = OPTIM_FORMAT_NONE;
    stage_for(saved, moment, staged);
    for (int b = FIRST_STATE; b < BUFFER_KINDS; b++) {
        const int64_t unit = holds_bases(b) ? BLOCK_ELEMENTS : 1;
        if (staged->at.of[b])
            TRY(read_elements(restorer, b, first / unit, divide_up(encoded->count, unit),
                              staged->at.of[b]));
    }
    decode_state(&staged->at, moment, encoded->count, saved, encoded->stored.floats);
    scale_values(encoded->stored.floats, encoded->count, 1, factor_in_file(restorer, moment));
    return OPTIM_OK;
}

static optim_status convert_moment(const struct restorer *restorer, int buffer, int source) {
    const int format = restorer->match->formats[source];
    const bool is_coded = format != OPTIM_FORMAT_FULL && format != OPTIM_FORMAT_BF16;
    struct encoded encoded = {.buffer = buffer,
                              .dtype = is_coded ? OPTIM_F32 : restorer->entries[source]->dtype};
    for (int64_t first = 0; first < restorer->tensor->count; first += DECODED_ELEMENTS) {
        encoded.count = lesser(restorer->tensor->count - first, DECODED_ELEMENTS);
        TRY(is_coded ? read_coded(restorer, source, first, &encoded)
                     : read_elements(restorer, source, first, encoded.count, &encoded.stored));
        TRY(write_decoded(restorer, &encoded, first));
    }
    return OPTIM_OK;
}

/* A kind that the file lacks starts from the file's entry of another, or else from zeros. */
static optim_status restore_kind(const struct restorer *restorer, const struct state_kind *kind) {
    const int buffer = kind->buffer, source = restorer->entries[buffer] ? buffer : kind->starts_as;
    if (source == ZEROS)
        return start_state(device_of(restorer->opt), restorer->tensor, kind);
    if (needs_conversion(restorer, source)) {
        /* The old v would hold up a maximum that it is coded with. */
        if (buffer == MOMENT2_MAX && is_coded_with_next(restorer->tensor->layout, MOMENT2)) {
            TRY(copy_part(restorer, MOMENT2, ZEROS));
            TRY(copy_part(restorer, MOMENT2_BASES, ZEROS));
        }
        return convert_moment(restorer, buffer, source);
    }
    if (ends_with_bases(kind, format_in(restorer->tensor, kind)))
        TRY(copy_part(restorer, bases_of(buffer), bases_of(buffer)));
    return copy_part(restorer, buffer, source);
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
                              .master =
                                  master ? restorer->match->formats[MASTER] - FIRST_MASTER : 0};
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
        TRY(copy_part(restorer, WEIGHTS, WEIGHTS));
    if (!needs_conversion(restorer, MASTER))
        return copy_part(restorer, MASTER, MASTER);
    TRY(copy_part(restorer, MASTER, ZEROS));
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
    FOR_EACH_STATE_BACKWARDS (kind)
        if (kind->buffer != MASTER && is_saved(kind->buffer) && has_kind(tensor, kind))
            TRY(restore_kind(restorer, kind));
    if (restorer->entries[EMA_STAMPS] && !has_stamps(tensor))
        TRY(settle_ema(restorer));
    return set_step_count(restorer->opt, restorer->slot, match->step);
}

/* For a tensor that has grown, before the file's rows are written over it. */
static optim_status start_all_state(const optim_optimizer *opt,
                                    const struct device_tensor *tensor) {
    FOR_EACH_STATE (kind)
        if (is_saved(kind->buffer) && has_kind(tensor, kind))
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
