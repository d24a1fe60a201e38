/* What a sharded optimizer promises to whoever fills the table of collectives. The table here plays
 * rank 0 of two, and moves nothing; tests/mpi has real ranks. */
#include "support/counting_allocator.h"
#include "support/device.h"
#include "support/expect.h"

enum { ELEMENTS = 4096, BUCKET_BYTES = 1024 };

struct pretence {
    int64_t calls, failing_call;
    int32_t rank;
    int opened, closed;
    bool busy[OPTIM_LANES];
    int in_flight, most_in_flight;
    size_t sent_bytes;
};

static const char *outcome(struct pretence *pretence) {
    EXPECT(pretence->closed == 0);
    return ++pretence->calls == pretence->failing_call ? "the cable is out" : NULL;
}

static const char *open_link(void *user, void **link, int32_t *rank, int32_t *rank_count) {
    struct pretence *pretence = *link = user;
    const char *trouble = outcome(pretence);
    *rank = pretence->rank;
    *rank_count = 2;
    pretence->opened += !trouble;
    return trouble;
}

// NOLINTNEXTLINE(readability-non-const-parameter)
static const char *maximum(void *link, int64_t *values, int32_t count) {
    EXPECT(values && count > 0 && ((struct pretence *)link)->in_flight == 0);
    return outcome(link);
}

static const char *start(void *link, int32_t lane, const optim_message *sends,
                         const optim_message *receives, void *stream) {
    struct pretence *pretence = link;
    EXPECT(lane >= 0 && lane < OPTIM_LANES && !pretence->busy[lane] && !stream);
    EXPECT(sends[0].bytes == 0 && receives[0].bytes == 0);
    EXPECT(sends[1].bytes <= BUCKET_BYTES / 2 && receives[1].bytes <= BUCKET_BYTES / 2);
    if (receives[1].bytes > 0)
        memset(receives[1].memory, 0, receives[1].bytes);
    pretence->sent_bytes += sends[1].bytes;
    pretence->busy[lane] = true;
    if (++pretence->in_flight > pretence->most_in_flight)
        pretence->most_in_flight = pretence->in_flight;
    return outcome(link);
}

static const char *wait_for(void *link, int32_t lane, void *stream) {
    struct pretence *pretence = link;
    EXPECT(pretence->busy[lane] && !stream);
    pretence->busy[lane] = false;
    pretence->in_flight--;
    return outcome(link);
}

static void close_link(void *link) {
    ((struct pretence *)link)->closed++;
}

static optim_collectives table_for(struct pretence *pretence) {
    return (optim_collectives){OPTIM_COLLECTIVES_INIT, .user = pretence, .open = open_link,
                               .maximum = maximum,     .start = start,   .wait = wait_for,
                               .close = close_link};
}

static const optim_config adam = OPTIM_ADAM_DEFAULTS;
static float weights[ELEMENTS], grad[ELEMENTS];
static const optim_tensor tensor = {OPTIM_TENSOR_INIT, .data = weights, .grad = grad,
                                    .count = ELEMENTS};

static optim_status create(struct pretence *pretence, int32_t in_flight, optim_context *context,
                           optim_optimizer **optimizer) {
    const optim_collectives table = table_for(pretence);
    const optim_shard_options options = {OPTIM_SHARD_OPTIONS_INIT, .bucket_bytes = BUCKET_BYTES,
                                         .buckets_in_flight = in_flight};
    return optim_create_sharded(&table, &options, context, &adam, optimizer);
}

