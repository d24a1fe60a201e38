#include "checkpoint/compose.h"

#include <string.h>

#include "base/check.h"
#include "checkpoint/settings.h"
#include "core/groups.h"
#include "core/step/options.h"

/* The header's checksum follows it. */
#define OPENING "{\"" METADATA_NAME "\":{\"" HEADER_CRC_KEY "\":\""

static void append_key(struct text *text, const char *head, const char *tail) {
    append(text, ",");
    append_string(text, head, tail);
    append(text, ":");
}

static void append_tensor_settings(const optim_optimizer *opt, struct text *text) {
    FOR_EACH_TENSOR (opt, slot) {
        const struct device_tensor *tensor = tensor_at(opt, slot);
        const struct host_tensor *host = host_tensor_at(opt, slot);
        struct digits digits;
        append_key(text, TENSOR_PREFIX, key_of(opt, slot, &digits));
        const struct tensor_settings settings = settings_of(tensor, host);
        append_settings(text, tensor_fields, &settings);
    }
}

static optim_status append_all_settings(const optim_optimizer *opt, struct text *text) {
    if (lr_multiplier_of(opt) != 1) {
        append_key(text, OPTIMIZER_KEY, "");
        append_settings(text, optimizer_fields,
                        &(struct optimizer_settings){lr_multiplier_of(opt)});
    }
    if (manages_loss_scale(opt)) {
        optim_loss_scaling scaling;
        TRY(get_loss_scaling(opt, &scaling));
        append_key(text, SCALING_KEY, "");
        append_settings(text, scaling_fields, &scaling);
    }
    for (int32_t group = 0; group < group_count_of(opt); group++) {
        struct digits digits;
        append_key(text, GROUP_PREFIX, in_decimal((uint64_t)group, &digits));
        append_settings(text, group_fields, config_of_group(opt, group));
    }
    append_tensor_settings(opt, text);
    return OPTIM_OK;
}

static void append_crc(const optim_optimizer *opt, struct saved_part *saved, struct text *text) {
    struct digits digits;
    append(text, ",\"" DATA_CRC_PREFIX);
    append_escaped(text, key_of(opt, saved->slot, &digits));
    append(text, suffix_of(saved->buffer));
    append(text, "\":\"");
    saved->crc_place = text->length;
    append_hex(text, 0, CRC_DIGITS);
    append(text, "\"");
}

/* Returns how many there are. Codes of half a byte count in bytes along the last, if it is even. */
static int32_t find_extents(const optim_optimizer *opt, const struct saved_part *saved,
                            int64_t extents[OPTIM_MAX_DIMS]) {
    const struct host_tensor *host = host_tensor_at(opt, saved->slot);
    const int64_t row_width = tensor_at(opt, saved->slot)->row_width;
    int32_t dims = saved->buffer != STEP;
    extents[0] = saved->part.count;
    /* A load must know a table's rows, or it could cut the same elements into others. */
    if (host->dims < 2 && row_width > 0 && is_elementwise(saved->buffer)) {
        extents[0] /= row_width;
        extents[dims++] = row_width;
    } else if (host->shape && is_elementwise(saved->buffer)) {
        dims = host->dims;
        memcpy(extents, host->shape, (size_t)dims * sizeof *extents);
    }
    if (!is_half_byte(saved->part.bits))
        return dims;
    if (dims > 0 && extents[dims - 1] % 2 == 0) {
        extents[dims - 1] /= 2;
        return dims;
    }
    extents[0] = part_bytes(saved->part);
    return 1;
}

static void append_entry(const optim_optimizer *opt, const struct saved_part *saved, int64_t begin,
                         struct text *text) {
    int64_t extents[OPTIM_MAX_DIMS];
    const int32_t dims = find_extents(opt, saved, extents);
    struct digits digits;
    append_key(text, key_of(opt, saved->slot, &digits), suffix_of(saved->buffer));
    append(text, "{\"dtype\":\"");
    append(text, dtype_name(saved->part.dtype));
    append(text, "\",\"shape\":[");
    for (int32_t d = 0; d < dims; d++) {
        append(text, d ? "," : "");
        append_decimal(text, (uint64_t)extents[d]);
    }
    append(text, "],\"data_offsets\":[");
    append_decimal(text, (uint64_t)begin);
    append(text, ",");
    append_decimal(text, (uint64_t)(begin + part_bytes(saved->part)));
    append(text, "]}");
}

/* Reading the header back finds names that collide, and gives its checksum as a load will. */
static optim_status read_back(struct contents *contents, int64_t data_bytes) {
    const struct text *text = &contents->text;
    TRY(heap_allocate(text->heap, ON_HOST, text->length + 1, &contents->copy));
    memcpy(contents->copy.memory, text->storage.memory, text->length);
    const optim_status status = parse_header(text->heap, contents->copy.memory, text->length,
                                             data_bytes, &contents->header);
    if (status != OPTIM_ERROR_BAD_FILE)
        return status;
    add_error_context("names collide");
    return OPTIM_ERROR_INVALID;
}

optim_status compose_header(struct contents *contents) {
    struct text *text = &contents->text;
    const optim_optimizer *opt = contents->opt;
    const optim_save_options *options = contents->options;
    append(text, OPENING);
    append_hex(text, 0, CRC_DIGITS);
    append(text, "\",\"" VERSION_KEY "\":\"");
    append_decimal(text, LATEST_VERSION);
    append(text, "\"");
    if (options->weights)
        append(text, ",\"" WEIGHTS_KEY "\":\"1\"");
    for (int64_t i = 0; i < options->metadata_count; i++) {
        append_key(text, options->metadata_keys[i], "");
        append_string(text, options->metadata_values[i], "");
    }
    TRY(append_all_settings(contents->opt, text));
    for (size_t i = 0; i < contents->part_count; i++)
        append_crc(opt, &contents->parts[i], text);
    append(text, "}");

    int64_t data_bytes = 0;
    for (size_t i = 0; i < contents->part_count; i++) {
        append_entry(opt, &contents->parts[i], data_bytes, text);
        data_bytes += part_bytes(contents->parts[i].part);
    }
    append(text, "}");
    while (text->status == OPTIM_OK && text->length % sizeof(double) != 0)
        append(text, " ");
    TRY(text->status);
    return read_back(contents, data_bytes);
}

/* Parsing leaves a string without escapes where it was, so each has one place in both texts. */
void fill_in_checksums(struct contents *contents) {
    char *text = contents->text.storage.memory, *copy = contents->copy.memory;
    for (size_t i = 0; i < contents->part_count; i++) {
        const struct saved_part *saved = &contents->parts[i];
        put_hex(text + saved->crc_place, saved->crc, CRC_DIGITS);
        memcpy(copy + saved->crc_place, text + saved->crc_place, CRC_DIGITS);
    }
    put_hex(text + strlen(OPENING), header_crc(&contents->tables, &contents->header), CRC_DIGITS);
}

void release_composed(struct contents *contents) {
    struct heap *heap = contents->text.heap;
    release_header(heap, &contents->header);
    heap_release(heap, ON_HOST, &contents->copy);
    heap_release(heap, ON_HOST, &contents->text.storage);
}
