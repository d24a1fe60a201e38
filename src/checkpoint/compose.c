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

static void append_entry(const optim_optimizer *opt, const struct saved_part *saved, int64_t begin,
                         struct text *text) {
    const struct host_tensor *host = host_tensor_at(opt, saved->slot);
    struct digits digits;
    append_key(text, key_of(opt, saved->slot, &digits), suffix_of(saved->buffer));
    append(text, "{\"dtype\":\"%s\",\"shape\":[", dtype_name(saved->part.dtype));
    const int64_t row_width = tensor_at(opt, saved->slot)->row_width;
    /* A load must know a table's rows, or it could cut the same elements into others. */
    if (host->dims < 2 && row_width > 0 && is_elementwise(saved->buffer))
        append(text, "%" PRId64 ",%" PRId64, saved->part.count / row_width, row_width);
    else if (host->shape && is_elementwise(saved->buffer))
        for (int32_t d = 0; d < host->dims; d++)
            append(text, "%s%" PRId64, d ? "," : "", host->shape[d]);
    else if (saved->buffer != STEP)
        append(text, "%" PRId64, saved->part.count);
    append(text, "],\"data_offsets\":[%" PRId64 ",%" PRId64 "]}", begin,
           begin + part_bytes(saved->part));
}

static bool needs_added_settings(const optim_optimizer *opt) {
    for (int32_t group = 0; group < group_count_of(opt); group++)
        if (has_added_settings(group_fields, config_of_group(opt, group)))
            return true;
    FOR_EACH_TENSOR (opt, slot) {
        const struct tensor_settings settings =
            settings_of(tensor_at(opt, slot), host_tensor_at(opt, slot));
        if (has_added_settings(tensor_fields, &settings))
            return true;
    }
    return lr_multiplier_of(opt) != 1;
}

/* The oldest that can hold them, so that earlier releases read whatever they can read rightly. They
 * would take an average that has not started for zeros. */
static int version_of(const struct contents *contents) {
    int version = needs_added_settings(contents->opt) ? SECOND_VERSION : FIRST_VERSION;
    for (size_t i = 0; i < contents->part_count; i++) {
        const int buffer = contents->parts[i].buffer;
        const int needed = buffer == EMA ? THIRD_VERSION : first_version_with(buffer);
        version = needed > version ? needed : version;
    }
    return version;
}

/* The weights of "a.master" would pass for the master of "a", even if "a" has none. */
static optim_status check_absent_parts(const struct contents *contents,
                                       const struct header *header) {
    const optim_optimizer *opt = contents->opt;
    const int version = version_of(contents);
    FOR_EACH_TENSOR (opt, slot) {
        struct digits digits;
        const char *key = key_of(opt, slot, &digits);
        for (int buffer = FIRST_STATE; buffer < ALL_BUFFER_KINDS; buffer++) {
            if (version < first_version_with(buffer))
                continue;
            const struct entry *entry = find_entry(header, key, suffix_of(buffer));
            if (entry && part_of(tensor_at(opt, slot), buffer).dtype == OTHER_DTYPE)
                return FAIL(OPTIM_ERROR_BAD_FILE, "%s would pass for state of %s",
                            quote(entry->name).text, quote(key).text);
        }
    }
    return OPTIM_OK;
}

/* Reading the header back finds names that collide, and gives the checksum as a load will. */
static optim_status fill_in_checksum(const struct contents *contents, int64_t data_bytes,
                                     struct text *text) {
    struct header header = {0};
    struct allocation copy;
    TRY(heap_allocate(text->heap, ON_HOST, text->length + 1, &copy));
    memcpy(copy.memory, text->storage.memory, text->length);
    optim_status status = parse_header(text->heap, copy.memory, text->length, data_bytes, &header);
    if (status == OPTIM_OK)
        status = check_absent_parts(contents, &header);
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
    append(text, OPENING CRC_FORMAT "\",\"" VERSION_KEY "\":\"%d\"", 0U, version_of(contents));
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
