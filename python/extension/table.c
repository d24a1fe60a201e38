/* The class Table: a slot for each parameter that an optimizer's groups list.
 *
 * Before each step it finds the slots whose weights or state are no longer what the library was
 * given, and hands the library the other slots' gradients. It keeps hashes and no tensor, so memory
 * that the user lets go of is freed at once. */
#include "extension.h"

/* A step count in host memory, of a type or on a device that the library does not count in. */
struct followed_step {
    void *address; /* or NULL */
    double value;
    char type; /* 'f', 'd' or 'q', as in Python's array module */
};

enum { MOST_STATE_KEYS = 8, USUAL_TENSORS = 5, SLOTS_AHEAD = 3 };

/* Where a scan last read a slot's state and tensors. They lie all over the heap, and each leads to
 * the next, so without this it would wait for one cache miss after another. */
struct trail {
    const void *state;
    struct {
        const void *object, *records[2];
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
    PyObject *params_name, *grad_name, *scheduled_keys, *step_name, *version_name, *group_keys;
    Py_hash_t state_keys[MOST_STATE_KEYS];
    PyObject *average_key; /* NULL while no group has had an average */
    struct slot *slots;
    Py_ssize_t count;
} Table;

/* What Python has bound, and so is not known here. */
#define UNKNOWN_GRAD ((void *)UINTPTR_MAX)

static double value_of(const struct followed_step *step) {
    if (step->type == 'q')
        return (double)*(const int64_t *)step->address;
    return step->type == 'd' ? *(const double *)step->address
                             : (double)*(const float *)step->address;
}

static void count_step(struct followed_step *step) {
    if (step->type == 'q')
        ++*(int64_t *)step->address;
    else if (step->type == 'd')
        ++*(double *)step->address;
    else
        ++*(float *)step->address;
    step->value = value_of(step);
}

static bool is_state_key(const Table *self, Py_hash_t hash) {
    for (int i = 0; i < MOST_STATE_KEYS; i++)
        if (self->state_keys[i] == hash)
            return true;
    return false;
}

/* GCC drops a call of a function that only prefetches. */
#define PREFETCHING static inline __attribute__((always_inline)) void

PREFETCHING prefetch_lines(const void *start, int count) {
    for (int line = 0; line < count; line++)
        __builtin_prefetch((const void *)((uintptr_t)start + (uintptr_t)line * 64));
}

PREFETCHING prefetch(const struct trail *trail) {
    prefetch_lines(trail->state, 1);
    for (int i = 0; i < trail->count; i++) {
        prefetch_lines(trail->tensors[i].object, 1);
        prefetch_lines(trail->tensors[i].records[0], 4);
        prefetch_lines(trail->tensors[i].records[1], 2);
    }
}

static bool mix_tensor(Table *self, PyObject *tensor, uint64_t *hash, struct trail *trail) {
    struct placement found;
    if (!read_tensor(&self->reader, tensor, &found))
        return false;
    if (trail && trail->count < USUAL_TENSORS)
        trail->tensors[trail->count++] =
            (__typeof__(*trail->tensors)){tensor, {found.records[0], found.records[1]}};
    *hash = mixed(*hash + found.signature, (uintptr_t)found.address);
    return true;
}

static void mix_version(const Table *self, PyObject *tensor, uint64_t *hash) {
    PyObject *version = PyObject_GetAttr(tensor, self->version_name);
    if (version)
        *hash = mixed(*hash, PyLong_AsUnsignedLongLongMask(version));
    else
        PyErr_Clear(); /* one from inference mode has none */
    Py_XDECREF(version);
}

/* `state` may be NULL, or no dict. `trail` may be NULL. */
static bool fingerprint_of(Table *self, PyObject *param, PyObject *state, uint64_t *hash,
                           struct trail *trail) {
    PyObject *key = NULL, *value = NULL;
    *hash = 0;
    for (Py_ssize_t position = 0; state && PyDict_Next(state, &position, &key, &value);) {
        const Py_hash_t key_hash = PyObject_Hash(key);
        if (!is_state_key(self, key_hash))
            continue;
        *hash += (uint64_t)key_hash + (uintptr_t)value;
        if (!mix_tensor(self, value, hash, trail))
            return false;
        /* Zeros in the middle of an average start in time only if the library is given it anew. */
        if (self->average_key && key_hash == PyObject_Hash(self->average_key))
            mix_version(self, value, hash);
    }
    return mix_tensor(self, param, hash, trail);
}

static struct slot *slot_at(const Table *self, Py_ssize_t number) {
    if (number >= 0 && number < self->count)
        return &self->slots[number];
    PyErr_Format(PyExc_IndexError, "there is no slot %zd", number);
    return NULL;
}

/* The one that an element of a list names. */
static struct slot *listed_slot(const Table *self, PyObject *numbers, Py_ssize_t index) {
    const Py_ssize_t number = PyLong_AsSsize_t(PyList_GetItem(numbers, index));
    return PyErr_Occurred() ? NULL : slot_at(self, number);
}

/* -- The scan. */

struct scan {
    PyObject *states;
    Py_ssize_t cursor; /* in `states` */
    PyObject *updated;
    PyObject *stale, *unbound; /* with NULL, the scan ends at the first such slot */
};

/* NULL unless the guess is right. */
static PyObject *state_at(struct scan *scan, Py_ssize_t index, PyObject *param) {
    PyObject *key = NULL, *state = NULL;
    if (!PyDict_Next(scan->states, &index, &key, &state) || key != param)
        return NULL;
    scan->cursor = index;
    return state;
}

/* A tensor's hash is slow, and states are mostly in their parameters' order. */
static PyObject *find_state(struct scan *scan, PyObject *param) {
    PyObject *state = state_at(scan, scan->cursor, param);
    return state ? state : PyDict_GetItem(scan->states, param);
}

static bool append_number(PyObject *list, Py_ssize_t number) {
    PyObject *item = list ? PyLong_FromSsize_t(number) : NULL;
    const bool appended = item && PyList_Append(list, item) == 0;
    Py_XDECREF(item);
    return appended;
}

/* A gradient of either kind, or none. */
struct gradient {
    uint64_t signature;
    void *dense;
    optim_rows rows; /* if its size is set */
};

static bool read_gradient(Table *self, const struct slot *slot, PyObject *grad,
                          struct gradient *found) {
    struct placement dense;
    if (slot->has_rows)
        return read_rows(&self->reader, grad, &found->signature, &found->rows);
    if (!read_tensor(&self->reader, grad, &dense))
        return false;
    found->signature = dense.signature;
    found->dense = dense.address;
    return true;
}

static bool set_gradient(struct slot *slot, const struct gradient *grad) {
    const struct api *api = &slot->plan->api;
    optim_status status = OPTIM_OK;
    if (grad->rows.size)
        status = api->optim_set_rows(slot->plan->handle, slot->id, &grad->rows);
    else if (grad->dense != slot->bound_grad)
        status = api->optim_set_grad(slot->plan->handle, slot->id, grad->dense);
    slot->bound_grad = status == OPTIM_OK && !grad->rows.size ? grad->dense : UNKNOWN_GRAD;
    return succeeded(api, status);
}

static bool bind_gradient(Table *self, struct scan *scan, struct slot *slot, PyObject *grad) {
    struct gradient found = {0};
    if (slot->has_grad && slot->grad_signature && !read_gradient(self, slot, grad, &found))
        return false;
    if (!slot->has_grad || (found.signature && found.signature == slot->grad_signature))
        return set_gradient(slot, &found);
    slot->bound_grad = UNKNOWN_GRAD;
    return append_number(scan->unbound, slot - self->slots);
}

/* An average moves in every step, so it needs a plan even without a gradient. */
static bool has_average(Table *self, struct scan *scan, PyObject *param) {
    PyObject *state = self->average_key ? find_state(scan, param) : NULL;
    return state && PyDict_GetItem(state, self->average_key);
}

static bool scan_with_gradient(Table *self, struct scan *scan, struct slot *slot, PyObject *param,
                               PyObject *grad) {
    uint64_t fingerprint = 0;
    slot->has_grad = grad != Py_None;
    if (slot->has_grad && PyList_Append(scan->updated, param) != 0)
        return false;
    if (!slot->plan)
        return !(slot->has_grad || has_average(self, scan, param)) ||
               append_number(scan->stale, slot - self->slots);
    PyObject *state = state_at(scan, slot->state_index, param);
    if (!fingerprint_of(self, param, state ? state : find_state(scan, param), &fingerprint, NULL))
        return false;
    if (fingerprint != slot->fingerprint ||
        (slot->step.address && value_of(&slot->step) != slot->step.value))
        return append_number(scan->stale, slot - self->slots);
    return bind_gradient(self, scan, slot, grad);
}

static bool scan_slot(Table *self, struct scan *scan, struct slot *slot, PyObject *param) {
    if (self->slots + self->count - slot > SLOTS_AHEAD)
        prefetch(&slot[SLOTS_AHEAD].trail);
    PyObject *grad = PyObject_GetAttr(param, self->grad_name);
    const bool scanned = grad && scan_with_gradient(self, scan, slot, param, grad);
    Py_XDECREF(grad);
    return scanned;
}

static PyObject *params_of(const Table *self, PyObject *group) {
    PyObject *params =
        PyDict_Check(group) ? Py_XNewRef(PyDict_GetItemWithError(group, self->params_name)) : NULL;
    if (!params)
        params = PyObject_GetItem(group, self->params_name);
    if (!params || PyList_CheckExact(params))
        return params;
    PyObject *list = PySequence_List(params);
    Py_DECREF(params);
    return list;
}

/* These two are false if the groups are not as laid out, or if the scan has ended or raised. */

static bool scan_group(Table *self, struct scan *scan, PyObject *params, Py_ssize_t group,
                       Py_ssize_t *next) {
    const Py_ssize_t count = PyList_Size(params);
    for (Py_ssize_t i = 0; i < count; i++, ++*next) {
        PyObject *param = PyList_GetItem(params, i);
        if (*next == self->count || self->slots[*next].param != param ||
            self->slots[*next].group != group)
            return false;
        if (!scan_slot(self, scan, &self->slots[*next], param))
            return false;
    }
    return true;
}

static bool scan_groups(Table *self, struct scan *scan, PyObject *groups) {
    if (!PyDict_Check(scan->states))
        return PyErr_Format(PyExc_TypeError, "optimizer.state must be a dict, not %R",
                            Py_TYPE(scan->states));
    Py_ssize_t next = 0;
    for (Py_ssize_t group = 0; group < PyList_Size(groups); group++) {
        PyObject *params = params_of(self, PyList_GetItem(groups, group));
        const bool scanned = params && scan_group(self, scan, params, group, &next);
        Py_XDECREF(params);
        if (!scanned)
            return false;
    }
    return next == self->count;
}

static PyObject *none_unless_raised(void) {
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static bool scan_listed(Table *self, struct scan *scan, PyObject *params, PyObject *numbers) {
    for (Py_ssize_t i = 0; i < PyList_Size(numbers); i++) {
        struct slot *slot = listed_slot(self, numbers, i);
        PyObject *param = slot ? PyList_GetItem(params, slot - self->slots) : NULL;
        if (!param || slot->param != param || !scan_slot(self, scan, slot, param))
            return false;
    }
    return true;
}

static struct scan start_scan(PyObject *states) {
    return (struct scan){states, 0, PyList_New(0), PyList_New(0), PyList_New(0)};
}

static PyObject *end_scan(const struct scan *scan, bool is_complete) {
    PyObject *result = is_complete ? PyTuple_Pack(3, scan->updated, scan->stale, scan->unbound)
                                   : none_unless_raised();
    Py_XDECREF(scan->updated);
    Py_XDECREF(scan->stale);
    Py_XDECREF(scan->unbound);
    return result;
}

static PyObject *scan_all(Table *self, PyObject *arguments) {
    PyObject *groups = NULL, *states = NULL;
    if (!PyArg_ParseTuple(arguments, "O!O", &PyList_Type, &groups, &states))
        return NULL;
    struct scan scan = start_scan(states);
    return end_scan(&scan, !PyErr_Occurred() && scan_groups(self, &scan, groups));
}

static PyObject *scan_slots(Table *self, PyObject *arguments) {
    PyObject *params = NULL, *states = NULL, *numbers = NULL;
    if (!PyArg_ParseTuple(arguments, "O!O!O!", &PyList_Type, &params, &PyDict_Type, &states,
                          &PyList_Type, &numbers))
        return NULL;
    struct scan scan = start_scan(states);
    return end_scan(&scan, !PyErr_Occurred() && scan_listed(self, &scan, params, numbers));
}

static void count_step_of(struct slot *slot, const void *plan) {
    if (slot->plan == plan && slot->has_grad && slot->step.address)
        count_step(&slot->step);
}

static void count_steps_of(Table *self, const void *plan) {
    for (struct slot *slot = self->slots; slot < self->slots + self->count; slot++)
        count_step_of(slot, plan);
}

static PyObject *count_followed_steps(Table *self, PyObject *arguments) {
    PyObject *plan = NULL, *numbers = NULL;
    if (!PyArg_ParseTuple(arguments, "OO", &plan, &numbers))
        return NULL;
    if (numbers == Py_None)
        count_steps_of(self, plan);
    for (Py_ssize_t i = 0; numbers != Py_None && i < PyList_Size(numbers); i++) {
        struct slot *slot = listed_slot(self, numbers, i);
        if (!slot)
            return NULL;
        count_step_of(slot, plan);
    }
    return none_unless_raised();
}

static PyObject *settings(Table *self, PyObject *groups) {
    if (!PyList_Check(groups))
        return PyErr_Format(PyExc_TypeError, "optimizer.param_groups must be a list, not %R",
                            Py_TYPE(groups));
    return PyLong_FromUnsignedLongLong(hash_settings(groups, self->group_keys));
}

static PyObject *follow(Table *self, PyObject *arguments) {
    PyObject *groups = NULL, *plan = NULL;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyList_Type, &groups, optimizer_type, &plan))
        return NULL;
    const bool followed = follow_schedules((Optimizer *)plan, groups, self->scheduled_keys);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(followed);
}

