/* The class Arrays, which runs an optimizer over arrays that speak DLPack.
 *
 * A framework may move or free an array's memory while the array lives, so no address is trusted
 * from one call to the next. Each call borrows the arrays anew, and gives them back at its end. */
#include "loans.h"

#include <string.h>

/* Of a tensor's description, which takes as long to ask for as a small tensor's update. Only `data`
 * changes, and only here. */
struct known {
    char *name; /* NULL until the tensor has been asked for */
    void *data;
    int64_t count, row_width;
    optim_dtype dtype, grad_dtype;
    bool takes_rows;
};

typedef struct {
    PyObject ob_base;
    Optimizer *optimizer;
    DLDevice device;
    void *stream;        /* the context's */
    struct known *known; /* by id */
    Py_ssize_t known_count;
} Arrays;

#define ASK(self, function, ...)                                                                   \
    succeeded(&(self)->optimizer->api,                                                             \
              (self)->optimizer->api.function((self)->optimizer->handle, __VA_ARGS__))

/* -- Checks. */

static const char *const DTYPE_NAMES[] = {[OPTIM_DTYPE_DEFAULT] = "no f64, f32, f16 or bf16",
                                          [OPTIM_F32] = "f32",
                                          [OPTIM_F64] = "f64",
                                          [OPTIM_F16] = "f16",
                                          [OPTIM_BF16] = "bf16"};

static bool has_type(const DLTensor *tensor, DLDataTypeCode code, int bits) {
    return tensor->dtype.code == code && tensor->dtype.bits == bits && tensor->dtype.lanes == 1;
}

static optim_dtype dtype_of(const DLTensor *tensor) {
    return has_type(tensor, kDLFloat, 32)    ? OPTIM_F32
           : has_type(tensor, kDLFloat, 64)  ? OPTIM_F64
           : has_type(tensor, kDLFloat, 16)  ? OPTIM_F16
           : has_type(tensor, kDLBfloat, 16) ? OPTIM_BF16
                                             : OPTIM_DTYPE_DEFAULT;
}

static bool check_dtype(const DLTensor *tensor, optim_dtype wanted, struct label label) {
    return dtype_of(tensor) == wanted ||
           refuse(PyExc_TypeError, label, "holds %s, but must hold %s",
                  DTYPE_NAMES[dtype_of(tensor)], DTYPE_NAMES[wanted]);
}

/* `rows` takes the place of the first extent, unless it is negative. */
static PyObject *shape_of(const DLTensor *tensor, int64_t rows) {
    PyObject *shape = PyTuple_New(tensor->ndim);
    for (int32_t dim = 0; shape && dim < tensor->ndim; dim++) {
        PyObject *extent = PyLong_FromLongLong(dim == 0 && rows >= 0 ? rows : tensor->shape[dim]);
        if (!extent || PyTuple_SetItem(shape, dim, extent) != 0)
            Py_CLEAR(shape);
    }
    return shape;
}

static bool check_shape(const DLTensor *tensor, const DLTensor *weights, int64_t rows,
                        struct label label) {
    bool fits = tensor->ndim == weights->ndim;
    for (int32_t dim = 0; fits && dim < tensor->ndim; dim++)
        fits = tensor->shape[dim] == (dim == 0 && rows >= 0 ? rows : weights->shape[dim]);
    if (fits)
        return true;
    PyObject *found = shape_of(tensor, -1), *wanted = found ? shape_of(weights, rows) : NULL;
    if (wanted)
        refuse(PyExc_ValueError, label, "has the shape %R, but must have %R", found, wanted);
    Py_XDECREF(found);
    Py_XDECREF(wanted);
    return false;
}

/* NumPy's arithmetic on an array without dimensions gives a scalar, which does not speak DLPack. */
static bool borrow_gradient(PyObject *gradient, const DLTensor *weights, struct label label,
                            struct workplace *place, struct loan *loan) {
    const bool is_scalar = weights->ndim == 0 && !PyObject_HasAttrString(gradient, "__dlpack__") &&
                           PyObject_HasAttrString(gradient, "__array__");
    if (!is_scalar)
        return borrow(gradient, TO_READ, label, place, loan);
    PyObject *array = PyObject_CallMethod(gradient, "__array__", NULL);
    return keep(array, place) && borrow(array, TO_READ, label, place, loan);
}

