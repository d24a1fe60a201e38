/* Keeping, dropping, reordering and appending rows, with their state. */
#include "support/checkpoints.h"
#include "support/random.h"

static const optim_state states[] = {OPTIM_MOMENT1, OPTIM_MOMENT2, OPTIM_MOMENT2_MAX, OPTIM_MASTER,
                                     OPTIM_EMA};

/* New weights are 1, so that is what a new row's master and ema must be. */
static void resize_and_compare(struct run *run, int64_t width, const int64_t *sources,
                               int64_t row_count) {
    const int64_t old_rows = run->tensor.count / width;
    const double *before[LENGTH(states)];
    for (int k = 0; k < LENGTH(states); k++)
        before[k] = read_doubles(run->optimizer, 0, states[k]);
    const optim_tensor fresh = TENSOR(row_count * width, run->tensor.dtype);
    OK(optim_resize(
        run->optimizer, 0,
        &(optim_new_rows){OPTIM_NEW_ROWS_INIT, .data = row_count ? fresh.data : NULL,
                          .grad = run->tensor.sparsity ? NULL : fresh.grad, .row_count = row_count,
                          .row_width = width, .copy_weights = true,
                          .sources = sources ? make_copy(sources, (size_t)row_count * 8) : NULL}));
    run->tensor.data = fresh.data;
    run->tensor.grad = fresh.grad;
    run->tensor.count = fresh.count;
    for (int k = 0; k < LENGTH(states); k++) {
        const double *after = read_doubles(run->optimizer, 0, states[k]);
        EXPECT(!after == !before[k]);
        for (int64_t i = 0; after && i < fresh.count; i++) {
            const int64_t row = sources ? sources[i / width] : i / width;
            const bool is_new = row < 0 || row >= old_rows;
            EXPECT(after[i] ==
                   (is_new ? states[k] >= OPTIM_MASTER : before[k][row * width + i % width]));
        }
    }
}

static struct run begin_flat_run(struct storage storage, int64_t count) {
    storage.has_no_shape = true;
    storage.offload = count % 2;
    return begin_run(NULL, &storage, count);
}

TEST(resize, carries_each_rows_state_in_every_format_and_at_any_width) {
    static const int64_t widths[] = {1, 3, ROW_WIDTH, 45};
    enum { ROWS = 37, MOST_ROWS = 500 };
    uint64_t seed = 1;
    for (int round = 0; round < STORAGES * LENGTH(widths); round++) {
        const struct storage *storage = &storages[round % STORAGES];
        const int64_t width = widths[round / STORAGES];
        if (storage->spec.sparsity && width != ROW_WIDTH)
            continue;
        set_scene("%s, width %d", storage->name, (int)width);
        struct run run = begin_flat_run(*storage, ROWS * width);
        int64_t sources[MOST_ROWS], steps = 0;
        for (int row = 0; row < MOST_ROWS; row++)
            sources[row] = random_below(&seed, ROWS + 1) - 1;
        advance(&run, 0, 3);
        resize_and_compare(&run, width, sources, MOST_ROWS);
        advance(&run, 3, 4);
        resize_and_compare(&run, width, NULL, 11);
        resize_and_compare(&run, width, NULL, 20);
        resize_and_compare(&run, width, NULL, 0);
        resize_and_compare(&run, width, NULL, 2);
        OK(optim_get_step_count(run.optimizer, 0, &steps));
        EXPECT(steps == 4);
        release_buffers();
    }
}

TEST(resize, to_the_same_rows_changes_no_bit_of_the_run) {
    for (int s = 0; s < STORAGES; s++) {
        set_scene("%s", storages[s].name);
        struct run plain = begin_flat_run(storages[s], 96);
        struct run run = begin_flat_run(storages[s], 96);
        advance(&plain, 0, 6);
        advance(&run, 0, 3);
        resize_and_compare(&run, ROW_WIDTH, NULL, 96 / ROW_WIDTH);
        advance(&run, 3, 6);
        EXPECT(fingerprint(run.optimizer) == fingerprint(plain.optimizer));
        release_buffers();
    }
}

