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

struct slot {
    const void *param; /* only to compare */
    Py_ssize_t group;
    Optimizer *plan; /* NULL if none has it */
    int64_t id;
    uint64_t fingerprint;    /* of the weights and the state */
    uint64_t grad_signature; /* of a gradient that can be used where it lies, or 0 */
    void *bound_grad;
    struct followed_step step;
    bool has_grad;
};

enum { MOST_STATE_KEYS = 8 };

typedef struct {
    PyObject ob_base;
    struct tensor_reader reader;
    PyObject *references; /* a tuple that keeps the reader's objects alive */
    PyObject *params_name, *grad_name, *lr_name, *group_keys;
    Py_hash_t state_keys[MOST_STATE_KEYS];
    PyObject *average_key, *version_name; /* NULL while no group has had an average */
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

static bool mix_tensor(const Table *self, PyObject *tensor, uint64_t *hash) {
    struct placement found;
    if (!read_tensor(&self->reader, tensor, &found))
        return false;
    *hash = mixed(*hash + found.signature, (uintptr_t)found.address);
    return true;
}

/* Zeros in the middle of an average start in time only if the library is given it anew. */
static void mix_version(const Table *self, PyObject *average, uint64_t *hash) {
    PyObject *version = PyObject_GetAttr(average, self->version_name);
    if (version)
        *hash = mixed(*hash, PyLong_AsUnsignedLongLongMask(version));
    else
        PyErr_Clear(); /* one from inference mode has none */
    Py_XDECREF(version);
}

/* `state` may be NULL, or no dict. */
static bool fingerprint_of(const Table *self, PyObject *param, PyObject *state, uint64_t *hash) {
    PyObject *key = NULL, *value = NULL;
    *hash = 0;
    for (Py_ssize_t position = 0; state && PyDict_Next(state, &position, &key, &value);) {
        const Py_hash_t key_hash = PyObject_Hash(key);
        if (!is_state_key(self, key_hash))
            continue;
        /* A negated view of a buffer differs from it only in being another object. */
        *hash += (uint64_t)key_hash + (uintptr_t)value;
        if (!mix_tensor(self, value, hash))
            return false;
        if (self->average_key && key_hash == PyObject_Hash(self->average_key))
            mix_version(self, value, hash);
    }
    return mix_tensor(self, param, hash);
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

/* A tensor's hash is slow, and states are mostly in their parameters' order. */
static PyObject *find_state(struct scan *scan, PyObject *param) {
    PyObject *key = NULL, *state = NULL;
    Py_ssize_t next = scan->cursor;
    if (!PyDict_Next(scan->states, &next, &key, &state) || key != param)
        return PyDict_GetItem(scan->states, param);
    scan->cursor = next;
    return state;
}

static bool append_number(PyObject *list, Py_ssize_t number) {
    PyObject *item = list ? PyLong_FromSsize_t(number) : NULL;
    const bool appended = item && PyList_Append(list, item) == 0;
    Py_XDECREF(item);
    return appended;
}

static bool bind_gradient(const Table *self, struct scan *scan, struct slot *slot, PyObject *grad) {
    struct placement found = {slot->grad_signature, NULL};
    if (slot->has_grad && slot->grad_signature && !read_gradient(&self->reader, grad, &found))
        return false;
    if (slot->has_grad && (!slot->grad_signature || found.signature != slot->grad_signature)) {
        slot->bound_grad = UNKNOWN_GRAD;
        return append_number(scan->unbound, slot - self->slots);
    }
    const struct api *api = &slot->plan->api;
    if (found.address != slot->bound_grad &&
        !succeeded(api, api->optim_set_grad(slot->plan->handle, slot->id, found.address)))
        return false;
    slot->bound_grad = found.address;
    return true;
}

/* An average moves in every step, so it needs a plan even without a gradient. */
static bool has_average(const Table *self, struct scan *scan, PyObject *param) {
    PyObject *state = self->average_key ? find_state(scan, param) : NULL;
    return state && PyDict_GetItem(state, self->average_key);
}

static bool scan_with_gradient(const Table *self, struct scan *scan, struct slot *slot,
                               PyObject *param, PyObject *grad) {
    uint64_t fingerprint = 0;
    slot->has_grad = grad != Py_None;
    if (slot->has_grad && PyList_Append(scan->updated, param) != 0)
        return false;
    if (!slot->plan)
        return !(slot->has_grad || has_average(self, scan, param)) ||
               append_number(scan->stale, slot - self->slots);
    if (!fingerprint_of(self, param, find_state(scan, param), &fingerprint))
        return false;
    if (fingerprint != slot->fingerprint ||
        (slot->step.address && value_of(&slot->step) != slot->step.value))
        return append_number(scan->stale, slot - self->slots);
    return bind_gradient(self, scan, slot, grad);
}

static bool scan_slot(const Table *self, struct scan *scan, struct slot *slot, PyObject *param) {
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

static bool scan_group(const Table *self, struct scan *scan, PyObject *params, Py_ssize_t group,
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

static bool scan_groups(const Table *self, struct scan *scan, PyObject *groups) {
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

static bool scan_listed(const Table *self, struct scan *scan, PyObject *params, PyObject *numbers) {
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

static PyObject *follow_rates(Table *self, PyObject *arguments) {
    PyObject *groups = NULL, *plan = NULL;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyList_Type, &groups, optimizer_type, &plan))
        return NULL;
    const bool followed = follow_learning_rates((Optimizer *)plan, groups, self->lr_name);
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
    if (scan.updated && follow_learning_rates(plan, groups, self->lr_name) &&
        scan_groups(self, &scan, groups) &&
        CALL(&plan->api, optim_apply, plan->handle, NULL, OPTIM_ALL_TENSORS, NULL)) {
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
    Py_ssize_t number = 0;
    PyObject *plan = NULL, *param = NULL, *state = NULL;
    long long id = 0;
    int step_type = 0;
    struct followed_step step = {0};
    if (!PyArg_ParseTuple(arguments, "nO!LOO|O&C", &number, optimizer_type, &plan, &id, &param,
                          &state, to_address, &step.address, &step_type))
        return NULL;
    struct slot *slot = slot_at(self, number);
    if (!slot || !fingerprint_of(self, param, state, &slot->fingerprint))
        return NULL;
    step.type = (char)step_type;
    step.value = step.address ? value_of(&step) : 0;
    Py_XDECREF((PyObject *)slot->plan);
    slot->plan = (Optimizer *)Py_NewRef(plan);
    slot->id = id;
    slot->step = step;
    slot->grad_signature = 0;
    slot->bound_grad = UNKNOWN_GRAD;
    return Py_NewRef(Py_None);
}

static PyObject *watch_averages(Table *self, PyObject *arguments) {
    PyObject *key = NULL, *version_name = NULL;
    if (!PyArg_ParseTuple(arguments, "UU", &key, &version_name))
        return NULL;
    Py_XDECREF(self->average_key);
    Py_XDECREF(self->version_name);
    self->average_key = Py_NewRef(key);
    self->version_name = Py_NewRef(version_name);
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

static PyObject *expect_gradient(Table *self, PyObject *arguments) {
    Py_ssize_t number = 0;
    PyObject *grad = NULL;
    struct placement found;
    struct slot *slot =
        PyArg_ParseTuple(arguments, "nO", &number, &grad) ? slot_at(self, number) : NULL;
    if (!slot || !read_tensor(&self->reader, grad, &found))
        return NULL;
    slot->grad_signature = found.signature;
    return Py_NewRef(Py_None);
}

/* -- The class. */

static PyObject *new_table(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    struct tensor_reader reader = {0};
    PyObject *capsule = NULL, *keys = NULL, *group_keys = NULL;
    if (!PyArg_ParseTuple(arguments, "OOOOOO!O!", &capsule, &reader.plain_types[0],
                          &reader.plain_types[1], &reader.stored_type, &reader.describe,
                          &PyTuple_Type, &keys, &PyTuple_Type, &group_keys))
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
        Py_BuildValue("ONNNNNNN", arguments,
                      reader.is_neg = PyObject_GetAttrString(reader.plain_types[0], "is_neg"),
                      reader.whole_name = PyUnicode_InternFromString("_whole"),
                      reader.steppable_name = PyUnicode_InternFromString("steppable"),
                      reader.factors_name = PyUnicode_InternFromString("factors"),
                      self->params_name = PyUnicode_InternFromString("params"),
                      self->lr_name = PyUnicode_InternFromString("lr"),
                      self->grad_name = PyUnicode_InternFromString("grad"));
    self->reader = reader;
    self->group_keys = group_keys;
    if (PyErr_Occurred())
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void deallocate(Table *self) {
    release_slots(self, 0);
    PyMem_Free(self->slots);
    Py_XDECREF(self->references);
    Py_XDECREF(self->average_key);
    Py_XDECREF(self->version_name);
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    PyObject_Free(self);
    Py_DECREF((PyObject *)type);
}

static PyMethodDef methods[] = {
    {"scan", (PyCFunction)scan_all, METH_VARARGS, NULL},
    {"scan_slots", (PyCFunction)scan_slots, METH_VARARGS, NULL},
    {"settings", (PyCFunction)settings, METH_O, NULL},
    {"follow_learning_rates", (PyCFunction)follow_rates, METH_VARARGS, NULL},
    {"step_if_unchanged", (PyCFunction)(void (*)(void))step_if_unchanged, METH_FASTCALL, NULL},
    {"count_followed_steps", (PyCFunction)count_followed_steps, METH_VARARGS, NULL},
    {"lay_out", (PyCFunction)lay_out, METH_VARARGS, NULL},
    {"watch", (PyCFunction)watch, METH_VARARGS, NULL},
    {"watch_averages", (PyCFunction)watch_averages, METH_VARARGS, NULL},
    {"forget", (PyCFunction)forget, METH_VARARGS, NULL},
    {"expect_gradient", (PyCFunction)expect_gradient, METH_VARARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, new_table}, {Py_tp_dealloc, deallocate}, {Py_tp_methods, methods}, {0}};

PyType_Spec table_spec = {.name = "liboptim._C.Table", .basicsize = sizeof(Table), .slots = slots};
