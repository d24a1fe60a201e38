/* Borrowing the memory of any array that speaks DLPack, for the length of one call. */
#ifndef LOANS_H
#define LOANS_H

#include "extension.h"

#include <dlpack.h>

/* A loan's shape lasts only while it is among the latest so many: the weights, indices and values
 * of one tensor. Its memory lasts until give_back. */
enum { LOANS_AT_ONCE = 3 };

/* Where a call works. */
struct workplace {
    DLDevice device; /* kDLCPU or kDLCUDA; with type 0, an array may be on either */
    void *stream;
    bool must_wait;                 /* a lender will not order its later work after the call's */
    PyObject *kept;                 /* a list of what must last as long as the call, or NULL */
    PyObject *brief[LOANS_AT_ONCE]; /* the latest capsules that need not */
    size_t brief_count;
};

/* What an error calls the array, such as "the gradient of" and "bias". */
struct label {
    const char *role, *name;
};

struct loan {
    DLTensor tensor;
    void *address;
    int64_t count;
    bool is_writable;
};

enum use { TO_READ, TO_WRITE };

bool prepare_loans(void);

/* Takes the stream on which the array's framework is working, if it tells. */
bool follow_stream(PyObject *array, struct workplace *place);

/* Raises unless the array is contiguous, on the device and fit for the use. The array must outlive
 * the call. */
bool borrow(PyObject *array, enum use use, struct label label, struct workplace *place,
            struct loan *loan);

/* Until give_back. It takes over the reference, which is NULL after an error. */
bool keep(PyObject *object, struct workplace *place);

/* Ends all of a call's loans, also after a failure. */
void give_back(struct workplace *place);

/* Pinned memory is the CPU's, and managed memory a GPU's. */
DLDevice device_of(const DLTensor *tensor);

/* Raises, with the label before the text, and gives false. */
bool refuse(PyObject *kind, struct label label, const char *format, ...);

#endif
