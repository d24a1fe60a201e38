/* DLPack has two ways to lend an array. A framework with the exchange API names its stream, and the
 * work joins that. Any other is told our stream in __dlpack__, and makes it wait for the array. */
#include "loans.h"

static PyObject *exchange_apis; /* for each type of array, its capsule or None */
static PyObject *method_name, *no_arguments, *host_keywords;

bool refuse(PyObject *kind, struct label label, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    PyObject *text = PyUnicode_FromFormatV(format, arguments);
    va_end(arguments);
    if (text)
        PyErr_Format(kind, "%s '%s' %U", label.role, label.name, text);
    Py_XDECREF(text);
    return false;
}

/* A lender's own error does not say which array it is about. */
static bool name_in_error(PyObject *array, struct label label) {
    if (!PyErr_ExceptionMatches(PyExc_Exception) || PyErr_ExceptionMatches(PyExc_MemoryError))
        return false;
    PyObject *type = NULL, *value = NULL, *traceback = NULL;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (PyObject_HasAttr(array, method_name))
        refuse(PyExc_ValueError, label, "cannot be shared through DLPack: %S", value);
    else
        refuse(PyExc_TypeError, label, "is of %R, which has no __dlpack__", Py_TYPE(array));
    Py_XDECREF(type);
    Py_XDECREF(value);
    Py_XDECREF(traceback);
    return false;
}

DLDevice device_of(const DLTensor *tensor) {
    const DLDevice device = tensor->device;
    if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost)
        return (DLDevice){kDLCPU, 0};
    return device.device_type == kDLCUDAManaged ? (DLDevice){kDLCUDA, device.device_id} : device;
}

#if HAS_EXCHANGE_API

#define NEWEST_VERSION "{s(ii)}", "max_version", DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION

static const DLPackExchangeAPI *exchange_api_of(PyObject *array) {
    PyObject *type = (PyObject *)Py_TYPE(array), *known = PyDict_GetItem(exchange_apis, type);
    if (known)
        return known == Py_None ? NULL : exchange_api_in(known);
    PyObject *capsule = PyObject_GetAttrString(type, "__dlpack_c_exchange_api__");
    PyErr_Clear();
    const DLPackExchangeAPI *api = exchange_api_in(capsule);
    if (PyDict_SetItem(exchange_apis, type, api ? capsule : Py_None) != 0)
        PyErr_Clear();
    Py_XDECREF(capsule);
    return api;
}

bool follow_stream(PyObject *array, struct workplace *place) {
    const DLPackExchangeAPI *api = exchange_api_of(array);
    return !api || api->current_work_stream(kDLCUDA, place->device.device_id, &place->stream) == 0;
}

static bool take_versioned(const DLManagedTensorVersioned *managed, struct loan *loan) {
    if (managed->version.major != DLPACK_MAJOR_VERSION) {
        PyErr_Format(PyExc_BufferError, "it is of version %u", managed->version.major);
        return false;
    }
    loan->tensor = &managed->dl_tensor;
    loan->is_writable =
        !(managed->flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED));
    return true;
}

/* False with no exception if the array must be asked through __dlpack__. */
static bool take_from_exchange(PyObject *array, const struct workplace *place, struct loan *loan) {
    const DLPackExchangeAPI *api = exchange_api_of(array);
    struct workplace theirs = *place;
    if (!api || (place->device.device_type == kDLCUDA &&
                 (!follow_stream(array, &theirs) || theirs.stream != place->stream)))
        return false;
    DLManagedTensorVersioned *managed = NULL;
    if (api->managed_tensor_from_py_object_no_sync(array, &managed) != 0)
        return false;
    loan->managed = managed;
    return take_versioned(managed, loan);
}

static bool take_newer_capsule(struct loan *loan) {
    const void *managed = PyCapsule_GetPointer(loan->capsule, "dltensor_versioned");
    return managed && take_versioned(managed, loan);
}

void give_back(struct loan *loan) {
    DLManagedTensorVersioned *managed = loan->managed;
    if (managed && managed->deleter)
        managed->deleter(managed);
    Py_XDECREF(loan->capsule);
}

#else /* An older header has only the first kind of capsule, which every framework still makes. */

#define NEWEST_VERSION "{}"
#define take_from_exchange(array, place, loan) false
#define take_newer_capsule(loan) (PyErr_SetString(PyExc_BufferError, "it gave no dltensor"), false)

bool follow_stream(PyObject *Py_UNUSED(array), struct workplace *Py_UNUSED(place)) {
    return true;
}

void give_back(struct loan *loan) {
    Py_XDECREF(loan->capsule);
}

