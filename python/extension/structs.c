/* The structs of optim.h as dicts, and the members of its enums as strings. */
#include "extension.h"

#include <string.h>

/* -- The tables. Each ends with a row that has no name. */

struct constant {
    const char *name;
    uint32_t value;
};

static const struct constant backends[] = {
    {"cpu", OPTIM_BACKEND_CPU}, {"cuda", OPTIM_BACKEND_CUDA}, {0}};
static const struct constant dtypes[] = {{"default", OPTIM_DTYPE_DEFAULT},
                                         {"f32", OPTIM_F32},
                                         {"f64", OPTIM_F64},
                                         {"f16", OPTIM_F16},
                                         {"bf16", OPTIM_BF16},
                                         {0}};
static const struct constant sparsities[] = {{"dense", OPTIM_DENSE},
                                             {"sparse", OPTIM_SPARSE},
                                             {"sparse_lazy", OPTIM_SPARSE_LAZY},
                                             {"sparse_lazy_per_row", OPTIM_SPARSE_LAZY_PER_ROW},
                                             {0}};

#define MOMENT_CONSTANT(id, name, ...) {name, id},
#define MASTER_CONSTANT(id, name, ...) {name, (id)-FIRST_MASTER},
static const struct constant formats[] = {{"default", OPTIM_FORMAT_DEFAULT},
                                          {"none", OPTIM_FORMAT_NONE},
                                          EACH_MOMENT_FORMAT(MOMENT_CONSTANT){0}};
static const struct constant masters[] = {{"default", OPTIM_MASTER_DEFAULT},
                                          EACH_MASTER_FORMAT(MASTER_CONSTANT){0}};

static const struct constant lr_decays[] = {
    {"constant", OPTIM_LR_CONSTANT}, {"cosine", OPTIM_LR_COSINE}, {"linear", OPTIM_LR_LINEAR}, {0}};

#define STATE_CONSTANT(name, field, key, ...) {#field, OPTIM_##name},
static const struct constant states[] = {EACH_STATE(STATE_CONSTANT){0}};

enum type { BOOLEAN, INT32, INT64, UINT64, DOUBLE, TEXT, ADDRESS, ENUMERATION };

struct field {
    const char *name;
    size_t offset;
    enum type type;
    const struct constant *constants; /* of an enum */
};

/* clang-format off */
/* A field of any other type does not compile. */
#define TYPE_OF(member) _Generic((member),                                                         \
    bool: BOOLEAN, int32_t: INT32, int64_t: INT64, uint64_t: UINT64, double: DOUBLE,               \
    const char *: TEXT, void *: ADDRESS, const void *: ADDRESS, int64_t *: ADDRESS,                \
    float *: ADDRESS, double *: ADDRESS, optim_measurement *: ADDRESS,                             \
    const int32_t *: ADDRESS, const int64_t *: ADDRESS, const float *: ADDRESS,                    \
    const double *: ADDRESS)

#define FIELD(type, name) {#name, offsetof(type, name), TYPE_OF((type){0}.name), NULL}
#define ENUM_FIELD(type, name, constants) {#name, offsetof(type, name), ENUMERATION, constants}
/* clang-format on */

#define FORMAT_FIELDS(type)                                                                        \
    ENUM_FIELD(type, master_format, masters), ENUM_FIELD(type, moment1_format, formats),           \
        ENUM_FIELD(type, moment2_format, formats), ENUM_FIELD(type, grad_sum_format, formats)

static const struct field config_fields[] = {
    FIELD(optim_config, lr),
    FIELD(optim_config, beta1),
    FIELD(optim_config, beta2),
    FIELD(optim_config, eps),
    FIELD(optim_config, weight_decay),
    FIELD(optim_config, decoupled_decay),
    FIELD(optim_config, amsgrad),
    FIELD(optim_config, maximize),
    FIELD(optim_config, eps_before_correction),
    FIELD(optim_config, no_bias_correction),
    FORMAT_FIELDS(optim_config),
    FIELD(optim_config, seed),
    FIELD(optim_config, offload),
    FIELD(optim_config, device_lr),
    FIELD(optim_config, device_beta1),
    FIELD(optim_config, device_beta2),
    ENUM_FIELD(optim_config, device_dtype, dtypes),
    FIELD(optim_config, max_tensor_norm),
    FIELD(optim_config, max_norm_ratio),
    FIELD(optim_config, norm_decay),
    FIELD(optim_config, ema_decay),
    FIELD(optim_config, cautious_decay),
    {0},
};

