/* The speed of every layout that the drop-in's keywords reach, for each byte that it moves. Each
 * races the nearest of the most used layouts that has the same moments. */
#include "formats.h"
#include "model.h"
#include "report.h"
#include "sections.h"

enum { F32, F16, F16_MASTER, BF16, BF16_MASTER, SPLIT16, SPLIT8, STOCHASTIC, WEIGHT_KINDS };
enum { MOMENT_KINDS = 3 };

static const struct {
    const char *name;
    optim_format format;
} moment_kinds[MOMENT_KINDS] = {
    {"f32", OPTIM_FORMAT_FULL}, {"bf16", OPTIM_FORMAT_BF16}, {"8-bit", OPTIM_FORMAT_8BIT}};

static const struct {
    const char *name;
    optim_dtype dtype;
    optim_master master;
    int neighbour[MOMENT_KINDS];
} weight_kinds[WEIGHT_KINDS] = {
    {"f32", OPTIM_F32, OPTIM_MASTER_NONE, {F32, STOCHASTIC, F32}},
    {"f16", OPTIM_F16, OPTIM_MASTER_NONE, {F16_MASTER, STOCHASTIC, STOCHASTIC}},
    {"f16, f32 master", OPTIM_F16, OPTIM_MASTER_F32, {F16_MASTER, STOCHASTIC, F32}},
    {"bf16", OPTIM_BF16, OPTIM_MASTER_NONE, {SPLIT16, STOCHASTIC, STOCHASTIC}},
    {"bf16, f32 master", OPTIM_BF16, OPTIM_MASTER_F32, {BF16_MASTER, STOCHASTIC, F32}},
    {"bf16 split16", OPTIM_BF16, OPTIM_MASTER_SPLIT16, {SPLIT16, STOCHASTIC, SPLIT8}},
    {"bf16 split8", OPTIM_BF16, OPTIM_MASTER_SPLIT8, {SPLIT16, STOCHASTIC, SPLIT8}},
    {"bf16 stochastic", OPTIM_BF16, OPTIM_MASTER_STOCHASTIC, {SPLIT16, STOCHASTIC, STOCHASTIC}}};

static struct formatted_model create(const char *workload, int weights, int moments, bool amsgrad,
                                     int threads) {
    const struct format format = {.dtype = weight_kinds[weights].dtype,
                                  .master = weight_kinds[weights].master,
                                  .moments = moment_kinds[moments].format};
    return formatted_model_create(workload, &format, amsgrad, threads);
}

/* A step reads the gradients, and reads and writes all else. */
static double bytes_moved(const struct formatted_model *model) {
    optim_memory memory = {OPTIM_MEMORY_INIT};
    require(optim_get_memory(model->optimizer, &memory));
    const int64_t weights = model->workload.elements * (model->tensors->dtype == OPTIM_F32 ? 4 : 2);
    return (double)(3 * weights + 2 * (memory.total - memory.overhead));
}

static void race_neighbour(const char *workload, int weights, int moments, bool amsgrad,
                           const struct settings *settings) {
    const int neighbour = weight_kinds[weights].neighbour[moments];
    struct formatted_model models[] = {
        create(workload, weights, moments, amsgrad, settings->threads),
        create(workload, neighbour, moments, amsgrad, settings->threads)};
    struct contender field[] = {{.run = step_optimizer, .argument = models[0].optimizer},
                                {.run = step_optimizer, .argument = models[1].optimizer}};
    take_turns(field, COUNT_OF(field), settings->schedule);

    const double bytes = bytes_moved(&models[0]), seconds = median_seconds(&field[0]);
    const double time_per_byte = time_ratio(&field[0], &field[1]) * bytes_moved(&models[1]) / bytes;
    report_row((union cell[]){{.text = workload},
                              {.flag = amsgrad},
                              {.text = moment_kinds[moments].name},
                              {.text = weight_kinds[weights].name},
                              {.number = 1e3 * seconds},
                              {.number = 1e-9 * bytes / seconds},
                              {.number = 100 * spread(&field[0])},
                              {.text = weight_kinds[neighbour].name},
                              {.number = time_per_byte}});
    for (int i = 0; i < COUNT_OF(models); i++)
        formatted_model_destroy(&models[i]);
}

void section_layouts(const struct settings *settings) {
    static const struct column columns[] = {{"workload", TEXT, 10, 0},
                                            {"amsgrad", FLAG, 7, 0},
                                            {"moments", TEXT, 7, 0},
                                            {"weights", TEXT, 16, 0},
                                            {"ms", NUMBER, 8, 2},
                                            {"gb_per_s", NUMBER, 8, 1},
                                            {"spread_pct", NUMBER, 10, 1},
                                            {"neighbour", TEXT, 16, 0},
                                            {"time_per_byte", NUMBER, 13, 2},
                                            {0}};
    static const struct names defaults = {1, {"resnet50"}};
    const struct names *workloads = settings->workloads.count ? &settings->workloads : &defaults;
    report_table("layouts", "on all threads; time_per_byte is relative to the neighbour's",
                 columns);
    for (int i = 0; i < workloads->count; i++)
        for (int amsgrad = 0; amsgrad <= 1; amsgrad++)
            for (int moments = 0; moments < MOMENT_KINDS; moments++)
                for (int weights = 0; weights < WEIGHT_KINDS; weights++)
                    if (weight_kinds[weights].neighbour[moments] != weights)
                        race_neighbour(workloads->of[i], weights, moments, amsgrad, settings);
}
