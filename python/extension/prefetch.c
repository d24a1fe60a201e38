/* Fetching what a loop over the slots will read. No result depends on anything here. */
#include "table.h"

enum { NEAR = 2, MIDDLE = 4, FAR = 6, VERY_FAR = 12 }; /* slots ahead */
enum { OBJECT_WORDS = 4, RECORD_WORDS = 22, FIRST_WORDS = 8, ENTRIES_WORDS = 12 };
enum { ENTRIES = 4 }; /* the word of a dict that points at them, in CPython */

static void extend_trail(const Table *self, struct trail *trail, PyObject *tensor) {
    const struct record_layout *at = &self->reader.record_layout;
    const uint64_t *record = plain_record(&self->reader, tensor);
    if (record && trail->count < USUAL_TENSORS)
        trail->tensors[trail->count++] =
            (__typeof__(*trail->tensors)){(uintptr_t)tensor, (uintptr_t)record, record[at->storage],
                                          (uintptr_t)version_in(at, record)};
}

struct trail trail_of(const Table *self, PyObject *param, PyObject *state) {
    const uint64_t *record = plain_record(&self->reader, param);
    struct trail trail = {.state = (uintptr_t)state,
                          .entries = PyDict_Check(state) ? ((uintptr_t *)state)[ENTRIES] : 0,
                          .autograd = record ? record[self->reader.record_layout.autograd] : 0};
    extend_trail(self, &trail, param);
    PyObject *value = NULL;
    for (Py_ssize_t position = 0; PyDict_Next(state, &position, NULL, &value);)
        extend_trail(self, &trail, value);
    return trail;
}

/* GCC drops a call of a function that only prefetches. */
#define PREFETCHING static inline __attribute__((always_inline)) void

PREFETCHING prefetch(uint64_t start, uint64_t words) {
    for (uint64_t word = 0; word < words - 1; word += 8)
        __builtin_prefetch((const void *)(uintptr_t)(start + 8 * word));
    __builtin_prefetch((const void *)(uintptr_t)(start + 8 * (words - 1)));
}

PREFETCHING fetch_state(const struct trail *trail) {
    prefetch(trail->state, ENTRIES + 1);
    prefetch(trail->entries, ENTRIES_WORDS);
}

PREFETCHING fetch_tensor(const struct trail *trail, int index) {
    prefetch(trail->tensors[index].object, OBJECT_WORDS);
    prefetch(trail->tensors[index].record, RECORD_WORDS);
    prefetch(trail->tensors[index].storage, FIRST_WORDS);
}

PREFETCHING fetch_version(const struct trail *trail, int index) {
    prefetch(trail->tensors[index].object, OBJECT_WORDS);
    prefetch(trail->tensors[index].record, FIRST_WORDS);
    prefetch(trail->tensors[index].version, 1);
}

/* Gradients are new in each step, so the way to one is followed a link at a time. Each of the three
 * may be NULL. */
PREFETCHING look_ahead(const Table *self, PyObject *near, PyObject *middle,
                       const struct slot *far) {
    if (far) {
        fetch_state(&far->trail);
        prefetch(far->trail.autograd, FIRST_WORDS);
        for (int i = 0; i < far->trail.count; i++)
            fetch_tensor(&far->trail, i);
    }
    if (middle)
        prefetch(gradient_of(self, middle), RECORD_WORDS);
    const uint64_t *grad = near ? (const uint64_t *)(uintptr_t)gradient_of(self, near) : NULL;
    if (grad)
        prefetch(grad[self->reader.record_layout.storage], FIRST_WORDS);
}

void prefetch_in_order(const Table *self, PyObject *params, Py_ssize_t index, Py_ssize_t number) {
    look_ahead(self, item_if_any(params, index + NEAR), item_if_any(params, index + MIDDLE),
               slot_if_any(self, number + FAR));
}

void prefetch_listed(const Table *self, PyObject *params, PyObject *numbers, Py_ssize_t index) {
    look_ahead(self, item_if_any(params, number_if_any(numbers, index + NEAR)),
               item_if_any(params, number_if_any(numbers, index + MIDDLE)),
               slot_if_any(self, number_if_any(numbers, index + FAR)));
}

void prefetch_version(const Table *self, Py_ssize_t number) {
    const struct slot *slot = slot_if_any(self, number + VERY_FAR);
    if (slot)
        fetch_version(&slot->trail, 0);
}

void prefetch_versions(const Table *self, PyObject *numbers, Py_ssize_t index) {
    const struct slot *slot = slot_if_any(self, number_if_any(numbers, index + FAR));
    if (!slot)
        return;
    fetch_state(&slot->trail);
    fetch_tensor(&slot->trail, 0);
    for (int i = 0; i < slot->trail.count; i++)
        fetch_version(&slot->trail, i);
}
