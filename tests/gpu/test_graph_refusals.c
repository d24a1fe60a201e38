/* What is refused during capture and while a graph holds a step, without harm to either. */
#include "gpu/fixture.h"

#define IN_GRAPH(call, words) REFUSED(call, OPTIM_ERROR_IN_GRAPH, words)

struct subject {
    optim_optimizer *optimizer;
    optim_tensor stepped, frozen, spare;
};

static struct subject make_subject(void) {
    struct subject subject = {make_optimizer(base_config()), without_state(TENSOR(10)),
                              without_state(TENSOR(10)), TENSOR(10)};
    subject.frozen.frozen = true;
    OK(optim_add(subject.optimizer, &subject.stepped, NULL));
    OK(optim_add(subject.optimizer, &subject.frozen, NULL));
    OK(optim_prepare(subject.optimizer));
    return subject;
}

static void expect_reshaping(const struct subject *subject, optim_status status,
                             const char *words) {
    optim_config amsgrad = base_config();
    amsgrad.amsgrad = true;
    REFUSED(optim_set_data(subject->optimizer, 0, subject->spare.data), status, words);
    REFUSED(optim_set_frozen(subject->optimizer, 1, false), status, words);
    REFUSED(optim_set_config(subject->optimizer, 0, &amsgrad), status, words);
    REFUSED(optim_add_group(subject->optimizer, &amsgrad, NULL), status, words);
    REFUSED(optim_remove(subject->optimizer, 0), status, words);
    REFUSED(optim_add(subject->optimizer, &subject->stepped, NULL), status, words);
    REFUSED(optim_destroy(subject->optimizer), status, words);
}

static void expect_settings_and_state_refused(optim_optimizer *optimizer) {
    const optim_config config = base_config();
    float value = 0;
    int64_t steps = 0;
    IN_GRAPH(optim_set_lr(optimizer, 0, 0.5), "captured");
    IN_GRAPH(optim_set_lr_scale(optimizer, 0, 0.5), "captured");
    IN_GRAPH(optim_set_config(optimizer, 0, &config), "captured");
    IN_GRAPH(optim_read_state(optimizer, 0, OPTIM_MOMENT1, 0, 1, &value), "captured");
    IN_GRAPH(optim_write_state(optimizer, 0, OPTIM_MOMENT1, 0, 1, &value), "captured");
    IN_GRAPH(optim_get_step_count(optimizer, 0, &steps), "captured");
    IN_GRAPH(optim_set_step_count(optimizer, 0, 5), "captured");
}

static void expect_kernels_refused(optim_context *context, const optim_tensor *tensor) {
    const optim_config config = base_config();
    optim_optimizer *made = NULL;
    IN_GRAPH(optim_adam_dense(context, &config, tensor), "captured");
    IN_GRAPH(optim_adam_multi(context, &config, 1, tensor, 1), "captured");
    IN_GRAPH(optim_adam_fused(context, &config, 1, tensor, 1, NULL, NULL), "captured");
    IN_GRAPH(optim_plan_create(context, &config, 1, tensor, 1, &made), "captured");
    IN_GRAPH(optim_create(context, &config, &made), "captured");
}

Test(graph_refusals, calls_that_cannot_be_captured_leave_the_capture_valid) {
    const struct subject subject = make_subject();
    optim_report report = {OPTIM_REPORT_INIT};
    begin_capture();
    expect_reshaping(&subject, OPTIM_ERROR_IN_GRAPH, "being captured");
    expect_settings_and_state_refused(subject.optimizer);
    expect_kernels_refused(optim_get_context(subject.optimizer), &subject.spare);
    OK(optim_step(subject.optimizer));
    IN_GRAPH(optim_get_report(subject.optimizer, &report), "captured");
    IN_GRAPH(optim_release_graphs(subject.optimizer), "captured");
    cudaGraphExec_t graph = end_capture();
    replay(graph, 2);
    ALL_NEAR(&subject.stepped, P, 0.8, 1e-6);
    ALL_NEAR(&subject.spare, P, 1, 0);
    release_graph(graph, subject.optimizer);
    finish(subject.optimizer);
}

Test(graph_refusals, a_changed_optimizer_must_be_prepared_before_capture) {
    const struct subject subject = make_subject();
    OK(optim_add(subject.optimizer, &subject.spare, NULL));
    begin_capture();
    IN_GRAPH(optim_step(subject.optimizer), "optim_prepare");
    IN_GRAPH(optim_prepare(subject.optimizer), "captured");
    CUDA_OK(cudaGraphExecDestroy(end_capture()));
    OK(optim_step(subject.optimizer));
    ALL_NEAR(&subject.spare, P, 0.9, 1e-6);
    finish(subject.optimizer);
}

Test(graph_refusals, nothing_that_a_graph_uses_moves_until_it_is_released) {
    const struct subject subject = make_subject();
    OK(optim_release_graphs(subject.optimizer));
    cudaGraphExec_t graph = capture_step(subject.optimizer);
    expect_reshaping(&subject, OPTIM_ERROR_IN_GRAPH, "optim_release_graphs");
    replay(graph, 1);
    ALL_NEAR(&subject.stepped, P, 0.9, 1e-6);
    release_graph(graph, subject.optimizer);
    expect_reshaping(&subject, OPTIM_OK, "");
    release_buffers();
}

