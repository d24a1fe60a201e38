/* Steps that are captured in a CUDA graph and replayed. */
#include <stdlib.h>

#include "fused/slice.h"
#include "gpu/fixture.h"

TEST(graphs, capture_does_nothing_and_each_replay_is_the_next_step) {
    const optim_tensor tensors[] = {TENSOR(2 * CHUNK_ELEMENTS + 3), TENSOR(7, OPTIM_F64)};
    optim_optimizer *plan = test_plan(tensors, LENGTH(tensors));
    cudaGraphExec_t graph = capture_step(plan);
    EXPECT(steps_of(&tensors[0]) == 0);
    replay(graph, 4);
    for (int i = 0; i < LENGTH(tensors); i++) {
        ALL_NEAR(&tensors[i], P, 0.6, 1e-6);
        EXPECT(steps_of(&tensors[i]) == 4);
    }
    release_graph(graph, plan);
}

static void *allocate_in_stream_order(void *user, size_t bytes, size_t alignment, int32_t device,
                                      void *stream) {
    (void)user;
    void *memory = NULL;
    if (device == OPTIM_HOST) {
        EXPECT(posix_memalign(&memory, alignment, bytes) == 0);
        return memset(memory, 0, bytes);
    }
    memory = device_allocate(bytes);
    keep_stream_busy();
    CUDA_OK(cudaMemsetAsync(memory, 0, bytes, stream));
    return memory;
}

static void release(void *user, void *memory, size_t bytes, int32_t device, void *stream) {
    (void)user, (void)bytes, (void)stream;
    (device == OPTIM_HOST ? free : device_release)(memory);
}

TEST(graphs, an_allocator_may_zero_its_memory_on_the_stream) {
    const optim_allocator allocator = {OPTIM_ALLOCATOR_INIT, .allocate = allocate_in_stream_order,
                                       .release = release, .zeroes = true};
    const optim_config config = base_config();
    const optim_tensor tensor = TENSOR(10);
    optim_context_options options = device_options();
    options.allocator = &allocator;
    optim_context *context = make_context(options);
    optim_optimizer *plan = NULL;
    OK(optim_plan_create(context, &config, 1, &tensor, 1, &plan));
    optim_context_destroy(context);
    OK(optim_prepare(plan));
    cudaGraphExec_t graph = capture_step(plan);
    replay(graph, 2);
    ALL_NEAR(&tensor, P, 0.8, 1e-6);
    release_graph(graph, plan);
    finish(plan);
}

TEST(graphs, each_replay_reads_the_lr_and_the_count_that_are_on_the_device) {
    optim_tensor tensor = TENSOR(10);
    optim_config config = base_config();
    float *lr = make_buffer(sizeof *lr, 0), steps = 0;
    tensor.float_step = make_buffer(sizeof steps, 0);
    config.device_lr = lr;
    optim_optimizer *plan = test_plan(&tensor, 1);
    OK(optim_set_config(plan, 0, &config));
    cudaGraphExec_t graph = capture_step(plan);
    for (int i = 1; i <= 3; i++) {
        to_device(lr, &(float){(float)i / 8}, sizeof *lr);
        replay(graph, 1);
    }
    ALL_NEAR(&tensor, P, 0.25, 1e-6);
    to_host(&steps, tensor.float_step, sizeof steps);
    EXPECT(steps == 3);
    release_graph(graph, plan);
}

TEST(graphs, a_new_lr_config_and_lr_scale_reach_later_replays) {
    const optim_tensor tensors[] = {TENSOR(10), TENSOR(10)};
    optim_config config = base_config();
    optim_optimizer *plan = test_plan(tensors, LENGTH(tensors));
    cudaGraphExec_t graph = capture_step(plan);
    keep_stream_busy();
    replay(graph, 1);
    OK(optim_set_lr(plan, 0, 0.01));
    replay(graph, 1);
    OK(optim_set_lr_scale(plan, 1, 3));
    replay(graph, 1);
    config.lr = 0.001;
    OK(optim_set_config(plan, 0, &config));
    replay(graph, 1);
    ALL_NEAR(&tensors[0], P, 1 - 0.1 - 0.01 - 0.01 - 0.001, 1e-6);
    ALL_NEAR(&tensors[1], P, 1 - 0.1 - 0.01 - 0.03 - 0.003, 1e-6);
    release_graph(graph, plan);
}

/* Every third list leaves the first tensor out. */
static void choose_list(optim_optimizer *plan, void *const *grads, int list) {
    OK(optim_set_grad(plan, 0, list % 3 == 1 ? NULL : grads[list]));
    OK(optim_set_grad(plan, 1, grads[list]));
}

