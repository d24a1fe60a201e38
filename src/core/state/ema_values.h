/* Between the stored form of an average, which fused/ema.h explains, and its plain values. */
#ifndef CORE_STATE_EMA_VALUES_H
#define CORE_STATE_EMA_VALUES_H

#include "core/state/transfer.h"

/* For OPTIM_EMA, in the place of transfer_values. Reading changes nothing. */
optim_status transfer_ema(const struct transfer *transfer);

/* How far the rows of a piece are behind. */
struct ema_lag {
    double clock;
    int64_t row_width;
    int64_t column; /* of the piece's first element */
    double stamps[PIECE_ELEMENTS];
};

static inline int64_t rows_in_piece(const struct ema_lag *lag, int64_t count) {
    return divide_up(lag->column + count, lag->row_width);
}

/* Brings the stored values of a piece up to date, by stamps that are not the tensor's own. */
optim_status settle_ema_piece(const struct transfer *piece, const struct ema_lag *lag);

/* Between the weights, at full precision, and their ema. Writing them leaves a master as it is. */
optim_status copy_ema(const struct device *device, const struct device_tensor *tensor,
                      bool to_weights);

#endif
