/* The kernels that make a sparse gradient a message of fixed size, and move the updated rows. */
#include "gpu/host/sharding.cuh"
#include "gpu/kernels/rows.cuh"

namespace gpu {

struct row_merge_arguments {
    struct sparse_item item;
    int64_t row_width, room;
    int64_t *rows;
    char *sums;
};

static __global__ void __launch_bounds__(CTA_THREADS)
    merge_rows_kernel(const __grid_constant__ row_merge_arguments arguments) {
    const struct sparse_item *item = &arguments.item;
    const int64_t width = arguments.row_width;
    for (int64_t i = first_of_thread(); i < arguments.room * width; i += threads_in_grid()) {
        const int64_t entry = i / width, column = i - entry * width;
        const bool has_row = entry < item->count && leads_row(item, entry);
        if (column == 0)
            arguments.rows[entry] = has_row ? (int64_t)item->sorted[entry].key : -1;
        if (has_row)
            with_gradient(item->grad_dtype, [&](auto kind) {
                write_at(arguments.sums, i, sum_of_row<decltype(kind)>(item, width, entry, column));
            });
    }
}

/* A thread takes two bytes, which every dtype has. */
using unit = uint16_t;

SHARED int64_t units_in(const struct row_move &move) {
    return (move.kind == PICK ? 1 : move.ranks) * move.each * move.row_bytes /
           (int64_t)sizeof(unit);
}

/* One rank has offered the bits, and all others zeros. */
LANEWISE unit picked(const struct row_move &move, int64_t i) {
    unit bits = 0;
    for (int32_t rank = 0; rank < move.ranks; rank++)
        bits |= read_at<unit>(move.from, rank * units_in(move) + i);
    return bits;
}

/* A row that several ranks have listed is placed as often, with the same bits. After an abort the
 * entries may hold anything. */
static __global__ void __launch_bounds__(CTA_THREADS)
    move_rows_kernel(const __grid_constant__ struct row_move move) {
    const int64_t width = move.row_bytes / (int64_t)sizeof(unit);
    for (int64_t i = first_of_thread(); i < units_in(move); i += threads_in_grid()) {
        if (move.kind == PICK) {
            write_at(move.to, i, picked(move, i));
            continue;
        }
        const int64_t row = move.rows[i / width];
        const bool is_kept = row >= move.shard_first && row < move.shard_end;
        if (move.kind == OFFER)
            write_at(move.to, i,
                     is_kept ? read_at<unit>(move.weights, row * width + i % width) : unit{});
        else if (!is_kept && row >= 0 && row < move.row_count)
            write_at(move.weights, row * width + i % width, read_at<unit>(move.from, i));
    }
}

optim_status load_shared_rows_kernels() {
    TRY(vendor::load(merge_rows_kernel));
    return vendor::load(move_rows_kernel);
}

optim_status queue_row_merge(const struct device *device, const struct sparse_item *item,
                             int64_t row_width, int64_t room, int64_t *rows, char *sums) {
    return launch_on(device, merge_rows_kernel, ctas_for_elements(room * row_width), CTA_THREADS,
                     row_merge_arguments{*item, row_width, room, rows, sums});
}

optim_status queue_row_move(const struct device *device, const struct row_move *move) {
    return launch_on(device, move_rows_kernel, ctas_for_elements(units_in(*move)), CTA_THREADS,
                     *move);
}

} // namespace gpu
