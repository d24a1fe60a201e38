/* Copying the structs that start with their size. A program may have been built with an older
 * header, whose structs are shorter, so nothing else reads or writes a struct of the caller's. */
#ifndef API_SIZED_H
#define API_SIZED_H

#include "api/struct_versions.h"
#include "base/error.h"

/* Fails for NULL, and for a size that no release has had. */
optim_status check_sized(const struct sized_type *type, const char *argument, const void *given);

/* Fields that the caller's struct lacks become zero, and `size` stays the caller's. After a
 * failure, all are zero. */
optim_status copy_in(const struct sized_type *type, const char *argument, const void *given,
                     void *ours);

/* The same from an array, whose stride is the size of its first element. Read that one first. */
optim_status copy_element_in(const struct sized_type *type, const char *argument, const void *array,
                             int64_t index, void *ours);

/* Writes the fields that the caller's struct has, but for `size`. It has passed check_sized. */
void copy_out(const struct sized_type *type, const void *ours, void *given);

#define CHECK_SIZED(type, given) check_sized(&sized_##type, #given, (const type *){given})
#define COPY_IN(type, given, ours)                                                                 \
    copy_in(&sized_##type, #given, (const type *){given}, (type *){ours})
#define COPY_ELEMENT_IN(type, array, index, ours)                                                  \
    copy_element_in(&sized_##type, #array, (const type *){array}, index, (type *){ours})
#define COPY_OUT(type, ours, given) copy_out(&sized_##type, (const type *){ours}, (type *){given})

/* For an argument whose NULL means the same as a struct of zeros. */
#define COPY_OPTIONAL_IN(type, given, ours)                                                        \
    ((given) ? COPY_IN(type, given, ours) : (*(ours) = (type){0}, (optim_status)OPTIM_OK))

#endif
