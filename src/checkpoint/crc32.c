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

uint32_t extend_crc(const struct crc_tables *tables, uint32_t crc, const void *bytes,
                    size_t count) {
    const unsigned char *next = bytes;
    crc = ~crc;
    for (; count >= 8; count -= 8, next += 8) {
        uint64_t word;
        memcpy(&word, next, sizeof word);
        word ^= crc;
        crc = 0;
#pragma GCC unroll 8
        for (int k = 0; k < 8; k++)
            crc ^= tables->of[7 - k][word >> 8 * k & 0xff];
    }
    for (; count > 0; count--, next++)
        crc = crc >> 8 ^ tables->of[0][(crc ^ *next) & 0xff];
    return ~crc;
}