#endif

bool prepare_loans(void) {
    return (exchange_apis = PyDict_New()) && (no_arguments = PyTuple_New(0)) &&
           (method_name = PyUnicode_InternFromString("__dlpack__")) &&
           (host_keywords = Py_BuildValue(NEWEST_VERSION));
}

/* Adds the stream, unless the array is not on a GPU and would refuse one. */
static bool name_stream(PyObject *array, void *stream, PyObject *keywords) {
    PyObject *device = PyObject_CallMethod(array, "__dlpack_device__", NULL), *ordinal = NULL;
    int type = 0;
    const bool parsed = device && PyArg_ParseTuple(device, "iO", &type, &ordinal);
    Py_XDECREF(device);
    if (!parsed || (type != kDLCUDA && type != kDLCUDAManaged))
        return parsed;
    /* DLPack calls CUDA's default stream 1. */
    PyObject *number = stream ? PyLong_FromVoidPtr(stream) : PyLong_FromLong(1);
    const bool named = number && PyDict_SetItemString(keywords, "stream", number) == 0;
    Py_XDECREF(number);
    return named;
}

static PyObject *ask_for_capsule(PyObject *method, PyObject *keywords) {
    PyObject *capsule = PyObject_Call(method, no_arguments, keywords);
    if (capsule || !PyErr_ExceptionMatches(PyExc_TypeError))
        return capsule;
    PyErr_Clear(); /* it is from before max_version */
    PyObject *stream = PyDict_GetItemString(keywords, "stream");
    PyObject *older = stream ? Py_BuildValue("{sO}", "stream", stream) : PyDict_New();
    capsule = older ? PyObject_Call(method, no_arguments, older) : NULL;
    Py_XDECREF(older);
    return capsule;
}

/* The capsule keeps its name, and so frees the tensor when it is given back. */
static bool take_from_capsule(PyObject *array, struct workplace *place, struct loan *loan) {
    const bool on_gpu = place->device.device_type == kDLCUDA;
    PyObject *keywords = on_gpu ? PyDict_Copy(host_keywords) : Py_NewRef(host_keywords);
    PyObject *method = keywords ? PyObject_GetAttr(array, method_name) : NULL;
    if (method && (!on_gpu || name_stream(array, place->stream, keywords)))
        loan->capsule = ask_for_capsule(method, keywords);
    Py_XDECREF(method);
    Py_XDECREF(keywords);
    place->must_wait |= on_gpu;
    if (!loan->capsule)
        return false;
    if (!PyCapsule_IsValid(loan->capsule, "dltensor"))
        return take_newer_capsule(loan);
    loan->tensor = &((DLManagedTensor *)PyCapsule_GetPointer(loan->capsule, "dltensor"))->dl_tensor;
    loan->is_writable = true; /* a lender must not put a read-only array in such a capsule */
    return true;
}

static bool check_device(DLDevice found, DLDevice wanted, struct label label) {
    if (found.device_type != kDLCPU && found.device_type != kDLCUDA)
        return refuse(PyExc_ValueError, label,
                      "is on a device of DLPack's type %d, but liboptim works on the CPU and CUDA",
                      (int)found.device_type);
    if (!wanted.device_type ||
        (found.device_type == wanted.device_type && found.device_id == wanted.device_id))
        return true;
    return refuse(PyExc_ValueError, label, "is on %s:%d, but the optimizer is on %s:%d",
                  found.device_type == kDLCPU ? "cpu" : "cuda", found.device_id,
                  wanted.device_type == kDLCPU ? "cpu" : "cuda", wanted.device_id);
}

bool borrow(PyObject *array, struct label label, struct workplace *place, struct loan *loan) {
    if (!take_from_exchange(array, place, loan) &&
        (PyErr_Occurred() || !take_from_capsule(array, place, loan)))
        return name_in_error(array, label);
    const DLTensor *tensor = loan->tensor;
    if (!check_device(device_of(tensor), place->device, label))
        return false;
    bool is_contiguous = true;
    loan->count = 1;
    for (int32_t dim = tensor->ndim; dim-- > 0; loan->count *= tensor->shape[dim])
        is_contiguous &=
            !tensor->strides || tensor->shape[dim] == 1 || tensor->strides[dim] == loan->count;
    if (loan->count == 0)
        return true;
    if (!is_contiguous)
        return refuse(PyExc_ValueError, label,
                      "has gaps or is transposed, but must be contiguous in C's order");
    if (!tensor->data)
        return refuse(PyExc_ValueError, label, "has no memory of its own");
    loan->address = (char *)tensor->data + tensor->byte_offset;
    return true;
}
