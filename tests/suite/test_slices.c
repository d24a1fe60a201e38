/* The backend's own interface: slices, and a second stream. A tensor that is stepped
 * in parts, in any of these ways, gets the bits of one that is stepped whole. */
#include "core/optimizer_private.h"
#include "support/random.h"
#include "support/routes.h"

enum { ELEMENTS = 10003, STEPS = 2 };

/* The middle slice is nearly a chunk, and the last ends within a block. */
static const int64_t cuts[] = {0, 48, 8208, ELEMENTS};
enum { SLICES = LENGTH(cuts) - 1 };

static const struct spec specs[] = {{ELEMENTS, .dtype = OPTIM_F32},
                                    {ELEMENTS, .dtype = OPTIM_F64},
                                    {ELEMENTS, OPTIM_F16, .moment2_format = OPTIM_FORMAT_BF16},
                                    {ELEMENTS, OPTIM_BF16, .master_format = OPTIM_MASTER_SPLIT16},
                                    {ELEMENTS, OPTIM_BF16, .master_format = OPTIM_MASTER_SPLIT8,
                                     .moment1_format = OPTIM_FORMAT_8BIT,
                                     .moment2_format = OPTIM_FORMAT_8BIT}};

struct twins {
    optim_tensor sliced, whole;
    optim_optimizer *of_sliced, *of_whole;
    struct backend_view *view; /* of the first */
};

static struct twins make_twins(struct spec spec) {
    struct twins twins = {.sliced = make_tensor(spec), .whole = make_tensor(spec)};
    optim_config config = base_config();
    optim_context *context = make_context(device_options());
    double *values = make_scratch(ELEMENTS * sizeof *values);
    uint64_t seed = 1;
    for (int i = 0; i < ELEMENTS; i++)
        values[i] = random_magnitude(&seed, -4, 0);
    put(&twins.sliced, G, values);
    put(&twins.whole, G, values);
    config.amsgrad = spec.moment2_format != OPTIM_FORMAT_8BIT;
    OK(optim_plan_create(context, &config, 1, &twins.sliced, 1, &twins.of_sliced));
    OK(optim_plan_create(context, &config, 1, &twins.whole, 1, &twins.of_whole));
    OK(optim_context_destroy(context));
    twins.view = &twins.of_sliced->view;
    for (int step = 0; step < STEPS; step++)
        OK(optim_step(twins.of_whole));
    return twins;
}

static bool end_as_equals(const struct twins *twins) {
    const bool are_equal = digest(&twins->sliced, 1) == digest(&twins->whole, 1);
    OK(optim_destroy(twins->of_sliced));
    OK(optim_destroy(twins->of_whole));
    release_buffers();
    return are_equal;
}

/* `grad` is that of the whole tensor. */
static struct slice slice_number(int index, void *grad, optim_dtype grad_dtype) {
    return (struct slice){.grad = (char *)grad + cuts[index] * dtype_bytes((int)grad_dtype),
                          .first = cuts[index],
                          .count = cuts[index + 1] - cuts[index],
                          .grad_dtype = (int32_t)grad_dtype,
                          .advances = index == SLICES - 1};
}

/* It measures the slice if `sum` is given, and otherwise updates it. */
static void run_slice(struct backend_view *view, struct slice slice, optim_measurement *sum) {
    const struct backend *backend = view->device->backend;
    const int32_t chunks = (int32_t)chunks_in(slice.count);
    int64_t grains_before[] = {0, grains_in(slice.count)};
    struct work_list work = {.slices = &slice,
                             .grains_before = grains_before,
                             .count = 1,
                             .chunk_count = chunks,
                             .measured_chunk_count = chunks};
    int32_t bad_id = -1;
    OK(backend->begin(view, &work, &bad_id));
    OK(sum ? backend->measure(view, &work, true, sum) : backend->apply(view, &work, NULL));
}

Test(slices, of_a_tensor_add_up_to_its_step_and_the_last_alone_counts_it) {
    for (int kind = 0; kind < LENGTH(specs); kind++) {
        const struct twins twins = make_twins(specs[kind]);
        for (int i = 0; i < STEPS * SLICES; i++) {
            run_slice(twins.view, slice_number(i % SLICES, twins.sliced.grad, specs[kind].dtype),
                      NULL);
            EXPECT(steps_of(&twins.sliced) == (i + 1) / SLICES);
        }
        EXPECT(end_as_equals(&twins));
    }
}

Test(slices, may_have_a_gradient_of_another_dtype_than_their_tensor) {
    const struct twins twins = make_twins(specs[3]);
    const optim_tensor wide = TENSOR(ELEMENTS);
    double *values = make_scratch(ELEMENTS * sizeof *values), squares = 0;
    optim_measurement found, *sum = make_buffer(sizeof *sum, 0);
    get(&twins.sliced, G, values);
    put(&wide, G, values);
    for (int i = 0; i < ELEMENTS; i++)
        squares += values[i] * values[i];
    for (int i = 0; i < SLICES; i++)
        run_slice(twins.view, slice_number(i, wide.grad, OPTIM_F32), sum);
    to_host(&found, sum, sizeof found);
    NEAR(found.squares / squares, 1, 1e-12);
    for (int i = 0; i < STEPS * SLICES; i++)
        run_slice(twins.view, slice_number(i % SLICES, wide.grad, OPTIM_F32), NULL);
    EXPECT(end_as_equals(&twins));
}
