/* The CPU's streams and events, which have nothing to order. */
#ifndef CPU_STREAMS_H
#define CPU_STREAMS_H

#include "backend.h"

extern const struct stream_ops cpu_streams;

#endif
