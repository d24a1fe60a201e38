/* A hash of the groups' settings, so that a step need not read them while they stay the same. */
#include "extension.h"

#include <string.h>

/* False for a value that could change in place, such as a tensor or a list. */
static bool mix_scalar(PyObject *value, uint64_t *hash) {
    uint64_t word = (uintptr_t)value;
    if (PyFloat_CheckExact(value)) {
        const double real = PyFloat_AsDouble(value);
        memcpy(&word, &real, sizeof word);
    } else if (PyUnicode_CheckExact(value)) {
        word = (uint64_t)PyObject_Hash(value);
    } else if (PyLong_CheckExact(value)) {
        word = PyLong_AsUnsignedLongLongMask(value);
    } else if (value != Py_None && !PyBool_Check(value)) {
        return false;
    }
    *hash = mixed(*hash + (uintptr_t)Py_TYPE(value), word);
    return true;
}

static bool mix_setting(PyObject *value, uint64_t *hash) {
    if (!PyTuple_CheckExact(value))
        return mix_scalar(value, hash);
    for (Py_ssize_t i = 0; i < PyTuple_Size(value); i++)
        if (!mix_scalar(PyTuple_GetItem(value, i), hash))
            return false;
    return true;
}

static PyObject *hash_settings(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                               Py_ssize_t count) {
    if (count != 2 || !PyList_Check(arguments[0]) || !PyTuple_Check(arguments[1]))
        return PyErr_Format(PyExc_TypeError, "param_groups must be a list, and the keys a tuple");
    PyObject *groups = arguments[0], *keys = arguments[1];
    uint64_t hash = 1;
    for (Py_ssize_t g = 0; g < PyList_Size(groups); g++) {
        PyObject *group = PyList_GetItem(groups, g);
        for (Py_ssize_t k = 0, key_count = PyTuple_Size(keys); k < key_count; k++) {
            PyObject *value = PyDict_GetItem(group, PyTuple_GetItem(keys, k));
            hash = mixed(hash, value != NULL);
            if (!PyDict_Check(group) || (value && !mix_setting(value, &hash)))
                return Py_NewRef(Py_None);
        }
    }
    return PyLong_FromUnsignedLongLong(hash);
}

PyMethodDef settings_functions[] = {
    {"hash_settings", (PyCFunction)(void (*)(void))hash_settings, METH_FASTCALL, NULL},
    {0},
};
