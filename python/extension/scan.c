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

static inline bool mix_tensor(Table *self, PyObject *tensor, uint64_t *hash) {
    struct tensor_reader *reader = &self->reader;
    struct placement found;
    if (!recall(reader, plain_record(reader, tensor), &found) &&
        !read_tensor(reader, tensor, &found))
        return false;
    *hash = mixed(*hash + found.signature, (uintptr_t)found.address);
    return true;
}

static _Atomic uint32_t *version_at(const Table *self, PyObject *tensor) {
    return version_in(&self->reader.record_layout, plain_record(&self->reader, tensor));
}

static void mix_version(const Table *self, PyObject *tensor, uint64_t *hash) {
    const _Atomic uint32_t *known = version_at(self, tensor);
    PyObject *version = known ? NULL : PyObject_GetAttr(tensor, self->version_name);
    if (known || version)
        *hash = mixed(*hash, known ? *known : PyLong_AsUnsignedLongLongMask(version));
    else
        PyErr_Clear(); /* one from inference mode has none */
    Py_XDECREF(version);
}

bool fingerprint_of(Table *self, PyObject *param, PyObject *state, uint64_t *hash) {
    PyObject *key = NULL, *value = NULL;
    *hash = 0;
    for (Py_ssize_t position = 0; state && PyDict_Next(state, &position, &key, &value);) {
        const Py_hash_t key_hash = PyObject_Hash(key);
        if (!is_state_key(self, key_hash))
            continue;
        *hash += (uint64_t)key_hash + (uintptr_t)value;
        if (!mix_tensor(self, value, hash))
            return false;
        /* Zeros in the middle of an average start in time only if the library is given it anew. */
        if (self->average_key && key_hash == PyObject_Hash(self->average_key))
            mix_version(self, value, hash);
    }
    return mix_tensor(self, param, hash);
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

static PyObject *state_of(struct scan *scan, const struct slot *slot, PyObject *param) {
    PyObject *state = slot ? state_at(scan, slot->state_index, param) : NULL;
    return state ? state : find_state(scan, param);
}

static bool append_number(PyObject *list, Py_ssize_t number) {
    PyObject *item = list ? PyLong_FromSsize_t(number) : NULL;
    const bool appended = item && PyList_Append(list, item) == 0;
    Py_XDECREF(item);
    return appended;
}

/* A gradient of either kind, or none. */
struct gradient {
    struct placement place;
    optim_rows rows; /* if its size is set */
};

/* Asking for `param.grad` would make a Python object for each gradient of a backward pass. */
static bool read_gradient(Table *self, const struct slot *slot, PyObject *param,
                          struct gradient *found) {
    struct tensor_reader *reader = &self->reader;
    const uint64_t *record =
        record_at(gradient_of(self, param), reader->record_layout.tensor_class);
    if (!slot->has_rows && recall(reader, record, &found->place))
        return true;
    PyObject *grad = PyObject_GetAttr(param, self->grad_name);
    found->place.address = NULL;
    const bool was_read =
        grad && (slot->has_rows ? read_rows(reader, grad, &found->place.signature, &found->rows)
                                : read_tensor(reader, grad, &found->place));
    Py_XDECREF(grad);
    return was_read;
}

static bool set_gradient(struct slot *slot, const struct gradient *grad) {
    const struct api *api = &slot->plan->api;
    optim_status status = OPTIM_OK;
    if (grad->rows.size)
        status = api->optim_set_rows(slot->plan->handle, slot->id, &grad->rows);
    else if (grad->place.address != slot->bound_grad)
        status = api->optim_set_grad(slot->plan->handle, slot->id, grad->place.address);
    slot->bound_grad = status == OPTIM_OK && !grad->rows.size ? grad->place.address : UNKNOWN_GRAD;
    return succeeded(api, status);
}

static bool bind_gradient(Table *self, struct scan *scan, struct slot *slot, PyObject *param) {
    struct gradient found = {0};
    if (slot->has_grad && slot->grad_signature && !read_gradient(self, slot, param, &found))
        return false;
    if (!slot->has_grad || (found.place.signature && found.place.signature == slot->grad_signature))
        return set_gradient(slot, &found);
    slot->bound_grad = UNKNOWN_GRAD;
    return append_number(scan->unbound, slot - self->slots);
}

static bool note_if_it_has_grad(const Table *self, struct slot *slot, PyObject *param) {
    const uint64_t known = gradient_of(self, param);
    PyObject *grad = known ? NULL : PyObject_GetAttr(param, self->grad_name);
    slot->has_grad = known ? known != self->reader.record_layout.no_tensor : grad != Py_None;
    Py_XDECREF(grad);
    return known || grad;
}

/* An average moves in every step, so it needs a plan even without a gradient. */
static bool has_average(Table *self, struct scan *scan, PyObject *param) {
    PyObject *state = self->average_key ? find_state(scan, param) : NULL;
    return state && PyDict_GetItem(state, self->average_key);
}

static bool scan_slot(Table *self, struct scan *scan, struct slot *slot, PyObject *param) {
    uint64_t fingerprint = 0;
    if (!note_if_it_has_grad(self, slot, param) ||
        (slot->has_grad && scan->updated && PyList_Append(scan->updated, param) != 0))
        return false;
    if (!slot->plan)
        return !(slot->has_grad || has_average(self, scan, param)) ||
               append_number(scan->stale, slot - self->slots);
    if (!fingerprint_of(self, param, state_of(scan, slot, param), &fingerprint))
        return false;
    if (fingerprint != slot->fingerprint ||
        (slot->step.address && value_of(&slot->step) != slot->step.value))
        return append_number(scan->stale, slot - self->slots);
    return bind_gradient(self, scan, slot, param);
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
        prefetch_in_order(self, params, i, *next);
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
        prefetch_listed(self, params, numbers, i);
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

bool bind_first_gradient(Table *self, struct slot *slot, PyObject *param, bool is_sparse) {
    struct gradient found = {0};
    slot->has_rows = is_sparse;
    const bool is_bound = read_gradient(self, slot, param, &found) && set_gradient(slot, &found);
    slot->grad_signature = is_bound ? found.place.signature : 0;
    return is_bound;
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

/* As increment_version does. It gives a list of the parameters whose counts it cannot find. */
static PyObject *count_writes(const Table *self, PyObject *groups) {
    PyObject *others = PyList_New(0);
    const struct slot *slot = self->slots, *end = slot + self->count;
    for (Py_ssize_t group = 0; others && group < PyList_Size(groups); group++) {
        PyObject *params = params_of(self, PyList_GetItem(groups, group));
        for (Py_ssize_t i = 0; params && i < PyList_Size(params) && slot < end; i++, slot++) {
            prefetch_version(self, slot - self->slots);
            PyObject *param = PyList_GetItem(params, i);
            _Atomic uint32_t *version = slot->has_grad ? version_at(self, param) : NULL;
            if (version)
                ++*version;
            else if (slot->has_grad)
                PyList_Append(others, param);
        }
        Py_XDECREF(params);
        if (PyErr_Occurred())
            Py_CLEAR(others);
    }
    return others;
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
    struct scan scan = {.states = arguments[1]};
    if (!(follow_schedules(plan, groups, self->scheduled_keys) &&
          scan_groups(self, &scan, groups) && CALL(&plan->api, optim_step, plan->handle)))
        return none_unless_raised();
    count_steps_of(self, plan);
    return count_writes(self, groups);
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
        const Py_hash_t key_hash = PyObject_Hash(key);
        uint64_t of_buffer = (uintptr_t)value + (uint64_t)key_hash;
        if (!is_state_key(self, key_hash) ||
            !PyObject_TypeCheck(value, (PyTypeObject *)self->reader.plain_types[0]))
            continue;
        mix_version(self, value, &of_buffer);
        hash += of_buffer;
    }
    return PyLong_FromUnsignedLongLong(hash);
}

PyObject *table_versions(Table *self, PyObject *arguments) {
    PyObject *params = NULL, *numbers = NULL;
    struct scan scan = {0};
    if (!PyArg_ParseTuple(arguments, "O!O!O!", &PyList_Type, &params, &PyDict_Type, &scan.states,
                          &PyList_Type, &numbers))
        return NULL;
    PyObject *found = PyList_New(PyList_Size(params));
    for (Py_ssize_t i = 0; found && i < PyList_Size(params); i++) {
        const struct slot *slot = slot_if_any(self, number_if_any(numbers, i));
        prefetch_versions(self, numbers, i);
        PyObject *param = PyList_GetItem(params, i);
        PyObject *version = version_of(self, param, state_of(&scan, slot, param));
        if (!version || PyList_SetItem(found, i, version) != 0)
            Py_CLEAR(found);
    }
    return found;
}
