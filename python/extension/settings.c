/* A hash of the groups' settings, so that a step need not read them while they stay the same. */
#include "extension.h"

#include <string.h>

/* False for any other value, such as a tensor, which could change in place. */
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
    const bool is_tuple = PyTuple_CheckExact(value);
    if (!is_tuple && !PyList_CheckExact(value))
        return mix_scalar(value, hash);
    for (Py_ssize_t i = 0; i < Py_SIZE(value); i++)
        if (!mix_scalar(is_tuple ? PyTuple_GetItem(value, i) : PyList_GetItem(value, i), hash))
            return false;
    return true;
}

uint64_t hash_settings(PyObject *groups, PyObject *keys) {
    const Py_ssize_t key_count = PyTuple_Size(keys);
    uint64_t hash = 1;
    for (Py_ssize_t g = 0; g < PyList_Size(groups); g++) {
        PyObject *group = PyList_GetItem(groups, g);
        if (!PyDict_Check(group))
            return 0;
        for (Py_ssize_t k = 0; k < key_count; k++) {
            PyObject *value = PyDict_GetItemWithError(group, PyTuple_GetItem(keys, k));
            hash = mixed(hash, value != NULL);
            if (value && !mix_setting(value, &hash))
                return 0;
        }
    }
    return hash | 1;
}

bool follow_learning_rates(Optimizer *plan, PyObject *groups, PyObject *lr_name) {
    const struct api *api = &plan->api;
    for (int32_t group = 0; group < PyList_Size(groups); group++) {
        PyObject *value = PyDict_GetItemWithError(PyList_GetItem(groups, group), lr_name);
        const double lr = value && PyFloat_Check(value) ? PyFloat_AsDouble(value) : -1;
        optim_config config;
        config.size = sizeof config;
        if (lr < 0 || !succeeded(api, api->optim_get_config(plan->handle, group, &config)) ||
            config.device_lr ||
            (lr != config.lr && !succeeded(api, api->optim_set_lr(plan->handle, group, lr))))
            return false;
    }
    return true;
}
