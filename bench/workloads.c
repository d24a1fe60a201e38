/* The sizes of the tensors in each workload. */
#include <stdlib.h>
#include <string.h>

#include "model.h"

struct list {
    struct workload totals;
    optim_tensor *tensors;
};

static void add(struct list *list, int64_t elements) {
    if (list->tensors)
        list->tensors[list->totals.tensors].count = elements;
    list->totals.tensors++;
    list->totals.elements += elements;
}

static void add_linear(struct list *list, int64_t inputs, int64_t outputs) {
    add(list, inputs * outputs);
    add(list, outputs);
}

static void add_norm(struct list *list, int64_t channels) {
    add(list, channels);
    add(list, channels);
}

static void add_normed_conv(struct list *list, int64_t inputs, int64_t outputs, int64_t side) {
    add(list, inputs * outputs * side * side);
    add_norm(list, outputs);
}

/* The output layer shares the token embedding. */
static void add_gpt2(struct list *list) {
    const int64_t vocabulary = 50257, positions = 1024, width = 768, layers = 12;
    add(list, vocabulary * width);
    add(list, positions * width);
    for (int layer = 0; layer < layers; layer++) {
        add_norm(list, width);
        add_linear(list, width, 3 * width);
        add_linear(list, width, width);
        add_norm(list, width);
        add_linear(list, width, 4 * width);
        add_linear(list, 4 * width, width);
    }
    add_norm(list, width);
}

/* So does this one's. */
static void add_llama_1b(struct list *list) {
    const int64_t vocabulary = 128256, width = 2048, key_width = 512, hidden = 8192, layers = 16;
    const int64_t outputs[] = {width, key_width, key_width, width, hidden, hidden, hidden, 1, 1};
    add(list, vocabulary * width);
    for (int layer = 0; layer < layers; layer++)
        for (int i = 0; i < COUNT_OF(outputs); i++)
            add(list, width * outputs[i]);
    add(list, width);
}

static void add_resnet50(struct list *list) {
    const int blocks[] = {3, 4, 6, 3};
    int64_t channels = 64;
    add_normed_conv(list, 3, channels, 7);
    for (int stage = 0; stage < COUNT_OF(blocks); stage++) {
        const int64_t narrow = INT64_C(64) << stage, wide = 4 * narrow;
        for (int block = 0; block < blocks[stage]; block++) {
            add_normed_conv(list, channels, narrow, 1);
            add_normed_conv(list, narrow, narrow, 3);
            add_normed_conv(list, narrow, wide, 1);
            if (channels != wide)
                add_normed_conv(list, channels, wide, 1);
            channels = wide;
        }
    }
    add_linear(list, channels, 1000);
}

static void add_mlp(struct list *list) {
    add_linear(list, 784, 256);
    add_linear(list, 256, 128);
    add_linear(list, 128, 10);
}

static void add_equal_tensors(struct list *list, const char *name) {
    char *end = NULL;
    const long long tensors = strtoll(name, &end, 10);
    const long long elements = *end == 'x' ? strtoll(end + 1, &end, 10) : 0;
    if (*end || tensors < 1 || tensors > 10000000 || elements < 1 ||
        elements > (INT64_C(1) << 40) / tensors)
        fail("no workload '%s': it must be " WORKLOAD_NAMES, name);
    for (long long i = 0; i < tensors; i++)
        add(list, elements);
}

struct workload list_tensors(const char *workload, optim_tensor *tensors) {
    struct list list = {{.name = workload}, tensors};
    if (strcmp(workload, "gpt2") == 0)
        add_gpt2(&list);
    else if (strcmp(workload, "llama-1b") == 0)
        add_llama_1b(&list);
    else if (strcmp(workload, "resnet50") == 0)
        add_resnet50(&list);
    else if (strcmp(workload, "mlp") == 0)
        add_mlp(&list);
    else
        add_equal_tensors(&list, workload);
    return list.totals;
}

void require_workload(const char *workload) {
    list_tensors(workload, NULL);
}
