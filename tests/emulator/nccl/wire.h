/* Messages between the processes of a stand-in's communicator, through memory that they share.
 * As in NCCL, they have no tags, and a send ends only when it has been received. */
#ifndef EMULATOR_NCCL_WIRE_H
#define EMULATOR_NCCL_WIRE_H

#include <atomic>
#include <string>
#include <vector>

#include "nccl.h"

namespace emulator {

enum class call : int { POINT_TO_POINT, ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER };

/* What the two ends of a message must agree on. */
struct label {
    call kind;
    ncclDataType_t type;
    size_t count;
    bool is_captured;
};

struct transfer {
    int peer;
    bool is_send;
    label about;
    char *memory;
    size_t bytes;
};

class wire {
  public:
    /* All ranks make it together. */
    wire(std::string its_name, int own_rank, int rank_count);
    ~wire();
    wire(const wire &) = delete;
    wire &operator=(const wire &) = delete;

    std::vector<int> all_gather(int value);

    /* Those with one peer in one direction run in order. It returns false if it is aborted. */
    bool run(const std::vector<transfer> &transfers);

    void hang() const;

    const std::string name;
    const int rank, size;
    std::atomic<bool> is_aborted{false};

  private:
    void barrier();
    bool advance(const transfer &job, size_t *moved);

    struct shared_memory *shared;
    int barriers = 0;
};

} // namespace emulator

#endif
