/* Values that programs compile in, but that no function's type reaches, so abidiff cannot see them.
 */
#include "optim.h"

#define PINNED(name, value) _Static_assert((name) - (value) == 0, #name " has changed")

// NOLINTBEGIN(misc-redundant-expression)
PINNED(OPTIM_BLOCK_ELEMENTS, 16);
PINNED(OPTIM_COMPACT_ELEMENTS, 4096);
PINNED(OPTIM_MAX_DIMS, 8);
PINNED(OPTIM_LANES, 16);
PINNED(OPTIM_ALL_GROUPS, -1);
PINNED(OPTIM_ALL_TENSORS, -1);
PINNED(OPTIM_HOST, -1);
PINNED(OPTIM_PINNED_HOST, -2);
PINNED(OPTIM_SKIP_REQUESTED, 1);
PINNED(OPTIM_SKIP_OVERFLOW, 2);
PINNED(OPTIM_SKIP_BAD_INDEX, 4);
PINNED(OPTIM_SKIP_BAD_SCALE, 8);
PINNED(OPTIM_SKIP_BAD_HYPERPARAMETER, 16);
PINNED(OPTIM_SKIP_RANKS_DISAGREE, 32);
// NOLINTEND(misc-redundant-expression)
