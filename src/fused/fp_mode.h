/* The floating-point mode of a thread. Both modes here round to nearest and trap on nothing,
 * whatever the caller has set. */
#ifndef FUSED_FP_MODE_H
#define FUSED_FP_MODE_H

#include "fused/shared.h"

/* A test build defines SOFTWARE_FLUSH, to run the code of other CPUs on this one. */
#if defined(__x86_64__) && !defined(SOFTWARE_FLUSH)

#include <xmmintrin.h>

#define CPU_FLUSH FLUSH_AFTER_ROUNDING
typedef unsigned fp_mode;

static inline fp_mode fp_mode_save(void) {
    return _mm_getcsr();
}

static inline void fp_mode_restore(const fp_mode *mode) {
    _mm_setcsr(*mode);
}

static inline void fp_mode_set(bool flush) {
    const unsigned all_masked = 0x1f80;
    const unsigned flush_results_and_operands = 0x8040;
    _mm_setcsr(all_masked | (flush ? flush_results_and_operands : 0));
}

#elif defined(__aarch64__) && !defined(SOFTWARE_FLUSH)

#define CPU_FLUSH FLUSH_BEFORE_ROUNDING
typedef struct {
    uint64_t control, status;
} fp_mode;

static inline fp_mode fp_mode_save(void) {
    fp_mode mode;
    __asm__ volatile("mrs %0, fpcr\n\tmrs %1, fpsr" : "=r"(mode.control), "=r"(mode.status));
    return mode;
}

static inline void fp_mode_restore(const fp_mode *mode) {
    __asm__ volatile("msr fpcr, %0\n\tmsr fpsr, %1" ::"r"(mode->control), "r"(mode->status)
                     : "memory");
}

static inline void fp_mode_set(bool flush) {
    const uint64_t flush_to_zero = 1U << 24;
    __asm__ volatile("msr fpcr, %0" ::"r"(flush ? flush_to_zero : 0) : "memory");
}

#else

#include <fenv.h>

#define CPU_FLUSH NO_FLUSH
typedef fenv_t fp_mode;

static inline fp_mode fp_mode_save(void) {
    fp_mode mode;
    fegetenv(&mode);
    return mode;
}

static inline void fp_mode_restore(const fp_mode *mode) {
    fesetenv(mode);
}

static inline void fp_mode_set(bool flush) {
    (void)flush;
    fesetenv(FE_DFL_ENV);
}

#endif

/* Sets a mode, and returns the one to restore. */
static inline fp_mode fp_mode_enter(bool flush) {
    const fp_mode before = fp_mode_save();
    fp_mode_set(flush);
    return before;
}

#endif
