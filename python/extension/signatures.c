/* Tensors are read through DLPack's exchange API, so one build serves every PyTorch. */
#include "extension.h"

#include <dlpack.h>

static bool read_in_python(const struct tensor_reader *reader, PyObject *tensor,
                           struct placement *found) {
    unsigned long long signature = 0;
    PyObject *pair = PyObject_CallFunctionObjArgs(reader->describe, tensor, NULL);
    const bool parsed =
        pair && PyArg_ParseTuple(pair, "KO&", &signature, to_address, &found->address);
    found->signature = signature;
    Py_XDECREF(pair);
    return parsed;
}

/* An older header comes with an older PyTorch, which has no exchange API to call. */
#if DLPACK_MAJOR_VERSION == 1 && DLPACK_MINOR_VERSION >= 3

const void *exchange_api_in(PyObject *capsule) {
    static const char NAME[] = "dlpack_exchange_api";
    const DLPackExchangeAPI *api =
        PyCapsule_IsValid(capsule, NAME) ? PyCapsule_GetPointer(capsule, NAME) : NULL;
    return api && api->header.version.major == DLPACK_MAJOR_VERSION &&
                   api->dltensor_from_py_object_no_sync
               ? api
               : NULL;
}

static uint64_t signature_of(const DLTensor *view, uintptr_t address) {
    const DLDataType type = view->dtype;
    const uint64_t is_aligned = address && (address & (type.bits / 8U - 1)) == 0;
    uint64_t hash =
        mixed((uint64_t)view->ndim << 33 | is_aligned << 32 | (uint64_t)type.lanes << 16 |
                  (uint64_t)type.bits << 8 | type.code,
              (uint64_t)view->device.device_type << 56 ^ (uint64_t)view->device.device_id << 44);
    for (int32_t dim = 0; dim < view->ndim; dim++)
        hash = mixed(mixed(hash, (uint64_t)view->shape[dim]), (uint64_t)view->strides[dim]);
    return hash | 1;
}

/* DLPack cannot tell a complex tensor from its conjugate view. */
static bool read_plain(const struct tensor_reader *reader, PyObject *tensor,
                       struct placement *found) {
    const DLPackExchangeAPI *api = reader->exchange_api;
    DLTensor view;
    if (api->dltensor_from_py_object_no_sync(tensor, &view) != 0)
        PyErr_Clear();
    else if (view.dtype.code != kDLComplex) {
        const uintptr_t address = (uintptr_t)view.data + view.byte_offset;
        *found = (struct placement){signature_of(&view, address), (void *)address};
        return true;
    }
    return read_in_python(reader, tensor, found);
}

#else

const void *exchange_api_in(PyObject *Py_UNUSED(capsule)) {
    return NULL;
}

static bool read_plain(const struct tensor_reader *reader, PyObject *tensor,
                       struct placement *found) {
    return read_in_python(reader, tensor, found);
}

#endif

static bool read_unwrapped(const struct tensor_reader *reader, PyObject *tensor,
                           struct placement *found) {
    const PyObject *type = (PyObject *)Py_TYPE(tensor);
    return reader->exchange_api &&
                   (type == reader->plain_types[0] || type == reader->plain_types[1])
               ? read_plain(reader, tensor, found)
               : read_in_python(reader, tensor, found);
}

/* A plan keeps its factors alive, so no others can have their identity. */
static bool read_store(const struct tensor_reader *reader, PyObject *store,
                       struct placement *found) {
    PyObject *bytes = PyObject_GetAttr(store, reader->steppable_name);
    PyObject *factors = bytes ? PyObject_GetAttr(store, reader->factors_name) : NULL;
    const bool was_read = factors && read_unwrapped(reader, bytes, found);
    if (was_read && found->signature)
        found->signature = mixed(found->signature, (uintptr_t)factors) | 1;
    Py_XDECREF(bytes);
    Py_XDECREF(factors);
    return was_read;
}

bool read_tensor(const struct tensor_reader *reader, PyObject *tensor, struct placement *found) {
    if ((PyObject *)Py_TYPE(tensor) != reader->stored_type)
        return read_unwrapped(reader, tensor, found);
    PyObject *store = PyObject_GetAttr(tensor, reader->whole_name);
    const bool was_read = store && (store == Py_None ? read_in_python(reader, store, found)
                                                     : read_store(reader, store, found));
    Py_XDECREF(store);
    return was_read;
}

/* DLPack does not show that a tensor is a negated view, and asking takes as long as all the rest.
 * So only gradients are asked, which are other tensors in every step. */
bool read_gradient(const struct tensor_reader *reader, PyObject *grad, struct placement *found) {
    PyObject *is_neg = PyObject_CallFunctionObjArgs(reader->is_neg, grad, NULL);
    const bool was_read = is_neg && read_tensor(reader, grad, found);
    if (is_neg == Py_True)
        found->signature = 0;
    Py_XDECREF(is_neg);
    return was_read;
}
