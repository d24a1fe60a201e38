/* Borrowing the memory of any array that speaks DLPack, for the length of one call. */
#ifndef LOANS_H
#define LOANS_H

#include "extension.h"

#include <dlpack.h>

/* Where a call works. */
struct workplace {
    DLDevice device; /* kDLCPU or kDLCUDA; with type 0, an array may be on either */
    void *stream;
    bool must_wait; /* a lender will not order its later work after the call's */
};

/* What an error calls the array, such as "the gradient of" and "bias". */
struct label {
    const char *role, *name;
};

struct loan {
    const DLTensor *tensor;
    void *address;
    int64_t count;
    bool is_writable;
    PyObject *capsule; /* from __dlpack__ */
    void *managed;     /* or from the exchange API */
};

bool prepare_loans(void);

/* Takes the stream on which the array's framework is working, if it tells. */
bool follow_stream(PyObject *array, struct workplace *place);

/* Raises unless the array is contiguous and on the device. A zeroed loan is to be given, and to be
 * given back even after a failure. */
bool borrow(PyObject *array, struct label label, struct workplace *place, struct loan *loan);

/* No exception may be set. */
void give_back(struct loan *loan);

/* Pinned memory is the CPU's, and managed memory a GPU's. */
DLDevice device_of(const DLTensor *tensor);

/* Raises, with the label before the text, and gives false. */
bool refuse(PyObject *kind, struct label label, const char *format, ...);

#endif
