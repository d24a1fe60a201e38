/* The class Table: a slot for each parameter that an optimizer's groups list.
 *
 * Before each step it finds the slots whose weights or state are no longer what the library was
 * given, and hands the library the other slots' gradients. It keeps hashes and no tensor, so memory
 * that the user lets go of is freed at once. */
#ifndef TABLE_H
#define TABLE_H

#include "extension.h"

/* A step count in host memory, of a type or on a device that the library does not count in. */
struct followed_step {
    void *address; /* or NULL */
    double value;
    char type; /* 'f', 'd' or 'q', as in Python's array module */
};

enum { MOST_STATE_KEYS = 8, USUAL_TENSORS = 5 };

/* Where a slot's state and tensors were when it was planned. They lie all over the heap, and each
 * leads to the next, so without this a scan would wait for one cache miss after another. These
 * addresses are only prefetched, and may be stale. */
struct trail {
    uintptr_t state, entries, autograd;
    struct {
        uintptr_t object, record, storage, version;
    } tensors[USUAL_TENSORS];
    int count;
};

struct slot {
    const void *param; /* only to compare */
    Py_ssize_t group;
    Optimizer *plan; /* NULL if none has it */
    int64_t id;
    uint64_t fingerprint;    /* of the weights and the state */
    uint64_t grad_signature; /* of a gradient that can be used where it lies, or 0 */
    void *bound_grad;
    struct followed_step step;
    bool has_grad, has_rows;
    Py_ssize_t state_index; /* a guess at its place in optimizer.state */
    struct trail trail;
};

typedef struct {
    PyObject ob_base;
    struct tensor_reader reader;
    PyObject *references; /* a tuple that keeps the reader's objects alive */
    PyObject *params_name, *grad_name, *scheduled_keys, *step_name, *numel_name, *version_name,
        *group_keys;
    Py_hash_t state_keys[MOST_STATE_KEYS];
    PyObject *average_key; /* NULL while no group has had an average */
    struct slot *slots;
    Py_ssize_t count;
} Table;

/* What Python has bound, and so is not known here. */
#define UNKNOWN_GRAD ((void *)UINTPTR_MAX)

struct scan {
    PyObject *states;
    Py_ssize_t cursor;         /* in `states` */
    PyObject *updated;         /* or NULL */
    PyObject *stale, *unbound; /* with NULL, the scan ends at the first such slot */
};

static inline double value_of(const struct followed_step *step) {
    if (step->type == 'q')
        return (double)*(const int64_t *)step->address;
    return step->type == 'd' ? *(const double *)step->address
                             : (double)*(const float *)step->address;
}

static inline struct slot *slot_at(const Table *self, Py_ssize_t number) {
    if (number >= 0 && number < self->count)
        return &self->slots[number];
    PyErr_Format(PyExc_IndexError, "there is no slot %zd", number);
    return NULL;
}

/* The one that an element of a list names. */
static inline struct slot *listed_slot(const Table *self, PyObject *numbers, Py_ssize_t index) {
    const Py_ssize_t number = PyLong_AsSsize_t(PyList_GetItem(numbers, index));
    return PyErr_Occurred() ? NULL : slot_at(self, number);
}

/* These three are for guesses, and never raise. */

static inline PyObject *item_if_any(PyObject *list, Py_ssize_t index) {
    return index >= 0 && index < PyList_Size(list) ? PyList_GetItem(list, index) : NULL;
}

static inline const struct slot *slot_if_any(const Table *self, Py_ssize_t number) {
    return number >= 0 && number < self->count ? &self->slots[number] : NULL;
}

static inline Py_ssize_t number_if_any(PyObject *numbers, Py_ssize_t index) {
    PyObject *number = item_if_any(numbers, index);
    return number && PyLong_CheckExact(number) ? (Py_ssize_t)PyLong_AsUnsignedLongMask(number) : -1;
}

/* As `gradient_in` gives it. */
static inline uint64_t gradient_of(const Table *self, PyObject *param) {
    return gradient_in(&self->reader.record_layout, plain_record(&self->reader, param));
}

static inline PyObject *none_unless_raised(void) {
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* -- table.c */

struct watched {
    Py_ssize_t number, state_index;
    PyObject *plan, *param, *state;
    long long id;
    struct followed_step step;
};

/* NULL if that has raised. */
struct slot *start_watching(Table *self, const struct watched *given);

/* -- prefetch.c. Each is told where a loop is now, and fetches for its later turns. */

struct trail trail_of(const Table *self, PyObject *param, PyObject *state);

/* `params[index]` has the slot of that number, and the next ones follow it. */
void prefetch_in_order(const Table *self, PyObject *params, Py_ssize_t index, Py_ssize_t number);
/* `params` has the parameter of every slot, and the loop is over `numbers`. */
void prefetch_listed(const Table *self, PyObject *params, PyObject *numbers, Py_ssize_t index);
/* Of the weights alone, and of the weights and their state. */
void prefetch_version(const Table *self, Py_ssize_t number);
void prefetch_versions(const Table *self, PyObject *numbers, Py_ssize_t index);

/* -- scan.c */

/* `state` may be NULL, or no dict. */
bool fingerprint_of(Table *self, PyObject *param, PyObject *state, uint64_t *hash);
PyObject *find_state(struct scan *scan, PyObject *param);

/* For a slot with a plan. From now on, a scan binds the gradients that have this one's signature.
 */
bool bind_first_gradient(Table *self, struct slot *slot, PyObject *param, bool is_sparse);

PyObject *table_scan(Table *self, PyObject *arguments);
PyObject *table_scan_slots(Table *self, PyObject *arguments);
PyObject *table_count_followed_steps(Table *self, PyObject *arguments);
PyObject *table_settings(Table *self, PyObject *groups);
PyObject *table_follow_schedules(Table *self, PyObject *arguments);
PyObject *table_step_if_unchanged(Table *self, PyObject *const *arguments, Py_ssize_t count);
PyObject *table_versions(Table *self, PyObject *arguments);

/* -- alike.c */

PyObject *table_add_alike(Table *self, PyObject *arguments);

/* -- aliases.c */

PyObject *table_places(Table *self, PyObject *params);
PyObject *table_perhaps_shared(Table *self, PyObject *params);

/* -- kinds.c */

PyObject *table_kinds(Table *self, PyObject *arguments);

#endif
