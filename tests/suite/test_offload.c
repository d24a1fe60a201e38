/* State in host memory. On the CPU, the option must change nothing. */
#include "support/checkpoints.h"

enum { COUNT = 4 * ROW_WIDTH };

/* Without a shape, a table's file has its rows, which the other run must take too. */
static struct run begin_offloaded(struct storage storage) {
    storage.offload = storage.has_no_shape = true;
    return begin_run(NULL, &storage, COUNT);
}

TEST(offload, has_the_bits_of_resident_state_and_shares_its_checkpoints) {
    for (int s = 0; s < STORAGES; s++) {
        struct run runs[] = {begin_run(NULL, &storages[s], COUNT), begin_offloaded(storages[s])};
        struct tape tape = {0};
        set_scene("%s", storages[s].name);
        for (int saver = 0; saver < 2; saver++) {
            advance(&runs[saver], 0, 2);
            OK(SAVE(runs[saver].optimizer, &tape, .weights = true));
            OK(LOAD(runs[!saver].optimizer, &tape, .weights = true));
            for (int i = 0; i < 2; i++) {
                advance(&runs[i], 2, 4);
                OK(optim_refresh_master(runs[i].optimizer, 0));
            }
            EXPECT(fingerprint(runs[0].optimizer) == fingerprint(runs[1].optimizer));
        }
        EXPECT((memory_of(runs[1].optimizer).offloaded > 0) == tests_a_gpu());
        EXPECT(tests_a_gpu() ||
               memory_of(runs[0].optimizer).moment2 == memory_of(runs[1].optimizer).moment2);
        release_buffers();
    }
}

TEST(offload, reading_and_writing_state_come_after_the_steps_in_flight) {
    struct run run = begin_offloaded(storages[0]);
    float m = 0;
    OK(optim_step(run.optimizer));
    OK(optim_read_state(run.optimizer, 0, OPTIM_MOMENT1, 5, 1, &m));
    NEAR(m, 0.1, 1e-7);
    OK(optim_step(run.optimizer));
    OK(optim_write_state(run.optimizer, 0, OPTIM_MOMENT1, 5, 1, &(float){3}));
    OK(optim_read_state(run.optimizer, 0, OPTIM_MOMENT1, 5, 1, &m));
    EXPECT(m == 3);
}

TEST(offload, follows_the_group_unless_a_tensor_says_otherwise_and_is_counted_at_its_true_size) {
    struct allocations allocations = {0};
    optim_config config = base_config();
    optim_optimizer *optimizer = make_counted_optimizer(&allocations, config);
    config.offload = true;
    OK(optim_add_group(optimizer, &config, NULL));
    int64_t wanted = 0;
    for (int32_t group = 0; group < 2; group++) {
        for (optim_offload own = OPTIM_OFFLOAD_DEFAULT; own <= OPTIM_OFFLOAD_ON; own++) {
            optim_tensor tensor = TENSOR(1001, .group = group, .moment2_format = OPTIM_FORMAT_8BIT);
            const bool offloads = own ? own == OPTIM_OFFLOAD_ON : group == 1;
            tensor.offload = own;
            EXPECT(described(optimizer, add_owned(optimizer, tensor)).offload ==
                   (offloads ? OPTIM_OFFLOAD_ON : OPTIM_OFFLOAD_OFF));
            wanted += offloads && tests_a_gpu() ? 4004 + 1001 + 63 : 0;
            EXPECT(memory_of(optimizer).offloaded == wanted);
        }
    }
    OK(optim_step(optimizer));

    config.amsgrad = true; /* which adds a byte for the maximum */
    OK(optim_set_config(optimizer, 1, &config));
    OK(optim_step(optimizer));
    EXPECT(memory_of(optimizer).offloaded == (tests_a_gpu() ? wanted + INT64_C(2) * 1001 : 0));
    const optim_tensor last = described(optimizer, 5);
    ALL_NEAR(&last, P, 0.8, 0.01);

    config.offload = false;
    if (tests_a_gpu())
        REFUSED(optim_set_config(optimizer, 1, &config), OPTIM_ERROR_UNSUPPORTED,
                "offload of group 1");
    else
        OK(optim_set_config(optimizer, 1, &config));
    optim_tensor bad = TENSOR(1);
    bad.offload = (optim_offload)3;
    REFUSED(optim_add(optimizer, &bad, NULL), OPTIM_ERROR_INVALID, "offload is 3");
    OK(optim_destroy(optimizer));
    EXPECT(allocations.bytes == 0);
}

TEST(offload, your_own_state_may_be_pinned) {
    const optim_config config = base_config();
    optim_context *context = test_context();
    optim_tensor tensor = TENSOR(COUNT);
    struct {
        float m[COUNT], v[COUNT];
        int64_t step;
    } *state = NULL;
    void *memory = NULL;
    OK(optim_allocate_pinned(context, sizeof *state, &memory));
    state = memory;
    tensor.moment1 = state->m;
    tensor.moment2 = state->v;
    tensor.step = &state->step;
    OK(optim_adam_dense(context, &config, &tensor));
    ALL_NEAR(&tensor, P, 0.9, 1e-6);
    NEAR(state->m[COUNT - 1], 0.1, 1e-7);
    EXPECT(state->step == 1);
    OK(optim_adam_dense(context, &config, &tensor));
    OK(optim_release_pinned(context, memory, sizeof *state));
    ALL_NEAR(&tensor, P, 0.8, 1e-6);
    OK(optim_release_pinned(context, NULL, 0));
    REFUSED(optim_allocate_pinned(context, 1, NULL), OPTIM_ERROR_INVALID, "memory is NULL");
}