#define STATE_ADDRESS(name, field, key, ...) FIELD(optim_tensor, field),
static const struct field tensor_fields[] = {
    FIELD(optim_tensor, name),
    FIELD(optim_tensor, data),
    FIELD(optim_tensor, grad),
    FIELD(optim_tensor, count),
    FIELD(optim_tensor, shape),
    FIELD(optim_tensor, dims),
    FIELD(optim_tensor, group),
    FIELD(optim_tensor, noise_key),
    ENUM_FIELD(optim_tensor, dtype, dtypes),
    ENUM_FIELD(optim_tensor, grad_dtype, dtypes),
    FORMAT_FIELDS(optim_tensor),
    FIELD(optim_tensor, first_element),
    ENUM_FIELD(optim_tensor, sparsity, sparsities),
    FIELD(optim_tensor, row_width),
    FIELD(optim_tensor, step),
    FIELD(optim_tensor, factors),
    FIELD(optim_tensor, float_step),
    FIELD(optim_tensor, measurement),
    EACH_STATE(STATE_ADDRESS){0},
};

static const struct field rows_fields[] = {
    FIELD(optim_rows, indices), FIELD(optim_rows, values), FIELD(optim_rows, count), {0}};

static const struct field new_rows_fields[] = {FIELD(optim_new_rows, data),
                                               FIELD(optim_new_rows, row_count),
                                               FIELD(optim_new_rows, row_width),
                                               FIELD(optim_new_rows, sources),
                                               {0}};

static const struct field schedule_fields[] = {FIELD(optim_schedule, warmup_steps),
                                               FIELD(optim_schedule, total_steps),
                                               FIELD(optim_schedule, final_multiplier),
                                               ENUM_FIELD(optim_schedule, decay, lr_decays),
                                               {0}};

static const struct field step_options_fields[] = {
    FIELD(optim_step_options, skip),
    FIELD(optim_step_options, loss_scale),
    FIELD(optim_step_options, grad_multiplier),
    FIELD(optim_step_options, max_grad_norm),
    FIELD(optim_step_options, check_finite),
    FIELD(optim_step_options, zero_grad),
    {0},
};

static const struct field load_options_fields[] = {
    FIELD(optim_load_options, weights),
    FIELD(optim_load_options, maximum_from_moment2),
    FIELD(optim_load_options, keep_hyperparameters),
    FIELD(optim_load_options, weights_only),
    FIELD(optim_load_options, partial),
    FIELD(optim_load_options, allow_growth),
    {0},
};

static const struct field context_options_fields[] = {
    ENUM_FIELD(optim_context_options, backend, backends),
    FIELD(optim_context_options, device),
    FIELD(optim_context_options, stream),
    FIELD(optim_context_options, threads),
    {0},
};

static const struct field context_info_fields[] = {
    ENUM_FIELD(optim_context_info, backend, backends),
    FIELD(optim_context_info, device),
    FIELD(optim_context_info, name),
    FIELD(optim_context_info, threads),
    {0},
};

#define STATE_BYTES(name, field, key, ...) FIELD(optim_layout, field##_bytes),
static const struct field layout_fields[] = {
    FORMAT_FIELDS(optim_layout), FIELD(optim_layout, factors_bytes), EACH_STATE(STATE_BYTES){0}};

#define STATE_MEMORY(name, field, key, ...) FIELD(optim_memory, field),
static const struct field memory_fields[] = {
    FIELD(optim_memory, total),    FIELD(optim_memory, on_gpu), FIELD(optim_memory, offloaded),
    FIELD(optim_memory, overhead), EACH_STATE(STATE_MEMORY){0},
};

static const struct field report_fields[] = {FIELD(optim_report, grad_norm),
                                             FIELD(optim_report, clip),
                                             FIELD(optim_report, skipped),
                                             FIELD(optim_report, tensors_updated),
                                             FIELD(optim_report, tensors_clipped),
                                             FIELD(optim_report, tensors_skipped),
                                             {0}};

/* -- From Python to C. */

static int to_constant(PyObject *name, const char *of, const struct constant *constant,
                       uint32_t *value) {
    for (; constant->name && PyUnicode_Check(name); constant++) {
        if (PyUnicode_CompareWithASCIIString(name, constant->name) == 0) {
            *value = constant->value;
            return true;
        }
    }
    PyErr_Format(PyExc_ValueError, "%s cannot be %R", of, name);
    return false;
}

int to_state(PyObject *field_name, optim_state *state) {
    return to_constant(field_name, "state", states, state);
}

int to_address(PyObject *integer_or_none, void **address) {
    *address = integer_or_none == Py_None ? NULL : PyLong_AsVoidPtr(integer_or_none);
    return !PyErr_Occurred();
}

static bool set_field(const struct field *field, PyObject *value, void *place) {
    switch (field->type) {
    case BOOLEAN:
        *(bool *)place = PyObject_IsTrue(value) > 0;
        return !PyErr_Occurred();
    case INT32:
        return PyArg_Parse(value, "i", place);
    case INT64:
        return PyArg_Parse(value, "L", place);
    case UINT64:
        return PyArg_Parse(value, "K", place);
    case DOUBLE:
        return PyArg_Parse(value, "d", place);
    case TEXT:
        return PyArg_Parse(value, "z", place);
    case ADDRESS:
        return to_address(value, place);
    default:
        return to_constant(value, field->name, field->constants, place);
    }
}

