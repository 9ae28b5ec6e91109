/* Sessions: process trees in a guest. sbxd numbers them and keeps their status; the guest agent owns them. Whatever it
 * says about them is believed, since a lie harms only that sandbox. */
#pragma once

#include "daemon/core/machine.h"

#define SESSION_LOST (-1) /* in place of a status */

typedef struct Session {
        TAILQ_ENTRY(Session) link;
        Sandbox *sandbox;
        uint64_t id;
        json_t *row;
} Session;

typedef struct SessionSpec {
        json_t *command, *env;
        const char *agent, *cwd, *join;
        bool tty, root, detach;
        uint64_t rows, cols, timeout_ms;
} SessionSpec;

/* On the protocol an id is text. 0 is no session: NULL and null stand for it, and so does text that is no id. */
uint64_t session_id_parse(const char *text);
json_t *json_session_id(uint64_t id);

int sessions_load(Sandbox *sandbox, Error *error);
size_t sessions_running(const Sandbox *sandbox);
Session *session_find(const Sandbox *sandbox, uint64_t id); /* among the running ones */
void session_end(Session *session, int status);
int session_list(Sandbox *sandbox, json_t **sessions, Error *error);
int session_get(Sandbox *sandbox, const char *id, json_t **session, Error *error);

/* These wait. */
int session_start(Sandbox *sandbox, const Caller *caller, const SessionSpec *spec, json_t **session, Error *error);
int session_wait(Sandbox *sandbox, const char *id, json_t **session, Error *error);
int session_kill(Sandbox *sandbox, const char *id, uint64_t signal, Error *error);
int sessions_reconcile(Machine *machine, Error *error);

/* Gives a client's socket to the gate of a connected machine. `mode` is "attach", "output" or "follow". */
void session_hand_over(Machine *machine, const char *id, const char *mode, uint64_t rows, uint64_t cols, int fd);
