/* A test for each instruction set, so that one which this CPU lacks shows as skipped. */
#ifndef SUPPORT_ISAS_H
#define SUPPORT_ISAS_H

#include "support/device.h"
#include "support/expect.h"

#define TEST_ISA(suite, name, isa, check)                                                          \
    Test(suite, name) {                                                                            \
        if (device_options().backend != OPTIM_BACKEND_CPU)                                         \
            cr_skip_test("instruction sets are the CPU's");                                        \
        if (!optim_isa_available(isa))                                                             \
            cr_skip_test("this CPU cannot run %s", optim_isa_name(isa));                           \
        check(isa);                                                                                \
    }

#define TEST_VECTOR_ISAS(suite, claim, check)                                                      \
    TEST_ISA(suite, claim##_with_avx2, OPTIM_ISA_AVX2, check)                                      \
    TEST_ISA(suite, claim##_with_avx512, OPTIM_ISA_AVX512, check)                                  \
    TEST_ISA(suite, claim##_with_neon, OPTIM_ISA_NEON, check)

#define TEST_EACH_ISA(suite, claim, check)                                                         \
    TEST_ISA(suite, claim##_with_portable_code, OPTIM_ISA_PORTABLE, check)                         \
    TEST_VECTOR_ISAS(suite, claim, check)

#endif
