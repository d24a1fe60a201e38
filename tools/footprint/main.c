/* optim-footprint: the memory that it takes to train a model. */
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fit.h"
#include "program.h"
#include "words.h"

const char program_name[] = "optim-footprint";

static const char usage[] =
    "usage: optim-footprint [options] MODEL...\n"
    "Prints the bytes of weights, gradients and each kind of state, with AMSGrad off and on.\n"
    "MODEL is a .safetensors file, of which it reads the header alone; a sharded model's .json\n"
    "index; a folder of transformers, diffusers or PEFT; or any other file as a list, such as\n"
    "'fc.weight 768x3072'. Several are added up, and beside an adapter the others are frozen.\n\n"
    "  --fit SIZE      name the most exact settings that fit in a size such as 24GB or 16GiB\n"
    "  --include GLOB  train only tensors with such names, as in '*.lora_*'; may be repeated\n"
    "  --exclude GLOB  freeze those with such names, so that they count as weights only\n"
    "  --dtype NAME    only f32, f64, f16 or bf16 weights\n"
    "  --master NAME   only none, f32, f32_stochastic, split16, split8 or stochastic\n"
    "  --moments NAME  only f32, bf16, 8bit or 4bit moments, or a pair for m and v, as 4bit,8bit\n"
    "  --beta1 X       with this beta1; above 0.95, a 4-bit m takes 8 bits\n"
    "  --gradients AS  with gradients held as f32, bf16 or 8bit\n"
    "  --in-backward   with stepping in the backward pass\n"
    "  --ema           with a moving average of the weights\n"
    "  --offload       with the state in pinned host memory\n"
    "  --ranks N       with the state sharded over N ranks\n"
    "  --measure       take real steps, and show what the system or the GPU saw; what --dtype,\n"
    "                  --master and --moments leave open is the model's dtype and the defaults\n"
    "  --on NAME       measure on cpu, cuda or cuda:N (default: the first GPU, or else the CPU)\n"
    "  --json          print JSON, with exact bytes\n\n"
    "Exits with 2 on bad input.\n";

enum { MOST_RANKS = 1000000, ANY_DEVICE = -2 };

/* The formats of m and v that are shown unless others are asked for. */
static const optim_format usual_moments[][2] = {{OPTIM_FORMAT_FULL, OPTIM_FORMAT_FULL},
                                                {OPTIM_FORMAT_BF16, OPTIM_FORMAT_BF16},
                                                {OPTIM_FORMAT_8BIT, OPTIM_FORMAT_8BIT},
                                                {OPTIM_FORMAT_4BIT, OPTIM_FORMAT_8BIT},
                                                {OPTIM_FORMAT_4BIT, OPTIM_FORMAT_4BIT}};

/* One for each dtype, master and pair of moments, with AMSGrad off and on. */
enum { MOST_ROWS = OPTIM_BF16 * __builtin_popcount(MASTER_FORMATS) * COUNT_OF(usual_moments) * 2 };

struct request {
    struct format only; /* a field of 0 is open */
    struct setting setting;
    bool measures, as_json;
    int device;
    int64_t room; /* that of --fit, or 0 */
};

static int choice_of(const char *option, const char *text, const char *const *names, int count) {
    for (int value = 1; value < count; value++)
        if (names[value] && strcmp(names[value], text) == 0)
            return value;
    fail("--%s cannot be '%s'; --help lists the values", option, text);
}

static optim_dtype dtype_in(const char *text) {
    const optim_dtype dtype = dtype_named(text, strlen(text));
    if (!dtype)
        fail("--dtype cannot be '%s'; --help lists the values", text);
    return dtype;
}

static void read_moments(char *text, struct format *format) {
    char *comma = strchr(text, ',');
    if (comma)
        *comma = '\0';
    format->moment1 =
        (optim_format)choice_of("moments", text, moment_names, COUNT_OF(moment_names));
    format->moment2 = (optim_format)choice_of("moments", comma ? comma + 1 : text, moment_names,
                                              COUNT_OF(moment_names));
}

static double beta1_in(const char *text) {
    char *end = NULL;
    const double beta1 = strtod(text, &end);
    if (end == text || *end || !(beta1 >= 0 && beta1 < 1))
        fail("--beta1 is '%s', but needs a number that is at least 0 and below 1", text);
    return beta1;
}

static int number_in(const char *option, const char *text, int least, int most) {
    char *end = NULL;
    const long number = strtol(text, &end, 10);
    if (end == text || *end || number < least || number > most)
        fail("--%s is '%s', but needs a whole number from %d to %d", option, optarg, least, most);
    return (int)number;
}

