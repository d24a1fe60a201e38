/* Trains a 784-256-128-10 network on Fashion-MNIST: AdamW with AMSGrad, on a cosine schedule.
 * Linked with ranks/mpi.c, each rank takes a share of every batch. */
#include "common/check.h"
#include "common/idx.h"
#include "common/mlp.h"
#include "common/run.h"
#include "ranks/ranks.h"

#include <cblas.h>
#include <math.h>
#include <optim.h>
#include <stdio.h>
#include <stdlib.h>

enum { CLASSES = 10 };

typedef struct settings {
    run_options common;
    const char *data;
    int epochs, stop_after, batch;
    bool no_amsgrad, fused_linear;
    ranks ranks;
} settings;

static settings read_settings(int argc, char **argv) {
    settings run = {
        .common.lr = 2e-3, .data = "/usr/share/datasets/fashion-mnist", .epochs = 8, .batch = 128};
    const option_entry table[] = {
        {"--data", "folder of the four IDX files, gzipped or not", .text = &run.data},
        {"--epochs", "passes over the training set", .integer = &run.epochs, .min = 1, .max = 1e6},
        {"--batch", "images in a step", .integer = &run.batch, .min = 1, .max = 1e6},
        {"--no-amsgrad", "use plain AdamW", .flag = &run.no_amsgrad},
        {"--fused-linear", "step the weights with no buffer for their gradient",
         .flag = &run.fused_linear},
        {"--stop-after", "break off after this epoch; 0 for never", .integer = &run.stop_after,
         .max = 1e9},
        {0},
    };
    run_start(&run.common, argc, argv, "Trains an image classifier with liboptim.", table);
    return run;
}

static optim_optimizer *create_optimizer(const settings *run, mlp *net) {
    optim_config config = run_config(&run->common);
    config.amsgrad = !run->no_amsgrad;
    optim_optimizer *optimizer = ranks_create_optimizer(&config);
    check(optim_context_set_threads(optim_get_context(optimizer), run->common.threads));
    mlp_register(net, optimizer);
    check(optim_prepare(optimizer));
    return optimizer;
}

/* Loads images from `first` on in `order`, or in the set's own order if that is NULL. */
static void load_images(mlp *net, const image_set *set, const int *order, int first, int rows) {
    int pixels = net->layers[0].inputs;
    for (int row = 0; row < rows; row++) {
        int index = order ? order[first + row] : first + row;
        const uint8_t *image = set->pixels + (int64_t)index * pixels;
        float *input = net->values[0] + (int64_t)row * pixels;
        for (int i = 0; i < pixels; i++)
            input[i] = (float)image[i] * (1.0f / 255);
        net->labels[row] = set->labels[index];
    }
}

/* The last batch of a set may be short. */
static int rows_from(const image_set *set, int first, int batch) {
    return batch < set->count - first ? batch : set->count - first;
}

/* The optimizer averages the ranks' gradients, so each is weighted by its share of the batch. */
static score find_gradients(ranks team, mlp *net, const image_set *set, const int *order, int first,
                            int rows) {
    int before = (int)((int64_t)rows * team.own / team.count);
    int own_rows = (int)((int64_t)rows * (team.own + 1) / team.count) - before;
    load_images(net, set, order, first + before, own_rows);
    score result = mlp_forward(net, own_rows);
    cblas_sscal(own_rows * CLASSES, (float)own_rows * (float)team.count / (float)rows,
                net->grads[LAYERS], 1);
    mlp_backward(net, own_rows);
    return result;
}

static void train(const settings *run, mlp *net, optim_optimizer *optimizer, const image_set *set,
                  rng *generator) {
    int *order = allocate(set->count, sizeof *order);
    for (int i = 0; i < set->count; i++)
        order[i] = i;
    run_identity identity = {"epoch", idx_crc(set)};
    int done = resume_progress(run->common.resume, optimizer, identity, generator);
    int last = run->stop_after && run->stop_after < run->epochs ? run->stop_after : run->epochs;
    /* Each shuffle starts from the last, so a checkpoint keeps the generator from before the first.
     */
    rng unshuffled = *generator;
    for (int epoch = 1; epoch <= done; epoch++)
        rng_shuffle(generator, order, set->count);
    int64_t per_epoch = (set->count - 1) / run->batch + 1;
    int64_t step = done * per_epoch, steps = run->epochs * per_epoch;
    double start = clock_seconds(), optimizer_seconds = 0;

    for (int epoch = done + 1; epoch <= last; epoch++) {
        rng_shuffle(generator, order, set->count);
        double loss = 0, correct = 0;
        for (int first = 0, rows; first < set->count; first += rows, step++) {
            rows = rows_from(set, first, run->batch);
            score result = find_gradients(run->ranks, net, set, order, first, rows);
            loss += result.loss;
            correct += result.correct;

            double step_start = clock_seconds();
            double lr = run->common.lr * (1 + cos(M_PI * (double)step / (double)steps)) / 2;
            check(optim_set_lr(optimizer, OPTIM_ALL_GROUPS, lr));
            if (run->fused_linear)
                for (int i = 0; i < LAYERS; i++)
                    linear_step_fused(&net->layers[i], rows, net->values[i], net->grads[i + 1],
                                      optimizer);
            check(optim_step(optimizer));
            optimizer_seconds += clock_seconds() - step_start;
        }
        loss = ranks_sum(loss);
        correct = ranks_sum(correct);
        printf("epoch %d/%d  loss %.6f  train accuracy %.4f  %5.1f s\n", epoch, run->epochs,
               loss / set->count, correct / set->count, clock_seconds() - start);
        save_progress(run->common.save, optimizer, identity, epoch, unshuffled);
    }
    if (last > done)
        printf("optimizer%s: %.1f%% of the training time, %.0f us a step\n",
               run->fused_linear ? " and weight gradients" : "",
               100 * optimizer_seconds / (clock_seconds() - start),
               1e6 * optimizer_seconds / (double)((last - done) * per_epoch));
    free(order);
}

static double accuracy(mlp *net, const image_set *set, int batch) {
    double correct = 0;
    for (int first = 0, rows; first < set->count; first += rows) {
        rows = rows_from(set, first, batch);
        load_images(net, set, NULL, first, rows);
        correct += mlp_forward(net, rows).correct;
    }
    return correct / set->count;
}

int main(int argc, char **argv) {
    settings run = read_settings(argc, argv);
    run.ranks = ranks_start();

    image_set training = idx_load(run.data, "train", CLASSES);
    image_set test = idx_load(run.data, "t10k", CLASSES);
    if (test.rows != training.rows || test.columns != training.columns)
        fail("the training images are %dx%d, but the test images are %dx%d", training.rows,
             training.columns, test.rows, test.columns);
    printf("data: %d training and %d test images of %dx%d\n", training.count, test.count, test.rows,
           test.columns);
    if (run.batch > training.count)
        run.batch = training.count;

    rng generator = {(uint64_t)run.common.seed};
    const int widths[] = {training.rows * training.columns, 256, 128, CLASSES};
    mlp net = mlp_create(widths, run.batch, run_dtype(&run.common),
                         run.fused_linear ? LINEAR_FUSED : LINEAR_KEEPS_GRAD, &generator);
    optim_optimizer *optimizer = create_optimizer(&run, &net);
    print_setup(optimizer);
    train(&run, &net, optimizer, &training, &generator);
    printf("test accuracy: %.4f\n", accuracy(&net, &test, run.batch));

    check(optim_destroy(optimizer));
    mlp_free(&net);
    idx_free(&training);
    idx_free(&test);
    ranks_end();
    return 0;
}
