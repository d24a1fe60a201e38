/* optim-footprint: the memory that it takes to train a model. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "program.h"
#include "report.h"

const char program_name[] = "optim-footprint";

static const char usage[] =
    "usage: optim-footprint [options] MODEL\n"
    "Prints the bytes of weights, gradients and each kind of state, with AMSGrad off and on.\n"
    "MODEL is a .safetensors file, of which it reads the header alone; a sharded model's .json\n"
    "index; a folder with either; or any other file as a list, such as 'fc.weight 768x3072'.\n\n"
    "  --dtype NAME    only f32, f64, f16 or bf16 weights\n"
    "  --master NAME   only none, f32, f32_stochastic, split16, split8 or stochastic\n"
    "  --moments NAME  only f32, bf16 or 8bit moments\n"
    "  --ema           with a moving average of the weights\n"
    "  --offload       with the state in pinned host memory\n"
    "  --ranks N       with the state sharded over N ranks\n"
    "  --measure       take real steps, and show what the system or the GPU saw; what the first\n"
    "                  three options leave open is then the model's dtype and the defaults\n"
    "  --on NAME       measure on cpu, cuda or cuda:N (default: the first GPU, or else the CPU)\n"
    "  --json          print JSON, with exact bytes\n\n"
    "Exits with 2 on bad input.\n";

enum { MOST_RANKS = 1000000, ANY_DEVICE = -2 };

/* One for each dtype, master and moments' format, with AMSGrad off and on. */
enum {
    MOST_ROWS =
        OPTIM_BF16 * __builtin_popcount(MASTER_FORMATS) * __builtin_popcount(MOMENT_FORMATS) * 2
};

struct request {
    struct format only; /* a field of 0 is open */
    struct setting setting;
    bool measures, as_json;
    int device;
};

static int choice_of(const char *option, const char *const *names, int count) {
    for (int value = 1; value < count; value++)
        if (names[value] && strcmp(names[value], optarg) == 0)
            return value;
    fail("--%s cannot be '%s'; --help lists the values", option, optarg);
}

static int number_in(const char *option, const char *text, int least, int most) {
    char *end = NULL;
    const long number = strtol(text, &end, 10);
    if (end == text || *end || number < least || number > most)
        fail("--%s is '%s', but needs a whole number from %d to %d", option, optarg, least, most);
    return (int)number;
}

static int device_named(const char *name) {
    if (strncmp(name, "cuda:", strlen("cuda:")) == 0)
        return number_in("on", name + strlen("cuda:"), 0, MOST_RANKS);
    if (strcmp(name, "cpu") != 0 && strcmp(name, "cuda") != 0)
        fail("--on is '%s', but must be cpu, cuda or cuda:N", name);
    return strcmp(name, "cpu") == 0 ? OPTIM_HOST : 0;
}