/* The whole of a usual step, since on small models each call from Python counts. */
static PyObject *step_if_unchanged(Table *self, PyObject *const *arguments, Py_ssize_t count) {
    if (count != 4 || Py_TYPE(arguments[2]) != optimizer_type)
        return PyErr_Format(PyExc_TypeError, "it takes groups, states, a plan and a hash");
    PyObject *groups = arguments[0];
    Optimizer *plan = (Optimizer *)arguments[2];
    if (!PyList_Check(groups) ||
        hash_settings(groups, self->group_keys) != PyLong_AsUnsignedLongLongMask(arguments[3]))
        return none_unless_raised();
    struct scan scan = {.states = arguments[1], .updated = PyList_New(0)};
    if (scan.updated && follow_schedules(plan, groups, self->scheduled_keys) &&
        scan_groups(self, &scan, groups) && CALL(&plan->api, optim_step, plan->handle)) {
        count_steps_of(self, plan);
        return scan.updated;
    }
    Py_XDECREF(scan.updated);
    return none_unless_raised();
}

/* -- Changing slots. */

static void release_slots(Table *self, Py_ssize_t first) {
    for (Py_ssize_t i = first; i < self->count; i++)
        Py_CLEAR(self->slots[i].plan);
}

static PyObject *lay_out(Table *self, PyObject *arguments) {
    PyObject *params = NULL, *groups = NULL;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyList_Type, &params, &PyList_Type, &groups))
        return NULL;
    const Py_ssize_t count = PyList_Size(params);
    if (PyList_Size(groups) != count)
        return PyErr_Format(PyExc_ValueError, "each parameter must have a group");
    if (!reserve_answers(&self->reader.answers, USUAL_TENSORS * count))
        return NULL;
    struct slot *slots = PyMem_Calloc((size_t)count + 1, sizeof *slots);
    if (!slots)
        return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++) {
        if (i < self->count)
            slots[i] = self->slots[i];
        slots[i].param = PyList_GetItem(params, i);
        slots[i].group = PyLong_AsSsize_t(PyList_GetItem(groups, i));
    }
    release_slots(self, count);
    PyMem_Free(self->slots);
    self->slots = slots;
    self->count = count;
    return none_unless_raised();
}