static PyObject *describe(PyObject *Py_UNUSED(nothing), PyObject *arguments) {
    PyObject *array = NULL, *found = NULL;
    struct label label = {"the array", NULL};
    struct workplace place = {0};
    struct loan weights;
    if (PyArg_ParseTuple(arguments, "Os", &array, &label.name) &&
        borrow(array, TO_WRITE, label, &place, &weights)) {
        const DLTensor *tensor = &weights.tensor;
        const DLDevice device = device_of(tensor);
        if (dtype_of(tensor) == OPTIM_DTYPE_DEFAULT)
            refuse(PyExc_TypeError, label, "holds %s", DTYPE_NAMES[OPTIM_DTYPE_DEFAULT]);
        else
            found =
                Py_BuildValue("(si)sNK", device.device_type == kDLCPU ? "cpu" : "cuda",
                              device.device_id, DTYPE_NAMES[dtype_of(tensor)], shape_of(tensor, -1),
                              (unsigned long long)(uintptr_t)weights.address);
    }
    give_back(&place);
    return found;
}

/* -- Pointing the optimizer at the arrays. */

static bool make_room(Arrays *self, Py_ssize_t count) {
    if (count <= self->known_count)
        return true;
    struct known *known = PyMem_Realloc(self->known, (size_t)count * sizeof *known);
    if (!known)
        return PyErr_NoMemory();
    for (self->known = known; self->known_count < count; self->known_count++)
        known[self->known_count].name = NULL;
    return true;
}

static bool learn(Arrays *self, int64_t id, struct known *known) {
    optim_tensor tensor = {OPTIM_TENSOR_INIT};
    if (!ASK(self, optim_get_tensor, id, &tensor))
        return false;
    *known = (struct known){strdup(tensor.name),
                            tensor.data,
                            tensor.count,
                            tensor.row_width,
                            tensor.dtype,
                            tensor.grad_dtype,
                            tensor.sparsity != OPTIM_DENSE};
    return known->name || PyErr_NoMemory();
}

static bool bind_rows(Arrays *self, int64_t id, const struct known *known, PyObject *pair,
                      const DLTensor *weights, struct workplace *place) {
    const struct label of_indices = {"the array of indices for", known->name};
    const struct label of_values = {"the array of rows for", known->name};
    if (!known->takes_rows)
        return refuse(PyExc_ValueError, (struct label){"the gradient of", known->name},
                      "lists rows, which takes an array that has rows, in a group with lazy=True, "
                      "False or 'per_row'");
    struct loan indices, values;
    if (!borrow(PyTuple_GetItem(pair, 0), TO_READ, of_indices, place, &indices) ||
        !borrow(PyTuple_GetItem(pair, 1), TO_READ, of_values, place, &values))
        return false;
    const bool is_narrow = has_type(&indices.tensor, kDLInt, 32);
    if (indices.tensor.ndim != 1 || !(is_narrow || has_type(&indices.tensor, kDLInt, 64)))
        return refuse(PyExc_TypeError, of_indices, "must hold int32 or int64, in one dimension");
    const optim_rows rows = {OPTIM_ROWS_INIT, .indices = indices.address, .values = values.address,
                             .count = indices.count,
                             .index_type = is_narrow ? OPTIM_INDEX_I32 : OPTIM_INDEX_I64};
    return check_dtype(&values.tensor, known->grad_dtype, of_values) &&
           check_shape(&values.tensor, weights, rows.count, of_values) &&
           (values.count == rows.count * known->row_width ||
            refuse(PyExc_ValueError, of_values, "must have rows of %lld elements",
                   (long long)known->row_width)) &&
           ASK(self, optim_set_rows, id, &rows);
}

static bool bind(Arrays *self, int64_t id, PyObject *array, PyObject *gradient,
                 struct workplace *place) {
    struct known *known = &self->known[id];
    if (!known->name && !learn(self, id, known))
        return false;
    struct label label = {"the array", known->name};
    struct loan weights, values;
    if (!borrow(array, TO_WRITE, label, place, &weights) ||
        !check_dtype(&weights.tensor, known->dtype, label))
        return false;
    if (weights.count != known->count)
        return refuse(PyExc_ValueError, label, "has %lld elements, but its state has %lld",
                      (long long)weights.count, (long long)known->count);
    if (weights.address != known->data && !ASK(self, optim_set_data, id, weights.address))
        return false;
    known->data = weights.address;

    if (gradient == Py_None)
        return ASK(self, optim_set_grad, id, NULL);
    if (PyTuple_Check(gradient) && PyTuple_Size(gradient) == 2)
        return bind_rows(self, id, known, gradient, &weights.tensor, place);
    label.role = "the gradient of";
    return borrow_gradient(gradient, &weights.tensor, label, place, &values) &&
           check_dtype(&values.tensor, known->grad_dtype, label) &&
           check_shape(&values.tensor, &weights.tensor, -1, label) &&
           ASK(self, optim_set_grad, id, values.address);
}

