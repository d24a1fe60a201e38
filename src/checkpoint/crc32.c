#include "checkpoint/crc32.h"

#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "checkpoints hold memory as it is");

#define POLYNOMIAL 0xedb88320U

/* Table k is for a byte with k more after it, so that eight look-ups do not wait for each other. */
void make_crc_tables(struct crc_tables *tables) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? POLYNOMIAL : 0);
        tables->of[0][byte] = crc;
    }
    for (int k = 1; k < 8; k++)
        for (int byte = 0; byte < 256; byte++)
            tables->of[k][byte] =
                tables->of[k - 1][byte] >> 8 ^ tables->of[0][tables->of[k - 1][byte] & 0xff];
}

static uint32_t by_tables(const struct crc_tables *tables, uint32_t crc, const unsigned char *next,
                          size_t count) {
    for (; count >= 8; count -= 8, next += 8) {
        uint64_t eight;
        memcpy(&eight, next, sizeof eight);
        eight ^= crc;
        crc = 0;
#pragma GCC unroll 8
        for (int k = 0; k < 8; k++)
            crc ^= tables->of[7 - k][eight >> 8 * k & 0xff];
    }
    for (; count > 0; count--, next++)
        crc = crc >> 8 ^ tables->of[0][(crc ^ *next) & 0xff];
    return crc;
}

/* The polynomial divides x^300 + x^155 + x^117 + x^89 + 1, and so too that with each power taken
 * 2^n times (Russell, "Chorba", 2024). So a word can be dropped if it is added to four later ones,
 * which needs only vectors that every CPU has. The tables get the last 300 words. */
typedef uint64_t word __attribute__((vector_size(16)));
enum { REACH = 300, WORDS_AT_ONCE = 1024, LEAST_FOLDED_BYTES = REACH * sizeof(word) * 3 / 2 };

/* Word i of `bytes`, plus what the earlier ones have added to it. */
static inline word with_earlier(const unsigned char *bytes, const word *sums, ptrdiff_t i) {
    word x;
    memcpy(&x, bytes + i * (ptrdiff_t)sizeof x, sizeof x);
    return x ^ sums[i - REACH] ^ sums[i - (REACH - 89)] ^ sums[i - (REACH - 117)] ^
           sums[i - (REACH - 155)];
}

/* For over REACH words. */
static uint32_t by_folding(const struct crc_tables *tables, uint32_t crc, const unsigned char *next,
                           size_t words) {
    word window[REACH + WORDS_AT_ONCE], *const sums = window + REACH;
    memset(window, 0, REACH * sizeof(word));
    window[0][0] = crc;
    for (size_t left = words - REACH, count; left > 0; left -= count) {
        count = left < WORDS_AT_ONCE ? left : WORDS_AT_ONCE;
#pragma GCC unroll 4
        for (ptrdiff_t i = 0; i < (ptrdiff_t)count; i++)
            sums[i] = with_earlier(next, sums, i);
        memmove(window, window + count, REACH * sizeof(word));
        next += count * sizeof(word);
    }
    word *const last = sums + REACH;
    memset(sums, 0, REACH * sizeof(word));
    for (ptrdiff_t i = 0; i < REACH; i++)
        last[i] = with_earlier(next, sums, i);
    return by_tables(tables, 0, (const unsigned char *)last, REACH * sizeof(word));
}

uint32_t extend_crc(const struct crc_tables *tables, uint32_t crc, const void *bytes,
                    size_t count) {
    const size_t folded = count < LEAST_FOLDED_BYTES ? 0 : count - count % sizeof(word);
    crc = folded ? by_folding(tables, ~crc, bytes, folded / sizeof(word)) : ~crc;
    return ~by_tables(tables, crc, (const unsigned char *)bytes + folded, count - folded);
}
