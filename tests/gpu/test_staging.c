/* Offloaded tensors that are large enough to pass through the staging areas. */
#include "gpu/fixture.h"
#include "support/checkpoints.h"
#include "support/random.h"

struct twins {
    optim_optimizer *of[2]; /* resident, and offloaded */
};

static struct twins make_twins(optim_config config, const struct spec *specs, int count) {
    struct twins twins;
    for (int offloads = 0; offloads < 2; offloads++) {
        uint64_t seed = 3;
        config.offload = offloads;
        twins.of[offloads] = test_optimizer(config);
        for (int id = 0; id < count; id++) {
            optim_tensor tensor = make_tensor(specs[id]);
            double *values = make_scratch((size_t)tensor.count * sizeof *values);
            for (int64_t i = 0; i < tensor.count; i++)
                values[i] = (double)random_below(&seed, 255) - 127;
            if (tensor.sparsity)
                give_rows(&tensor, OPTIM_INDEX_I64, (int64_t[]){7, 2, 7}, 3, values);
            put(&tensor, G, values);
            add_owned(twins.of[offloads], tensor);
        }
    }
    return twins;
}

static void end_as_equals(struct twins twins, int64_t steps) {
    const optim_tensor first = described(twins.of[1], 0);
    const optim_memory memory = memory_of(twins.of[1]);
    EXPECT(memory.staging > 0 && memory.staging < (65 << 20));
    EXPECT(memory.on_gpu - memory.staging < (1 << 17));
    EXPECT(steps_of(&first) == steps && fingerprint(twins.of[0]) == fingerprint(twins.of[1]));
    release_buffers();
}

/* Their pieces go round the four areas twice, through every kind of kernel. Two take no area. */
static const struct spec mixed[] = {{2 * 174080 + 5, .dtype = OPTIM_F64},
                                    {100003, OPTIM_F32, .offsets = {[P] = 1}},
                                    {1000, .dtype = OPTIM_F32},
                                    {90000, .dtype = OPTIM_F32},
                                    {6400, .sparsity = OPTIM_SPARSE_LAZY, .row_width = 64},
                                    {90001, OPTIM_F16, .master_format = OPTIM_MASTER_F32}};

static optim_config with_amsgrad(void) {
    optim_config config = base_config();
    config.amsgrad = true;
    return config;
}

Test(staging, keeps_the_bits_of_clipped_and_scaled_steps) {
    optim_config config = with_amsgrad();
    config.max_tensor_norm = 0.5;
    const struct twins twins = make_twins(config, mixed, LENGTH(mixed));
    for (int i = 0; i < 2; i++) {
        const optim_tensor small = described(twins.of[i], 2);
        clip_and_scale(twins.of[i]);
        OK(optim_step(twins.of[i]));
        put_at(&small, G, 0, (double)NAN);
        OK(optim_step(twins.of[i]));
    }
    end_as_equals(twins, 1);
}

static void step_twins(optim_config config, struct spec spec) {
    const struct twins twins = make_twins(config, &spec, 1);
    for (int step = 0; step < 4; step++)
        OK(optim_step(twins.of[step % 2]));
    end_as_equals(twins, 2);
}

Test(staging, keeps_the_noise_and_the_blocks_of_8_bit_moments_across_pieces) {
    step_twins(base_config(),
               (struct spec){1400001, OPTIM_BF16, .master_format = OPTIM_MASTER_SPLIT8,
                             MOMENTS(OPTIM_FORMAT_8BIT)});
}

Test(staging, keeps_half_bytes_and_a_coded_maximum_across_pieces) {
    step_twins(with_amsgrad(),
               (struct spec){500001, OPTIM_BF16, .moment1_format = OPTIM_FORMAT_4BIT,
                             .moment2_format = OPTIM_FORMAT_8BIT_AMSGRAD});
}

/* The second pass follows the first at once, with other values in the same buffer. */
static void step_held_twins(optim_format format, const struct spec *specs, int count) {
    optim_config config = base_config();
    config.grad_sum_format = format;
    const struct twins twins = make_twins(config, specs, count);
    for (int i = 0; i < 2; i++) {
        const optim_tensor first = described(twins.of[i], 0);
        OK(optim_accumulate(twins.of[i], NULL, OPTIM_ALL_TENSORS));
        CUDA_OK(cudaMemsetAsync(first.grad, 0x3c, part_bytes(&first, G), test_stream()));
        OK(optim_set_step_options(twins.of[i], &OPTIONS(.max_grad_norm = 1, .zero_grad = true)));
        OK(optim_accumulate(twins.of[i], &(int64_t){0}, 1));
        OK(optim_step(twins.of[i]));
        ALL_NEAR(&first, G, 0, 0);
    }
    EXPECT(report_of(twins.of[0]).grad_norm == report_of(twins.of[1]).grad_norm);
    end_as_equals(twins, 1);
}

Test(staging, keeps_the_bits_of_held_gradients_beside_other_tensors) {
    step_held_twins(OPTIM_FORMAT_BF16, mixed + 1, LENGTH(mixed) - 1);
}

Test(staging, keeps_the_noise_and_the_blocks_of_8_bit_sums_across_pieces) {
    step_held_twins(OPTIM_FORMAT_8BIT, &(struct spec){.count = 300001}, 1);
}

Test(staging, is_replayed_by_a_graph) {
    const struct twins twins = make_twins(with_amsgrad(), mixed, LENGTH(mixed));
    OK(optim_prepare(twins.of[1]));
    cudaGraphExec_t graph = capture_step(twins.of[1]);
    replay(graph, 2);
    release_graph(graph, twins.of[1]);
    for (int step = 0; step < 2; step++)
        OK(optim_step(twins.of[0]));
    end_as_equals(twins, 2);
}

Test(staging, a_bad_row_skips_the_staged_tensors_too) {
    const struct twins twins = make_twins(with_amsgrad(), mixed + 3, 2);
    for (int i = 0; i < 2; i++) {
        to_device((void *)described(twins.of[i], 1).rows->indices, &(int64_t){100},
                  sizeof(int64_t));
        OK(optim_step(twins.of[i]));
    }
    end_as_equals(twins, 0);
}
