/* The speed of each format on each instruction set. */
#include "formats.h"
#include "isas.h"
#include "report.h"
#include "sections.h"

static void race_formats(const char *workload, bool amsgrad, const struct settings *settings) {
    struct formatted_model models[FORMATS];
    struct contender field[FORMATS * MAX_ISAS];
    int count = 0;
    for (int i = 0; i < FORMATS; i++) {
        models[i] = formatted_model_create(workload, &formats[i], amsgrad, settings->threads);
        count += isa_contenders_create(models[i].optimizer, models[i].workload.tensors,
                                       settings->threads, field + count);
    }
    take_turns(field, count, settings->schedule);

    const int isas = count / FORMATS;
    const double elements = (double)models[0].workload.elements;
    for (int isa = 0; isa < isas; isa++)
        for (int i = 0; i < FORMATS; i++) {
            const struct contender *contender = &field[i * isas + isa], *f32 = &field[isa];
            report_row((union cell[]){{.text = workload},
                                      {.flag = amsgrad},
                                      {.text = contender->name},
                                      {.text = formats[i].name},
                                      {.number = 1e9 * median_seconds(contender) / elements},
                                      {.number = 100 * spread(contender)},
                                      {.number = time_ratio(f32, contender)}});
        }
    isa_contenders_destroy(field, count);
    for (int i = 0; i < FORMATS; i++)
        formatted_model_destroy(&models[i]);
}

void section_formats(const struct settings *settings) {
    static const struct column columns[] = {{"workload", TEXT, 10, 0},
                                            {"amsgrad", FLAG, 7, 0},
                                            {"isa", TEXT, 8, 0},
                                            {"format", TEXT, 30, 0},
                                            {"ns_per_element", NUMBER, 14, 3},
                                            {"spread_pct", NUMBER, 10, 1},
                                            {"x_f32", NUMBER, 5, 2},
                                            {0}};
    static const struct names defaults = {1, {"resnet50"}};
    const struct names *workloads = settings->workloads.count ? &settings->workloads : &defaults;
    report_table("formats", "on all threads; x_f32 is speed over f32 on the same instruction set",
                 columns);
    for (int i = 0; i < workloads->count; i++)
        for (int amsgrad = 0; amsgrad <= 1; amsgrad++)
            race_formats(workloads->of[i], amsgrad, settings);
}