static PyObject *watch(Table *self, PyObject *arguments) {
    Py_ssize_t number = 0, state_index = 0;
    PyObject *plan = NULL, *param = NULL, *state = NULL;
    long long id = 0;
    int step_type = 0;
    struct followed_step step = {0};
    if (!PyArg_ParseTuple(arguments, "nO!LOOn|O&C", &number, optimizer_type, &plan, &id, &param,
                          &state, &state_index, to_address, &step.address, &step_type))
        return NULL;
    struct slot *slot = slot_at(self, number);
    struct trail trail = {.state = state};
    if (!slot || !fingerprint_of(self, param, state, &slot->fingerprint, &trail))
        return NULL;
    step.type = (char)step_type;
    step.value = step.address ? value_of(&step) : 0;
    Py_XDECREF((PyObject *)slot->plan);
    slot->plan = (Optimizer *)Py_NewRef(plan);
    slot->id = id;
    slot->step = step;
    slot->state_index = state_index;
    slot->trail = trail;
    slot->grad_signature = 0;
    slot->bound_grad = UNKNOWN_GRAD;
    return Py_NewRef(Py_None);
}

static PyObject *watch_averages(Table *self, PyObject *arguments) {
    PyObject *key = NULL;
    if (!PyArg_ParseTuple(arguments, "U", &key))
        return NULL;
    Py_XDECREF(self->average_key);
    self->average_key = Py_NewRef(key);
    return Py_NewRef(Py_None);
}

