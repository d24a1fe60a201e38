/* Megatron's token sets: PREFIX.bin has the ids, and PREFIX.idx their type and their sequences.
 * An index is little-endian and has no padding:
 *
 *     "MMIDIDX\0\0", u64 version, u8 dtype, u64 sequences, u64 document marks
 *     i32 length of each sequence, in tokens
 *     i64 pointer to each sequence, in bytes
 *     i64 for each document mark       (not used here)
 *     i8 mode of each sequence         (only in multimodal sets; not used here)
 */
#include "check.h"
#include "tokens.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

enum { VERSION_AT = 9, DTYPE_AT = 17, SEQUENCES_AT = 18, MARKS_AT = 26, HEADER_SIZE = 34 };
enum { LENGTH_SIZE = 4, POINTER_SIZE = 8, MARK_SIZE = 8, PIECE = 4096 };

static const char MAGIC[VERSION_AT] = "MMIDIDX\0";

typedef struct index_header {
    token_format format;
    int64_t sequences;
} index_header;

static size_t prefix_length(const char *path) {
    const char *dot = strrchr(path, '.');
    bool has_suffix = dot && (strcmp(dot, ".bin") == 0 || strcmp(dot, ".idx") == 0);
    return has_suffix ? (size_t)(dot - path) : strlen(path);
}

static const char *member_path(const char *path, const char *suffix, char member[PATH_MAX]) {
    if (snprintf(member, PATH_MAX, "%.*s%s", (int)prefix_length(path), path, suffix) >= PATH_MAX)
        fail("the path is too long: %s", path);
    return member;
}

static bool is_file(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

bool megatron_names_set(const char *path) {
    char member[PATH_MAX];
    if (prefix_length(path) < strlen(path))
        return true;
    return !is_file(path) && (is_file(member_path(path, ".idx", member)) ||
                              is_file(member_path(path, ".bin", member)));
}

static token_format format_of(const file_view *index, int dtype) {
    switch (dtype) {
    case 1:
        return (token_format){"uint8", 1, false};
    case 2:
        return (token_format){"int8", 1, true};
    case 3:
        return (token_format){"int16", 2, true};
    case 4:
        return (token_format){"int32", 4, true};
    case 5:
        return (token_format){"int64", 8, true};
    case 6:
    case 7:
        fail("%s: dtype %d is floating-point, but token ids are integers", index->path, dtype);
    case 8:
        return (token_format){"uint16", 2, false};
    default:
        fail("%s: dtype %d is unknown", index->path, dtype);
    }
}

static void check_index_size(const file_view *index, uint64_t sequences, uint64_t marks) {
    uint64_t size = (uint64_t)index->size - HEADER_SIZE, entry = LENGTH_SIZE + POINTER_SIZE;
    /* By division, since damaged counts could overflow a product. */
    bool too_short = sequences > size / entry || marks > (size - sequences * entry) / MARK_SIZE;
    uint64_t modes = size - sequences * entry - marks * MARK_SIZE;
    if (too_short || (modes != 0 && modes != sequences))
        fail("%s is %s: its header promises %" PRIu64 " sequences and %" PRIu64
             " document marks, but %" PRIu64 " bytes follow",
             index->path, too_short ? "truncated" : "too long", sequences, marks, size);
}

static index_header read_header(const file_view *index) {
    uint8_t bytes[HEADER_SIZE];
    int64_t size = index->size < HEADER_SIZE ? index->size : HEADER_SIZE;
    file_view_read(index, 0, size, bytes);
    if (size >= VERSION_AT && memcmp(bytes, MAGIC, sizeof MAGIC) != 0)
        fail("%s is not a Megatron index: it does not start with %s", index->path, MAGIC);
    if (size < HEADER_SIZE)
        fail("%s is truncated: it ends inside its header", index->path);

    uint64_t version = little_endian(bytes + VERSION_AT, 8);
    if (version != 1)
        fail("%s has version %" PRIu64 ", but only version 1 is known", index->path, version);
    token_format format = format_of(index, bytes[DTYPE_AT]);
    uint64_t sequences = little_endian(bytes + SEQUENCES_AT, 8);
    check_index_size(index, sequences, little_endian(bytes + MARKS_AT, 8));
    return (index_header){format, (int64_t)sequences};
}

/* Once the sequences are known to fill the .bin end to end, the index is needed no more. */
static void check_sequences(const file_view *index, index_header header, const file_view *ids) {
    uint8_t lengths[PIECE * LENGTH_SIZE], pointers[PIECE * POINTER_SIZE];
    int64_t pointers_at = HEADER_SIZE + header.sequences * LENGTH_SIZE, end = 0;
    for (int64_t first = 0; first < header.sequences; first += PIECE) {
        int64_t piece = header.sequences - first < PIECE ? header.sequences - first : PIECE;
        file_view_read(index, HEADER_SIZE + first * LENGTH_SIZE, piece * LENGTH_SIZE, lengths);
        file_view_read(index, pointers_at + first * POINTER_SIZE, piece * POINTER_SIZE, pointers);
        for (int64_t i = 0; i < piece; i++) {
            int64_t length = (int32_t)little_endian(lengths + i * LENGTH_SIZE, LENGTH_SIZE);
            int64_t pointer = (int64_t)little_endian(pointers + i * POINTER_SIZE, POINTER_SIZE);
            if (length < 0)
                fail("%s: sequence %" PRId64 " has length %" PRId64, index->path, first + i,
                     length);
            if (pointer != end)
                fail("%s: sequence %" PRId64 " points to byte %" PRId64
                     ", but the lengths before it end at byte %" PRId64,
                     index->path, first + i, pointer, end);
            end += length * header.format.width;
            if (end > ids->size)
                fail("%s is truncated: it has %" PRId64 " bytes, but %s has sequence %" PRId64
                     " end at byte %" PRId64,
                     ids->path, ids->size, index->path, first + i, end);
        }
    }
    if (end < ids->size)
        fail("%s is too long: it has %" PRId64 " bytes, but %s describes %" PRId64, ids->path,
             ids->size, index->path, end);
}

token_set megatron_open(const char *path) {
    char member[PATH_MAX];
    file_view index = file_view_open(member_path(path, ".idx", member));
    file_view ids = file_view_open(member_path(path, ".bin", member));
    index_header header = read_header(&index);
    check_sequences(&index, header, &ids);
    file_view_close(&index);
    return tokens_in_file(ids, header.format, 0);
}
