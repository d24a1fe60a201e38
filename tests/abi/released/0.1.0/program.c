/* A program of release 0.1.0's time, which every later library must run. It is compiled against the
 * header beside it, and each struct or array that it passes ends at a page that cannot be touched.
 *
 * Its argument is the folder of the stored checkpoints. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "optim.h"

enum { COUNT = 32, WIDTH = 16 };

static void expect(bool condition, const char *claim) {
    if (condition)
        return;
    fprintf(stderr, "false: %s\nthe last error: %s\n", claim, optim_last_error());
    exit(1);
}

#define EXPECT(condition) expect((condition), #condition)
#define OK(call) expect((call) == OPTIM_OK, #call)
#define NEAR(value, wanted) EXPECT(fabs((double)(value) - (wanted)) < 1e-5)

static void *before_guard_page(const void *bytes, size_t count) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(pages != MAP_FAILED && count <= page && mprotect(pages + page, page, PROT_NONE) == 0);
    return memcpy(pages + page - count, bytes, count);
}

#define COPY_OF(object) before_guard_page(&(object), sizeof(object))
#define NEW(type, ...)                                                                             \
    ((type *)before_guard_page(&(type){.size = sizeof(type), __VA_ARGS__}, sizeof(type)))
#define OUTPUT(type) ((type *)before_guard_page(&(type){.size = sizeof(type)}, sizeof(type)))

static float *filled(float value) {
    float values[COUNT];
    for (int i = 0; i < COUNT; i++)
        values[i] = value;
    return COPY_OF(values);
}

/* With any constant gradient, a step moves a weight by 0.1. */
static optim_config *new_config(void) {
    optim_config *config = OUTPUT(optim_config);
    OK(optim_adamw_defaults(config));
    EXPECT(config->size == sizeof *config && config->decoupled_decay);
    OK(optim_adam_defaults(config));
    config->lr = 0.1;
    return config;
}

static optim_tensor *new_tensor(const char *name) {
    return NEW(optim_tensor, .name = name, .data = filled(1), .grad = filled(1), .count = COUNT);
}

static optim_tensor *with_own_state(optim_tensor *tensor) {
    const int64_t no_steps = 0;
    tensor->moment1 = filled(0);
    tensor->moment2 = filled(0);
    tensor->step = COPY_OF(no_steps);
    return tensor;
}

static optim_rows *second_row(void) {
    const int64_t row = 1;
    return NEW(optim_rows, .indices = COPY_OF(row), .values = filled(1), .count = 1);
}

static optim_tensor *as_table(optim_tensor *tensor) {
    tensor->grad = NULL;
    tensor->sparsity = OPTIM_SPARSE_LAZY;
    tensor->row_width = WIDTH;
    return tensor;
}

static float last_weight(const optim_tensor *tensor) {
    return ((const float *)tensor->data)[COUNT - 1];
}

static void *allocate(void *calls, size_t bytes, size_t alignment, int32_t device, void *stream) {
    (void)device, (void)stream;
    ++*(int *)calls;
    return aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment);
}

static void release(void *calls, void *memory, size_t bytes, int32_t device, void *stream) {
    (void)calls, (void)bytes, (void)device, (void)stream;
    free(memory);
}

