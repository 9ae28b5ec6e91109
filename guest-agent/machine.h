/* The guest as a whole: taking on a sandbox's identity, and shutting down. */
#pragma once

#include <sys/types.h>

#include "proto/rpc.h"

/* Boots. A failure is kept for guest.setup to report. */
void machine_boot(void);
/* Fails before guest.setup is done, and after guest.shutdown has begun. */
int machine_check_ready(Error *error);
/* Fails once a sandbox has begun to set the guest up. */
int machine_check_unused(Error *error);
uid_t machine_uid(void);
gid_t machine_gid(void);
/* AGENT_STATE on the root disk, whatever is mounted over it later. */
int machine_state_fd(void);

extern const RpcMethod machine_methods[];
