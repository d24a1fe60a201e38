/* DLPack has two ways to lend an array. A framework with the exchange API names its stream, and the
 * work joins that. Any other is told our stream in __dlpack__, and makes it wait for the array. */
#include "loans.h"

/* What a type of array offers. Each pointer may be NULL. */
struct lender {
    PyTypeObject *type;
    const void *exchange_api;
    PyObject *is_dense;                /* Paddle's method */
    PyObject *is_neg, *storage_offset; /* PyTorch's */
    PyObject *numpy_dlpack;            /* ndarray's method, which a subclass does not get */
};

static PyObject *lenders; /* for each type of array, the address of its lender, which is for good */
static const struct lender *latest_lender;
static PyObject *method_name, *no_arguments, *host_keywords;

static PyObject *attribute_or_null(PyObject *object, const char *name) {
    PyObject *attribute = PyObject_GetAttrString(object, name);
    PyErr_Clear();
    return attribute;
}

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

static bool refuse_sparse(struct label label) {
    return refuse(PyExc_ValueError, label,
                  "is not a dense array; a sparse gradient goes in liboptim.Rows(indices, values)");
}

static bool is_sparse_in_pytorch(PyObject *array) {
    PyObject *is_sparse = attribute_or_null(array, "is_sparse");
    Py_XDECREF(is_sparse);
    return is_sparse == Py_True;
}

/* A lender's own error does not say which array it is about, and may go on with a stack of C++. */
static bool name_in_error(PyObject *array, struct label label) {
    if (!PyErr_ExceptionMatches(PyExc_Exception) || PyErr_ExceptionMatches(PyExc_MemoryError))
        return false;
    PyObject *type = NULL, *value = NULL, *traceback = NULL;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (!PyObject_HasAttr(array, method_name)) {
        refuse(PyExc_TypeError, label, "is of %R, which has no __dlpack__", Py_TYPE(array));
    } else if (is_sparse_in_pytorch(array)) {
        refuse_sparse(label);
    } else {
        PyObject *text = PyObject_Str(value);
        PyObject *parts = text ? PyObject_CallMethod(text, "partition", "s", "\n") : NULL;
        if (parts)
            refuse(PyExc_ValueError, label, "cannot be shared through DLPack: %U",
                   PyTuple_GetItem(parts, 0));
        Py_XDECREF(parts);
        Py_XDECREF(text);
    }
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

bool keep(PyObject *object, struct workplace *place) {
    const bool is_kept = object && (place->kept || (place->kept = PyList_New(0))) &&
                         PyList_Append(place->kept, object) == 0;
    Py_XDECREF(object);
    return is_kept;
}

/* A lender's code may run, so an exception is set aside. */
void give_back(struct workplace *place) {
    PyObject *type = NULL, *value = NULL, *traceback = NULL;
    PyErr_Fetch(&type, &value, &traceback);
    Py_CLEAR(place->kept);
    for (int i = 0; i < LOANS_AT_ONCE; i++)
        Py_CLEAR(place->brief[i]);
    PyErr_Restore(type, value, traceback);
}

#if HAS_EXCHANGE_API

#define NEWEST_VERSION                                                                             \
    "{N(ii)}", PyUnicode_InternFromString("max_version"), DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION

static const DLPackExchangeAPI *exchange_api_of(PyObject *type) {
    PyObject *capsule = attribute_or_null(type, "__dlpack_c_exchange_api__");
    const DLPackExchangeAPI *api =
        exchange_api_in(capsule); /* which lives as long as the process */
    Py_XDECREF(capsule);
    return api;
}

static bool ask_for_stream(const DLPackExchangeAPI *api, struct workplace *place) {
    return !api || api->current_work_stream(kDLCUDA, place->device.device_id, &place->stream) == 0;
}

static bool take_versioned(const DLManagedTensorVersioned *managed, struct loan *loan) {
    if (managed->version.major != DLPACK_MAJOR_VERSION) {
        PyErr_Format(PyExc_BufferError, "it is of version %u", managed->version.major);
        return false;
    }
    loan->tensor = managed->dl_tensor;
    loan->is_writable =
        !(managed->flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED));
    return true;
}

