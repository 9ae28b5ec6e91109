/* The socket: who is calling, how much they may ask at once, and which sandbox a call may touch. */
#include <event2/listener.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/api/api.h"
#include "daemon/core/lifecycle.h"
#include "proto/log.h"

#define ACCEPT_PAUSE_MS 200
#define SMALL_CALL_BYTES (8 * KIB) /* never refused for its size, so that its user can still take access away */

/* What one user has under way, over all their connections. */
typedef struct Usage {
        LIST_ENTRY(Usage) link;
        uid_t uid;
        unsigned clients, calls;
        size_t buffered_bytes, call_bytes;
        LIST_HEAD(, Client) connected;
} Usage;

struct Server {
        Daemon *daemon;
        struct evconnlistener *listener;
        struct event *resume;
        LIST_HEAD(, Client) clients;
};

/* Not in the Server, which calls can outlive. */
static LIST_HEAD(, Usage) usages;

/* A task is a thread, so this is the running call's own. */
static _Thread_local Sandbox *call_sandbox;

const RpcMethod *const api_tables[] = {
        daemon_methods,
        sandbox_methods,
        session_methods,
        grant_methods,
        request_methods,
        rule_methods,
        secret_methods,
        audit_methods,
        image_methods,
        agent_methods,
        acceptance_methods,
        mcp_methods,
        monitor_methods,
        port_methods,
        power_methods,
        snapshot_methods,
        NULL,
};

const RpcField sandbox_only_fields[] = {
        SANDBOX_FIELD,
        { 0 },
};

Client *api_client(const RpcCall *call) {
        return rpc_call_userdata(call);
}

Sandbox *api_sandbox(void) {
        return call_sandbox;
}

Caller api_caller(RpcCall *call) {
        return (Caller){ &api_client(call)->owner, json_get_bool(rpc_call_params(call), "progress") ? call : NULL };
}

static Usage *usage_of(uid_t uid) {
        Usage *usage;
        LIST_FOREACH(usage, &usages, link)
                if (usage->uid == uid)
                        return usage;
        usage = xnew(Usage);
        usage->uid = uid;
        LIST_INSERT_HEAD(&usages, usage, link);
        return usage;
}

static void client_unref(Client *client) {
        if (--client->references > 0)
                return;

        for (size_t i = 0; i < client->n_held; i++) {
                client->held[i]->held = false;
                sandbox_review_idleness(client->held[i]);
                sandbox_unref(client->held[i]);
        }
        if (--client->usage->clients == 0) {
                LIST_REMOVE(client->usage, link);
                free(client->usage);
        }
        events_unsubscribe(&client->subscriber);
        json_decref(client->event_filter);
        free(client->held);
        free(client);
}
DEFINE_SCOPED(Client, client_unref);

void client_hold(Client *client, Sandbox *sandbox) {
        size_t kept = 0;
        for (size_t i = 0; i < client->n_held; i++)
                if (client->held[i]->removed)
                        sandbox_unref(client->held[i]);
                else
                        client->held[kept++] = client->held[i];

        client->held = xreallocarray(client->held, kept + 1, sizeof(Sandbox *));
        client->held[kept] = sandbox_ref(sandbox);
        client->n_held = kept + 1;
        sandbox->held = true;
        sandbox_review_idleness(sandbox);
}

static void client_count_buffered(Client *client, size_t bytes) {
        client->usage->buffered_bytes = client->usage->buffered_bytes - client->buffered_bytes + bytes;
        client->buffered_bytes = bytes;
}

/* The largest goes, not the latest, so that one program which does not read costs its user no other. */
static void on_held_changed(RpcPeer *peer) {
        Client *client = rpc_peer_userdata(peer);
        client_count_buffered(client, rpc_peer_held_bytes(peer));
        while (client->usage->buffered_bytes > LIMIT_BUFFERED_BYTES) {
                Client *largest = client, *other;
                LIST_FOREACH(other, &client->usage->connected, usage_link)
                        if (other->buffered_bytes > largest->buffered_bytes)
                                largest = other;
                rpc_peer_abort(largest->peer, &(Error){ .code = EDQUOT, .message = "it holds too much memory" });
                client_count_buffered(largest, 0);
        }
}

static void client_close(Client *client) {
        client_count_buffered(client, 0);
        LIST_REMOVE(client, usage_link);
        LIST_REMOVE(client, link);
        rpc_peer_free(ptr_move(&client->peer));
        client_unref(client);
}

static size_t call_bytes(const RpcCall *call) {
        return rpc_value_bytes(rpc_call_params(call)) + rpc_value_bytes(rpc_call_id(call));
}

