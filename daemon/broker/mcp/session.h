/* One run of a stdio server, or one session with a remote one. Once it is open, any thread may use it. */
#pragma once

#include "daemon/broker/mcp/process.h"

typedef struct Session {
        /* The handshake sets these, and they stay. */
        Process *process;     /* NULL for a remote server */
        char *id;             /* Mcp-Session-Id, or NULL */
        const char *revision; /* NULL before `initialize` is answered */
        bool stateless;       /* that revision has no handshake */
        bool announces;       /* it says when its tools change */
        bool open;

        atomic_uint references;
        atomic_uint hints; /* how often the tools may have changed */
        atomic_llong last_request;
        atomic_bool forgotten; /* by the remote server */
} Session;

Session *session_new(void);
Session *session_ref(Session *session);
/* The last reference stops a process that still runs. */
void session_unref(Session *session);
DEFINE_SCOPED(Session, session_unref);

bool session_is_usable(Session *session);
/* Stops the process, or tells the remote server. It waits, but not for long. */
void session_end(Session *session, const Server *server, const Route *route);
/* A notification, or an answer to the server's request. */
int session_send(Session *session, Caller *caller, const json_t *message, Error *error);
