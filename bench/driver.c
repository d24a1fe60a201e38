#include "driver.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "../examples/common/options.h"
#include "model.h"

#ifdef __clang__
#define COMPILER __VERSION__
#else
#define COMPILER "GCC " __VERSION__
#endif

struct options options = {.rounds = 9, .sample_ms = 4, .warm_up = 2};

static optim_context_info default_context = {OPTIM_CONTEXT_INFO_INIT};
static char all_sections[128];

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("bench: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    fflush(stdout);
    _Exit(2); /* bench-mpi's exit handler would wait for the other ranks */
}

void require(optim_status status) {
    if (status != OPTIM_OK)
        fail("%s: %s", optim_status_name(status), optim_last_error());
}

void *allocate(int64_t count, size_t element_bytes) {
    void *memory = NULL;
    if (posix_memalign(&memory, LINE_BYTES, (size_t)count * element_bytes) != 0)
        fail("could not allocate %zu bytes", (size_t)count * element_bytes);
    return memory;
}

bool is_listed(const char *list, const char *name) {
    const size_t length = strlen(name);
    for (const char *at = list; at && *at && (at = strstr(at, name)); at++)
        if ((at == list || at[-1] == ',') && (at[length] == '\0' || at[length] == ','))
            return true;
    return !list;
}

static void for_each_name(const char *list, void (*visit)(const char *name)) {
    char *const copy = strdup(list);
    if (!copy)
        fail("could not copy '%s'", list);
    for (char *rest = copy; rest;)
        visit(strsep(&rest, ","));
    free(copy);
}

static void require_section(const char *name) {
    if (!is_listed(all_sections, name))
        fail("no section '%s'; see --help", name);
}

static void require_workload(const char *name) {
    list_tensors(name, NULL);
}

enum { COMMON_OPTIONS = 3 }; /* the first in the table, which every program takes */
static const option_entry option_table[] = {
    {"--sections", "any of these", .text = &options.sections},
    {"--workloads", "in place of each section's own: " WORKLOAD_NAMES, .text = &options.workloads},
    {"--json", "print JSON rather than tables", .flag = &options.json},
    {"--threads", "\"all threads\"", .integer = &options.threads, .min = 1, .max = MAX_THREADS},
    {"--rounds", "samples of each", .integer = &options.rounds, .min = 1, .max = MAX_ROUNDS},
    {"--sample-ms", "repeat a short step this long", .integer = &options.sample_ms, .max = 10000},
    {"--gpu-only", "leave out the host's memory; fail without a GPU", .flag = &options.gpu_only},
    {"--warm-up", "untimed steps of each", .integer = &options.warm_up, .max = MAX_ROUNDS},
    {"--bucket-bytes", "of a bucket; 0: the library's choice", .integer = &options.bucket_bytes,
     .max = INT32_MAX},
    {"--in-flight", "buckets at once; likewise", .integer = &options.in_flight, .max = OPTIM_LANES},
    {"--gpus", "how many to use; 0: all", .integer = &options.gpus, .max = 1024},
    {"--amsgrad", "in every implementation", .flag = &options.amsgrad},
    {"--clip", "likewise", .flag = &options.clip}};

void read_options(const struct program *program, int argc, char **argv) {
    optim_context *context = NULL;
    require(optim_context_create(NULL, &context));
    require(optim_context_get_info(context, &default_context));
    optim_context_destroy(context);
    options.threads = default_context.threads;
    for (const struct section *section = program->sections; section->name; section++)
        sprintf(strchr(all_sections, '\0'), *all_sections ? ",%s" : "%s", section->name);
    options.sections = all_sections;

    option_entry taken[COUNT_OF(option_table) + 1] = {{0}};
    for (int i = 0, count = 0; i < COUNT_OF(option_table); i++)
        if (i < COMMON_OPTIONS || is_listed(program->options, option_table[i].name))
            taken[count++] = option_table[i];
    parse_options(argc, argv, program->summary, taken);
    for_each_name(options.sections, require_section);
    if (options.workloads)
        for_each_name(options.workloads, require_workload);
}

/* Arm kernels give no model name, only the numbers of the maker and the design. */
static void report_cpu(void) {
    char line[256], name[400] = "", maker[128] = "unknown", part[128] = "unknown";
    FILE *file = fopen("/proc/cpuinfo", "r");
    while (file && fgets(line, sizeof line, file)) {
        sscanf(line, "model name : %127[^\n]", name);
        sscanf(line, "CPU implementer : %127s", maker);
        sscanf(line, "CPU part : %127s", part);
    }
    if (file)
        fclose(file);
    struct utsname system;
    if (!*name && uname(&system) == 0)
        snprintf(name, sizeof name, "%s, implementer %s, part %s", system.machine, maker, part);
    report_fact(TEXT("cpu", 0, name));
}

void run_sections(const struct program *program) {
    report_cpu();
    report_fact(TEXT("compiler", 0, COMPILER));
    report_fact(TEXT("liboptim", 0, optim_version()));
    report_fact(TEXT("isa", 0, optim_isa_name(default_context.isa)));
    report_fact(NUMBER("threads", 0, options.threads));
    program->report_facts();
    for (const struct section *section = program->sections; section->name; section++) {
        if (!is_listed(options.sections, section->name))
            continue;
        report_table(section->name, section->caption);
        if (section->workloads)
            for_each_name(options.workloads ? options.workloads : section->workloads, section->run);
        else
            section->run(NULL);
    }
    report_end();
}