static int call_run(RpcCall *call, const void *params, json_t **result, Error *error) {
        scoped(client_unref) Client *client = api_client(call);
        const RpcMethod *method = rpc_call_method(call);
        size_t bytes = call_bytes(call); /* before the handler can change the parameters */
        const char *name = method->flags & ON_SANDBOX ? ((const Target *)params)->sandbox : NULL;

        scoped(sandbox_unref) Sandbox *sandbox = NULL;
        int r = name ? sandbox_find(client->daemon, client->owner.uid, name, &sandbox, error) : 0;
        call_sandbox = sandbox;
        if (r == 0)
                r = method->handler(call, params, result, error);
        client->usage->calls--;
        client->usage->call_bytes -= bytes;
        return r;
}

static int dispatch(RpcCall *call, const void *params, json_t **result, Error *error) {
        Client *client = api_client(call);
        if (client->usage->calls >= LIMIT_CALLS_PER_USER)
                return error_set(error, EDQUOT, "Wait for some answers first.", "you already have %d unanswered calls",
                                 LIMIT_CALLS_PER_USER);
        size_t bytes = call_bytes(call);
        if (bytes > SMALL_CALL_BYTES && client->usage->call_bytes + bytes > LIMIT_CALL_BYTES)
                return error_set(error, EDQUOT, "Wait for some answers first, or send less.",
                                 "your unanswered calls would take more than %d MiB of memory", LIMIT_CALL_BYTES >> 20);
        client->usage->call_bytes += bytes;
        client->usage->calls++;
        client->references++;
        return task_dispatch(call_run, call, params);
}

static void on_closed(RpcPeer *peer, const Error *why) {
        client_close(rpc_peer_userdata(peer));
}

static const RpcPeerSpec client_spec = {
        .tables = api_tables,
        .server_only = true,
        .dispatch = dispatch,
        .held_changed = on_held_changed,
        .closed = on_closed,
};

static int peer_identify(int fd, Owner *owner, Error *error) {
        struct ucred credentials;
        socklen_t size = sizeof(credentials), groups_size = sizeof(owner->groups);
        if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) < 0)
                return error_system(error, errno, "cannot tell who is calling");
        if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, owner->groups, &groups_size) < 0)
                return error_system(error, errno, "cannot read your groups, of which there may be at most %d",
                                    OWNER_GROUPS_MAX);
        owner->uid = credentials.uid;
        owner->gid = credentials.gid;
        owner->n_groups = groups_size / sizeof(gid_t);
        return 0;
}

static void connection_refuse(int fd, const Error *error) {
        json_auto_t *message = json_pack("{ss sn so}", "jsonrpc", "2.0", "id", "error", rpc_error_to_json(error));
        scoped_free char *text = must(json_dumps(message, JSON_COMPACT)), *line = xasprintf("%s\n", text);
        send(fd, line, strlen(line), MSG_NOSIGNAL | MSG_DONTWAIT);
        close(fd);
}

static void on_accept(struct evconnlistener *listener, evutil_socket_t fd, struct sockaddr *address, int size,
                      void *userdata) {
        Server *server = userdata;
        scoped_free Client *client = xnew(Client);
        Error error;
        int r = peer_identify(fd, &client->owner, &error);
        if (r == 0 && usage_of(client->owner.uid)->clients >= LIMIT_CONNECTIONS_PER_USER)
                r = error_set(&error, EDQUOT, "Close some.", "you already have %d connections to sbxd",
                              LIMIT_CONNECTIONS_PER_USER);
        if (r < 0) {
                connection_refuse(fd, &error);
                return;
        }

        client->daemon = server->daemon;
        client->references = 1;
        client->usage = usage_of(client->owner.uid);
        client->usage->clients++;
        LIST_INSERT_HEAD(&client->usage->connected, client, usage_link);
        client->peer = rpc_peer_new(server->daemon->base, fd, &client_spec, client);
        LIST_INSERT_HEAD(&server->clients, client, link);
        client = NULL;
}

/* Without a pause, a lack of descriptors would make the loop spin. */
static void on_accept_failed(struct evconnlistener *listener, void *userdata) {
        Server *server = userdata;
        log_warning("cannot accept a connection: %s", strerror(errno));
        evconnlistener_disable(listener);
        timer_arm(server->resume, ACCEPT_PAUSE_MS);
}

static void on_resume(evutil_socket_t fd, short what, void *userdata) {
        evconnlistener_enable(((Server *)userdata)->listener);
}

Server *server_new(Daemon *daemon, int listen_fd) {
        Server *server = xnew(Server);
        server->daemon = daemon;
        server->resume = must(evtimer_new(daemon->base, on_resume, server));
        evutil_make_socket_nonblocking(listen_fd);
        server->listener = must(evconnlistener_new(daemon->base, on_accept, server,
                                                   LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, listen_fd));
        evconnlistener_set_error_cb(server->listener, on_accept_failed);
        return server;
}

void server_free(Server *server) {
        evconnlistener_free(server->listener);
        event_free(server->resume);
        for (Client *client = LIST_FIRST(&server->clients), *next; client; client = next) {
                next = LIST_NEXT(client, link);
                client_close(client);
        }
        free(server);
}
