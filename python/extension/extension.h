/* liboptim._C, the Python package's binding to the library. liboptim/_C.pyi describes it. */
#ifndef EXTENSION_H
#define EXTENSION_H

/* The stable ABI, so that one build serves every Python from 3.10 on. */
#define Py_LIMITED_API 0x030A0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <optim.h>

#include "fused/state.h"
#include "records.h"

/* -- library.c: a liboptim.so that is chosen at run time. */

#define EACH_FUNCTION(X)                                                                           \
    X(optim_accumulate)                                                                            \
    X(optim_add)                                                                                   \
    X(optim_add_group)                                                                             \
    X(optim_allocate_pinned)                                                                       \
    X(optim_apply)                                                                                 \
    X(optim_context_create)                                                                        \
    X(optim_context_destroy)                                                                       \
    X(optim_context_get_info)                                                                      \
    X(optim_context_set_stream)                                                                    \
    X(optim_context_set_threads)                                                                   \
    X(optim_create)                                                                                \
    X(optim_destroy)                                                                               \
    X(optim_get_config)                                                                            \
    X(optim_get_context)                                                                           \
    X(optim_get_grad_norms)                                                                        \
    X(optim_get_layout)                                                                            \
    X(optim_get_lr_multiplier)                                                                     \
    X(optim_get_memory)                                                                            \
    X(optim_get_report)                                                                            \
    X(optim_get_step_count)                                                                        \
    X(optim_get_tensor)                                                                            \
    X(optim_keep_grad_norms)                                                                       \
    X(optim_last_error)                                                                            \
    X(optim_load)                                                                                  \
    X(optim_measure)                                                                               \
    X(optim_plan_create)                                                                           \
    X(optim_prepare)                                                                               \
    X(optim_read_state)                                                                            \
    X(optim_release_graphs)                                                                        \
    X(optim_release_pinned)                                                                        \
    X(optim_remove)                                                                                \
    X(optim_resize)                                                                                \
    X(optim_save)                                                                                  \
    X(optim_schedule_at)                                                                           \
    X(optim_set_config)                                                                            \
    X(optim_set_data)                                                                              \
    X(optim_set_grad)                                                                              \
    X(optim_set_group)                                                                             \
    X(optim_set_lr)                                                                                \
    X(optim_set_lr_multiplier)                                                                     \
    X(optim_set_lr_scale)                                                                          \
    X(optim_set_pass_count)                                                                        \
    X(optim_set_rows)                                                                              \
    X(optim_set_step_count)                                                                        \
    X(optim_set_step_options)                                                                      \
    X(optim_status_name)                                                                           \
    X(optim_step)                                                                                  \
    X(optim_use_ema)                                                                               \
    X(optim_version)                                                                               \
    X(optim_write_state)

#define FUNCTION_POINTER(name) __typeof__(name) *(name);
struct api {
    EACH_FUNCTION(FUNCTION_POINTER)
};

extern PyType_Spec library_spec;

/* Raises OptimError unless the status is OPTIM_OK. */
bool succeeded(const struct api *api, optim_status status);

/* Calls a function of the library while Python's other threads run, and gives `succeeded`. */
#define CALL(api, function, ...)                                                                   \
    __extension__({                                                                                \
        PyThreadState *thread_ = PyEval_SaveThread();                                              \
        const optim_status status_ = (api)->function(__VA_ARGS__);                                 \
        PyEval_RestoreThread(thread_);                                                             \
        succeeded(api, status_);                                                                   \
    })

/* -- optimizer.c: an optimizer or a plan. */

typedef struct {
    PyObject ob_base;
    struct api api;
    optim_optimizer *handle; /* NULL once closed, which the library refuses */
} Optimizer;

extern PyType_Spec optimizer_spec;
extern PyTypeObject *optimizer_type;

/* The object owns the handle, which is destroyed if this fails. */
PyObject *wrap_optimizer(const struct api *api, optim_optimizer *handle);

/* -- checkpoints.c: two more of its methods. */

PyObject *save_checkpoint(Optimizer *self, PyObject *arguments);
PyObject *load_checkpoint(Optimizer *self, PyObject *arguments);

/* -- arrays.c: an optimizer over any arrays. */

PyObject *arrays_type(void);

/* -- structs.c: the structs of optim.h as dicts.
 *
 * Each to_ function is a converter for PyArg_ParseTuple's "O&". A tensor borrows its name from the
 * dict. */

