#include "report.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "program.h"

struct row {
    const char *target, *precision, *buffer;
    double bound;
    const struct finding *finding;
};

/* False after the last. `index` starts at 0. */
static bool next_row(const struct outcome *outcome, int *index, struct row *row) {
    while (*index < outcome->target_count * PRECISIONS * RESULTS) {
        const int target = *index / ((int)PRECISIONS * RESULTS), result = *index % RESULTS;
        const enum precision precision = (enum precision)(*index / RESULTS % PRECISIONS);
        ++*index;
        *row = (struct row){outcome->targets[target].name, precision == IN_F64 ? "f64" : "f32",
                            result_kinds[result].key, bound_for(precision),
                            &outcome->findings[target].of[precision][result]};
        if (row->finding->is_compared)
            return true;
    }
    return false;
}

void print_outcome(const struct outcome *outcome) {
    const struct trace *trace = outcome->trace;
    struct row row;
    printf("tensors: %d, steps: %" PRId64 ", checkpoints: %" PRId64 "\n\n", trace->tensor_count,
           trace->steps, trace->checkpoint_count);
    printf("%-9s %-4s %-15s %9s %6s  %s\n", "on", "in", "buffer", "error", "bound",
           "first leaves the bound");
    for (int index = 0; next_row(outcome, &index, &row);) {
        printf("%-9s %-4s %-15s %9.3g %6g  ", row.target, row.precision, row.buffer,
               row.finding->error, row.bound);
        if (row.finding->first_bad_step)
            printf("at step %" PRId64 "%s%s\n", row.finding->first_bad_step,
                   *row.finding->first_bad_in->name ? ", in " : "",
                   row.finding->first_bad_in->name);
        else
            puts("never");
    }
    if (outcome->disagreeing_tensors == 0) {
        puts("\nParity.");
        return;
    }
    printf("\nMismatch, in %d of %d tensors.\n", outcome->disagreeing_tensors, trace->tensor_count);
    for (int i = 0; i < outcome->explanation_count; i++)
        printf("The recorded run would agree with %s = %" PRId64 ": %s.\n",
               outcome->explanations[i].entry, outcome->explanations[i].value,
               outcome->explanations[i].meaning);
    if (outcome->explanation_count == 0)
        puts("No single option explains it.");
    for (int i = 0; i < outcome->hints.count; i++)
        puts(outcome->hints.of[i]);
}

static void print_row_as_json(const struct row *row) {
    const struct finding *finding = row->finding;
    printf("{\"on\": \"%s\", \"precision\": \"%s\", \"buffer\": \"%s\", \"bound\": %g, \"error\": ",
           row->target, row->precision, row->buffer, row->bound);
    if (isfinite(finding->error))
        printf("%.6g", finding->error);
    else
        fputs("null", stdout);
    fputs(", \"largest_in\": ", stdout);
    print_json_string(finding->largest_in->name);
    if (finding->first_bad_step) {
        printf(", \"first_bad_step\": %" PRId64 ", \"first_bad_in\": ", finding->first_bad_step);
        print_json_string(finding->first_bad_in->name);
    } else {
        fputs(", \"first_bad_step\": null, \"first_bad_in\": null", stdout);
    }
    putchar('}');
}

void print_outcome_as_json(const struct outcome *outcome) {
    const struct trace *trace = outcome->trace;
    struct row row;
    printf("{\"parity\": %s, \"tensors\": %d, \"disagreeing_tensors\": %d, \"steps\": %" PRId64
           ", \"checkpoints\": %" PRId64 ",\n \"results\": [",
           outcome->disagreeing_tensors ? "false" : "true", trace->tensor_count,
           outcome->disagreeing_tensors, trace->steps, trace->checkpoint_count);
    for (int index = 0, printed = 0; next_row(outcome, &index, &row); printed++) {
        fputs(printed ? ",\n  " : "\n  ", stdout);
        print_row_as_json(&row);
    }
    fputs("],\n \"explanations\": [", stdout);
    for (int i = 0; i < outcome->explanation_count; i++)
        printf("%s\n  {\"entry\": \"%s\", \"value\": %" PRId64 ", \"meaning\": \"%s\"}",
               i ? "," : "", outcome->explanations[i].entry, outcome->explanations[i].value,
               outcome->explanations[i].meaning);
    fputs("],\n \"hints\": [", stdout);
    for (int i = 0; i < outcome->hints.count; i++)
        printf("%s\n  \"%s\"", i ? "," : "", outcome->hints.of[i]);
    puts("]}");
}
