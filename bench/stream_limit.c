#include "stream_limit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stream_loops.h"
#include "support.h"
#include "timings.h"

static const struct prefetch prefetches[] = {{0, 0},    {512, 1},  {1024, 1},
                                             {2048, 1}, {2048, 2}, {4096, 2}};

enum {
    MAX_STREAMS = 2 * MAX_STREAM_LOOPS * COUNT_OF(prefetches),
    FINALISTS = 2,
    /* Half a gigabyte is beyond the caches, so the heats need no more of a large model. */
    HEAT_ELEMENTS = 1 << 25,
    /* Below this, one thread may finish before a team has woken, so it competes as well. */
    SMALL_ELEMENTS = 1 << 17
};

struct stream {
    char name[48];
    struct stream_loop loop;
    struct prefetch prefetch;
    const struct shares *shares;
};

static void run_stream(void *argument) {
    const struct stream *stream = argument;
    shares_run(stream->shares, stream->loop.run, &stream->prefetch);
}

static int list_streams(struct stream *streams, const struct shares *shares, const char *suffix) {
    struct stream_loop loops[MAX_STREAM_LOOPS];
    const int count = list_stream_loops(loops) * COUNT_OF(prefetches);
    for (int i = 0; i < count; i++) {
        struct stream *stream = &streams[i];
        *stream = (struct stream){.loop = loops[i / COUNT_OF(prefetches)],
                                  .prefetch = prefetches[i % COUNT_OF(prefetches)],
                                  .shares = shares};
        char ahead[16] = "";
        if (stream->prefetch.bytes_ahead)
            snprintf(ahead, sizeof ahead, " L%d+%d", stream->prefetch.cache_level,
                     stream->prefetch.bytes_ahead);
        snprintf(stream->name, sizeof stream->name, "stream v%d%s%s", stream->loop.vector_bits,
                 ahead, suffix);
    }
    return count;
}

static int compare_times(const void *left, const void *right) {
    const double a = median_seconds(left), b = median_seconds(right);
    return (a > b) - (a < b);
}

/* The slowest drop out, and the others get more rounds. Choosing on samples that are then thrown
 * away keeps one lucky sample among many from passing for the limit. */
static void run_heats(struct stream *streams, int count, struct schedule schedule,
                      struct contender finalists[FINALISTS]) {
    struct contender field[MAX_STREAMS];
    for (int i = 0; i < count; i++)
        field[i] =
            (struct contender){.name = streams[i].name, .run = run_stream, .argument = &streams[i]};

    /* The loops are alike enough for one warm-up to serve all. */
    take_turns(field, 1, (struct schedule){0, schedule.sample_seconds});
    for (int i = 1; i < count; i++)
        field[i].repeats = field[0].repeats;
    for (int rounds = 1; count > FINALISTS; count = (count + 1) / 2, rounds++) {
        const struct schedule heat = {(int)smaller(rounds, schedule.rounds), 0};
        take_turns(field, count, heat);
        qsort(field, (size_t)count, sizeof *field, compare_times);
    }
    for (int i = 0; i < FINALISTS; i++) {
        finalists[i] = field[i];
        finalists[i].repeats = 0;
    }
}

double race_stream_limit(const struct model *model, const struct contender *contenders, int count,
                         struct schedule schedule) {
    const int64_t elements = model->workload.elements;
    struct shares team = shares_create(model, model->threads, smaller(elements, HEAT_ELEMENTS));
    struct shares alone = shares_create(model, 1, elements);
    struct stream streams[MAX_STREAMS];
    int stream_count = list_streams(streams, &team, "");
    if (model->threads > 1 && elements < SMALL_ELEMENTS)
        stream_count += list_streams(streams + stream_count, &alone, " alone");

    struct contender *field = allocate(count + FINALISTS, sizeof *field);
    struct contender *limit = field + count;
    memcpy(field, contenders, (size_t)count * sizeof *field);
    run_heats(streams, stream_count, schedule, limit);
    shares_destroy(&team);
    team = shares_create(model, model->threads, elements);
    take_turns(field, count + FINALISTS, schedule);
    qsort(limit, FINALISTS, sizeof *limit, compare_times);

    for (int i = 0; i <= count; i++)
        report_timing(model, &field[i], time_ratio(limit, &field[i]));
    const double share = time_ratio(limit, field);
    free(field);
    shares_destroy(&team);
    shares_destroy(&alone);
    return share;
}
