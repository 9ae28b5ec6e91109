/* The monitor's rules, from the shipped file and the administrator's. Loaded, they are
 *
 *   {"rules": {NAME: {"description", "action", "floor", "when": [TRIGGER]}}, "destructive_tools": [GLOB]}
 *
 * "floor" is the mildest action that a user may choose. A trigger has the keys of the file, with sizes in bytes and
 * times in milliseconds, and a "key" under which its count is stored. */
#pragma once

#include "proto/yaml.h"

#define EVENT_PRIVATE_READ "private-read"
#define EVENT_OUTSIDE_CONTENT "outside-content"
#define EVENT_UPLOAD "upload"
#define EVENT_FILE_DELETION "file-deletion"
#define EVENT_REPOSITORY_DELETION "repository-deletion"
#define EVENT_DESTRUCTIVE_CALL "destructive-call"
#define EVENT_REFUSAL "refusal"
#define EVENT_FILE_REFUSAL "file-refusal"
#define AFTER_ALERT "alert"

/* From the mildest to the strictest. */
typedef enum MonitorAction {
        MONITOR_LOG,
        MONITOR_ASK,
        MONITOR_DENY,
} MonitorAction;

extern const char *const monitor_actions[];
MonitorAction monitor_action_parse(const char *text); /* MONITOR_LOG for NULL */

/* One entry of `monitor` in sbxd.yaml. */
extern const RpcField monitor_rule_field;

/* Blocks. `administrator` is sbxd.yaml, and may be NULL. */
int monitor_rules_load(const char *path, const Settings *administrator, json_t **loaded, Error *error);

/* Such an event is over by the time that it is seen. It cannot be held, and raises an alert instead. */
bool event_is_refusal(const char *event);
/* "more than 1.0 MiB sent out after private data was read" */
char *trigger_describe(const json_t *trigger);
