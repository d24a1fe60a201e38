#include "report.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "program.h"

enum verdict verdict_of(const struct outcome *outcome) {
    if (outcome->disagreeing_tensors > 0)
        return MISMATCH;
    return outcome->blind_spot_count > 0 ? INCONCLUSIVE : PARITY;
}

struct row {
    const char *target, *precision, *buffer;
    const struct finding *finding;
};

/* False after the last. `index` starts at 0. */
static bool next_row(const struct outcome *outcome, int *index, struct row *row) {
    while (*index < outcome->target_count * PRECISIONS * RESULTS) {
        const int target = *index / ((int)PRECISIONS * RESULTS), result = *index % RESULTS;
        const enum precision precision = (enum precision)(*index / RESULTS % PRECISIONS);
        ++*index;
        *row = (struct row){outcome->targets[target].name, precision == IN_F64 ? "f64" : "f32",
                            result_kinds[result].key,
                            &outcome->findings[target].of[precision][result]};
        if (row->finding->is_compared)
            return true;
    }
    return false;
}

static void print_place(const struct traced *tensor) {
    fputs(*tensor->name ? ", in " : "", stdout);
    print_text(tensor->name);
}

static void print_mismatch(const struct outcome *outcome) {
    printf("\nMismatch, in %d of %d tensors.\n", outcome->disagreeing_tensors,
           outcome->trace->tensor_count);
    for (int i = 0; i < outcome->explanation_count; i++)
        printf("The recorded run would agree with %s = %" PRId64 ": %s.\n",
               outcome->explanations[i].entry, outcome->explanations[i].value,
               outcome->explanations[i].meaning);
    if (outcome->explanation_count == 0)
        puts("No single option explains it.");
}

static void print_blind_spots(const struct outcome *outcome) {
    puts("\nInconclusive: the run is within its bounds, but this trace cannot confirm it.");
    for (int i = 0; i < outcome->blind_spot_count; i++) {
        printf("Another %s would fit about as well, or better", outcome->blind_spots[i].entry);
        print_place(outcome->blind_spots[i].tensor);
        puts(".");
    }
    puts("Record more steps, a larger learning rate and decay, or wider formats.");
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
               row.finding->error, ERROR_BOUND);
        if (row.finding->first_bad_step) {
            printf("at step %" PRId64, row.finding->first_bad_step);
            print_place(row.finding->first_bad_in);
        }
        puts(row.finding->first_bad_step ? "" : "never");
    }
    if (verdict_of(outcome) == PARITY)
        puts("\nParity.");
    else
        (verdict_of(outcome) == MISMATCH ? print_mismatch : print_blind_spots)(outcome);
    for (int i = 0; i < outcome->hints.count; i++)
        puts(outcome->hints.of[i]);
}

static void print_row_as_json(const struct row *row) {
    const struct finding *finding = row->finding;
    printf("{\"on\": \"%s\", \"precision\": \"%s\", \"buffer\": \"%s\", \"bound\": %g, \"error\": ",
           row->target, row->precision, row->buffer, ERROR_BOUND);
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
    static const char *const verdicts[] = {
        [PARITY] = "parity", [MISMATCH] = "mismatch", [INCONCLUSIVE] = "inconclusive"};
    printf("{\"parity\": %s, \"verdict\": \"%s\", \"tensors\": %d, \"disagreeing_tensors\": %d, "
           "\"steps\": %" PRId64 ", \"checkpoints\": %" PRId64 ",\n \"results\": [",
           verdict_of(outcome) == PARITY ? "true" : "false", verdicts[verdict_of(outcome)],
           trace->tensor_count, outcome->disagreeing_tensors, trace->steps,
           trace->checkpoint_count);
    for (int index = 0, printed = 0; next_row(outcome, &index, &row); printed++) {
        fputs(printed ? ",\n  " : "\n  ", stdout);
        print_row_as_json(&row);
    }
    fputs("],\n \"explanations\": [", stdout);
    for (int i = 0; i < outcome->explanation_count; i++)
        printf("%s\n  {\"entry\": \"%s\", \"value\": %" PRId64 ", \"meaning\": \"%s\"}",
               i ? "," : "", outcome->explanations[i].entry, outcome->explanations[i].value,
               outcome->explanations[i].meaning);
    fputs("],\n \"blind_spots\": [", stdout);
    for (int i = 0; i < outcome->blind_spot_count; i++) {
        printf("%s\n  {\"entry\": \"%s\", \"in\": ", i ? "," : "", outcome->blind_spots[i].entry);
        print_json_string(outcome->blind_spots[i].tensor->name);
        putchar('}');
    }
    fputs("],\n \"hints\": [", stdout);
    for (int i = 0; i < outcome->hints.count; i++)
        printf("%s\n  \"%s\"", i ? "," : "", outcome->hints.of[i]);
    puts("]}");
}
