/* The class Arrays, which runs an optimizer over arrays that speak DLPack.
 *
 * A framework may move or free an array's memory while the array lives, so no address is trusted
 * from one call to the next. Each call borrows the arrays anew, and gives them back at its end. */
#include "loans.h"

#include <string.h>

typedef struct {
    PyObject ob_base;
    Optimizer *optimizer;
    DLDevice device;
    void *stream; /* the context's */
} Arrays;

struct loans {
    struct loan weights, values, indices;
};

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

static bool borrow_weights(PyObject *array, struct label label, struct workplace *place,
                           struct loan *loan) {
    return borrow(array, label, place, loan) &&
           (loan->is_writable || refuse(PyExc_ValueError, label, "is read-only"));
}

/* A lender's code may run, so an exception is set aside. */
static void give_all_back(struct loans *loans, Py_ssize_t count) {
    PyObject *type = NULL, *value = NULL, *traceback = NULL;
    PyErr_Fetch(&type, &value, &traceback);
    for (Py_ssize_t i = 0; i < count; i++) {
        give_back(&loans[i].weights);
        give_back(&loans[i].values);
        give_back(&loans[i].indices);
    }
    PyErr_Restore(type, value, traceback);
}

static PyObject *describe(PyObject *Py_UNUSED(nothing), PyObject *arguments) {
    PyObject *array = NULL, *found = NULL;
    struct label label = {"the array", NULL};
    struct loans loans = {0};
    if (PyArg_ParseTuple(arguments, "Os", &array, &label.name) &&
        borrow_weights(array, label, &(struct workplace){0}, &loans.weights)) {
        const DLTensor *tensor = loans.weights.tensor;
        const DLDevice device = device_of(tensor);
        if (dtype_of(tensor) == OPTIM_DTYPE_DEFAULT)
            refuse(PyExc_TypeError, label, "holds %s", DTYPE_NAMES[OPTIM_DTYPE_DEFAULT]);
        else
            found =
                Py_BuildValue("(si)sNK", device.device_type == kDLCPU ? "cpu" : "cuda",
                              device.device_id, DTYPE_NAMES[dtype_of(tensor)], shape_of(tensor, -1),
                              (unsigned long long)(uintptr_t)loans.weights.address);
    }
    give_all_back(&loans, 1);
    return found;
}

/* -- Pointing the optimizer at the arrays. */

static bool bind_rows(Arrays *self, int64_t id, const optim_tensor *known, PyObject *pair,
                      struct workplace *place, struct loans *loans) {
    const struct label of_indices = {"the array of indices for", known->name};
    const struct label of_values = {"the array of rows for", known->name};
    if (known->sparsity == OPTIM_DENSE)
        return refuse(PyExc_ValueError, (struct label){"the gradient of", known->name},
                      "lists rows, which takes an array that has rows, in a group with lazy=True, "
                      "False or 'per_row'");
    if (!borrow(PyTuple_GetItem(pair, 0), of_indices, place, &loans->indices) ||
        !borrow(PyTuple_GetItem(pair, 1), of_values, place, &loans->values))
        return false;
    const DLTensor *indices = loans->indices.tensor, *values = loans->values.tensor;
    const bool is_narrow = has_type(indices, kDLInt, 32);
    if (indices->ndim != 1 || !(is_narrow || has_type(indices, kDLInt, 64)))
        return refuse(PyExc_TypeError, of_indices, "must hold int32 or int64, in one dimension");
    const optim_rows rows = {OPTIM_ROWS_INIT, .indices = loans->indices.address,
                             .values = loans->values.address, .count = loans->indices.count,
                             .index_type = is_narrow ? OPTIM_INDEX_I32 : OPTIM_INDEX_I64};
    const int64_t wanted = rows.count * known->row_width;
    return check_dtype(values, known->grad_dtype, of_values) &&
           check_shape(values, loans->weights.tensor, rows.count, of_values) &&
           (loans->values.count == wanted ||
            refuse(PyExc_ValueError, of_values, "must have rows of %lld elements",
                   (long long)known->row_width)) &&
           ASK(self, optim_set_rows, id, &rows);
}

static bool bind(Arrays *self, int64_t id, PyObject *array, PyObject *gradient,
                 struct workplace *place, struct loans *loans) {
    optim_tensor known = {OPTIM_TENSOR_INIT};
    if (!ASK(self, optim_get_tensor, id, &known))
        return false;
    struct label label = {"the array", known.name};
    const struct loan *weights = &loans->weights, *values = &loans->values;
    if (!borrow_weights(array, label, place, &loans->weights) ||
        !check_dtype(weights->tensor, known.dtype, label))
        return false;
    if (weights->count != known.count)
        return refuse(PyExc_ValueError, label, "has %lld elements, but its state has %lld",
                      (long long)weights->count, (long long)known.count);
    if (weights->address != known.data && !ASK(self, optim_set_data, id, weights->address))
        return false;

    if (PyTuple_Check(gradient) && PyTuple_Size(gradient) == 2)
        return bind_rows(self, id, &known, gradient, place, loans);
    label.role = "the gradient of";
    return (gradient == Py_None || (borrow(gradient, label, place, &loans->values) &&
                                    check_dtype(values->tensor, known.grad_dtype, label) &&
                                    check_shape(values->tensor, weights->tensor, -1, label))) &&
           ASK(self, optim_set_grad, id, values->address);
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
    struct loans *loans = PyMem_Calloc((size_t)count, sizeof *loans);
    if (!loans)
        return PyErr_NoMemory();

    struct workplace place = {.device = self->device};
    bool bound = self->device.device_type == kDLCPU || choose_stream(self, arrays, &place);
    for (Py_ssize_t id = 0; bound && id < count; id++) {
        PyObject *array = PyTuple_GetItem(arrays, id);
        PyObject *gradient = gradients ? PyTuple_GetItem(gradients, id) : Py_None;
        bound =
            gradient && (array == Py_None || bind(self, id, array, gradient, &place, &loans[id]));
    }
    PyObject *result = bound ? PyObject_CallNoArgs(function) : NULL;
    if (result && place.must_wait && !wait_for_gpu(self))
        Py_CLEAR(result);
    give_all_back(loans, count);
    PyMem_Free(loans);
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