/* Too many for the room that is set aside, so the last ones carry their lists with them. */
static uint64_t run_many_lists(bool with_graphs) {
    enum { LISTS = 12, STEPS = 40 };
    const optim_tensor tensors[] = {TENSOR(50), TENSOR(50)};
    void *grads[LISTS];
    cudaGraphExec_t graphs[LISTS];
    for (int list = 0; list < LISTS; list++)
        grads[list] = make_gradient(tensors, list - 4.5);
    optim_optimizer *plan = test_plan(tensors, LENGTH(tensors));
    OK(optim_step(plan));
    for (int list = 0; with_graphs && list < LISTS; list++) {
        choose_list(plan, grads, list);
        graphs[list] = capture_step(plan);
    }
    for (int step = 0; step < STEPS; step++) {
        const int list = step % 3 ? step * 5 % LISTS : 0;
        const bool replays = with_graphs && step % 3;
        choose_list(plan, grads, replays ? 0 : list);
        if (replays)
            replay(graphs[list], 1);
        else
            OK(optim_step(plan));
    }
    for (int list = 0; with_graphs && list < LISTS; list++)
        release_graph(graphs[list], plan);
    return digest(tensors, LENGTH(tensors));
}

TEST(graphs, any_number_of_graphs_and_eager_steps_each_keep_their_own_gradients) {
    EXPECT(run_many_lists(true) == run_many_lists(false));
}

TEST(graphs, a_replay_that_is_still_queued_at_the_release_keeps_its_gradients) {
    const optim_tensor tensor = TENSOR(10);
    void *zeros = make_gradient(&tensor, 0);
    optim_optimizer *plan = test_plan(&tensor, 1);
    cudaGraphExec_t first = capture_step(plan);
    keep_stream_busy();
    replay(first, 1);
    OK(optim_release_graphs(plan));
    OK(optim_set_grad(plan, 0, zeros));
    cudaGraphExec_t second = capture_step(plan);
    ALL_NEAR(&tensor, M, 0.1, 1e-7);
    CUDA_OK(cudaGraphExecDestroy(first));
    release_graph(second, plan);
}

TEST(graphs, a_step_after_release_does_not_use_the_gradients_of_the_last_replay) {
    const optim_tensor tensor = TENSOR(10);
    void *zeros = make_gradient(&tensor, 0);
    optim_optimizer *plan = test_plan(&tensor, 1);
    cudaGraphExec_t graph = capture_step(plan);
    OK(optim_set_grad(plan, 0, zeros));
    OK(optim_step(plan));
    replay(graph, 1);
    release_graph(graph, plan);
    OK(optim_step(plan));
    ALL_NEAR(&tensor, M, 0.09, 1e-7);
}

enum { LISTED = 4, TABLE_ROWS = 7, ROW_WIDTH = OPTIM_BLOCK_ELEMENTS };

static void write_gradients(const optim_tensor *dense, const optim_tensor *table, int step,
                            bool overflows) {
    int64_t indices[LISTED];
    for (int i = 0; i < LISTED; i++)
        indices[i] = (step + i * i * i) % TABLE_ROWS; /* the second and third are the same */
    to_device((void *)table->rows->indices, indices, sizeof indices);
    fill(dense, G, 300 * (step - 1.5));
    fill(table, G, 100 * (step + 1));
    if (overflows)
        put_at(step % 2 ? table : dense, G, ROW_WIDTH, INFINITY);
}

static uint64_t run_fused(struct spec spec, bool in_graph) {
    static const bool overflows[] = {false, true, false, false, true, false};
    static const double next_scales[] = {1, 0.5, 0.5, 1, 0.5, 0.5};
    static const int64_t indices[LISTED];
    static const double values[LISTED * ROW_WIDTH];
    optim_tensor tensors[2];
    spec.count = CHUNK_ELEMENTS + 5;
    tensors[0] = make_tensor(spec);
    spec.count = (int64_t)TABLE_ROWS * ROW_WIDTH;
    spec.sparsity = OPTIM_SPARSE_LAZY;
    spec.row_width = ROW_WIDTH;
    tensors[1] = make_tensor(spec);
    give_rows(&tensors[1], OPTIM_INDEX_I64, indices, LISTED, values);
    optim_optimizer *plan = make_plan(tensors, LENGTH(tensors));
    clip_and_scale(plan);
    OK(optim_prepare(plan));

    cudaGraphExec_t graph = in_graph ? capture_step(plan) : NULL;
    for (int step = 0; step < LENGTH(overflows); step++) {
        write_gradients(&tensors[0], &tensors[1], step, overflows[step]);
        if (in_graph)
            replay(graph, 1);
        else
            OK(optim_step(plan));
        const optim_report report = report_of(plan);
        EXPECT(report.skipped == overflows[step] && (report.skipped || report.clip < 1));
        NEAR(report.loss_scale, FIRST_LOSS_SCALE * next_scales[step], 0);
    }
    EXPECT(steps_of(&tensors[0]) == 4 && steps_of(&tensors[1]) == 4);
    const uint64_t result = digest(tensors, LENGTH(tensors));
    if (in_graph)
        release_graph(graph, plan);
    finish(plan);
    return result;
}

