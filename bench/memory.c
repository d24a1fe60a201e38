/* `make bench-memory`: the footprint of an optimizer, against what its moments must take. */
#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "footprint.h"
#include "formats.h"
#include "report.h"
#include "support.h"
#include "workloads.h"

static const double most_deviation_percent = 1;

/* The methods for the host come first, and then as many for the GPU. */
enum { METHODS_EACH = 2, HOST_METHODS = 0, GPU_METHODS = METHODS_EACH };
static struct footprint (*const methods[])(const char *workload, bool amsgrad, int threads) = {
    footprint_by_allocator, footprint_by_system, gpu_footprint_by_allocator,
    gpu_footprint_by_driver};

struct options {
    struct names workloads;
    int threads;
    bool json, gpu_only;
};

/* After those, --probe has a METHOD for each format. */
enum { FORMAT_PROBES = COUNT_OF(methods), PROBES = FORMAT_PROBES + FORMATS };

/* What the program does when it calls itself with --probe METHOD WORKLOAD AMSGRAD THREADS. */
static int probe(char **arguments) {
    const int method = (int)parse_integer("METHOD", arguments[0], 0, PROBES - 1);
    const bool amsgrad = parse_integer("AMSGRAD", arguments[2], 0, 1);
    const int threads = parse_threads(arguments[3]);
    const struct footprint footprint =
        method < FORMAT_PROBES
            ? methods[method](arguments[1], amsgrad, threads)
            : footprint_of_format(method - FORMAT_PROBES, arguments[1], amsgrad, threads);
    return fwrite(&footprint, sizeof footprint, 1, stdout) != 1;
}

/* A new program and not a mere fork, which would inherit a heap and run OpenMP in another way. */
static struct footprint probe_in_new_process(int method, const char *workload, bool amsgrad,
                                             int threads) {
    char method_text[16], threads_text[16];
    snprintf(method_text, sizeof method_text, "%d", method);
    snprintf(threads_text, sizeof threads_text, "%d", threads);
    char *arguments[] = {"bench-memory",      "--probe",    method_text, (char *)workload,
                         amsgrad ? "1" : "0", threads_text, NULL};
    int ends[2];
    if (pipe(ends) != 0)
        die("could not open a pipe: %s", strerror(errno));

    pid_t child = 0;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    const int error = posix_spawn(&child, "/proc/self/exe", &actions, NULL, arguments, environ);
    if (error)
        die("could not start a process: %s", strerror(error));
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);

    struct footprint footprint;
    int status = 0;
    const bool received = read(ends[0], &footprint, sizeof footprint) == sizeof footprint;
    close(ends[0]);
    if (waitpid(child, &status, 0) != child || status != 0 || !received)
        die("the process that measures %s failed", workload);
    return footprint;
}

static bool report_reading(const char *workload, const char *amsgrad, struct reading reading,
                           int64_t expected) {
    const double deviation = 100 * (double)(reading.bytes - expected) / (double)expected;
    const bool flat = reading.growth <= reading.resolution;
    const double rounding = 100 * (double)reading.granule / (double)expected;
    const bool met = flat && fabs(deviation) <= most_deviation_percent + rounding;
    report_row((union cell[]){{.text = workload},
                              {.text = reading.measure},
                              {.text = amsgrad},
                              {.number = (double)reading.bytes},
                              {.number = (double)expected},
                              {.number = deviation},
                              {.number = (double)reading.growth},
                              {.flag = flat},
                              {.text = met ? "met" : "missed"}});
    return met;
}

static bool measure_workload(const char *name, int first_method, int threads) {
    struct workload workload = workload_create(name);
    const int64_t moment_bytes = workload.elements * (int64_t)sizeof(float);
    workload_destroy(&workload);

    bool met = true;
    for (int method = first_method; method < first_method + METHODS_EACH; method++) {
        const struct footprint off = probe_in_new_process(method, name, false, threads);
        const struct footprint on = probe_in_new_process(method, name, true, threads);
        for (int i = 0; i < off.count; i++) {
            struct reading added = on.readings[i];
            added.bytes -= off.readings[i].bytes;
            met &= report_reading(name, "off", off.readings[i], 2 * moment_bytes);
            met &= report_reading(name, "on", on.readings[i], 3 * moment_bytes);
            met &= report_reading(name, "added", added, moment_bytes);
        }
    }
    return met;
}

static bool measure_workloads(const struct options *options, int first_method) {
    bool met = true;
    for (int i = 0; i < options->workloads.count; i++)
        met &= measure_workload(options->workloads.of[i], first_method, options->threads);
    return met;
}

static bool measure_format(const struct workload *workload, int format, bool amsgrad, int threads) {
    const struct footprint footprint =
        probe_in_new_process(FORMAT_PROBES + format, workload->name, amsgrad, threads);
    const double resident = (double)footprint.readings[0].bytes / (double)workload->elements;
    const double peak = (double)footprint.readings[1].bytes / (double)workload->elements;
    const bool has_target = !amsgrad && strcmp(workload->name, "gpt2") == 0;
    const bool met = peak <= formats[format].most_bytes;
    const char *result = met ? "met" : "missed";
    report_row((union cell[]){{.text = workload->name},
                              {.text = formats[format].name},
                              {.text = amsgrad ? "on" : "off"},
                              {.number = resident},
                              {.number = peak},
                              {.number = has_target ? formats[format].most_bytes : (double)NAN},
                              {.text = has_target ? result : "-"}});
    return met || !has_target;
}

