/* The parts of records.h that a usual step does not need. */
#include "extension.h"

#include <string.h>

int to_record_layout(PyObject *tuple, struct record_layout *at) {
    return tuple == Py_None ||
           PyArg_ParseTuple(tuple, "iiiiiiiiiiKKKKK", &at->tensor, &at->storage, &at->autograd,
                            &at->counter, &at->dims, &at->end, &at->data, &at->bytes, &at->grad,
                            &at->version, &at->tensor_class, &at->storage_class,
                            &at->autograd_class, &at->no_tensor, &at->one_user);
}

bool reserve_answers(struct answers *answers, Py_ssize_t count) {
    size_t capacity = 16;
    while (capacity < 2 * (size_t)count)
        capacity *= 2;
    if (capacity <= answers->capacity)
        return true;
    struct answer *kept = PyMem_Calloc(capacity, sizeof *kept);
    if (!kept)
        return PyErr_NoMemory();
    PyMem_Free(answers->kept);
    *answers = (struct answers){kept, capacity, 0};
    return true;
}

void keep_answer(struct answers *answers, struct answer answer) {
    if (2 * ++answers->count > answers->capacity) {
        memset(answers->kept, 0, answers->capacity * sizeof answer);
        answers->count = 1;
    }
    *answer_for(answers, answer.hash) = answer;
}
