/* One small tensor on the device under test, stepped as a choice says. */
#ifndef COMBINATIONS_SUBJECT_H
#define COMBINATIONS_SUBJECT_H

#include "suite/combinations/choices.h"

/* Enough for the widest loop and a tail. A sparse gradient has as many entries as there are rows.
 */
enum { ROWS = 5, WIDEST = 21, ROOM = 112 };

/* All that the library is given, so that one copy moves it. A buffer has room for any format. */
struct image {
    double weights[ROOM], grad[ROOM], moment1[ROOM], moment2[ROOM], moment2_max[ROOM], master[ROOM];
    double ema[ROOM];
    double factors[2];
    int64_t step, row_steps[ROWS];
    int64_t indices[ROWS];
    float inputs[WIDEST], output_grads[ROWS]; /* of a linear layer, with a batch of 1 */
    int32_t skip;
    float loss_scale;
    double multiplier;
};

/* What a choice comes to. The pointers are the caller's to fill in. */
struct settings {
    optim_config config;
    optim_tensor tensor;
    int64_t width;
    double lr_scale, multiplier, max_grad_norm;
};

struct settings settings_of(const struct choice *choice);

struct subject {
    struct choice choice;
    optim_context *context;
    struct image *on_device;
    optim_measurement *measurement;
    optim_optimizer *optimizer; /* the first step makes it, if the call needs one */
};

/* Steps the image. If the state is the library's, the image gets a copy of it. */
optim_status step_image(struct subject *subject, struct image *image, optim_report *report);

#endif
