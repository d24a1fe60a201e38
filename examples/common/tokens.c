#include "tokens.h"

#include "check.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <zlib.h>

enum { PIECE = 8192 };

token_set tokens_in_file(file_view file, token_format format, int64_t offset) {
    return (token_set){file,           format, offset, (file.size - offset) / format.width,
                       MAX_VOCABULARY, 0};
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
