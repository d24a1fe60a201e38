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
