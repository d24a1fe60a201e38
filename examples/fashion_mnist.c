/* Trains a 784-256-128-10 network on Fashion-MNIST: AdamW with AMSGrad, on a cosine schedule.
 * Linked with ranks/mpi.c, each rank takes a share of every batch. */
#include "common/check.h"
#include "common/clock.h"
#include "common/cross_entropy.h"
#include "common/formats.h"
#include "common/idx.h"
#include "common/linear.h"
#include "common/options.h"
#include "common/progress.h"
#include "common/relu.h"
#include "common/setup.h"
#include "ranks/ranks.h"

#include <cblas.h>
#include <limits.h>
#include <math.h>
#include <optim.h>
#include <stdio.h>
#include <stdlib.h>

enum { LAYERS = 3, CLASSES = 10 };

typedef struct settings {
    const char *data;
    int epochs, stop_after, batch, seed, threads;
    double lr;
    formats formats;
    checkpoint_paths paths;
    bool no_amsgrad, fused_linear;
    ranks ranks;
} settings;

/* Layer i reads values[i] and writes values[i + 1]. The pixels need no gradient, so grads[0] is
 * NULL. */
typedef struct network {
    linear layers[LAYERS];
    float *values[LAYERS + 1], *grads[LAYERS + 1];
    int *labels;
} network;

static settings read_settings(int argc, char **argv) {
    settings run = {.data = "/usr/share/datasets/fashion-mnist",
                    .epochs = 8,
                    .batch = 128,
                    .lr = 2e-3,
                    .formats.moments = OPTIM_FORMAT_FULL};
    const option table[] = {
        {"--data", "folder of the four IDX files, gzipped or not", .text = &run.data},
        {"--epochs", "passes over the training set", .integer = &run.epochs, .min = 1, .max = 1e6},
        {"--batch", "images in a step", .integer = &run.batch, .min = 1, .max = 1e6},
        {"--lr", "learning rate of the first step", .real = &run.lr, .max = 1e6},
        {"--seed", "for weights, shuffling and rounding", .integer = &run.seed, .max = INT_MAX},
        {"--threads", "most threads to use; 0 follows OpenMP", .integer = &run.threads,
         .max = 1024},
        {"--no-amsgrad", "use plain AdamW", .flag = &run.no_amsgrad},
        {"--fused-linear", "step the weights with no buffer for their gradient",
         .flag = &run.fused_linear},
        master_option(&run.formats),
        moments_option(&run.formats),
        {"--save", "write a checkpoint to this file after each epoch", .text = &run.paths.save},
        resume_option(&run.paths),
        {"--stop-after", "break off after this epoch; 0 for never", .integer = &run.stop_after,
         .max = 1e9},
        {0},
    };
    parse_options(argc, argv, "Trains an image classifier with liboptim.", table);
    return run;
}

static network create_network(const settings *run, int pixels, rng *generator) {
    const int widths[LAYERS + 1] = {pixels, 256, 128, CLASSES};
    int64_t batch = run->batch;
    optim_dtype dtype = formats_dtype(run->formats);
    linear_mode mode = run->fused_linear ? LINEAR_FUSED : LINEAR_KEEPS_GRAD;
    network net = {.labels = allocate(batch, sizeof(int))};
    net.values[0] = allocate(batch * pixels, sizeof(float));
    for (int i = 1; i <= LAYERS; i++) {
        net.layers[i - 1] = linear_create(widths[i - 1], widths[i], dtype, mode, generator);
        net.values[i] = allocate(batch * widths[i], sizeof(float));
        net.grads[i] = allocate(batch * widths[i], sizeof(float));
    }
    return net;
}

static void free_network(network *net) {
    for (int i = 0; i < LAYERS; i++)
        linear_free(&net->layers[i]);
    for (int i = 0; i <= LAYERS; i++) {
        free(net->values[i]);
        free(net->grads[i]);
    }
    free(net->labels);
}

static optim_optimizer *create_optimizer(const settings *run, network *net) {
    static const char *const names[LAYERS] = {"hidden1", "hidden2", "output"};
    optim_config config = OPTIM_ADAMW_DEFAULTS;
    formats_configure(run->formats, run->seed, &config);
    config.amsgrad = !run->no_amsgrad;
    optim_optimizer *optimizer = ranks_create_optimizer(&config);
    check(optim_context_set_threads(optim_get_context(optimizer), run->threads));
    for (int i = 0; i < LAYERS; i++)
        linear_register(&net->layers[i], names[i], optimizer);
    check(optim_prepare(optimizer));
    return optimizer;
}

