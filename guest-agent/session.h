/* Sessions: a command with its process tree, its view of the folders, and its console. */
#pragma once

#include "guest-agent/view.h"
#include "proto/rpc.h"

/* Takes over a stream that the gate has opened. */
void session_attach(struct bufferevent *stream, const json_t *header);
int session_view(const char *id, View **view, Error *error);
/* The oldest running session whose view holds the process, or NULL. */
const char *session_of_process(pid_t pid);

/* Goes on with the session.start calls that waited for folders_are_changing() to end. */
void sessions_start_waiting(void);
size_t sessions_running(void);
void sessions_terminate(void);
/* Ends every session now, also one whose command cannot be killed. */
void sessions_abandon(void);

extern const RpcMethod session_methods[];
