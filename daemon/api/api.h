/* The public protocol. Each family of methods has a file and a table, and together they are the one method table that
 * validation, access checks, rpc.discover and the reference page come from. Every handler runs as a task. */
#pragma once

#include "daemon/core/sandbox.h"

typedef struct Server Server;

/* One connection. */
typedef struct Client {
        LIST_ENTRY(Client) link;
        Daemon *daemon;
        unsigned references;
        RpcPeer *peer; /* NULL once it has closed */
        Owner owner;
        struct Usage *usage;
        LIST_ENTRY(Client) usage_link;
        size_t buffered_bytes; /* as last counted in `usage` */

        Subscriber subscriber;
        json_t *event_filter; /* the parameters of events.subscribe */
        Sandbox **held;       /* the ephemeral sandboxes that it made */
        size_t n_held;
} Client;

/* Takes over the listening socket. */
Server *server_new(Daemon *daemon, int listen_fd);
/* Closes every connection. */
void server_free(Server *server);

/* Keeps an ephemeral sandbox for as long as this connection lasts. */
void client_hold(Client *client, Sandbox *sandbox);

/* Parameters that use either of the two fields below begin with this. */
typedef struct Target {
        const char *sandbox;
        bool progress;
} Target;

/* In a method's flags. Before its handler runs, "sandbox" is looked up among the caller's own. */
#define ON_SANDBOX 1U

#define SANDBOX_FIELD \
        { "sandbox", RPC_NAME, RPC_REQUIRED, offsetof(Target, sandbox), "One of the caller's sandboxes." }
#define PROGRESS_FIELD                                                          \
        {                                                                       \
                "progress", RPC_BOOL, RPC_OPTIONAL, offsetof(Target, progress), \
                        "Send `progress` notifications before the reply."       \
        }

extern const RpcField sandbox_only_fields[];

/* For the handler that is running. api_sandbox() needs ON_SANDBOX, and is NULL if an optional name was left out. */
Client *api_client(const RpcCall *call);
Sandbox *api_sandbox(void);
Caller api_caller(RpcCall *call);

extern const RpcMethod *const api_tables[];
extern const RpcMethod daemon_methods[], sandbox_methods[], session_methods[], grant_methods[], request_methods[],
        rule_methods[], secret_methods[], audit_methods[], image_methods[], agent_methods[], acceptance_methods[],
        mcp_methods[], monitor_methods[], port_methods[], power_methods[], snapshot_methods[];
