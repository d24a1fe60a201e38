/* A stable sort of a sparse gradient's rows: tiles in shared memory, then rounds of merging. It
 * uses no atomics, and its time does not depend on the size of the table. */
#include "gpu/kernels/kernels.cuh"

namespace gpu {

constexpr int SORT_TILE = 1024;

struct tile_arguments {
    struct sparse_item item;
    unsigned *bad_indices;
};

struct merge_arguments {
    struct sparse_item item; /* `sorted` holds sorted runs */
    struct keyed *merged;
    int64_t run_length;
};

/* Places are all different, so ordering by both makes any sort stable. */
LANEWISE bool comes_before(struct keyed a, struct keyed b) {
    return a.key < b.key || (a.key == b.key && a.value < b.value);
}

LANEWISE struct keyed entry_at(const tile_arguments &arguments, int64_t place) {
    if (place >= arguments.item.count)
        return {UINT64_MAX, UINT64_MAX};
    const uint64_t row =
        (uint64_t)index_at(&arguments.item, place) - (uint64_t)arguments.item.first_row;
    if (row < (uint64_t)arguments.item.row_count)
        return {row, (uint64_t)place};
    if (arguments.item.ranks > 0)
        return {(uint64_t)arguments.item.row_count, (uint64_t)place};
    *arguments.bad_indices = 1;
    return {0, (uint64_t)place};
}

/* Batcher's bitonic network. */
static __global__ void __launch_bounds__(CTA_THREADS)
    sort_tile_kernel(const __grid_constant__ tile_arguments arguments) {
    __shared__ struct keyed tile[SORT_TILE];
    const int64_t first = (int64_t)blockIdx.x * SORT_TILE;
    const int count = (int)lesser(arguments.item.count - first, SORT_TILE);
    int padded = 1;
    while (padded < count)
        padded *= 2;
    for (int i = (int)threadIdx.x; i < padded; i += CTA_THREADS)
        tile[i] = entry_at(arguments, first + i);
    __syncthreads();

    for (int length = 2; length <= padded; length *= 2) {
        for (int gap = length / 2; gap > 0; gap /= 2) {
            for (int pair = (int)threadIdx.x; pair < padded / 2; pair += CTA_THREADS) {
                const int low = 2 * pair - (pair & (gap - 1));
                const struct keyed a = tile[low], b = tile[low + gap];
                if (comes_before(b, a) == ((low & length) == 0)) {
                    tile[low] = b;
                    tile[low + gap] = a;
                }
            }
            __syncthreads();
        }
    }
    for (int i = (int)threadIdx.x; i < count; i += CTA_THREADS)
        arguments.item.scratch[first + i] = tile[i];
}

/* An entry's place in a merged pair of runs is its place in its own, plus its rank in the other. On
 * equal rows the earlier run goes first. */
static __global__ void __launch_bounds__(CTA_THREADS)
    merge_kernel(const __grid_constant__ merge_arguments arguments) {
    const struct sparse_item *item = &arguments.item;
    for (int64_t entry = first_of_thread(); entry < item->count; entry += threads_in_grid()) {
        const int64_t left = entry & -(2 * arguments.run_length);
        const int64_t right = lesser(left + arguments.run_length, item->count);
        const int64_t end = lesser(right + arguments.run_length, item->count);
        const struct keyed mine = item->sorted[entry];
        const int64_t place = entry < right ? first_entry_from(item, mine.key, right, end)
                                            : first_entry_from(item, mine.key + 1, left, right);
        arguments.merged[entry + place - right] = mine;
    }
}

optim_status load_sort_kernels() {
    TRY(vendor::load(sort_tile_kernel));
    return vendor::load(merge_kernel);
}

optim_status launch_sort(struct sparse_item *item, unsigned *bad_indices, void *stream) {
    if (item->count == 0)
        return OPTIM_OK;
    TRY(vendor::launch(sort_tile_kernel, (int32_t)divide_up(item->count, SORT_TILE), CTA_THREADS,
                       tile_arguments{*item, bad_indices}, stream));
    item->sorted = item->scratch;
    for (int64_t length = SORT_TILE; length < item->count; length *= 2) {
        struct keyed *spare = spare_half(item);
        TRY(vendor::launch(merge_kernel, ctas_for_elements(item->count), CTA_THREADS,
                           merge_arguments{*item, spare, length}, stream));
        item->sorted = spare;
    }
    return OPTIM_OK;
}

} // namespace gpu
