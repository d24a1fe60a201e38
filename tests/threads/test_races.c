/* Work for ThreadSanitizer to watch. It cannot see how OpenMP orders its threads, so a step's tasks
 * run on POSIX threads here, and nothing needs suppressing. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "support/checkpoints.h"
#include "support/scenario.h"

enum { TASKS = 3, LAYER_ROWS = 12800, LAYER_COLUMNS = 2 };

struct task {
    void (*run)(void *work, int32_t index);
    void *work;
    int32_t index;
    pthread_t thread;
};

static void *start_task(void *argument) {
    const struct task *task = argument;
    task->run(task->work, task->index);
    return NULL;
}

static void on_threads(void *user, int32_t count, void (*run)(void *, int32_t), void *work) {
    struct task tasks[TASKS];
    (void)user;
    EXPECT(count <= TASKS);
    for (int32_t i = 0; i < count; i++) {
        tasks[i] = (struct task){.run = run, .work = work, .index = i};
        EXPECT(pthread_create(&tasks[i].thread, NULL, start_task, &tasks[i]) == 0);
    }
    for (int32_t i = 0; i < count; i++)
        EXPECT(pthread_join(tasks[i].thread, NULL) == 0);
}

static const optim_context_options threaded = {OPTIM_CONTEXT_OPTIONS_INIT, .threads = TASKS,
                                               .parallel_for = on_threads};

static void mixed_list(void *digests, int32_t index) {
    ((uint64_t *)digests)[index] = run_scenario((struct scenario){
        .seed = 3, .route = index ? OBJECT : FUSED, .fused = true, .options = threaded});
}

Test(races, none_between_two_lists_of_mixed_formats_or_among_their_tasks) {
    uint64_t digests[2];
    on_threads(NULL, 2, mixed_list, digests);
    EXPECT(digests[0] == digests[1]);
}

struct lives {
    optim_context *context;
    char folder[32];
    uint64_t fingerprints[2];
};

static void step_as_a_layer(const struct run *run) {
    static const float matrix[LAYER_ROWS] = {1};
    OK(optim_set_grad(run->optimizer, 0, NULL));
    OK(optim_apply_linear(run->optimizer, 0,
                          &(optim_linear){OPTIM_LINEAR_INIT, .sgemm = outer_product,
                                          .inputs = matrix, .output_grads = matrix, .batch = 1,
                                          .in_features = LAYER_COLUMNS,
                                          .out_features = LAYER_ROWS}));
    OK(optim_set_grad(run->optimizer, 0, run->tensor.grad));
}

static void whole_life(void *argument, int32_t index) {
    struct lives *lives = argument;
    char path[64], message[32];
    snprintf(path, sizeof path, "%s/%d", lives->folder, index);
    snprintf(message, sizeof message, "lr is %d", -1 - index);
    optim_config config = base_config();
    config.amsgrad = true;

    struct run run = begin_run(lives->context, &storages[0], (int64_t)LAYER_ROWS * LAYER_COLUMNS);
    REFUSED(optim_set_lr(run.optimizer, 0, -1 - index), OPTIM_ERROR_INVALID, message);
    step_as_a_layer(&run);
    OK(optim_set_config(run.optimizer, 0, &config));
    OK(optim_set_loss_scaling(run.optimizer, &(optim_loss_scaling)OPTIM_LOSS_SCALING_DEFAULTS));
    advance(&run, 0, 1);
    OK(optim_save(run.optimizer, &SAVING(.path = path, .weights = true)));
    OK(optim_load(run.optimizer, &LOADING(.path = path, .weights = true)));
    advance(&run, 1, 2);
    lives->fingerprints[index] = fingerprint(run.optimizer);
    EXPECT(unlink(path) == 0);
    release_buffers();
}

Test(races, none_between_two_optimizers_that_share_a_context_and_a_folder) {
    struct lives lives = {.context = make_context(threaded), .folder = "/tmp/optim-races-XXXXXX"};
    EXPECT(mkdtemp(lives.folder));
    on_threads(NULL, 2, whole_life, &lives);
    EXPECT(lives.fingerprints[0] == lives.fingerprints[1]);
    EXPECT(rmdir(lives.folder) == 0);
    OK(optim_context_destroy(lives.context));
}

static void step_shared_weights(void *tensors, int32_t index) {
    const optim_config config = base_config();
    optim_context *context = make_context(threaded);
    OK(optim_adam_dense(context, &config, (optim_tensor *)tensors + index));
    OK(optim_context_destroy(context));
}

/* The sanitizer must report this one, which shows that it sees into the loops. */
Test(planted, two_optimizers_step_the_same_weights) {
    optim_tensor tensors[] = {TENSOR(4096), TENSOR(4096)};
    tensors[1].data = tensors[0].data;
    on_threads(NULL, 2, step_shared_weights, tensors);
    release_buffers();
}