static int64_t bytes_in(const char *text) {
    static const struct {
        const char *names;
        double bytes;
    } units[] = {{"b", 1},           {"kb k", 1e3},      {"mb m", 1e6},
                 {"gb g", 1e9},      {"tb t", 1e12},     {"kib ki", 0x1p10},
                 {"mib mi", 0x1p20}, {"gib gi", 0x1p30}, {"tib ti", 0x1p40}};
    const size_t digits = strspn(text, "0123456789.");
    const char *unit = text + digits + strspn(text + digits, " ");
    char *end = NULL;
    const double number = strtod(text, &end);
    for (int i = 0; i < COUNT_OF(units) && end == text + digits; i++) {
        const double bytes = number * units[i].bytes;
        if (is_among(unit, strlen(unit), units[i].names) && bytes >= 1 && bytes < 0x1p62)
            return llround(bytes);
    }
    fail("--fit is '%s', but needs a size with a unit, such as 24GB, 16GiB or 500MB", text);
}

static int device_named(const char *name) {
    if (strncmp(name, "cuda:", strlen("cuda:")) == 0)
        return number_in("on", name + strlen("cuda:"), 0, MOST_RANKS);
    if (strcmp(name, "cpu") != 0 && strcmp(name, "cuda") != 0)
        fail("--on is '%s', but must be cpu, cuda or cuda:N", name);
    return strcmp(name, "cpu") == 0 ? OPTIM_HOST : 0;
}

static void check_request(const struct request *request) {
    const bool frees_gradients = request->only.grad_sum || request->setting.in_backward;
    if (request->device != ANY_DEVICE && !request->measures)
        fail("--on is for --measure");
    if (request->only.grad_sum && request->setting.in_backward)
        fail("--in-backward leaves no gradient to hold, so it does not go with --gradients");
    if (frees_gradients && request->setting.ranks > 1)
        fail("--ranks does not go with --gradients or --in-backward");
    if (request->measures && (frees_gradients || request->room))
        fail("--measure takes ordinary steps in one format, so it does not go with --gradients, "
             "--in-backward or --fit");
}

