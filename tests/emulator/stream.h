/* Streams that run their work as late as they may: when the host waits for that very stream. */
#ifndef EMULATOR_STREAM_H
#define EMULATOR_STREAM_H

#include <deque>
#include <list>
#include <memory>
#include <thread>
#include <vector>

#include "machine.h"

namespace emulator {
using task = std::function<void()>;

/* A node of a graph that is being captured. */
struct node;
using nodes = std::vector<std::shared_ptr<node>>;
struct node {
    task work;
    nodes after;
    bool is_placed;
};

/* One capture, which other streams join by waiting for its events. */
struct recording {
    CUstream_st *origin;
    nodes all;
};
} // namespace emulator

struct CUstream_st {
    int device;
    bool is_legacy;   /* the NULL stream of its device */
    bool is_blocking; /* ordered with that one */
    bool is_urgent;   /* of the highest priority */
    std::deque<emulator::task> queued;

    cudaStreamCaptureStatus capture;
    cudaStreamCaptureMode capture_mode;
    std::thread::id capturer;
    std::shared_ptr<emulator::recording> captured_by;
    emulator::nodes latest; /* which its next node comes after */
};

namespace emulator {

std::list<CUstream_st> &all_streams();

/* Checks a handle, and replaces NULL with the current device's legacy stream. */
cudaError_t resolve(cudaStream_t *stream);

/* Queues the work, or captures it. */
cudaError_t submit(cudaStream_t stream, task work);

/* Runs the oldest work that is queued. */
void run_next(CUstream_st &stream);

cudaError_t wait_for_stream(cudaStream_t stream);
cudaError_t wait_for_device(int device);

} // namespace emulator

#endif