int to_address(PyObject *integer_or_none, void **address);
int to_state(PyObject *field_name, optim_state *state);
int to_config(PyObject *dict, optim_config *config);
int to_context_options(PyObject *dict, optim_context_options *options);
int to_load_options(PyObject *dict, optim_load_options *options);
int to_rows(PyObject *dict, optim_rows *rows);
int to_new_rows(PyObject *dict, optim_new_rows *rows);
int to_schedule(PyObject *dict, optim_schedule *schedule);
int to_step_options(PyObject *dict, optim_step_options *options);
int to_tensor(PyObject *dict, optim_tensor *tensor);

PyObject *from_config(const optim_config *config);
PyObject *from_context_info(const optim_context_info *info);
PyObject *from_layout(const optim_layout *layout);
PyObject *from_memory(const optim_memory *memory);
PyObject *from_report(const optim_report *report);

/* -- records.c, which records.h describes. */

int to_record_layout(PyObject *tuple, struct record_layout *at);
bool reserve_answers(struct answers *answers, Py_ssize_t count);
void keep_answer(struct answers *answers, struct answer answer);

/* -- signatures.c: how a tensor lies in memory. */

struct tensor_reader {
    const void *exchange_api; /* DLPack's, or NULL */
    PyObject *plain_types[2]; /* which that can read */
    PyObject *stored_type;    /* whose bytes are at ._whole.steppable */
    PyObject *describe;       /* for all else: gives a signature and an address */
    PyObject *describe_rows;  /* gives a signature and the fields of optim_rows */
    PyObject *is_neg;         /* the method of Tensor */
    PyObject *whole_name, *steppable_name, *factors_name;
    struct record_layout record_layout;
    struct answers answers;
};

/* The signature is a hash of all but the address. It is 0 for what the library cannot be given. */
struct placement {
    uint64_t signature;
    void *address;
};

/* A tensor on a CPU or a GPU whose memory holds just its values, row by row. */
struct flat_tensor {
    uint64_t type, shape; /* hashes; the first is of the dtype, the device and the dimensions */
    int64_t count;
    void *address;
    char host_typecode; /* as in `followed_step`, or 0 */
};

static inline bool is_plain(const struct tensor_reader *reader, PyObject *tensor) {
    const PyObject *type = (PyObject *)Py_TYPE(tensor);
    return type == reader->plain_types[0] || type == reader->plain_types[1];
}

/* NULL unless it is of a plain type, and its record of the usual kind. */
static inline const uint64_t *plain_record(const struct tensor_reader *reader, PyObject *tensor) {
    return is_plain(reader, tensor) ? record_of(&reader->record_layout, tensor) : NULL;
}

/* For an #if after dlpack.h. */
#define HAS_EXCHANGE_API (DLPACK_MAJOR_VERSION == 1 && DLPACK_MINOR_VERSION >= 3)

const void *exchange_api_in(PyObject *capsule);

/* False unless PyTorch has been asked about a tensor with such a record, which may be NULL. */
static inline bool recall(const struct tensor_reader *reader, const uint64_t *record,
                          struct placement *found) {
    struct records records;
    if (!read_records(&reader->record_layout, record, &records))
        return false;
    const struct answer *known = answer_for(&reader->answers, records.hash);
    *found = (struct placement){known->signature, (void *)(records.data + known->offset)};
    return known->hash != 0;
}

/* False if that has raised. */
bool read_tensor(struct tensor_reader *reader, PyObject *tensor, struct placement *found);

/* The same for a sparse gradient. */
bool read_rows(const struct tensor_reader *reader, PyObject *grad, uint64_t *signature,
               optim_rows *rows);

/* False for any other object, or if it cannot tell. It does not raise. */
bool read_flat_tensor(const struct tensor_reader *reader, PyObject *tensor,
                      struct flat_tensor *found);

/* -- settings.c */

/* Of the values of these keys in a list of groups. It is 0 if one could change in place. */
uint64_t hash_settings(PyObject *groups, PyObject *keys);

/* Gives a plan the groups' lr and betas, whose keys these are. False if that takes Python, or has
 * raised. */
bool follow_schedules(Optimizer *plan, PyObject *groups, PyObject *keys);

/* -- file.c: writing a file as optim_save does. */

extern PyMethodDef file_functions[];

/* -- pages.c */

extern PyMethodDef page_functions[];

/* -- backward.c */

extern PyMethodDef backward_functions[];

/* -- block.c */

extern PyType_Spec block_spec;

/* -- table.c, which table.h describes. */

extern PyType_Spec table_spec;

#endif
