/* Reads workloads.txt, which the assembler copies in so that the programs run from anywhere. */
#include <stdlib.h>
#include <string.h>

#include "model.h"

__asm__(".pushsection .rodata; .global workload_table; workload_table:\n"
        ".incbin \"bench/workloads.txt\"; .byte 0; .popsection");
extern const char workload_table[];

/* `line` is a number of repeats, one other character, and the shapes. */
static void add_line(const char *line, struct workload *workload, optim_tensor *tensors) {
    char *shapes = NULL;
    for (long repeats = strtol(line, &shapes, 10); repeats > 0; repeats--)
        for (char *at = shapes; *at && *at != '\n'; workload->tensors++) {
            int64_t count = strtoll(at + 1, &at, 10);
            while (*at == 'x')
                count *= strtoll(at + 1, &at, 10);
            workload->elements += count;
            if (tensors)
                tensors[workload->tensors].count = count;
        }
}

struct workload list_tensors(const char *name, optim_tensor *tensors) {
    struct workload workload = {.name = name};
    for (const char *line = workload_table; *line; line = strchr(line, '\n') + 1)
        if (strcspn(line, " ") == strlen(name) && strncmp(line, name, strlen(name)) == 0)
            add_line(line + strlen(name), &workload, tensors);
    if (workload.tensors)
        return workload;

    char *end = NULL;
    const long long count = strtoll(name, &end, 10);
    const long long each = *end == 'x' ? strtoll(end + 1, &end, 10) : 0;
    if (*end || count < 1 || count > 10000000 || each < 1 || each > (INT64_C(1) << 40) / count)
        fail("no workload '%s': it must be " WORKLOAD_NAMES, name);
    add_line(name, &workload, tensors);
    return workload;
}
