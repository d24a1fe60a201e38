/* A tensor that 32-bit indices cannot cover. It never passes through the host. */
#include "gpu/fixture.h"

static float *make_filled(size_t bytes, int byte) {
    float *buffer = device_allocate(bytes);
    EXPECT(buffer);
    CUDA_OK(cudaMemsetAsync(buffer, byte, bytes, test_stream()));
    return buffer;
}

Test(large, the_last_of_two_billion_elements_moves) {
    const int64_t count = (INT64_C(1) << 31) + 5;
    const size_t bytes = (size_t)(count + 1) * sizeof(float);
    size_t free_bytes = 0, total_bytes = 0;
    CUDA_OK(cudaMemGetInfo(&free_bytes, &total_bytes));
    if (free_bytes < 4 * bytes + bytes / 8)
        cr_skip_test("this needs 33 GiB of free device memory");

    float *weights = make_filled(bytes, 0), *grad = make_filled(bytes, 0x3f);
    const optim_tensor tensor = {OPTIM_TENSOR_INIT, .data = weights, .count = count};
    const int64_t probes[] = {0, INT64_C(1) << 30, INT32_MAX, INT64_C(1) << 31, count - 1};
    optim_optimizer *optimizer = make_optimizer(base_config());
    OK(optim_add(optimizer, &tensor, NULL));
    /* An aligned gradient and an offset one take different paths through the kernel. */
    for (int offset = 0; offset < 2; offset++) {
        OK(optim_set_grad(optimizer, 0, grad + offset));
        OK(optim_step(optimizer));
        for (int i = 0; i < LENGTH(probes); i++)
            NEAR(at(&tensor, P, probes[i]), -0.1 * (offset + 1), 1e-6);
        NEAR(at(&tensor, P, count), 0, 0);
    }
    OK(optim_destroy(optimizer));
    device_release(weights);
    device_release(grad);
}
