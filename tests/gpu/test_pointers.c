/* Which memory each context accepts. */
#include "gpu/fixture.h"

static optim_tensor make_host_tensor(void) {
    optim_tensor tensor = {OPTIM_TENSOR_INIT, .count = 4, .step = make_scratch(sizeof(int64_t))};
    for (enum part part = P; part < PARTS; part++)
        set_part(&tensor, part, make_scratch(4 * sizeof(float)));
    return tensor;
}

/* Puts each buffer of `foreign` in turn into `native`. */
static void expect_each_refused(optim_context *context, optim_tensor native, optim_tensor foreign,
                                const char *words, bool takes_state) {
    optim_config config = base_config();
    optim_optimizer *plan = NULL;
    config.amsgrad = true;
    OK(optim_plan_create(context, &config, 1, &native, 1, &plan));
    for (enum part part = P; part <= PARTS; part++) {
        optim_tensor mixed = native;
        if (takes_state && part > G)
            break;
        if (part < PARTS)
            set_part(&mixed, part, part_of(&foreign, part));
        else
            mixed.step = foreign.step;
        set_scene("part %d", (int)part);
        REFUSED(optim_add(plan, &mixed, NULL), OPTIM_ERROR_INVALID, words);
        REFUSED(optim_adam_dense(context, &config, &mixed), OPTIM_ERROR_INVALID, words);
    }
    const optim_step_options options = {OPTIM_STEP_OPTIONS_INIT, .skip = foreign.grad};
    REFUSED(optim_set_step_options(plan, &options), OPTIM_ERROR_INVALID, words);
    REFUSED(optim_set_grad(plan, 0, foreign.grad), OPTIM_ERROR_INVALID, words);
    REFUSED(optim_set_data(plan, 0, foreign.data), OPTIM_ERROR_INVALID, words);
    OK(optim_destroy(plan));
    optim_context_destroy(context);
    release_buffers();
}

Test(pointers, a_gpu_context_refuses_host_memory_but_for_state_that_it_can_reach) {
    struct cudaDeviceProp properties;
    CUDA_OK(cudaGetDeviceProperties(&properties, 0));
    expect_each_refused(make_context(device_options()), TENSOR(4), make_host_tensor(),
                        "host memory", properties.pageableMemoryAccess);
}

Test(pointers, a_cpu_context_refuses_device_memory) {
    expect_each_refused(make_context((optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT}),
                        make_host_tensor(), TENSOR(4), "GPU", false);
}

TEST(pointers, a_gpu_context_refuses_a_gradient_in_pinned_host_memory) {
    const optim_tensor tensor = TENSOR(4);
    optim_optimizer *plan = test_plan(&tensor, 1);
    void *pinned = NULL;
    CUDA_OK(cudaMallocHost(&pinned, 4 * sizeof(float)));
    REFUSED(optim_set_grad(plan, 0, pinned), OPTIM_ERROR_INVALID, "host memory");
    CUDA_OK(cudaFreeHost(pinned));
}

Test(pointers, both_backends_accept_managed_memory) {
    const optim_context_options on_cpu = {OPTIM_CONTEXT_OPTIONS_INIT};
    const optim_config config = base_config();
    void *memory = NULL;
    struct {
        float p[8], g[8], m[8], v[8];
        int64_t step;
    } *managed = NULL;
    CUDA_OK(cudaMallocManaged(&memory, sizeof *managed, cudaMemAttachGlobal));
    managed = memset(memory, 0, sizeof *managed);
    managed->g[7] = 1;
    const optim_tensor tensor = {
        OPTIM_TENSOR_INIT,     .data = managed->p,    .grad = managed->g,    .count = 8,
        .moment1 = managed->m, .moment2 = managed->v, .step = &managed->step};
    for (int step = 1; step <= 2; step++) {
        optim_context *context = make_context(step == 1 ? device_options() : on_cpu);
        OK(optim_adam_dense(context, &config, &tensor));
        CUDA_OK(cudaStreamSynchronize(test_stream()));
        NEAR(managed->p[7], -0.1 * step, 1e-6);
        EXPECT(managed->step == step);
        optim_context_destroy(context);
    }
    CUDA_OK(cudaFree(memory));
}
