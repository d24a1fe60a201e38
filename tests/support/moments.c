#include "support/moments.h"

#include <math.h>

#include "support/numbers.h"

int code_bits(optim_format format) {
    if (format == OPTIM_FORMAT_4BIT)
        return 4;
    return format == OPTIM_FORMAT_8BIT || format >= OPTIM_FORMAT_8BIT_LINEAR ? 8 : 0;
}

/* A float with so many levels to an octave, and the distance to the next. */
static struct stored on_level(int level, int levels) {
    const int octave = level / levels;
    if (octave >= 255)
        return (struct stored){level % levels ? (double)NAN : (double)INFINITY, 0};
    return (struct stored){ldexp(1 + level % levels / (double)levels, octave - 127),
                           ldexp(1.0 / levels, octave - 127)};
}

static struct stored in_8bit(int code, int base, bool is_signed) {
    const int size = is_signed ? code % 128 : code;
    struct stored x = on_level(8 * base + (size ? size : 1), 8);
    if (size == 0)
        return (struct stored){0, is_signed ? x.value : 0};
    x.value *= size == code ? 1 : -1;
    return x;
}

static struct stored v_in_4bit(int code, int base) {
    if (code == 0)
        return (struct stored){0, 0};
    return code <= 6 ? on_level(base + code, 1) : on_level(2 * base + 6 + code, 2);
}

static struct stored m_on_even_levels(int code, int bits, int base, double v) {
    const int octave = v >= 0x1p-126 && isfinite(v) ? ilogb(v) : -127;
    const double root = ldexp(octave % 2 ? 1.5 : 1, (int)floor(octave / 2.0));
    const double gap = on_level(8 * (127 - 24) + base, 8).value * root;
    return (struct stored){(code < 1 << (bits - 1) ? code : code - (1 << bits)) * gap, gap};
}

/* The middle of a level, which was chosen after a rounding to bf16. */
static struct stored maximum_in_8bit(int code, int base) {
    const int knee = 4 * (127 + 28), level = 4 * base + code;
    const struct stored low =
        level < knee ? on_level(level, 4) : on_level(level - knee + knee / 4, 1);
    return code ? (struct stored){low.value + low.gap / 2, low.gap / 2 + low.value / 128}
                : (struct stored){0, 0};
}

/* `next` is the value of the moment after it. */
static struct stored beside(double next, const optim_tensor *tensor, const void *const buffers[3],
                            int moment, int64_t i) {
    const optim_format format = moment ? tensor->moment2_format : tensor->moment1_format;
    const int bits = code_bits(format);
    if (format == OPTIM_FORMAT_BF16) {
        const double value = decode(OPTIM_BF16, buffers[moment], i);
        return (struct stored){value, fabs(value) > 0 ? ldexp(1, ilogb(value) - 7) : 0};
    }
    if (bits == 0)
        return (struct stored){
            decode(tensor->dtype == OPTIM_F64 ? OPTIM_F64 : OPTIM_F32, buffers[moment], i), 0};

    const uint8_t *codes = buffers[moment], *with_bases = buffers[moment != 0];
    const int code = bits == 8 ? codes[i] : codes[i / 2] >> i % 2 * 4 & 15;
    const int base = with_bases[(tensor->count * bits + 7) / 8 + i / OPTIM_BLOCK_ELEMENTS];
    if (format == OPTIM_FORMAT_8BIT)
        return in_8bit(code, base, moment == 0);
    if (moment == 0)
        return m_on_even_levels(code, bits, base, next);
    if (format == OPTIM_FORMAT_4BIT)
        return v_in_4bit(code, base);
    if (moment == 2)
        return maximum_in_8bit(code, base);
    const double unit = next == 0 ? 0 : ldexp(1, ilogb(next) - 7);
    return (struct stored){code * unit, unit};
}

struct stored stored_moment(const optim_tensor *tensor, const void *const buffers[3], int moment,
                            int64_t i) {
    const int last = tensor->moment2_format == OPTIM_FORMAT_8BIT_AMSGRAD ? 2 : 1;
    struct stored x = {0, 0};
    for (int each = last > moment ? last : moment; each >= moment; each--)
        if (buffers[each])
            x = beside(x.value, tensor, buffers, each, i);
    return x;
}
