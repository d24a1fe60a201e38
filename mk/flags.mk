# The library's sources and flags. CMakeLists.txt reads this file too, so it holds nothing but
# `NAME := words` on one line each, and `NAME += words`.

SOURCE_FOLDERS := src/api src/base src/base/os src/checkpoint src/cpu
SOURCE_FOLDERS += src/core src/core/state src/core/step src/core/tensors
SOURCE_FOLDERS += src/dist src/dist/consistency src/dist/dense src/dist/sparse src/dist/transport
C_DIALECT := -std=c11 -D_GNU_SOURCE

# These follow the user's flags, since equal bits everywhere depend on them. Clang warns if
# -fno-fast-math finds contraction on, and some of its releases then restore their default.
EXACT_MATH := -ffp-contract=off -fno-fast-math -ffp-contract=off -fno-math-errno

# A link with fast math adds code that makes the whole process flush subnormals when the library
# is loaded. Each flag that asks for it has its own negation, and that of -Ofast is a later -O.
EXACT_LINK := -O2 -fno-fast-math -fno-unsafe-math-optimizations

# Link-time optimization would mix the instruction sets, and undo the archive's partial link.
OBJECT_FLAGS := -fPIC -fvisibility=hidden -fno-lto

ISAS_x86_64 := avx2 avx512
ISAS_aarch64 := neon
ISA_FLAGS_avx2 := -mavx2 -mf16c
ISA_FLAGS_avx512 := -mavx512f -mavx512bw -mavx512dq -mavx512vl -mf16c

# GCC would rebuild each vector constant from an integer register in every iteration, and spend
# two fifths of its time on telling a debugger where each variable of the inlined rule is.
LOOP_FLAGS_IF_SUPPORTED := -mtune-ctrl=^inter_unit_moves_to_vec -fno-var-tracking-assignments

USUAL_ARCHS := 75 80 86 89 90 100 120
CUDA_RUNTIME := -lcudart_static -ldl -lrt
NVCC_DEFAULTS := -std=c++17 -O3 --threads 0 -Xfatbin -compress-all

# These follow the user's flags too. Without exceptions and guarded statics, the library needs no
# C++ runtime.
NVCC_REQUIRED := --fmad=false --ftz=false --prec-div=true --prec-sqrt=true
NVCC_REQUIRED += -Xcompiler -fPIC,-fvisibility=hidden,-fno-exceptions,-fno-rtti,-fno-threadsafe-statics
