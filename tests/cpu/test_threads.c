/* Threads, forks and the caller's floating-point mode. */
#include <fenv.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef _WIN32
#include <windows.h>

#include <tlhelp32.h>
#else
#include <sys/wait.h>
#include <unistd.h>
#endif

#ifdef _OPENMP
#include <omp.h>
#endif

#include "fused/fp_mode.h"
#include "support/scenario.h"

enum { LARGE = 100000 };

static optim_context_options with_threads(int32_t threads) {
    return (optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT, .threads = threads};
}

struct loop_log {
    int calls;
    int32_t tasks;
};

static void run_backwards(void *user, int32_t count, void (*task)(void *, int32_t), void *work) {
    struct loop_log *log = user;
    log->calls++;
    log->tasks = count;
    while (count-- > 0)
        task(work, count);
}

static optim_context_options with_own_loop(int32_t threads, struct loop_log *log) {
    return (optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT, .threads = threads,
                                   .parallel_for = run_backwards, .parallel_for_user = log};
}

TEST(threads, the_callers_parallel_for_gives_the_same_bits_in_any_order) {
    struct loop_log log = {0};
    struct scenario scenario = {
        .seed = 5, .route = PLAN, .fused = true, .options = with_threads(1)};
    const uint64_t wanted = run_scenario(scenario);
    for (int32_t threads = 2; threads < 6; threads++) {
        scenario.options = with_own_loop(threads, &log);
        EXPECT(run_scenario(scenario) == wanted && log.tasks > 1);
    }
}

TEST(threads, a_list_takes_one_parallel_region_and_a_small_one_none) {
    const optim_config config = base_config();
    struct loop_log log = {0};
    optim_context *context = make_context(with_own_loop(8, &log));
    const optim_tensor tensors[] = {TENSOR(500), TENSOR(LARGE), TENSOR(3), TENSOR(LARGE)};
    OK(optim_adam_multi(context, &config, 1, tensors, 1));
    EXPECT(log.calls == 0);
    OK(optim_adam_multi(context, &config, 1, tensors, LENGTH(tensors)));
    EXPECT(log.calls == 1 && log.tasks == 8);
    for (int i = 1; i < LENGTH(tensors); i++) {
        ALL_NEAR(&tensors[i], P, 0.9, 1e-6);
        EXPECT(steps_of(&tensors[i]) == 1);
    }
    REFUSED(optim_context_set_threads(context, 0), OPTIM_ERROR_INVALID, "parallel_for needs");
    REFUSED(optim_context_set_threads(context, -2), OPTIM_ERROR_INVALID, "threads is -2");
    optim_context_destroy(context);
}

/* A dense tensor with an average, one whose average only moves, and a lazy table, with clipping. */
static uint64_t step_large_tensors(optim_context_options where) {
    enum { COUNT = 400007, WIDTH = 48, ROWS = 5000, LISTED = 9000 };
    optim_config configs[] = {base_config(), base_config()};
    optim_tensor tensors[] = {TENSOR(COUNT, .ema = true), TENSOR(COUNT, .ema = true),
                              TENSOR((int64_t)ROWS * WIDTH, .group = 1,
                                     .sparsity = OPTIM_SPARSE_LAZY, .row_width = WIDTH)};
    int64_t *indices = make_scratch(LISTED * sizeof *indices);
    double *values = make_scratch((size_t)LISTED * WIDTH * sizeof *values);
    for (int i = 0; i < LISTED * WIDTH; i++)
        values[i] = sin(i);
    for (int64_t i = 0; i < LISTED; i++)
        indices[i] = i * i % ROWS;
    put(&tensors[0], G, values);
    fill(&tensors[1], E, 3);
    tensors[1].grad = NULL;
    give_rows(&tensors[2], OPTIM_INDEX_I64, indices, LISTED, values);
    configs[0].ema_decay = 0.5;

    optim_context *context = make_context(where);
    const optim_step_options options = {OPTIM_STEP_OPTIONS_INIT, .max_grad_norm = 1};
    OK(optim_adam_fused(context, configs, 2, tensors, LENGTH(tensors), &options, NULL));
    optim_context_destroy(context);
    ALL_NEAR(&tensors[1], E, 2, 0);
    return digest(tensors, LENGTH(tensors));
}

/* When the threads run one after another, the first takes all that it can of the others' shares. */
TEST(threads, a_thread_that_is_ahead_takes_over_work_and_no_bit_changes) {
    struct loop_log log = {0};
    const uint64_t wanted = step_large_tensors(with_threads(1));
    for (int32_t threads = 2; threads <= 3; threads++) {
        EXPECT(step_large_tensors(with_own_loop(threads, &log)) == wanted && log.tasks == threads);
        EXPECT(step_large_tensors(with_threads(threads)) == wanted);
    }
}

static void step_on_new_context(const optim_tensor *tensor) {
    const optim_config config = base_config();
    optim_context *context = make_context(with_threads(3));
    OK(optim_adam_dense(context, &config, tensor));
    optim_context_destroy(context);
}

