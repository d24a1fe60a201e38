/* The sizes of a model's tensors, from any of the files that tell them. Each call may fail(). */
#ifndef FOOTPRINT_MODEL_H
#define FOOTPRINT_MODEL_H

#include "base/heap.h"
#include "patterns.h"

struct parameter {
    int64_t count;        /* of real numbers */
    optim_dtype dtype;    /* 0 if the file does not tell */
    int64_t packed_bytes; /* as stored, if the library does not know the dtype */
    bool is_complex;
    bool is_trained;
};

struct model {
    struct patterns include, exclude;
    const char *prefix; /* of the names that are being read */
    bool reads_adapter, has_adapter, has_base;

    struct allocation storage;
    struct parameter *tensors;
    int64_t tensor_count, parameters; /* frozen ones too */
    int64_t trained_tensors, trained_parameters;
    int64_t buffers;                  /* entries such as attention masks */
    int64_t left_out;                 /* entries of other dtypes, and a checkpoint's state */
    int64_t by_dtype[OPTIM_BF16 + 1]; /* trained parameters, where the file tells their dtype */
    struct {
        int64_t count;
        char dtype[16];
    } largest_other; /* of the entries that are left out for their dtype */
};

/* Each path is a .safetensors file, a .json index of shards, a folder, or else a list in text.
 * `model` starts with its patterns, and is otherwise zero. */
void read_model(struct model *model, char *const *paths, int count);

/* That of most trained parameters; f32 if the file does not tell. */
optim_dtype usual_dtype(const struct model *model);

/* -- For the readers. */

void add_to_model(struct model *model, const char *name, size_t length, struct parameter parameter);

/* Of a checkpoint of liboptim's, only the weights count. */
struct source;
struct entry;
void add_entry(struct model *model, const struct source *source, const struct entry *entry);

void read_file(struct model *model, const char *path);
void read_folder(struct model *model, const char *folder);

/* Whether it is the file of an adapter from PEFT or diffusers, or a folder with only that. */
bool is_adapter(const char *path);

/* Whether an entry of an adapter's file repeats another, or a frozen weight of its base model. */
bool is_surplus(const char *adapter, const char *name);

/* Without a byte order mark. The caller frees it. */
char *text_of(const char *path);

/* Passes over the start of a JSON object's next member. NULL at the end of the object. */
struct scanner;
const char *next_key(struct scanner *scanner, bool is_first);

/* Both rewrite `text`. */
void read_list(struct model *model, char *text);
void read_index(struct model *model, char *text, const char *path);

const char *file_name_of(const char *path);

/* The first `length` bytes of `folder`, and then `name`. The caller frees it. */
char *joined(const char *folder, size_t length, const char *name);

#endif
