/* What offloading sends across the link, and the host memory that it takes or fails to get. */
#include <emulator_controls.h>
#include <sys/mman.h>

#include "gpu/fixture.h"
#include "support/checkpoints.h"

enum { STAGED = 140000 };

static optim_optimizer *make_offloading(void) {
    optim_config config = base_config();
    config.offload = true;
    return make_optimizer(config);
}

Test(link, a_step_copies_its_state_once_each_way_and_neither_waits_nor_allocates) {
    optim_optimizer *optimizer = make_offloading();
    add_owned(optimizer, TENSOR(STAGED));
    OK(optim_prepare(optimizer));
    const struct emulator_counters before = emulator_counts();
    OK(optim_step(optimizer));
    EXPECT(emulator_counts().waits == before.waits);
    CUDA_OK(cudaStreamSynchronize(test_stream()));
    const struct emulator_counters after = emulator_counts();
    EXPECT(after.allocations == before.allocations);
    EXPECT(after.bytes_in - before.bytes_in == INT64_C(8) * STAGED);
    EXPECT(after.bytes_out - before.bytes_out == INT64_C(8) * STAGED);
    EXPECT(after.pinned_bytes < INT64_C(8) * STAGED + 8192);
    finish(optimizer);
    EXPECT(emulator_counts().pinned_bytes == 0 && emulator_counts().events == 0);
}

Test(link, a_piece_takes_one_kernel_of_the_highest_priority) {
    optim_optimizer *optimizer = make_offloading();
    add_owned(optimizer, TENSOR(INT64_C(5) * STAGED));
    OK(optim_step(optimizer));
    const struct emulator_counters before = emulator_counts();
    OK(optim_step(optimizer));
    const struct emulator_counters after = emulator_counts();
    const int64_t pieces = (after.copies - before.copies) / 4; /* m and v, in and out */
    EXPECT(pieces == 3 && after.urgent_launches - before.urgent_launches == pieces);
    EXPECT(after.launches - before.launches == 1 + pieces);
    finish(optimizer);
}

static optim_optimizer *make_holding(void) {
    optim_config config = base_config();
    config.offload = true;
    config.grad_sum_format = OPTIM_FORMAT_BF16;
    return make_optimizer(config);
}

/* Each piece of its gradient and its sum fills an area, or nearly. */
enum { PIECES = 2, HELD = (4 << 20) + 4097 };

Test(link, a_pass_takes_its_sum_across_in_pieces_beside_the_stream_which_never_waits_for_the_host) {
    optim_optimizer *optimizer = make_holding();
    const optim_tensor tensor =
        TENSOR(HELD, OPTIM_BF16, .master_format = OPTIM_MASTER_NONE, MOMENTS(OPTIM_FORMAT_4BIT));
    float last = 0;
    add_owned(optimizer, tensor);
    OK(optim_prepare(optimizer));
    const struct emulator_counters before = emulator_counts();
    for (int pass = 0; pass < 2; pass++)
        OK(optim_accumulate(optimizer, NULL, OPTIM_ALL_TENSORS));
    EXPECT(emulator_counts().waits == before.waits);
    CUDA_OK(cudaMemsetAsync(tensor.grad, 0, part_bytes(&tensor, G), test_stream()));
    OK(optim_read_state(optimizer, 0, OPTIM_GRAD_SUM, HELD - 1, 1, &last));
    const struct emulator_counters after = emulator_counts();
    EXPECT(last == 2 && after.allocations == before.allocations);
    EXPECT(after.launches - before.launches == 2L * PIECES);
    EXPECT(after.urgent_launches - before.urgent_launches == 2L * PIECES);
    EXPECT(after.bytes_in - before.bytes_in == INT64_C(2) * HELD);
    EXPECT(after.bytes_out - before.bytes_out == INT64_C(4) * HELD);
    finish(optimizer);
}

/* llama-1b's tensors, at one part in SCALE of their sizes. What the GPU holds beside the staging
 * areas grows no faster than they do. */
Test(link, llama_1b_with_held_gradients_takes_under_2_point_1_bytes_a_parameter_on_the_gpu) {
    enum { SCALE = 256, WIDTH = 2048, LAYERS = 16 };
    static const int64_t layer[] = {WIDTH, 512, 512, WIDTH, 8192, 8192, 8192, 1, 1};
    const int64_t largest = INT64_C(128256) * WIDTH / SCALE;
    void *grad = make_buffer((size_t)largest * 2, 0);
    CUDA_OK(cudaStreamSynchronize(test_stream()));
    const int64_t before = emulator_counts().device_bytes;
    optim_optimizer *optimizer = make_holding();
    int64_t parameters = 0, id = 0;
    for (int i = -2; i < LAYERS * LENGTH(layer); i++) {
        const int64_t count =
            i == -2 ? largest : (i < 0 ? 1 : layer[i % LENGTH(layer)]) * WIDTH / SCALE;
        OK(optim_add(optimizer,
                     &(optim_tensor){OPTIM_TENSOR_INIT, .data = make_buffer((size_t)count * 2, 0),
                                     .grad = grad, .count = count, .dtype = OPTIM_BF16},
                     &id));
        parameters += count;
    }
    const int64_t margins = (id + 1) * 512; /* round the test's buffers */
    OK(optim_set_step_options(optimizer, &OPTIONS(.max_grad_norm = 1)));
    OK(optim_accumulate(optimizer, NULL, OPTIM_ALL_TENSORS));
    OK(optim_step(optimizer));
    const optim_memory memory = memory_of(optimizer);
    EXPECT(report_of(optimizer).tensors_updated == id + 1 && memory.grad_sum == 2 * parameters);
    EXPECT(emulator_counts().device_bytes - before - margins == 2 * parameters + memory.on_gpu);
    const double bytes = (double)(2 * parameters + memory.on_gpu - memory.staging) * SCALE;
    NEAR((bytes + (double)memory.staging) / (double)(parameters * SCALE), 2.05, 0.05);
    finish(optimizer);
}

