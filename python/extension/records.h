/* Telling, without a call into PyTorch, that its answer about a tensor would be an earlier one.
 *
 * Asking how a tensor lies in memory takes longer than updating 512 elements, and a step must know
 * it of five tensors for each parameter. PyTorch answers from two records, the tensor's and its
 * storage's. So an answer is kept under a hash of their bytes, and any other bytes are asked about.
 * They also lead to the gradient, to the count of writes and to that of the storage's users.
 *
 * _internals.py finds where all these are, and without that PyTorch is asked about everything. */
#ifndef RECORDS_H
#define RECORDS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Indices of 64-bit words, as `record_layout` in _internals.py gives them. All 0 if unknown. */
struct record_layout {
    int tensor;                                /* in the Python object */
    int storage, autograd, counter, dims, end; /* in the tensor's record */
    int data, bytes;                           /* in the storage's */
    int grad;                                  /* in autograd's */
    int version;                               /* in the counter's, in 32-bit words */
    /* A record's first word tells its class. */
    unsigned long long tensor_class, storage_class, autograd_class;
    unsigned long long no_tensor; /* the record that stands for None */
    unsigned long long one_user;  /* the second word of a storage that only one tensor has */
};

struct records {
    uintptr_t data; /* the storage's address */
    uint64_t bytes; /* and its size */
    uint64_t hash;  /* of all that decides the tensor's signature, and its offset from `data` */
};

/* The sizes and strides of a tensor with more lie elsewhere. */
enum { MOST_DIMS = 5 };

static inline uint64_t mixed(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15U;
    return hash ^ hash >> 32;
}

static inline const uint64_t *record_at(uint64_t address, uint64_t class_word) {
    const uint64_t *record = (const uint64_t *)(uintptr_t)address;
    return record && record[0] == class_word ? record : NULL;
}

/* For an object of one of the plain types. */
static inline const uint64_t *record_of(const struct record_layout *at, const void *tensor) {
    return at->tensor ? record_at(((const uint64_t *)tensor)[at->tensor], at->tensor_class) : NULL;
}

/* -- These take NULL for a record that is unknown, and then give 0, NULL or false. */

/* The address of its gradient's record, of whatever class, or `no_tensor`. */
static inline uint64_t gradient_in(const struct record_layout *at, const uint64_t *record) {
    const uint64_t *autograd = record ? record_at(record[at->autograd], at->autograd_class) : NULL;
    return autograd ? autograd[at->grad] : 0;
}

/* A tensor from inference mode has none. */
static inline _Atomic uint32_t *version_in(const struct record_layout *at, const uint64_t *record) {
    _Atomic uint32_t *counter = record ? (_Atomic uint32_t *)(uintptr_t)record[at->counter] : NULL;
    return counter ? counter + at->version : NULL;
}

static inline bool has_storage_alone(const struct record_layout *at, const uint64_t *record) {
    const uint64_t *storage = record ? record_at(record[at->storage], at->storage_class) : NULL;
    return storage && storage[1] == at->one_user;
}

static inline uint64_t hash_of_tensor(const struct record_layout *at, const uint64_t *words) {
    const uint64_t *sizes = words + at->dims + 1, *strides = sizes + MOST_DIMS;
    uint64_t hash = words[at->dims];
    /* Pointers to what only this tensor has. A rare one, such as to an error, is usually NULL. */
    for (int i = at->autograd + 1; i <= at->counter; i++)
        hash = 2 * hash + (words[i] != 0);
    hash = mixed(0, hash);
    for (uint64_t dim = 0; dim < words[at->dims]; dim++)
        hash = mixed(mixed(hash, sizes[dim]), strides[dim]);
    for (const uint64_t *word = strides + MOST_DIMS; word < words + at->end; word++)
        hash = mixed(hash, *word);
    return hash;
}

/* The words after the address and the size say who frees it, and whether it is copied on write. */
static inline uint64_t hash_of_storage(const struct record_layout *at, const uint64_t *words) {
    const uint64_t address = words[at->data], alignment = address ? address % 16 : 16;
    const uint64_t hash = mixed(alignment << 56, words[at->data + 1]);
    return mixed(mixed(hash, words[at->bytes]), words[at->bytes + 1]);
}

/* False unless both are of the usual kind. */
static inline bool read_records(const struct record_layout *at, const uint64_t *record,
                                struct records *found) {
    const uint64_t *storage = record ? record_at(record[at->storage], at->storage_class) : NULL;
    if (!storage || record[at->dims] > MOST_DIMS)
        return false;
    *found = (struct records){storage[at->data], storage[at->bytes],
                              mixed(hash_of_tensor(at, record), hash_of_storage(at, storage)) | 1};
    return true;
}

/* -- The answers, in a table with open addressing. */

struct answer {
    uint64_t hash, signature;
    uintptr_t offset;
};

struct answers {
    struct answer *kept;
    size_t capacity, count;
};

/* If there is none, it gives one whose hash is 0. */
static inline struct answer *answer_for(const struct answers *answers, uint64_t hash) {
    for (size_t i = hash >> 32;; i++) {
        struct answer *answer = &answers->kept[i & (answers->capacity - 1)];
        if (answer->hash == hash || answer->hash == 0)
            return answer;
    }
}

#endif
