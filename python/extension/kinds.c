/* Which parameters are so alike that one can be planned by the example of another. */
#include "table.h"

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

PyObject *table_kinds(Table *self, PyObject *arguments) {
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
