/* The guest's side of the network: its card, its name server, the CAs that it trusts, and git's settings. */
#pragma once

#include "proto/rpc.h"

/* For a spare, in a job: all of the set-up that needs no sandbox. */
int network_rehearse(Error *error);

extern const RpcMethod network_methods[];
