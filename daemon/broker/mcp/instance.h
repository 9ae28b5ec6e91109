/* The servers in use, by the names that sbxd gives them. An instance outlasts its sessions: after a crash, the next
 * call starts the server again. Any thread may call these. */
#pragma once

#include "daemon/broker/mcp/session.h"

typedef struct Instance Instance;

/* Makes the instance if need be, or anew if its definition has changed. The caller joins its group. */
int instance_enter(Caller *caller, const char *name, Instance **instance, Error *error);
void instance_leave(Instance *instance);
DEFINE_SCOPED(Instance, instance_leave);

/* Both give a reference. The first opens a session if there is none, and the second then gives NULL. */
int instance_session(Instance *instance, Caller *caller, Session **session, Error *error);
Session *instance_session_if_open(Instance *instance);

/* Notes the newest list of tools. If the one before was another, that is a change. */
void instance_set_tools(Instance *instance, json_t *tools);
json_t *instance_tools(Instance *instance); /* a reference, or NULL */
/* A watch begins with the count of the changes that were reported, and ends when there are more. */
unsigned instance_changes_reported(Instance *instance);
bool instance_report_change(Instance *instance, unsigned reported);

/* Fails its calls, and waits until the server has gone. */
void instance_stop(const char *name);
/* These two do not wait. */
void instances_stop_idle(void);
void instances_stop_all(void);
size_t instances_alive(void);
