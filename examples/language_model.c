/* Trains a network to predict a token from those before it: a lazy embedding and three dense
 * layers, by AdamW with clipping, on a cosine schedule. */
#include "common/check.h"
#include "common/embedding.h"
#include "common/mlp.h"
#include "common/run.h"
#include "common/tokens.h"

#include <inttypes.h>
#include <math.h>
#include <optim.h>
#include <stdio.h>
#include <stdlib.h>

enum { CONTEXT = 8, HIDDEN_WIDTH = 256, PROGRESS_LINES = 10, SPIKE = 50 };

/* 8-bit moments need rows of whole blocks, and three bring a table for ASCII text up to
 * OPTIM_COMPACT_ELEMENTS. */
enum { EMBEDDING_WIDTH = 3 * OPTIM_BLOCK_ELEMENTS };

/* The last tenth is held out, up to a size whose loss is already steady. */
enum { HELD_OUT_PARTS = 10, MAX_HELD_OUT = 1 << 16, MIN_TOKENS = HELD_OUT_PARTS * CONTEXT };

typedef struct settings {
    run_options common;
    const char *data;
    int steps, stop_after, spike_at, batch;
    double clip, tensor_clip, clip_ratio;
    bool no_mmap;
} settings;

/* Tokens [0, training) are trained on, and the rest are held out. */
typedef struct corpus {
    token_set tokens;
    int64_t training;
    int held_out;
} corpus;

/* The embedding gives the dense layers their inputs. */
typedef struct network {
    embedding embedding;
    mlp dense;
    int *contexts; /* [batch][CONTEXT] */
} network;

static settings read_settings(int argc, char **argv) {
    settings run = {.common.lr = 3e-3,
                    .data = "/usr/share/games/fortunes/cookie",
                    .steps = 5000,
                    .batch = 128,
                    .clip = 1};
    const option_entry table[] = {
        {"--data", "a text file, or a Megatron set's .bin, .idx or prefix", .text = &run.data},
        {"--no-mmap", "read tokens on demand, without mapping the file", .flag = &run.no_mmap},
        {"--steps", "updates to make", .integer = &run.steps, .min = 1, .max = 1e9},
        {"--batch", "tokens to predict in a step", .integer = &run.batch, .min = 1, .max = 65536},
        {"--clip", "largest gradient norm; 0 for no clipping", .real = &run.clip, .max = 1e6},
        {"--tensor-clip", "largest norm of each tensor's gradient; 0 for none",
         .real = &run.tensor_clip, .max = 1e6},
        {"--clip-ratio", "the same, as a multiple of its running average, such as 1.05",
         .real = &run.clip_ratio, .max = 1e6},
        {"--spike-at", "make the gradient of this step 50 times as large; 0 for none",
         .integer = &run.spike_at, .max = 1e9},
        {"--stop-after", "break off after this step; 0 for never", .integer = &run.stop_after,
         .max = 1e9},
        {0},
    };
    run_start(&run.common, argc, argv, "Trains a next-token model with liboptim.", table);
    return run;
}

static corpus open_corpus(const settings *run) {
    token_set tokens =
        megatron_names_set(run->data) ? megatron_open(run->data) : text_open(run->data);
    if (tokens.count < MIN_TOKENS)
        fail("%s has %" PRId64 " tokens, but at least %d are needed", tokens.file.path,
             tokens.count, MIN_TOKENS);
    tokens_scan(&tokens); /* before mapping, or it would bring the whole file into the process */
    if (!run->no_mmap)
        file_view_map(&tokens.file);
    int64_t part = tokens.count / HELD_OUT_PARTS;
    int held_out = part < MAX_HELD_OUT ? (int)part : MAX_HELD_OUT;
    return (corpus){tokens, tokens.count - held_out, held_out};
}

static void print_corpus(const corpus *data) {
    const token_set *tokens = &data->tokens;
    printf("data: %s (%s, %s)\n", tokens->file.path, tokens->format.name,
           tokens->file.mapping ? "mapped" : "read on demand");
    printf("tokens: %" PRId64 " training and %d held out, vocabulary %d\n", data->training,
           data->held_out, tokens->vocabulary);
}

static network create_network(const settings *run, int vocabulary, rng *generator) {
    const int widths[LAYERS + 1] = {CONTEXT * EMBEDDING_WIDTH, HIDDEN_WIDTH, HIDDEN_WIDTH,
                                    vocabulary};
    int batch = run->batch;
    optim_dtype dtype = run_dtype(&run->common);
    network net = {.embedding = embedding_create(vocabulary, EMBEDDING_WIDTH, batch * CONTEXT,
                                                 dtype, generator),
                   .contexts = allocate((int64_t)batch * CONTEXT, sizeof(int))};
    net.dense = mlp_create(widths, batch, dtype, LINEAR_KEEPS_GRAD, generator);
    net.dense.grads[0] = allocate((int64_t)batch * widths[0], sizeof(float));
    return net;
}