static PyObject *forget(Table *self, PyObject *arguments) {
    Py_ssize_t number = 0;
    struct slot *slot = PyArg_ParseTuple(arguments, "n", &number) ? slot_at(self, number) : NULL;
    if (!slot)
        return NULL;
    Py_CLEAR(slot->plan);
    return Py_NewRef(Py_None);
}

static PyObject *bind_gradients(Table *self, PyObject *arguments) {
    PyObject *params = NULL, *numbers = NULL;
    int are_sparse = 0;
    if (!PyArg_ParseTuple(arguments, "O!O!|p", &PyList_Type, &params, &PyList_Type, &numbers,
                          &are_sparse))
        return NULL;
    for (Py_ssize_t i = 0; i < PyList_Size(numbers) && !PyErr_Occurred(); i++) {
        struct slot *slot = listed_slot(self, numbers, i);
        PyObject *param = slot && slot->plan ? PyList_GetItem(params, slot - self->slots) : NULL;
        PyObject *grad = param ? PyObject_GetAttr(param, self->grad_name) : NULL;
        if (!grad)
            continue;
        struct gradient found = {0};
        slot->has_rows = are_sparse;
        const bool is_bound = read_gradient(self, slot, grad, &found) && set_gradient(slot, &found);
        slot->grad_signature = is_bound ? found.signature : 0;
        Py_DECREF(grad);
    }
    return none_unless_raised();
}

