/* Instruction sets: the choice, the bits and the bounds. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/isas.h"
#include "support/scenario.h"

static optim_isa isa_chosen_for(optim_isa wanted) {
    optim_context_info info = {OPTIM_CONTEXT_INFO_INIT};
    optim_context *context =
        make_context((optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT, .isa = wanted});
    OK(optim_context_get_info(context, &info));
    optim_context_destroy(context);
    return info.isa;
}

Test(isa, the_best_is_the_default_and_any_can_be_forced) {
    optim_isa best = OPTIM_ISA_AUTO;
    optim_context *context = NULL;
    unsetenv("OPTIM_ISA");
    for (optim_isa isa = OPTIM_ISA_PORTABLE; optim_isa_name(isa); isa++) {
        const optim_context_options options = {OPTIM_CONTEXT_OPTIONS_INIT, .isa = isa};
        if (optim_isa_available(isa))
            EXPECT(isa_chosen_for(best = isa) == isa);
        else
            REFUSED(optim_context_create(&options, &context), OPTIM_ERROR_UNSUPPORTED,
                    optim_isa_name(isa));
    }
    EXPECT(best != OPTIM_ISA_AUTO && isa_chosen_for(OPTIM_ISA_AUTO) == best);
#ifdef __x86_64__
    EXPECT(optim_isa_available(OPTIM_ISA_AVX2) == !!__builtin_cpu_supports("avx2"));
    EXPECT(optim_isa_available(OPTIM_ISA_AVX512) == !!__builtin_cpu_supports("avx512bw"));
#endif

    setenv("OPTIM_ISA", "portable", 1);
    EXPECT(isa_chosen_for(OPTIM_ISA_AUTO) == OPTIM_ISA_PORTABLE && isa_chosen_for(best) == best);
    setenv("OPTIM_ISA", "sse9", 1);
    REFUSED(optim_context_create(NULL, &context), OPTIM_ERROR_INVALID, "OPTIM_ISA is \"sse9\"");
}

static void expect_portable_bits(optim_isa isa) {
    const int32_t thread_counts[] = {1, 2, 3, 7, 2, 1};
    for (int round = 0; round < LENGTH(thread_counts); round++) {
        struct scenario scenario = {
            .seed = 20 + (uint64_t)round,
            .values = round % 2 ? EXTREME : ORDINARY,
            .route = FUSED,
            .fused = round >= 2,
            .options = {OPTIM_CONTEXT_OPTIONS_INIT, .isa = OPTIM_ISA_PORTABLE, .threads = 1}};
        const uint64_t wanted = run_scenario(scenario);
        set_scene("%d threads", thread_counts[round]);
        scenario.options.isa = isa;
        scenario.options.threads = thread_counts[round];
        scenario.alignment_seed = isa;
        EXPECT(run_scenario(scenario) == wanted);
    }
}

TEST_EACH_ISA(isa, every_thread_count_gives_the_same_bits, expect_portable_bits)

/* Sentinels show stray writes; only a forbidden page shows stray reads. */
static void step_between_guard_pages(optim_context *context, optim_dtype dtype) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), total = (2 * ALL_PARTS + 1) * page;
    char *pages = mmap(NULL, total, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(pages != MAP_FAILED);
    for (size_t part = 0; part < ALL_PARTS; part++)
        EXPECT(mprotect(pages + (2 * part + 1) * page, page, PROT_READ | PROT_WRITE) == 0);

    for (int variant = 0; variant < 4 * 130; variant++) {
        const bool at_end = variant % 2;
        optim_config config = base_config();
        int64_t step = 0;
        double factors[2] = {0};
        optim_tensor tensor = {OPTIM_TENSOR_INIT, .count = variant / 4 + 1, .dtype = dtype,
                               .step = &step};
        config.amsgrad = variant / 2 % 2;
        if (dtype == OPTIM_BF16) {
            tensor.master_format = OPTIM_MASTER_SPLIT8;
            tensor.factors = factors;
            tensor.moment1_format = OPTIM_FORMAT_8BIT;
            tensor.moment2_format = config.amsgrad ? OPTIM_FORMAT_BF16 : OPTIM_FORMAT_8BIT;
        }
        for (enum part part = P; part < ALL_PARTS; part++) {
            const size_t bytes = part_bytes(&tensor, part);
            set_part(&tensor, part, pages + (2 * part + 1) * page + (at_end ? page - bytes : 0));
            memset(part_of(&tensor, part), 0, bytes);
        }
        fill(&tensor, G, 1);
        OK(optim_adam_fused(
            context, &config, 1, &tensor, 1,
            &(optim_step_options){OPTIM_STEP_OPTIONS_INIT, .check_finite = true, .zero_grad = true},
            NULL));
        ALL_NEAR(&tensor, M, 0.1, dtype == OPTIM_BF16 ? 0x1p-7 : 1e-7);
    }
    munmap(pages, total);
}

static void expect_no_stray_access(optim_isa isa) {
    optim_context *context =
        make_context((optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT, .isa = isa});
    EACH_DTYPE ()
        step_between_guard_pages(context, dtype);
    optim_context_destroy(context);
}

TEST_EACH_ISA(isa, nothing_past_either_end_of_a_buffer_is_touched, expect_no_stray_access)