TEST(graph_refusals, more_rows_than_before_wait_for_the_release) {
    enum { MANY = 1000 };
    static const int64_t indices[MANY];
    static const double values[MANY] = {1};
    optim_tensor table = TENSOR(10, .sparsity = OPTIM_SPARSE_LAZY, .row_width = 1);
    give_rows(&table, OPTIM_INDEX_I64, indices, 1, values);
    optim_optimizer *plan = test_plan(&table, 1);
    cudaGraphExec_t graph = capture_step(plan);
    give_rows(&table, OPTIM_INDEX_I64, indices, MANY, values);
    OK(optim_set_rows(plan, 0, table.rows));
    IN_GRAPH(optim_step(plan), "optim_release_graphs");
    replay(graph, 1);
    NEAR(at(&table, P, 0), 0.9, 1e-6);
    release_graph(graph, plan);
    OK(optim_step(plan));
    NEAR(at(&table, P, 0), 0.8, 1e-6);
}

Test(graph_refusals, a_context_with_scratch_is_not_destroyed_during_capture) {
    const optim_config config = base_config();
    const optim_tensor tensor = TENSOR(10);
    optim_context *context = make_context(device_options());
    OK(optim_adam_dense(context, &config, &tensor));
    begin_capture();
    IN_GRAPH(optim_context_destroy(context), "captured");
    CUDA_OK(cudaGraphExecDestroy(end_capture()));
    OK(optim_adam_dense(context, &config, &tensor));
    OK(optim_context_destroy(context));
    ALL_NEAR(&tensor, P, 0.8, 1e-6);
    release_buffers();
}

static cudaStream_t begin_other_capture(unsigned stream_flags) {
    cudaStream_t other = NULL;
    CUDA_OK(cudaStreamCreateWithFlags(&other, stream_flags));
    CUDA_OK(cudaStreamBeginCapture(other, cudaStreamCaptureModeGlobal));
    return other;
}

/* Fails the test if the capture is invalid. */
static void end_other_capture(cudaStream_t other) {
    cudaGraph_t graph = NULL;
    CUDA_OK(cudaStreamEndCapture(other, &graph));
    CUDA_OK(cudaGraphDestroy(graph));
    CUDA_OK(cudaStreamDestroy(other));
}

TEST(graph_refusals, adding_a_tensor_leaves_a_capture_on_another_stream_valid) {
    const optim_tensor tensor = without_state(TENSOR(10));
    optim_optimizer *optimizer = test_optimizer(base_config());
    cudaStream_t other = begin_other_capture(cudaStreamNonBlocking);
    OK(optim_add(optimizer, &tensor, NULL));
    OK(optim_step(optimizer));
    end_other_capture(other);
    ALL_NEAR(&tensor, P, 0.9, 1e-6);
}

TEST(graph_refusals, the_default_stream_is_not_used_while_a_blocking_stream_captures) {
    const optim_tensor tensor = TENSOR(10);
    optim_optimizer *plan = test_plan(&tensor, 1);
    CUDA_OK(cudaStreamSynchronize(test_stream()));
    OK(optim_context_set_stream(optim_get_context(plan), NULL));
    cudaStream_t other = begin_other_capture(cudaStreamDefault);
    IN_GRAPH(optim_step(plan), "");
    IN_GRAPH(optim_set_lr(plan, 0, 0.5), "");
    IN_GRAPH(optim_destroy(plan), "");
    end_other_capture(other);
    OK(optim_step(plan));
    CUDA_OK(cudaStreamSynchronize(NULL));
    ALL_NEAR(&tensor, P, 0.9, 1e-6);
}

TEST(graph_refusals, a_tensors_limit_may_change_but_not_come_or_go) {
    optim_config config = base_config();
    config.beta1 = 0;
    config.max_tensor_norm = 1;
    optim_optimizer *optimizer = test_optimizer(config);
    const optim_tensor tensor = described(optimizer, add_owned(optimizer, TENSOR(100)));
    OK(optim_prepare(optimizer));
    cudaGraphExec_t graph = capture_step(optimizer);
    config.max_tensor_norm = 0;
    REFUSED(optim_set_config(optimizer, 0, &config), OPTIM_ERROR_IN_GRAPH,
            "clipping of each tensor");
    config.max_tensor_norm = 5;
    OK(optim_set_config(optimizer, 0, &config));
    replay(graph, 1);
    ALL_NEAR(&tensor, M, 0.5, 0);
    release_graph(graph, optimizer);
}

Test(graph_refusals, held_gradients_cannot_be_captured_since_a_replay_would_not_count_passes) {
    optim_config config = base_config();
    config.grad_sum_format = OPTIM_FORMAT_FULL;
    optim_optimizer *optimizer = make_optimizer(config);
    const optim_tensor tensor = TENSOR(10);
    add_owned(optimizer, tensor);
    OK(optim_accumulate(optimizer, NULL, OPTIM_ALL_TENSORS));
    begin_capture();
    IN_GRAPH(optim_accumulate(optimizer, NULL, OPTIM_ALL_TENSORS), "add to held gradients");
    IN_GRAPH(optim_step(optimizer), "step held gradients");
    release_graph(end_capture(), optimizer);
    OK(optim_step(optimizer));
    NEAR(read_doubles(optimizer, 0, OPTIM_MOMENT1)[0], 0.1, 1e-7);
    finish(optimizer);
}