/* -- Writes. */

static PyObject *version_of(Table *self, PyObject *param, PyObject *state) {
    struct placement weights;
    if (!read_tensor(&self->reader, param, &weights))
        return NULL;
    uint64_t hash = (uintptr_t)weights.address;
    mix_version(self, param, &hash);
    PyObject *key = NULL, *value = NULL;
    for (Py_ssize_t position = 0; state && PyDict_Next(state, &position, &key, &value);) {
        uint64_t of_buffer = (uintptr_t)value + (uint64_t)PyObject_Hash(key);
        if (!is_state_key(self, PyObject_Hash(key)) ||
            !PyType_IsSubtype(Py_TYPE(value), (PyTypeObject *)self->reader.plain_types[0]))
            continue;
        mix_version(self, value, &of_buffer);
        hash += of_buffer;
    }
    return PyLong_FromUnsignedLongLong(hash);
}

static PyObject *versions(Table *self, PyObject *arguments) {
    PyObject *params = NULL;
    struct scan scan = {0};
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyList_Type, &params, &PyDict_Type, &scan.states))
        return NULL;
    PyObject *found = PyList_New(PyList_Size(params));
    for (Py_ssize_t i = 0; found && i < PyList_Size(params); i++) {
        PyObject *param = PyList_GetItem(params, i);
        PyObject *version = version_of(self, param, find_state(&scan, param));
        if (!version || PyList_SetItem(found, i, version) != 0)
            Py_CLEAR(found);
    }
    return found;
}

