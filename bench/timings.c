#include "timings.h"

#include "report.h"

void begin_timings(const char *name, const char *caption) {
    static const struct column columns[] = {{"workload", TEXT, 10, 0},
                                            {"amsgrad", FLAG, 7, 0},
                                            {"threads", NUMBER, 7, 0},
                                            {"contender", TEXT, 25, 0},
                                            {"ns_per_element", NUMBER, 14, 3},
                                            {"gb_per_s", NUMBER, 8, 1},
                                            {"spread_pct", NUMBER, 10, 1},
                                            {"of_stream", NUMBER, 9, 2},
                                            {0}};
    report_table(name, caption, columns);
}

void report_timing(const struct model *model, const struct contender *contender,
                   double stream_share) {
    const double nanoseconds = 1e9 * median_seconds(contender) / (double)model->workload.elements;
    report_row((union cell[]){{.text = model->workload.name},
                              {.flag = model->config.amsgrad},
                              {.number = model->threads},
                              {.text = contender->name},
                              {.number = nanoseconds},
                              {.number = traffic_per_element(model) / nanoseconds},
                              {.number = 100 * spread(contender)},
                              {.number = stream_share}});
}
