/* Machines that lack something. */
#include <emulator_controls.h>

#include "gpu/fixture.h"

static void expect_no_context(enum emulator_lack lack, optim_status status, const char *words) {
    const optim_context_options options = {OPTIM_CONTEXT_OPTIONS_INIT,
                                           .backend = OPTIM_BACKEND_CUDA};
    optim_context *context = NULL;
    emulator_set_lack(lack);
    REFUSED(optim_context_create(&options, &context), status, words);
    EXPECT(!context && cudaGetLastError() == cudaSuccess);
}

Test(machines, no_driver_no_device_and_no_kernel_are_distinct_errors) {
    int32_t count = 0;
    expect_no_context(EMULATOR_LACKS_DRIVER, OPTIM_ERROR_NO_DRIVER, "driver");
    REFUSED(optim_device_count(OPTIM_BACKEND_CUDA, &count), OPTIM_ERROR_NO_DRIVER, "driver");
    expect_no_context(EMULATOR_LACKS_DEVICES, OPTIM_ERROR_NO_DEVICE, "");
    REFUSED(optim_device_count(OPTIM_BACKEND_CUDA, &count), OPTIM_ERROR_NO_DEVICE, "");
    expect_no_context(EMULATOR_LACKS_KERNEL_IMAGE, OPTIM_ERROR_UNSUPPORTED, "CUDA_ARCHS");
}

Test(machines, a_driver_that_will_not_do_is_told_from_the_one_that_is_needed) {
    static const int errors[] = {34, 35, 36, 221, 223, 803, 804};
    for (int i = 0; i < LENGTH(errors); i++) {
        emulator_set_driver_error(errors[i]);
        expect_no_context(EMULATOR_LACKS_DRIVER, OPTIM_ERROR_NO_DRIVER, "version 580 or later");
    }
}

Test(machines, the_cpu_backend_does_not_start_cuda) {
    const optim_config config = base_config();
    float weight = 1, grad = 1;
    const optim_tensor tensor = {OPTIM_TENSOR_INIT, .data = &weight, .grad = &grad, .count = 1};
    optim_optimizer *optimizer = NULL;
    OK(optim_create(NULL, &config, &optimizer));
    OK(optim_add(optimizer, &tensor, NULL));
    OK(optim_step(optimizer));
    OK(optim_destroy(optimizer));
    NEAR(weight, 0.9, 1e-6);
    EXPECT(!emulator_counts().started);
}

Test(machines, a_device_without_memory_pools_works_too) {
    emulator_set_lack(EMULATOR_LACKS_MEMORY_POOLS);
    optim_tensor tensor = TENSOR(100);
    step_once(OBJECT, base_config(), &tensor, 1);
    ALL_NEAR(&tensor, P, 0.9, 1e-6);
    release_buffers();
    EXPECT(emulator_counts().device_bytes == 0);
}

Test(machines, kernels_that_were_compiled_for_an_older_device_do_not_start_early) {
    emulator_set_lack(EMULATOR_LACKS_EARLY_START);
    optim_tensor tensor = TENSOR(100);
    step_once(OBJECT, base_config(), &tensor, 1);
    ALL_NEAR(&tensor, P, 0.9, 1e-6);
    EXPECT(emulator_counts().early_launches == 0);
    release_buffers();
}

TEST(machines, a_full_device_is_out_of_memory_and_can_recover) {
    const optim_tensor tensor = without_state(TENSOR(100));
    optim_tensor huge = tensor;
    huge.count = INT64_C(1) << 30;
    optim_optimizer *optimizer = test_optimizer(base_config());
    REFUSED(optim_add(optimizer, &huge, NULL), OPTIM_ERROR_OUT_OF_MEMORY, "cudaMalloc");
    OK(optim_add(optimizer, &tensor, NULL));
    OK(optim_step(optimizer));
    ALL_NEAR(&tensor, P, 0.9, 1e-6);
}
