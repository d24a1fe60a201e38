#include "wire.h"

#include <chrono>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../machine.h"

namespace emulator {

constexpr int MOST_RANKS = 8;
constexpr size_t CHUNK_BYTES = 1 << 16;

struct mailbox {
    std::atomic<bool> is_full;
    label about;
    char bytes[CHUNK_BYTES];
};

struct shared_memory {
    std::atomic<int> arrivals;
    int values[MOST_RANKS];
    mailbox from_to[MOST_RANKS][MOST_RANKS];
};

/* `is_over` may also restart the clock. */
template <class Test> static void await(Test is_over) {
    using clock = std::chrono::steady_clock;
    const std::chrono::seconds patience(200);
    for (clock::time_point since = clock::now();;) {
        bool has_moved = false;
        if (is_over(&has_moved))
            return;
        if (has_moved)
            since = clock::now();
        else if (clock::now() - since > patience)
            fault("an NCCL call waits for ever");
        else
            usleep(20);
    }
}

wire::wire(std::string its_name, int own_rank, int rank_count)
    : name(std::move(its_name)), rank(own_rank), size(rank_count) {
    const int file = shm_open(name.c_str(), O_CREAT | O_RDWR, 0600);
    if (size > MOST_RANKS || file < 0 || ftruncate(file, sizeof *shared) != 0)
        fault("cannot make an NCCL communicator");
    void *memory = mmap(nullptr, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED)
        fault("cannot map an NCCL communicator");
    close(file);
    shared = static_cast<shared_memory *>(memory);
    barrier();
    shm_unlink(name.c_str());
}

wire::~wire() {
    munmap(shared, sizeof *shared);
}

void wire::barrier() {
    shared->arrivals++;
    barriers++;
    await([&](bool * /* has_moved */) { return shared->arrivals >= barriers * size; });
}

std::vector<int> wire::all_gather(int value) {
    shared->values[rank] = value;
    barrier();
    std::vector<int> all(shared->values, shared->values + size);
    barrier();
    return all;
}

void wire::hang() const {
    await([&](bool * /* has_moved */) { return is_aborted.load(); });
}

static const char *mismatch_of(const label &sent, const label &wanted) {
    if (sent.kind != wanted.kind)
        return "ranks make their NCCL calls in different orders";
    if (sent.count != wanted.count || sent.type != wanted.type)
        return "ranks give one NCCL call different counts or types";
    return sent.is_captured == wanted.is_captured ? nullptr
                                                  : "only some ranks have captured an NCCL call";
}

/* Returns whether it has ended. */
bool wire::advance(const transfer &job, size_t *moved) {
    mailbox &box = job.is_send ? shared->from_to[rank][job.peer] : shared->from_to[job.peer][rank];
    const size_t bytes = std::min(job.bytes - *moved, CHUNK_BYTES);
    if (bytes == 0)
        return !job.is_send || !box.is_full;
    if (box.is_full == job.is_send)
        return false;
    if (job.is_send) {
        box.about = job.about;
        memcpy(box.bytes, job.memory + *moved, bytes);
        emulated_nccl.bytes_sent += (int64_t)bytes;
    } else if (const char *mismatch = mismatch_of(box.about, job.about)) {
        if (!emulated_nccl.hangs_on_mismatch)
            fault(mismatch);
        return false;
    } else {
        memcpy(job.memory + *moved, box.bytes, bytes);
    }
    *moved += bytes;
    box.is_full = job.is_send;
    return false;
}

bool wire::run(const std::vector<transfer> &transfers) {
    std::vector<size_t> moved(transfers.size());
    std::vector<bool> has_ended(transfers.size());
    await([&](bool *has_moved) {
        bool is_busy[MOST_RANKS][2] = {}, all_ended = true;
        for (size_t i = 0; i < transfers.size() && !is_aborted; i++) {
            bool &line_is_busy = is_busy[transfers[i].peer][transfers[i].is_send];
            const size_t before = moved[i];
            if (!has_ended[i] && !line_is_busy)
                has_ended[i] = advance(transfers[i], &moved[i]);
            *has_moved |= moved[i] != before;
            line_is_busy |= !has_ended[i];
            all_ended &= has_ended[i];
        }
        return all_ended || is_aborted;
    });
    return !is_aborted;
}

} // namespace emulator
