/* GCC for Windows aligns its stack to 16 bytes, yet moves wider temporaries with instructions that
 * fault unless they are aligned (GCC bug 54412). So the assembler is told to take the unaligned
 * forms, which are as fast. */
#ifndef BASE_OS_VECTOR_MOVES_H
#define BASE_OS_VECTOR_MOVES_H

#if defined(_WIN32) && defined(__AVX__) && !defined(__clang__)

#define ASSEMBLE_AS(aligned, unaligned)                                                            \
    __asm__(".macro " aligned " operands:vararg\n" unaligned " \\operands\n.endm")

ASSEMBLE_AS("vmovaps", "vmovups");
ASSEMBLE_AS("vmovapd", "vmovupd");
ASSEMBLE_AS("vmovdqa", "vmovdqu");
ASSEMBLE_AS("vmovdqa32", "vmovdqu32");
ASSEMBLE_AS("vmovdqa64", "vmovdqu64");

#endif

#endif
