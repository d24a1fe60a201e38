/* Making a Table, and changing its slots. */
#include "table.h"

static void release_slots(Table *self, Py_ssize_t first) {
    for (Py_ssize_t i = first; i < self->count; i++)
        Py_CLEAR(self->slots[i].plan);
}

static PyObject *lay_out(Table *self, PyObject *arguments) {
    PyObject *params = NULL, *groups = NULL;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyList_Type, &params, &PyList_Type, &groups))
        return NULL;
    const Py_ssize_t count = PyList_Size(params);
    if (PyList_Size(groups) != count)
        return PyErr_Format(PyExc_ValueError, "each parameter must have a group");
    if (!reserve_answers(&self->reader.answers, USUAL_TENSORS * count))
        return NULL;
    struct slot *slots = PyMem_Calloc((size_t)count + 1, sizeof *slots);
    if (!slots)
        return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++) {
        if (i < self->count)
            slots[i] = self->slots[i];
        slots[i].param = PyList_GetItem(params, i);
        if (!slots[i].plan)
            slots[i].trail = trail_of(self, PyList_GetItem(params, i), Py_None);
        slots[i].group = PyLong_AsSsize_t(PyList_GetItem(groups, i));
    }
    release_slots(self, count);
    PyMem_Free(self->slots);
    self->slots = slots;
    self->count = count;
    return none_unless_raised();
}

struct slot *start_watching(Table *self, const struct watched *given) {
    struct slot *slot = slot_at(self, given->number);
    if (!slot || !fingerprint_of(self, given->param, given->state, &slot->fingerprint))
        return NULL;
    Py_XDECREF((PyObject *)slot->plan);
    slot->plan = (Optimizer *)Py_NewRef(given->plan);
    slot->id = given->id;
    slot->step = given->step;
    slot->step.value = slot->step.address ? value_of(&slot->step) : 0;
    slot->state_index = given->state_index;
    slot->trail = trail_of(self, given->param, given->state);
    slot->grad_signature = 0;
    slot->bound_grad = UNKNOWN_GRAD;
    return slot;
}

static PyObject *watch(Table *self, PyObject *arguments) {
    struct watched given = {0};
    int step_type = 0;
    if (!PyArg_ParseTuple(arguments, "nO!LOOn|O&C", &given.number, optimizer_type, &given.plan,
                          &given.id, &given.param, &given.state, &given.state_index, to_address,
                          &given.step.address, &step_type))
        return NULL;
    given.step.type = (char)step_type;
    return start_watching(self, &given) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *bind_gradient(Table *self, PyObject *arguments) {
    Py_ssize_t number = 0;
    PyObject *param = NULL;
    int is_sparse = 0;
    struct slot *slot = PyArg_ParseTuple(arguments, "nO|p", &number, &param, &is_sparse)
                            ? slot_at(self, number)
                            : NULL;
    if (slot && slot->plan)
        bind_first_gradient(self, slot, param, is_sparse);
    return none_unless_raised();
}

static PyObject *watch_averages(Table *self, PyObject *arguments) {
    PyObject *key = NULL;
    if (!PyArg_ParseTuple(arguments, "U", &key))
        return NULL;
    Py_XDECREF(self->average_key);
    self->average_key = Py_NewRef(key);
    return Py_NewRef(Py_None);
}

static PyObject *forget(Table *self, PyObject *arguments) {
    Py_ssize_t number = 0;
    struct slot *slot = PyArg_ParseTuple(arguments, "n", &number) ? slot_at(self, number) : NULL;
    if (!slot)
        return NULL;
    Py_CLEAR(slot->plan);
    return Py_NewRef(Py_None);
}

static PyObject *ids_in(Table *self, PyObject *arguments) {
    PyObject *plan = NULL, *numbers = NULL;
    if (!PyArg_ParseTuple(arguments, "OO!", &plan, &PyList_Type, &numbers))
        return NULL;
    int64_t *ids = PyMem_Calloc((size_t)PyList_Size(numbers) + 1, sizeof *ids), *end = ids;
    if (!ids)
        return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < PyList_Size(numbers) && !PyErr_Occurred(); i++) {
        const struct slot *slot = listed_slot(self, numbers, i);
        if (slot && (PyObject *)slot->plan == plan)
            *end++ = slot->id;
    }
    PyObject *found =
        PyErr_Occurred() ? NULL : PyBytes_FromStringAndSize((char *)ids, (char *)end - (char *)ids);
    PyMem_Free(ids);
    return found;
}

