#include "cpu/dispatch.h"

#include <stdlib.h>
#include <string.h>

#include "backend.h"
#include "base/error.h"

struct instruction_set {
    bool (*runs_here)(void); /* NULL when the set is not in this build */
    const struct loops *f32, *f64;
};

extern const struct loops loops_portable_32, loops_portable_64, loops_avx2_32, loops_avx2_64,
    loops_avx512_32, loops_avx512_64, loops_neon_32, loops_neon_64;

static bool always(void) {
    return true;
}

#if defined(__x86_64__) && !defined(PORTABLE_ONLY)

#include <cpuid.h>

/* The CPU must have the instructions, and the system must save their registers. */
static bool has_features(unsigned leaf7_features, unsigned saved_registers) {
    const unsigned leaf1_features = bit_OSXSAVE | bit_AVX | bit_F16C;
    unsigned a = 0, b = 0, c = 0, d = 0;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & leaf1_features) != leaf1_features)
        return false;
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || (b & leaf7_features) != leaf7_features)
        return false;
    __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    return (a & saved_registers) == saved_registers;
}

static bool has_avx2(void) {
    const unsigned xmm_ymm = 0x06;
    return has_features(bit_AVX2, xmm_ymm);
}

static bool has_avx512(void) {
    const unsigned xmm_ymm_masks_zmm = 0xe6;
    return has_features(bit_AVX2 | bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL,
                        xmm_ymm_masks_zmm);
}

#endif

static const char *const isa_names[] = {
    [OPTIM_ISA_AUTO] = "auto",     [OPTIM_ISA_PORTABLE] = "portable", [OPTIM_ISA_AVX2] = "avx2",
    [OPTIM_ISA_AVX512] = "avx512", [OPTIM_ISA_NEON] = "neon",
};

enum { ISA_COUNT = sizeof isa_names / sizeof *isa_names };

/* Among the sets that a CPU can run, the last is the fastest. */
static const struct instruction_set instruction_sets[ISA_COUNT] = {
    [OPTIM_ISA_AUTO] = {always, NULL, NULL},
    [OPTIM_ISA_PORTABLE] = {always, &loops_portable_32, &loops_portable_64},
#if defined(PORTABLE_ONLY)
#elif defined(__x86_64__)
    [OPTIM_ISA_AVX2] = {has_avx2, &loops_avx2_32, &loops_avx2_64},
    [OPTIM_ISA_AVX512] = {has_avx512, &loops_avx512_32, &loops_avx512_64},
#elif defined(__aarch64__)
    [OPTIM_ISA_NEON] = {always, &loops_neon_32, &loops_neon_64},
#endif
};

const char *name_of_isa(optim_isa isa) {
    return (unsigned)isa < ISA_COUNT ? isa_names[isa] : NULL;
}

bool can_run_isa(optim_isa isa) {
    return (unsigned)isa < ISA_COUNT && instruction_sets[isa].runs_here &&
           instruction_sets[isa].runs_here();
}

static optim_status isa_from_environment(optim_isa *isa) {
    const char *name = getenv("OPTIM_ISA"); // NOLINT(concurrency-mt-unsafe): only read
    if (!name || !*name)
        return OPTIM_OK;
    for (int i = 0; i < ISA_COUNT; i++) {
        if (strcmp(name, isa_names[i]) == 0) {
            *isa = (optim_isa)i;
            return OPTIM_OK;
        }
    }
    return FAIL(OPTIM_ERROR_INVALID,
                "OPTIM_ISA is \"%.40s\", but must be auto, portable, avx2, avx512 or neon", name);
}

optim_status choose_isa(optim_isa wanted, optim_isa *chosen) {
    if (!name_of_isa(wanted))
        return FAIL(OPTIM_ERROR_INVALID, "isa is %d, which is no optim_isa", (int)wanted);
    if (wanted == OPTIM_ISA_AUTO)
        TRY(isa_from_environment(&wanted));
    if (wanted == OPTIM_ISA_AUTO) {
        wanted = (optim_isa)(ISA_COUNT - 1);
        while (!can_run_isa(wanted))
            wanted--;
    } else if (!can_run_isa(wanted)) {
        return FAIL(OPTIM_ERROR_UNSUPPORTED, "isa %s cannot run on this CPU", isa_names[wanted]);
    }
    *chosen = wanted;
    return OPTIM_OK;
}

const struct loops *loops_for(optim_isa isa, struct layout layout) {
    return layout.weights == OPTIM_F64 ? instruction_sets[isa].f64 : instruction_sets[isa].f32;
}