Test(collectives, without_the_optional_functions_serve_any_device) {
    const optim_context_options options = device_options();
    struct pretence pretence = {0};
    optim_collectives table = table_for(&pretence);
    optim_tensor on_device = tensor;
    optim_context *context = NULL;
    optim_optimizer *optimizer = NULL;
    on_device.data = device_allocate(sizeof weights);
    on_device.grad = device_allocate(sizeof grad);
    to_device(on_device.data, weights, sizeof weights);
    to_device(on_device.grad, grad, sizeof grad);
    OK(optim_context_create(&options, &context));
    OK(optim_create_sharded(
        &table, &(optim_shard_options){OPTIM_SHARD_OPTIONS_INIT, .bucket_bytes = BUCKET_BYTES},
        context, &adam, &optimizer));
    OK(optim_add(optimizer, &on_device, NULL));
    OK(optim_prepare(optimizer));
    pretence.sent_bytes = 0;
    OK(optim_step(optimizer));
    EXPECT(pretence.sent_bytes == sizeof grad / 2 + sizeof weights / 2);
    OK(optim_destroy(optimizer));
    EXPECT(pretence.opened == 1 && pretence.closed == 1);
    OK(optim_context_destroy(context));
    device_release(on_device.data);
    device_release(on_device.grad);
}

Test(collectives, carry_a_gradient_once_from_measure_to_apply_unless_it_changes) {
    struct pretence pretence = {0};
    optim_optimizer *optimizer = NULL;
    optim_measurement measurement;
    OK(create(&pretence, 0, NULL, &optimizer));
    OK(optim_add(optimizer, &tensor, NULL));
    OK(optim_prepare(optimizer));
    for (size_t changes = 0; changes < 2; changes++) {
        pretence.sent_bytes = 0;
        OK(optim_measure(optimizer, NULL, OPTIM_ALL_TENSORS, false, &measurement));
        grad[ELEMENTS - 1] = (float)changes;
        OK(optim_apply(optimizer, NULL, OPTIM_ALL_TENSORS, &measurement));
        EXPECT(pretence.sent_bytes ==
               (1 + changes) * sizeof grad / 2 + sizeof weights / 2 + sizeof measurement);
    }
    OK(optim_destroy(optimizer));
}

Test(collectives, keep_that_many_buckets_in_flight_and_send_each_byte_once) {
    for (int32_t in_flight = 1; in_flight <= OPTIM_LANES; in_flight++)
        for (int clips = 0; clips < 2; clips++) {
            struct pretence pretence = {0};
            optim_optimizer *optimizer = NULL;
            OK(create(&pretence, in_flight, NULL, &optimizer));
            OK(optim_add(optimizer, &tensor, NULL));
            OK(optim_set_step_options(
                optimizer, &(optim_step_options){OPTIM_STEP_OPTIONS_INIT, .max_grad_norm = clips}));
            OK(optim_prepare(optimizer));
            pretence.sent_bytes = 0;
            OK(optim_step(optimizer));
            EXPECT(pretence.most_in_flight == in_flight && pretence.in_flight == 0);
            EXPECT(pretence.sent_bytes ==
                   sizeof grad / 2 + sizeof weights / 2 + (clips ? sizeof(optim_measurement) : 0));
            OK(optim_destroy(optimizer));
        }
}

Test(collectives, that_fail_are_closed_once_and_never_called_again) {
    optim_status status = OPTIM_ERROR_TRANSPORT;
    int64_t failing = 0;
    while (status != OPTIM_OK) {
        struct pretence pretence = {.failing_call = ++failing};
        struct allocations allocations = {0};
        optim_context *context = NULL;
        optim_optimizer *optimizer = NULL;
        OK(create_counting_context(&allocations, &context));
        status = create(&pretence, 3, tests_a_gpu() ? NULL : context, &optimizer);
        if (status == OPTIM_OK) {
            OK(optim_add(optimizer, &tensor, NULL));
            status = optim_step(optimizer);
        }
        if (status != OPTIM_OK)
            REFUSED(status, OPTIM_ERROR_TRANSPORT, "the cable is out");
        if (status != OPTIM_OK && optimizer)
            REFUSED(optim_step(optimizer), OPTIM_ERROR_TRANSPORT, "the ranks have aborted");
        REFUSED(optim_destroy(optimizer), status == OPTIM_OK ? OPTIM_ERROR_TRANSPORT : OPTIM_OK,
                "the cable is out");
        OK(optim_context_destroy(context));
        EXPECT(pretence.closed == pretence.opened && allocations.bytes == 0);
    }
    EXPECT(failing > 100);
}

