/* A stdio MCP server. A thread of its own feeds it, sorts what it says into mailboxes, and in the end reaps it. */
#pragma once

#include "daemon/broker/mcp/caller.h"

typedef struct Process Process;

/* Gets what belongs to one request, and JSON's null for a line that is not JSON-RPC. */
typedef struct Mailbox {
        LIST_ENTRY(Mailbox) link;
        Caller *caller;
        json_int_t id;
        json_t *messages;
} Mailbox;

/* At each word that the tools have changed, *hints grows and the caller's group is woken. So it is at the end. */
int process_start(const Caller *caller, atomic_uint *hints, Process **process, Error *error);
/* Returns once nothing of its process group is left. */
void process_stop(Process *process);
void process_free(Process *process);
bool process_has_ended(Process *process);

int process_send(Process *process, const json_t *message, Error *error);
void mailbox_open(Process *process, Mailbox *mailbox, Caller *caller, json_int_t id);
void mailbox_close(Process *process, Mailbox *mailbox);
/* Returns 1 with a message, 0 if there is none yet, or why the process has ended: -ECONNRESET if by itself. */
int mailbox_take(Process *process, Mailbox *mailbox, json_t **message, Error *error);
