/* max(x, 0), in place. */
#ifndef EXAMPLES_RELU_H
#define EXAMPLES_RELU_H

#include <stdint.h>

void relu_forward(int64_t count, float *values);

/* Turns the gradient of the outputs into that of the inputs. */
void relu_backward(int64_t count, const float *outputs, float *grad);

#endif
