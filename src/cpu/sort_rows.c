/* Each task picks a range of rows out of the whole list, and sorts that bucket in its final place,
 * so no task waits for another. The first half of the scratch gets the sorted entries. The second
 * gets a tally for each: as key the cost of its bucket up to there, and as value the bucket's end.
 */
#include "cpu/sort_rows.h"

#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "cpu/tables.h"
#include "cpu/threads.h"

enum {
    /* Every task reads the whole list, so more than this would gain little. */
    MOST_BUCKETS = 16,
    /* Far fewer than the entries that earn a task, so the samples fit the scratch. */
    SAMPLES_PER_BUCKET = 64,
    /* Sorting an entry takes about as long as updating this many elements. */
    ELEMENTS_PER_ENTRY = 8,
    /* A row's weights and moments, against the values of one entry. */
    ROW_COST = 4
};

struct job {
    const struct sparse_item *item;
    uint64_t first_rows[MOST_BUCKETS + 1];
    int32_t bucket_count;
    bool has_bad_index;
};

/* From a sample, since the rows of a vocabulary crowd at its start. */
static void choose_buckets(struct job *job, uint64_t row_count) {
    struct keyed *samples = job->item->scratch;
    const int64_t count = (int64_t)job->bucket_count * SAMPLES_PER_BUCKET;
    job->first_rows[job->bucket_count] = row_count;
    if (job->bucket_count == 1)
        return;
    for (int64_t i = 0; i < count; i++) {
        const uint64_t row = (uint64_t)index_at(job->item, job->item->count / count * i);
        samples[i].key = row < row_count ? row : row_count;
    }
    samples = sort_by_key(samples, samples + count, (size_t)count);
    for (int64_t bucket = 1; bucket < job->bucket_count; bucket++)
        job->first_rows[bucket] = samples[bucket * SAMPLES_PER_BUCKET].key;
}

/* Copies the entries of rows [low, high) to their part of the scratch, and returns its end. No
 * branch depends on a row, since it could not be predicted. */
SHARED int64_t pick_rows(struct sparse_item item, bool narrow_indices, uint64_t low, uint64_t high,
                         int64_t *first) {
    int64_t below = 0, end = 0;
    item.narrow_indices = narrow_indices;
    for (int64_t place = 0; place < item.count; place++) {
        below += (uint64_t)index_at(&item, place) < low;
        end += (uint64_t)index_at(&item, place) < high;
    }
    for (int64_t place = 0, entry = below; entry < end; place++) {
        const uint64_t row = (uint64_t)index_at(&item, place);
        item.scratch[entry] = (struct keyed){row, (uint64_t)place};
        entry += row - low < high - low;
    }
    *first = below;
    return end;
}

static void sort_bucket(void *argument, int32_t bucket) {
    struct job *job = argument;
    const struct sparse_item *item = job->item;
    const uint64_t low = job->first_rows[bucket], high = job->first_rows[bucket + 1];
    int64_t first = 0;
    const int64_t end = item->narrow_indices ? pick_rows(*item, true, low, high, &first)
                                             : pick_rows(*item, false, low, high, &first);
    if (bucket + 1 == job->bucket_count)
        job->has_bad_index = end < item->count;

    const size_t count = (size_t)(end - first);
    struct keyed *entries = item->scratch + first, *tallies = entries + item->count;
    if (sort_by_key(entries, tallies, count) != entries)
        memcpy(entries, tallies, count * sizeof *entries);
    uint64_t cost = 0, previous_row = UINT64_MAX;
    for (size_t i = 0; i < count; i++) {
        cost += 1 + (uint64_t)(entries[i].key != previous_row) * ROW_COST;
        previous_row = entries[i].key;
        tallies[i] = (struct keyed){cost, (uint64_t)end};
    }
}

static optim_status refuse_bad_index(const struct sparse_item *item) {
    int64_t place = 0;
    while (index_at(item, place) >= 0 && index_at(item, place) < item->row_count)
        place++;
    return FAIL(OPTIM_ERROR_INVALID,
                "indices[%" PRId64 "] is %" PRId64 ", but there are %" PRId64 " rows", place,
                index_at(item, place), item->row_count);
}

static int64_t cost_of_sort(const struct backend_view *view, const struct sparse_item *item) {
    (void)view;
    return item->count * ELEMENTS_PER_ENTRY;
}

/* A bad index leaves the item with no sorted entries. */
static void sort_table(const struct backend_view *view, struct sparse_item *item,
                       int32_t task_count, struct coefficient_cache *cache) {
    (void)cache;
    if (item->count == 0)
        return;
    const int64_t threads = lesser(task_count, thread_limit(view->device));
    struct job job = {item, .bucket_count = (int32_t)lesser(threads, MOST_BUCKETS)};
    choose_buckets(&job, (uint64_t)item->row_count);
    run_tasks(view->device, job.bucket_count, sort_bucket, &job);
    item->sorted = job.has_bad_index ? NULL : item->scratch;
}

optim_status cpu_sort_rows(struct backend_view *view, struct work_list *work, int32_t *bad_slot) {
    if (work->sparse_count == 0)
        return OPTIM_OK;
    visit_tables(view, work, (struct table_visitor){cost_of_sort, sort_table});
    for (int32_t i = 0; i < work->sparse_count; i++) {
        const struct sparse_item *item = &work->sparse[i];
        if (item->count > 0 && !item->sorted) {
            *bad_slot = item->slot;
            return refuse_bad_index(item);
        }
    }
    return OPTIM_OK;
}

int64_t first_entry_of_share(const struct sparse_item *item, int32_t index, int32_t count) {
    if (index == 0 || index == count || item->count == 0)
        return index == 0 ? 0 : item->count;
    const struct sparse_item by_cost = {.sorted = item->scratch + item->count};
    const struct keyed *tallies = by_cost.sorted;
    uint64_t total = 0;
    for (int64_t first = 0; first < item->count; first = (int64_t)tallies[first].value)
        total += tallies[tallies[first].value - 1].key;

    uint64_t cost = (uint64_t)share_start((int64_t)total, index, count);
    int64_t first = 0;
    for (; tallies[tallies[first].value - 1].key < cost; first = (int64_t)tallies[first].value)
        cost -= tallies[tallies[first].value - 1].key;
    return end_of_row(item, first_entry_from(&by_cost, cost, first, (int64_t)tallies[first].value));
}
