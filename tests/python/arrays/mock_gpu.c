/* Stands in front of liboptim.so. It does a GPU's work on the CPU, and tells test_streams.py of
 * each call that bears on the order of streams. */
#include <dlfcn.h>
#include <optim.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

void (*on_call)(const char *what, int64_t value);

optim_status optim_context_create(const optim_context_options *options, optim_context **context) {
    on_call(options->backend == OPTIM_BACKEND_CUDA ? "cuda" : "cpu", options->device);
    return REAL(optim_context_create)(NULL, context);
}

optim_status optim_context_set_stream(optim_context *context, void *stream) {
    on_call("stream", (intptr_t)stream);
    return context ? OPTIM_OK : OPTIM_ERROR_INVALID;
}

optim_status optim_step(optim_optimizer *optimizer) {
    on_call("step", 0);
    return REAL(optim_step)(optimizer);
}

optim_status optim_get_report(optim_optimizer *optimizer, optim_report *report) {
    on_call("wait", 0);
    return REAL(optim_get_report)(optimizer, report);
}
