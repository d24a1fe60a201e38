#include "core/shards.h"

#include "core/check.h"
#include "core/optimizer.h"

/* The fewest elements that are whole blocks and whole rows. Blocks count whatever the format, since
 * a checkpoint may have 8-bit moments when the optimizer does not. */
static int64_t unit_of(const struct slot *slot) {
    int64_t unit = slot->sparsity == OPTIM_DENSE ? BLOCK_ELEMENTS : slot->row_width;
    while (unit % BLOCK_ELEMENTS != 0)
        unit *= 2;
    return unit;
}

static int64_t clamped(int64_t value, int64_t most) {
    return value < 0 ? 0 : lesser(value, most);
}

static struct shard cut(const struct slot *slot, const struct whole *whole, int64_t rank,
                        int64_t ranks) {
    const int64_t unit = unit_of(slot), units = divide_up(whole->count, unit);
    const int64_t each = units / ranks, spare = units % ranks;
    int64_t borders[2];
    for (int side = 0; side < 2; side++) {
        const int64_t before = rank + side;
        const int64_t longer =
            clamped(before - whole->turn, spare) + clamped(whole->turn + spare - ranks, before);
        borders[side] = lesser((before * each + longer) * unit, whole->count);
    }
    return (struct shard){borders[0], borders[1] - borders[0]};
}

struct shard shard_of(const struct plan *plan, int32_t id, int32_t rank) {
    const struct slot *slot = &plan->engine.slots[id];
    const struct whole *whole = &plan->records[id].whole;
    return rank == plan->team.rank ? (struct shard){whole->first_kept, slot->count}
                                   : cut(slot, whole, rank, plan->team.size);
}

int64_t longest_shard(const struct plan *plan, int32_t id) {
    const int64_t unit = unit_of(&plan->engine.slots[id]), count = plan->records[id].whole.count;
    return lesser(divide_up(divide_up(count, unit), plan->team.size) * unit, count);
}

optim_status keep_own_shard(const struct team *team, struct slot *slot, struct record *record) {
    if (!team->calls)
        return OPTIM_OK;
    if (!record->owns_state)
        return FAIL(OPTIM_ERROR_UNSUPPORTED,
                    "it brings its own state, but a sharded optimizer allocates that itself");
    record->whole.turn = team->turn;
    const struct shard own = cut(slot, &record->whole, team->rank, team->size);
    record->whole.first_kept = own.first;
    slot->count = own.count;
    slot->buffers.noise_position += (uint64_t)own.first;
    point_at_weights(slot, record, record->whole.weights);
    return OPTIM_OK;
}

int32_t turn_after(const struct plan *plan, int32_t id) {
    const struct whole *whole = &plan->records[id].whole;
    const int64_t units = divide_up(whole->count, unit_of(&plan->engine.slots[id]));
    return (int32_t)((whole->turn + units) % plan->team.size);
}

void point_at_weights(struct slot *slot, struct record *record, char *weights) {
    const int64_t skipped = record->whole.first_kept * element_bytes(slot->layout, WEIGHTS);
    record->whole.weights = weights;
    slot->buffers.of[WEIGHTS] = skipped ? weights + skipped : weights;
}

optim_status optim_get_shard(const optim_optimizer *optimizer, int64_t id, optim_shard *shard) {
    TRY(check_id(optimizer, id));
    TRY(CHECK_STRUCT(shard, optim_shard));
    const struct shard own = shard_of(&optimizer->plan, (int32_t)id, optimizer->plan.team.rank);
    shard->first = own.first;
    shard->count = own.count;
    return OPTIM_OK;
}
