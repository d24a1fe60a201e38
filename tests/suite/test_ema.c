/* The moving average of the weights. */
#include "support/checkpoints.h"
#include "support/counting_allocator.h"
#include "support/numbers.h"

static optim_config averaging(double decay) {
    optim_config config = base_config();
    config.ema_decay = decay;
    return config;
}

static int64_t ema_bytes(const optim_optimizer *optimizer) {
    optim_memory memory = {OPTIM_MEMORY_INIT};
    OK(optim_get_memory(optimizer, &memory));
    return memory.ema;
}

static void expect_ema(const optim_optimizer *optimizer, int64_t id, double wanted) {
    const optim_tensor now = described(optimizer, id);
    ALL_NEAR(&now, E, wanted, 1e-5);
}

/* The weights go 1, 0.9, 0.8. The longest tensor has many tiles, spans and staged pieces. */
Test(ema, starts_as_the_weights_and_follows_them_at_full_precision) {
    for (int offload = 0; offload < 2; offload++) {
        EACH_DTYPE () {
            optim_config config = averaging(0.75);
            config.offload = offload;
            optim_optimizer *optimizer = make_optimizer(config);
            add_owned(optimizer, TENSOR(dtype == OPTIM_BF16 ? 100003 : 1031, dtype));
            expect_ema(optimizer, 0, 1);
            OK(optim_step(optimizer));
            expect_ema(optimizer, 0, 0.975);
            OK(optim_step(optimizer));
            expect_ema(optimizer, 0, 0.93125);
            OK(optim_destroy(optimizer));
            release_buffers();
        }
    }
}

Test(ema, takes_memory_only_while_it_is_on_and_then_starts_from_the_master) {
    optim_optimizer *optimizer = make_optimizer(averaging(0));
    add_owned(optimizer, TENSOR(100, OPTIM_BF16, .master_format = OPTIM_MASTER_SPLIT16));
    OK(optim_step(optimizer));
    EXPECT(ema_bytes(optimizer) == 0 && !described(optimizer, 0).ema);
    REFUSED(optim_read_state(optimizer, 0, OPTIM_EMA, 0, 1, &(float){0}), OPTIM_ERROR_NOT_FOUND,
            "it has no ema");
    REFUSED(optim_restart_ema(optimizer, 0), OPTIM_ERROR_NOT_FOUND, "it has no ema");
    REFUSED(optim_use_ema(optimizer, true), OPTIM_ERROR_NOT_FOUND, "no group has an ema_decay");

    optim_config config = averaging(0.5);
    OK(optim_set_config(optimizer, 0, &config));
    EXPECT(ema_bytes(optimizer) == 400);
    expect_ema(optimizer, 0, 0.9);
    config.ema_decay = 0.25;
    OK(optim_set_config(optimizer, 0, &config));
    OK(optim_step(optimizer));
    expect_ema(optimizer, 0, 0.825);

    config.ema_decay = 1;
    REFUSED(optim_set_config(optimizer, 0, &config), OPTIM_ERROR_INVALID, "ema_decay is 1");
    config.ema_decay = 0;
    OK(optim_set_config(optimizer, 0, &config));
    EXPECT(ema_bytes(optimizer) == 0);
    OK(optim_destroy(optimizer));
    release_buffers();
}

Test(ema, stands_in_for_the_weights_and_the_run_goes_on_with_the_same_bits) {
    for (int s = 0; s < STORAGES; s++) {
        struct storage storage = storages[s];
        storage.spec.ema = true;
        set_scene("%s", storage.name);
        struct run plain = begin_run(NULL, &storage, 64), run = begin_run(NULL, &storage, 64);
        advance(&plain, 0, 4);
        advance(&run, 0, 2);
        const optim_tensor now = described(run.optimizer, 0);
        OK(optim_use_ema(run.optimizer, true));
        OK(optim_use_ema(run.optimizer, true));
        for (int i = 0; i < now.count; i++)
            EXPECT(at(&now, P, i) == rounded_to(now.dtype, at(&now, E, i)));
        OK(optim_use_ema(run.optimizer, false));
        OK(optim_use_ema(run.optimizer, false));
        advance(&run, 2, 4);
        EXPECT(fingerprint(run.optimizer) == fingerprint(plain.optimizer));
        OK(optim_destroy(run.optimizer));
        OK(optim_destroy(plain.optimizer));
        release_buffers();
    }
}

