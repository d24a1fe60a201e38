/* Which parameters are so alike that one can be planned by the example of another. */
#include "table.h"

/* 0 unless it is a usual count on the host. */
static uint64_t type_of_step(const Table *self, PyObject *tensor) {
    struct flat_tensor step;
    if (!read_flat_tensor(&self->reader, tensor, &step) || !step.host_typecode || step.count != 1)
        return 0;
    const double count = value_of(&(struct followed_step){step.address, 0, step.host_typecode});
    return count >= 0 && count < 0x1p62 && count == (double)(int64_t)count ? step.type : 0;
}

struct weights {
    struct flat_tensor flat;
    struct placement place;
};

/* The tensor's type, or 0 unless it is flat and has the weights' shape. */
static uint64_t type_beside(const Table *self, const struct weights *weights, PyObject *tensor) {
    const struct tensor_reader *reader = &self->reader;
    struct placement known;
    struct flat_tensor flat;
    if (recall(reader, plain_record(reader, tensor), &known) &&
        known.signature == weights->place.signature)
        return weights->flat.type;
    return read_flat_tensor(reader, tensor, &flat) && flat.shape == weights->flat.shape ? flat.type
                                                                                        : 0;
}

/* 0 if it has none, or if that has raised. `state` may be NULL. */
static uint64_t kind_of(Table *self, PyObject *param, PyObject *grad, PyObject *state) {
    struct weights weights;
    if ((state && !PyDict_CheckExact(state)) ||
        !read_flat_tensor(&self->reader, param, &weights.flat) ||
        !read_tensor(&self->reader, param, &weights.place))
        return 0;
    const uint64_t magnitude = (uint64_t)__builtin_clzll((uint64_t)weights.flat.count);
    uint64_t type = type_beside(self, &weights, grad);
    uint64_t kind = mixed(mixed(weights.flat.type, magnitude), type);
    PyObject *key = NULL, *value = NULL;
    for (Py_ssize_t position = 0; type && state && PyDict_Next(state, &position, &key, &value);) {
        const Py_hash_t key_hash = PyObject_Hash(key);
        type = key_hash == PyObject_Hash(self->step_name) ? type_of_step(self, value)
                                                          : type_beside(self, &weights, value);
        kind = mixed(mixed(kind, (uint64_t)key_hash), type);
    }
    return type ? kind | 1 : 0;
}

static bool note_kind(Table *self, struct scan *scan, PyObject *param, PyObject *number,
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

PyObject *table_kinds(Table *self, PyObject *arguments) {
    PyObject *params = NULL, *numbers = NULL;
    struct scan scan = {0};
    if (!PyArg_ParseTuple(arguments, "O!O!O!", &PyList_Type, &params, &PyDict_Type, &scan.states,
                          &PyList_Type, &numbers))
        return NULL;
    PyObject *found = PyDict_New();
    for (Py_ssize_t i = 0; found && i < PyList_Size(numbers); i++) {
        prefetch_listed(self, params, numbers, i);
        const struct slot *slot = listed_slot(self, numbers, i);
        PyObject *param = slot ? PyList_GetItem(params, slot - self->slots) : NULL;
        if (!param || !note_kind(self, &scan, param, PyList_GetItem(numbers, i), found))
            Py_CLEAR(found);
    }
    return found;
}
