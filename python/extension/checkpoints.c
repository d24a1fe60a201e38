/* Optimizer's methods `save` and `load`. */
#include "extension.h"

/* Keys, and then values. The texts are borrowed from the tuple. */
static const char **texts_of(PyObject *tuple) {
    const char **texts = PyMem_Calloc((size_t)PyTuple_Size(tuple), sizeof *texts);
    if (!texts)
        PyErr_NoMemory();
    for (Py_ssize_t i = 0; texts && i < PyTuple_Size(tuple); i++) {
        if (!PyArg_Parse(PyTuple_GetItem(tuple, i), "s", &texts[i])) {
            PyMem_Free((void *)texts);
            return NULL;
        }
    }
    return texts;
}

PyObject *save_checkpoint(Optimizer *self, PyObject *arguments) {
    optim_save_options options = {OPTIM_SAVE_OPTIONS_INIT};
    PyObject *metadata = NULL;
    int weights = 0;
    if (!PyArg_ParseTuple(arguments, "ypO!", &options.path, &weights, &PyTuple_Type, &metadata))
        return NULL;
    const char **texts = texts_of(metadata);
    if (!texts)
        return NULL;
    options.weights = weights;
    options.metadata_count = PyTuple_Size(metadata) / 2;
    options.metadata_keys = texts;
    options.metadata_values = texts + options.metadata_count;
    const bool saved = CALL(&self->api, optim_save, self->handle, &options);
    PyMem_Free((void *)texts);
    return saved ? Py_NewRef(Py_None) : NULL;
}

/* The library calls it without the GIL. An exception waits until the load has returned. */
static void take_note(void *dict, const char *key, const char *value) {
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *text = PyErr_Occurred() ? NULL : PyUnicode_FromString(value);
    if (text)
        PyDict_SetItemString(dict, key, text);
    Py_XDECREF(text);
    PyGILState_Release(state);
}

PyObject *load_checkpoint(Optimizer *self, PyObject *arguments) {
    const char *path = NULL;
    PyObject *metadata = NULL, *left_out = NULL;
    optim_load_options options;
    if (!PyArg_ParseTuple(arguments, "yO&O!O!", &path, to_load_options, &options, &PyDict_Type,
                          &metadata, &PyDict_Type, &left_out))
        return NULL;
    options.path = path;
    options.on_metadata = options.on_left_out = take_note;
    options.metadata_user = metadata;
    options.left_out_user = left_out;
    const bool loaded = CALL(&self->api, optim_load, self->handle, &options);
    return loaded && !PyErr_Occurred() ? Py_NewRef(Py_None) : NULL;
}
