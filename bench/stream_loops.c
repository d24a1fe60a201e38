#include "stream_loops.h"

#include "support.h"

#define INLINE static inline __attribute__((always_inline))

/* The compiler must take it that this reads and changes the value, so every load and store stays.
 * `volatile` would do that too, but GCC then spends an instruction on each address. */
#if defined(__x86_64__)
#define KEEP(value) __asm__ volatile("" : "+x"(value))
#elif defined(__aarch64__)
#define KEEP(value) __asm__ volatile("" : "+w"(value))
#else
#define KEEP(value) __asm__ volatile("" : "+m"(value))
#endif

/* Loads and stores one `type` at element i of every buffer. */
#define TOUCH(type, at, i, amsgrad)                                                                \
    do {                                                                                           \
        type grad = *(type *)((at).grad + (i));                                                    \
        type weights = *(type *)((at).weights + (i));                                              \
        type moment1 = *(type *)((at).moment1 + (i));                                              \
        type moment2 = *(type *)((at).moment2 + (i));                                              \
        if (amsgrad) {                                                                             \
            type maximum = *(type *)((at).moment2_max + (i));                                      \
            KEEP(maximum);                                                                         \
            *(type *)((at).moment2_max + (i)) = maximum;                                           \
        }                                                                                          \
        KEEP(grad);                                                                                \
        KEEP(weights);                                                                             \
        KEEP(moment1);                                                                             \
        KEEP(moment2);                                                                             \
        *(type *)((at).weights + (i)) = weights;                                                   \
        *(type *)((at).moment1 + (i)) = moment1;                                                   \
        *(type *)((at).moment2 + (i)) = moment2;                                                   \
    } while (0)

typedef void touch_function(const struct span *at, int64_t i, bool amsgrad);

INLINE void prefetch_line(const float *buffer, int64_t i, int cache_level) {
    /* It may lie past the end of the buffer, which C allows an integer and not a pointer. */
    const void *line = (const void *)((uintptr_t)buffer + (uintptr_t)i * sizeof *buffer);
    if (cache_level == 1)
        __builtin_prefetch(line, 0, 3);
    if (cache_level == 2)
        __builtin_prefetch(line, 0, 2);
}

INLINE void touch_lines(struct span at, struct span ahead, touch_function *touch, bool amsgrad,
                        int cache_level) {
    for (int64_t i = 0; i < at.count; i += LINE_FLOATS) {
        prefetch_line(ahead.grad, i, cache_level);
        prefetch_line(ahead.weights, i, cache_level);
        prefetch_line(ahead.moment1, i, cache_level);
        prefetch_line(ahead.moment2, i, cache_level);
        if (amsgrad)
            prefetch_line(ahead.moment2_max, i, cache_level);
        touch(&at, i, amsgrad);
    }
}

/* The last lines of a span prefetch the first of the next. */
INLINE void touch_span(struct span span, struct span next, int64_t distance, touch_function *touch,
                       bool amsgrad, int cache_level) {
    const int64_t whole = span.count - span.count % LINE_FLOATS;
    const int64_t last = smaller(whole, distance);
    touch_lines(span_part(span, 0, whole - last), span_part(span, last, 0), touch, amsgrad,
                cache_level);
    touch_lines(span_part(span, whole - last, last), next, touch, amsgrad, cache_level);
    for (int64_t i = whole; i < span.count; i++)
        TOUCH(float, span, i, amsgrad);
}

/* This and the next turn every choice into a constant, so that the inner loops hold no branch. */
INLINE void touch_spans(const struct span *spans, int count, int64_t distance,
                        touch_function *touch, int cache_level) {
    for (int s = 0; s < count; s++) {
        const struct span span = spans[s];
        const struct span next = spans[s + 1 < count ? s + 1 : s];
        if (span.moment2_max)
            touch_span(span, next, distance, touch, true, cache_level);
        else
            touch_span(span, next, distance, touch, false, cache_level);
    }
}

INLINE void stream(const struct span *spans, int count, const struct prefetch *prefetch,
                   touch_function *touch) {
    const int64_t distance = prefetch->bytes_ahead / (int)sizeof(float);
    if (distance == 0)
        touch_spans(spans, count, 0, touch, 0);
    else if (prefetch->cache_level == 1)
        touch_spans(spans, count, distance, touch, 1);
    else
        touch_spans(spans, count, distance, touch, 2);
}

/* Defines stream_BITS. The other arguments are attributes that allow vectors of that width. */
#define DEFINE_STREAM(bits, ...)                                                                   \
    INLINE __attribute__((__VA_ARGS__)) void touch_line_##bits(const struct span *at, int64_t i,   \
                                                               bool amsgrad) {                     \
        typedef float vector __attribute__((vector_size((bits) / 8), aligned(4)));                 \
        _Pragma("GCC unroll 4") for (int lane = 0; lane < LINE_FLOATS; lane += (bits) / 32)        \
            TOUCH(vector, *at, i + lane, amsgrad);                                                 \
    }                                                                                              \
    static __attribute__((__VA_ARGS__)) void stream_##bits(const struct span *spans, int count,    \
                                                           const void *prefetch) {                 \
        stream(spans, count, prefetch, touch_line_##bits);                                         \
    }

DEFINE_STREAM(128, hot)
#ifdef __x86_64__
DEFINE_STREAM(256, hot, target("avx2"))
DEFINE_STREAM(512, hot, target("avx512f"))
#endif

/* Some CPUs move memory faster on their second widest vectors, so those are listed too. */
int list_stream_loops(struct stream_loop loops[MAX_STREAM_LOOPS]) {
    int count = 0;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f"))
        loops[count++] = (struct stream_loop){512, stream_512};
    if (__builtin_cpu_supports("avx2"))
        loops[count++] = (struct stream_loop){256, stream_256};
#endif
    if (count < MAX_STREAM_LOOPS)
        loops[count++] = (struct stream_loop){128, stream_128};
    return count;
}
