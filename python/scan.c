/* The loops of liboptim.torch that run over every tensor in every step. _scan.py loads them.
 *
 * They need only Python's stable ABI and DLPack's, so one build serves every Python and PyTorch.
 * The little that they use of each is declared here, so that building needs neither one's headers.
 */
#include <optim.h>
#include <sys/types.h>

typedef struct PyObject PyObject;
extern PyObject _Py_NoneStruct;
ssize_t PyList_Size(PyObject *list);
PyObject *PyList_GetItem(PyObject *list, ssize_t index);
int PyDict_Next(PyObject *dict, ssize_t *position, PyObject **key, PyObject **value);

/* DLTensor. */
struct view {
    void *data;
    int32_t device_type, device_id;
    int32_t dims;
    uint32_t dtype; /* its code, bits and lanes */
    const int64_t *shape, *strides;
    uint64_t byte_offset;
};

/* DLPackExchangeAPI, of major version 1. */
struct exchange {
    uint32_t major, minor;
    const void *unused[4];
    int (*view_of)(PyObject *tensor, struct view *view); /* may be NULL; raises if it fails */
};

struct words {
    int64_t *values;
    int64_t capacity, count;
};

enum { NOTHING = -1 };

bool can_scan(const struct exchange *exchange);
int64_t scan_tensors(const struct exchange *exchange, PyObject *tensors, uint64_t *addresses,
                     int64_t *looks, int64_t capacity);
int64_t scan_dicts(PyObject *dicts, int64_t *identities, int64_t capacity);
optim_status set_grads(optim_status (*set_grad)(optim_optimizer *, int64_t, void *),
                       optim_optimizer *plan, const int64_t *ids, const uint64_t *addresses,
                       int64_t count);

static void append(struct words *words, int64_t value) {
    if (words->count < words->capacity)
        words->values[words->count] = value;
    words->count++;
}

static void append_look(struct words *words, const struct view *view) {
    append(words, 2 * (int64_t)view->dims + (view->data != NULL));
    append(words, view->dtype);
    append(words, view->device_type);
    append(words, view->device_id);
    for (int32_t dim = 0; dim < view->dims; dim++) {
        append(words, view->shape[dim]);
        append(words, view->strides[dim]);
    }
}

bool can_scan(const struct exchange *exchange) {
    return exchange->major == 1 && exchange->view_of;
}

/* Writes each tensor's address, and in `looks` all else about it. A None has the address 0. Gives
 * the number of words that the looks take, which may be more than fit, or -1 after raising. */
int64_t scan_tensors(const struct exchange *exchange, PyObject *tensors, uint64_t *addresses,
                     int64_t *looks, int64_t capacity) {
    struct words words = {looks, capacity, 0};
    const ssize_t count = PyList_Size(tensors);
    for (ssize_t i = 0; i < count; i++) {
        PyObject *tensor = PyList_GetItem(tensors, i);
        struct view view = {0};
        if (tensor == &_Py_NoneStruct)
            append(&words, NOTHING);
        else if (exchange->view_of(tensor, &view) == 0)
            append_look(&words, &view);
        else
            return -1;
        addresses[i] = (uintptr_t)view.data + view.byte_offset;
    }
    return words.count;
}

/* The same for the identity of each key and value. It touches neither, which spares the cache. */
int64_t scan_dicts(PyObject *dicts, int64_t *identities, int64_t capacity) {
    struct words words = {identities, capacity, 0};
    const ssize_t count = PyList_Size(dicts);
    for (ssize_t i = 0; i < count; i++) {
        PyObject *dict = PyList_GetItem(dicts, i), *key = NULL, *value = NULL;
        for (ssize_t position = 0; PyDict_Next(dict, &position, &key, &value);) {
            append(&words, (intptr_t)key);
            append(&words, (intptr_t)value);
        }
        append(&words, NOTHING);
    }
    return words.count;
}

/* The function is passed in, since the package chooses its liboptim.so as it starts. */
optim_status set_grads(optim_status (*set_grad)(optim_optimizer *, int64_t, void *),
                       optim_optimizer *plan, const int64_t *ids, const uint64_t *addresses,
                       int64_t count) {
    optim_status status = OPTIM_OK;
    for (int64_t i = 0; i < count && status == OPTIM_OK; i++)
        status = set_grad(plan, ids[i], (void *)(uintptr_t)addresses[i]);
    return status;
}