/* -- Parameters that are alike. */

static bool is_usual_step(const struct flat_tensor *step) {
    if (!step->host_typecode || step->count != 1)
        return false;
    const double count = value_of(&(struct followed_step){step->address, 0, step->host_typecode});
    return count >= 0 && count < 0x1p62 && count == (double)(int64_t)count;
}

/* 0 if it has none. `state` may be NULL. */
static uint64_t kind_of(const Table *self, PyObject *param, PyObject *grad, PyObject *state) {
    struct flat_tensor weights, other;
    if ((state && !PyDict_CheckExact(state)) || !read_flat_tensor(&self->reader, param, &weights) ||
        !read_flat_tensor(&self->reader, grad, &other) || other.shape != weights.shape)
        return 0;
    const uint64_t magnitude = (uint64_t)__builtin_clzll((uint64_t)weights.count);
    uint64_t kind = mixed(mixed(weights.type, magnitude), other.type);
    PyObject *key = NULL, *value = NULL;
    for (Py_ssize_t position = 0; state && PyDict_Next(state, &position, &key, &value);) {
        const Py_hash_t key_hash = PyObject_Hash(key);
        if (!read_flat_tensor(&self->reader, value, &other) ||
            !(key_hash == PyObject_Hash(self->step_name) ? is_usual_step(&other)
                                                         : other.shape == weights.shape))
            return 0;
        kind = mixed(mixed(kind, (uint64_t)key_hash), other.type);
    }
    return kind | 1;
}

static bool note_kind(const Table *self, struct scan *scan, PyObject *param, PyObject *number,
                      PyObject *found) {
    PyObject *grad = PyObject_GetAttr(param, self->grad_name);
    const uint64_t kind = grad ? kind_of(self, param, grad, find_state(scan, param)) : 0;
    PyObject *boxed = kind ? PyLong_FromUnsignedLongLong(kind) : NULL;
    if (boxed)
        PyDict_SetItem(found, number, boxed);
    Py_XDECREF(boxed);
    Py_XDECREF(grad);
    return !PyErr_Occurred();
}

static PyObject *kinds(Table *self, PyObject *arguments) {
    PyObject *params = NULL, *numbers = NULL;
    struct scan scan = {0};
    if (!PyArg_ParseTuple(arguments, "O!O!O!", &PyList_Type, &params, &PyDict_Type, &scan.states,
                          &PyList_Type, &numbers))
        return NULL;
    PyObject *found = PyDict_New();
    for (Py_ssize_t i = 0; found && i < PyList_Size(numbers); i++) {
        const struct slot *slot = listed_slot(self, numbers, i);
        PyObject *param = slot ? PyList_GetItem(params, slot - self->slots) : NULL;
        if (!param || !note_kind(self, &scan, param, PyList_GetItem(numbers, i), found))
            Py_CLEAR(found);
    }
    return found;
}

