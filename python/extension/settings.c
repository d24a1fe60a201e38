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

static bool read_float(PyObject *value, double *number) {
    *number = value && PyFloat_Check(value) ? PyFloat_AsDouble(value) : -1;
    return !(*number < 0);
}

static bool read_schedule(PyObject *group, PyObject *keys, optim_config *config) {
    PyObject *betas = PyDict_GetItemWithError(group, PyTuple_GetItem(keys, 1));
    const bool is_tuple = betas && PyTuple_CheckExact(betas);
    if (!(is_tuple || (betas && PyList_CheckExact(betas))) || Py_SIZE(betas) != 2)
        return false;
    PyObject *(*item)(PyObject *, Py_ssize_t) = is_tuple ? PyTuple_GetItem : PyList_GetItem;
    return read_float(PyDict_GetItemWithError(group, PyTuple_GetItem(keys, 0)), &config->lr) &&
           read_float(item(betas, 0), &config->beta1) && read_float(item(betas, 1), &config->beta2);
}

bool follow_schedules(Optimizer *plan, PyObject *groups, PyObject *keys) {
    const struct api *api = &plan->api;
    for (int32_t group = 0; group < PyList_Size(groups); group++) {
        optim_config had;
        had.size = sizeof had;
        if (!succeeded(api, api->optim_get_config(plan->handle, group, &had)) || had.device_lr)
            return false;
        optim_config wanted = had;
        if (!read_schedule(PyList_GetItem(groups, group), keys, &wanted))
            return false;
        if ((wanted.beta1 > OPTIM_SLOW_BETA1) != (had.beta1 > OPTIM_SLOW_BETA1))
            return false; /* m may need another format */
        optim_status status = OPTIM_OK;
        if (wanted.beta1 != had.beta1 || wanted.beta2 != had.beta2)
            status = api->optim_set_config(plan->handle, group, &wanted);
        else if (wanted.lr != had.lr)
            status = api->optim_set_lr(plan->handle, group, wanted.lr);
        if (!succeeded(api, status))
            return false;
    }
    return true;
}
