/* Each call that the library makes to the runtime fails in turn. */
#include <emulator_controls.h>

#include "gpu/fixture.h"

enum { MOST_CALLS = 2000 };

struct run {
    int errors;
    int64_t leaked_bytes;
    int device_after;
    const char *calls[MOST_CALLS]; /* their names, from index 1 */
};

static bool succeeds(struct run *run, optim_status status) {
    if (status != OPTIM_OK)
        REFUSED(status, OPTIM_ERROR_DEVICE, "failed");
    run->errors += status != OPTIM_OK;
    return status == OPTIM_OK;
}

/* It carries on after an error, since an optimizer must stay safe to use. */
static void use_optimizer(struct run *run, optim_optimizer *optimizer, const optim_tensor *tensor) {
    optim_config config = base_config();
    optim_report report = {OPTIM_REPORT_INIT};
    float value = 0;
    if (!succeeds(run, optim_add(optimizer, &tensor[0], NULL)))
        return;
    succeeds(run, optim_step(optimizer));
    succeeds(run, optim_set_lr(optimizer, 0, 0.2));
    succeeds(run, optim_set_grad(optimizer, 0, tensor[1].grad));
    succeeds(run, optim_add(optimizer, &tensor[1], NULL));
    config.amsgrad = true;
    succeeds(run, optim_set_config(optimizer, 0, &config));
    succeeds(run, optim_step(optimizer));
    succeeds(run, optim_get_report(optimizer, &report));
    succeeds(run, optim_read_state(optimizer, 0, OPTIM_MOMENT1, 0, 1, &value));
    succeeds(run, optim_remove(optimizer, 0));
    succeeds(run, optim_step(optimizer));
}

static struct run run_failing(int64_t failing, int callers_device) {
    const optim_config config = base_config();
    const optim_context_options options = device_options();
    const optim_tensor tensors[] = {without_state(TENSOR(3)), without_state(TENSOR(3))};
    const int64_t of_test = emulator_counts().device_bytes;
    optim_context *context = NULL;
    optim_optimizer *optimizer = NULL;
    struct run run = {0};
    CUDA_OK(cudaSetDevice(callers_device));

    emulator_fail_call(failing);
    if (succeeds(&run, optim_context_create(&options, &context)) &&
        succeeds(&run, optim_create(context, &config, &optimizer)))
        use_optimizer(&run, optimizer, tensors);
    succeeds(&run, optim_destroy(optimizer));
    succeeds(&run, optim_context_destroy(context));
    EXPECT(!emulator_call_name(MOST_CALLS - 1));
    for (int call = 1; call < MOST_CALLS; call++)
        run.calls[call] = emulator_call_name(call);
    emulator_fail_call(0);

    run.device_after = current_device();
    CUDA_OK(cudaSetDevice(0));
    CUDA_OK(cudaStreamSynchronize(test_stream()));
    run.leaked_bytes = emulator_counts().device_bytes - of_test;
    release_buffers();
    return run;
}

static bool is_call(const struct run *run, int call, const char *name) {
    return run->calls[call] && strcmp(run->calls[call], name) == 0;
}

/* No library can free memory if the free itself fails, or the choice of device or mode that leads
 * to it. */
static bool leads_to_free(const struct run *run, int call) {
    call += is_call(run, call, "cudaGetDevice");
    call += is_call(run, call, "cudaSetDevice") && is_call(run, call - 1, "cudaGetDevice");
    call += is_call(run, call, "cudaThreadExchangeStreamCaptureMode");
    return is_call(run, call, "cudaFreeAsync") || is_call(run, call, "cudaFree");
}

static void fail_each_call(int callers_device) {
    const struct run clean = run_failing(0, callers_device);
    EXPECT(clean.errors == 0 && clean.leaked_bytes == 0 && clean.calls[50]);
    for (int call = 1; clean.calls[call]; call++) {
        set_scene("call %d, to %s, fails", call, clean.calls[call]);
        const struct run run = run_failing(call, callers_device);
        EXPECT(run.errors > 0);
        const bool restored = run.device_after == callers_device;
        EXPECT(restored || is_call(&clean, call, "cudaSetDevice"));
        EXPECT(run.leaked_bytes == 0 || leads_to_free(&clean, call));
    }
}

Test(failures, any_call_may_fail_without_a_leak_or_a_crash) {
    fail_each_call(0);
}

Test(failures, any_call_may_fail_on_a_device_without_memory_pools) {
    emulator_set_lack(EMULATOR_LACKS_MEMORY_POOLS);
    fail_each_call(0);
}

Test(failures, any_call_may_fail_while_another_device_is_current) {
    fail_each_call(1);
}