Test(collectives, are_checked) {
    struct pretence pretence = {.rank = 2};
    optim_collectives table = table_for(&pretence);
    optim_optimizer *optimizer = NULL;
    REFUSED(optim_create_sharded(NULL, NULL, NULL, &adam, &optimizer), OPTIM_ERROR_INVALID,
            "collectives is NULL");
    REFUSED(optim_create_sharded(&table, NULL, NULL, &adam, &optimizer), OPTIM_ERROR_INVALID,
            "rank 2 of 2");
    table.reach = (optim_reach)3;
    REFUSED(optim_create_sharded(&table, NULL, NULL, &adam, &optimizer), OPTIM_ERROR_INVALID,
            "reach is 3");
    table.wait = NULL;
    REFUSED(optim_create_sharded(&table, NULL, NULL, &adam, &optimizer), OPTIM_ERROR_INVALID,
            "wait is NULL");
    EXPECT(pretence.opened == 1 && pretence.closed == 1 && !optimizer);
}

Test(a_sharded_optimizer, refuses_what_it_cannot_share) {
    static float moment1[ELEMENTS], moment2[ELEMENTS];
    int64_t step = 0;
    struct pretence pretence = {0};
    optim_optimizer *optimizer = NULL;
    optim_tensor with_state = tensor, narrow = tensor;
    with_state.moment1 = moment1;
    with_state.moment2 = moment2;
    with_state.step = &step;
    narrow.dtype = OPTIM_BF16;
    OK(create(&pretence, 0, NULL, &optimizer));
    REFUSED(optim_add(optimizer, &with_state, NULL), OPTIM_ERROR_UNSUPPORTED, "its own state");
    OK(optim_add(optimizer, &narrow, NULL));
    narrow.grad_sum_format = OPTIM_FORMAT_FULL;
    REFUSED(optim_add(optimizer, &narrow, NULL), OPTIM_ERROR_UNSUPPORTED, "cannot hold gradients");
    REFUSED(optim_write_state(optimizer, 0, OPTIM_MASTER, 0, 1, moment1), OPTIM_ERROR_UNSUPPORTED,
            "different weights");
    REFUSED(optim_apply_linear(optimizer, 0, &(optim_linear){OPTIM_LINEAR_INIT}),
            OPTIM_ERROR_UNSUPPORTED, "sharded");
    OK(optim_destroy(optimizer));
}

Test(max_rows, bounds_every_gradient_of_a_sparse_tensor) {
    static const int64_t indices[3];
    optim_rows rows = {OPTIM_ROWS_INIT, .indices = indices, .values = grad, .count = 3};
    optim_tensor table = {OPTIM_TENSOR_INIT, .data = weights, .count = 8, .max_rows = 2};
    optim_optimizer *optimizer = NULL;
    OK(optim_create(NULL, &adam, &optimizer));
    REFUSED(optim_add(optimizer, &table, NULL), OPTIM_ERROR_INVALID, "sparsity is OPTIM_DENSE");
    table.sparsity = OPTIM_SPARSE_LAZY;
    table.row_width = 2;
    OK(optim_add(optimizer, &table, NULL));
    REFUSED(optim_set_rows(optimizer, 0, &rows), OPTIM_ERROR_INVALID, "is 3, but max_rows is 2");
    rows.count = 2;
    OK(optim_set_rows(optimizer, 0, &rows));
    table.max_rows = -1;
    REFUSED(optim_add(optimizer, &table, NULL), OPTIM_ERROR_INVALID, "max_rows is -1");
    OK(optim_get_tensor(optimizer, 0, &table));
    EXPECT(table.max_rows == 2);
    OK(optim_destroy(optimizer));
}
