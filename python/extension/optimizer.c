/* The class Optimizer. Each method is the library's function of that name. */
#include "extension.h"

PyTypeObject *optimizer_type;

#define CALL_ON(self, function, ...) CALL(&(self)->api, function, (self)->handle, __VA_ARGS__)

static PyObject *none_if(bool success) {
    return success ? Py_NewRef(Py_None) : NULL;
}

PyObject *wrap_optimizer(const struct api *api, optim_optimizer *handle) {
    Optimizer *self = (Optimizer *)PyType_GenericAlloc(optimizer_type, 0);
    if (!self) {
        api->optim_destroy(handle);
        return NULL;
    }
    self->api = *api;
    self->handle = handle;
    return (PyObject *)self;
}

/* If a CUDA graph still holds a step, the library refuses, and the graph stays sound. */
static void deallocate(Optimizer *self) {
    PyThreadState *thread = PyEval_SaveThread();
    self->api.optim_destroy(self->handle);
    PyEval_RestoreThread(thread);
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    PyObject_Free(self);
    Py_DECREF((PyObject *)type);
}

static PyObject *close_optimizer(Optimizer *self, PyObject *Py_UNUSED(arguments)) {
    optim_optimizer *handle = self->handle;
    if (handle && !CALL(&self->api, optim_release_graphs, handle))
        return NULL;
    self->handle = NULL;
    return none_if(CALL(&self->api, optim_destroy, handle));
}

/* -- The context. */

static optim_context *context_of(const Optimizer *self) {
    return self->api.optim_get_context(self->handle);
}

static PyObject *set_threads(Optimizer *self, PyObject *arguments) {
    int threads = 0;
    return none_if(PyArg_ParseTuple(arguments, "i", &threads) &&
                   CALL(&self->api, optim_context_set_threads, context_of(self), threads));
}

static PyObject *set_stream(Optimizer *self, PyObject *address) {
    void *stream = NULL;
    return none_if(to_address(address, &stream) &&
                   CALL(&self->api, optim_context_set_stream, context_of(self), stream));
}

static PyObject *context_info(Optimizer *self, PyObject *Py_UNUSED(arguments)) {
    optim_context_info info = {OPTIM_CONTEXT_INFO_INIT};
    if (!CALL(&self->api, optim_context_get_info, context_of(self), &info))
        return NULL;
    return from_context_info(&info);
}

static PyObject *allocate_pinned(Optimizer *self, PyObject *arguments) {
    unsigned long long bytes = 0;
    void *memory = NULL;
    if (!PyArg_ParseTuple(arguments, "K", &bytes) ||
        !CALL(&self->api, optim_allocate_pinned, context_of(self), bytes, &memory))
        return NULL;
    return PyLong_FromVoidPtr(memory);
}

static PyObject *release_pinned(Optimizer *self, PyObject *arguments) {
    unsigned long long bytes = 0;
    void *memory = NULL;
    return none_if(PyArg_ParseTuple(arguments, "O&K", to_address, &memory, &bytes) &&
                   CALL(&self->api, optim_release_pinned, context_of(self), memory, bytes));
}

/* -- Tensors and settings. */

static PyObject *add(Optimizer *self, PyObject *dict) {
    optim_tensor tensor;
    int64_t id = 0;
    if (!to_tensor(dict, &tensor) || !CALL_ON(self, optim_add, &tensor, &id))
        return NULL;
    return PyLong_FromLongLong(id);
}

static PyObject *remove_tensor(Optimizer *self, PyObject *arguments) {
    long long id = 0;
    return none_if(PyArg_ParseTuple(arguments, "L", &id) && CALL_ON(self, optim_remove, id));
}

static PyObject *resize(Optimizer *self, PyObject *arguments) {
    long long id = 0;
    optim_tensor state;
    optim_new_rows rows;
    if (!PyArg_ParseTuple(arguments, "LO&O&", &id, to_new_rows, &rows, to_tensor, &state))
        return NULL;
    rows.state = &state;
    return none_if(CALL_ON(self, optim_resize, id, &rows));
}

