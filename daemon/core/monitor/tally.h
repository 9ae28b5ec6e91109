/* What one rule has counted in one sandbox, and whether an event sets it off. These are pure functions over the JSON
 * that is stored:
 *
 *   {"counts": {KEY: {"total", "since", "targets": {TARGET: true}}}, "alert": KEY, "passes": {TARGET: until or 0}}
 *
 * Nothing decays. A count ends with its trigger's `period` if it has one, and otherwise only by tally_restart(). */
#pragma once

#include "daemon/core/monitor/rules.h"

typedef struct Event {
        const char *kind;
        const char *target;
        uint64_t amount;       /* bytes, or how many times */
        uint64_t time_ms;      /* on the wall clock */
        bool model, remote;    /* the target is the model's host, or the workspace's own remote */
        const char *detail;    /* optional: the request's line */
        const char *arguments; /* optional: a tool's */
} Event;

/* A rule, as it stands for one sandbox. All is borrowed. */
typedef struct Tally {
        const char *name;
        const json_t *rule;
        MonitorAction action;
        json_t *counted;
        const json_t *seen; /* when each kind of event last happened */
} Tally;

/* The target as it is remembered, which points into it. */
const char *target_shorten(const char *target);
/* obj[key], which is made if it is missing. */
json_t *member_object(json_t *object, const char *key);

/* Whether what must come before the trigger's events has come. */
bool tally_is_armed(const Tally *tally, const json_t *trigger, uint64_t now_ms);
/* The trigger that the event sets off, or NULL. */
const json_t *tally_judge(const Tally *tally, const Event *event);
/* The largest amount with which the event sets none off. */
uint64_t tally_room(const Tally *tally, const Event *event);
void tally_count(const Tally *tally, const Event *event);

/* The trigger that raised the alert which stands, or NULL. */
const json_t *tally_alert(const Tally *tally);
void tally_raise(const Tally *tally, const json_t *trigger);
/* Ends the counts and the alert. */
void tally_restart(const Tally *tally);

/* Leaves a target out until then, or for good with 0. A rule that is set to deny has no passes. */
void tally_pass(const Tally *tally, const char *target, uint64_t until_ms);
const json_t *tally_passes(const Tally *tally);
/* For good: the different targets that it has counted. */
void tally_pass_counted(const Tally *tally);
bool trigger_excepts(const json_t *trigger, const char *hosts);
