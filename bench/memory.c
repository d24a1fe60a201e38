/* `make bench-memory`: the footprint of an optimizer, against what its moments must take. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "footprint.h"

static const double most_deviation_percent = 1;

/* The system's figures include the heap's slack and whole pages, which can exceed 1% of less. */
static const int64_t least_moment_bytes_for_system = 64 << 20;

static bool has_gpu, all_met = true;
static char gpu[256]; /* the first one's name, or why there is none */

/* What the program does when it calls itself with --probe WORKLOAD. Its input is a socket. */
static int answer_probe(const char *workload) {
    struct probe probe;
    if (recv(STDIN_FILENO, &probe, sizeof probe, MSG_WAITALL) != sizeof probe)
        fail("--probe is for this program's own use");
    const struct footprint footprint = measure_footprint(probe, workload);
    return write(STDIN_FILENO, &footprint, sizeof footprint) != sizeof footprint;
}

/* A new program and not a mere fork, which would inherit a heap and run OpenMP in another way. */
static struct footprint probe_in_new_process(enum meter meter, const char *workload, int format,
                                             bool amsgrad) {
    const struct probe probe = {meter, format, options.threads, amsgrad};
    int ends[2], status = 0;
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0 || write(ends[0], &probe, sizeof probe) < 0)
        fail("could not open a socket pair: %s", strerror(errno));
    const pid_t child = fork();
    if (child == 0) {
        dup2(ends[1], STDIN_FILENO);
        execl("/proc/self/exe", "bench-memory", "--probe", workload, (char *)NULL);
        _exit(1);
    }
    close(ends[1]);
    struct footprint footprint;
    const ssize_t received = recv(ends[0], &footprint, sizeof footprint, MSG_WAITALL);
    close(ends[0]);
    if (waitpid(child, &status, 0) != child || status != 0 || received != sizeof footprint)
        fail("the process that measures %s failed", workload);
    return footprint;
}

static void report_reading(const char *workload, const char *amsgrad, struct reading reading,
                           int64_t expected, bool has_target) {
    const double deviation = 100 * (double)(reading.bytes - expected) / (double)expected;
    const double rounding = 100 * (double)reading.granule / (double)expected;
    const bool flat = reading.growth <= reading.resolution;
    const bool met = flat && (!has_target || fabs(deviation) <= most_deviation_percent + rounding);
    all_met &= met;
    REPORT_ROW(TEXT("workload", 8, workload), TEXT("measure", 16, reading.measure),
               TEXT("amsgrad", 7, amsgrad), NUMBER("bytes", 0, reading.bytes),
               NUMBER("expected", 0, expected), NUMBER("deviation_pct", 3, deviation),
               NUMBER("growth", 0, reading.growth), FLAG("flat", flat),
               has_target || !met ? RESULT(met) : NO_RESULT);
}

static void measure_state(enum meter meter, const char *workload) {
    const int64_t moment_bytes = list_tensors(workload, NULL).elements * (int64_t)sizeof(float);
    const bool has_target = meter != HOST_SYSTEM || moment_bytes >= least_moment_bytes_for_system;
    const struct footprint off = probe_in_new_process(meter, workload, 0, false);
    const struct footprint on = probe_in_new_process(meter, workload, 0, true);
    for (int i = 0; i < MAX_READINGS && *off.readings[i].measure; i++) {
        struct reading added = on.readings[i];
        added.bytes -= off.readings[i].bytes;
        report_reading(workload, "off", off.readings[i], 2 * moment_bytes, has_target);
        report_reading(workload, "on", on.readings[i], 3 * moment_bytes, has_target);
        report_reading(workload, "added", added, moment_bytes, has_target);
    }
}

static void section_footprint(const char *workload) {
    measure_state(HOST_ALLOCATOR, workload);
    measure_state(HOST_SYSTEM, workload);
}

static void section_gpu_footprint(const char *workload) {
    if (has_gpu) {
        measure_state(GPU_ALLOCATOR, workload);
        measure_state(GPU_DRIVER, workload);
    }
}