static PyObject *add_group(Optimizer *self, PyObject *dict) {
    optim_config config;
    return none_if(to_config(dict, &config) && CALL_ON(self, optim_add_group, &config, NULL));
}

static PyObject *set_config(Optimizer *self, PyObject *arguments) {
    int group = 0;
    optim_config config;
    return none_if(PyArg_ParseTuple(arguments, "iO&", &group, to_config, &config) &&
                   CALL_ON(self, optim_set_config, group, &config));
}

static PyObject *get_config(Optimizer *self, PyObject *arguments) {
    int group = 0;
    optim_config config = OPTIM_ADAM_DEFAULTS;
    if (!PyArg_ParseTuple(arguments, "i", &group) ||
        !CALL_ON(self, optim_get_config, group, &config))
        return NULL;
    return from_config(&config);
}

static PyObject *set_lr_multiplier(Optimizer *self, PyObject *arguments) {
    double multiplier = 0;
    return none_if(PyArg_ParseTuple(arguments, "d", &multiplier) &&
                   CALL_ON(self, optim_set_lr_multiplier, multiplier));
}

static PyObject *get_lr_multiplier(Optimizer *self, PyObject *Py_UNUSED(arguments)) {
    double found = 0;
    return CALL_ON(self, optim_get_lr_multiplier, &found) ? PyFloat_FromDouble(found) : NULL;
}

static PyObject *set_step_options(Optimizer *self, PyObject *dict) {
    optim_step_options options;
    return none_if(to_step_options(dict, &options) &&
                   CALL_ON(self, optim_set_step_options, &options));
}

static PyObject *set_group(Optimizer *self, PyObject *arguments) {
    long long id = 0;
    int group = 0;
    return none_if(PyArg_ParseTuple(arguments, "Li", &id, &group) &&
                   CALL_ON(self, optim_set_group, id, group));
}

static PyObject *set_lr_scale(Optimizer *self, PyObject *arguments) {
    long long id = 0;
    double scale = 0;
    return none_if(PyArg_ParseTuple(arguments, "Ld", &id, &scale) &&
                   CALL_ON(self, optim_set_lr_scale, id, scale));
}

static PyObject *set_grad(Optimizer *self, PyObject *arguments) {
    long long id = 0;
    void *grad = NULL;
    return none_if(PyArg_ParseTuple(arguments, "LO&", &id, to_address, &grad) &&
                   CALL_ON(self, optim_set_grad, id, grad));
}

static PyObject *set_rows(Optimizer *self, PyObject *arguments) {
    long long id = 0;
    optim_rows rows;
    return none_if(PyArg_ParseTuple(arguments, "LO&", &id, to_rows, &rows) &&
                   CALL_ON(self, optim_set_rows, id, &rows));
}

/* -- Held gradients. */

static PyObject *set_pass_count(Optimizer *self, PyObject *arguments) {
    long long id = 0, passes = 0;
    return none_if(PyArg_ParseTuple(arguments, "LL", &id, &passes) &&
                   CALL_ON(self, optim_set_pass_count, id, passes));
}

static PyObject *accumulate(Optimizer *self, PyObject *arguments) {
    long long id = 0, passes = 0;
    void *grad = NULL;
    if (!PyArg_ParseTuple(arguments, "LO&L", &id, to_address, &grad, &passes) ||
        !succeeded(&self->api, self->api.optim_set_pass_count(self->handle, id, passes)) ||
        !succeeded(&self->api, self->api.optim_set_grad(self->handle, id, grad)))
        return NULL;
    const bool added = CALL_ON(self, optim_accumulate, &(int64_t){id}, 1);
    self->api.optim_set_grad(self->handle, id, NULL);
    return none_if(added);
}

/* -- The step. */

static PyObject *prepare(Optimizer *self, PyObject *Py_UNUSED(arguments)) {
    return none_if(CALL(&self->api, optim_prepare, self->handle));
}

