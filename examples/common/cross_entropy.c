#include "cross_entropy.h"

#include <math.h>

/* Subnormal gradients slow BLAS down, and a probability of e^-40 is as good as none. */
static const float LOWEST_EXPONENT = -40;

score cross_entropy(int rows, int classes, const float *logits, const int *labels, float *grad) {
    score total = {0};
    for (int row = 0; row < rows; row++, logits += classes, grad += classes) {
        int best = 0;
        for (int i = 1; i < classes; i++)
            if (logits[i] > logits[best])
                best = i;
        /* Measured from the largest logit, no exponential overflows. */
        float sum = 0;
        for (int i = 0; i < classes; i++) {
            float exponent = logits[i] - logits[best];
            grad[i] = exponent < LOWEST_EXPONENT ? 0 : expf(exponent);
            sum += grad[i];
        }
        for (int i = 0; i < classes; i++)
            grad[i] = (grad[i] / sum - (float)(i == labels[row])) / (float)rows;
        total.loss += (double)(logf(sum) + (logits[best] - logits[labels[row]]));
        total.correct += best == labels[row];
    }
    return total;
}
