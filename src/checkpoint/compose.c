#include "checkpoint/compose.h"

#include <stdio.h>
#include <string.h>

#include "base/check.h"
#include "checkpoint/settings.h"
#include "core/groups.h"
#include "core/step/options.h"

/* The header's checksum comes first, so that it can be filled in last. */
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
        append_key(text, GROUP_PREFIX, in_decimal(group, &digits));
        append_settings(text, group_fields, config_of_group(opt, group));
    }
    append_tensor_settings(opt, text);
    return OPTIM_OK;
}

static void append_crc(const optim_optimizer *opt, const struct saved_part *saved,
                       struct text *text) {
    struct digits digits;
    append(text, ",\"" DATA_CRC_PREFIX);
    append_escaped(text, key_of(opt, saved->slot, &digits));
    append(text, "%s\":\"" CRC_FORMAT "\"", suffix_of(saved->buffer), saved->crc);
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
    append(text, "{\"dtype\":\"%s\",\"shape\":[", dtype_name(saved->part.dtype));
    for (int32_t d = 0; d < dims; d++)
        append(text, "%s%" PRId64, d ? "," : "", extents[d]);
    append(text, "],\"data_offsets\":[%" PRId64 ",%" PRId64 "]}", begin,
           begin + part_bytes(saved->part));
}

/* Reading the header back finds names that collide, and gives the checksum as a load will. */
static optim_status fill_in_checksum(const struct contents *contents, int64_t data_bytes,
                                     struct text *text) {
    struct header header = {0};
    struct allocation copy;
    TRY(heap_allocate(text->heap, ON_HOST, text->length + 1, &copy));
    memcpy(copy.memory, text->storage.memory, text->length);
    optim_status status = parse_header(text->heap, copy.memory, text->length, data_bytes, &header);
    if (status == OPTIM_OK) {
        char crc[CRC_DIGITS + 1];
        (void)snprintf(crc, sizeof crc, CRC_FORMAT, header_crc(&contents->tables, &header));
        memcpy((char *)text->storage.memory + strlen(OPENING), crc, CRC_DIGITS);
    }
    release_header(text->heap, &header);
    heap_release(text->heap, ON_HOST, &copy);
    if (status != OPTIM_ERROR_BAD_FILE)
        return status;
    add_error_context("names collide");
    return OPTIM_ERROR_INVALID;
}

optim_status compose_header(const struct contents *contents, struct text *text) {
    const optim_optimizer *opt = contents->opt;
    const optim_save_options *options = contents->options;
    append(text, OPENING CRC_FORMAT "\",\"" VERSION_KEY "\":\"%d\"", 0U, LATEST_VERSION);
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
    append(text, "%*s", (int)(round_up(text->length, sizeof(double)) - text->length), "");
    TRY(text->status);
    return fill_in_checksum(contents, data_bytes, text);
}
