/* Held gradients: adding a pass, and stepping from the sum. */
#include "speed.h"

static const struct sum {
    const char *name;
    int format; /* in `formats` */
    optim_format sum_format;
} sums[] = {
    {"f32", 0, OPTIM_FORMAT_FULL}, {"bf16", 2, OPTIM_FORMAT_BF16}, {"8bit", 4, OPTIM_FORMAT_8BIT}};

struct plan {
    optim_optimizer *optimizer;
    int64_t tensors;
};

static void add_all(void *plan) {
    require(optim_accumulate(((struct plan *)plan)->optimizer, NULL, OPTIM_ALL_TENSORS));
}

static void add_each(void *argument) {
    const struct plan *plan = argument;
    for (int64_t id = 0; id < plan->tensors; id++)
        require(optim_accumulate(plan->optimizer, &id, 1));
}

/* It leaves the sums going, so that no timed pass is a first one, which reads no sum. */
static void step_from_sums(void *argument) {
    const struct plan *plan = argument;
    step_optimizer(plan->optimizer);
    for (int64_t id = 0; id < plan->tensors; id++)
        require(optim_set_pass_count(plan->optimizer, id, 1));
}

enum { ADD, ADD_EACH, HELD_STEP, ORDINARY_STEP, TIMED, LIMIT = TIMED };

static void time_on_isa(const struct sum *sum, struct model held, const struct implementation *isa,
                        optim_optimizer *ordinary) {
    struct plan plan = {isa->argument, held.workload.tensors};
    struct implementation timed[TIMED + KEPT_STREAMS] = {
        [ADD] = {.step = add_all, .argument = &plan},
        [ADD_EACH] = {.step = add_each, .argument = &plan},
        [HELD_STEP] = {.step = step_from_sums, .argument = &plan},
        [ORDINARY_STEP] = stepping(NULL, ordinary)};
    const double elements = (double)held.workload.elements;
    const bool has_limit = sum->sum_format != OPTIM_FORMAT_8BIT;
    add_all(&plan);
    held.workload.elements = 0; /* the streams count in floats */
    for (int i = 0; i < held.workload.tensors; i++)
        held.workload.elements += span_of(&held, i).count;
    if (has_limit)
        find_stream_limit(&held, timed, TIMED);
    else
        time_rounds(timed, TIMED, options.rounds);
    REPORT_ROW(
        TEXT("workload", 10, held.workload.name), TEXT("sum", 5, sum->name),
        TEXT("isa", 8, isa->name),
        NUMBER("ns_per_element", 3, 1e9 * median_seconds(&timed[ADD]) / elements),
        NUMBER("of_stream", 2, has_limit ? time_ratio(&timed[LIMIT], &timed[ADD]) : NO_NUMBER),
        NUMBER("x_step", 2, time_ratio(&timed[ADD], &timed[ORDINARY_STEP])),
        NUMBER("ns_per_call", 0, 1e9 * median_seconds(&timed[ADD_EACH]) / held.workload.tensors),
        NUMBER("held_step_x_step", 2, time_ratio(&timed[HELD_STEP], &timed[ORDINARY_STEP])));
}

void section_held(const char *workload) {
    for (const struct sum *sum = sums; sum < sums + COUNT_OF(sums); sum++) {
        struct model models[2];
        struct implementation plans[2][MAX_ISAS];
        int count = 0;
        for (int holds = 0; holds < 2; holds++) {
            models[holds] = model_create(workload, &formats[sum->format]);
            models[holds].config.grad_sum_format = holds ? sum->sum_format : OPTIM_FORMAT_DEFAULT;
            model_start(&models[holds], false, ON_THREADS(options.threads));
            count = plan_on_each_isa(&models[holds], plans[holds]);
        }
        for (int i = 0; i < count; i++)
            time_on_isa(sum, models[1], &plans[1][i], plans[0][i].argument);
        for (int holds = 0; holds < 2; holds++) {
            destroy_plans(plans[holds], count);
            model_destroy(&models[holds]);
        }
    }
}
