/* Printing the outcome, for people or as JSON. */
#ifndef PARITY_REPORT_H
#define PARITY_REPORT_H

#include "diagnosis.h"

/* Each is also the program's exit status. */
enum verdict { PARITY = 0, MISMATCH = 1, INCONCLUSIVE = 3 };

struct outcome {
    const struct trace *trace;
    const struct target *targets;
    const struct findings *findings;
    int target_count, disagreeing_tensors;
    struct explanation explanations[MOST_EXPLANATIONS];
    int explanation_count;
    struct blind_spot blind_spots[MOST_BLIND_SPOTS];
    int blind_spot_count;
    struct hints hints;
};

enum verdict verdict_of(const struct outcome *outcome);

void print_outcome(const struct outcome *outcome);
void print_outcome_as_json(const struct outcome *outcome);

#endif
