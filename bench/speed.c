/* `make bench-c`: the speed of a step, against the stream limit and two baselines. */
#include <cblas.h>
#include <stdlib.h>

#include "speed.h"

void report_timing(const struct model *model, const struct implementation *timed,
                   double stream_share) {
    const double nanoseconds = 1e9 * median_seconds(timed) / (double)model->workload.elements;
    const int written = 3 + model->config.amsgrad + (model->config.ema_decay > 0),
              read = written + 1;
    REPORT_ROW(TEXT("workload", 10, model->workload.name), FLAG("amsgrad", model->config.amsgrad),
               NUMBER("threads", 0, model->threads), TEXT("implementation", 25, timed->name),
               NUMBER("ns_per_element", 3, nanoseconds),
               NUMBER("gb_per_s", 1, (read + written) * (int)sizeof(float) / nanoseconds),
               NUMBER("spread_pct", 1, spread_percent(timed)),
               NUMBER("of_stream", 2, stream_share));
}

optim_tensor *tensors_with_state(const struct model *model) {
    optim_tensor *tensors = allocate(model->workload.tensors, sizeof *tensors);
    for (int i = 0; i < model->workload.tensors; i++) {
        tensors[i] = (optim_tensor){OPTIM_TENSOR_INIT};
        require(optim_get_tensor(model->optimizer, i, &tensors[i]));
    }
    return tensors;
}

int plan_on_each_isa(const struct model *model, struct implementation *plans) {
    optim_tensor *tensors = tensors_with_state(model);
    int count = 0;
    optim_context_options where = ON_THREADS(model->threads);
    for (optim_isa isa = OPTIM_ISA_PORTABLE; optim_isa_name(isa) && count < MAX_ISAS; isa++) {
        if (!optim_isa_available(isa))
            continue;
        optim_context *context = NULL;
        optim_optimizer *plan = NULL;
        where.isa = isa;
        require(optim_context_create(&where, &context));
        require(
            optim_plan_create(context, &model->config, 1, tensors, model->workload.tensors, &plan));
        optim_context_destroy(context);
        plans[count++] = stepping(optim_isa_name(isa), plan);
    }
    free(tensors);
    return count;
}

void destroy_plans(struct implementation *plans, int count) {
    for (int i = 0; i < count; i++)
        require(optim_destroy(plans[i].argument));
}

static void time_liboptim(const struct model *model) {
    struct implementation timed[1 + KEPT_STREAMS] = {stepping("liboptim", model->optimizer)};
    time_beside_streams(model, timed, 1);
}

static void time_isas(const struct model *model) {
    struct implementation timed[MAX_ISAS + KEPT_STREAMS];
    const int count = plan_on_each_isa(model, timed);
    time_beside_streams(model, timed, count);
    destroy_plans(timed, count);
}

void in_each_setting(const char *workload, int fewest_threads, model_benchmark *measure) {
    struct model model = model_create(workload, F32_FORMAT);
    for (int amsgrad = 0; amsgrad <= 1; amsgrad++)
        for (int all = fewest_threads == options.threads; all <= 1; all++) {
            model_start(&model, amsgrad, ON_THREADS(all ? options.threads : fewest_threads));
            measure(&model);
        }
    model_destroy(&model);
}

static void section_workloads(const char *workload) {
    in_each_setting(workload, 1, time_baselines);
}

static void section_sweep(const char *workload) {
    in_each_setting(workload, 1, time_liboptim);
}

static void section_isas(const char *workload) {
    in_each_setting(workload, 1, time_isas);
}

static void section_formats(const char *workload) {
    for (int amsgrad = 0; amsgrad <= 1; amsgrad++) {
        struct model models[FORMATS];
        struct implementation plans[FORMATS * MAX_ISAS];
        int count = 0;
        for (int i = 0; i < FORMATS; i++) {
            models[i] = model_create(workload, &formats[i]);
            model_start(&models[i], amsgrad, ON_THREADS(options.threads));
            count += plan_on_each_isa(&models[i], plans + count);
        }
        time_rounds(plans, count, options.rounds);
        const double elements = (double)models->workload.elements;
        for (int isa = 0, isas = count / FORMATS; isa < isas; isa++)
            for (int i = 0; i < FORMATS; i++) {
                const struct implementation *timed = &plans[i * isas + isa], *f32 = &plans[isa];
                REPORT_ROW(TEXT("workload", 10, workload), FLAG("amsgrad", amsgrad),
                           TEXT("isa", 8, timed->name), TEXT("format", 30, formats[i].name),
                           NUMBER("ns_per_element", 3, 1e9 * median_seconds(timed) / elements),
                           NUMBER("spread_pct", 1, spread_percent(timed)),
                           NUMBER("x_f32", 2, time_ratio(f32, timed)));
            }
        destroy_plans(plans, count);
        for (int i = 0; i < FORMATS; i++)
            model_destroy(&models[i]);
    }
}

static void report_facts(void) {
    report_fact(TEXT("openblas", 0, openblas_get_config()));
    report_fact(TEXT("openblas_core", 0, openblas_get_corename()));
    report_fact(NUMBER("rounds", 0, options.rounds));
}

static const struct section sections[] = {
    {"workloads", "liboptim, two baselines and the stream limit",
     "gpt2,resnet50,mlp,2000x512,1x1024000", section_workloads},
    {"sweep", "from the L1 cache to DRAM, at 16 bytes an element or 20 with AMSGrad",
     "1x512,1x2048,1x8192,1x32768,1x131072,1x524288,1x2097152,1x8388608,1x33554432", section_sweep},
    {"plain", "on one thread; x_plain is speed over the plain loop",
     "1x16,1x512,1x4096,1x32768,1x262144,1x2097152,1x16777216", section_plain},
    {"features", "on one thread; time over the ordinary step's, and that for each byte moved",
     "1000x320,3x3000000", section_features},
    {"busy", "time on all threads over that on one: beside none, one, and two for each core",
     "1x20000,mlp,3x3000000", section_busy},
    {"isas", "liboptim on each instruction set that this CPU has", "1x1024,mlp,resnet50",
     section_isas},
    {"formats", "on all threads; x_f32 is speed over f32 on the same instruction set", "resnet50",
     section_formats},
    {"layouts", "on all threads; time_per_byte is relative to the neighbour's", "resnet50",
     section_layouts},
    {"pairs", "on all threads; x_8bit is time over that of the first row", "mlp,resnet50",
     section_pairs},
    {"held", "adding a pass to held gradients; x_step is time over the ordinary step's",
     "1000x320,resnet50", section_held},
    {"rows", "a lazy step on 16,384 rows of 64; the floor only reads and writes them, sorted",
     "1x64000000", section_rows},
    {"linear", "a 4096 x 4096 layer, from its inputs and output gradients", NULL, section_linear},
    {"targets", .run = section_targets},
    {0}};

int main(int argc, char **argv) {
    const struct program program = {
        "\"stream v512 L1+1024\" is the fastest loop that only reads and writes: here with\n"
        "512-bit vectors, prefetching into the L1 cache 1024 bytes ahead. of_stream is speed\n"
        "relative to it, and spread_pct the interquartile range over the median.",
        "--threads,--rounds,--sample-ms", report_facts, sections};
    read_options(&program, argc, argv);
    run_sections(&program);
    return 0;
}
