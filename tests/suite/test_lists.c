/* Sizes, offsets and the make-up of a list. */
#include "fused/slice.h"
#include "support/numbers.h"
#include "support/random.h"
#include "support/routes.h"

static void expect_one_step(const optim_tensor *tensor) {
    ALL_NEAR(tensor, P, rounded_to(part_dtype(tensor, P), 0.9), 1e-6);
    ALL_NEAR(tensor, M, 0.1, 1e-7);
    ALL_NEAR(tensor, V, 0.001, 1e-9);
    EXPECT(steps_of(tensor) == 1);
}

TEST(lists, every_length_and_offset_is_updated_and_nothing_else) {
    enum { LONGEST = 130 };
    optim_config config = base_config();
    config.amsgrad = true;
    uint64_t seed = 1;
    EACH_ROUTE () {
        EACH_DTYPE () {
            optim_tensor tensors[LONGEST];
            for (int i = 0; i < LONGEST; i++) {
                struct spec spec = {.count = i + 1, .dtype = dtype};
                for (enum part part = P; route != MULTI && part < ALL_PARTS; part++)
                    spec.offsets[part] = random_below(&seed, 16);
                tensors[i] = make_tensor(spec);
            }
            step_once(route, config, tensors, LONGEST);
            for (int i = 0; i < LONGEST; i++) {
                expect_one_step(&tensors[i]);
                ALL_NEAR(&tensors[i], VMAX, 0.001, 1e-9);
            }
            release_buffers();
        }
    }
}

TEST(lists, lengths_around_a_chunk_are_updated_once) {
    EACH_ROUTE () {
        optim_tensor tensors[] = {TENSOR(CHUNK_ELEMENTS - 1), TENSOR(CHUNK_ELEMENTS),
                                  TENSOR(CHUNK_ELEMENTS + 1, OPTIM_F64),
                                  TENSOR(5 * CHUNK_ELEMENTS + 3, .offsets = {1, 2, 3})};
        step_once(route, base_config(), tensors, LENGTH(tensors));
        for (int i = 0; i < LENGTH(tensors); i++)
            expect_one_step(&tensors[i]);
        release_buffers();
    }
}

TEST(lists, an_empty_tensor_in_any_position_hides_no_other) {
    enum { TENSORS = 200, COUNT = 100 };
    optim_config config = base_config();
    optim_tensor tensors[TENSORS];
    optim_context *context = test_context();
    config.lr = 1.0 / 1024;
    for (int i = 0; i < TENSORS; i++)
        tensors[i] = TENSOR(COUNT);
    for (int empty = 0; empty < TENSORS; empty++) {
        tensors[empty].count = 0;
        OK(optim_adam_multi(context, &config, 1, tensors, TENSORS));
        tensors[empty].count = COUNT;
        set_steps(&tensors[empty], steps_of(&tensors[empty]) - 1);
    }
    for (int i = 0; i < TENSORS; i++) {
        EXPECT(steps_of(&tensors[i]) == TENSORS - 1);
        ALL_NEAR(&tensors[i], P, 1 - (TENSORS - 1) * config.lr, 1e-5);
    }
}

TEST(lists, empty_lists_and_empty_tensors_need_no_buffers) {
    EACH_ROUTE () {
        optim_tensor empty = TENSOR(0);
        empty.data = empty.moment1 = empty.moment2 = NULL;
        step_once(route, base_config(), NULL, 0);
        step_once(route, base_config(), &empty, 1);
        EXPECT(steps_of(&empty) == 1);
    }
}

TEST(lists, one_context_serves_lists_that_change) {
    const optim_config config = base_config();
    optim_context *context = test_context();
    optim_tensor tensors[] = {TENSOR(10), TENSOR(20), TENSOR(30)};
    OK(optim_adam_multi(context, &config, 1, tensors, 3));
    OK(optim_adam_multi(context, &config, 1, tensors, 2));
    OK(optim_adam_multi(context, &config, 1, tensors + 1, 2));
    tensors[1].frozen = true;
    OK(optim_adam_multi(context, &config, 1, tensors + 1, 2));
    tensors[2].data = tensors[1].data;
    REFUSED(optim_adam_multi(context, &config, 1, tensors + 1, 2), OPTIM_ERROR_OVERLAP, "data");
    REFUSED(optim_adam_multi(context, &config, 1, tensors + 1, 2), OPTIM_ERROR_OVERLAP, "data");
    EXPECT(steps_of(&tensors[0]) == 2 && steps_of(&tensors[1]) == 3 && steps_of(&tensors[2]) == 3);
}

TEST(lists, chunks_and_grains_cover_lengths_past_32_bits_exactly) {
    const int64_t counts[] = {(INT64_C(1) << 31) + 5, (INT64_C(1) << 32) + 1, INT64_C(1) << 32};
    for (int i = 0; i < LENGTH(counts); i++) {
        EXPECT((chunks_in(counts[i]) - 1) * CHUNK_ELEMENTS < counts[i]);
        EXPECT(chunks_in(counts[i]) * CHUNK_ELEMENTS >= counts[i]);
        EXPECT((grains_in(counts[i]) - 2) * GRAIN_ELEMENTS < counts[i]);
        EXPECT((grains_in(counts[i]) - 1) * GRAIN_ELEMENTS >= counts[i]);
    }
}

/* A check of every pair would not finish. */
TEST(lists, a_hundred_thousand_tensors_are_checked_and_updated) {
    enum { TENSORS = 100000 };
    const optim_config config = base_config();
    const optim_tensor flat = TENSOR(TENSORS);
    int64_t *steps = make_buffer(TENSORS * sizeof *steps, 0);
    optim_tensor *tensors = make_scratch(TENSORS * sizeof *tensors);
    for (int64_t i = 0; i < TENSORS; i++) {
        const int64_t shuffled = i * 7919 % TENSORS;
        tensors[i] = (optim_tensor){OPTIM_TENSOR_INIT,
                                    .count = 1,
                                    .data = (float *)flat.data + shuffled,
                                    .grad = (float *)flat.grad + i,
                                    .moment1 = (float *)flat.moment1 + shuffled,
                                    .moment2 = (float *)flat.moment2 + i,
                                    .step = steps + i};
    }
    optim_context *context = test_context();
    OK(optim_adam_multi(context, &config, 1, tensors, TENSORS));
    tensors[TENSORS - 1].moment1 = tensors[12345].data;
    REFUSED(optim_adam_multi(context, &config, 1, tensors, TENSORS), OPTIM_ERROR_OVERLAP, "12345");
    ALL_NEAR(&flat, P, 0.9, 1e-6);
}
