/* optim-info: what liboptim can use on this machine, and whether that works. */
#include <optim.h>
#include <stdio.h>
#include <string.h>

#include "self_check.h"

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
static bool describe_and_check(const char *name, const optim_context_options *options) {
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
    const char *fault = self_check(context);
    printf("%-18s %s%s\n", label, fault ? "FAILED: " : "passed", fault ? fault : "");
    optim_context_destroy(context);
    return !fault;
}

/* Having no GPU is not a fault. Having one that does not work is. */
static bool check_gpus(void) {
    int32_t count = 0;
    const optim_status status = optim_device_count(OPTIM_BACKEND_CUDA, &count);
    if (status != OPTIM_OK) {
        print_failure("gpus", "none", status);
        return true;
    }
    printf("%-18s %d\n", "gpus", count);
    bool passed = true;
    for (int32_t device = 0; device < count; device++) {
        const optim_context_options options = {OPTIM_CONTEXT_OPTIONS_INIT,
                                               .backend = OPTIM_BACKEND_CUDA, .device = device};
        char name[16];
        snprintf(name, sizeof name, "gpu %d", device);
        passed &= describe_and_check(name, &options);
    }
    return passed;
}

int main(int argc, char **argv) {
    if (argc > 1) {
        const bool asked = argc == 2 && (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h"));
        fputs("usage: optim-info\n"
              "Prints what liboptim can use here, and checks a few steps on the CPU and each GPU.\n"
              "Exits with 1 if a check fails. Having no GPU is not a failure.\n",
              asked ? stdout : stderr);
        return asked ? 0 : 2;
    }
    /* If a backend crashes, the lines before it still reach a log. Windows has no _IOLBF. */
    setvbuf(stdout, NULL, _IONBF, 0);
    print_line("liboptim", optim_version());
    print_available_isas();
    bool passed = describe_and_check("cpu", NULL);
    passed &= check_gpus();
    return passed ? 0 : 1;
}
