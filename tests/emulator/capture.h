/* Joining a capture, and the calls that one forbids. Each of those fails by invalidating it. */
#ifndef EMULATOR_CAPTURE_H
#define EMULATOR_CAPTURE_H

#include "stream.h"

namespace emulator {

void join_capture(CUstream_st &stream, const std::shared_ptr<recording> &capture);

/* For a call that needs the stream's work to run. */
cudaError_t forbid_capture_of(CUstream_st &stream);

/* For any use of a stream: the legacy one would join the capture of a blocking one. */
cudaError_t forbid_implicit_capture(const CUstream_st &stream);

/* For a call that allocates or waits, which the capture modes forbid on other streams too. */
cudaError_t forbid_unsafe_call();

} // namespace emulator

#endif
