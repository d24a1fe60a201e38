/* A hash that tells whether bytes have changed. */
#include "cpu/entries.h"

#include <stdatomic.h>
#include <string.h>

#include "cpu/threads.h"

/* Pieces are hashed apart and their hashes summed, so the number of threads does not matter. */
enum { PIECE_BYTES = 1 << 16, CHAINS = 8, ROUND_BYTES = CHAINS * sizeof(uint64_t) };

struct job {
    const char *memory;
    int64_t bytes;
    int32_t task_count;
    _Atomic uint64_t sum;
};

/* The rotation brings sign bits down, where the next product spreads them. */
static inline void take_round(uint64_t chains[CHAINS], const char *bytes) {
    UNROLLED
    for (size_t k = 0; k < CHAINS; k++) {
        uint64_t word;
        memcpy(&word, bytes + k * sizeof word, sizeof word);
        word += chains[k];
        chains[k] = (word << 31 | word >> 33) * 0x9e3779b97f4a7c15U;
    }
}

static uint64_t hash_piece(const char *piece, int64_t bytes, uint64_t hash) {
    uint64_t chains[CHAINS] = {0};
    char last[ROUND_BYTES] = {0};
    for (; bytes >= ROUND_BYTES; bytes -= ROUND_BYTES, piece += ROUND_BYTES)
        take_round(chains, piece);
    take_round(chains, memcpy(last, piece, (size_t)bytes));
    for (int k = 0; k < CHAINS; k++)
        hash = mixed(hash, chains[k]);
    return scrambled(hash);
}

static void hash_share(void *argument, int32_t task) {
    struct job *job = argument;
    const int64_t pieces = divide_up(job->bytes, PIECE_BYTES);
    const int64_t end = share_start(pieces, task + 1, job->task_count);
    uint64_t sum = 0;
    for (int64_t piece = share_start(pieces, task, job->task_count); piece < end; piece++)
        sum += hash_piece(job->memory + piece * PIECE_BYTES,
                          lesser(job->bytes - piece * PIECE_BYTES, PIECE_BYTES), (uint64_t)piece);
    job->sum += sum;
}

uint64_t cpu_fingerprint(const struct device *device, const void *memory, size_t bytes) {
    const int64_t words = (int64_t)(bytes / sizeof(uint64_t));
    struct job job = {memory, (int64_t)bytes, tasks_for(device, words), bytes};
    if (bytes > 0)
        run_tasks(device, job.task_count, hash_share, &job);
    return job.sum;
}
