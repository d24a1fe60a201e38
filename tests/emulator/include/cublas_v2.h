/* The part of cuBLAS that examples/cuda_loop.c uses, with NVIDIA's names and values. */
#ifndef EMULATOR_CUBLAS_V2_H
#define EMULATOR_CUBLAS_V2_H

#include "cuda_runtime_api.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    CUBLAS_STATUS_SUCCESS = 0,
    CUBLAS_STATUS_INVALID_VALUE = 7,
    CUBLAS_STATUS_EXECUTION_FAILED = 13
} cublasStatus_t;

typedef enum { CUBLAS_OP_N = 0, CUBLAS_OP_T = 1 } cublasOperation_t;

typedef struct cublasContext *cublasHandle_t;

const char *cublasGetStatusString(cublasStatus_t status);
cublasStatus_t cublasCreate(cublasHandle_t *handle);
cublasStatus_t cublasDestroy(cublasHandle_t handle);
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream);

/* `alpha` and `beta` are on the host, and the strides must be 1. */
cublasStatus_t cublasSgemv(cublasHandle_t handle, cublasOperation_t operation, int rows,
                           int columns, const float *alpha, const float *matrix, int leading,
                           const float *x, int x_stride, const float *beta, float *y, int y_stride);

#ifdef __cplusplus
}
#endif

#endif
