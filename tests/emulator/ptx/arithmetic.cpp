/* The instructions that work on each lane's registers alone, from NVIDIA's PTX manual. */
#include <cmath>
#include <limits>

#include "../include/cuda_fp16.h"
#include "cta.h"
#include "emulator_instructions.h"

namespace emulator::ptx {

using effects = std::map<std::string, effect>;

template <class T> static T from_register(uint64_t bits) {
    if constexpr (std::is_same_v<T, float>)
        return __builtin_bit_cast(float, (uint32_t)bits);
    else if constexpr (std::is_same_v<T, double>)
        return __builtin_bit_cast(double, bits);
    else if constexpr (std::is_same_v<T, bool>)
        return bits & 1;
    else
        return (T)bits;
}

/* Arithmetic in f32 keeps neither the sign nor the payload of a NaN. */
template <class T> static uint64_t to_register(T value) {
    if constexpr (std::is_same_v<T, float>)
        return std::isnan(value) ? INT32_MAX : __builtin_bit_cast(uint32_t, value);
    else if constexpr (std::is_same_v<T, double>)
        return __builtin_bit_cast(uint64_t, value);
    else
        return (uint64_t)value;
}

/* A whole warp takes a loop that the host's compiler can vectorize. */
template <class A, class B, class C, class Result>
static inline void in_each_lane(const instruction &code, warp &own, lane_set lanes, Result result) {
    uint64_t *to = own.operand(code, 0);
    const uint64_t *a = own.operand(code, 1), *b = own.operand(code, 2), *c = own.operand(code, 3);
    const auto one = [&](unsigned lane) {
        return to_register(result(from_register<A>(a[lane]), from_register<B>(b[lane]),
                                  from_register<C>(c[lane])));
    };
    if (lanes != ALL_LANES)
        return for_each_lane(lanes, [&](unsigned lane) { to[lane] = one(lane); });
    row all;
    for (unsigned lane = 0; lane < WARP_LANES; lane++)
        all.of[lane] = one(lane);
    own.registers[code.operands[0]] = all;
}

/* The effect whose result is an expression of the operands a, b and c, which have these types. */
#define OF_TYPES(A, B, C, expression)                                                              \
    [](const instruction &code, warp &own, lane_set lanes) {                                       \
        in_each_lane<A, B, C>(code, own, lanes,                                                    \
                              []([[maybe_unused]] A a, [[maybe_unused]] B b,                       \
                                 [[maybe_unused]] C c) { return (expression); });                  \
    }
#define OF(T, expression) OF_TYPES(T, T, T, expression)

template <class T> static void add_comparisons(effects &known, const std::string &type) {
    known["setp.eq" + type] = OF(T, a == b);
    known["setp.ne" + type] = OF(T, a < b || a > b);
    known["setp.lt" + type] = OF(T, a < b);
    known["setp.le" + type] = OF(T, a <= b);
    known["setp.gt" + type] = OF(T, a > b);
    known["setp.ge" + type] = OF(T, a >= b);
}

/* A quotient that the manual leaves open is 0 here, since the host would trap. */
template <class T> static bool divides(T a, T b) {
    return b != 0 && !(std::is_signed_v<T> && b == (T)-1 && a == std::numeric_limits<T>::min());
}

template <class T> static void add_signed_or_not(effects &known, const std::string &type) {
    constexpr uint32_t BITS = 8 * sizeof(T);
    add_comparisons<T>(known, type);
    known["min" + type] = OF(T, a < b ? a : b);
    known["max" + type] = OF(T, a > b ? a : b);
    known["div" + type] = OF(T, divides(a, b) ? (T)(a / b) : T{0});
    known["rem" + type] = OF(T, divides(a, b) ? (T)(a % b) : T{0});
    known["shr" + type] = OF_TYPES(T, uint32_t, T, (T)(b < BITS ? a >> b : a >> (BITS - 1) >> 1));
    if constexpr (BITS < 64) {
        known["mul.wide" + type] = OF(T, (uint64_t)a * (uint64_t)b);
        known["mul.hi" + type] = OF(T, (uint64_t)a * (uint64_t)b >> BITS);
    }
    known["cvt.rn.f32" + type] = OF(T, (float)a);
    known["cvt.rn.f64" + type] = OF(T, (double)a);
    for (const char *to : {".u16", ".s16", ".u32", ".s32", ".u64", ".s64"})
        known["cvt" + (to + type)] = OF(T, a);
}

/* Most results have the same low bits whatever the width, and the bits above those do not count. */
template <class U> static void add_integers(effects &known) {
    using S = std::make_signed_t<U>;
    const std::string bits = std::to_string(8 * sizeof(U));
    add_signed_or_not<U>(known, ".u" + bits);
    add_signed_or_not<S>(known, ".s" + bits);
    for (const std::string &type : {".b" + bits, ".u" + bits, ".s" + bits, ".f" + bits}) {
        known["mov" + type] = OF(uint64_t, a);
        known["selp" + type] = OF_TYPES(uint64_t, uint64_t, bool, c ? a : b);
    }
    for (const std::string &type : {".u" + bits, ".s" + bits}) {
        known["add" + type] = OF(uint64_t, a + b);
        known["sub" + type] = OF(uint64_t, a - b);
        known["mul.lo" + type] = OF(uint64_t, a * b);
        known["mad.lo" + type] = OF(uint64_t, a * b + c);
    }
    for (const std::string &type : {".b" + bits, std::string(".pred")}) {
        known["and" + type] = OF(uint64_t, a & b);
        known["or" + type] = OF(uint64_t, a | b);
        known["xor" + type] = OF(uint64_t, a ^ b);
        known["not" + type] = OF(uint64_t, ~a);
    }
    known["setp.eq.b" + bits] = known["setp.eq.u" + bits];
    known["setp.ne.b" + bits] = known["setp.ne.u" + bits];
    known["neg.s" + bits] = OF(uint64_t, -a);
    known["abs.s" + bits] = OF(S, a < 0 ? -(uint64_t)a : (uint64_t)a);
    known["shl.b" + bits] = OF_TYPES(uint64_t, uint32_t, U, b < 8 * sizeof(U) ? a << b : 0);
}

/* A NaN loses, and -0 is below +0. */
template <class T> static T smaller(T a, T b) {
    return std::isnan(b) || a < b || (a == b && std::signbit(a)) ? a : b;
}

/* It saturates. A NaN gives the lowest integer, except from f32 to 32 bits. */
template <class Integer, class T> static Integer truncated(T x) {
    using limits = std::numeric_limits<Integer>;
    if (std::isnan(x) && sizeof x + sizeof(Integer) == 8)
        return 0;
    if (!(std::fabs(x) < -(T)limits::min()))
        return x > 0 ? limits::max() : limits::min();
    return (Integer)x;
}

template <class T> static void add_reals(effects &known, const std::string &type) {
    add_comparisons<T>(known, type);
    known["setp.neu" + type] = OF(T, a != b);
    known["setp.equ" + type] = OF(T, !(a < b || a > b));
    known["setp.ltu" + type] = OF(T, !(a >= b));
    known["setp.leu" + type] = OF(T, !(a > b));
    known["setp.gtu" + type] = OF(T, !(a <= b));
    known["setp.geu" + type] = OF(T, !(a < b));
    known["setp.nan" + type] = OF(T, std::isunordered(a, b));
    known["setp.num" + type] = OF(T, !std::isunordered(a, b));
    known["add.rn" + type] = OF(T, a + b);
    known["sub.rn" + type] = OF(T, a - b);
    known["mul.rn" + type] = OF(T, a * b);
    known["div.rn" + type] = OF(T, a / b);
    known["rcp.rn" + type] = OF(T, 1 / a);
    known["fma.rn" + type] = OF(T, std::fma(a, b, c));
    known["sqrt.rn" + type] = OF(T, std::sqrt(a));
    known["abs" + type] = OF(T, std::fabs(a));
    known["neg" + type] = OF(T, -a);
    known["min" + type] = OF(T, smaller(a, b));
    known["max" + type] = OF(T, -smaller(-a, -b));
    known["cvt.rzi.s64" + type] = OF(T, truncated<int64_t>(a));
    known["cvt.rzi.s32" + type] = OF(T, truncated<int32_t>(a));
    known["cvt.rmi" + type + type] = OF(T, std::floor(a));
}

template <int BITS> static void split(const instruction &code, warp &own, lane_set lanes) {
    for_each_lane(lanes, [&](unsigned lane) {
        const uint64_t whole = own.operand(code, 2)[lane];
        own.operand(code, 0)[lane] = whole;
        own.operand(code, 1)[lane] = whole >> BITS;
    });
}

static void insert_bits(const instruction &code, warp &own, lane_set lanes) {
    for_each_lane(lanes, [&](unsigned lane) {
        const uint8_t first = (uint8_t)own.operand(code, 3)[lane];
        const uint8_t count = std::min<uint8_t>((uint8_t)own.operand(code, 4)[lane], 32);
        const uint64_t field = first < 32 ? ((uint64_t{1} << count) - 1) << first : 0;
        own.operand(code, 0)[lane] = (own.operand(code, 2)[lane] & ~field) |
                                     (own.operand(code, 1)[lane] << first % 32 & field);
    });
}

static uint32_t larger_of_halves(uint32_t a, uint32_t b) {
    return std::max(a >> 16, b >> 16) << 16 | std::max(a & 0xffff, b & 0xffff);
}

static effects all_effects() {
    using namespace vendor;
    effects known = {{"add.rn.ftz.f32", OF(float, flushing_add(a, b))},
                     {"mul.rn.ftz.f32", OF(float, flushing_mul(a, b))},
                     {"mul.rz.ftz.f32", OF(float, flushing_mul_toward_zero(a, b))},
                     {"rcp.approx.ftz.f32", OF(float, approximate_reciprocal(a))},
                     {"rsqrt.approx.ftz.f32", OF(float, approximate_reciprocal_root(a))},
                     {"prmt.b32", OF(uint32_t, pick_bytes(a, b, c))},
                     {"popc.b32", OF(uint32_t, __builtin_popcount(a))},
                     {"max.u16x2", OF(uint32_t, larger_of_halves(a, b))},
                     {"min.u16x2", OF(uint32_t, ~larger_of_halves(~a, ~b))},
                     {"bfi.b32", insert_bits},
                     {"join.b32", OF(uint16_t, (uint32_t)b << 16 | a)},
                     {"join.b64", OF(uint32_t, (uint64_t)b << 32 | a)},
                     {"split.b32", split<16>},
                     {"split.b64", split<32>},
                     {"mov.pred", OF(uint64_t, a)},
                     {"cvta.to.global.u64", OF(uint64_t, a)},
                     {"cvta.param.u64", OF(uint64_t, a)},
                     {"cvt.f32.f16", OF(uint16_t, __half2float({a}))},
                     {"cvt.rn.f16.f32", OF(float, __float2half_rn(a).bits)},
                     {"cvt.rn.bf16x2.f32", OF(float, to_bf16_halves(b, a))},
                     {"cvt.f64.f32", OF(float, (double)a)},
                     {"cvt.rn.f32.f64", OF(double, (float)a)}};
    known["cvt.s16.s8"] = known["cvt.s32.s8"] = known["cvt.s64.s8"] = OF(int8_t, a);
    add_integers<uint16_t>(known);
    add_integers<uint32_t>(known);
    add_integers<uint64_t>(known);
    add_reals<float>(known, ".f32");
    add_reals<double>(known, ".f64");
    return known;
}

effect arithmetic_effect(const std::string &opcode) {
    static const effects known = all_effects();
    const auto found = known.find(opcode);
    return found == known.end() ? nullptr : found->second;
}

} // namespace emulator::ptx