static void free_network(network *net) {
    embedding_free(&net->embedding);
    mlp_free(&net->dense);
    free(net->contexts);
}

static optim_optimizer *create_optimizer(const settings *run, network *net) {
    optim_config config = run_config(&run->common);
    config.weight_decay = 0.1;
    config.max_tensor_norm = run->tensor_clip;
    config.max_norm_ratio = run->clip_ratio;
    optim_step_options options = {OPTIM_STEP_OPTIONS_INIT, .max_grad_norm = run->clip};
    optim_optimizer *optimizer;
    check(optim_create(NULL, &config, &optimizer));
    check(optim_context_set_threads(optim_get_context(optimizer), run->common.threads));
    check(optim_set_step_options(optimizer, &options));
    embedding_register(&net->embedding, "embedding.weight", optimizer);
    mlp_register(&net->dense, optimizer);
    return optimizer;
}

/* Makes the token at `position` a row's label, and those before it the row's context. */
static void load_row(network *net, int64_t row, const token_set *tokens, int64_t position) {
    int window[CONTEXT + 1];
    tokens_read(tokens, position - CONTEXT, CONTEXT + 1, window);
    for (int i = 0; i < CONTEXT; i++)
        net->contexts[row * CONTEXT + i] = window[i];
    net->dense.labels[row] = window[CONTEXT];
}

/* Returns the loss, summed over the rows. */
static double forward(network *net, int rows) {
    embedding_forward(&net->embedding, rows * CONTEXT, net->contexts, net->dense.values[0]);
    return mlp_forward(&net->dense, rows).loss;
}

static void backward(network *net, int rows, optim_optimizer *optimizer) {
    mlp_backward(&net->dense, rows);
    embedding_backward(&net->embedding, rows * CONTEXT, net->contexts, net->dense.grads[0],
                       optimizer);
}

static void inject_spike(network *net, int rows) {
    for (int64_t i = 0; i < (int64_t)rows * net->embedding.rows; i++)
        net->dense.grads[LAYERS][i] *= SPIKE;
}

/* `report` is that of the step before, and becomes this one's. */
static bool was_clipped(optim_optimizer *optimizer, optim_report *report) {
    int64_t tensors_before = report->tensors_clipped;
    check(optim_get_report(optimizer, report));
    return report->clip < 1 || report->tensors_clipped > tensors_before;
}

static void train(const settings *run, network *net, optim_optimizer *optimizer, const corpus *data,
                  rng *generator) {
    int steps_per_line = (run->steps - 1) / PROGRESS_LINES + 1;
    run_identity identity = {"step", data->tokens.crc};
    int step = resume_progress(run->common.resume, optimizer, identity, generator);
    int last = run->stop_after && run->stop_after < run->steps ? run->stop_after : run->steps;
    double start = clock_seconds();
    optim_report report = {OPTIM_REPORT_INIT};
    while (step < last) {
        int steps = 0, clipped = 0;
        double loss = 0;
        for (; steps < steps_per_line && step < last; steps++, step++) {
            for (int row = 0; row < run->batch; row++)
                load_row(net, row, &data->tokens,
                         CONTEXT + rng_below(generator, data->training - CONTEXT));
            loss += forward(net, run->batch) / run->batch;
            if (step + 1 == run->spike_at)
                inject_spike(net, run->batch);
            backward(net, run->batch, optimizer);

            double lr = run->common.lr * (1 + cos(M_PI * step / run->steps)) / 2;
            check(optim_set_lr(optimizer, OPTIM_ALL_GROUPS, lr));
            check(optim_step(optimizer));
            clipped += was_clipped(optimizer, &report);
        }
        printf("step %d/%d  loss %.6f  clipped %3.0f%%  %5.1f s\n", step, run->steps, loss / steps,
               100.0 * clipped / steps, clock_seconds() - start);
        save_progress(run->common.save, optimizer, identity, step, *generator);
    }
}

static double held_out_loss(network *net, const corpus *data, int batch) {
    double loss = 0;
    for (int first = 0, rows; first < data->held_out; first += rows) {
        rows = batch < data->held_out - first ? batch : data->held_out - first;
        for (int row = 0; row < rows; row++)
            load_row(net, row, &data->tokens, data->training + first + row);
        loss += forward(net, rows);
    }
    return loss / data->held_out;
}

int main(int argc, char **argv) {
    settings run = read_settings(argc, argv);

    corpus data = open_corpus(&run);
    print_corpus(&data);

    rng generator = {(uint64_t)run.common.seed};
    network net = create_network(&run, data.tokens.vocabulary, &generator);
    optim_optimizer *optimizer = create_optimizer(&run, &net);
    print_setup(optimizer);
    train(&run, &net, optimizer, &data, &generator);
    printf("unigram entropy: %.4f\n",
           tokens_unigram_entropy(&data.tokens, data.training, data.held_out));
    printf("held-out loss: %.4f\n", held_out_loss(&net, &data, run.batch));

    check(optim_destroy(optimizer));
    free_network(&net);
    tokens_close(&data.tokens);
    return 0;
}