/* -- The class. */

static PyObject *new_table(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    struct tensor_reader reader = {0};
    PyObject *capsule = NULL, *keys = NULL, *group_keys = NULL, *version_name = NULL;
    if (!PyArg_ParseTuple(arguments, "OO&OOOOOO!O!U", &capsule, to_record_layout,
                          &reader.record_layout, &reader.plain_types[0], &reader.plain_types[1],
                          &reader.stored_type, &reader.describe, &reader.describe_rows,
                          &PyTuple_Type, &keys, &PyTuple_Type, &group_keys, &version_name))
        return NULL;
    if (PyTuple_Size(keys) > MOST_STATE_KEYS)
        return PyErr_Format(PyExc_ValueError, "there are over %d keys of state", MOST_STATE_KEYS);
    Table *self = (Table *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    for (Py_ssize_t i = 0; i < PyTuple_Size(keys); i++)
        self->state_keys[i] = PyObject_Hash(PyTuple_GetItem(keys, i));
    reader.exchange_api = exchange_api_in(capsule);
    self->references =
        Py_BuildValue("ONNNNNNNN", arguments,
                      reader.is_neg = PyObject_GetAttrString(reader.plain_types[0], "is_neg"),
                      reader.whole_name = PyUnicode_InternFromString("_whole"),
                      reader.steppable_name = PyUnicode_InternFromString("steppable"),
                      reader.factors_name = PyUnicode_InternFromString("factors"),
                      self->params_name = PyUnicode_InternFromString("params"),
                      self->step_name = PyUnicode_InternFromString("step"),
                      self->scheduled_keys = Py_BuildValue("NN", PyUnicode_InternFromString("lr"),
                                                           PyUnicode_InternFromString("betas")),
                      self->grad_name = PyUnicode_InternFromString("grad"));
    self->reader = reader;
    self->group_keys = group_keys;
    self->version_name = version_name;
    if (PyErr_Occurred())
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void deallocate(Table *self) {
    release_slots(self, 0);
    PyMem_Free(self->slots);
    PyMem_Free(self->reader.answers.kept);
    Py_XDECREF(self->references);
    Py_XDECREF(self->average_key);
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    PyObject_Free(self);
    Py_DECREF((PyObject *)type);
}

static PyMethodDef methods[] = {
    {"scan", (PyCFunction)scan_all, METH_VARARGS, NULL},
    {"scan_slots", (PyCFunction)scan_slots, METH_VARARGS, NULL},
    {"settings", (PyCFunction)settings, METH_O, NULL},
    {"follow_schedules", (PyCFunction)follow, METH_VARARGS, NULL},
    {"step_if_unchanged", (PyCFunction)(void (*)(void))step_if_unchanged, METH_FASTCALL, NULL},
    {"count_followed_steps", (PyCFunction)count_followed_steps, METH_VARARGS, NULL},
    {"lay_out", (PyCFunction)lay_out, METH_VARARGS, NULL},
    {"watch", (PyCFunction)watch, METH_VARARGS, NULL},
    {"versions", (PyCFunction)versions, METH_VARARGS, NULL},
    {"kinds", (PyCFunction)kinds, METH_VARARGS, NULL},
    {"watch_averages", (PyCFunction)watch_averages, METH_VARARGS, NULL},
    {"forget", (PyCFunction)forget, METH_VARARGS, NULL},
    {"bind_gradients", (PyCFunction)bind_gradients, METH_VARARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, new_table}, {Py_tp_dealloc, deallocate}, {Py_tp_methods, methods}, {0}};

PyType_Spec table_spec = {.name = "liboptim._C.Table", .basicsize = sizeof(Table), .slots = slots};
