/* How the ranks are spread over machines. */
#ifndef DIST_TRANSPORT_PLACEMENT_H
#define DIST_TRANSPORT_PLACEMENT_H

#include "dist/transport/communicator.h"

/* A collective call, before the communicator is equipped. It finds whether the ranks are on several
 * machines, and none is alone on its own. A transport's reduce-scatter then adds up each machine's
 * gradients before they cross the network, which sends far fewer bytes than each rank would. */
optim_status find_shared_machines(struct communicator *comm, bool *are_shared);

#endif
