/* A sparse gradient, and finding its rows once they are sorted. */
#ifndef FUSED_ROWS_H
#define FUSED_ROWS_H

#include "base/sort.h"
#include "fused/slice.h"

/* A sparse tensor's part in one step.
 *
 * Sorted, its entries have the row as key and the place in the input as value. The first entry of
 * each row stands for the row: it has the sum of the row's values, and the others count as zeros.
 * The norm takes the entries in that order, as a dense tensor of count * row_width elements. */
struct sparse_item {
    const void *indices;
    char *values;
    struct keyed *scratch; /* room for 2 * count, and then the backend's row_sum_bytes */
    const struct keyed *sorted;
    int64_t count;
    int64_t row_count; /* which the indices must be below */
    int32_t slot;
    int32_t first_chunk;
    int32_t grad_dtype; /* f64 exactly if the weights are */
    bool narrow_indices;

    /* Only on a GPU, for a list that holds the rows of so many ranks; otherwise 0. Each row's sum
     * is divided by that number, the tensor starts at `first_row`, and other rows are passed over.
     */
    int32_t ranks;
    int64_t first_row;
};

SHARED int64_t index_at(const struct sparse_item *item, int64_t place) {
    return item->narrow_indices ? ((const int32_t *)item->indices)[place]
                                : ((const int64_t *)item->indices)[place];
}

SHARED int64_t row_count_of(const struct device_tensor *tensor) {
    return tensor->count / tensor->row_width;
}

SHARED bool leads_row(const struct sparse_item *item, int64_t entry) {
    return entry == 0 || item->sorted[entry - 1].key != item->sorted[entry].key;
}

/* The first entry in [low, high) whose row is at least `row`, or `high`. */
SHARED int64_t first_entry_from(const struct sparse_item *item, uint64_t row, int64_t low,
                                int64_t high) {
    while (low < high) {
        const int64_t middle = low + (high - low) / 2;
        if (item->sorted[middle].key < row)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

SHARED bool is_of_row(const struct sparse_item *item, int64_t entry, uint64_t row) {
    return entry < item->count && item->sorted[entry].key == row;
}

/* The entry after the last that has the same row. It gallops, since most rows come once. The rows
 * may be in any order. */
SHARED int64_t end_of_row(const struct sparse_item *item, int64_t entry) {
    const uint64_t row = item->sorted[entry].key;
    int64_t reach = 1;
    for (; is_of_row(item, entry + reach, row); reach *= 2)
        entry += reach;
    for (reach /= 2; reach > 0; reach /= 2)
        entry += is_of_row(item, entry + reach, row) ? reach : 0;
    return entry + 1;
}

/* Where an entry's values are, from `column` on. */
SHARED char *values_of(const struct sparse_item *item, const struct device_tensor *tensor,
                       int64_t entry, int64_t column) {
    const int64_t element = (int64_t)item->sorted[entry].value * tensor->row_width + column;
    return item->values + element * dtype_bytes(item->grad_dtype);
}

#endif
