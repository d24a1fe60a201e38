/* The state of small tensors, which the default allocator lays end to end. */
#include <sys/mman.h>
#include <unistd.h>

#include "support/checkpoints.h"

enum { TENSORS = 600, WIDTH = 512, BYTES = WIDTH * sizeof(float) };

static float weights[TENSORS + 1][WIDTH], grad[WIDTH];

static int64_t add(optim_optimizer *optimizer, int index, int64_t count) {
    int64_t id = -1;
    OK(optim_add(
        optimizer,
        &(optim_tensor){OPTIM_TENSOR_INIT, .data = weights[index], .grad = grad, .count = count},
        &id));
    return id;
}

static optim_optimizer *make_filled(optim_config config) {
    optim_optimizer *optimizer = test_optimizer(config);
    for (int i = 0; i < WIDTH; i++)
        grad[i] = 1;
    for (int index = 0; index < TENSORS; index++)
        add(optimizer, index, WIDTH);
    return optimizer;
}

enum page { UNMAPPED, UNTOUCHED, RESIDENT };

static enum page page_at(const void *address) {
    const uintptr_t size = (uintptr_t)sysconf(_SC_PAGESIZE);
    unsigned char flags = 0;
    if (mincore((void *)((uintptr_t)address / size * size), size, &flags) != 0)
        return UNMAPPED;
    return flags & 1 ? RESIDENT : UNTOUCHED;
}

TEST(small_state, lies_end_to_end_and_is_first_touched_by_the_step) {
    optim_optimizer *optimizer = make_filled(base_config());
    int adjacent = 0, untouched = 0, resident = 0;
    for (int64_t id = 1; id < TENSORS; id++) {
        const char *moment = described(optimizer, id).moment2;
        adjacent += moment == (char *)described(optimizer, id - 1).moment2 + BYTES;
        untouched += page_at(moment) == UNTOUCHED;
    }
    OK(optim_step(optimizer));
    for (int64_t id = 0; id < TENSORS; id++)
        resident += page_at(described(optimizer, id).moment2) == RESIDENT;
    EXPECT(adjacent > TENSORS * 9 / 10 && resident == TENSORS);
    /* A slab's header touches one page, which is much of the slab where pages are large. */
    EXPECT(untouched > TENSORS * 9 / 10 || sysconf(_SC_PAGESIZE) > 4096);
}

TEST(small_state, turning_amsgrad_off_gives_the_pages_back) {
    optim_config config = base_config();
    optim_optimizer *optimizer = make_filled(config);
    OK(optim_step(optimizer));
    for (int round = 0; round < 2; round++) {
        config.amsgrad = true;
        OK(optim_set_config(optimizer, 0, &config));
        const float *maximum = described(optimizer, TENSORS / 2).moment2_max;
        const int64_t with_maximum = memory_of(optimizer).total;
        NEAR(maximum[WIDTH - 1], 0.001, 1e-9);
        config.amsgrad = false;
        OK(optim_set_config(optimizer, 0, &config));
        EXPECT(page_at(maximum) == UNMAPPED);
        NEAR(with_maximum - memory_of(optimizer).total, TENSORS * BYTES, 0.03 * TENSORS * BYTES);
    }
}

TEST(small_state, removed_tensors_do_not_pile_up_between_those_that_stay) {
    optim_optimizer *optimizer = test_optimizer(base_config());
    optim_optimizer *without_state = test_optimizer(base_config());
    for (int index = 0; index < TENSORS; index++) {
        add(optimizer, index, 1);
        OK(optim_remove(optimizer, add(optimizer, TENSORS, WIDTH)));
        add(without_state, index, 1);
        OK(optim_remove(without_state, add(without_state, TENSORS, 0)));
    }
    EXPECT(memory_of(optimizer).total - memory_of(without_state).total < TENSORS * BYTES / 4);
}

TEST(small_state, a_removal_leaves_its_neighbours_whole_and_the_last_frees_all) {
    optim_optimizer *optimizer = make_filled(base_config());
    OK(optim_step(optimizer));
    for (int64_t id = 0; id < TENSORS; id += 2)
        OK(optim_remove(optimizer, id));
    const int64_t late = add(optimizer, 0, WIDTH);
    OK(optim_step(optimizer));
    NEAR(((float *)described(optimizer, late).moment1)[0], 0.1, 1e-7);
    const float *moment = NULL;
    for (int64_t id = 1; id < TENSORS; id += 2) {
        moment = described(optimizer, id).moment1;
        EXPECT(*described(optimizer, id).step == 2);
        NEAR(moment[0], 0.19, 1e-7);
        NEAR(moment[WIDTH - 1], 0.19, 1e-7);
        OK(optim_remove(optimizer, id));
    }
    EXPECT(page_at(moment) == UNMAPPED);
}
