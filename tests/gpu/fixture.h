/* What the GPU tests share. While a gradient is constant, each step moves a weight by lr. */
#ifndef GPU_FIXTURE_H
#define GPU_FIXTURE_H

#include "support/device_cuda.h"
#include "support/routes.h"

/* Adds each `count` elements of an f32 tensor as a tensor, with state of the optimizer's own. */
void add_views(optim_optimizer *optimizer, const optim_tensor *flat, int64_t count);

/* Destroys the optimizer, and releases the test's buffers. */
void finish(optim_optimizer *optimizer);

/* An f32 gradient for the tensor, with every element `value`. */
void *make_gradient(const optim_tensor *tensor, double value);

enum { FIRST_LOSS_SCALE = 1024 };

/* Clips to a norm of 1, zeroes gradients, and manages a scale that grows after two good steps. */
void clip_and_scale(optim_optimizer *optimizer);

/* Waits, then queues a backlog, so that the host gets ahead of a real GPU. */
void keep_stream_busy(void);

/* On the test stream, in the strictest mode. Ending fails the test if the capture is invalid. */
void begin_capture(void);
cudaGraphExec_t end_capture(void);

cudaGraphExec_t capture_step(optim_optimizer *optimizer);
void replay(cudaGraphExec_t graph, int times);

/* Waits for its replays, destroys it, and tells the optimizer. */
void release_graph(cudaGraphExec_t graph, optim_optimizer *optimizer);

int current_device(void);

#endif
