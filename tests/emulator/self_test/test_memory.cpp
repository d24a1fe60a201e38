/* Mistakes with memory that the emulator must catch. */
#include "harness.h"

static __global__ void write_own(int *data) {
    data[threadIdx.x] = 1;
}

static __global__ void write_next(int *data) {
    data[threadIdx.x + 1] = 1;
}

static __global__ void write_previous(int *data) {
    data[(int)threadIdx.x - 1] = 1;
}

static __global__ void overrun_shared(int * /* data */) {
    __shared__ int tile[THREADS];
    int *volatile unchecked = tile; /* so that it is ASan that must notice, not UBSan */
    write_next(unchecked);
}

static __global__ void load_misaligned(int *data) {
    *data = (int)__ldcg(reinterpret_cast<const uint4 *>(data + 1)).x;
}

static __global__ void store_wide_to_shared(int * /* data */) {
    __shared__ uint4 word;
    __stcg(&word, uint4{});
}

Test(emulator_memory, an_access_out_of_bounds_is_caught) {
    expect_kernel_caught("use-after-poison", write_next);
    expect_kernel_caught("use-after-poison", write_previous);
    expect_kernel_caught("global-buffer-overflow", overrun_shared);
    expect_caught("not allocated", [] { read_int(make_ints() + THREADS); });
}

Test(emulator_memory, a_wide_access_must_be_aligned_and_global) {
    expect_kernel_caught("misaligned", load_misaligned);
    expect_kernel_caught("not to this device's memory", store_wide_to_shared);
}

Test(emulator_memory, the_host_and_other_devices_cannot_touch_it) {
    expect_caught("SEGV", [] {
        int *data = make_ints();
        run(write_own, data);
        *static_cast<volatile int *>(data) = 1;
    });
    expect_caught("SEGV", [] {
        CUDA_OK(cudaSetDevice(1));
        void *other = device_allocate(THREADS * sizeof(int));
        CUDA_OK(cudaSetDevice(0));
        run(write_own, static_cast<int *>(other));
    });
}

Test(emulator_memory, a_free_takes_effect_in_stream_order) {
    expect_caught("use-after-poison", [] {
        int *data = make_ints();
        CUDA_OK(cudaFreeAsync(data, test_stream()));
        run(write_own, data);
    });
    int *data = make_ints();
    CUDA_OK(launch(write_own, data));
    CUDA_OK(cudaFreeAsync(data, test_stream()));
    CUDA_OK(cudaStreamSynchronize(test_stream()));
}

Test(emulator_memory, a_host_buffer_must_outlive_its_copy) {
    expect_caught("heap-use-after-free", [] {
        int *data = make_ints();
        CUDA_OK(cudaMemcpyAsync(data, make_scratch(sizeof *data), sizeof *data, cudaMemcpyDefault,
                                test_stream()));
        release_buffers();
        read_int(data);
    });
}

Test(emulator_memory, fresh_memory_is_not_zero) {
    EXPECT(read_int(static_cast<int *>(device_allocate(sizeof(int)))) != 0);
}
