/* Telling, without a call into PyTorch, that its answer about a tensor would be an earlier one.
 *
 * Asking how a tensor lies in memory takes longer than updating 512 elements, and a step must know
 * it of five tensors for each parameter. PyTorch answers from two records, the tensor's and its
 * storage's. So an answer is kept under a hash of their bytes, and any other bytes are asked about.
 * _internals.py finds where the records are, and without that every tensor is asked about. */
#include "extension.h"

#include <string.h>

/* The sizes and strides of a tensor with more lie elsewhere. */
enum { MOST_DIMS = 5 };

int to_record_layout(PyObject *tuple, struct record_layout *at) {
    return tuple == Py_None ||
           PyArg_ParseTuple(tuple, "iiiiiiKK", &at->tensor, &at->storage, &at->dims, &at->end,
                            &at->data, &at->bytes, &at->tensor_class, &at->storage_class);
}

static uint64_t hash_of_tensor(const struct record_layout *at, const uint64_t *words) {
    const uint64_t *sizes = words + at->dims + 1, *strides = sizes + MOST_DIMS;
    uint64_t hash = words[at->dims];
    /* Pointers to what only this tensor has. A rare one, such as to an error, is usually NULL. */
    for (int i = at->storage + 1; i < at->dims; i++)
        hash = 2 * hash + (words[i] != 0);
    for (uint64_t dim = 0; dim < words[at->dims]; dim++)
        hash = mixed(mixed(hash, sizes[dim]), strides[dim]);
    for (const uint64_t *word = strides + MOST_DIMS; word < words + at->end; word++)
        hash = mixed(hash, *word);
    return hash;
}

/* The words after the address and the size say who frees it, and whether it is copied on write. */
static uint64_t hash_of_storage(const struct record_layout *at, const uint64_t *words) {
    const uint64_t address = words[at->data], alignment = address ? address % 16 : 16;
    const uint64_t hash = mixed(alignment << 56, words[at->data + 1]);
    return mixed(mixed(hash, words[at->bytes]), words[at->bytes + 1]);
}

bool find_records(const struct record_layout *at, PyObject *tensor, struct records *found) {
    const uint64_t *words = at->tensor ? ((const uint64_t *const *)tensor)[at->tensor] : NULL;
    if (!words || words[0] != at->tensor_class || words[at->dims] > MOST_DIMS)
        return false;
    const uint64_t *storage = (const uint64_t *)(uintptr_t)words[at->storage];
    if (!storage || storage[0] != at->storage_class)
        return false;
    *found = (struct records){words, storage, storage[at->data], storage[at->bytes],
                              mixed(hash_of_tensor(at, words), hash_of_storage(at, storage)) | 1};
    return true;
}

/* -- The answers, in a table with open addressing. */

bool reserve_answers(struct answers *answers, Py_ssize_t count) {
    size_t capacity = 16;
    while (capacity < 2 * (size_t)count)
        capacity *= 2;
    if (capacity <= answers->capacity)
        return true;
    struct answer *kept = PyMem_Calloc(capacity, sizeof *kept);
    if (!kept)
        return PyErr_NoMemory();
    PyMem_Free(answers->kept);
    *answers = (struct answers){kept, capacity, 0};
    return true;
}

struct answer *answer_for(const struct answers *answers, uint64_t hash) {
    for (size_t i = hash >> 32;; i++) {
        struct answer *answer = &answers->kept[i & (answers->capacity - 1)];
        if (answer->hash == hash || answer->hash == 0)
            return answer;
    }
}

void keep_answer(struct answers *answers, struct answer answer) {
    if (2 * ++answers->count > answers->capacity) {
        memset(answers->kept, 0, answers->capacity * sizeof answer);
        answers->count = 1;
    }
    *answer_for(answers, answer.hash) = answer;
}
