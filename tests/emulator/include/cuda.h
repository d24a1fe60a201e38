/* The one call of CUDA's driver API that the emulator has. */
#ifndef EMULATOR_CUDA_H
#define EMULATOR_CUDA_H

#ifdef __cplusplus
extern "C" {
#endif

typedef unsigned long long CUdeviceptr;

typedef enum {
    CUDA_SUCCESS = 0,
    CUDA_ERROR_INVALID_VALUE = 1,
    CUDA_ERROR_NOT_INITIALIZED = 3
} CUresult;

typedef enum {
    CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
    CU_POINTER_ATTRIBUTE_IS_MANAGED = 8
} CUpointer_attribute;

typedef enum { CU_MEMORYTYPE_HOST = 1, CU_MEMORYTYPE_DEVICE = 2 } CUmemorytype;

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr pointer);

#ifdef __cplusplus
}
#endif

#endif
