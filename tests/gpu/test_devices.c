/* Choosing a device, and leaving the caller's choice alone. */
#include "gpu/fixture.h"

static int32_t device_count(void) {
    int32_t count = 0;
    OK(optim_device_count(OPTIM_BACKEND_CUDA, &count));
    return count;
}

static void need_two_devices(void) {
    if (device_count() < 2)
        cr_skip_test("this needs two GPUs");
}

Test(devices, a_context_describes_its_device) {
    struct cudaDeviceProp properties;
    optim_context_info info = {OPTIM_CONTEXT_INFO_INIT};
    optim_context *context = make_context(device_options());
    CUDA_OK(cudaGetDeviceProperties(&properties, 0));
    OK(optim_context_get_info(context, &info));
    EXPECT(info.backend == OPTIM_BACKEND_CUDA && info.device == 0 && info.threads == 0);
    EXPECT(strstr(info.name, properties.name));
    optim_context_destroy(context);
}

Test(devices, an_ordinal_out_of_range_is_no_such_device) {
    const int32_t ordinals[] = {-1, device_count()};
    for (int i = 0; i < LENGTH(ordinals); i++) {
        optim_context_options options = device_options();
        optim_context *context = NULL;
        options.device = ordinals[i];
        REFUSED(optim_context_create(&options, &context), OPTIM_ERROR_NO_DEVICE, "device is");
    }
}

Test(devices, options_for_the_cpu_are_refused) {
    optim_context_options threaded = device_options(), vectorized = device_options();
    optim_context *context = NULL;
    threaded.threads = 2;
    vectorized.isa = OPTIM_ISA_PORTABLE;
    REFUSED(optim_context_create(&threaded, &context), OPTIM_ERROR_UNSUPPORTED, "threads");
    REFUSED(optim_context_create(&vectorized, &context), OPTIM_ERROR_UNSUPPORTED, "isa");
}

#define RESTORING(check) ((check), EXPECT(current_device() == 1))

Test(devices, the_current_device_is_restored_after_success_and_refusal) {
    need_two_devices();
    const optim_tensor tensor = without_state(TENSOR(100));
    optim_optimizer *optimizer = NULL;
    int64_t steps = 0;
    CUDA_OK(cudaSetDevice(1));
    RESTORING(optimizer = make_optimizer(base_config()));
    RESTORING(OK(optim_add(optimizer, &tensor, NULL)));
    RESTORING(OK(optim_step(optimizer)));
    RESTORING(OK(optim_set_lr(optimizer, 0, 0.2)));
    RESTORING(REFUSED(optim_set_grad(optimizer, 0, &steps), OPTIM_ERROR_INVALID, "host memory"));
    RESTORING(OK(optim_step(optimizer)));
    RESTORING(OK(optim_get_step_count(optimizer, 0, &steps)));
    RESTORING(OK(optim_destroy(optimizer)));
    CUDA_OK(cudaSetDevice(0));
    ALL_NEAR(&tensor, P, 0.7, 1e-6);
    release_buffers();
}

Test(devices, memory_of_the_second_device_serves_its_own_context_only) {
    need_two_devices();
    const optim_config config = base_config();
    float values[] = {1, 1}; /* a weight and its gradient */
    optim_optimizer *on_first = make_optimizer(config), *on_second = NULL;
    optim_context *second = make_context((optim_context_options){
        OPTIM_CONTEXT_OPTIONS_INIT, .backend = OPTIM_BACKEND_CUDA, .device = 1});
    CUDA_OK(cudaSetDevice(1));
    float *memory = device_allocate(sizeof values);
    CUDA_OK(cudaMemcpy(memory, values, sizeof values, cudaMemcpyHostToDevice));
    CUDA_OK(cudaSetDevice(0));

    const optim_tensor tensor = {OPTIM_TENSOR_INIT, .data = memory, .grad = memory + 1, .count = 1};
    REFUSED(optim_add(on_first, &tensor, NULL), OPTIM_ERROR_INVALID, "on GPU 1");
    OK(optim_create(second, &config, &on_second));
    OK(optim_add(on_second, &tensor, NULL));
    OK(optim_step(on_second));

    CUDA_OK(cudaSetDevice(1));
    CUDA_OK(cudaMemcpy(values, memory, sizeof values, cudaMemcpyDeviceToHost));
    NEAR(values[0], 0.9, 1e-6);
    device_release(memory);
    CUDA_OK(cudaSetDevice(0));
    OK(optim_destroy(on_first));
    OK(optim_destroy(on_second));
    optim_context_destroy(second);
}
