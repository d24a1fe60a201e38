/* Debian's MinGW-w64 is patched to leave out aligned moves, so this writes them as others would. */
#include "support/expect.h"

#pragma GCC push_options
#pragma GCC target("avx")
#include "base/os/vector_moves.h"
#pragma GCC pop_options

#define EXPECT_COPY(move, vector, bytes)                                                           \
    do {                                                                                           \
        _Alignas(64) static const char from[128] = "one byte past an aligned address";             \
        _Alignas(64) static char to[128];                                                          \
        __asm__ volatile(move " (%0,%2,1), %%" vector "\n\t" move " %%" vector ", 1(%1)"           \
                         :                                                                         \
                         : "r"(from), "r"(to), "r"((size_t)1)                                      \
                         : "xmm0", "memory");                                                      \
        EXPECT(same_bytes(to + 1, from + 1, bytes));                                               \
    } while (0)

Test(windows_vectors, aligned_moves_take_any_address_with_avx2) {
    if (!optim_isa_available(OPTIM_ISA_AVX2))
        cr_skip_test("this CPU cannot run avx2");
    EXPECT_COPY("vmovaps", "ymm0", 32);
    EXPECT_COPY("vmovapd", "ymm0", 32);
    EXPECT_COPY("vmovdqa", "ymm0", 32);
}

Test(windows_vectors, aligned_moves_take_any_address_with_avx512) {
    if (!optim_isa_available(OPTIM_ISA_AVX512))
        cr_skip_test("this CPU cannot run avx512");
    EXPECT_COPY("vmovdqa32", "zmm0", 64);
    EXPECT_COPY("vmovdqa64", "zmm0", 64);
}
