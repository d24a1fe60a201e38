/* What stepping in backward does for every parameter in every pass. */
#include "extension.h"

enum { EXPECTED, ARRIVED, ROOM, IS_GRAD_ENABLED, OTHERWISE, PARAM, ARGUMENTS };

/* False if that takes Python, or has raised. */
static bool note_arrival(PyObject *const *arguments, PyObject *key) {
    PyObject *size = PyDict_GetItemWithError(arguments[EXPECTED], key);
    PyObject *room = size ? PyList_GetItem(arguments[ROOM], 0) : NULL;
    const long long left = room ? PyLong_AsLongLong(room) - PyLong_AsLongLong(size) : 0;
    PyObject *builds_graph = left > 0 ? PyObject_CallNoArgs(arguments[IS_GRAD_ENABLED]) : NULL;
    Py_XDECREF(builds_graph);
    return builds_graph == Py_False && !PyErr_Occurred() &&
           PyList_SetItem(arguments[ROOM], 0, PyLong_FromLongLong(left)) == 0 &&
           PyDict_DelItem(arguments[EXPECTED], key) == 0 &&
           PyList_Append(arguments[ARRIVED], arguments[PARAM]) == 0;
}

static PyObject *on_gradient(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                             Py_ssize_t count) {
    if (count != ARGUMENTS)
        return PyErr_Format(PyExc_TypeError, "it takes %d arguments", ARGUMENTS);
    PyObject *key = PyLong_FromVoidPtr(arguments[PARAM]);
    const bool is_noted = key && note_arrival(arguments, key);
    Py_XDECREF(key);
    if (PyErr_Occurred())
        return NULL;
    return is_noted ? Py_NewRef(Py_None)
                    : PyObject_CallFunctionObjArgs(arguments[OTHERWISE], arguments[PARAM], NULL);
}

PyMethodDef backward_functions[] = {
    {"on_gradient", (PyCFunction)(void (*)(void))on_gradient, METH_FASTCALL, NULL}, {0}};
