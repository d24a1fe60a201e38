/* A communicator of the stand-in for NCCL. Each rank is a process with an emulator of its own.
 *
 * It does the least that NCCL promises: a rank never learns that another has aborted or died, and a
 * non-blocking call has done nothing until it has been polled. */
#ifndef EMULATOR_NCCL_COMMUNICATOR_H
#define EMULATOR_NCCL_COMMUNICATOR_H

#include <functional>
#include <memory>

#include "wire.h"

struct ncclComm {
    ncclComm(std::string name, int rank, int size, bool blocks);

    emulator::wire ranks;
    const int device;
    const bool is_blocking;
    std::atomic<ncclResult_t> error{ncclSuccess};
    std::function<ncclResult_t()> pending;
    int polls = 0, splits = 0;
    std::atomic<int> callers{0};
    std::atomic<bool> is_gone{false};
    const std::shared_ptr<int> held_by_graphs = std::make_shared<int>();
};

namespace emulator {

/* Every call on a communicator has one of these, which faults if NCCL would not allow the call. */
class call_on {
  public:
    explicit call_on(ncclComm_t its_comm, bool may_be_in_progress = false);
    ~call_on();

  private:
    ncclComm_t comm;
};

/* At once if the communicator blocks, and otherwise when it has been polled. */
ncclResult_t complete(ncclComm_t comm, std::function<ncclResult_t()> action);

} // namespace emulator

#endif