static bool measure_formats(const struct options *options) {
    static const struct column columns[] = {
        {"workload", TEXT, 8, 0},         {"format", TEXT, 30, 0},
        {"amsgrad", TEXT, 7, 0},          {"resident", NUMBER, 8, 3},
        {"resident_peak", NUMBER, 13, 3}, {"at_most", NUMBER, 7, 2},
        {"result", TEXT, 0, 0},           {0}};
    report_table("formats", "bytes a parameter, weights and gradients included", columns);
    bool met = true;
    for (int i = 0; i < options->workloads.count; i++) {
        struct workload workload = workload_create(options->workloads.of[i]);
        for (int amsgrad = 0; amsgrad <= 1; amsgrad++)
            for (int format = 0; format < FORMATS; format++)
                met &= measure_format(&workload, format, amsgrad, options->threads);
        workload_destroy(&workload);
    }
    return met;
}

/* Gives the first GPU's name, or why there is none. */
static bool find_gpu(char *text, size_t text_bytes) {
    const optim_context_options options = {OPTIM_CONTEXT_OPTIONS_INIT,
                                           .backend = OPTIM_BACKEND_CUDA};
    optim_context *context = NULL;
    optim_context_info info = {OPTIM_CONTEXT_INFO_INIT};
    if (optim_context_create(&options, &context) != OPTIM_OK) {
        snprintf(text, text_bytes, "not measured: %s", optim_last_error());
        return false;
    }
    require(optim_context_get_info(context, &info));
    snprintf(text, text_bytes, "%s", info.name);
    optim_context_destroy(context);
    return true;
}

static struct options parse_options(int argc, char **argv) {
    static const struct option known[] = {{"workloads", required_argument, NULL, 'w'},
                                          {"threads", required_argument, NULL, 't'},
                                          {"gpu-only", no_argument, NULL, 'g'},
                                          {"json", no_argument, NULL, 'j'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    struct options options = {.workloads = {2, {"resnet50", "gpt2"}},
                              .threads = default_context().threads};
    for (int option; (option = getopt_long(argc, argv, "h", known, NULL)) != -1;)
        switch (option) {
        case 'w':
            options.workloads = parse_names("--workloads", optarg);
            break;
        case 't':
            options.threads = parse_threads(optarg);
            break;
        case 'g':
            options.gpu_only = true;
            break;
        case 'j':
            options.json = true;
            break;
        case 'h':
            puts("usage: bench-memory [options]\n"
                 "  --workloads A,B  resnet50 and gpt2 (the default), mlp, or TENSORSxELEMENTS\n"
                 "  --threads N      default: OpenMP's setting\n"
                 "  --gpu-only       leave out the host's memory, and fail without a GPU\n"
                 "  --json           print JSON rather than a table\n\n"
                 "Exits with 1 if a target is missed. The targets are meant for large models.");
            exit(0);
        default:
            die("see --help");
        }
    if (optind < argc)
        die("unexpected '%s'; see --help", argv[optind]);
    for (int i = 0; i < options.workloads.count; i++)
        require_workload(options.workloads.of[i]);
    return options;
}

int main(int argc, char **argv) {
    static const struct column columns[] = {
        {"workload", TEXT, 8, 0},    {"measure", TEXT, 16, 0},
        {"amsgrad", TEXT, 7, 0},     {"bytes", NUMBER, 10, 0},
        {"expected", NUMBER, 10, 0}, {"deviation_pct", NUMBER, 13, 3},
        {"growth", NUMBER, 7, 0},    {"flat", FLAG, 4, 0},
        {"result", TEXT, 0, 0},      {0}};
    if (argc == 6 && strcmp(argv[1], "--probe") == 0)
        return probe(argv + 2);

    const struct options options = parse_options(argc, argv);
    char gpu[256];
    const bool has_gpu = find_gpu(gpu, sizeof gpu);
    if (options.gpu_only && !has_gpu)
        die("%s", gpu);

    report_begin(options.json);
    report_machine();
    report_text("gpu", gpu);
    report_integer("threads", options.threads);
    report_integer("steps", FOOTPRINT_STEPS);
    report_table("footprint", "to be within 1% of expected, with no growth after the second step",
                 columns);
    bool met = options.gpu_only || measure_workloads(&options, HOST_METHODS);
    if (!options.gpu_only)
        met &= measure_formats(&options);
    report_table("gpu_footprint", "the same, but cudaMemGetInfo may round by a further 32 MiB",
                 columns);
    if (has_gpu)
        met &= measure_workloads(&options, GPU_METHODS);
    report_end();
    if (!met)
        fputs("bench: a memory target was missed\n", stderr);
    return met ? 0 : 1;
}