static void use_the_kernels(void) {
    int allocations = 0;
    optim_context *context = NULL;
    optim_context_info *info = OUTPUT(optim_context_info);
    const optim_allocator *allocator =
        NEW(optim_allocator, .user = &allocations, .allocate = allocate, .release = release);
    OK(optim_context_create(NEW(optim_context_options, .allocator = allocator, .threads = 1),
                            &context));
    OK(optim_context_get_info(context, info));
    EXPECT(allocations > 0 && info->threads == 1 && info->size == sizeof *info);

    optim_config configs[] = {*new_config(), *new_config()};
    optim_tensor tensors[] = {*with_own_state(new_tensor("a")),
                              *as_table(with_own_state(new_tensor("b")))};
    optim_report *report = OUTPUT(optim_report);
    optim_optimizer *plan = NULL;
    OK(optim_adam_dense(context, new_config(), COPY_OF(tensors[0])));
    OK(optim_adam_sparse(context, new_config(), COPY_OF(tensors[1]), second_row()));
    configs[1].lr = 0.2;
    tensors[1].group = 1;
    tensors[1].rows = second_row();
    OK(optim_adam_multi(context, COPY_OF(configs), 2, COPY_OF(tensors), 2));
    OK(optim_adam_fused(context, COPY_OF(configs), 2, COPY_OF(tensors), 2,
                        NEW(optim_step_options, .max_grad_norm = 100), report));
    NEAR(report->grad_norm, sqrt(COUNT + WIDTH));
    OK(optim_plan_create(context, COPY_OF(configs), 2, COPY_OF(tensors), 2, &plan));
    OK(optim_step(plan));
    NEAR(last_weight(&tensors[0]), 0.6);
    NEAR(last_weight(&tensors[1]), 0.3);
    OK(optim_destroy(plan));
    OK(optim_context_destroy(context));
}

static void use_an_optimizer(void) {
    optim_optimizer *optimizer = NULL;
    optim_config *config = new_config(), *config_now = OUTPUT(optim_config);
    optim_tensor *dense = new_tensor("a"), *table = as_table(new_tensor("b"));
    optim_layout *layout = OUTPUT(optim_layout);
    OK(optim_create(NULL, config, &optimizer));
    OK(optim_add_group(optimizer, config, &table->group));
    OK(optim_add(optimizer, dense, NULL));
    OK(optim_add(optimizer, table, NULL));
    OK(optim_set_rows(optimizer, 1, second_row()));
    config->amsgrad = true;
    OK(optim_set_config(optimizer, 0, config));
    OK(optim_get_config(optimizer, 0, config_now));
    OK(optim_get_layout(config_now, dense, layout));
    EXPECT(config_now->size == sizeof *config_now &&
           layout->moment2_max_bytes == COUNT * sizeof(float));

    /* What the library hands out must be fit to be copied and handed back. */
    optim_tensor *described = OUTPUT(optim_tensor);
    OK(optim_get_tensor(optimizer, 1, described));
    EXPECT(described->size == sizeof *described && described->row_width == WIDTH);
    OK(optim_set_rows(optimizer, 1, COPY_OF(*described->rows)));

    optim_loss_scaling *scaling = OUTPUT(optim_loss_scaling);
    optim_report *report = OUTPUT(optim_report);
    optim_memory *memory = OUTPUT(optim_memory);
    OK(optim_loss_scaling_defaults(scaling));
    scaling->scale = 2;
    OK(optim_set_loss_scaling(optimizer, scaling));
    OK(optim_set_step_options(optimizer, NEW(optim_step_options, .zero_grad = true)));
    OK(optim_step(optimizer));
    OK(optim_get_report(optimizer, report));
    OK(optim_get_loss_scaling(optimizer, scaling));
    OK(optim_get_memory(optimizer, memory));
    EXPECT(report->loss_scale == 2 && scaling->good_steps == 1 && *(float *)dense->grad == 0);
    EXPECT(memory->moment2_max == layout->moment2_max_bytes);
    NEAR(last_weight(dense), 0.9);
    NEAR(last_weight(table), 0.9);
    OK(optim_destroy(optimizer));
}

/* For a batch of one. */
static void outer_product(unsigned order, unsigned transpose_a, unsigned transpose_b, int m, int n,
                          int k, float alpha, const float *a, int lda, const float *b, int ldb,
                          float beta, float *c, int ldc) {
    (void)order, (void)transpose_a, (void)transpose_b, (void)k, (void)lda, (void)ldb, (void)beta;
    for (int i = 0; i < m * n; i++)
        c[i / n * ldc + i % n] = alpha * a[i / n] * b[i % n];
}

static struct {
    char bytes[8192];
    size_t length;
} tape;

static bool write_tape(void *user, const void *bytes, size_t count) {
    (void)user;
    EXPECT(count <= sizeof tape.bytes - tape.length);
    memcpy(tape.bytes + tape.length, bytes, count);
    tape.length += count;
    return true;
}

