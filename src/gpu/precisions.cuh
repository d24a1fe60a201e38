/* The shared rule, in f32 and in f64. */
#ifndef GPU_PRECISIONS_CUH
#define GPU_PRECISIONS_CUH

#include "fused/coefficients.h"
#include "fused/table.h"

namespace gpu {

/* Buffers are moved as words and used as elements. */
template <class T> struct __attribute__((may_alias)) element { T value; };

template <class T> LANEWISE T read_at(const char *buffer, int64_t i) {
    return reinterpret_cast<const element<T> *>(buffer)[i].value;
}

template <class T> LANEWISE void write_at(char *buffer, int64_t i, T value) {
    reinterpret_cast<element<T> *>(buffer)[i].value = value;
}

namespace f32 {
using real = float;
constexpr real REAL_MIN = FLT_MIN;
#include "gpu/lanes.cuh"
} // namespace f32

namespace f64 {
using real = double;
constexpr real REAL_MIN = DBL_MIN;
#include "gpu/lanes.cuh"
} // namespace f64

} // namespace gpu

#endif
