#include "report.h"

#include <inttypes.h>
#include <stdio.h>

#include "program.h"

const char *const dtype_names[] = {NULL, "f32", "f64", "f16", "bf16"};

#define MASTER_NAME(id, name, ...) [(id)-FIRST_MASTER] = (name),
const char *const master_names[] = {EACH_MASTER_FORMAT(MASTER_NAME)};
const char *const moment_names[] = {[OPTIM_FORMAT_FULL] = "f32",
                                    [OPTIM_FORMAT_BF16] = "bf16",
                                    [OPTIM_FORMAT_8BIT] = "8bit",
                                    [OPTIM_FORMAT_4BIT] = "4bit"};

static const char *const size_names[SIZES] = {"weights", "gradients",   "master",    "moment1",
                                              "moment2", "moment2_max", "ema",       "grad_sum",
                                              "state",   "total",       "on_device", "pinned"};

/* It lasts until the next call. */
static const char *moments_of(struct format format) {
    static char pair[16];
    if (format.moment1 == format.moment2)
        return format.dtype == OPTIM_F64 ? "f64" : moment_names[format.moment1];
    snprintf(pair, sizeof pair, "%s,%s", moment_names[format.moment1],
             moment_names[format.moment2]);
    return pair;
}

static bool is_shown(int size, const struct report *report) {
    const struct setting setting = report->setting;
    if (size == GRAD_SUM_BYTES)
        return report->rows->format.grad_sum;
    if (size == EMA_BYTES)
        return setting.ema;
    return size != STATE_BYTES && (size <= TOTAL_BYTES || setting.offload);
}

struct unit {
    const char *name;
    double bytes;
};

static struct unit unit_for(int64_t amount) {
    if (amount >= 1000000000)
        return (struct unit){"GB", 1e9};
    return amount >= 1000000 ? (struct unit){"MB", 1e6} : (struct unit){"kB", 1e3};
}

static void print_format(const char *dtype, const char *master, const char *moments) {
    printf("%-5s %-14s %-9s", dtype, master, moments);
}

static void print_sizes(const struct report *report, bool amsgrad, struct unit unit) {
    printf("\nAMSGrad %s, in %s\n", amsgrad ? "on" : "off", unit.name);
    print_format("dtype", "master", "moments");
    for (int size = 0; size < SIZES; size++)
        if (is_shown(size, report))
            printf(" %*s", size == MAXIMUM_BYTES ? 11 : 9, size_names[size]);
    puts("  bytes a parameter");
    for (const struct row *row = report->rows; row < report->rows + report->row_count; row++) {
        if (row->amsgrad != amsgrad)
            continue;
        print_format(dtype_names[row->format.dtype], master_names[row->format.master],
                     moments_of(row->format));
        for (int size = 0; size < SIZES; size++)
            if (is_shown(size, report))
                printf(" %*.2f", size == MAXIMUM_BYTES ? 11 : 9,
                       (double)row->sizes.of[size] / unit.bytes);
        printf("  %5.2f\n", (double)row->sizes.of[TOTAL_BYTES] / (double)report->model->parameters);
    }
}

static void print_measurements(const struct report *report, struct unit unit) {
    const bool on_gpu = report->device != OPTIM_HOST;
    printf("\nWhat the optimizer added over real steps on the %s, in %s\n", on_gpu ? "GPU" : "CPU",
           unit.name);
    print_format("dtype", "master", "moments");
    printf(" %-7s %9s %12s %11s%s\n", "AMSGrad", "state", "it reports", "the OS saw",
           on_gpu ? "  the GPU saw" : "");
    for (const struct row *row = report->rows; row < report->rows + report->row_count; row++) {
        print_format(dtype_names[row->format.dtype], master_names[row->format.master],
                     moments_of(row->format));
        printf(" %-7s %9.2f %12.2f %11.2f", row->amsgrad ? "on" : "off",
               (double)row->sizes.of[STATE_BYTES] / unit.bytes,
               (double)row->measured.reported / unit.bytes,
               (double)row->measured.resident / unit.bytes);
        if (on_gpu)
            printf(" %12.2f", (double)row->measured.on_gpu / unit.bytes);
        putchar('\n');
    }
}

/* For liboptim.torch.AdamW. They have single quotes, and so stand in JSON as they are. */
static void print_keywords(const struct row *row, struct setting setting) {
    const struct format format = row->format;
    const optim_config defaults = OPTIM_ADAMW_DEFAULTS;
    printf("amsgrad=%s, ", row->amsgrad ? "True" : "False");
    if (format.moment1 == format.moment2)
        printf("moments='%s'", moment_names[format.moment1]);
    else
        printf("moments=('%s', '%s')", moment_names[format.moment1], moment_names[format.moment2]);
    if (format.master)
        printf(", master='%s'", master_names[format.master]);
    if (format.grad_sum)
        printf(", gradients='%s'", moment_names[format.grad_sum]);
    if (setting.beta1 != defaults.beta1)
        printf(", betas=(%.15g, %g)", setting.beta1, defaults.beta2);
    if (setting.ema)
        printf(", ema=%g", config_for(format, setting, row->amsgrad).ema_decay);
    if (setting.offload)
        fputs(", offload=True", stdout);
}