static void delete_managed(PyObject *capsule) {
    DLManagedTensorVersioned *managed = PyCapsule_GetPointer(capsule, NULL);
    if (managed->deleter)
        managed->deleter(managed);
}

/* False with no exception if the array must be asked through __dlpack__. A view costs half of what
 * a managed tensor does, but cannot say that it is read-only, which PyTorch's and Paddle's never
 * are. */
static bool take_from_exchange(PyObject *array, const struct lender *lender,
                               struct workplace *place, struct loan *loan) {
    const DLPackExchangeAPI *api = lender->exchange_api;
    struct workplace theirs = *place;
    if (!api || (place->device.device_type == kDLCUDA &&
                 (!ask_for_stream(api, &theirs) || theirs.stream != place->stream)))
        return false;
    if (lender->is_neg || lender->is_dense) {
        loan->is_writable = true;
        return api->dltensor_from_py_object_no_sync(array, &loan->tensor) == 0;
    }
    DLManagedTensorVersioned *managed = NULL;
    return api->managed_tensor_from_py_object_no_sync(array, &managed) == 0 &&
           keep(PyCapsule_New(managed, NULL, delete_managed), place) &&
           take_versioned(managed, loan);
}

static bool take_newer_capsule(PyObject *capsule, struct loan *loan) {
    const void *managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    return managed && take_versioned(managed, loan);
}

#else /* An older header has only the first kind of capsule, which every framework still makes. */

#define NEWEST_VERSION "{}"
#define exchange_api_of(type) NULL
#define ask_for_stream(api, place) ((void)(place), true)
#define take_from_exchange(array, lender, place, loan) false
#define take_newer_capsule(capsule, loan)                                                          \
    (PyErr_SetString(PyExc_BufferError, "it gave no dltensor"), false)

#endif

bool prepare_loans(void) {
    return (lenders = PyDict_New()) && (no_arguments = PyTuple_New(0)) &&
           (method_name = PyUnicode_InternFromString("__dlpack__")) &&
           (host_keywords = Py_BuildValue(NEWEST_VERSION));
}

static PyObject *method_if_ndarray(PyObject *type) {
    PyObject *numpy = PyDict_GetItemString(PyImport_GetModuleDict(), "numpy");
    PyObject *ndarray = numpy ? attribute_or_null(numpy, "ndarray") : NULL;
    Py_XDECREF(ndarray);
    return type == ndarray ? attribute_or_null(type, "__dlpack__") : NULL;
}

static const struct lender *lender_of(PyObject *array) {
    if (latest_lender && latest_lender->type == Py_TYPE(array))
        return latest_lender;
    PyObject *type = (PyObject *)Py_TYPE(array), *known = PyDict_GetItem(lenders, type);
    if (known)
        return latest_lender = PyLong_AsVoidPtr(known);
    struct lender *lender = PyMem_Malloc(sizeof *lender);
    PyObject *address = lender ? PyLong_FromVoidPtr(lender) : PyErr_NoMemory();
    if (lender)
        *lender = (struct lender){Py_TYPE(array),
                                  exchange_api_of(type),
                                  attribute_or_null(type, "is_dense"),
                                  attribute_or_null(type, "is_neg"),
                                  attribute_or_null(type, "storage_offset"),
                                  method_if_ndarray(type)};
    const bool is_noted = address && PyDict_SetItem(lenders, type, address) == 0;
    Py_XDECREF(address);
    if (is_noted)
        return lender;
    PyMem_Free(lender);
    return NULL;
}