TEST(resize, rounds_8_bit_moments_below_their_new_blocks_reach_as_a_write_does) {
    const struct spec spec = {32, MOMENTS(OPTIM_FORMAT_8BIT)};
    optim_optimizer *optimizer = test_optimizer(base_config());
    float values[32];
    add_owned(optimizer, make_tensor(spec));
    for (int i = 0; i < 32; i++)
        values[i] = i < 16 ? 0x1p-40F : 1;
    OK(optim_write_state(optimizer, 0, OPTIM_MOMENT1, 0, 32, values));
    OK(optim_write_state(optimizer, 0, OPTIM_MOMENT2, 0, 32, values));
    OK(optim_resize(optimizer, 0,
                    &(optim_new_rows){OPTIM_NEW_ROWS_INIT, .data = make_tensor(spec).data,
                                      .row_count = 2, .row_width = 1,
                                      .sources = make_copy((int64_t[]){0, 16}, 16)}));
    const double *m = read_doubles(optimizer, 0, OPTIM_MOMENT1),
                 *v = read_doubles(optimizer, 0, OPTIM_MOMENT2);
    EXPECT(m[0] == 0 && m[1] == 1 && v[0] == 0x1.2p-31 && v[1] == 1);
}

TEST(resize, moves_row_step_counts_and_gives_the_shape_its_new_length) {
    optim_optimizer *optimizer = test_optimizer(base_config());
    optim_tensor table = TENSOR(12, .sparsity = OPTIM_SPARSE_LAZY_PER_ROW, .row_width = 6);
    table.shape = (const int64_t[]){2, 3, 2};
    table.dims = 3;
    add_owned(optimizer, table);
    OK(optim_write_state(optimizer, 0, OPTIM_ROW_STEPS, 0, 2, (const int64_t[]){5, 9}));
    /* The caller has made room beforehand, so the weights need not move. */
    table.data = TENSOR(18).data;
    OK(optim_set_data(optimizer, 0, table.data));
    OK(optim_resize(optimizer, 0,
                    &(optim_new_rows){OPTIM_NEW_ROWS_INIT, .data = table.data, .row_count = 3,
                                      .sources = make_copy((int64_t[]){1, -1, 0}, 24)}));
    const optim_tensor now = described(optimizer, 0);
    EXPECT(now.count == 18 && now.dims == 3 && now.shape[0] == 3 && now.shape[2] == 2);
    EXPECT(row_steps_of(&now, 0) == 9 && row_steps_of(&now, 1) == 0 && row_steps_of(&now, 2) == 5);
}

TEST(resize, that_fails_says_why_and_changes_nothing) {
    struct allocations allocations = {0};
    struct run run = begin_run(counting_context(&allocations), &storages[STORAGES - 1], 8);
    advance(&run, 0, 1);
    const uint64_t before = fingerprint(run.optimizer);
    const optim_tensor fresh = TENSOR(10, OPTIM_BF16);
    const optim_new_rows good = {OPTIM_NEW_ROWS_INIT, .data = fresh.data, .row_count = 5,
                                 .copy_weights = true};
    optim_new_rows rows;
#define REFUSED_ROWS(change, status, words)                                                        \
    (rows = good, (change), REFUSED(optim_resize(run.optimizer, 0, &rows), status, words))
    REFUSED_ROWS(rows.row_count = -1, OPTIM_ERROR_INVALID, "row_count is -1");
    REFUSED_ROWS(rows.row_count = 0, OPTIM_ERROR_INVALID, "row_count is 0, but there is data");
    REFUSED_ROWS(rows.row_count = INT64_MAX, OPTIM_ERROR_INVALID, "row_count");
    REFUSED_ROWS(rows.row_width = 4, OPTIM_ERROR_INVALID, "its rows have 2");
    REFUSED_ROWS(rows.data = NULL, OPTIM_ERROR_INVALID, "data is NULL");
    REFUSED_ROWS(rows.data = run.tensor.data, OPTIM_ERROR_OVERLAP,
                 "under copy_weights, the new data overlaps");
    REFUSED_ROWS(rows.data = described(run.optimizer, 0).moment1, OPTIM_ERROR_OVERLAP, "owns");
    REFUSED_ROWS(rows.sources = make_copy((int64_t[]){0, 1, 2, 3, 4}, 40), OPTIM_ERROR_INVALID,
                 "sources[4] is 4, but it has 4 rows");
    REFUSED_ROWS(rows.sources = make_copy((int64_t[]){-2, 1, 2, 3, 3}, 40), OPTIM_ERROR_INVALID,
                 "sources[0] is -2");
    optim_status status = OPTIM_ERROR_OUT_OF_MEMORY;
    for (int failing = 1; status == OPTIM_ERROR_OUT_OF_MEMORY; failing++) {
        EXPECT(fingerprint(run.optimizer) == before);
        ALL_NEAR(&fresh, P, 1, 0);
        allocations.failing_call = allocations.calls + failing;
        status = optim_resize(run.optimizer, 0, &good);
        EXPECT(failing > 1 || status != OPTIM_OK);
    }
    OK(status);
    allocations.failing_call = 0;
    REFUSED(optim_resize(run.optimizer, add_owned(run.optimizer, TENSOR(6)), &good),
            OPTIM_ERROR_INVALID, "row_width is 0");
    release_buffers();
    EXPECT(allocations.bytes == 0);
}