static bool fits(const struct report *report, const struct row *row) {
    return row->sizes.of[DEVICE_BYTES] <= report->room;
}

static void print_fit(const struct report *report, const struct row *row, struct unit unit) {
    const int64_t bytes = row->sizes.of[DEVICE_BYTES];
    printf("\nAMSGrad %s: %s %.2f %s (%" PRId64 " bytes)", row->amsgrad ? "on" : "off",
           fits(report, row) ? "these take" : "nothing fits. The smallest settings take",
           (double)bytes / unit.bytes, unit.name, bytes);
    const struct unit of_rest = unit_for(report->room - bytes);
    if (fits(report, row))
        printf(", and leave %.2f %s for activations",
               (double)(report->room - bytes) / of_rest.bytes, of_rest.name);
    fputs(".\n  ", stdout);
    print_keywords(row, report->setting);
    puts(report->setting.in_backward ? "\n  Then call optimizer.step_in_backward()." : "");
}

void print_report(const struct report *report) {
    const struct model *model = report->model;
    printf("tensors: %" PRId64 ", parameters: %" PRId64 "\n", model->tensor_count,
           model->parameters);
    if (model->trained_tensors < model->tensor_count)
        printf("trained tensors: %" PRId64 ", trained parameters: %" PRId64 "\n",
               model->trained_tensors, model->trained_parameters);
    if (!model->has_base)
        puts("This is an adapter alone. To count the frozen weights, name its base model too.");
    if (model->buffers > 0)
        printf("entries left out, since they are buffers such as attention masks: %" PRId64 "\n",
               model->buffers);
    if (model->left_out > 0)
        printf("entries left out, since they are no weights in F32, F64, F16 or BF16: %" PRId64
               "\n",
               model->left_out);
    if (model->largest_other.count > 0) {
        printf("The largest of them has %" PRId64 " elements of ", model->largest_other.count);
        print_text(model->largest_other.dtype);
        puts(".");
    }
    if (report->setting.ranks > 1)
        printf("The sizes are those of the first of %d ranks.\n", report->setting.ranks);
    for (int amsgrad = 0; amsgrad < 2; amsgrad++)
        if (report->room)
            print_fit(report, &report->rows[amsgrad], unit_for(model->parameters));
        else
            print_sizes(report, amsgrad, unit_for(model->parameters));
    if (report->is_measured)
        print_measurements(report, unit_for(model->parameters));
}

static void print_measured_as_json(const struct measured *measured, int device) {
    printf(", \"measured\": {\"reported\": %" PRId64 ", \"moment2_max\": %" PRId64
           ", \"resident\": %" PRId64 ", \"on_gpu\": ",
           measured->reported, measured->reported_maximum, measured->resident);
    if (device == OPTIM_HOST)
        fputs("null}", stdout);
    else
        printf("%" PRId64 "}", measured->on_gpu);
}

void print_report_as_json(const struct report *report) {
    const struct model *model = report->model;
    printf("{\"tensors\": %" PRId64 ", \"parameters\": %" PRId64 ", \"trained_tensors\": %" PRId64
           ", \"trained_parameters\": %" PRId64 ", \"buffers\": %" PRId64 ", \"left_out\": %" PRId64
           ", \"ranks\": %d, \"offload\": %s, \"formats\": [",
           model->tensor_count, model->parameters, model->trained_tensors,
           model->trained_parameters, model->buffers, model->left_out, report->setting.ranks,
           report->setting.offload ? "true" : "false");
    for (const struct row *row = report->rows; row < report->rows + report->row_count; row++) {
        printf("%s\n {", row == report->rows ? "" : ",");
        if (report->room) {
            printf("\"fits\": %s, \"keywords\": \"", fits(report, row) ? "true" : "false");
            print_keywords(row, report->setting);
        } else {
            printf("\"dtype\": \"%s\", \"master\": \"%s\", \"moments\": \"%s",
                   dtype_names[row->format.dtype], master_names[row->format.master],
                   moments_of(row->format));
        }
        printf("\", \"amsgrad\": %s, \"bytes\": {", row->amsgrad ? "true" : "false");
        for (int size = 0; size < SIZES; size++)
            printf("%s\"%s\": %" PRId64, size ? ", " : "", size_names[size], row->sizes.of[size]);
        putchar('}');
        if (report->is_measured)
            print_measured_as_json(&row->measured, report->device);
        putchar('}');
    }
    puts("]}");
}
