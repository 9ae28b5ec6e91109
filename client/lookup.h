/* From what the user typed to what the protocol names: paths, sandboxes and sessions. */
#pragma once

#include "client/link.h"
#include "client/remote/far.h"

/* Makes a path absolute and leaves its symlinks alone: sbxd resolves them, and knows which to refuse. */
int lookup_path(const char *typed, char **path, Error *error);

/* Turns "." into the sandbox whose workspace is the current folder or its nearest parent. */
int lookup_sandbox_name(Link *link, const char *typed, char **name, Error *error);
/* The lasting sandbox with exactly this workspace, and with `agent` unless that is NULL. With `copied`, only one that
 * works on a private copy of it. With --host, `copied` also says that the folder is this machine's and not the
 * server's. If there is none, *name is left alone. */
int lookup_workspace(Link *link, const char *workspace, const char *agent, bool copied, char **name, Error *error);
int lookup_sandbox(Link *link, const char *name, json_t **sandbox, Error *error);
bool workspace_is_copy(const json_t *sandbox);
/* The machine whose folder its workspace is, or is a copy of. */
Side workspace_side(const json_t *sandbox);

typedef enum SessionChoice {
        SESSION_TO_ATTACH,  /* the newest that runs, else the newest */
        SESSION_TO_COLLECT, /* the newest that runs or was started detached, else the newest */
        SESSION_TO_KILL,    /* the only one that runs */
} SessionChoice;

/* The last word of a session that serves an SSH connection. */
#define SSH_SESSION_WORDS "eval \"$SBX_SSH_SERVER\""

/* Chooses among a sandbox's sessions, unless `typed` names one. An SSH connection must be named. */
int lookup_session(Link *link, const char *sandbox, const char *typed, SessionChoice choice, char **id, Error *error);
bool is_running(const json_t *sandbox_or_session);
