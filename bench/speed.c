/* `make bench-c`: the speed of a step, against the stream limit and two baselines. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "baselines.h"
#include "report.h"
#include "sections.h"

static const struct {
    const char *name;
    void (*run)(const struct settings *settings);
} sections[] = {{"workloads", section_workloads}, {"sweep", section_sweep},
                {"isas", section_isas},           {"formats", section_formats},
                {"layouts", section_layouts},     {"linear", section_linear},
                {"targets", section_targets}};

enum { DEFAULT_ROUNDS = 9, DEFAULT_SAMPLE_MS = 4 };

struct options {
    struct settings settings;
    struct names sections;
    bool json;
};

static void print_usage(void) {
    printf("usage: bench-speed [options]\n"
           "  --sections A,B   any of:");
    for (int i = 0; i < COUNT_OF(sections); i++)
        printf(" %s", sections[i].name);
    printf(" (default: all)\n"
           "  --workloads A,B  only these: gpt2, llama-1b, resnet50, mlp, or TENSORSxELEMENTS\n"
           "                   (linear has a layer of its own)\n"
           "  --threads N      what \"all threads\" means (default: OpenMP's setting)\n"
           "  --rounds N       samples of each contender (default: %d)\n"
           "  --sample-ms N    repeat a short step until a sample lasts this long (default: %d)\n"
           "  --json           print JSON rather than tables\n\n"
           "\"stream v512 L1+1024\" is the fastest loop that only reads and writes: here with\n"
           "512-bit vectors, prefetching into the L1 cache 1024 bytes ahead. of_stream is speed\n"
           "relative to it, and spread_pct the interquartile range over the median.\n",
           DEFAULT_ROUNDS, DEFAULT_SAMPLE_MS);
}

static void require_section(const char *name) {
    for (int i = 0; i < COUNT_OF(sections); i++)
        if (strcmp(name, sections[i].name) == 0)
            return;
    die("no section '%s'; see --help", name);
}

static struct options parse_options(int argc, char **argv) {
    static const struct option known[] = {{"sections", required_argument, NULL, 's'},
                                          {"workloads", required_argument, NULL, 'w'},
                                          {"threads", required_argument, NULL, 't'},
                                          {"rounds", required_argument, NULL, 'r'},
                                          {"sample-ms", required_argument, NULL, 'm'},
                                          {"json", no_argument, NULL, 'j'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    struct options options = {.settings = {.schedule = {DEFAULT_ROUNDS, 1e-3 * DEFAULT_SAMPLE_MS},
                                           .threads = default_context().threads}};
    struct settings *settings = &options.settings;
    for (int option; (option = getopt_long(argc, argv, "h", known, NULL)) != -1;)
        switch (option) {
        case 's':
            options.sections = parse_names("--sections", optarg);
            break;
        case 'w':
            settings->workloads = parse_names("--workloads", optarg);
            break;
        case 't':
            settings->threads = parse_threads(optarg);
            break;
        case 'r':
            settings->schedule.rounds = (int)parse_integer("--rounds", optarg, 1, MAX_ROUNDS);
            break;
        case 'm':
            settings->schedule.sample_seconds =
                1e-3 * (double)parse_integer("--sample-ms", optarg, 0, 10000);
            break;
        case 'j':
            options.json = true;
            break;
        case 'h':
            print_usage();
            exit(0);
        default:
            die("see --help");
        }
    if (optind < argc)
        die("unexpected '%s'; see --help", argv[optind]);
    for (int i = 0; i < options.sections.count; i++)
        require_section(options.sections.of[i]);
    for (int i = 0; i < settings->workloads.count; i++)
        require_workload(settings->workloads.of[i]);
    return options;
}

int main(int argc, char **argv) {
    const struct options options = parse_options(argc, argv);
    report_begin(options.json);
    report_machine();
    report_integer("threads", options.settings.threads);
    report_text("openblas", openblas_build());
    report_text("openblas_core", openblas_core());
    report_integer("rounds", options.settings.schedule.rounds);
    for (int i = 0; i < COUNT_OF(sections); i++)
        if (is_chosen(&options.sections, sections[i].name))
            sections[i].run(&options.settings);
    report_end();
    return 0;
}
