/* What stepping in backward asks about the memory of all weights, in every pass. */
#include "table.h"

PyObject *table_places(Table *self, PyObject *params) {
    uint64_t hash = 0;
    for (Py_ssize_t i = 0; i < PyList_Size(params); i++) {
        PyObject *param = PyList_GetItem(params, i);
        struct placement found;
        if (!read_tensor(&self->reader, param, &found))
            return NULL;
        hash = mixed(mixed(hash, (uintptr_t)param) + found.signature, (uintptr_t)found.address);
    }
    return PyErr_Occurred() ? NULL : PyLong_FromUnsignedLongLong(hash);
}

PyObject *table_perhaps_shared(Table *self, PyObject *params) {
    const struct tensor_reader *reader = &self->reader;
    const Py_ssize_t count = PyList_Size(params);
    PyObject *found = count < 0 ? NULL : PyList_New(0);
    for (Py_ssize_t i = 0; found && i < count; i++) {
        PyObject *param = PyList_GetItem(params, i);
        if (!has_storage_alone(&reader->record_layout, plain_record(reader, param)) &&
            PyList_Append(found, param) != 0)
            Py_CLEAR(found);
    }
    return found;
}
