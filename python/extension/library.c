/* The class Library: loads a liboptim.so, and makes its optimizers. */
#include "extension.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>

typedef struct {
    PyObject ob_base;
    struct api api;
    char path[PATH_MAX];
} Library;

bool succeeded(const struct api *api, optim_status status) {
    if (status == OPTIM_OK)
        return true;
    PyObject *package = PyImport_ImportModule("liboptim");
    PyObject *error = package ? PyObject_GetAttrString(package, "OptimError") : NULL;
    if (error)
        PyErr_Format(error, "%s: %s", api->optim_status_name(status), api->optim_last_error());
    Py_XDECREF(error);
    Py_XDECREF(package);
    return false;
}

#define FIND_FUNCTION(name) &&(self->api.name = (__typeof__(name) *)dlsym(file, #name))

/* The file is never closed, since its optimizers and its threads may outlive this object. */
static bool load(Library *self, const char *path) {
    if (!realpath(path, self->path)) {
        PyErr_SetFromErrnoWithFilename(PyExc_OSError, path);
        return false;
    }
    void *file = dlopen(self->path, RTLD_NOW | RTLD_LOCAL);
    if (file EACH_FUNCTION(FIND_FUNCTION))
        return true;
    PyErr_Format(PyExc_OSError, "%s", dlerror());
    return false;
}

static PyObject *new_library(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    char *names[] = {"path", NULL};
    PyObject *path = NULL;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O&", names, PyUnicode_FSConverter,
                                     &path))
        return NULL;
    PyObject *self = PyType_GenericAlloc(type, 0);
    if (self && !load((Library *)self, PyBytes_AsString(path)))
        Py_CLEAR(self);
    Py_DECREF(path);
    return self;
}

static PyObject *get_path(Library *self, void *Py_UNUSED(closure)) {
    return PyUnicode_DecodeFSDefault(self->path);
}

static PyObject *get_version(Library *self, void *Py_UNUSED(closure)) {
    return PyUnicode_FromString(self->api.optim_version());
}

static PyObject *layout(Library *self, PyObject *arguments) {
    optim_config config;
    optim_tensor tensor;
    optim_layout found = {OPTIM_LAYOUT_INIT};
    if (!PyArg_ParseTuple(arguments, "O&O&", to_config, &config, to_tensor, &tensor) ||
        !succeeded(&self->api, self->api.optim_get_layout(&config, &tensor, &found)))
        return NULL;
    return from_layout(&found);
}

static PyObject *schedule_at(Library *self, PyObject *arguments) {
    optim_schedule schedule;
    long long step = 0;
    double multiplier = 0;
    if (!PyArg_ParseTuple(arguments, "O&L", to_schedule, &schedule, &step) ||
        !succeeded(&self->api, self->api.optim_schedule_at(&schedule, step, &multiplier)))
        return NULL;
    return PyFloat_FromDouble(multiplier);
}

static PyObject *create_optimizer(Library *self, PyObject *arguments) {
    optim_context_options options;
    optim_config config;
    optim_context *context = NULL;
    optim_optimizer *handle = NULL;
    const bool created =
        PyArg_ParseTuple(arguments, "O&O&", to_context_options, &options, to_config, &config) &&
        CALL(&self->api, optim_context_create, &options, &context) &&
        CALL(&self->api, optim_create, context, &config, &handle);
    self->api.optim_context_destroy(context); /* the optimizer keeps it alive */
    return created ? wrap_optimizer(&self->api, handle) : NULL;
}

static PyObject *create_plan(Library *self, PyObject *arguments) {
    optim_context_options options;
    PyObject *config_list = NULL, *tensor_list = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O!O!", to_context_options, &options, &PyList_Type,
                          &config_list, &PyList_Type, &tensor_list))
        return NULL;

    const Py_ssize_t groups = PyList_Size(config_list), count = PyList_Size(tensor_list);
    optim_config *configs = PyMem_Calloc((size_t)groups, sizeof *configs);
    optim_tensor *tensors = PyMem_Calloc((size_t)count, sizeof *tensors);
    bool converted = (configs && tensors) || PyErr_NoMemory();
    for (Py_ssize_t i = 0; converted && i < groups; i++)
        converted = to_config(PyList_GetItem(config_list, i), &configs[i]);
    for (Py_ssize_t i = 0; converted && i < count; i++)
        converted = to_tensor(PyList_GetItem(tensor_list, i), &tensors[i]);

    optim_context *context = NULL;
    optim_optimizer *handle = NULL;
    const bool created = converted && CALL(&self->api, optim_context_create, &options, &context) &&
                         CALL(&self->api, optim_plan_create, context, configs, (int32_t)groups,
                              tensors, count, &handle);
    self->api.optim_context_destroy(context);
    PyMem_Free(configs);
    PyMem_Free(tensors);
    return created ? wrap_optimizer(&self->api, handle) : NULL;
}

static PyGetSetDef properties[] = {
    {.name = "path", .get = (getter)get_path},
    {.name = "version", .get = (getter)get_version},
    {0},
};

static PyMethodDef methods[] = {
    {"layout", (PyCFunction)layout, METH_VARARGS, NULL},
    {"schedule_at", (PyCFunction)schedule_at, METH_VARARGS, NULL},
    {"create_optimizer", (PyCFunction)create_optimizer, METH_VARARGS, NULL},
    {"create_plan", (PyCFunction)create_plan, METH_VARARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, new_library}, {Py_tp_getset, properties}, {Py_tp_methods, methods}, {0}};

PyType_Spec library_spec = {
    .name = "liboptim._C.Library", .basicsize = sizeof(Library), .slots = slots};