/* The report is how the library waits for its stream. */
static bool wait_for_gpu(Arrays *self) {
    Optimizer *optimizer = self->optimizer;
    return CALL(&optimizer->api, optim_get_report, optimizer->handle,
                &(optim_report){OPTIM_REPORT_INIT});
}

static bool choose_stream(Arrays *self, PyObject *arrays, struct workplace *place) {
    PyObject *first = Py_None;
    for (Py_ssize_t i = 0; first == Py_None && i < PyTuple_Size(arrays); i++)
        first = PyTuple_GetItem(arrays, i);
    if (!follow_stream(first, place))
        return false;
    if (place->stream == self->stream)
        return true;
    const struct api *api = &self->optimizer->api;
    optim_context *context = api->optim_get_context(self->optimizer->handle);
    /* The state may still be in use on the old stream. */
    if (!wait_for_gpu(self) || !CALL(api, optim_context_set_stream, context, place->stream))
        return false;
    self->stream = place->stream;
    return true;
}

/* -- The class. */

static PyObject *call(Arrays *self, PyObject *arguments) {
    PyObject *function = NULL, *arrays = NULL, *gradients = NULL;
    if (!PyArg_ParseTuple(arguments, "OO!|O!", &function, &PyTuple_Type, &arrays, &PyTuple_Type,
                          &gradients))
        return NULL;
    const Py_ssize_t count = PyTuple_Size(arrays);
    struct workplace place = {.device = self->device};
    bool bound = make_room(self, count) &&
                 (self->device.device_type == kDLCPU || choose_stream(self, arrays, &place));
    for (Py_ssize_t id = 0; bound && id < count; id++) {
        PyObject *array = PyTuple_GetItem(arrays, id);
        PyObject *gradient = gradients ? PyTuple_GetItem(gradients, id) : Py_None;
        bound = gradient && (array == Py_None || bind(self, id, array, gradient, &place));
    }
    PyObject *result = bound ? PyObject_CallNoArgs(function) : NULL;
    if (result && place.must_wait && !wait_for_gpu(self))
        Py_CLEAR(result);
    give_back(&place);
    return result;
}

static PyObject *new_arrays(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(names)) {
    Optimizer *optimizer = NULL;
    const char *backend = NULL;
    int ordinal = 0;
    if (!PyArg_ParseTuple(arguments, "O!(si)", optimizer_type, &optimizer, &backend, &ordinal))
        return NULL;
    Arrays *self = (Arrays *)PyType_GenericAlloc(type, 0);
    if (self) {
        self->optimizer = (Optimizer *)Py_NewRef((PyObject *)optimizer);
        self->device = (DLDevice){strcmp(backend, "cpu") == 0 ? kDLCPU : kDLCUDA, ordinal};
    }
    return (PyObject *)self;
}

static void deallocate(Arrays *self) {
    for (Py_ssize_t id = 0; id < self->known_count; id++)
        free(self->known[id].name);
    PyMem_Free(self->known);
    Py_DECREF((PyObject *)self->optimizer);
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    PyObject_Free(self);
    Py_DECREF((PyObject *)type);
}

static PyMethodDef methods[] = {{"describe", describe, METH_VARARGS | METH_STATIC, NULL},
                                {"call", (PyCFunction)call, METH_VARARGS, NULL},
                                {0}};

static PyType_Slot slots[] = {
    {Py_tp_new, new_arrays}, {Py_tp_dealloc, deallocate}, {Py_tp_methods, methods}, {0}};

PyObject *arrays_type(void) {
    static PyType_Spec spec = {
        .name = "liboptim._C.Arrays", .basicsize = sizeof(Arrays), .slots = slots};
    return prepare_loans() ? PyType_FromSpec(&spec) : NULL;
}
