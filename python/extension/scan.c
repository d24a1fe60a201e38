/* The loop that runs over every parameter in every step. */
#include "table.h"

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

bool fingerprint_of(Table *self, PyObject *param, PyObject *state, uint64_t *hash,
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

/* -- The scan. */

/* NULL unless the guess is right. */
static PyObject *state_at(struct scan *scan, Py_ssize_t index, PyObject *param) {
    PyObject *key = NULL, *state = NULL;
    if (!PyDict_Next(scan->states, &index, &key, &state) || key != param)
        return NULL;
    scan->cursor = index;
    return state;
}

/* A tensor's hash is slow, and states are mostly in their parameters' order. */
PyObject *find_state(struct scan *scan, PyObject *param) {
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

PyObject *table_bind_gradients(Table *self, PyObject *arguments) {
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

PyObject *table_scan(Table *self, PyObject *arguments) {
    PyObject *groups = NULL, *states = NULL;
    if (!PyArg_ParseTuple(arguments, "O!O", &PyList_Type, &groups, &states))
        return NULL;
    struct scan scan = start_scan(states);
    return end_scan(&scan, !PyErr_Occurred() && scan_groups(self, &scan, groups));
}

PyObject *table_scan_slots(Table *self, PyObject *arguments) {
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

PyObject *table_count_followed_steps(Table *self, PyObject *arguments) {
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

PyObject *table_settings(Table *self, PyObject *groups) {
    if (!PyList_Check(groups))
        return PyErr_Format(PyExc_TypeError, "optimizer.param_groups must be a list, not %R",
                            Py_TYPE(groups));
    return PyLong_FromUnsignedLongLong(hash_settings(groups, self->group_keys));
}

PyObject *table_follow_schedules(Table *self, PyObject *arguments) {
    PyObject *groups = NULL, *plan = NULL;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyList_Type, &groups, optimizer_type, &plan))
        return NULL;
    const bool followed = follow_schedules((Optimizer *)plan, groups, self->scheduled_keys);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(followed);
}

/* The whole of a usual step, since on small models each call from Python counts. */
PyObject *table_step_if_unchanged(Table *self, PyObject *const *arguments, Py_ssize_t count) {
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

PyObject *table_versions(Table *self, PyObject *arguments) {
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