Test(link, a_failure_to_pin_says_so_and_loses_nothing) {
    optim_optimizer *optimizer = make_offloading();
    optim_config config = base_config();
    const optim_tensor tensor = TENSOR(64, .moment2_format = OPTIM_FORMAT_8BIT);
    add_owned(optimizer, tensor);
    OK(optim_step(optimizer));
    const uint64_t before = fingerprint(optimizer);
    config.offload = config.amsgrad = true;
    emulator_set_lack(EMULATOR_LACKS_PINNED_MEMORY);
    REFUSED(optim_add(optimizer, (optim_tensor[]){without_state(TENSOR(1000))}, NULL),
            OPTIM_ERROR_OUT_OF_MEMORY, "could not pin 4000 bytes of host memory (WSL2");
    REFUSED(optim_set_config(optimizer, 0, &config), OPTIM_ERROR_OUT_OF_MEMORY, "could not pin");
    EXPECT(fingerprint(optimizer) == before);
    OK(optim_step(optimizer));
    ALL_NEAR(&tensor, P, 0.8, 0.01);
    finish(optimizer);
}

/* A row of m is a page, and any access to the rows that are not listed would crash. */
Test(link, only_listed_rows_are_touched_even_in_system_memory) {
    enum { WIDTH = 1024, ROWS = 8, ROW_BYTES = WIDTH * sizeof(float) };
    const optim_config config = base_config();
    optim_tensor table =
        TENSOR((int64_t)ROWS * WIDTH, .sparsity = OPTIM_SPARSE_LAZY, .row_width = WIDTH);
    float(*m)[WIDTH] =
        mmap(NULL, (size_t)ROWS * ROW_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(m != MAP_FAILED && mprotect(m[5], ROW_BYTES, PROT_READ | PROT_WRITE) == 0);
    table.moment1 = m;
    give_rows(&table, OPTIM_INDEX_I64, (int64_t[]){5}, 1, (double[WIDTH]){1});
    for (int reaches = 0; reaches < 2; reaches++) {
        emulator_reach_system_memory(reaches);
        optim_context *context = make_context(device_options());
        if (reaches)
            OK(optim_adam_dense(context, &config, &table));
        else
            REFUSED(optim_adam_dense(context, &config, &table), OPTIM_ERROR_INVALID,
                    "take it from optim_allocate_pinned");
        OK(optim_context_destroy(context));
    }
    NEAR(at(&table, P, INT64_C(5) * WIDTH), 0.9, 1e-6);
    NEAR(m[5][0], 0.1, 1e-7);
    munmap(m, (size_t)ROWS * ROW_BYTES);
    release_buffers();
}

Test(link, system_memory_is_not_staged_since_its_copies_would_make_the_host_wait) {
    optim_tensor tensor = TENSOR(STAGED);
    tensor.moment1 = make_scratch(STAGED * sizeof(float));
    tensor.moment2 = make_scratch(STAGED * sizeof(float));
    emulator_reach_system_memory(true);
    optim_optimizer *plan = make_plan(&tensor, 1);
    const int64_t copies = emulator_counts().copies;
    OK(optim_step(plan));
    EXPECT(emulator_counts().copies == copies);
    ALL_NEAR(&tensor, P, 0.9, 1e-6);
    finish(plan);
}

static optim_status add_step_and_destroy(optim_optimizer *optimizer, const optim_tensor *tensor) {
    optim_status status = optim_add(optimizer, tensor, NULL);
    if (status == OPTIM_OK)
        status = optim_accumulate(optimizer, NULL, OPTIM_ALL_TENSORS);
    if (status == OPTIM_OK)
        status = optim_step(optimizer);
    const optim_status destroyed = optim_destroy(optimizer);
    return status != OPTIM_OK ? status : destroyed;
}

/* The step is skipped, since it is the copies that could outlive their memory. */
Test(link, any_call_may_fail_without_a_copy_that_outlives_the_state) {
    optim_tensor tensor = without_state(TENSOR(STAGED / 2, OPTIM_F64));
    tensor.grad_sum_format = OPTIM_FORMAT_FULL;
    const int32_t *skip = make_copy(&(int32_t){1}, sizeof *skip);
    int failing = 0;
    for (bool has_failed = true; has_failed;) {
        optim_optimizer *optimizer = make_offloading();
        OK(optim_set_step_options(optimizer, &OPTIONS(.skip = skip)));
        emulator_fail_call(++failing);
        const optim_status status = add_step_and_destroy(optimizer, &tensor);
        has_failed = emulator_call_name(failing) != NULL;
        set_scene("call %d, to %s, fails", failing,
                  has_failed ? emulator_call_name(failing) : "none");
        emulator_fail_call(0);
        EXPECT(status == (has_failed ? OPTIM_ERROR_DEVICE : OPTIM_OK));
        CUDA_OK(cudaDeviceSynchronize());
    }
    EXPECT(failing > 100);
    release_buffers();
}
