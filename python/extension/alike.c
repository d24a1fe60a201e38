/* Giving a plan parameters that differ from an earlier one only in their buffers. */
#include "table.h"

/* One of `Alike` in alike.py. */
struct alike {
    struct watched watched;
    const struct slot *example;
    PyObject *makers;
    const char *name;
    int group;
};

static bool parse_alike(const Table *self, PyObject *tuple, struct alike *found) {
    struct watched *watched = &found->watched;
    Py_ssize_t example = 0;
    if (!PyArg_ParseTuple(tuple, "nO!nOOsni", &example, &PyList_Type, &found->makers,
                          &watched->number, &watched->param, &watched->state, &found->name,
                          &watched->state_index, &found->group))
        return false;
    found->example = slot_at(self, example);
    watched->plan = found->example ? (PyObject *)found->example->plan : NULL;
    if (found->example && !watched->plan)
        PyErr_Format(PyExc_ValueError, "slot %zd has no plan", example);
    return watched->plan != NULL;
}

static PyObject *fresh_state(const struct alike *alike) {
    PyObject *state = PyDict_New();
    for (Py_ssize_t i = 0; state && i < PyList_Size(alike->makers); i++) {
        PyObject *key = NULL, *make = NULL, *like = alike->watched.param;
        const bool parsed = PyArg_UnpackTuple(PyList_GetItem(alike->makers, i), "a maker", 2, 3,
                                              &key, &make, &like);
        PyObject *value = parsed ? PyObject_CallFunctionObjArgs(make, like, NULL) : NULL;
        if (!value || PyDict_SetItem(state, key, value) != 0)
            Py_CLEAR(state);
        Py_XDECREF(value);
    }
    return state;
}

/* Gives a new reference to its state, which it makes if there is none. */
static PyObject *state_for(struct alike *alike, PyObject *states) {
    struct watched *watched = &alike->watched;
    const bool is_listed = watched->state != Py_None;
    if (is_listed && PyDict_Size(watched->state) != 0)
        return PyErr_Occurred() ? NULL : Py_NewRef(watched->state);
    PyObject *state = fresh_state(alike);
    if (state && is_listed) {
        const bool is_filled = PyDict_Update(watched->state, state) == 0;
        Py_DECREF(state);
        return is_filled ? Py_NewRef(watched->state) : NULL;
    }
    watched->state_index = PyDict_Size(states);
    if (state && PyObject_SetItem(states, watched->param, state) != 0)
        Py_CLEAR(state);
    return state;
}

/* Takes over `tensor`, which is NULL if looking for it has raised. */
static bool point_at(Table *self, PyObject *tensor, void **address) {
    struct placement found = {0};
    const bool was_read = tensor && read_tensor(&self->reader, tensor, &found);
    *address = found.address;
    Py_XDECREF(tensor);
    return was_read;
}

#define POINT_AT_STATE(name, field, key, ...)                                                      \
    &&(!tensor->field || point_at(self, PyMapping_GetItemString(given->state, key), &tensor->field))

static bool replace_buffers(Table *self, const struct watched *given, optim_tensor *tensor) {
    return point_at(self, Py_NewRef(given->param), &tensor->data)
        EACH_ELEMENT_STATE(POINT_AT_STATE);
}

/* Its steps are counted as the example's are. `count` is the plan's own for it. */
static bool replace_step(Table *self, struct alike *alike, void *count, optim_tensor *tensor) {
    void *step = NULL;
    if (!point_at(self, PyObject_GetItem(alike->watched.state, self->step_name), &step))
        return false;
    if (alike->example->step.address)
        alike->watched.step = (struct followed_step){step, 0, alike->example->step.type};
    tensor->step = tensor->float_step || alike->example->step.address ? count : step;
    tensor->float_step = tensor->float_step ? step : NULL;
    return true;
}

static bool add(Table *self, struct alike *alike, void *count) {
    struct watched *watched = &alike->watched;
    const Optimizer *plan = alike->example->plan;
    optim_tensor tensor = {OPTIM_TENSOR_INIT};
    int64_t id = 0;
    if (!succeeded(&plan->api,
                   plan->api.optim_get_tensor(plan->handle, alike->example->id, &tensor)))
        return false;
    PyObject *elements = PyObject_CallMethodObjArgs(watched->param, self->numel_name, NULL);
    tensor.count = elements ? PyLong_AsLongLong(elements) : 0;
    Py_XDECREF(elements);
    tensor.name = alike->name;
    tensor.group = alike->group;
    tensor.noise_key = 0;
    tensor.grad = NULL;
    tensor.lr_scale = NULL;
    if (!elements || !replace_buffers(self, watched, &tensor) ||
        !replace_step(self, alike, count, &tensor) ||
        !succeeded(&plan->api, plan->api.optim_add(plan->handle, &tensor, &id)))
        return false;
    watched->id = id;
    struct slot *slot = start_watching(self, watched);
    return slot && bind_first_gradient(self, slot, watched->param, false);
}

PyObject *table_add_alike(Table *self, PyObject *arguments) {
    PyObject *params = NULL, *states = NULL, *all = NULL, *counts = NULL, *ids = NULL;
    if (!PyArg_ParseTuple(arguments, "O!O!O!O!O!", &PyList_Type, &params, &PyDict_Type, &states,
                          &PyList_Type, &all, &PyList_Type, &counts, &PyList_Type, &ids))
        return NULL;
    for (Py_ssize_t i = PyList_Size(ids); i < PyList_Size(all) && !PyErr_Occurred(); i++) {
        struct alike alike = {0};
        PyObject *address = PyList_GetItem(counts, i);
        void *count = NULL;
        if (!address || !to_address(address, &count) ||
            !parse_alike(self, PyList_GetItem(all, i), &alike))
            return NULL;
        prefetch_in_order(self, params, alike.watched.number, alike.watched.number);
        PyObject *state = alike.watched.state = state_for(&alike, states);
        PyObject *id =
            state && add(self, &alike, count) ? PyLong_FromLongLong(alike.watched.id) : NULL;
        if (id)
            PyList_Append(ids, id);
        Py_XDECREF(id);
        Py_XDECREF(state);
    }
    return none_unless_raised();
}
