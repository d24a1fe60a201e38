#include "harness.h"

#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

int *make_ints() {
    void *memory = device_allocate(THREADS * sizeof(int));
    CUDA_OK(cudaMemsetAsync(memory, 0, THREADS * sizeof(int), test_stream()));
    CUDA_OK(cudaStreamSynchronize(test_stream()));
    return static_cast<int *>(memory);
}

int read_int(const int *on_device) {
    int value = 0;
    to_host(&value, on_device, sizeof value);
    return value;
}

cudaError_t launch(void (*kernel)(int *), int *data, unsigned blocks, unsigned threads) {
    const cudaLaunchConfig_t config = {blocks, threads, 0, test_stream(), nullptr, 0};
    return cudaLaunchKernelEx(&config, kernel, data);
}

void run(void (*kernel)(int *), int *data, unsigned blocks) {
    CUDA_OK(launch(kernel, data, blocks));
    CUDA_OK(cudaStreamSynchronize(test_stream()));
}

void expect_caught(const char *words, const std::function<void()> &mistake) {
    FILE *log = tmpfile();
    EXPECT(log);
    const pid_t child = fork();
    if (child == 0) {
        dup2(fileno(log), STDERR_FILENO);
        mistake();
        _exit(0);
    }
    int status = 0;
    char report[4096] = {};
    EXPECT(child > 0 && waitpid(child, &status, 0) == child);
    EXPECT(pread(fileno(log), report, sizeof report - 1, 0) >= 0);
    fclose(log);
    set_scene("wanted '%s' in: %s", words, report);
    EXPECT(status != 0 && strstr(report, words));
}

void expect_kernel_caught(const char *words, void (*kernel)(int *)) {
    expect_caught(words, [kernel] { run(kernel, make_ints()); });
}
