#include "tokens.h"

#include "check.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum { PIECE = 8192 };

token_set tokens_in_file(file_view file, token_format format, int64_t offset) {
    return (token_set){file,           format, offset, (file.size - offset) / format.width,
                       MAX_VOCABULARY, 0};
}

static bool starts_with(const uint8_t *bytes, const char *mark) {
    return memcmp(bytes, mark, strlen(mark)) == 0;
}

token_set text_open(const char *path) {
    file_view file = file_view_open(path);
    uint8_t start[512] = {0};
    size_t size = file.size < (int64_t)sizeof start ? (size_t)file.size : sizeof start;
    file_view_read(&file, 0, (int64_t)size, start);

    /* These would all train without complaint, to a loss that says nothing about the text. */
    if (starts_with(start, "\x1f\x8b"))
        fail("%s is gzipped; unpack it first", path);
    if (starts_with(start, "\xff\xfe") || starts_with(start, "\xfe\xff"))
        fail("%s is UTF-16 or UTF-32; convert it to UTF-8 first", path);
    if (memchr(start, 0, size))
        fail("%s has zero bytes, so it is not plain text; unpack it or convert it to UTF-8", path);

    const char *utf8_mark = "\xef\xbb\xbf";
    int64_t offset = starts_with(start, utf8_mark) ? (int64_t)strlen(utf8_mark) : 0;
    return tokens_in_file(file, (token_format){.name = "text", .width = 1}, offset);
}

void tokens_close(token_set *set) {
    file_view_close(&set->file);
}

static int64_t decode(token_format format, const uint8_t *bytes) {
    uint64_t sign_bit = (uint64_t)format.is_signed << (8 * format.width - 1);
    return (int64_t)((little_endian(bytes, format.width) ^ sign_bit) - sign_bit);
}

static int next_piece(int64_t left) {
    return left < PIECE ? (int)left : PIECE;
}

void tokens_read(const token_set *set, int64_t first, int count, int *ids) {
    uint8_t bytes[PIECE * sizeof(int64_t)];
    int64_t width = set->format.width;
    for (int done = 0, piece; done < count; done += piece) {
        piece = next_piece(count - done);
        file_view_read(&set->file, set->offset + (first + done) * width, piece * width, bytes);
        for (int i = 0; i < piece; i++) {
            int64_t id = decode(set->format, bytes + i * width);
            if (id < 0 || id >= set->vocabulary)
                fail("%s: token %" PRId64 " is %" PRId64 ", but must be from 0 to %d",
                     set->file.path, first + done + i, id, set->vocabulary - 1);
            ids[done + i] = (int)id;
        }
    }
}

void tokens_scan(token_set *set) {
    int ids[PIECE], largest = 0;
    for (int64_t first = 0; first < set->count; first += PIECE) {
        int piece = next_piece(set->count - first);
        tokens_read(set, first, piece, ids);
        set->crc = (uint32_t)crc32_z(set->crc, (const Bytef *)ids, (size_t)piece * sizeof *ids);
        for (int i = 0; i < piece; i++)
            largest = ids[i] > largest ? ids[i] : largest;
    }
    set->vocabulary = largest + 1;
}

double tokens_unigram_entropy(const token_set *set, int64_t first, int count) {
    int *ids = allocate(count, sizeof *ids), *uses = allocate(set->vocabulary, sizeof *uses);
    tokens_read(set, first, count, ids);
    for (int i = 0; i < count; i++)
        uses[ids[i]]++;
    double total = 0;
    for (int i = 0; i < count; i++)
        total += log((double)count / uses[ids[i]]);
    free(ids);
    free(uses);
    return total / count;
}