static struct request read_options(int argc, char **argv) {
    static const struct option options[] = {{"dtype", required_argument, NULL, 'd'},
                                            {"master", required_argument, NULL, 'a'},
                                            {"moments", required_argument, NULL, 'm'},
                                            {"ranks", required_argument, NULL, 'r'},
                                            {"on", required_argument, NULL, 'o'},
                                            {"ema", no_argument, NULL, 'e'},
                                            {"offload", no_argument, NULL, 'f'},
                                            {"measure", no_argument, NULL, 's'},
                                            {"json", no_argument, NULL, 'j'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    struct request request = {.setting = {.ranks = 1}, .device = ANY_DEVICE};
    for (int option; (option = next_option(argc, argv, options, usage)) != -1;) {
        if (option == 'd')
            request.only.dtype =
                (optim_dtype)choice_of("dtype", dtype_names, COUNT_OF(dtype_names));
        if (option == 'a')
            request.only.master =
                (optim_master)choice_of("master", master_names, COUNT_OF(master_names));
        if (option == 'm')
            request.only.moments =
                (optim_format)choice_of("moments", moment_names, COUNT_OF(moment_names));
        if (option == 'r')
            request.setting.ranks = number_in("ranks", optarg, 1, MOST_RANKS);
        if (option == 'o')
            request.device = device_named(optarg);
        request.setting.ema |= option == 'e';
        request.setting.offload |= option == 'f';
        request.measures |= option == 's';
        request.as_json |= option == 'j';
    }
    if (request.device != ANY_DEVICE && !request.measures)
        fail("--on is for --measure");
    return request;
}

/* Fails for a format that the library refuses. */
static optim_status layout_of(struct format format, optim_layout *layout) {
    const optim_config config = OPTIM_ADAMW_DEFAULTS;
    const optim_tensor tensor = {OPTIM_TENSOR_INIT, .dtype = format.dtype,
                                 .master_format = format.master, .moment1_format = format.moments};
    *layout = (optim_layout){OPTIM_LAYOUT_INIT};
    return optim_get_layout(&config, &tensor, layout);
}

static void settle_measuring(struct request *request, const struct model *model) {
    struct format *only = &request->only;
    optim_layout layout;
    int32_t gpus = 0;
    if (request->setting.ranks > 1)
        fail("--measure runs one process, so it does not go with --ranks");
    if (request->device == ANY_DEVICE)
        request->device =
            optim_device_count(OPTIM_BACKEND_CUDA, &gpus) == OPTIM_OK ? 0 : OPTIM_HOST;
    if (request->setting.offload && request->device == OPTIM_HOST)
        fail("--measure with --offload needs a GPU");
    if (!only->dtype) {
        only->dtype = usual_dtype(model);
        only->dtype = layout_of(*only, &layout) == OPTIM_OK ? only->dtype : OPTIM_BF16;
    }
    require(layout_of(*only, &layout));
    *only = (struct format){only->dtype, layout.master_format, layout.moment1_format};
}

static bool is_wanted(struct format format, struct format only) {
    optim_layout unused;
    return (only.dtype ? format.dtype == only.dtype : format.dtype != OPTIM_F64) &&
           (!only.master || format.master == only.master) &&
           (!only.moments || format.moments == only.moments) && master_names[format.master] &&
           moment_names[format.moments] && layout_of(format, &unused) == OPTIM_OK;
}

static int fill_rows(const struct request *request, const struct model *model,
                     struct row rows[MOST_ROWS]) {
    struct format format;
    int count = 0;
    for (format.dtype = OPTIM_F32; format.dtype <= OPTIM_BF16; format.dtype++)
        for (format.master = 1; (int)format.master < COUNT_OF(master_names); format.master++)
            for (format.moments = 1; (int)format.moments < COUNT_OF(moment_names); format.moments++)
                for (int amsgrad = 0; amsgrad < 2 && is_wanted(format, request->only); amsgrad++)
                    rows[count++] =
                        (struct row){format, amsgrad,
                                     .sizes = predict(model, format, request->setting, amsgrad)};
    if (count == 0)
        fail(
            "liboptim has no format with that --dtype, --master and --moments: an f32 master needs "
            "16-bit weights, any other needs bf16, and f64 weights need full moments");
    return count;
}

int main(int argc, char **argv) {
    static struct row rows[MOST_ROWS];
    argv = utf8_arguments(&argc, argv);
    struct request request = read_options(argc, argv);
    struct model model = read_model(only_operand(argc, argv, "model"));
    if (request.measures)
        settle_measuring(&request, &model);
    const struct report report = {
        &model,           request.setting, rows, fill_rows(&request, &model, rows),
        request.measures, request.device};
    for (struct row *row = rows; request.measures && row < rows + report.row_count; row++)
        row->measured = measure(&model, row->format, request.setting, row->amsgrad, request.device);
    (request.as_json ? print_report_as_json : print_report)(&report);
    heap_release(host_heap(), ON_HOST, &model.storage);
    return finish_output(EXIT_SUCCESS);
}
