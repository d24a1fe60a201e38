/* Reads thousands of tensors and dicts before each step, for the cache guard to compare.
 *
 * Tensors are read through DLPack's exchange API, so one build serves every PyTorch.
 */
#include "extension.h"

#include <dlpack.h>

/* A bytearray that is being filled. `array` is NULL once it has failed to grow, which raises. */
struct words {
    PyObject *array;
    int64_t *values;
    Py_ssize_t count, capacity;
};

enum { WORD_BYTES = sizeof(int64_t), SEPARATOR = -1 };

static bool resize(struct words *words, Py_ssize_t capacity) {
    if (!words->array || PyByteArray_Resize(words->array, capacity * WORD_BYTES) != 0) {
        Py_CLEAR(words->array);
        words->capacity = 0;
        return false;
    }
    words->values = (int64_t *)PyByteArray_AsString(words->array);
    words->capacity = capacity;
    return true;
}

static struct words new_words(Py_ssize_t expected) {
    struct words words = {.array = PyByteArray_FromStringAndSize(NULL, 0)};
    resize(&words, expected);
    return words;
}

static inline void append(struct words *words, int64_t value) {
    if (words->count < words->capacity || resize(words, 2 * words->count + 1))
        words->values[words->count++] = value;
}

static PyObject *finish(struct words *words) {
    resize(words, words->count);
    return words->array;
}

/* It touches neither keys nor values, which spares the cache. */
static PyObject *scan_dicts(PyObject *Py_UNUSED(module), PyObject *dicts) {
    const Py_ssize_t count = PyList_Size(dicts);
    if (count < 0)
        return NULL;
    struct words identities = new_words(12 * count);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *dict = PyList_GetItem(dicts, i), *key = NULL, *value = NULL;
        for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &key, &value);) {
            append(&identities, (intptr_t)key);
            append(&identities, (intptr_t)value);
        }
        append(&identities, SEPARATOR);
    }
    return finish(&identities);
}

/* An older header comes with an older PyTorch, which has no exchange API to call. */
#if DLPACK_MAJOR_VERSION == 1 && DLPACK_MINOR_VERSION >= 3

static void append_signature(struct words *words, const DLTensor *view) {
    const DLDataType type = view->dtype;
    append(words, (int64_t)view->ndim << 33 | (int64_t)(view->data != NULL) << 32 |
                      (int64_t)type.lanes << 16 | type.bits << 8 | type.code);
    append(words, (int64_t)view->device.device_type << 32 | (uint32_t)view->device.device_id);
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
    PyObject *addresses = PyBytes_FromStringAndSize(NULL, count * WORD_BYTES);
    if (!addresses)
        return NULL;
    uint64_t *address = (uint64_t *)PyBytes_AsString(addresses);
    struct words signatures = new_words(6 * count);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *tensor = PyList_GetItem(tensors, i);
        DLTensor view = {0};
        if (tensor == Py_None) {
            append(&signatures, SEPARATOR);
        } else if (tensor && exchange->dltensor_from_py_object_no_sync(tensor, &view) == 0) {
            append_signature(&signatures, &view);
        } else {
            Py_XDECREF(signatures.array);
            Py_DECREF(addresses);
            return NULL;
        }
        address[i] = (uintptr_t)view.data + view.byte_offset;
    }
    return Py_BuildValue("NN", finish(&signatures), addresses);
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
