/* Reads thousands of tensors and dicts before each step, for the cache guard to compare.
 *
 * Tensors are read through DLPack's exchange API, so one build serves every PyTorch.
 */
#include "extension.h"

#include <dlpack.h>

/* A growing run of words. After a failure to grow, it takes no more. */
struct words {
    int64_t *values;
    size_t count, capacity;
    bool out_of_memory;
};

enum { SEPARATOR = -1, WORDS_PER_ITEM = 8 };

static struct words words_for(Py_ssize_t items) {
    const size_t capacity = ((size_t)items + 1) * WORDS_PER_ITEM;
    int64_t *values = PyMem_Malloc(capacity * sizeof *values);
    return (struct words){values, .capacity = values ? capacity : 0, .out_of_memory = !values};
}

static bool grow(struct words *words) {
    const size_t capacity = 2 * words->capacity;
    int64_t *values =
        words->out_of_memory ? NULL : PyMem_Realloc(words->values, capacity * sizeof *values);
    if (values)
        *words = (struct words){values, words->count, capacity, false};
    else
        words->out_of_memory = true;
    return values != NULL;
}

static inline void append(struct words *words, int64_t value) {
    if (words->count < words->capacity || grow(words))
        words->values[words->count++] = value;
}

/* Frees the words. */
static PyObject *into_bytes(struct words *words) {
    const Py_ssize_t size = (Py_ssize_t)(words->count * sizeof *words->values);
    PyObject *bytes = words->out_of_memory
                          ? PyErr_NoMemory()
                          : PyBytes_FromStringAndSize((const char *)words->values, size);
    PyMem_Free(words->values);
    return bytes;
}

/* It touches neither keys nor values, which spares the cache. */
static PyObject *scan_dicts(PyObject *Py_UNUSED(module), PyObject *dicts) {
    const Py_ssize_t count = PyList_Size(dicts);
    if (count < 0)
        return NULL;
    struct words identities = words_for(2 * count);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *dict = PyList_GetItem(dicts, i), *key = NULL, *value = NULL;
        for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &key, &value);) {
            append(&identities, (intptr_t)key);
            append(&identities, (intptr_t)value);
        }
        append(&identities, SEPARATOR);
    }
    return into_bytes(&identities);
}

/* An older header comes with an older PyTorch, which has no exchange API to call. */
#if DLPACK_MAJOR_VERSION == 1 && DLPACK_MINOR_VERSION >= 3

static void append_signature(struct words *words, const DLTensor *view) {
    append(words, 2 * (int64_t)view->ndim + (view->data != NULL));
    append(words, view->dtype.code | view->dtype.bits << 8 | (int64_t)view->dtype.lanes << 16);
    append(words, view->device.device_type);
    append(words, view->device.device_id);
    for (int32_t dim = 0; dim < view->ndim; dim++) {
        append(words, view->shape[dim]);
        append(words, view->strides[dim]);
    }
}

static const char CAPSULE_NAME[] = "dlpack_exchange_api";

static PyObject *scan_tensors(PyObject *capsule, PyObject *tensors) {
    const DLPackExchangeAPI *exchange = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
    const Py_ssize_t count = PyList_Size(tensors);
    if (count < 0)
        return NULL;
    PyObject *addresses = PyBytes_FromStringAndSize(NULL, count * (Py_ssize_t)sizeof(uint64_t));
    if (!addresses)
        return NULL;
    uint64_t *address = (uint64_t *)PyBytes_AsString(addresses);
    struct words signatures = words_for(count);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *tensor = PyList_GetItem(tensors, i);
        DLTensor view = {0};
        if (tensor == Py_None) {
            append(&signatures, SEPARATOR);
        } else if (tensor && exchange->dltensor_from_py_object_no_sync(tensor, &view) == 0) {
            append_signature(&signatures, &view);
        } else {
            PyMem_Free(signatures.values);
            Py_DECREF(addresses);
            return NULL;
        }
        address[i] = (uintptr_t)view.data + view.byte_offset;
    }
    return Py_BuildValue("NN", into_bytes(&signatures), addresses);
}

static PyObject *tensor_scanner(PyObject *Py_UNUSED(module), PyObject *capsule) {
    static PyMethodDef scanner = {"scan_tensors", scan_tensors, METH_O, NULL};
    if (!PyCapsule_IsValid(capsule, CAPSULE_NAME))
        return Py_NewRef(Py_None);
    const DLPackExchangeAPI *exchange = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
    if (exchange->header.version.major != DLPACK_MAJOR_VERSION ||
        !exchange->dltensor_from_py_object_no_sync)
        return Py_NewRef(Py_None);
    return PyCFunction_NewEx(&scanner, capsule, NULL);
}

#else

static PyObject *tensor_scanner(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(capsule)) {
    return Py_NewRef(Py_None);
}

#endif

PyMethodDef scan_functions[] = {
    {"scan_dicts", scan_dicts, METH_O, NULL},
    {"tensor_scanner", tensor_scanner, METH_O, NULL},
    {0},
};