static void section_formats(const char *workload) {
    const double elements = (double)list_tensors(workload, NULL).elements;
    for (int amsgrad = 0; amsgrad <= 1; amsgrad++)
        for (int i = 0; i < FORMATS; i++) {
            const struct footprint found = probe_in_new_process(WHOLE_MODEL, workload, i, amsgrad);
            const double peak = (double)found.readings[1].bytes / elements;
            const bool has_target = !amsgrad && strcmp(workload, "gpt2") == 0;
            const bool met = peak <= formats[i].most_bytes;
            all_met &= met || !has_target;
            REPORT_ROW(TEXT("workload", 8, workload), TEXT("format", 30, formats[i].name),
                       TEXT("amsgrad", 7, amsgrad ? "on" : "off"),
                       NUMBER("resident", 3, (double)found.readings[0].bytes / elements),
                       NUMBER("resident_peak", 3, peak),
                       NUMBER("at_most", 2, has_target ? formats[i].most_bytes : NO_NUMBER),
                       has_target ? RESULT(met) : NO_RESULT);
        }
}

static void section_gpu_training(const char *workload) {
    static const struct {
        const char *name;
        bool in_backward, offload;
        double most_bytes; /* on llama-1b, apart from the largest gradient */
    } ways[] = {{"in backward, offloaded", true, true, 2.2},
                {"in backward", true, false, 4.3},
                {"after backward", false, false, NO_NUMBER}};
    const double elements = (double)list_tensors(workload, NULL).elements;
    for (int i = 0; has_gpu && i < COUNT_OF(ways); i++) {
        const struct training_peak peak =
            measure_training(workload, ways[i].in_backward, ways[i].offload);
        const double rest = (double)(peak.on_gpu - peak.largest_gradient) / elements;
        const bool has_target = ways[i].in_backward && strcmp(workload, "llama-1b") == 0;
        const bool met = rest <= ways[i].most_bytes;
        all_met &= met || !has_target;
        REPORT_ROW(TEXT("workload", 8, workload), TEXT("step", 22, ways[i].name),
                   NUMBER("on_gpu", 3, (double)peak.on_gpu / elements),
                   NUMBER("without_largest", 3, rest),
                   NUMBER("pinned", 3, (double)peak.pinned / elements),
                   NUMBER("at_most", 2, has_target ? ways[i].most_bytes : NO_NUMBER),
                   has_target ? RESULT(met) : NO_RESULT);
    }
}

static void find_gpu(void) {
    const optim_context_options cuda = {OPTIM_CONTEXT_OPTIONS_INIT, .backend = OPTIM_BACKEND_CUDA};
    optim_context *context = NULL;
    optim_context_info info = {OPTIM_CONTEXT_INFO_INIT};
    has_gpu = optim_context_create(&cuda, &context) == OPTIM_OK;
    if (has_gpu)
        require(optim_context_get_info(context, &info));
    snprintf(gpu, sizeof gpu, has_gpu ? "%s" : "not measured: %s",
             has_gpu ? info.name : optim_last_error());
    optim_context_destroy(context);
}

static void report_facts(void) {
    report_fact(TEXT("gpu", 0, gpu));
    report_fact(NUMBER("steps", 0, FOOTPRINT_STEPS));
}

static const struct section sections[] = {
    {"footprint", "to be within 1% of expected, with no growth after the second step",
     "resnet50,gpt2", section_footprint},
    {"formats", "bytes a parameter, weights and gradients included", "resnet50,gpt2",
     section_formats},
    {"gpu_footprint", "the same, but cudaMemGetInfo may round by a further 32 MiB", "resnet50,gpt2",
     section_gpu_footprint},
    {"gpu_training", "peak bytes a parameter in a whole step, with bf16 weights and 8-bit moments",
     "llama-1b", section_gpu_training},
    {0}};

int main(int argc, char **argv) {
    const struct program program = {
        "Exits with 1 if a target is missed. The targets are meant for large models.",
        "--threads,--gpu-only", report_facts, sections};
    if (argc == 3 && strcmp(argv[1], "--probe") == 0)
        return answer_probe(argv[2]);
    read_options(&program, argc, argv);
    find_gpu();
    if (options.gpu_only && !has_gpu)
        fail("%s", gpu);
    if (options.gpu_only)
        options.sections = "gpu_footprint,gpu_training";
    run_sections(&program);
    if (!all_met)
        fputs("bench: a memory target was missed\n", stderr);
    return all_met ? 0 : 1;
}
