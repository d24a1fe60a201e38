/* The stream limit: how fast a step's reads and writes can go with no arithmetic between them.
 * Each loop stores back what it has loaded, and the fastest is the limit. */
#include <stdio.h>
#include <stdlib.h>

#include "speed.h"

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

/* How many buffers are read, and all but the gradient written. */
enum traffic { ADDING = 2, ADAM = 4, AMSGRAD = 5 };

/* Loads and stores one `type` at element i of every buffer. */
#define TOUCH(type, at, i, traffic)                                                                \
    do {                                                                                           \
        type grad = *(type *)((at).grad + (i));                                                    \
        type weights = *(type *)((at).weights + (i));                                              \
        if ((traffic) >= ADAM) {                                                                   \
            type moment1 = *(type *)((at).moment1 + (i));                                          \
            type moment2 = *(type *)((at).moment2 + (i));                                          \
            if ((traffic) == AMSGRAD) {                                                            \
                type maximum = *(type *)((at).moment2_max + (i));                                  \
                KEEP(maximum);                                                                     \
                *(type *)((at).moment2_max + (i)) = maximum;                                       \
            }                                                                                      \
            KEEP(moment1);                                                                         \
            KEEP(moment2);                                                                         \
            *(type *)((at).moment1 + (i)) = moment1;                                               \
            *(type *)((at).moment2 + (i)) = moment2;                                               \
        }                                                                                          \
        KEEP(grad);                                                                                \
        KEEP(weights);                                                                             \
        *(type *)((at).weights + (i)) = weights;                                                   \
    } while (0)

/* The argument of a stream loop. */
static const struct prefetch {
    int bytes_ahead; /* 0: leave it to the hardware */
    int cache_level;
} prefetches[] = {{0, 0}, {512, 1}, {1024, 1}, {2048, 1}, {2048, 2}, {4096, 2}};

typedef void touch_function(const struct span *at, int64_t i, enum traffic traffic);

INLINE void prefetch_line(const float *buffer, int64_t i, int cache_level) {
    /* It may lie past the end of the buffer, which C allows an integer and not a pointer. */
    const void *line = (const void *)((uintptr_t)buffer + (uintptr_t)i * sizeof *buffer);
    if (cache_level == 1)
        __builtin_prefetch(line, 0, 3);
    if (cache_level == 2)
        __builtin_prefetch(line, 0, 2);
}

INLINE void touch_lines(struct span at, struct span ahead, touch_function *touch,
                        enum traffic traffic, int cache_level) {
    for (int64_t i = 0; i < at.count; i += LINE_FLOATS) {
        prefetch_line(ahead.grad, i, cache_level);
        prefetch_line(ahead.weights, i, cache_level);
        if (traffic >= ADAM) {
            prefetch_line(ahead.moment1, i, cache_level);
            prefetch_line(ahead.moment2, i, cache_level);
        }
        if (traffic == AMSGRAD)
            prefetch_line(ahead.moment2_max, i, cache_level);
        touch(&at, i, traffic);
    }
}

/* The last lines of a span prefetch the first of the next. */
INLINE void touch_span(struct span span, struct span next, int64_t distance, touch_function *touch,
                       enum traffic traffic, int cache_level) {
    const int64_t whole = span.count - span.count % LINE_FLOATS;
    const int64_t last = smaller(whole, distance);
    touch_lines(span_part(span, 0, whole - last), span_part(span, last, 0), touch, traffic,
                cache_level);
    touch_lines(span_part(span, whole - last, last), next, touch, traffic, cache_level);
    for (int64_t i = whole; i < span.count; i++)
        TOUCH(float, span, i, traffic);
}