static PyObject *accumulate_all(Optimizer *self, PyObject *Py_UNUSED(arguments)) {
    return none_if(CALL_ON(self, optim_accumulate, NULL, OPTIM_ALL_TENSORS));
}

static PyObject *step(Optimizer *self, PyObject *Py_UNUSED(arguments)) {
    return none_if(CALL(&self->api, optim_step, self->handle));
}

/* The arguments of a phase. */
struct phase {
    void *measurement;
    const int64_t *ids;
    int64_t id_count;
};

static bool parse_phase(PyObject *arguments, struct phase *phase) {
    PyObject *ids = Py_None;
    *phase = (struct phase){.id_count = OPTIM_ALL_TENSORS};
    if (!PyArg_ParseTuple(arguments, "O&|O", to_address, &phase->measurement, &ids))
        return false;
    if (ids == Py_None)
        return true;
    phase->ids = (const int64_t *)PyBytes_AsString(ids);
    phase->id_count = phase->ids ? PyBytes_Size(ids) / (Py_ssize_t)sizeof *phase->ids : 0;
    return phase->ids != NULL;
}

static PyObject *measure(Optimizer *self, PyObject *arguments) {
    struct phase phase;
    return none_if(
        parse_phase(arguments, &phase) &&
        CALL_ON(self, optim_measure, phase.ids, phase.id_count, false, phase.measurement));
}

static PyObject *apply(Optimizer *self, PyObject *arguments) {
    struct phase phase;
    return none_if(parse_phase(arguments, &phase) &&
                   CALL_ON(self, optim_apply, phase.ids, phase.id_count, phase.measurement));
}

static PyObject *report(Optimizer *self, PyObject *Py_UNUSED(arguments)) {
    optim_report found = {OPTIM_REPORT_INIT};
    return CALL_ON(self, optim_get_report, &found) ? from_report(&found) : NULL;
}

static PyObject *keep_grad_norms(Optimizer *self, PyObject *arguments) {
    int keep = 0;
    return none_if(PyArg_ParseTuple(arguments, "p", &keep) &&
                   CALL_ON(self, optim_keep_grad_norms, keep));
}

static PyObject *get_grad_norms(Optimizer *self, PyObject *arguments) {
    const char *ids = NULL;
    Py_ssize_t bytes = 0;
    void *norms = NULL, *overflowed = NULL;
    return none_if(PyArg_ParseTuple(arguments, "y#O&O&", &ids, &bytes, to_address, &norms,
                                    to_address, &overflowed) &&
                   CALL_ON(self, optim_get_grad_norms, (const int64_t *)ids,
                           bytes / (Py_ssize_t)sizeof(int64_t), norms, overflowed));
}

/* -- State. */

static PyObject *memory(Optimizer *self, PyObject *Py_UNUSED(arguments)) {
    optim_memory found = {OPTIM_MEMORY_INIT};
    return CALL_ON(self, optim_get_memory, &found) ? from_memory(&found) : NULL;
}

static PyObject *copy_state(Optimizer *self, PyObject *arguments, bool writes) {
    long long id = 0, count = 0;
    optim_state state = 0;
    void *values = NULL;
    if (!PyArg_ParseTuple(arguments, "LO&LO&", &id, to_state, &state, &count, to_address, &values))
        return NULL;
    return none_if(writes ? CALL_ON(self, optim_write_state, id, state, 0, count, values)
                          : CALL_ON(self, optim_read_state, id, state, 0, count, values));
}

static PyObject *read_state(Optimizer *self, PyObject *arguments) {
    return copy_state(self, arguments, false);
}

static PyObject *write_state(Optimizer *self, PyObject *arguments) {
    return copy_state(self, arguments, true);
}

static PyObject *get_step_count(Optimizer *self, PyObject *arguments) {
    long long id = 0;
    int64_t steps = 0;
    if (!PyArg_ParseTuple(arguments, "L", &id) || !CALL_ON(self, optim_get_step_count, id, &steps))
        return NULL;
    return PyLong_FromLongLong(steps);
}

