/* optim-parity: whether liboptim gives the results of a recorded run. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "program.h"
#include "report.h"

const char program_name[] = "optim-parity";

static const char usage[] =
    "usage: optim-parity [--on NAMES] [--json] TRACE\n"
    "Replays a trace of Adam or AdamW, and compares liboptim's results with the recorded ones.\n"
    "liboptim.torch.record writes such a trace, and docs/parity.md defines the format.\n\n"
    "  --on NAMES  where to replay it, with commas between: cpu, portable, avx2, avx512, neon,\n"
    "              cuda or cuda:N (default: every instruction set and GPU that is present)\n"
    "  --json      print JSON\n\n"
    "Exits with 0 on parity, 1 on a mismatch, 2 on bad input, and 3 if the trace is too coarse\n"
    "to tell.\n";

enum { MOST_TARGETS = 64 };

struct targets {
    struct target of[MOST_TARGETS];
    int count;
};

static void add_target(struct targets *targets, const optim_context_options *options) {
    struct target target = {.device = options->backend ? options->device : OPTIM_HOST};
    if (options->backend == OPTIM_BACKEND_CUDA)
        snprintf(target.name, sizeof target.name, "cuda:%d", options->device);
    else
        snprintf(target.name, sizeof target.name, "%s", optim_isa_name(options->isa));
    for (int i = 0; i < targets->count; i++)
        if (strcmp(targets->of[i].name, target.name) == 0)
            return;
    if (targets->count == MOST_TARGETS)
        fail("there are over %d places to run on: choose some with --on", MOST_TARGETS);
    require(optim_context_create(options, &target.context));
    targets->of[targets->count++] = target;
}

/* Returns false if the name is none of the CPU's. */
static bool add_isas(struct targets *targets, const char *name) {
    const bool all = strcmp(name, "cpu") == 0;
    bool is_known = all;
    for (optim_isa isa = OPTIM_ISA_PORTABLE; optim_isa_name(isa); isa++) {
        if (all ? !optim_isa_available(isa) : strcmp(name, optim_isa_name(isa)) != 0)
            continue;
        add_target(targets, &(optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT, .isa = isa});
        is_known = true;
    }
    return is_known;
}

static void add_gpus(struct targets *targets, int32_t first, int32_t end) {
    for (int32_t device = first; device < end; device++)
        add_target(targets,
                   &(optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT,
                                            .backend = OPTIM_BACKEND_CUDA, .device = device});
}

static void add_named(struct targets *targets, const char *name) {
    const char *digits = strncmp(name, "cuda:", strlen("cuda:")) == 0 ? name + strlen("cuda:") : "";
    int32_t gpus = 0;
    if (strcmp(name, "cuda") == 0) {
        require(optim_device_count(OPTIM_BACKEND_CUDA, &gpus));
        add_gpus(targets, 0, gpus);
    } else if (*digits && strlen(digits) < 5 && strspn(digits, "0123456789") == strlen(digits)) {
        gpus = (int32_t)strtol(digits, NULL, 10);
        add_gpus(targets, gpus, gpus + 1);
    } else if (!add_isas(targets, name)) {
        fail("--on has '%s', which is no backend or instruction set; --help lists them", name);
    }
}

/* Returns whether to print JSON. */
static bool read_options(int argc, char **argv, struct targets *targets) {
    static const struct option options[] = {{"on", required_argument, NULL, 'o'},
                                            {"json", no_argument, NULL, 'j'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    bool as_json = false;
    for (int option; (option = next_option(argc, argv, options, usage)) != -1;) {
        as_json |= option == 'j';
        if (option == 'o' && !optarg[strspn(optarg, ", ")])
            fail("--on names nothing");
        for (char *name = option == 'o' ? strtok(optarg, ", ") : NULL; name;
             name = strtok(NULL, ", "))
            add_named(targets, name);
    }
    return as_json;
}

/* Says why the tensors disagree, or if none does, whether one could have. */
static void look_into(const struct replay *replay, const struct fit *fits,
                      struct outcome *outcome) {
    if (outcome->disagreeing_tensors == 0) {
        outcome->blind_spot_count = find_blind_spots(replay, fits, outcome->blind_spots);
        if (outcome->blind_spot_count > 0)
            outcome->hints = hints_for(outcome->blind_spots[0].tensor);
        return;
    }
    outcome->explanation_count = explain(replay, fits, outcome->explanations);
    for (int i = 0;
         i < replay->trace->tensor_count && outcome->explanation_count + outcome->hints.count == 0;
         i++)
        if (!fits[i].agrees)
            outcome->hints = hints_for(&replay->trace->tensors[i]);
}

int main(int argc, char **argv) {
    static struct targets targets;
    static struct findings findings[MOST_TARGETS];
    argv = utf8_arguments(&argc, argv);
    const bool as_json = read_options(argc, argv, &targets);
    const char *path = only_operand(argc, argv, "trace");
    struct target host = {.device = OPTIM_HOST};
    require(optim_context_create(NULL, &host.context));
    if (targets.count == 0) {
        int32_t gpus = 0;
        add_isas(&targets, "cpu");
        if (optim_device_count(OPTIM_BACKEND_CUDA, &gpus) == OPTIM_OK)
            add_gpus(&targets, 0, gpus);
    }

    struct trace trace;
    open_trace(&trace, current_file = path);
    const struct replay replay = start_replay(&trace, &host);
    struct outcome outcome = {&trace, targets.of, findings, .target_count = targets.count};
    struct fit *fits = allocate(trace.tensor_count, sizeof *fits);
    for (int i = 0; i < trace.tensor_count; i++) {
        fits[i] = replay_tensor(&replay, &trace.tensors[i], (struct change){0}, targets.of,
                                targets.count, findings);
        outcome.disagreeing_tensors += !fits[i].agrees;
    }
    look_into(&replay, fits, &outcome);
    (as_json ? print_outcome_as_json : print_outcome)(&outcome);

    free(fits);
    free(replay.measurements);
    close_trace(&trace);
    for (int i = 0; i < targets.count; i++)
        require(optim_context_destroy(targets.of[i].context));
    require(optim_context_destroy(host.context));
    return finish_output((int)verdict_of(&outcome));
}
