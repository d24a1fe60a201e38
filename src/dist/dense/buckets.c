#include "dist/dense/buckets.h"

#include "base/error.h"
#include "core/step/work.h"

static int widest_element(struct bucket_limits limits, const struct device_tensor *tensor) {
    const int grad = dtype_bytes(message_dtype(limits, tensor->layout));
    const int weight = element_bytes(tensor->layout, WEIGHTS);
    return grad > weight ? grad : weight;
}

/* The most that a tensor adds to a message, either way. */
static size_t footprint_of(const optim_optimizer *opt, struct bucket_limits limits, int32_t slot) {
    return packed_bytes(
        (size_t)(longest_shard(opt, slot) * widest_element(limits, tensor_at(opt, slot))));
}

static bool cut_large(struct cutter *cutter, struct bucket *bucket) {
    const optim_optimizer *opt = cutter->opt;
    for (; cutter->item < work_of(opt)->count; cutter->item++, cutter->from = 0) {
        const int32_t slot = work_of(opt)->slices[cutter->item].slot;
        if (footprint_of(opt, cutter->limits, slot) <= cutter->limits.small ||
            cutter->from >= longest_shard(opt, slot))
            continue;
        bucket->from = cutter->from;
        bucket->length =
            (int64_t)cutter->limits.any / widest_element(cutter->limits, tensor_at(opt, slot));
        bucket->slots[0] = slot;
        bucket->count = 1;
        cutter->from += bucket->length;
        return true;
    }
    return false;
}

static bool cut_packed(struct cutter *cutter, struct bucket *bucket) {
    const optim_optimizer *opt = cutter->opt;
    size_t used = 0;
    bucket->from = bucket->count = 0;
    bucket->length = INT64_MAX;
    for (; cutter->item < work_of(opt)->count && bucket->count < BUCKET_TENSORS; cutter->item++) {
        const int32_t slot = work_of(opt)->slices[cutter->item].slot;
        const size_t footprint = footprint_of(opt, cutter->limits, slot);
        if (footprint == 0 || footprint > cutter->limits.small ||
            (cutter->limits.is_native && tensor_at(opt, slot)->layout.grad != cutter->dtype))
            continue;
        used += footprint;
        if (used > cutter->limits.packed)
            break;
        bucket->slots[bucket->count++] = slot;
    }
    return bucket->count > 0;
}

bool cut_bucket(struct cutter *cutter, struct bucket *bucket) {
    const int last_dtype = cutter->limits.is_native ? OPTIM_BF16 : OPTIM_F32;
    while (!(cutter->dtype ? cut_packed(cutter, bucket) : cut_large(cutter, bucket))) {
        if (cutter->dtype == last_dtype)
            return false;
        cutter->dtype++;
        cutter->item = 0;
    }
    return true;
}

struct message_sizes message_sizes_for(const optim_optimizer *opt, struct bucket_limits limits) {
    size_t total = 0;
    for (int32_t i = 0; i < work_of(opt)->count && total < limits.any; i++)
        total += footprint_of(opt, limits, work_of(opt)->slices[i].slot);
    return (struct message_sizes){.any = (size_t)lesser((int64_t)total, (int64_t)limits.any),
                                  .packed = (size_t)lesser((int64_t)total, (int64_t)limits.packed)};
}

struct shard piece_of(const optim_optimizer *opt, const struct bucket *bucket, int32_t index,
                      int32_t rank) {
    const struct shard shard = shard_of(opt, bucket->slots[index], rank);
    const int64_t from = lesser(bucket->from, shard.count);
    return (struct shard){shard.first + from, lesser(shard.count - from, bucket->length)};
}

optim_message piece_memory(const optim_optimizer *opt, const struct bucket *bucket, int32_t index,
                           int32_t rank, int buffer) {
    const struct host_tensor *host = host_tensor_at(opt, bucket->slots[index]);
    const struct shard piece = piece_of(opt, bucket, index, rank);
    const int width = element_bytes(tensor_at(opt, bucket->slots[index])->layout, buffer);
    char *whole = buffer == GRAD ? host->gradient.dense : host->global.weights;
    return (optim_message){whole + piece.first * width, (size_t)(piece.count * width)};
}

void open_bucket_work(struct bucket_work *list, const optim_optimizer *opt,
                      const uint32_t *skip_reasons) {
    list->work.settings = work_of(opt)->settings;
    list->work.settings.skip = NULL;
    list->work.settings.ranks_skip_reasons = skip_reasons;
    list->work.settings.zero_grad = false;
    clear_bucket_work(list);
}

void clear_bucket_work(struct bucket_work *list) {
    list->work = (struct work_list){.settings = list->work.settings,
                                    .slices = list->slices,
                                    .grains_before = list->grains_before,
                                    .sparse = &list->rows};
}

void list_rows(struct bucket_work *list, const optim_optimizer *opt, struct sparse_item rows) {
    clear_bucket_work(list);
    list->rows = rows;
    list->work.sparse_count = 1;
    list->work.measured_chunk_count =
        (int32_t)chunks_in(rows.count * tensor_at(opt, rows.slot)->row_width);
}

optim_status measure_bucket(struct bucket_work *list, optim_optimizer *opt,
                            optim_measurement *sum) {
    TRY(begin_work(opt, &list->work));
    return measure_work(opt, &list->work, true, sum);
}

optim_status apply_bucket(struct bucket_work *list, optim_optimizer *opt,
                          const optim_measurement *measurement) {
    TRY(begin_work(opt, &list->work));
    return apply_work(opt, &list->work, measurement);
}