/* Loads images from `first` on in `order`, or in the set's own order if that is NULL. */
static void load_images(network *net, const image_set *set, const int *order, int first, int rows) {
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

static score forward(network *net, int rows) {
    for (int i = 0; i < LAYERS; i++) {
        if (i > 0)
            relu_forward((int64_t)rows * net->layers[i].inputs, net->values[i]);
        linear_forward(&net->layers[i], rows, net->values[i], net->values[i + 1]);
    }
    score result =
        cross_entropy(rows, CLASSES, net->values[LAYERS], net->labels, net->grads[LAYERS]);
    if (!isfinite(result.loss))
        fail("training diverged; try a lower --lr");
    return result;
}

static void backward(network *net, int rows) {
    for (int i = LAYERS - 1; i >= 0; i--) {
        linear *layer = &net->layers[i];
        if (i > 0) {
            linear_backward_input(layer, rows, net->grads[i + 1], net->grads[i]);
            relu_backward((int64_t)rows * layer->inputs, net->values[i], net->grads[i]);
        }
        linear_backward_weights(layer, rows, net->values[i], net->grads[i + 1]);
    }
}

/* The optimizer averages the ranks' gradients, so each is weighted by its share of the batch. */
static score find_gradients(ranks team, network *net, const image_set *set, const int *order,
                            int first, int rows) {
    int before = (int)((int64_t)rows * team.own / team.count);
    int own_rows = (int)((int64_t)rows * (team.own + 1) / team.count) - before;
    load_images(net, set, order, first + before, own_rows);
    score result = forward(net, own_rows);
    cblas_sscal(own_rows * CLASSES, (float)own_rows * (float)team.count / (float)rows,
                net->grads[LAYERS], 1);
    backward(net, own_rows);
    return result;
}

static void train(const settings *run, network *net, optim_optimizer *optimizer,
                  const image_set *set, rng *generator) {
    int *order = allocate(set->count, sizeof *order);
    for (int i = 0; i < set->count; i++)
        order[i] = i;
    run_identity identity = {"epoch", idx_crc(set)};
    int done = resume_progress(run->paths, optimizer, identity, generator);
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
            double lr = run->lr * (1 + cos(M_PI * (double)step / (double)steps)) / 2;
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
        save_progress(run->paths, optimizer, identity, epoch, unshuffled);
    }
    if (last > done)
        printf("optimizer%s: %.1f%% of the training time, %.0f us a step\n",
               run->fused_linear ? " and weight gradients" : "",
               100 * optimizer_seconds / (clock_seconds() - start),
               1e6 * optimizer_seconds / (double)((last - done) * per_epoch));
    free(order);
}

static double accuracy(network *net, const image_set *set, int batch) {
    double correct = 0;
    for (int first = 0, rows; first < set->count; first += rows) {
        rows = rows_from(set, first, batch);
        load_images(net, set, NULL, first, rows);
        correct += forward(net, rows).correct;
    }
    return correct / set->count;
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0); /* so that progress shows through a pipe too */
    settings run = read_settings(argc, argv);
    check_save_path(run.paths);
    run.ranks = ranks_start();
    if (run.threads)
        openblas_set_num_threads(run.threads);

    image_set training = idx_load(run.data, "train", CLASSES);
    image_set test = idx_load(run.data, "t10k", CLASSES);
    if (test.rows != training.rows || test.columns != training.columns)
        fail("the training images are %dx%d, but the test images are %dx%d", training.rows,
             training.columns, test.rows, test.columns);
    printf("data: %d training and %d test images of %dx%d\n", training.count, test.count, test.rows,
           test.columns);
    if (run.batch > training.count)
        run.batch = training.count;

    rng generator = {(uint64_t)run.seed};
    network net = create_network(&run, training.rows * training.columns, &generator);
    optim_optimizer *optimizer = create_optimizer(&run, &net);
    print_setup(optimizer);
    train(&run, &net, optimizer, &training, &generator);
    printf("test accuracy: %.4f\n", accuracy(&net, &test, run.batch));

    check(optim_destroy(optimizer));
    free_network(&net);
    idx_free(&training);
    idx_free(&test);
    ranks_end();
    return 0;
}