static PyObject *set_step_count(Optimizer *self, PyObject *arguments) {
    long long id = 0, steps = 0;
    return none_if(PyArg_ParseTuple(arguments, "LL", &id, &steps) &&
                   CALL_ON(self, optim_set_step_count, id, steps));
}

static PyObject *use_ema(Optimizer *self, PyObject *arguments) {
    int use = 0;
    return none_if(PyArg_ParseTuple(arguments, "p", &use) && CALL_ON(self, optim_use_ema, use));
}

static PyMethodDef methods[] = {
    {"close", (PyCFunction)close_optimizer, METH_NOARGS, NULL},
    {"set_threads", (PyCFunction)set_threads, METH_VARARGS, NULL},
    {"set_stream", (PyCFunction)set_stream, METH_O, NULL},
    {"context_info", (PyCFunction)context_info, METH_NOARGS, NULL},
    {"allocate_pinned", (PyCFunction)allocate_pinned, METH_VARARGS, NULL},
    {"release_pinned", (PyCFunction)release_pinned, METH_VARARGS, NULL},
    {"add", (PyCFunction)add, METH_O, NULL},
    {"remove", (PyCFunction)remove_tensor, METH_VARARGS, NULL},
    {"resize", (PyCFunction)resize, METH_VARARGS, NULL},
    {"add_group", (PyCFunction)add_group, METH_O, NULL},
    {"set_config", (PyCFunction)set_config, METH_VARARGS, NULL},
    {"get_config", (PyCFunction)get_config, METH_VARARGS, NULL},
    {"set_lr_multiplier", (PyCFunction)set_lr_multiplier, METH_VARARGS, NULL},
    {"get_lr_multiplier", (PyCFunction)get_lr_multiplier, METH_NOARGS, NULL},
    {"set_step_options", (PyCFunction)set_step_options, METH_O, NULL},
    {"set_group", (PyCFunction)set_group, METH_VARARGS, NULL},
    {"set_lr_scale", (PyCFunction)set_lr_scale, METH_VARARGS, NULL},
    {"set_grad", (PyCFunction)set_grad, METH_VARARGS, NULL},
    {"set_rows", (PyCFunction)set_rows, METH_VARARGS, NULL},
    {"set_pass_count", (PyCFunction)set_pass_count, METH_VARARGS, NULL},
    {"accumulate", (PyCFunction)accumulate, METH_VARARGS, NULL},
    {"prepare", (PyCFunction)prepare, METH_NOARGS, NULL},
    {"accumulate_all", (PyCFunction)accumulate_all, METH_NOARGS, NULL},
    {"step", (PyCFunction)step, METH_NOARGS, NULL},
    {"measure", (PyCFunction)measure, METH_VARARGS, NULL},
    {"apply", (PyCFunction)apply, METH_VARARGS, NULL},
    {"report", (PyCFunction)report, METH_NOARGS, NULL},
    {"keep_grad_norms", (PyCFunction)keep_grad_norms, METH_VARARGS, NULL},
    {"get_grad_norms", (PyCFunction)get_grad_norms, METH_VARARGS, NULL},
    {"memory", (PyCFunction)memory, METH_NOARGS, NULL},
    {"read_state", (PyCFunction)read_state, METH_VARARGS, NULL},
    {"write_state", (PyCFunction)write_state, METH_VARARGS, NULL},
    {"get_step_count", (PyCFunction)get_step_count, METH_VARARGS, NULL},
    {"set_step_count", (PyCFunction)set_step_count, METH_VARARGS, NULL},
    {"use_ema", (PyCFunction)use_ema, METH_VARARGS, NULL},
    {"save", (PyCFunction)save_checkpoint, METH_VARARGS, NULL},
    {"load", (PyCFunction)load_checkpoint, METH_VARARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {{Py_tp_dealloc, deallocate}, {Py_tp_methods, methods}, {0}};

PyType_Spec optimizer_spec = {.name = "liboptim._C.Optimizer",
                              .basicsize = sizeof(Optimizer),
                              .flags = Py_TPFLAGS_DISALLOW_INSTANTIATION,
                              .slots = slots};