#ifndef _WIN32

TEST(fork, a_child_steps_after_its_parent_has_used_threads) {
    const optim_tensor tensor = TENSOR(LARGE);
    int status = 0;
    step_on_new_context(&tensor);
    const pid_t child = fork();
    if (child == 0) {
        alarm(60);
        step_on_new_context(&tensor);
        _exit(!(fabs(at(&tensor, P, 0) - 0.8) + fabs(at(&tensor, P, LARGE - 1) - 0.8) < 1e-6));
    }
    EXPECT(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 0);
    step_on_new_context(&tensor);
    ALL_NEAR(&tensor, P, 0.8, 1e-6);
}

#endif

#ifdef _OPENMP

TEST(threads, steps_work_inside_the_callers_parallel_region) {
    const optim_tensor tensors[] = {TENSOR(LARGE), TENSOR(LARGE)};
#pragma omp parallel for num_threads(2)
    for (int i = 0; i < 2; i++)
        step_on_new_context(&tensors[i]);
    ALL_NEAR(&tensors[0], P, 0.9, 1e-6);
    ALL_NEAR(&tensors[1], P, 0.9, 1e-6);
}

#ifdef _WIN32

static int threads_in_process(void) {
    int count = 0;
    THREADENTRY32 thread = {.dwSize = sizeof thread};
    HANDLE all = CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0);
    for (BOOL more = Thread32First(all, &thread); more; more = Thread32Next(all, &thread))
        count += thread.th32OwnerProcessID == GetCurrentProcessId();
    CloseHandle(all);
    return count;
}

#else

static int threads_in_process(void) {
    char line[256];
    long count = 0;
    FILE *status = fopen("/proc/self/status", "r");
    EXPECT(status);
    while (fgets(line, sizeof line, status))
        if (strncmp(line, "Threads:", 8) == 0)
            count = strtol(line + 8, NULL, 10);
    fclose(status);
    return (int)count;
}

#endif

TEST(threads, a_set_count_wins_over_openmps_setting) {
    const optim_config config = base_config();
    const optim_tensor tensor = TENSOR(LARGE);
    optim_context_info info = {OPTIM_CONTEXT_INFO_INIT};
    optim_context *context = make_context(with_threads(0));
    omp_set_num_threads(1);
    OK(optim_adam_dense(context, &config, &tensor));
    OK(optim_context_get_info(context, &info));
    EXPECT(info.threads == 1);

    const int before = threads_in_process();
    OK(optim_context_set_threads(context, 3));
    OK(optim_adam_dense(context, &config, &tensor));
    OK(optim_context_get_info(context, &info));
    EXPECT(info.threads == 3 && threads_in_process() >= before + 2);
    ALL_NEAR(&tensor, P, 0.8, 1e-6);
    optim_context_destroy(context);
}

#endif

static void *fail_elsewhere(void *unused) {
    EXPECT(strcmp(optim_last_error(), "") == 0);
    REFUSED(optim_step(NULL), OPTIM_ERROR_INVALID, "optimizer is NULL");
    return unused;
}

TEST(threads, each_thread_has_its_own_last_error) {
    pthread_t thread;
    REFUSED(optim_adam_defaults(NULL), OPTIM_ERROR_INVALID, "config is NULL");
    EXPECT(pthread_create(&thread, NULL, fail_elsewhere, NULL) == 0);
    EXPECT(pthread_join(thread, NULL) == 0);
    EXPECT(strcmp(optim_last_error(), "config is NULL") == 0);
}

static uint64_t step_in_mode(int rounding, bool flush) {
    const optim_config config = base_config();
    const optim_tensor tensor = TENSOR(LARGE);
    optim_context *context = make_context(with_threads(2));
    for (int i = 0; i < 200; i++)
        put_at(&tensor, G, i, ldexp(1.1, 50 - i));

    fp_mode_set(flush);
    fesetround(rounding);
    feclearexcept(FE_ALL_EXCEPT);
    const fp_mode before = fp_mode_save();
    const optim_status status = optim_adam_dense(context, &config, &tensor);
    const fp_mode after = fp_mode_save();
    fesetenv(FE_DFL_ENV);
    fp_mode_set(false); /* MinGW's fesetenv resets only the x87 unit */

    OK(status);
    EXPECT(memcmp(&before, &after, sizeof before) == 0);
    optim_context_destroy(context);
    return digest(&tensor, 1);
}

TEST(threads, the_callers_floating_point_mode_is_kept_and_changes_nothing) {
    /* LLVM's OpenMP raises the inexact flag while it starts. */
    const optim_tensor warm_up = TENSOR(LARGE);
    step_on_new_context(&warm_up);
    const uint64_t wanted = step_in_mode(FE_TONEAREST, false);
    EXPECT(step_in_mode(FE_UPWARD, false) == wanted);
    EXPECT(step_in_mode(FE_TOWARDZERO, true) == wanted);
}
