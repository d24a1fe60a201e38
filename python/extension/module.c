/* Puts the module together. */
#include "extension.h"

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "liboptim._C",
                                        .m_size = -1, .m_methods = file_functions};

/* Takes over `value`, which is NULL if making it has raised. */
static bool add(PyObject *module, const char *name, PyObject *value) {
    const bool added = PyModule_AddObjectRef(module, name, value) == 0;
    Py_XDECREF(value);
    return added;
}

#define TWO_STRINGS(...) "ss"
#define KEY_AND_FIELD(name, field, key, ...) , key, #field

/* The drop-in has no state for each row. */
static PyObject *state_fields(void) {
    return Py_BuildValue("{" EACH_ELEMENT_STATE(TWO_STRINGS) "}" EACH_ELEMENT_STATE(KEY_AND_FIELD));
}

PyMODINIT_FUNC PyInit__C(void);
PyMODINIT_FUNC PyInit__C(void) {
    optimizer_type = (PyTypeObject *)PyType_FromSpec(&optimizer_spec);
    PyObject *module = optimizer_type ? PyModule_Create(&definition) : NULL;
    if (module && PyModule_AddFunctions(module, page_functions) == 0 &&
        PyModule_AddFunctions(module, backward_functions) == 0 &&
        PyModule_AddType(module, optimizer_type) == 0 &&
        add(module, "Library", PyType_FromSpec(&library_spec)) &&
        add(module, "Arrays", arrays_type()) &&
        add(module, "VERSION",
            PyUnicode_FromFormat("%d.%d.%d", OPTIM_VERSION_MAJOR, OPTIM_VERSION_MINOR,
                                 OPTIM_VERSION_PATCH)) &&
        add(module, "MAX_DIMS", PyLong_FromLong(OPTIM_MAX_DIMS)) &&
        add(module, "Block", PyType_FromSpec(&block_spec)) &&
        add(module, "Table", PyType_FromSpec(&table_spec)) &&
        add(module, "STATE_FIELDS", state_fields()) &&
        add(module, "SLOW_BETA1", PyFloat_FromDouble(OPTIM_SLOW_BETA1)) &&
        add(module, "MEASUREMENT_DOUBLES",
            PyLong_FromSize_t(sizeof(optim_measurement) / sizeof(double))))
        return module;
    Py_XDECREF(module);
    return NULL;
}
