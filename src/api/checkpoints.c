/* Saving and loading. A rank whose options cannot be read still makes the call, to tell the others.
 */
#include "api/arguments.h"
#include "checkpoint/load.h"
#include "checkpoint/save.h"
#include "core/context.h"

/* Points `io` at a copy, if it is given. */
static optim_status copy_io_in(const optim_io **io, optim_io *copy) {
    const optim_io *given = *io;
    if (!given)
        return OPTIM_OK;
    *io = copy;
    return COPY_IN(optim_io, given, copy);
}

static optim_status copy_load_options_in(const optim_load_options *options,
                                         optim_load_options *copy, optim_io *io) {
    TRY(COPY_IN(optim_load_options, options, copy));
    return copy_io_in(&copy->io, io);
}

optim_status optim_save(optim_optimizer *optimizer, const optim_save_options *options) {
    optim_save_options copy;
    optim_io io;
    REQUIRE(optimizer);
    optim_status own = COPY_IN(optim_save_options, options, &copy);
    if (own == OPTIM_OK)
        own = copy_io_in(&copy.io, &io);
    return save_checkpoint(optimizer, &copy, own);
}

optim_status optim_load(optim_optimizer *optimizer, const optim_load_options *options) {
    optim_load_options copy;
    optim_io io;
    REQUIRE(optimizer);
    const optim_status own = copy_load_options_in(options, &copy, &io);
    return load_checkpoint(optimizer, &copy, own);
}

optim_status optim_read_metadata(optim_context *context, const optim_load_options *options) {
    optim_load_options copy;
    optim_io io;
    TRY(copy_load_options_in(options, &copy, &io));
    return read_metadata(context ? context_device(context) : NULL, &copy);
}
