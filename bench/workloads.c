#include "workloads.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support.h"

/* Without `sizes` it only counts, so a list is built in two passes. */
static void add(struct workload *list, int64_t elements) {
    if (list->sizes)
        list->sizes[list->tensors] = elements;
    list->tensors++;
    list->elements += elements;
}

static void add_linear(struct workload *list, int64_t inputs, int64_t outputs) {
    add(list, inputs * outputs);
    add(list, outputs);
}

static void add_norm(struct workload *list, int64_t channels) {
    add(list, channels);
    add(list, channels);
}

static void add_normed_conv(struct workload *list, int64_t inputs, int64_t outputs, int64_t side) {
    add(list, inputs * outputs * side * side);
    add_norm(list, outputs);
}

/* The output layer shares the token embedding. */
static void add_gpt2(struct workload *list) {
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
static void add_llama_1b(struct workload *list) {
    const int64_t vocabulary = 128256, width = 2048, key_width = 512, hidden = 8192, layers = 16;
    const int64_t outputs[] = {width, key_width, key_width, width, hidden, hidden, hidden, 1, 1};
    add(list, vocabulary * width);
    for (int layer = 0; layer < layers; layer++)
        for (int i = 0; i < COUNT_OF(outputs); i++)
            add(list, width * outputs[i]);
    add(list, width);
}

static void add_resnet50(struct workload *list) {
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

static void add_mlp(struct workload *list) {
    add_linear(list, 784, 256);
    add_linear(list, 256, 128);
    add_linear(list, 128, 10);
}

static void add_equal_tensors(struct workload *list, const char *name) {
    char *end = NULL;
    const long long tensors = strtoll(name, &end, 10);
    const long long elements = *end == 'x' ? strtoll(end + 1, &end, 10) : 0;
    if (*end || tensors < 1 || tensors > 10000000 || elements < 1 ||
        elements > (INT64_C(1) << 40) / tensors)
        die("no workload '%s': there are gpt2, llama-1b, resnet50, mlp and TENSORSxELEMENTS", name);
    for (long long i = 0; i < tensors; i++)
        add(list, elements);
}

static struct workload list_tensors(const char *name, int64_t *sizes) {
    struct workload list = {.sizes = sizes};
    snprintf(list.name, sizeof list.name, "%s", name);
    if (strcmp(name, "gpt2") == 0)
        add_gpt2(&list);
    else if (strcmp(name, "llama-1b") == 0)
        add_llama_1b(&list);
    else if (strcmp(name, "resnet50") == 0)
        add_resnet50(&list);
    else if (strcmp(name, "mlp") == 0)
        add_mlp(&list);
    else
        add_equal_tensors(&list, name);
    return list;
}

struct workload workload_create(const char *name) {
    return list_tensors(name, allocate(list_tensors(name, NULL).tensors, sizeof(int64_t)));
}

void workload_destroy(struct workload *workload) {
    free(workload->sizes);
}

void require_workload(const char *name) {
    list_tensors(name, NULL);
}

static uint32_t scramble(uint32_t bits) {
    bits = (bits ^ (bits >> 16)) * 0x85ebca6bU;
    bits = (bits ^ (bits >> 13)) * 0xc2b2ae35U;
    return bits ^ (bits >> 16);
}

/* Each value is a hash of its index, so the loop runs on vectors and threads. */
void fill_values(float *values, int64_t count, float scale, uint32_t seed) {
    const float deviation_of_sum = 26755.0F; /* of two uniform 16-bit numbers: 2^16 / sqrt(6) */
    const uint32_t start = scramble(seed + 1);
    OPENMP(omp parallel for schedule(static) if (count > 65536))
    for (int64_t i = 0; i < count; i++) {
        const uint32_t bits = scramble(start + (uint32_t)i);
        const int32_t sum = (int32_t)((bits >> 16) + (bits & 0xffff));
        values[i] = ((float)sum - 65535.5F) * (1 / deviation_of_sum) * scale;
    }
}
