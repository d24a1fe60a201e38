/* Every version that a public struct has had, each given by its last field, the oldest first.
 *
 * When a struct grows, add its new last field here, and keep those that a release has had. */
#ifndef API_STRUCT_VERSIONS_H
#define API_STRUCT_VERSIONS_H

#include "optim.h"

enum { MOST_VERSIONS = 8 };

struct sized_type {
    const char *name;
    size_t size; /* now */
    struct struct_version {
        size_t size;
        size_t used; /* without the padding at its end, which may hold anything */
    } versions[MOST_VERSIONS];
};

#define END_OF(type, field) (offsetof(type, field) + sizeof(__typeof__(((type *)0)->field)))
#define UP_TO(type, field)                                                                         \
    { (END_OF(type, field) + _Alignof(type) - 1) & ~(_Alignof(type) - 1), END_OF(type, field) }
#define VERSIONS(type, ...)                                                                        \
    static const struct sized_type sized_##type = {#type, sizeof(type), {__VA_ARGS__}}

VERSIONS(optim_config, UP_TO(optim_config, seed), UP_TO(optim_config, cautious_decay));
VERSIONS(optim_rows, UP_TO(optim_rows, index_type));
VERSIONS(optim_tensor, UP_TO(optim_tensor, row_steps), UP_TO(optim_tensor, ema),
         UP_TO(optim_tensor, ema_clock));
VERSIONS(optim_layout, UP_TO(optim_layout, moment2_format), UP_TO(optim_layout, ema_bytes),
         UP_TO(optim_layout, ema_clock_bytes));
VERSIONS(optim_memory, UP_TO(optim_memory, overhead), UP_TO(optim_memory, ema),
         UP_TO(optim_memory, ema_clock));
VERSIONS(optim_step_options, UP_TO(optim_step_options, zero_grad));
VERSIONS(optim_loss_scaling, UP_TO(optim_loss_scaling, good_steps));
VERSIONS(optim_report, UP_TO(optim_report, skipped), UP_TO(optim_report, tensors_updated));
VERSIONS(optim_linear, UP_TO(optim_linear, weights_in_by_out));
VERSIONS(optim_io, UP_TO(optim_io, length));
VERSIONS(optim_save_options, UP_TO(optim_save_options, weights));
VERSIONS(optim_load_options, UP_TO(optim_load_options, keep_hyperparameters),
         UP_TO(optim_load_options, allow_growth));
VERSIONS(optim_allocator, UP_TO(optim_allocator, zeroes));
VERSIONS(optim_context_options, UP_TO(optim_context_options, parallel_for_user));
VERSIONS(optim_context_info, UP_TO(optim_context_info, threads));
VERSIONS(optim_collectives, UP_TO(optim_collectives, close),
         UP_TO(optim_collectives, start_all_gather), UP_TO(optim_collectives, machine));
VERSIONS(optim_shard_options, UP_TO(optim_shard_options, buckets_in_flight),
         UP_TO(optim_shard_options, compare_every_call), UP_TO(optim_shard_options, sum_order));
VERSIONS(optim_shard, UP_TO(optim_shard, count));
VERSIONS(optim_schedule, UP_TO(optim_schedule, decay));
VERSIONS(optim_new_rows, UP_TO(optim_new_rows, copy_weights));

#endif
