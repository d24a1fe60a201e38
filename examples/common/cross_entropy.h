/* Softmax and its cross-entropy with the labels. */
#ifndef EXAMPLES_CROSS_ENTROPY_H
#define EXAMPLES_CROSS_ENTROPY_H

typedef struct score {
    double loss; /* summed over the rows */
    int correct; /* the rows whose largest logit is the label's */
} score;

/* Also writes the gradient of the mean loss. Both matrices are [rows][classes]. */
score cross_entropy(int rows, int classes, const float *logits, const int *labels, float *grad);

#endif
