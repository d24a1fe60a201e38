/* The sections of the speed benchmark. A new one is a function here and a line in speed.c. */
#ifndef BENCH_SECTIONS_H
#define BENCH_SECTIONS_H

#include "support.h"
#include "turns.h"

struct settings {
    struct schedule schedule;
    int threads;            /* what "all threads" means */
    struct names workloads; /* empty: each section's own */
};

void section_workloads(const struct settings *settings);
void section_sweep(const struct settings *settings);
void section_isas(const struct settings *settings);
void section_formats(const struct settings *settings);
void section_layouts(const struct settings *settings);
void section_linear(const struct settings *settings);
void section_targets(const struct settings *settings);

#endif
