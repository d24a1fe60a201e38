/* The program of release 0.1.0, with the structs of the header beside this one, and then the calls
 * that take the structs of 0.2.0. */
#include "optim.h"

int use_the_earlier_calls(int argc, char **argv);
#define main use_the_earlier_calls
#include "../0.1.0/program.c" // NOLINT(bugprone-suspicious-include)
#undef main

static void use_a_schedule_and_resize(optim_optimizer *optimizer) {
    double multiplier = 0;
    OK(optim_schedule_at(NEW(optim_schedule, .warmup_steps = 2, .total_steps = 9), 0, &multiplier));
    OK(optim_set_lr_multiplier(optimizer, multiplier));
    OK(optim_step(optimizer));

    const int64_t sources[] = {-1, 0};
    float *resized = filled(5), averages[COUNT];
    OK(optim_resize(optimizer, 0,
                    NEW(optim_new_rows, .data = resized, .row_count = 2, .row_width = WIDTH,
                        .sources = COPY_OF(sources), .copy_weights = true)));
    OK(optim_read_state(optimizer, 0, OPTIM_EMA, 0, COUNT, averages));
    NEAR(resized[COUNT - 1], 0.95);
    NEAR(averages[COUNT - 1], 0.975);
    NEAR(averages[0], 5);
}

static void count_extra(void *count, const char *name, const char *reason) {
    *(int *)count += strcmp(name, "extra") == 0 && *reason;
}

static void load_a_part(optim_optimizer *optimizer, const char *folder) {
    char path[4096];
    int left_out = 0;
    snprintf(path, sizeof path, "%s/v2_stochastic_master_ema.safetensors", folder);
    OK(optim_add(optimizer, new_tensor("extra"), NULL));
    OK(optim_load(optimizer,
                  NEW(optim_load_options, .path = path, .weights_only = true, .partial = true,
                      .on_left_out = count_extra, .left_out_user = &left_out)));
    EXPECT(left_out == 1);
}

int main(int argc, char **argv) {
    optim_optimizer *optimizer = NULL;
    optim_config *config = new_config();
    config->ema_decay = 0.5;
    EXPECT(argc == 2);
    OK(optim_create(NULL, config, &optimizer));
    OK(optim_add(optimizer, new_tensor("w"), NULL));
    use_a_schedule_and_resize(optimizer);
    load_a_part(optimizer, argv[1]);
    OK(optim_destroy(optimizer));
    return use_the_earlier_calls(argc, argv);
}
