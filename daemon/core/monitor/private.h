/* What the monitor's own files share. */
#pragma once

#include "daemon/core/monitor/chain.h"
#include "daemon/core/monitor/monitor.h"

typedef struct Monitor {
        LIST_ENTRY(Monitor) link;
        Sandbox *sandbox;
        /* Stored: {"seen", "history", "rules": {NAME: a tally}, "actions": {NAME: the owner's choice}} */
        json_t *state;
        json_t *owner_actions; /* the choices for all of the owner's sandboxes */
        struct event *save_gap;
        bool unsaved;

        json_t *sweeps;    /* by kind of deletion: {"granted", "scope", "last"}, the answer for a run of them */
        json_t *announced; /* by rule: the VM for which its alert has been put to the user */
        json_t *told;      /* the orders that the gate has confirmed; NULL while that is in doubt */
        uint64_t tellings;
        bool gate_is_old; /* it is from before the monitor */
} Monitor;

typedef struct Tallies {
        Tally of[LIMIT_MONITOR_RULES];
        size_t count;
} Tallies;

/* monitor.c. The monitor lives as long as its sandbox. Tallies hold only until the next wait. */
int monitor_get(Sandbox *sandbox, Monitor **monitor, Error *error);
Monitor *monitor_find(const Sandbox *sandbox); /* NULL until monitor_get() has read it */
Tallies monitor_tallies(Monitor *monitor);
bool monitor_find_tally(Monitor *monitor, const char *rule, Tally *tally);
MonitorAction monitor_choose_action(const json_t *rule, const char *of_sandbox, const char *of_owner);
int monitor_save(Monitor *monitor, Error *error);
/* For what can come in floods: now, or within a moment. */
void monitor_save_soon(Monitor *monitor);
/* Adds an event that has happened to the history. */
void monitor_remember(Monitor *monitor, const Event *event);

/* judge.c. Waits, also for the user. Counts the event, or fails: with -EACCES if a rule or the user has said no.
 * *approved, which is optional, says whether the user has said yes. With `reviewed` they have done so already. */
int monitor_judge(Monitor *monitor, const Event *event, bool reviewed, bool *approved, Error *error);
void monitor_judge_refusal(Monitor *monitor, const Event *event);

/* question.c */
typedef struct Finding {
        Tally tally;
        const json_t *trigger;
        const Event *event; /* NULL for an alert */
} Finding;

/* A row with the chain. Only what is allowed can fail. */
int finding_record(Monitor *monitor, const Finding *finding, const char *decision, Error *error);
/* Starts the rule's counts again, so that the event and its like can go on. */
void finding_settle(const Finding *finding, bool keep);
/* Waits. Returns 1 if the user has said yes, and 0 if the question has become moot. */
int finding_ask(Monitor *monitor, const Finding *finding, Error *error);
/* In the background: puts the alerts that stand to the user, once for each run of the VM and of sbxd. */
void alerts_announce(Monitor *monitor);

/* orders.c */
void monitor_place_host(Monitor *monitor, const char *host, uint16_t port, Event *event);
/* Waits until the gate, if there is one, counts what the rules now ask for. One that does not confirm is killed. */
int monitor_update_gate(Monitor *monitor, Error *error);

/* remotes.c. As texts of network rules. */
json_t *remotes_of(const Sandbox *sandbox);
int remotes_set(Sandbox *sandbox, const json_t *hosts, Error *error);
json_t *remotes_parse(const char *git_config);
