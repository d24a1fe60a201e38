/* Labelled images in the IDX files of MNIST and its relatives. */
#ifndef EXAMPLES_IDX_H
#define EXAMPLES_IDX_H

#include <stdint.h>

typedef struct image_set {
    int count, rows, columns; /* each at least 1, and rows * columns fits an int */
    uint8_t *pixels;          /* [count][rows][columns] */
    uint8_t *labels;          /* [count] */
} image_set;

/* Reads SPLIT-images-idx3-ubyte and SPLIT-labels-idx1-ubyte, gzipped or not, with a dash or a dot
 * before "idx". It fails unless both are whole, they agree, and every label is below `classes`. */
image_set idx_load(const char *folder, const char *split, int classes);

uint32_t idx_crc(const image_set *set);

void idx_free(image_set *set);

#endif
