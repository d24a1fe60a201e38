/* Saving and loading. A rank whose options cannot be read still makes the call, to tell the others.
 */
#include "api/arguments.h"
#include "checkpoint/load.h"
#include "checkpoint/save.h"
#include "core/context.h"

static optim_status check_save_options(const optim_save_options *options) {
    TRY(CHECK_SIZE(optim_save_options, options));
    return CHECK_OPTIONAL_SIZE(optim_io, options->io);
}

static optim_status check_load_options(const optim_load_options *options) {
    TRY(CHECK_SIZE(optim_load_options, options));
    return CHECK_OPTIONAL_SIZE(optim_io, options->io);
}

optim_status optim_save(optim_optimizer *optimizer, const optim_save_options *options) {
    REQUIRE(optimizer);
    const optim_status own = check_save_options(options);
    return save_checkpoint(optimizer, own == OPTIM_OK ? options : &(optim_save_options){0}, own);
}

optim_status optim_load(optim_optimizer *optimizer, const optim_load_options *options) {
    REQUIRE(optimizer);
    const optim_status own = check_load_options(options);
    return load_checkpoint(optimizer, own == OPTIM_OK ? options : &(optim_load_options){0}, own);
}

optim_status optim_read_metadata(optim_context *context, const optim_load_options *options) {
    TRY(check_load_options(options));
    return read_metadata(context ? context_device(context) : NULL, options);
}