/* This and the next make every choice a constant, so that the inner loops hold no branch. */
INLINE void touch_spans(const struct span *spans, int count, int64_t distance,
                        touch_function *touch, int cache_level) {
    for (int s = 0; s < count; s++) {
        const struct span span = spans[s];
        const struct span next = spans[s + 1 < count ? s + 1 : s];
        if (!span.moment1)
            touch_span(span, next, distance, touch, ADDING, cache_level);
        else if (span.moment2_max)
            touch_span(span, next, distance, touch, AMSGRAD, cache_level);
        else
            touch_span(span, next, distance, touch, ADAM, cache_level);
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
                                                               enum traffic traffic) {             \
        typedef float vector __attribute__((vector_size((bits) / 8), aligned(4)));                 \
        _Pragma("GCC unroll 4") for (int lane = 0; lane < LINE_FLOATS; lane += (bits) / 32)        \
            TOUCH(vector, *at, i + lane, traffic);                                                 \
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

enum {
    MAX_STREAMS = 4 * COUNT_OF(prefetches), /* two widths, on all threads and on one */
    /* Half a gigabyte is beyond the caches, so the selection needs no more of a large model. */
    SELECTION_ELEMENTS = 1 << 25,
    /* Below this, one thread may finish before the others have woken, so that is tried too. */
    SMALL_ELEMENTS = 1 << 17
};

struct stream {
    char name[48];
    span_loop *loop;
    const struct prefetch *prefetch;
    const struct partition *partition;
};

static void run_stream(void *argument) {
    const struct stream *stream = argument;
    partition_run(stream->partition, stream->loop, stream->prefetch);
}

/* Some CPUs move memory faster on their second widest vectors, so those are listed too. */
static int list_streams(struct stream *streams, const struct partition *partition,
                        const char *suffix) {
    const struct {
        int bits, is_available;
        span_loop *loop;
    } widths[] = {
#ifdef __x86_64__
        {512, __builtin_cpu_supports("avx512f"), stream_512},
        {256, __builtin_cpu_supports("avx2"), stream_256},
#endif
        {128, true, stream_128}};
    int count = 0;
    for (int w = 0; w < COUNT_OF(widths) && count < 2 * COUNT_OF(prefetches); w++)
        for (int i = 0; widths[w].is_available && i < COUNT_OF(prefetches); i++, count++) {
            const struct prefetch *prefetch = &prefetches[i];
            char ahead[24] = "";
            if (prefetch->bytes_ahead)
                sprintf(ahead, " L%d+%d", prefetch->cache_level, prefetch->bytes_ahead);
            streams[count] = (struct stream){"", widths[w].loop, prefetch, partition};
            sprintf(streams[count].name, "stream v%d%s%s", widths[w].bits, ahead, suffix);
        }
    return count;
}

static int compare_times(const void *left, const void *right) {
    const double a = median_seconds(left), b = median_seconds(right);
    return (a > b) - (a < b);
}

/* Successive halving: the slower half drops out, and the rest get more rounds. Choosing on samples
 * that are then thrown away keeps one lucky sample among many from passing for the limit. */
static void select_streams(struct stream *streams, int count, struct implementation *fastest) {
    struct implementation loops[MAX_STREAMS] = {{streams->name, run_stream, .argument = streams}};
    time_rounds(loops, 1, 0); /* the loops are alike enough for one warm-up to serve all */
    for (int i = 1; i < count; i++)
        loops[i] = (struct implementation){streams[i].name, run_stream, &streams[i],
                                           .repeats = loops[0].repeats};
    for (int rounds = 1; count > KEPT_STREAMS; count = (count + 1) / 2, rounds++) {
        time_rounds(loops, count, (int)smaller(rounds, options.rounds));
        qsort(loops, (size_t)count, sizeof *loops, compare_times);
    }
    for (int i = 0; i < KEPT_STREAMS; i++)
        fastest[i] =
            (struct implementation){loops[i].name, run_stream, .argument = loops[i].argument};
}

void find_stream_limit(const struct model *model, struct implementation *timed, int count) {
    const int64_t elements = model->workload.elements;
    struct partition threaded = partition_create(model, model->threads, SELECTION_ELEMENTS);
    struct partition alone = partition_create(model, 1, elements);
    static struct stream streams[MAX_STREAMS]; /* their names outlive the call */
    int stream_count = list_streams(streams, &threaded, "");
    if (model->threads > 1 && elements < SMALL_ELEMENTS)
        stream_count += list_streams(streams + stream_count, &alone, " alone");

    struct implementation *limit = timed + count;
    select_streams(streams, stream_count, limit);
    partition_destroy(&threaded);
    threaded = partition_create(model, model->threads, elements);
    time_rounds(timed, count + KEPT_STREAMS, options.rounds);
    qsort(limit, KEPT_STREAMS, sizeof *limit, compare_times);
    partition_destroy(&threaded);
    partition_destroy(&alone);
}

double time_beside_streams(const struct model *model, struct implementation *timed, int count) {
    const struct implementation *limit = timed + count;
    find_stream_limit(model, timed, count);
    for (int i = 0; i <= count; i++)
        report_timing(model, &timed[i], time_ratio(limit, &timed[i]));
    return time_ratio(limit, timed);
}
