/* The gradient norm, summed in one order everywhere.
 *
 * Element i of a chunk goes to lane i % NORM_LANES, each lane is summed in order, and the lanes are
 * folded in halves: lane l takes in lane l + 128, then l + 64, and so on. The chunks' sums are then
 * added up in the same way, the dense tensors' first.
 *
 * Sums are doubles, which hold the square of any f32. An f64 chunk whose squares might not fit is
 * summed again at another scale, and each scale has a total of its own (Blue's method).
 *
 * A GeForce card cannot add doubles as fast as it reads 16-bit values. So a lane of a dense 16-bit
 * gradient is summed in two floats, as fused/float_squares.h does, and their sum is its double. A
 * chunk whose squares do not suit floats is summed again in doubles. */
#ifndef FUSED_NORM_H
#define FUSED_NORM_H

#include "fused/shared.h"

enum { NORM_LANES = 256, RESCALE_EXPONENT = 600, MIDDLE_EXPONENT = 400 };

enum sum_kind { MIDDLE_SQUARES, LARGE_SQUARES, SMALL_SQUARES, OVERFLOWS, SUM_KINDS };

struct chunk_sum {
    double squares;
    int32_t range; /* an enum sum_kind */
    int32_t overflows;
};

/* `largest` is the chunk's largest magnitude that is not NaN. */
SHARED enum sum_kind range_for(double largest, bool f64) {
    if (f64 && largest > 0x1p400)
        return LARGE_SQUARES;
    return f64 && largest > 0 && largest < 0x1p-400 ? SMALL_SQUARES : MIDDLE_SQUARES;
}

/* Then no lane overflows, and all that is flushed is below 2^-51 of the chunk's sum. */
SHARED bool squares_suit_floats(double largest) {
    return largest == 0 || (largest >= 0x1p-30 && largest <= 0x1p60);
}

SHARED double scale_for(enum sum_kind range) {
    if (range == MIDDLE_SQUARES)
        return 1;
    return range == LARGE_SQUARES ? 0x1p-600 : 0x1p600;
}

SHARED struct chunk_sum chunk_sum_of(double squares, double largest, double unscaling, bool f64) {
    struct chunk_sum sum;
    sum.squares = squares;
    sum.range = (int32_t)range_for(largest, f64);
    sum.overflows =
        !(squares >= 0 && largest * fabs(unscaling) <= (f64 ? DBL_MAX : (double)FLT_MAX));
    return sum;
}

/* What a chunk adds to the total of one kind. */
SHARED double part_of_total(struct chunk_sum sum, int kind) {
    if (kind == OVERFLOWS)
        return sum.overflows;
    return sum.range == kind ? sum.squares : 0;
}

/* value * 2^exponent. */
struct wide_number {
    double value;
    int exponent;
};

SHARED struct wide_number combined(double middle, double large, double small) {
    const int gap = 2 * RESCALE_EXPONENT;
    struct wide_number sum = {small, -gap};
    if (large != 0) {
        sum.value = large + ldexp(middle, -gap);
        sum.exponent = gap;
    } else if (middle != 0) {
        sum.value = middle + ldexp(small, -gap);
        sum.exponent = 0;
    }
    return sum;
}

SHARED struct wide_number norm_of(const optim_measurement *measurement) {
    struct wide_number norm =
        combined(measurement->squares, measurement->large_squares, measurement->small_squares);
    norm.value = sqrt(norm.value);
    norm.exponent /= 2;
    return norm;
}

/* Adds the totals of a list's scaled gradients to a measurement of unscaled ones. */
SHARED void add_totals(optim_measurement *measurement, const double totals[SUM_KINDS],
                       double unscaling) {
    const struct wide_number sum =
        combined(totals[MIDDLE_SQUARES], totals[LARGE_SQUARES], totals[SMALL_SQUARES]);
    measurement->overflows += totals[OVERFLOWS];
    if (!(sum.value * 0 + unscaling * 0 == 0)) { /* an infinity or a NaN has no exponent */
        measurement->squares += sum.value * unscaling * unscaling;
        return;
    }
    int of_sum = 0, of_factor = 0;
    const double factor = frexp(unscaling, &of_factor);
    const double value = frexp(sum.value, &of_sum) * factor * factor;
    const int exponent = sum.exponent + of_sum + 2 * of_factor;
    if (exponent > 2 * MIDDLE_EXPONENT)
        measurement->large_squares += ldexp(value, exponent - 2 * RESCALE_EXPONENT);
    else if (exponent < -2 * MIDDLE_EXPONENT)
        measurement->small_squares += ldexp(value, exponent + 2 * RESCALE_EXPONENT);
    else
        measurement->squares += ldexp(value, exponent);
}

#endif
