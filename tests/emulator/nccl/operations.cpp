/* The stand-in's groups, sends and collectives. A group is one piece of work on its stream. */
#include <utility>

#include "../arena.h"
#include "../stream.h"
#include "communicator.h"
#include "cuda_fp16.h"

using namespace emulator;

namespace {

struct operation {
    label about;
    int peer;
    const char *from;
    char *to;
};

struct group {
    ncclComm_t comm;
    cudaStream_t stream;
    std::vector<operation> operations;
};

thread_local int depth;
thread_local group open_group;

size_t bytes_of(const label &about) {
    const bool is_wide = about.type == ncclInt64 || about.type == ncclFloat64;
    const size_t narrow = about.type == ncclInt8 ? 1 : 2;
    return about.count * (is_wide ? 8 : about.type == ncclFloat32 ? 4 : narrow);
}

template <class T, class Combine>
void combine(char *sums, const char *more, size_t count, Combine of) {
    for (size_t i = 0; i < count; i++) {
        T a, b;
        memcpy(&a, sums + i * sizeof a, sizeof a);
        memcpy(&b, more + i * sizeof b, sizeof b);
        a = of(a, b);
        memcpy(sums + i * sizeof a, &a, sizeof a);
    }
}

uint16_t add_bf16(uint16_t a, uint16_t b) {
    const uint32_t wide[] = {(uint32_t)a << 16, (uint32_t)b << 16};
    float values[2];
    uint32_t bits;
    memcpy(values, wide, sizeof values);
    values[0] += values[1];
    memcpy(&bits, values, sizeof bits);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* Integers take the maximum, and the others the sum, rounded to their own type. */
void reduce(char *sums, const char *more, const label &about) {
    if (about.type == ncclInt64)
        combine<int64_t>(sums, more, about.count, [](auto a, auto b) { return std::max(a, b); });
    else if (about.type == ncclFloat64)
        combine<double>(sums, more, about.count, std::plus<>());
    else if (about.type == ncclFloat32)
        combine<float>(sums, more, about.count, std::plus<>());
    else if (about.type == ncclBfloat16)
        combine<uint16_t>(sums, more, about.count, add_bf16);
    else
        combine<__half>(sums, more, about.count, [](__half a, __half b) {
            return __float2half_rn(__half2float(a) + __half2float(b));
        });
}

/* As on a ring, the sum for a reduce-scatter starts after the rank that gets it. */
bool run_collective(wire &ranks, const operation &job) {
    const size_t bytes = bytes_of(job.about), size = (size_t)ranks.size;
    const bool scatters = job.about.kind == call::REDUCE_SCATTER;
    const bool gathers = job.about.kind == call::ALL_GATHER;
    char *from = copy_view(job.from, scatters ? size * bytes : bytes);
    std::vector<char> all(size * bytes);
    std::vector<transfer> transfers;
    for (int peer = 0; peer < ranks.size; peer++) {
        transfers.push_back({peer, true, job.about, from + (size_t)peer * scatters * bytes, bytes});
        transfers.push_back({peer, false, job.about, &all[(size_t)peer * bytes], bytes});
    }
    if (!ranks.run(transfers))
        return false;
    const size_t first = scatters ? (size_t)(ranks.rank + 1) % size : 0;
    for (size_t later = 1; !gathers && later < size; later++)
        reduce(&all[first * bytes], &all[(first + later) % size * bytes], job.about);
    const size_t written = gathers ? size * bytes : bytes;
    memcpy(copy_view(job.to, written), &all[first * bytes], written);
    emulated_nccl.reduce_scatters += scatters;
    return true;
}

void run(const group &calls, int64_t number) {
    wire &ranks = calls.comm->ranks;
    std::vector<transfer> transfers;
    if (calls.comm->is_gone && !ranks.is_aborted)
        fault("an NCCL communicator is destroyed with work still queued");
    if (number == emulated_nccl.broken_group) {
        calls.comm->error = ncclRemoteError;
        ranks.hang();
    }
    for (const operation &job : calls.operations) {
        const size_t bytes = bytes_of(job.about);
        if (job.about.kind == call::POINT_TO_POINT)
            transfers.push_back({job.peer, job.from != nullptr, job.about,
                                 copy_view(job.from ? job.from : job.to, bytes), bytes});
        else
            run_collective(ranks, job);
    }
    /* An abort leaves anything in what was to arrive. */
    if (!ranks.run(transfers))
        for (const transfer &job : transfers)
            memset(job.memory, 0x7b, job.is_send ? 0 : job.bytes);
}

ncclResult_t submit_group(group calls) {
    const std::lock_guard<std::mutex> only_caller(machine_lock);
    const int64_t number = ++emulated_nccl.groups;
    if (number == emulated_nccl.refused_group)
        return ncclSystemError;
    if (resolve(&calls.stream) != cudaSuccess || calls.stream->device != calls.comm->device)
        return ncclInvalidUsage;
    const bool is_captured = calls.stream->capture != cudaStreamCaptureStatusNone;
    for (operation &job : calls.operations)
        job.about.is_captured = is_captured;
    const auto work = [calls, number, held = is_captured ? calls.comm->held_by_graphs : nullptr] {
        run(calls, number);
    };
    return submit(calls.stream, work) == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

void check_pointer(ncclComm_t comm, const void *memory) {
    const std::lock_guard<std::mutex> only_caller(machine_lock);
    const allocation *found = allocation_at(memory);
    if (memory && (!found || found->type != cudaMemoryTypeDevice || found->device != comm->device))
        fault("an NCCL call has a pointer that is not on the communicator's GPU");
}

ncclResult_t add(ncclComm_t comm, cudaStream_t stream, const operation &job) {
    ncclGroupStart();
    {
        const call_on call(comm);
        if (open_group.comm && (open_group.comm != comm || open_group.stream != stream))
            fault("the stand-in for NCCL takes one communicator and one stream in a group");
        if (job.about.count == 0 || job.peer < 0 || job.peer >= comm->ranks.size)
            fault("an NCCL call has no elements, or names no rank");
        check_pointer(comm, job.from);
        check_pointer(comm, job.to);
        open_group.comm = comm;
        open_group.stream = stream;
        open_group.operations.push_back(job);
    }
    return ncclGroupEnd();
}

ncclResult_t add_collective(call kind, const void *from, void *to, size_t count,
                            ncclDataType_t type, ncclComm_t comm, cudaStream_t stream) {
    const operation job = {
        {kind, type, count, false}, 0, static_cast<const char *>(from), static_cast<char *>(to)};
    const size_t bytes = bytes_of(job.about);
    const char *whole = kind == call::ALL_GATHER ? job.to : job.from;
    const char *part = kind == call::ALL_GATHER ? job.from : job.to;
    const size_t parts = kind == call::ALL_REDUCE ? 1 : (size_t)comm->ranks.size;
    const size_t own = kind == call::ALL_REDUCE ? 0 : (size_t)comm->ranks.rank;
    if (part + bytes > whole && part < whole + parts * bytes && part != whole + own * bytes)
        fault("an NCCL call is in place, but not at its rank's part");
    return add(comm, stream, job);
}

} // namespace

ncclResult_t ncclGroupStart() {
    depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
    if (depth == 0)
        return ncclInvalidUsage;
    if (--depth > 0)
        return ncclSuccess;
    if (!open_group.comm)
        fault("an NCCL group is empty, for which some versions leak memory");
    const group calls = std::exchange(open_group, {});
    const call_on call(calls.comm);
    return complete(calls.comm, [calls] { return submit_group(calls); });
}

ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
    return add(comm, stream,
               {{call::POINT_TO_POINT, type, count, false},
                peer,
                static_cast<const char *>(from),
                nullptr});
}

ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
    return add(
        comm, stream,
        {{call::POINT_TO_POINT, type, count, false}, peer, nullptr, static_cast<char *>(to)});
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
    if (operation != (type == ncclInt64 ? ncclMax : ncclSum))
        return ncclInvalidArgument;
    return add_collective(call::ALL_REDUCE, from, to, count, type, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *from, void *to, size_t count, ncclDataType_t type,
                               ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
    if (operation != ncclSum)
        return ncclInvalidArgument;
    return add_collective(call::REDUCE_SCATTER, from, to, count, type, comm, stream);
}

ncclResult_t ncclAllGather(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
    return add_collective(call::ALL_GATHER, from, to, count, type, comm, stream);
}
