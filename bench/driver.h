/* The driver of the C benchmarks. Each program is a list of sections. */
#ifndef BENCH_DRIVER_H
#define BENCH_DRIVER_H

#include <math.h>
#include <optim.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

#ifdef _OPENMP
#define OPENMP(directive) _Pragma(#directive)
#define MAX_THREADS 4096
#else
#define OPENMP(directive)
#define MAX_THREADS 1
#endif

enum { LINE_BYTES = 64, LINE_FLOATS = LINE_BYTES / sizeof(float), MAX_ROUNDS = 255 };

static inline int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

/* -- driver.c. A benchmark has no way to carry on after an error, so these exit with status 2. */

_Noreturn __attribute__((format(printf, 1, 2))) void fail(const char *format, ...);
void require(optim_status status);

/* Aligned to a cache line, as frameworks align their tensors. Not zeroed. Release it with free. */
void *allocate(int64_t count, size_t element_bytes);

extern struct options {
    const char *sections, *workloads; /* lists with commas; no workloads: each section's own */
    int threads, rounds, sample_ms, warm_up, bucket_bytes, in_flight, gpus;
    bool json, gpu_only, amsgrad, clip;
} options;

/* A NULL list has every name. */
bool is_listed(const char *list, const char *name);

/* `run` adds rows to a table of the section's name, and is called for each workload. A section
 * with no default workloads picks its own, and is called once with NULL. */
struct section {
    const char *name, *caption, *workloads;
    void (*run)(const char *workload);
};

struct program {
    const char *summary;
    const char *options;            /* those that it takes, besides the ones that all do */
    void (*report_facts)(void);     /* after those of the machine */
    const struct section *sections; /* ends with one that has no name */
};

void read_options(const struct program *program, int argc, char **argv);
void run_sections(const struct program *program);

/* -- report.c prints facts and then tables, as text or as one JSON object. */

struct cell {
    const char *name;
    enum { TEXT_CELL, NUMBER_CELL, FLAG_CELL } kind;
    int width, decimals;
    const char *text;
    double number;
};

#define TEXT(name, width, text) ((struct cell){name, TEXT_CELL, -(width), 0, text, 0})
#define NUMBER(name, decimals, x) ((struct cell){name, NUMBER_CELL, 10, decimals, "", (double)(x)})
#define FLAG(name, flag) ((struct cell){name, FLAG_CELL, 0, 0, "", flag})
#define NO_NUMBER ((double)NAN) /* does not apply */
#define RESULT(is_met) TEXT("result", 0, (is_met) ? "met" : "missed")
#define NO_RESULT TEXT("result", 0, "-")
#define REPORT_ROW(...) report_row((const struct cell[]){__VA_ARGS__, {0}})

void report_fact(struct cell fact);
void report_table(const char *name, const char *caption); /* left out if it gets no row */
void report_row(const struct cell *cells);
void report_end(void);

/* -- timing.c interleaves implementations, so that drift and noise fall on all of them alike. */

struct implementation {
    const char *name;
    void (*step)(void *argument);
    void *argument;
    void (*prepare)(void *argument); /* optional; called before each sample, and not timed */
    int64_t repeats; /* steps in a sample; if 0, a warm-up finds how many fill --sample-ms */
    int rounds;
    double seconds[MAX_ROUNDS]; /* of one step, in each round */
};

/* Each round takes one sample of each, and starts one implementation further on. */
void time_rounds(struct implementation *implementations, int count, int rounds);

double median_seconds(const struct implementation *timed);
double spread_percent(const struct implementation *timed); /* interquartile range over median */

/* The median over rounds of the ratio of two times from the same call of time_rounds. */
double time_ratio(const struct implementation *numerator, const struct implementation *denominator);

#endif
