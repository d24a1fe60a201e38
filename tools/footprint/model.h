/* The sizes of a model's tensors, from any of the files that tell them. Each call may fail(). */
#ifndef FOOTPRINT_MODEL_H
#define FOOTPRINT_MODEL_H

#include "base/heap.h"

struct model {
    struct allocation storage;
    int64_t *counts; /* of each tensor's elements */
    int64_t tensor_count, parameters;
    int64_t left_out;                 /* entries of other dtypes, and a checkpoint's state */
    int64_t by_dtype[OPTIM_BF16 + 1]; /* parameters, where the file tells their dtype */
    struct {
        int64_t count;
        char dtype[16];
    } largest_other; /* of the entries that are left out for their dtype */
};

/* A .safetensors file, a .json index of shards, a folder with either, or else a list in text. */
struct model read_model(const char *path);

/* That of most parameters; f32 if the file does not tell. */
optim_dtype usual_dtype(const struct model *model);

/* -- For the readers. */

void add_to_model(struct model *model, int64_t count, int dtype);

/* Of a checkpoint of liboptim's, only the weights count. */
struct source;
struct entry;
void add_entry(struct model *model, const struct source *source, const struct entry *entry);

/* Both rewrite `text`. */
void read_list(struct model *model, char *text);
void read_index(struct model *model, char *text, const char *path);

/* The first `length` bytes of `folder`, and then `name`. The caller frees it. */
char *joined(const char *folder, size_t length, const char *name);

#endif
