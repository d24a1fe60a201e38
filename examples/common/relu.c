#include "relu.h"

/* The pragmas make the loops vectorize at -O2; a branch on a random sign is slow. */

void relu_forward(int64_t count, float *values) {
#ifdef _OPENMP
#pragma omp simd
#endif
    for (int64_t i = 0; i < count; i++)
        values[i] = values[i] < 0 ? 0 : values[i];
}

void relu_backward(int64_t count, const float *outputs, float *grad) {
#ifdef _OPENMP
#pragma omp simd
#endif
    for (int64_t i = 0; i < count; i++) {
        float passed = grad[i];
        grad[i] = outputs[i] > 0 ? passed : 0;
    }
}