TEST(graphs, fused_replays_with_new_rows_and_overflows_give_the_bits_of_eager_steps) {
    const struct spec specs[] = {
        {.dtype = OPTIM_F32},
        {.dtype = OPTIM_BF16, .master_format = OPTIM_MASTER_SPLIT8, MOMENTS(OPTIM_FORMAT_BF16)},
        {.dtype = OPTIM_BF16,
         .master_format = OPTIM_MASTER_STOCHASTIC,
         MOMENTS(OPTIM_FORMAT_8BIT)}};
    for (int i = 0; i < LENGTH(specs); i++) {
        set_scene("spec %d", i);
        EXPECT(run_fused(specs[i], true) == run_fused(specs[i], false));
    }
}

TEST(graphs, replays_start_the_averages_and_move_those_of_idle_tensors_and_rows) {
    optim_config config = base_config();
    config.ema_decay = 0.5;
    optim_optimizer *optimizer = test_optimizer(config);
    optim_tensor table = TENSOR(2, .sparsity = OPTIM_SPARSE_LAZY, .row_width = 1), idle = TENSOR(1);
    int32_t *skip = make_copy(&(int32_t){1}, sizeof *skip);
    give_rows(&table, OPTIM_INDEX_I64, (int64_t[]){0}, 1, (double[]){1});
    idle.grad = NULL;
    add_owned(optimizer, table);
    add_owned(optimizer, idle);
    OK(optim_set_step_options(optimizer, &OPTIONS(.skip = skip)));
    OK(optim_prepare(optimizer));
    cudaGraphExec_t graph = capture_step(optimizer);
    replay(graph, 1);
    fill(&table, P, 3);
    fill(&idle, P, 3);
    to_device(skip, &(int32_t){0}, sizeof *skip);
    replay(graph, 1);
    fill(&idle, P, 2.9);
    to_device((void *)table.rows->indices, &(int64_t){1}, sizeof(int64_t));
    config.ema_decay = 0.25;
    OK(optim_set_config(optimizer, 0, &config));
    replay(graph, 2);
    NEAR(read_doubles(optimizer, 0, OPTIM_EMA)[0], 2.9 + 0.05 / 16, 1e-6);
    NEAR(read_doubles(optimizer, 1, OPTIM_EMA)[0], 2.9 + 0.1 / 16, 1e-6);
    release_graph(graph, optimizer);
}

TEST(graphs, each_replay_takes_the_lr_multiplier_and_updates_the_ema_and_the_norms) {
    optim_config config = base_config();
    config.ema_decay = 0.5;
    optim_optimizer *optimizer = test_optimizer(config);
    const optim_tensor tensor = TENSOR(4);
    double norm = 0;
    add_owned(optimizer, tensor);
    OK(optim_keep_grad_norms(optimizer, true));
    OK(optim_prepare(optimizer));
    cudaGraphExec_t graph = capture_step(optimizer);
    replay(graph, 1);
    OK(optim_set_lr_multiplier(optimizer, 2));
    replay(graph, 1);
    OK(optim_use_ema(optimizer, true));
    ALL_NEAR(&tensor, P, 0.825, 1e-6);
    OK(optim_use_ema(optimizer, false));
    ALL_NEAR(&tensor, P, 0.7, 1e-6);
    OK(optim_get_grad_norms(optimizer, NULL, OPTIM_ALL_TENSORS, &norm, NULL));
    EXPECT(norm == 2);
    REFUSED(optim_keep_grad_norms(optimizer, false), OPTIM_ERROR_IN_GRAPH, "keeping norms");
    REFUSED(optim_resize(optimizer, 0, &(optim_new_rows){OPTIM_NEW_ROWS_INIT}),
            OPTIM_ERROR_IN_GRAPH, "resize");
    release_graph(graph, optimizer);
}
