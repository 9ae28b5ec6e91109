/* Ports on this machine's loopback that lead to a remote sandbox. The carrier listens only on those that were asked for
 * here, whatever a server says, and until sbxd no longer has them. */
#pragma once

#include "client/remote/uplink.h"

typedef struct Forwards Forwards;

typedef struct ForwardSpec {
        const char *sandbox;
        uint64_t host_port, port;
        bool shared;
} ForwardSpec;

extern const RpcField forward_fields[];

/* Opens the ports that the last carrier had. */
Forwards *forwards_new(struct event_base *base, Uplink *uplink);
/* Closes them, and leaves their record. */
void forwards_free(Forwards *forwards);
bool forwards_exist(const Forwards *forwards);
json_t *forwards_describe(const Forwards *forwards);
/* sbxd can be reached: watches for each port's removal, and tries again those that were in use. */
void forwards_resume(Forwards *forwards);

/* Unless it fails, `call` gets sbxd's answer. `spec` must live as long as the call. */
int forwards_add(Forwards *forwards, const ForwardSpec *spec, RpcCall *call, Error *error);
void forwards_forget(Forwards *forwards, const ForwardSpec *spec);

/* The list of this machine's ports for the chosen server, in the user's state folder. NULL if there is none. */
json_t *forward_record_load(void);
int forward_record_save(const json_t *ports, Error *error);
