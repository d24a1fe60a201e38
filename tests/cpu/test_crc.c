/* The checksum of checkpoints, against its definition. */
#include "checkpoint/crc32.c" // NOLINT(bugprone-suspicious-include): the library hides it

#include "support/random.h"
#include "support/tensors.h"

TEST(crc, is_that_of_zlib_at_any_length_and_address_and_in_parts) {
    enum { BYTES = 60000 };
    unsigned char *bytes = (unsigned char *)make_scratch(BYTES + 1) + 1;
    struct crc_tables tables;
    uint64_t seed = 1;
    uint32_t wanted = 0;
    make_crc_tables(&tables);
    EXPECT(extend_crc(&tables, 0, "123456789", 9) == 0xcbf43926);
    for (size_t count = 1; count <= BYTES; count++) {
        bytes[count - 1] = (unsigned char)random_below(&seed, 256);
        wanted = ~wanted ^ bytes[count - 1];
        for (int bit = 0; bit < 8; bit++)
            wanted = wanted >> 1 ^ (wanted & 1 ? 0xedb88320U : 0);
        wanted = ~wanted;
        if (count % 97 != 0 && count % (WORDS_AT_ONCE * sizeof(word)) != REACH * sizeof(word))
            continue;
        const uint32_t of_start = extend_crc(&tables, 0, bytes, count / 3);
        EXPECT(extend_crc(&tables, 0, bytes, count) == wanted);
        EXPECT(extend_crc(&tables, of_start, bytes + count / 3, count - count / 3) == wanted);
    }
}
