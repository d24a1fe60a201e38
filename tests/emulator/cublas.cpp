/* A matrix-vector product that is deferred and captured like any other work on a stream. */
#include "cublas_v2.h"

#include "arena.h"
#include "stream.h"

using namespace emulator;

struct cublasContext {
    cudaStream_t stream;
};

static float *on_device(const float *values, int count) {
    if (!is_device_address(values))
        fault("cuBLAS was given host memory");
    return reinterpret_cast<float *>(copy_view(values, (size_t)count * sizeof *values));
}

const char *cublasGetStatusString(cublasStatus_t status) {
    return status == CUBLAS_STATUS_SUCCESS ? "success" : "emulated cuBLAS error";
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    *handle = new cublasContext{};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    delete handle;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSgemv(cublasHandle_t handle, cublasOperation_t operation, int rows,
                           int columns, const float *alpha, const float *matrix, int leading,
                           const float *x, int x_stride, const float *beta, float *y,
                           int y_stride) {
    if (rows < 1 || columns < 1 || leading < rows || x_stride != 1 || y_stride != 1)
        return CUBLAS_STATUS_INVALID_VALUE;
    const bool transposed = operation == CUBLAS_OP_T;
    const int inputs = transposed ? rows : columns, outputs = transposed ? columns : rows;

    /* The two scalars are read now, and the buffers when the stream gets here. */
    const task product = [=, scale = *alpha, kept = *beta] {
        const float *a = on_device(matrix, leading * (columns - 1) + rows);
        const float *in = on_device(x, inputs);
        float *out = on_device(y, outputs);
        for (int i = 0; i < outputs; i++) {
            float sum = 0;
            for (int j = 0; j < inputs; j++)
                sum += a[transposed ? i * leading + j : j * leading + i] * in[j];
            out[i] = scale * sum + (kept == 0 ? 0 : kept * out[i]);
        }
    };
    const cudaError_t queued = runtime_call(__func__, [&] {
        cudaStream_t stream = handle->stream;
        PASS_ON(resolve(&stream));
        return submit(stream, product);
    });
    return queued == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}
