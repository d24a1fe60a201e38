/* A second kernel for each variant, for what the first has no registers for: buffers at any offset,
 * and gradients in f32, bf16 or 8 bits beside any weights. A part is what a pack has of one buffer.
 */
#include "gpu/kernels/rounds.cuh"

namespace gpu {

/* What a buffer is sure to be aligned to: an element, or the byte that two share. */
SHARED int unit_bytes(struct layout layout, int buffer) {
    return (int)bytes_of_elements(layout, buffer, 1);
}

LANEWISE words load_element(const char *address, int bytes) {
    if (bytes == sizeof(uint32_t))
        return vendor::load_cached<uint32_t>(address);
    return bytes == sizeof(uint16_t) ? words{vendor::load_cached<uint16_t>(address)}
                                     : words{vendor::load_cached<uint8_t>(address)};
}

LANEWISE void store_element(char *address, const char *from, int bytes) {
    if (bytes == sizeof(uint32_t))
        vendor::store_word(address, read_at<uint32_t>(from, 0));
    else if (bytes == sizeof(uint16_t))
        vendor::store_word(address, read_at<uint16_t>(from, 0));
    else
        vendor::store_word(address, read_at<uint8_t>(from, 0));
}

/* The first-level cache serves all of a misaligned part's elements after the first. */
LANEWISE vendor::word load_anywhere(const char *address, int bytes, int element_bytes) {
    if (is_aligned(address, bytes))
        return load_part(address, bytes);
    words part[WORD_FLOATS] = {};
    UNROLLED
    for (int at = 0; at < vendor::WORD_BYTES; at++)
        if (at < bytes && at % element_bytes == 0)
            part[at / 4] |= load_element(address + at, element_bytes) << at % 4 * 8;
    return {part[0], part[1], part[2], part[3]};
}

/* No cache gathers narrow stores. So the warp turns misaligned parts round in shared memory, and
 * each store covers consecutive elements. The whole warp must then call it, with parts that lie
 * `stride` bytes apart. */
LANEWISE void store_anywhere(char *address, int bytes, int element_bytes, int stride,
                             vendor::word part) {
    __shared__ vendor::word turned[UPDATE_THREADS];
    if (is_aligned(address, bytes)) {
        store_part(address, bytes, part);
        return;
    }
    const int lane = (int)(threadIdx.x % vendor::WARP_LANES), elements = bytes / element_bytes;
    const int owner = lane / elements, offset = lane % elements * element_bytes;
    const char *from = reinterpret_cast<char *>(&turned[(int)threadIdx.x - lane + owner]) + offset;
    char *to = address + ((owner - lane) * stride + offset);
    turned[threadIdx.x] = part;
    vendor::sync_lanes();
    UNROLLED
    for (int k = 0; k < MOST_PACK_ELEMENTS; k++)
        if (const int64_t later = k * vendor::WARP_LANES / elements; k < elements)
            store_element(to + later * stride, from + later * vendor::WORD_BYTES, element_bytes);
    vendor::sync_lanes();
}

LANEWISE void load_floats(const char *address, struct layout layout, floats *loaded) {
    UNROLLED
    for (int64_t w = 0; w < MOST_FLOAT_WORDS; w++)
        if (w < words_of_floats(layout))
            loaded->of[w] =
                load_anywhere(address + w * vendor::WORD_BYTES, vendor::WORD_BYTES, sizeof(float));
}

/* `pair_at(i)` gives elements i and i + 1. */
template <class Pairs>
LANEWISE void fill_floats(struct layout layout, floats *grads, Pairs pair_at) {
    UNROLLED
    for (int w = 0; w < MOST_FLOAT_WORDS; w++) {
        if (w >= words_of_floats(layout))
            continue;
        const pair low = pair_at(w * WORD_FLOATS), high = pair_at(w * WORD_FLOATS + 2);
        grads->of[w] = {f32::bits_of(low.of[0]), f32::bits_of(low.of[1]), f32::bits_of(high.of[0]),
                        f32::bits_of(high.of[1])};
    }
}

LANEWISE vendor::word load_grad_part(const char *address, struct layout layout, int dtype) {
    return load_anywhere(address, part_bytes(with_grad_dtype(layout, dtype), GRAD),
                         grad_bytes(dtype));
}

/* Those of the pack at element `i` of the span. */
LANEWISE void load_grads(const span &mine, unsigned i, const char *address, struct layout layout,
                         uint8_t dtype, floats *grads) {
    vendor::word part;
    const char *narrow = reinterpret_cast<const char *>(&part);
    if (dtype == OPTIM_F32) {
        load_floats(address, layout, grads);
    } else if (dtype == CODED_GRAD) {
        const words base = grad_bases_of(mine.buffers)[(uint64_t)(mine.first + i) / BLOCK_ELEMENTS];
        part = load_grad_part(address, layout, CODED_GRAD);
        fill_floats(layout, grads,
                    [&](int k) { return widened(decoded_8bit(narrow, k, MOMENT1, base)); });
    } else {
        part = load_grad_part(address, layout, OPTIM_BF16);
        if (layout.grad == OPTIM_F16 && dtype == OPTIM_F16)
            fill_floats(layout, grads, [&](int k) { return load_pair_as(OPTIM_F16, narrow, k); });
        else
            fill_floats(layout, grads, [&](int k) { return load_pair_as(OPTIM_BF16, narrow, k); });
    }
}

/* In a form from which the compiler can tell that a variant never has some. */
LANEWISE uint8_t grad_dtype_of(const span &mine, struct layout layout) {
    const uint8_t dtype = mine.of->layout.grad;
    if (layout.grad != layout.weights || dtype == layout.grad)
        return layout.grad;
    return dtype == OPTIM_F32    ? (uint8_t)OPTIM_F32
           : dtype == CODED_GRAD ? (uint8_t)CODED_GRAD
                                 : (uint8_t)OPTIM_BF16;
}

/* All but the gradient. A misaligned narrow part is waited for as it is put together, so all the
 * others are sent for first. */
LANEWISE void load_pack_anywhere(const struct buffers &at, struct layout layout, pack *held) {
    UNROLLED
    for (int b = 0; b < BUFFER_KINDS; b++)
        if (uses(layout, b) && b != WEIGHTS)
            vendor::prefetch(at.of[b]);
    UNROLLED
    for (int b = 0; b < BUFFER_KINDS; b++)
        if (uses(layout, b) && b != GRAD)
            held->of[b] = load_anywhere(at.of[b], part_bytes(layout, b), unit_bytes(layout, b));
}

LANEWISE void store_pack_anywhere(const struct buffers &at, struct layout layout, const pack &held,
                                  bool starts_block) {
    UNROLLED
    for (int b = 0; b < BUFFER_KINDS; b++)
        if (is_written(layout, b, false) && (starts_block || !holds_bases(b)))
            store_anywhere(at.of[b], part_bytes(layout, b), unit_bytes(layout, b),
                           part_bytes(layout, b), held.of[b]);
}

LANEWISE void update_ema_anywhere(pack *held, struct layout layout, char *ema, float share) {
    floats averages;
    load_floats(ema, layout, &averages);
    move_emas(held, layout, &averages, share);
    UNROLLED
    for (int64_t w = 0; w < MOST_FLOAT_WORDS; w++)
        if (w < words_of_floats(layout))
            store_anywhere(ema + w * vendor::WORD_BYTES, vendor::WORD_BYTES, sizeof(float),
                           words_of_floats(layout) * vendor::WORD_BYTES, averages.of[w]);
}

/* A warp does all of a round's packs or none. Returns the rounds in which this thread has left
 * elements undone. It leaves the gradient as it is. */
LANEWISE rounds sweep_anywhere(const span &mine, struct layout layout, uint8_t grad_dtype) {
    struct rule rule = mine.of->rule;
    rule.shifts_grad = false;
    const bool has_ema = mine.of->layout.ema;
    const unsigned elements = (unsigned)pack_elements(layout);
    const unsigned whole = mine.count & -(vendor::WARP_LANES * elements);
    unsigned i = threadIdx.x * elements;
    const bool starts_block = i % BLOCK_ELEMENTS == 0;
    struct buffers at =
        advanced(*mine.buffers, with_grad_dtype(layout, grad_dtype), mine.first + i);

    rounds undone = 0, round = 1;
    ROLLED
    for (; i < whole; i += (unsigned)round_elements(layout), round *= 2) {
        pack held;
        floats grads;
        if (has_ema)
            vendor::prefetch(ema_of(mine, i));
        load_pack_anywhere(at, layout, &held);
        load_grads(mine, i, at.of[GRAD], layout, grad_dtype, &grads);
        const bool is_finite =
            update_pack(&held, &grads, at.noise_position, with_grad_dtype(layout, OPTIM_F32), &rule,
                        vendor::ALL_LANES);
        if (vendor::lanes_where(!is_finite)) {
            undone |= round;
        } else {
            store_pack_anywhere(at, layout, held, starts_block);
            if (has_ema)
                update_ema_anywhere(&held, layout, ema_of(mine, i),
                                    (float)mine.of->coefficients.ema_share);
        }
        at = advanced(at, with_grad_dtype(layout, grad_dtype), round_elements(layout));
    }
    return i < mine.count ? undone | round : undone;
}

VARIANT_BODY void update_span_anywhere(const update_arguments &arguments, struct layout layout) {
    const span mine = span_of_cta(arguments);
    const uint8_t grad_dtype = grad_dtype_of(mine, layout);
    if (mine.of->how != method::SKIPPED) {
        const rounds undone =
            mine.of->how == method::FULL ? ~0U : sweep_anywhere(mine, layout, grad_dtype);
        if (vendor::lanes_where(undone != 0))
            sweep_undone(mine, with_grad_dtype(layout, grad_dtype), undone);
    }
    __syncthreads(); /* all have read the gradient */
    zero_grad_of_span(mine, with_grad_dtype(layout, grad_dtype));
}

/* Five CTAs on a multiprocessor leave a thread 96 registers, which CUDA 12 finds too few for a
 * third moment, and GPUs after sm_90 for compact ones. */
constexpr int ctas_anywhere(int /* weights */, int /* grad */, int /* master */, int moment1,
                            int /* moment2 */, bool amsgrad) {
    return amsgrad || (vendor::IS_NEWER_GPU && moment1 != OPTIM_FORMAT_FULL) ? 4 : 5;
}

#define DEFINE_KERNEL(name, ...)                                                                   \
    static __global__ void __launch_bounds__(UPDATE_THREADS, ctas_anywhere(__VA_ARGS__))           \
        update_##name##_anywhere_kernel(const __grid_constant__ update_arguments arguments) {      \
        update_span_anywhere(arguments, layout_from(__VA_ARGS__));                                 \
    }
EACH_GPU_VARIANT(DEFINE_KERNEL)

update_kernel anywhere_kernel(int variant) {
#define AS_KERNEL(name, ...) update_##name##_anywhere_kernel,
    static const update_kernel kernels[VARIANT_COUNT] = {EACH_GPU_VARIANT(AS_KERNEL)};
    return kernels[variant];
}

} // namespace gpu