bool follow_stream(PyObject *array, struct workplace *place) {
    const struct lender *lender = lender_of(array);
    return lender && ask_for_stream(lender->exchange_api, place);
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

static PyObject *capsule_with_keywords(PyObject *array, const struct workplace *place) {
    const bool on_gpu = place->device.device_type == kDLCUDA;
    PyObject *capsule = NULL;
    PyObject *keywords = on_gpu ? PyDict_Copy(host_keywords) : Py_NewRef(host_keywords);
    PyObject *method = keywords ? PyObject_GetAttr(array, method_name) : NULL;
    if (method && (!on_gpu || name_stream(array, place->stream, keywords)))
        capsule = ask_for_capsule(method, keywords);
    Py_XDECREF(method);
    Py_XDECREF(keywords);
    return capsule;
}

/* Keywords would double NumPy's time, and only a read-only array needs them. A capsule of NumPy's
 * holds nothing but the array, so it can go while it is still in the cache. */
static PyObject *capsule_from_numpy(PyObject *array, PyObject *method, struct workplace *place) {
    PyObject *capsule = PyObject_CallFunctionObjArgs(method, array, NULL);
    if (!capsule && PyErr_ExceptionMatches(PyExc_BufferError)) {
        PyErr_Clear();
        capsule = capsule_with_keywords(array, place);
    }
    if (!capsule)
        return NULL;
    PyObject **oldest = &place->brief[place->brief_count++ % LOANS_AT_ONCE];
    Py_XDECREF(*oldest);
    return *oldest = capsule;
}

/* The capsule keeps its name, and so frees the tensor when it is given back. */
static bool take_from_capsule(PyObject *array, const struct lender *lender, struct workplace *place,
                              struct loan *loan) {
    PyObject *capsule = lender->numpy_dlpack
                            ? capsule_from_numpy(array, lender->numpy_dlpack, place)
                            : capsule_with_keywords(array, place);
    place->must_wait |= place->device.device_type == kDLCUDA;
    if (!capsule || (!lender->numpy_dlpack && !keep(capsule, place)))
        return false;
    if (!PyCapsule_IsValid(capsule, "dltensor"))
        return take_newer_capsule(capsule, loan);
    loan->tensor = ((DLManagedTensor *)PyCapsule_GetPointer(capsule, "dltensor"))->dl_tensor;
    loan->is_writable = true; /* a lender must not put a read-only array in such a capsule */
    return true;
}

static bool take(PyObject *array, const struct lender *lender, struct workplace *place,
                 struct loan *loan) {
    if (take_from_exchange(array, lender, place, loan))
        return true;
    if (PyErr_Occurred())
        return false;
    /* PyTorch's __dlpack__ refuses a tensor that requires a gradient. */
    PyObject *plain =
        lender->is_neg ? PyObject_CallMethod(array, "detach", NULL) : Py_NewRef(array);
    const bool is_taken = plain && take_from_capsule(plain, lender, place, loan);
    Py_XDECREF(plain);
    return is_taken;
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

static bool answers(PyObject *method, PyObject *array, PyObject *answer) {
    PyObject *given = method ? PyObject_CallFunctionObjArgs(method, array, NULL) : NULL;
    Py_XDECREF(given);
    return given == answer;
}

/* Paddle lends a sparse tensor as if it were dense, and PyTorch a view without its pending sign. */
static bool check_lendable(const struct lender *lender, PyObject *array, struct label label) {
    if (answers(lender->is_dense, array, Py_False))
        return refuse_sparse(label);
    if (!PyErr_Occurred() && answers(lender->is_neg, array, Py_True))
        return refuse(PyExc_ValueError, label,
                      "is a negated view, which DLPack cannot show; give its resolve_neg()");
    return !PyErr_Occurred() || name_in_error(array, label);
}

/* Once PyTorch has freed a storage, a view's address is its offset, which is under a terabyte. */
static bool has_memory(const struct lender *lender, PyObject *array, const struct loan *loan) {
    const uintptr_t address = (uintptr_t)loan->address;
    if (!loan->tensor.data || !lender->storage_offset || (uint64_t)address >> 40)
        return loan->tensor.data != NULL;
    PyObject *offset = PyObject_CallFunctionObjArgs(lender->storage_offset, array, NULL);
    const size_t elements = offset ? PyLong_AsSize_t(offset) : 0;
    Py_XDECREF(offset);
    PyErr_Clear();
    return address != elements * (loan->tensor.dtype.bits / 8);
}

bool borrow(PyObject *array, enum use use, struct label label, struct workplace *place,
            struct loan *loan) {
    const struct lender *lender = lender_of(array);
    loan->address = NULL;
    if (!lender || !check_lendable(lender, array, label))
        return false;
    if (!take(array, lender, place, loan))
        return name_in_error(array, label);
    if (use == TO_WRITE && !loan->is_writable)
        return refuse(PyExc_ValueError, label, "is read-only");
    const DLTensor *tensor = &loan->tensor;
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
    loan->address = tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
    return has_memory(lender, array, loan) ||
           refuse(PyExc_ValueError, label, "has no memory of its own");
}