TEST(resize, refuses_new_state_of_the_callers_that_overlaps_the_old_or_itself) {
    optim_optimizer *optimizer = test_optimizer(base_config());
    const optim_tensor old = TENSOR(4), good = TENSOR(6);
    optim_tensor state = good;
    const optim_new_rows rows = {OPTIM_NEW_ROWS_INIT, .data = good.data, .row_count = 6,
                                 .row_width = 1, .state = &state};
    OK(optim_add(optimizer, &old, NULL));
    OK(optim_step(optimizer));
    state.moment2 = old.moment2;
    REFUSED(optim_resize(optimizer, 0, &rows), OPTIM_ERROR_OVERLAP, "moment2 overlaps");
    state.moment2 = good.data;
    REFUSED(optim_resize(optimizer, 0, &rows), OPTIM_ERROR_OVERLAP, "overlaps the new data");
    state.moment2 = NULL;
    REFUSED(optim_resize(optimizer, 0, &rows), OPTIM_ERROR_INVALID, "moment2 is NULL");
    state = good;
    OK(optim_resize(optimizer, 0, &rows));
    EXPECT(at(&good, V, 3) == at(&old, V, 3) && at(&old, V, 3) > 0 && at(&good, V, 4) == 0);
    EXPECT(described(optimizer, 0).step == old.step && steps_of(&old) == 1);
}

TEST(resize, spares_the_gradient_of_another_tensor_and_may_take_its_own) {
    optim_optimizer *optimizer = test_optimizer(base_config());
    const optim_tensor own = TENSOR(4), other = TENSOR(4);
    optim_new_rows rows = {OPTIM_NEW_ROWS_INIT, .data = other.grad, .row_count = 4, .row_width = 1,
                           .copy_weights = true};
    fill(&other, G, 7);
    add_owned(optimizer, own);
    add_owned(optimizer, other);
    REFUSED(optim_resize(optimizer, 0, &rows), OPTIM_ERROR_OVERLAP, "overlaps grad of tensor 1");
    ALL_NEAR(&other, G, 7, 0);
    rows.data = own.grad;
    OK(optim_resize(optimizer, 0, &rows));
}

TEST(resize, without_a_gradient_makes_steps_fail_until_one_is_set_or_declined) {
    for (optim_sparsity sparsity = OPTIM_DENSE; sparsity <= OPTIM_SPARSE_LAZY; sparsity++) {
        optim_optimizer *optimizer = test_optimizer(base_config());
        optim_tensor tensor = TENSOR(4, .sparsity = sparsity, .row_width = sparsity ? 2 : 0);
        if (sparsity)
            give_rows(&tensor, OPTIM_INDEX_I64, (int64_t[]){0}, 1, (double[]){1, 1});
        add_owned(optimizer, tensor);
        const optim_tensor other = described(optimizer, add_owned(optimizer, TENSOR(1)));
        const optim_new_rows rows = {OPTIM_NEW_ROWS_INIT, .data = TENSOR(6).data, .row_count = 3,
                                     .row_width = 2};
        for (int times = 0; times < 2; times++) {
            OK(optim_resize(optimizer, 0, &rows));
            REFUSED(optim_step(optimizer), OPTIM_ERROR_INVALID,
                    "tensor 0: it has had no gradient since optim_resize");
        }
        REFUSED(optim_apply(optimizer, &(int64_t){0}, 1, NULL), OPTIM_ERROR_INVALID,
                "optim_resize");
        EXPECT(steps_of(&other) == 0);
        OK(optim_set_frozen(optimizer, 0, true));
        OK(optim_step(optimizer));
        OK(optim_set_frozen(optimizer, 0, false));
        REFUSED(optim_step(optimizer), OPTIM_ERROR_INVALID, "optim_resize");
        OK(optim_set_grad(optimizer, 0, NULL));
        OK(optim_step(optimizer));
        OK(optim_resize(optimizer, 0, &rows));
        OK(optim_step(optimizer));
    }
}