Test(ema, in_the_place_of_the_weights_cannot_be_trained_or_saved_and_outlives_the_optimizer) {
    struct allocations allocations = {0};
    struct tape tape = {0};
    optim_context *context = NULL;
    optim_optimizer *optimizer = NULL;
    const optim_config config = averaging(0.5);
    const optim_tensor tensor = without_state(TENSOR(9, OPTIM_F16));
    OK(create_counting_context(&allocations, &context));
    OK(optim_create(context, &config, &optimizer));
    OK(optim_context_destroy(context));
    OK(optim_add(optimizer, &tensor, NULL));
    OK(optim_step(optimizer));
    OK(SAVE(optimizer, &tape, .weights = true));

    allocations.failing_call = allocations.calls + 1;
    REFUSED(optim_use_ema(optimizer, true), OPTIM_ERROR_OUT_OF_MEMORY, "");
    ALL_NEAR(&tensor, P, 0.9, 1e-3);
    OK(optim_use_ema(optimizer, true));
#define REFUSED_MEANWHILE(call) REFUSED(call, OPTIM_ERROR_INVALID, "the weights are their averages")
    REFUSED_MEANWHILE(optim_step(optimizer));
    REFUSED_MEANWHILE(LOAD(optimizer, &tape, .weights = true));
    REFUSED_MEANWHILE(SAVE(optimizer, &tape, .weights = true));
    REFUSED_MEANWHILE(optim_remove(optimizer, 0));
    REFUSED_MEANWHILE(optim_set_data(optimizer, 0, tensor.grad));
    REFUSED_MEANWHILE(optim_restart_ema(optimizer, 0));
    REFUSED_MEANWHILE(optim_refresh_master(optimizer, 0));
    REFUSED_MEANWHILE(optim_write_state(optimizer, 0, OPTIM_MASTER, 0, 1, &(float){0}));
    OK(optim_destroy(optimizer));
    ALL_NEAR(&tensor, P, 0.95, 1e-3);
    EXPECT(allocations.bytes == 0);
    release_buffers();
}

Test(ema, that_a_file_lacks_starts_as_the_loaded_weights_and_one_that_it_has_is_not_dropped) {
    struct tape tape = {0};
    optim_optimizer *without = make_optimizer(averaging(0)), *with = make_optimizer(averaging(0.5));
    add_owned(without, TENSOR(5, OPTIM_BF16));
    add_owned(with, TENSOR(5, OPTIM_BF16));
    OK(optim_step(without));
    OK(SAVE(without, &tape, .weights = true));
    OK(LOAD(with, &tape, .weights = true));
    expect_ema(with, 0, 0.9);
    OK(optim_step(with));
    expect_ema(with, 0, 0.85);

    OK(SAVE(with, &tape, .weights = true));
    REFUSED(LOAD(without, &tape, .weights = true), OPTIM_ERROR_MISMATCH,
            "has ema_decay only in the file");
    OK(optim_destroy(with));
    OK(optim_destroy(without));
    release_buffers();
}

Test(ema, starts_again_on_request_and_for_a_frozen_tensor_when_it_thaws) {
    optim_optimizer *optimizer = make_optimizer(averaging(0.5));
    optim_tensor tensors[] = {TENSOR(3), TENSOR(3)};
    tensors[1].frozen = true;
    for (int id = 0; id < 2; id++) {
        add_owned(optimizer, tensors[id]);
        fill(&tensors[id], P, 7);
    }
    expect_ema(optimizer, 0, 1);
    OK(optim_restart_ema(optimizer, 0));
    OK(optim_set_frozen(optimizer, 1, false));
    expect_ema(optimizer, 0, 7);
    expect_ema(optimizer, 1, 7);
    OK(optim_destroy(optimizer));
    release_buffers();
}
