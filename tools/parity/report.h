/* Printing the outcome, for people or as JSON. */
#ifndef PARITY_REPORT_H
#define PARITY_REPORT_H

#include "explain.h"
#include "hints.h"

struct outcome {
    const struct trace *trace;
    const struct target *targets;
    const struct findings *findings;
    int target_count, disagreeing_tensors;
    struct explanation explanations[MOST_EXPLANATIONS];
    int explanation_count;
    struct hints hints;
};

void print_outcome(const struct outcome *outcome);
void print_outcome_as_json(const struct outcome *outcome);

#endif
