/* The class Block: a context manager that always ends.
 *
 * A signal's handler can raise between any two lines of Python, also before the `try` of an
 * __exit__, but never within C. A subclass has three methods: `begin`; `check`, which is given
 * whether the block has raised; and `end`, which can be cut short and called again. */
#include "extension.h"

/* Enough for someone who holds Ctrl-C down. An `end` that can never succeed must not hang. */
enum { MOST_TRIES = 1000 };

/* Keeps the exception that is set, or else the first that `end` raises. */
static void end(PyObject *self) {
    PyObject *type = NULL, *value = NULL, *traceback = NULL, *result = NULL;
    PyErr_Fetch(&type, &value, &traceback);
    for (int tries = 0; !result && tries < MOST_TRIES; tries++) {
        result = PyObject_CallMethod(self, "end", NULL);
        if (type)
            PyErr_Clear();
        else
            PyErr_Fetch(&type, &value, &traceback);
    }
    Py_XDECREF(result);
    PyErr_Restore(type, value, traceback);
}

static PyObject *enter(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    PyObject *result = PyObject_CallMethod(self, "begin", NULL);
    /* A signal that is still pending could be handled before the `with` statement has begun. */
    if (result && PyErr_CheckSignals() != 0)
        Py_CLEAR(result);
    if (!result)
        end(self);
    return result;
}

static PyObject *leave(PyObject *self, PyObject *arguments) {
    PyObject *type = NULL, *value = NULL, *traceback = NULL;
    if (!PyArg_ParseTuple(arguments, "OOO", &type, &value, &traceback))
        return NULL;
    Py_XDECREF(PyObject_CallMethod(self, "check", "O", type == Py_None ? Py_False : Py_True));
    end(self);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    {"__enter__", enter, METH_NOARGS, NULL}, {"__exit__", leave, METH_VARARGS, NULL}, {0}};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {0}};

PyType_Spec block_spec = {.name = "liboptim._C.Block",
                          .basicsize = sizeof(PyObject),
                          .flags = Py_TPFLAGS_BASETYPE,
                          .slots = slots};
