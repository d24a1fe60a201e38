/* What every benchmark needs. A benchmark has no way to carry on after an error, so these exit. */
#ifndef BENCH_SUPPORT_H
#define BENCH_SUPPORT_H

#include <optim.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

#ifdef _OPENMP
#define OPENMP(directive) _Pragma(#directive)
#else
#define OPENMP(directive)
#endif

enum { LINE_BYTES = 64, LINE_FLOATS = LINE_BYTES / sizeof(float), MAX_NAMES = 32 };

_Noreturn __attribute__((format(printf, 1, 2))) void die(const char *format, ...);
void require(optim_status status);

/* Aligned to a cache line, as frameworks align their tensors. Not zeroed. Release it with free. */
void *allocate(int64_t count, size_t element_bytes);

/* The instruction set and the threads that the library uses by default. */
optim_context_info default_context(void);

/* The value of --threads. */
int parse_threads(const char *text);

long parse_integer(const char *option, const char *text, long least, long most);

struct names {
    int count;
    const char *of[MAX_NAMES];
};

/* Splits `text` at its commas, in place. */
struct names parse_names(const char *option, char *text);

/* An empty list chooses every name. */
bool is_chosen(const struct names *chosen, const char *name);

static inline int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

#endif
