#include "communicator.h"

#include <algorithm>
#include <list>
#include <unistd.h>

#include "../machine.h"

using namespace emulator;

struct emulated_nccl emulated_nccl;

ncclComm::ncclComm(std::string name, int rank, int size, bool blocks)
    : ranks(std::move(name), rank, size), device(current_device), is_blocking(blocks) {}

namespace emulator {

call_on::call_on(ncclComm_t its_comm, bool may_be_in_progress) : comm(its_comm) {
    if (comm->is_gone)
        fault("an NCCL communicator is used after its end");
    if (comm->callers++ != 0)
        fault("two threads use one NCCL communicator at once");
    if (comm->pending && !may_be_in_progress)
        fault("an NCCL call is made while the last one is in progress");
}

call_on::~call_on() {
    comm->callers--;
}

ncclResult_t complete(ncclComm_t comm, std::function<ncclResult_t()> action) {
    if (comm->is_blocking)
        return action();
    comm->pending = std::move(action);
    comm->polls = 0;
    return ncclInProgress;
}

/* None is freed, so that a stale one is caught. */
static ncclComm_t make(const std::string &name, int rank, int size, bool blocks) {
    static auto *const all = new std::list<ncclComm>;
    return &all->emplace_back(name, rank, size, blocks);
}

static ncclResult_t end(ncclComm_t comm) {
    comm->is_gone = true;
    while (comm->held_by_graphs.use_count() > 1)
        usleep(1000);
    return ncclSuccess;
}

} // namespace emulator

ncclResult_t ncclGetVersion(int *version) {
    *version = NCCL_VERSION_CODE - emulated_nccl.is_old;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
    return result == ncclRemoteError ? "emulated remote error" : "emulated NCCL error";
}

const char *ncclGetLastError(ncclComm_t /* comm */) {
    return "the cable is out";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    static int made;
    *id = {};
    snprintf(id->internal, sizeof id->internal, "/emulated-nccl-%d-%d", (int)getpid(), made++);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config) {
    *comm = make(id.internal, rank, size, !config || config->blocking);
    return complete(*comm, [] { return ncclSuccess; });
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank) {
    return ncclCommInitRankConfig(comm, size, id, rank, nullptr);
}

/* Ranks keep their order. */
ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *part,
                           ncclConfig_t *config) {
    const call_on call(comm);
    const bool blocks = config ? config->blocking : comm->is_blocking;
    *part = nullptr;
    if (key != comm->ranks.rank)
        return ncclInvalidArgument;
    const ncclResult_t result = complete(comm, [=] {
        const std::vector<int> colors = comm->ranks.all_gather(color);
        const std::string name =
            comm->ranks.name + "-" + std::to_string(comm->splits++) + "-" + std::to_string(color);
        if (color != NCCL_SPLIT_NOCOLOR)
            *part = make(name, (int)std::count(colors.begin(), colors.begin() + key, color),
                         (int)std::count(colors.begin(), colors.end(), color), blocks);
        return ncclSuccess;
    });
    return result == ncclInProgress ? ncclSuccess : result; /* as some versions do */
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state) {
    const call_on call(comm, true);
    if (comm->pending && comm->polls++ > 0)
        if (const ncclResult_t result = std::exchange(comm->pending, nullptr)();
            result != ncclSuccess)
            comm->error = result;
    *state = comm->pending ? ncclInProgress : comm->error.load();
    return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
    const call_on call(comm);
    return complete(comm, [] { return ncclSuccess; });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    const call_on call(comm);
    if (comm->error != ncclSuccess)
        fault("an NCCL communicator that has failed is destroyed, and not aborted");
    emulated_nccl.destroys++;
    return end(comm);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    const call_on call(comm, true);
    if (comm->is_blocking)
        fault("only a non-blocking NCCL communicator can be aborted safely");
    emulated_nccl.aborts++;
    comm->ranks.is_aborted = true;
    return end(comm);
}

static ncclResult_t answer(ncclComm_t comm, int value, int *to) {
    const call_on call(comm);
    *to = value;
    return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *size) {
    return answer(comm, comm->ranks.size, size);
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank) {
    return answer(comm, comm->ranks.rank, rank);
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device) {
    return answer(comm, comm->device, device);
}
