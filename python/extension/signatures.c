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

bool read_rows(const struct tensor_reader *reader, PyObject *grad, uint64_t *signature,
               optim_rows *rows) {
    unsigned long long hash = 0;
    PyObject *pair = PyObject_CallFunctionObjArgs(reader->describe_rows, grad, NULL);
    const bool parsed = pair && PyArg_ParseTuple(pair, "KO&", &hash, to_rows, rows);
    *signature = hash;
    Py_XDECREF(pair);
    return parsed;
}

/* An older header comes with an older PyTorch, which has no exchange API to call. */
#if HAS_EXCHANGE_API

const void *exchange_api_in(PyObject *capsule) {
    static const char NAME[] = "dlpack_exchange_api";
    const DLPackExchangeAPI *api =
        PyCapsule_IsValid(capsule, NAME) ? PyCapsule_GetPointer(capsule, NAME) : NULL;
    return api && api->header.version.major == DLPACK_MAJOR_VERSION &&
                   api->dltensor_from_py_object_no_sync
               ? api
               : NULL;
}

/* DLPack cannot tell a tensor from its conjugated or negated view. */
static bool view_of(const struct tensor_reader *reader, PyObject *tensor, DLTensor *view) {
    const DLPackExchangeAPI *api = reader->exchange_api;
    PyObject *is_neg = api ? PyObject_CallFunctionObjArgs(reader->is_neg, tensor, NULL) : NULL;
    const bool has_view = is_neg == Py_False &&
                          api->dltensor_from_py_object_no_sync(tensor, view) == 0 &&
                          view->dtype.code != kDLComplex;
    Py_XDECREF(is_neg);
    if (!has_view)
        PyErr_Clear();
    return has_view;
}

static uintptr_t address_of(const DLTensor *view) {
    return (uintptr_t)view->data + view->byte_offset;
}

static bool is_aligned(const DLTensor *view) {
    return address_of(view) && (address_of(view) & (view->dtype.bits / 8U - 1)) == 0;
}

static uint64_t type_of(const DLTensor *view) {
    const DLDataType type = view->dtype;
    return mixed((uint64_t)view->ndim << 32 | (uint64_t)type.lanes << 16 |
                     (uint64_t)type.bits << 8 | type.code,
                 (uint64_t)view->device.device_type << 56 ^ (uint64_t)view->device.device_id << 44);
}

/* A tensor that reaches past its storage, if that is known, gets no signature. */
static bool ask(const struct tensor_reader *reader, PyObject *tensor, const struct records *records,
                struct placement *found) {
    DLTensor view;
    if (!view_of(reader, tensor, &view))
        return read_in_python(reader, tensor, found);
    uint64_t hash = mixed(type_of(&view), is_aligned(&view));
    int64_t reach = 1, count = 1;
    for (int32_t dim = 0; dim < view.ndim; dim++) {
        hash = mixed(mixed(hash, (uint64_t)view.shape[dim]), (uint64_t)view.strides[dim]);
        reach += (view.shape[dim] - 1) * view.strides[dim];
        count *= view.shape[dim];
    }
    const uintptr_t end = address_of(&view) + (uintptr_t)reach * (view.dtype.bits / 8U);
    found->signature = records && count > 0 && end > records->data + records->bytes ? 0 : hash | 1;
    found->address = (void *)address_of(&view);
    return true;
}

static char host_typecode_of(const DLTensor *view) {
    const DLDataType type = view->dtype;
    if (view->device.device_type != kDLCPU)
        return 0;
    if (type.code == kDLFloat && type.bits >= 32)
        return type.bits == 32 ? 'f' : 'd';
    return type.code == kDLInt && type.bits == 64 ? 'q' : 0;
}

bool read_flat_tensor(const struct tensor_reader *reader, PyObject *tensor,
                      struct flat_tensor *found) {
    DLTensor view;
    struct records records;
    if (!is_plain(reader, tensor) || !view_of(reader, tensor, &view) || !is_aligned(&view) ||
        (view.device.device_type != kDLCPU && view.device.device_type != kDLCUDA) ||
        !read_records(&reader->record_layout, plain_record(reader, tensor), &records))
        return false;
    *found = (struct flat_tensor){type_of(&view), 1, 1, (void *)address_of(&view),
                                  host_typecode_of(&view)};
    for (int32_t dim = view.ndim - 1; dim >= 0; found->count *= view.shape[dim--]) {
        if (view.shape[dim] != 1 && view.strides[dim] != found->count)
            return false;
        found->shape = mixed(found->shape, (uint64_t)view.shape[dim]);
    }
    const uintptr_t end = address_of(&view) + (uintptr_t)found->count * (view.dtype.bits / 8U);
    return found->count > 0 && end <= records.data + records.bytes;
}

#else

const void *exchange_api_in(PyObject *Py_UNUSED(capsule)) {
    return NULL;
}

static bool ask(const struct tensor_reader *reader, PyObject *tensor,
                const struct records *Py_UNUSED(records), struct placement *found) {
    return read_in_python(reader, tensor, found);
}

bool read_flat_tensor(const struct tensor_reader *Py_UNUSED(reader), PyObject *Py_UNUSED(tensor),
                      struct flat_tensor *Py_UNUSED(found)) {
    return false;
}

#endif

static bool read_unwrapped(struct tensor_reader *reader, PyObject *tensor,
                           struct placement *found) {
    const struct record_layout *at = &reader->record_layout;
    struct records before, after;
    if (recall(reader, plain_record(reader, tensor), found))
        return true;
    *found = (struct placement){0};
    if (!at->tensor && is_plain(reader, tensor))
        return ask(reader, tensor, NULL, found);
    if (!read_records(at, plain_record(reader, tensor), &before))
        return read_in_python(reader, tensor, found);
    if (!ask(reader, tensor, &before, found))
        return false;
    /* Asking makes the copy of a tensor that is copied on write. */
    if (read_records(at, record_of(at, tensor), &after) && after.hash == before.hash &&
        after.data == before.data && found->address)
        keep_answer(&reader->answers, (struct answer){before.hash, found->signature,
                                                      (uintptr_t)found->address - before.data});
    return true;
}

/* A plan keeps its factors alive, so no others can have their identity. */
static bool read_store(struct tensor_reader *reader, PyObject *store, struct placement *found) {
    PyObject *bytes = PyObject_GetAttr(store, reader->steppable_name);
    PyObject *factors = bytes ? PyObject_GetAttr(store, reader->factors_name) : NULL;
    const bool was_read = factors && read_unwrapped(reader, bytes, found);
    if (was_read && found->signature)
        found->signature = mixed(found->signature, (uintptr_t)factors) | 1;
    Py_XDECREF(bytes);
    Py_XDECREF(factors);
    return was_read;
}

bool read_tensor(struct tensor_reader *reader, PyObject *tensor, struct placement *found) {
    if ((PyObject *)Py_TYPE(tensor) != reader->stored_type)
        return read_unwrapped(reader, tensor, found);
    PyObject *store = PyObject_GetAttr(tensor, reader->whole_name);
    const bool was_read = store && (store == Py_None ? read_unwrapped(reader, store, found)
                                                     : read_store(reader, store, found));
    Py_XDECREF(store);
    return was_read;
}