static bool read_tape(void *user, int64_t offset, void *bytes, size_t count) {
    (void)user;
    memcpy(bytes, tape.bytes + offset, count);
    return true;
}

static void count_item(void *count, const char *key, const char *value) {
    *(int *)count += strcmp(key, "epoch") == 0 && strcmp(value, "1") == 0;
}

static void use_a_layer_and_checkpoints(const char *folder) {
    const char *keys[] = {"epoch"}, *values[] = {"1"};
    optim_optimizer *optimizer = NULL;
    optim_tensor *tensor = new_tensor("w");
    tensor->grad = NULL;
    OK(optim_create(NULL, new_config(), &optimizer));
    OK(optim_add(optimizer, tensor, NULL));
    OK(optim_save(optimizer, NEW(optim_save_options, .io = NEW(optim_io, .write = write_tape),
                                 .weights = true, .metadata_keys = COPY_OF(keys),
                                 .metadata_values = COPY_OF(values), .metadata_count = 1)));
    OK(optim_apply_linear(optimizer, 0,
                          NEW(optim_linear, .sgemm = outer_product, .inputs = filled(1),
                              .output_grads = filled(1), .batch = 1, .in_features = WIDTH,
                              .out_features = 2)));
    NEAR(last_weight(tensor), 0.9);

    int items = 0;
    const optim_io *io = NEW(optim_io, .read = read_tape, .length = (int64_t)tape.length);
    const optim_load_options *options = NEW(optim_load_options, .io = io, .weights = true,
                                            .on_metadata = count_item, .metadata_user = &items);
    OK(optim_read_metadata(NULL, options));
    OK(optim_load(optimizer, options));
    EXPECT(items == 2 && last_weight(tensor) == 1);

    char path[4096];
    int64_t steps = 0;
    snprintf(path, sizeof path, "%s/v1_f32.safetensors", folder);
    OK(optim_load(optimizer, NEW(optim_load_options, .path = path)));
    OK(optim_get_step_count(optimizer, 0, &steps));
    EXPECT(steps == 1);
    OK(optim_destroy(optimizer));
}

/* -- The collectives of a lone rank. */

static const char *open_alone(void *user, void **link, int32_t *rank, int32_t *rank_count) {
    *link = user;
    *rank = 0;
    *rank_count = 1;
    return NULL;
}

static const char *keep_values(void *link, int64_t *values, int32_t count) {
    (void)link, (void)values, (void)count;
    return NULL;
}

static const char *send_nothing(void *link, int32_t lane, const optim_message *sends,
                                const optim_message *receives, void *stream) {
    (void)link, (void)lane, (void)stream;
    return sends->bytes || receives->bytes ? "a rank has a message for itself" : NULL;
}

static const char *wait_for_nothing(void *link, int32_t lane, void *stream) {
    (void)link, (void)lane, (void)stream;
    return NULL;
}

static void close_alone(void *closed) {
    *(bool *)closed = true;
}

static void use_sharding(void) {
    bool closed = false;
    optim_optimizer *optimizer = NULL;
    optim_shard *shard = OUTPUT(optim_shard);
    const optim_tensor *tensor = new_tensor("a");
    const optim_collectives *collectives =
        NEW(optim_collectives, .user = &closed, .open = open_alone, .maximum = keep_values,
            .start = send_nothing, .wait = wait_for_nothing, .close = close_alone);
    OK(optim_create_sharded(collectives, NEW(optim_shard_options, .buckets_in_flight = 2), NULL,
                            new_config(), &optimizer));
    OK(optim_add(optimizer, tensor, NULL));
    OK(optim_step(optimizer));
    OK(optim_get_shard(optimizer, 0, shard));
    OK(optim_destroy(optimizer));
    EXPECT(closed && shard->count == COUNT);
    NEAR(last_weight(tensor), 0.9);
}

int main(int argc, char **argv) {
    EXPECT(argc == 2);
    use_the_kernels();
    use_an_optimizer();
    use_a_layer_and_checkpoints(argv[1]);
    use_sharding();
    puts("it all works");
    return 0;
}