static int set_fields(PyObject *dict, const char *type, const struct field *fields, void *target) {
    if (!PyDict_Check(dict)) {
        PyErr_Format(PyExc_TypeError, "%s must be given as a dict, not as %R", type, dict);
        return false;
    }
    PyObject *key = NULL, *value = NULL;
    for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &key, &value);) {
        const char *name = PyUnicode_AsUTF8AndSize(key, NULL);
        if (!name)
            return false;
        const struct field *field = fields;
        while (field->name && (field->name[0] != name[0] || strcmp(field->name, name) != 0))
            field++;
        if (!field->name) {
            PyErr_Format(PyExc_AttributeError, "%s has no field %R in Python", type, key);
            return false;
        }
        if (!set_field(field, value, (char *)target + field->offset))
            return false;
    }
    return true;
}

int to_config(PyObject *dict, optim_config *config) {
    *config = (optim_config)OPTIM_ADAMW_DEFAULTS;
    return set_fields(dict, "optim_config", config_fields, config);
}

int to_context_options(PyObject *dict, optim_context_options *options) {
    *options = (optim_context_options){OPTIM_CONTEXT_OPTIONS_INIT};
    return set_fields(dict, "optim_context_options", context_options_fields, options);
}

int to_load_options(PyObject *dict, optim_load_options *options) {
    *options = (optim_load_options){OPTIM_LOAD_OPTIONS_INIT};
    return set_fields(dict, "optim_load_options", load_options_fields, options);
}

int to_rows(PyObject *dict, optim_rows *rows) {
    *rows = (optim_rows){OPTIM_ROWS_INIT};
    return set_fields(dict, "optim_rows", rows_fields, rows);
}

int to_new_rows(PyObject *dict, optim_new_rows *rows) {
    *rows = (optim_new_rows){OPTIM_NEW_ROWS_INIT};
    return set_fields(dict, "optim_new_rows", new_rows_fields, rows);
}

int to_schedule(PyObject *dict, optim_schedule *schedule) {
    *schedule = (optim_schedule){OPTIM_SCHEDULE_INIT};
    return set_fields(dict, "optim_schedule", schedule_fields, schedule);
}

int to_step_options(PyObject *dict, optim_step_options *options) {
    *options = (optim_step_options){OPTIM_STEP_OPTIONS_INIT};
    return set_fields(dict, "optim_step_options", step_options_fields, options);
}

int to_tensor(PyObject *dict, optim_tensor *tensor) {
    *tensor = (optim_tensor){OPTIM_TENSOR_INIT};
    return set_fields(dict, "optim_tensor", tensor_fields, tensor);
}

/* -- From C to Python. */

static PyObject *from_constant(const struct field *field, uint32_t value) {
    for (const struct constant *constant = field->constants; constant->name; constant++) {
        if (constant->value == value)
            return PyUnicode_FromString(constant->name);
    }
    return PyErr_Format(PyExc_ValueError, "%s is %u, which has no name", field->name, value);
}

static PyObject *get_field(const struct field *field, const void *place) {
    switch (field->type) {
    case BOOLEAN:
        return PyBool_FromLong(*(const bool *)place);
    case INT32:
        return PyLong_FromLong(*(const int32_t *)place);
    case INT64:
        return PyLong_FromLongLong(*(const int64_t *)place);
    case UINT64:
        return PyLong_FromUnsignedLongLong(*(const uint64_t *)place);
    case DOUBLE:
        return PyFloat_FromDouble(*(const double *)place);
    case TEXT:
        return PyUnicode_FromString(*(const char *const *)place);
    case ADDRESS:
        return PyLong_FromVoidPtr(*(void *const *)place);
    default:
        return from_constant(field, *(const uint32_t *)place);
    }
}

static PyObject *get_fields(const struct field *field, const void *source) {
    PyObject *dict = PyDict_New();
    for (; dict && field->name; field++) {
        PyObject *value = get_field(field, (const char *)source + field->offset);
        if (!value || PyDict_SetItemString(dict, field->name, value) != 0)
            Py_CLEAR(dict);
        Py_XDECREF(value);
    }
    return dict;
}

PyObject *from_config(const optim_config *config) {
    return get_fields(config_fields, config);
}

PyObject *from_context_info(const optim_context_info *info) {
    return get_fields(context_info_fields, info);
}

PyObject *from_layout(const optim_layout *layout) {
    return get_fields(layout_fields, layout);
}

PyObject *from_memory(const optim_memory *memory) {
    return get_fields(memory_fields, memory);
}

PyObject *from_report(const optim_report *report) {
    return get_fields(report_fields, report);
}
