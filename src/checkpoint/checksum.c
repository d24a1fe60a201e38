#include "checkpoint/checksum.h"

#include <string.h>

#include "base/error.h"
#include "base/version.h"
#include "checkpoint/json.h"

bool is_our_key(const char *key) {
    return strncmp(key, OUR_PREFIX, strlen(OUR_PREFIX)) == 0;
}

bool is_our_file(const struct header *header) {
    for (size_t i = 0; i < header->metadata_count; i++)
        if (is_our_key(header->metadata[i].key))
            return true;
    return false;
}

static uint32_t with_pair(const struct crc_tables *tables, uint32_t crc, const char *first,
                          const char *second) {
    crc = extend_crc(tables, crc, first, strlen(first) + 1);
    return extend_crc(tables, crc, second, strlen(second) + 1);
}

uint32_t header_crc(const struct crc_tables *tables, const struct header *header) {
    uint32_t crc = 0;
    for (size_t i = 0; i < header->metadata_count; i++)
        if (strcmp(header->metadata[i].key, HEADER_CRC_KEY) != 0)
            crc = with_pair(tables, crc, header->metadata[i].key, header->metadata[i].value);
    for (size_t i = 0; i < header->entry_count; i++) {
        const struct entry *entry = &header->entries[i];
        crc = with_pair(tables, crc, entry->name, entry->dtype_name);
        for (int32_t d = 0; d < entry->dims && d < OPTIM_MAX_DIMS; d++)
            crc = extend_crc(tables, crc, &entry->shape[d], sizeof entry->shape[d]);
    }
    return crc;
}

static bool states_crc(const char *value, uint32_t crc) {
    uint64_t stated;
    return value && scan_hex(&value, CRC_DIGITS, &stated) && !*value && stated == crc;
}

optim_status check_header_checksum(const struct crc_tables *tables, const struct header *header,
                                   uint64_t *version) {
    const char *value = find_metadata(header, VERSION_KEY, "");
    if (!value || !scan_decimal(&value, version) || *value || *version == 0)
        return FAIL(OPTIM_ERROR_BAD_FILE, "the header is damaged: it has no valid " VERSION_KEY);
    if (*version > LATEST_VERSION)
        return FAIL(OPTIM_ERROR_UNSUPPORTED,
                    "the file has format version %" PRIu64
                    ", which is newer than the %d of liboptim %s",
                    *version, LATEST_VERSION, LIBRARY_VERSION);
    if (!states_crc(find_metadata(header, HEADER_CRC_KEY, ""), header_crc(tables, header)))
        return FAIL(OPTIM_ERROR_BAD_FILE, "the header is damaged: its checksum does not match");
    return OPTIM_OK;
}

optim_status check_data_checksum(const struct entry *entry, const char *stated, uint32_t crc) {
    if (states_crc(stated, crc))
        return OPTIM_OK;
    return FAIL(OPTIM_ERROR_BAD_FILE, "the data of %s is damaged: its checksum does not match",
                quote(entry->name).text);
}