static struct request read_options(int argc, char **argv, struct model *model) {
    static const struct option options[] = {{"dtype", required_argument, NULL, 'd'},
                                            {"master", required_argument, NULL, 'a'},
                                            {"moments", required_argument, NULL, 'm'},
                                            {"beta1", required_argument, NULL, 'b'},
                                            {"ranks", required_argument, NULL, 'r'},
                                            {"on", required_argument, NULL, 'o'},
                                            {"ema", no_argument, NULL, 'e'},
                                            {"offload", no_argument, NULL, 'f'},
                                            {"measure", no_argument, NULL, 's'},
                                            {"json", no_argument, NULL, 'j'},
                                            {"include", required_argument, NULL, 'i'},
                                            {"exclude", required_argument, NULL, 'x'},
                                            {"gradients", required_argument, NULL, 'g'},
                                            {"in-backward", no_argument, NULL, 'k'},
                                            {"fit", required_argument, NULL, 't'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    const optim_config defaults = OPTIM_ADAMW_DEFAULTS;
    struct request request = {.setting = {.ranks = 1, .beta1 = defaults.beta1},
                              .device = ANY_DEVICE};
    for (int option; (option = next_option(argc, argv, options, usage)) != -1;) {
        if (option == 'd')
            request.only.dtype = dtype_in(optarg);
        if (option == 'a')
            request.only.master =
                (optim_master)choice_of("master", optarg, master_names, COUNT_OF(master_names));
        if (option == 'm')
            read_moments(optarg, &request.only);
        if (option == 'b')
            request.setting.beta1 = beta1_in(optarg);
        if (option == 'r')
            request.setting.ranks = number_in("ranks", optarg, 1, MOST_RANKS);
        if (option == 'o')
            request.device = device_named(optarg);
        if (option == 'g')
            request.only.grad_sum =
                (optim_format)choice_of("gradients", optarg, moment_names, OPTIM_FORMAT_8BIT + 1);
        if (option == 't')
            request.room = bytes_in(optarg);
        if (option == 'i')
            model->include.of[model->include.count++].text = optarg;
        if (option == 'x')
            model->exclude.of[model->exclude.count++].text = optarg;
        request.setting.in_backward |= option == 'k';
        request.setting.ema |= option == 'e';
        request.setting.offload |= option == 'f';
        request.measures |= option == 's';
        request.as_json |= option == 'j';
    }
    request.setting.frozen_dtype = request.only.dtype;
    check_request(&request);
    if (optind == argc)
        fail("give a model; --help says more");
    return request;
}

/* Fails for a format that the library refuses. */
static optim_status layout_of(struct format format, optim_layout *layout) {
    const optim_config config = OPTIM_ADAMW_DEFAULTS;
    const optim_tensor tensor = {OPTIM_TENSOR_INIT, .dtype = format.dtype,
                                 .master_format = format.master, .moment1_format = format.moment1,
                                 .moment2_format = format.moment2};
    *layout = (optim_layout){OPTIM_LAYOUT_INIT};
    return optim_get_layout(&config, &tensor, layout);
}

static void settle_measuring(struct request *request, const struct model *model) {
    struct format *only = &request->only;
    optim_layout layout;
    if (request->setting.ranks > 1)
        fail("--measure runs one process, so it does not go with --ranks");
    if (request->device == ANY_DEVICE)
        request->device = usual_device();
    if (request->setting.offload && request->device == OPTIM_HOST)
        fail("--measure with --offload needs a GPU");
    if (!only->dtype) {
        only->dtype = usual_dtype(model);
        only->dtype = layout_of(*only, &layout) == OPTIM_OK ? only->dtype : OPTIM_BF16;
    }
    require(layout_of(*only, &layout));
    *only = (struct format){only->dtype, layout.master_format, layout.moment1_format,
                            .moment2 = layout.moment2_format};
}

static bool is_wanted(struct format format, struct format only) {
    optim_layout unused;
    return (only.dtype ? format.dtype == only.dtype : format.dtype != OPTIM_F64) &&
           (!only.master || format.master == only.master) && master_names[format.master] &&
           layout_of(format, &unused) == OPTIM_OK;
}

static int fill_rows(const struct request *request, const struct model *model,
                     struct row rows[MOST_ROWS]) {
    struct format format = request->only;
    const int pairs = format.moment1 ? 1 : COUNT_OF(usual_moments);
    int count = 0;
    for (format.dtype = OPTIM_F32; format.dtype <= OPTIM_BF16; format.dtype++)
        for (format.master = 1; (int)format.master < COUNT_OF(master_names); format.master++)
            for (int pair = 0; pair < pairs; pair++) {
                if (pairs > 1)
                    format = (struct format){format.dtype, format.master, usual_moments[pair][0],
                                             usual_moments[pair][1], format.grad_sum};
                for (int amsgrad = 0; amsgrad < 2 && is_wanted(format, request->only); amsgrad++)
                    rows[count++] =
                        (struct row){format, amsgrad,
                                     .sizes = predict(model, format, request->setting, amsgrad)};
            }
    if (count == 0)
        fail(
            "liboptim has no format with that --dtype, --master and --moments: an f32 master needs "
            "16-bit weights, any other needs bf16, and f64 weights need full moments");
    return count;
}

static int fill_fits(const struct request *request, const struct model *model,
                     struct row rows[MOST_ROWS]) {
    if (!model->has_base)
        fail("--fit needs the adapter's base model too, whose frozen weights take the most");
    fill_rows(request, model, rows); /* for its refusal of formats that do not go together */
    for (int amsgrad = 0; amsgrad < 2; amsgrad++)
        rows[amsgrad] =
            most_exact_fit(model, request->only, request->setting, amsgrad, request->room);
    return 2;
}

int main(int argc, char **argv) {
    static struct row rows[MOST_ROWS];
    argv = utf8_arguments(&argc, argv);
    struct model model = {.include.of = allocate(argc, sizeof(struct pattern)),
                          .exclude.of = allocate(argc, sizeof(struct pattern))};
    struct request request = read_options(argc, argv, &model);
    read_model(&model, argv + optind, argc - optind);
    if (request.measures)
        settle_measuring(&request, &model);
    const int count = (request.room ? fill_fits : fill_rows)(&request, &model, rows);
    const struct report report = {&model,           request.setting, rows,        count,
                                  request.measures, request.device,  request.room};
    for (struct row *row = rows; request.measures && row < rows + report.row_count; row++)
        row->measured = measure(&model, row->format, request.setting, row->amsgrad, request.device);
    (request.as_json ? print_report_as_json : print_report)(&report);
    heap_release(host_heap(), ON_HOST, &model.storage);
    free(model.include.of);
    free(model.exclude.of);
    return finish_output(EXIT_SUCCESS);
}
