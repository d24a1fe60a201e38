/* optim-info: what liboptim can use on this machine, and whether that works. */
#include <getopt.h>
#include <optim.h>
#include <stdio.h>
#include <stdlib.h>

#include "checks.h"
#include "gpu_memory.h"

static const char usage[] =
    "usage: optim-info [--bench] [--quick] [--gpu N]\n"
    "Prints what liboptim can use here, and holds the CPU's loops and every kernel of each GPU to\n"
    "the bits of the portable code. Exits with 1 if that fails. Having no GPU is no failure.\n"
    "  --bench  also time steps in f32, bf16 and 8 bits, beside a copy\n"
    "  --quick  use few values, as for an emulator; timings then mean nothing\n"
    "  --gpu N  leave out the other GPUs\n";

struct request {
    bool times, is_quick;
    int32_t only_gpu; /* or -1 */
};

static void print_line(const char *label, const char *text) {
    printf("%-18s %s\n", label, text);
}

static void print_failure(const char *label, const char *verdict, optim_status status) {
    printf("%-18s %s: %s (%s)\n", label, verdict, optim_last_error(), optim_status_name(status));
}

static void print_available_isas(void) {
    printf("%-18s", "isas available");
    for (optim_isa isa = OPTIM_ISA_PORTABLE; optim_isa_name(isa); isa++)
        if (optim_isa_available(isa))
            printf(" %s", optim_isa_name(isa));
    putchar('\n');
}

/* `name` is "cpu", or "gpu" and an ordinal. */
static bool describe_and_check(const char *name, const optim_context_options *options,
                               struct request request) {
    char label[32];
    snprintf(label, sizeof label, "%s self-check", name);

    optim_context *context = NULL;
    optim_context_info info = {OPTIM_CONTEXT_INFO_INIT};
    optim_status status = optim_context_create(options, &context);
    if (status == OPTIM_OK)
        status = optim_context_get_info(context, &info);
    if (status != OPTIM_OK) {
        print_failure(label, "FAILED", status);
        optim_context_destroy(context);
        return false;
    }

    if (info.backend == OPTIM_BACKEND_CPU) {
        print_line("isa in use", optim_isa_name(info.isa));
        printf("%-18s %d\n", "threads", info.threads);
    } else {
        print_line(name, info.name);
    }
    /* The CPU's instructions round correctly by themselves, so more values would show nothing. */
    const bool passed =
        self_check(context, label, request.is_quick || info.backend == OPTIM_BACKEND_CPU);
    const char *fault = request.times ? print_timings(context, name, request.is_quick) : NULL;
    if (fault)
        printf("%-5s timings      FAILED: %s\n", name, fault);
    optim_context_destroy(context);
    return passed && !fault;
}

/* Having no GPU is not a fault. Having one that does not work is. */
static bool check_gpus(struct request request) {
    int32_t count = 0;
    const optim_status status = optim_device_count(OPTIM_BACKEND_CUDA, &count);
    if (status != OPTIM_OK) {
        print_failure("gpus", "none", status);
        return request.only_gpu < 0;
    }
    printf("%-18s %d, with %s\n", "gpus", count, gpu_versions());
    bool passed = true;
    const int32_t last = request.only_gpu < 0 ? count - 1 : request.only_gpu;
    for (int32_t device = request.only_gpu < 0 ? 0 : last; device <= last; device++) {
        const optim_context_options options = {OPTIM_CONTEXT_OPTIONS_INIT,
                                               .backend = OPTIM_BACKEND_CUDA, .device = device};
        char name[16];
        snprintf(name, sizeof name, "gpu %d", device);
        passed &= describe_and_check(name, &options, request);
    }
    return passed;
}

/* Gives the status to exit with, or -1 to go on. */
static int read_request(int argc, char **argv, struct request *request) {
    static const struct option options[] = {{"bench", no_argument, NULL, 'b'},
                                            {"quick", no_argument, NULL, 'q'},
                                            {"gpu", required_argument, NULL, 'g'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    bool is_valid = true;
    for (int option; is_valid && (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option == 'h')
            return fputs(usage, stdout) < 0;
        request->times |= option == 'b';
        request->is_quick |= option == 'q';
        is_valid = option != '?';
        if (option == 'g') {
            char *end = NULL;
            const long gpu = strtol(optarg, &end, 10);
            is_valid = end != optarg && *end == '\0' && gpu >= 0 && gpu < INT16_MAX;
            request->only_gpu = (int32_t)gpu;
        }
    }
    if (is_valid && optind == argc)
        return -1;
    fputs(usage, stderr);
    return 2;
}

int main(int argc, char **argv) {
    struct request request = {.only_gpu = -1};
    const int status = read_request(argc, argv, &request);
    if (status >= 0)
        return status;
    /* If a backend crashes, the lines before it still reach a log. Windows has no _IOLBF. */
    setvbuf(stdout, NULL, _IONBF, 0);
    print_line("liboptim", optim_version());
    print_available_isas();
    bool passed = describe_and_check("cpu", NULL, request);
    passed &= check_gpus(request);
    return passed ? 0 : 1;
}