/* -- The class. */

static PyObject *new_table(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    struct tensor_reader reader = {0};
    PyObject *capsule = NULL, *keys = NULL, *group_keys = NULL, *version_name = NULL;
    if (!PyArg_ParseTuple(arguments, "OO&OOOOOO!O!U", &capsule, to_record_layout,
                          &reader.record_layout, &reader.plain_types[0], &reader.plain_types[1],
                          &reader.stored_type, &reader.describe, &reader.describe_rows,
                          &PyTuple_Type, &keys, &PyTuple_Type, &group_keys, &version_name))
        return NULL;
    if (PyTuple_Size(keys) > MOST_STATE_KEYS)
        return PyErr_Format(PyExc_ValueError, "there are over %d keys of state", MOST_STATE_KEYS);
    Table *self = (Table *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    for (Py_ssize_t i = 0; i < PyTuple_Size(keys); i++)
        self->state_keys[i] = PyObject_Hash(PyTuple_GetItem(keys, i));
    reader.exchange_api = exchange_api_in(capsule);
    self->references =
        Py_BuildValue("ONNNNNNNNN", arguments,
                      reader.is_neg = PyObject_GetAttrString(reader.plain_types[0], "is_neg"),
                      reader.whole_name = PyUnicode_InternFromString("_whole"),
                      reader.steppable_name = PyUnicode_InternFromString("steppable"),
                      reader.factors_name = PyUnicode_InternFromString("factors"),
                      self->params_name = PyUnicode_InternFromString("params"),
                      self->step_name = PyUnicode_InternFromString("step"),
                      self->numel_name = PyUnicode_InternFromString("numel"),
                      self->scheduled_keys = Py_BuildValue("NN", PyUnicode_InternFromString("lr"),
                                                           PyUnicode_InternFromString("betas")),
                      self->grad_name = PyUnicode_InternFromString("grad"));
    self->reader = reader;
    self->group_keys = group_keys;
    self->version_name = version_name;
    if (PyErr_Occurred() || !reserve_answers(&self->reader.answers, 0))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void deallocate(Table *self) {
    release_slots(self, 0);
    PyMem_Free(self->slots);
    PyMem_Free(self->reader.answers.kept);
    Py_XDECREF(self->references);
    Py_XDECREF(self->average_key);
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    PyObject_Free(self);
    Py_DECREF((PyObject *)type);
}

static PyMethodDef methods[] = {
    {"scan", (PyCFunction)table_scan, METH_VARARGS, NULL},
    {"scan_slots", (PyCFunction)table_scan_slots, METH_VARARGS, NULL},
    {"settings", (PyCFunction)table_settings, METH_O, NULL},
    {"follow_schedules", (PyCFunction)table_follow_schedules, METH_VARARGS, NULL},
    {"step_if_unchanged", (PyCFunction)(void (*)(void))table_step_if_unchanged, METH_FASTCALL,
     NULL},
    {"count_followed_steps", (PyCFunction)table_count_followed_steps, METH_VARARGS, NULL},
    {"lay_out", (PyCFunction)lay_out, METH_VARARGS, NULL},
    {"watch", (PyCFunction)watch, METH_VARARGS, NULL},
    {"versions", (PyCFunction)table_versions, METH_VARARGS, NULL},
    {"places", (PyCFunction)table_places, METH_O, NULL},
    {"perhaps_shared", (PyCFunction)table_perhaps_shared, METH_O, NULL},
    {"kinds", (PyCFunction)table_kinds, METH_VARARGS, NULL},
    {"watch_averages", (PyCFunction)watch_averages, METH_VARARGS, NULL},
    {"ids_in", (PyCFunction)ids_in, METH_VARARGS, NULL},
    {"forget", (PyCFunction)forget, METH_VARARGS, NULL},
    {"bind_gradient", (PyCFunction)bind_gradient, METH_VARARGS, NULL},
    {"add_alike", (PyCFunction)table_add_alike, METH_VARARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, new_table}, {Py_tp_dealloc, deallocate}, {Py_tp_methods, methods}, {0}};

PyType_Spec table_spec = {.name = "liboptim._C.Table", .basicsize = sizeof(Table), .slots = slots};
