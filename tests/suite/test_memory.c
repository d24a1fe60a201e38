/* What is allocated, when, and what happens if it cannot be. */
#include <sys/mman.h>

#include "support/routes.h"

TEST(memory, without_amsgrad_a_given_moment2_max_is_never_touched) {
    void *forbidden = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(forbidden != MAP_FAILED);
    EACH_ROUTE () {
        EACH_PRECISION () {
            optim_tensor tensor = TENSOR(99, dtype);
            tensor.moment2_max = forbidden;
            step_once(route, base_config(), &tensor, 1);
            ALL_NEAR(&tensor, P, 0.9, 1e-6);
        }
    }
}

TEST(memory, moment2_max_exists_only_while_its_group_has_amsgrad) {
    enum { COUNT = 70000, BYTES = COUNT * sizeof(float) };
    struct allocations allocations = {0};
    optim_config config = base_config();
    optim_context *context = NULL;
    optim_optimizer *optimizer = NULL;
    OK(create_counting_context(&allocations, &context));
    const int64_t of_context = allocations.bytes;
    OK(optim_create(context, &config, &optimizer));
    OK(optim_add_group(optimizer, &config, NULL));
    for (int group = 0; group < 2; group++) {
        const optim_tensor tensor = without_state(TENSOR(COUNT, .group = group));
        OK(optim_add(optimizer, &tensor, NULL));
    }
    for (int round = 0; round < 3; round++) {
        config.amsgrad = round == 1;
        OK(optim_set_config(optimizer, 1, &config));
        OK(optim_step(optimizer));
        const optim_memory memory = memory_of(optimizer);
        EXPECT(memory.total ==
               memory.moment1 + memory.moment2 + memory.moment2_max + memory.overhead);
        EXPECT(memory.moment1 == 2 * (int64_t)BYTES && memory.moment2 == 2 * (int64_t)BYTES);
        EXPECT(memory.moment2_max == (config.amsgrad ? BYTES : 0));
        EXPECT(memory.overhead < BYTES / 8 && memory.total == allocations.bytes - of_context);
    }
    optim_context_destroy(context);
    OK(optim_destroy(optimizer));
    EXPECT(allocations.bytes == 0);
}

TEST(memory, steady_steps_allocate_nothing_though_gradients_and_rates_change) {
    EACH_ROUTE () {
        struct allocations allocations = {0};
        optim_config config = base_config();
        optim_tensor tensors[] = {TENSOR(20000), TENSOR(7), TENSOR(7)};
        void *grads[] = {NULL, tensors[1].grad, tensors[2].grad};
        struct trial trial = begin_trial(route, &config, 1, tensors, LENGTH(tensors));
        trial.context = counting_context(&allocations);
        tensors[2].grad = NULL;
        take_steps(&trial, 1);
        const int64_t calls = allocations.calls;
        for (int step = 1; step < 5; step++) {
            config.lr /= 2;
            tensors[2].grad = grads[step % LENGTH(grads)];
            take_steps(&trial, 1);
        }
        EXPECT(allocations.calls == calls);
        release_buffers();
        EXPECT(allocations.bytes == 0);
    }
}

/* A call that runs out of memory must work when it is simply made again. */
#define INSIST(call) ((call) == OPTIM_ERROR_OUT_OF_MEMORY ? (++*failures, OK(call)) : (void)0)

static uint64_t eventful_run(struct allocations *allocations, int *failures) {
    static const char *const names[] = {"a", "b", "c"};
    optim_config config = base_config();
    optim_tensor tensors[] = {TENSOR(30), TENSOR(50), TENSOR(9), TENSOR(70)};
    optim_context *context = NULL;
    optim_optimizer *optimizer = NULL, *plan = NULL;
    tensors[2].frozen = true;
    INSIST(create_counting_context(allocations, &context));
    INSIST(optim_create(context, &config, &optimizer));
    INSIST(optim_add_group(optimizer, &config, NULL));
    for (int i = 0; i < LENGTH(names); i++) {
        tensors[i] = without_state(tensors[i]);
        tensors[i].name = names[i];
        INSIST(optim_add(optimizer, &tensors[i], NULL));
    }
    INSIST(optim_step(optimizer));
    config.amsgrad = true;
    INSIST(optim_set_config(optimizer, OPTIM_ALL_GROUPS, &config));
    INSIST(optim_set_frozen(optimizer, 2, false));
    fill(&tensors[0], G, 0);
    INSIST(optim_step(optimizer));
    INSIST(optim_adam_dense(context, &config, &tensors[3]));
    INSIST(optim_plan_create(context, &config, 1, &tensors[3], 1, &plan));
    INSIST(optim_step(plan));
    for (int i = 0; i < LENGTH(names); i++)
        OK(optim_get_tensor(optimizer, i, &tensors[i]));
    const uint64_t result = digest(tensors, LENGTH(tensors));
    OK(optim_destroy(plan));
    OK(optim_destroy(optimizer));
    optim_context_destroy(context);
    release_buffers();
    return result;
}

TEST(memory, any_allocation_may_fail_without_a_leak_or_a_change) {
    struct allocations all_succeed = {0};
    int failures = 0;
    const uint64_t wanted = eventful_run(&all_succeed, &failures);
    for (int call = 1; call <= all_succeed.calls; call++) {
        struct allocations allocations = {.failing_call = call};
        set_scene("allocation %d fails", call);
        EXPECT(eventful_run(&allocations, &failures) == wanted);
        EXPECT(allocations.bytes == 0 && failures == call);
    }
}
