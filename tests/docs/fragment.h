/* What a fragment of C in the docs may use without declaring it. */
#ifndef DOCS_FRAGMENT_H
#define DOCS_FRAGMENT_H

#include <cblas.h>
#include <cuda_runtime_api.h>
#include <math.h>
#include <optim.h>
#include <optim_nccl.h>
#include <stdio.h>

#ifdef FRAGMENT_USES_MPI
#include <mpi.h>
#include <optim_mpi.h>
#endif

extern optim_context *context;
extern optim_optimizer *optimizer;
extern optim_config config;
extern cudaStream_t stream;
extern ncclComm_t communicator;
extern int64_t id, n, m, steps, *tokens;
extern float *w, *dw, *b, *db, *moment1, *moment2, *x, *dy, *table, *token_grads;
extern struct progress { int epoch; } progress;

void take_note(void *user, const char *key, const char *value);

#endif
