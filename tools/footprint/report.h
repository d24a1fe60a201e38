/* Printing the sizes, for people or as JSON. */
#ifndef FOOTPRINT_REPORT_H
#define FOOTPRINT_REPORT_H

#include "fused/formats/table.h"
#include "sizes.h"

/* By the values of the enums. Those that cannot be asked for have none. */
extern const char *const dtype_names[OPTIM_BF16 + 1];
extern const char *const master_names[FORMAT_COUNT - FIRST_MASTER];
extern const char *const moment_names[OPTIM_FORMAT_4BIT + 1];

struct row {
    struct format format;
    bool amsgrad;
    struct sizes sizes;
    struct measured measured;
};

struct report {
    const struct model *model;
    struct setting setting;
    const struct row *rows;
    int row_count;
    bool is_measured;
    int device;
    int64_t room; /* that of --fit, or 0; the rows are then its answers */
};

void print_report(const struct report *report);
void print_report_as_json(const struct report *report);

#endif
