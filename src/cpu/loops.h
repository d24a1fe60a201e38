/* The inner loops. loops.c is compiled once for each instruction set and precision. */
#ifndef CPU_LOOPS_H
#define CPU_LOOPS_H

#include "fused/coefficients.h"
#include "fused/table.h"

/* Consecutive elements of one tensor. */
struct run {
    struct buffers buffers;
    struct buffers next; /* what the thread will update afterwards; only prefetched */
    int64_t count;
    struct layout layout;
};

/* All of them expect fp_mode_set(true). */
struct loops {
    void (*update)(const struct run *run, const struct coefficients *coefficients);
};

#endif
