/* Writes a file with the code that optim_save runs, so both treat one that exists alike. */
#include "extension.h"

#include "base/error.h"
#include "base/os/output_file.h"

/* Makes a call while Python's other threads run. False if it has failed, and raised. */
#define WROTE(path, call)                                                                          \
    __extension__({                                                                                \
        PyThreadState *thread_ = PyEval_SaveThread();                                              \
        const optim_status status_ = (call);                                                       \
        PyEval_RestoreThread(thread_);                                                             \
        if (status_ != OPTIM_OK)                                                                   \
            PyErr_Format(PyExc_OSError, "%R: %s", path, error_text());                             \
        status_ == OPTIM_OK;                                                                       \
    })

static bool write_chunks(struct output_file *output, PyObject *path, PyObject *chunks) {
    PyObject *iterator = PyObject_GetIter(chunks);
    int64_t offset = 0;
    for (PyObject *chunk; !PyErr_Occurred() && (chunk = PyIter_Next(iterator));) {
        char *bytes = NULL;
        Py_ssize_t count = 0;
        if (PyBytes_AsStringAndSize(chunk, &bytes, &count) == 0 &&
            WROTE(path, write_output(output, offset, bytes, (size_t)count)))
            offset += count;
        Py_DECREF(chunk);
    }
    Py_XDECREF(iterator);
    return !PyErr_Occurred() && WROTE(path, commit_output(output));
}

static PyObject *replace_file(PyObject *module, PyObject *arguments) {
    PyObject *path, *chunks, *encoded;
    (void)module;
    if (!PyArg_ParseTuple(arguments, "OO", &path, &chunks) ||
        !PyUnicode_FSConverter(path, (void *)&encoded))
        return NULL;
    const char *name = PyBytes_AsString(encoded);
    struct output_file output = CLOSED_OUTPUT;
    struct attribute_scratch *scratch = PyMem_Malloc(sizeof *scratch);
    if (!scratch)
        PyErr_NoMemory();
    const bool is_done = scratch && WROTE(path, open_output(&output, name, scratch)) &&
                         (chunks == Py_None || write_chunks(&output, path, chunks));
    close_output(&output);
    PyMem_Free(scratch);
    Py_DECREF(encoded);
    return is_done ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef file_functions[] = {{"replace_file", replace_file, METH_VARARGS, NULL}, {0}};
