/* Filling a lazy table's state, so that only the pages in use take memory. */
#include "extension.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static bool is_zero(const char *bytes, size_t count) {
    return bytes[0] == 0 && memcmp(bytes, bytes + 1, count - 1) == 0;
}

static size_t page_bytes(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

/* `to` is from malloc, whose pages read as zeros once they have been given back. */
static void zero(char *to, size_t bytes) {
    const size_t page = page_bytes(), head = -(uintptr_t)to % page;
    const size_t whole = bytes > head ? (bytes - head) / page * page : 0;
    /* Locked pages cannot be given back. */
    if (whole == 0 || madvise(to + head, whole, MADV_DONTNEED) != 0) {
        memset(to, 0, bytes);
        return;
    }
    (void)madvise(to + head, whole, MADV_NOHUGEPAGE); /* one row would make a whole one resident */
    memset(to, 0, head);
    memset(to + head + whole, 0, bytes - head - whole);
}

/* With NULL it only counts. */
static size_t copy_unless_zero(char *to, const char *from, size_t bytes) {
    const size_t page = page_bytes();
    size_t copied = 0;
    for (size_t done = 0, here = 0; done < bytes; done += here) {
        here = page - ((uintptr_t)to + done) % page;
        here = here < bytes - done ? here : bytes - done;
        if (is_zero(from + done, here))
            continue;
        copied += here;
        if (to)
            memcpy(to + done, from + done, here);
    }
    return copied;
}

static PyObject *fill_sparingly(PyObject *Py_UNUSED(module), PyObject *arguments) {
    void *to = NULL, *from = NULL;
    unsigned long long bytes = 0;
    if (!PyArg_ParseTuple(arguments, "O&KO&", to_address, &to, &bytes, to_address, &from))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    if (to)
        zero(to, bytes);
    const size_t copied = from ? copy_unless_zero(to, from, bytes) : 0;
    PyEval_RestoreThread(thread);
    return PyLong_FromSize_t(copied);
}

PyMethodDef page_functions[] = {{"fill_sparingly", fill_sparingly, METH_VARARGS, NULL}, {0}};
