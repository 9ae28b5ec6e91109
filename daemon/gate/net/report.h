/* What the gate decides by itself goes to sbxd's audit log, in batches. Events that sbxd has not acknowledged are kept,
 * also while it is away, within a budget. When that is spent, whatever would make more events has to wait. */
#pragma once

#include "daemon/gate/gate.h"

/* Texts are copied, cut to the log's limits and made valid UTF-8. */
typedef struct Report {
        const char *gate; /* "network" or "credential" */
        const char *action;
        const char *target;
        bool allowed;
        const char *detail; /* optional */
} Report;

/* Zero it first. It belongs to the caller, and must not move while it waits. */
typedef struct ReportWaiter {
        TAILQ_ENTRY(ReportWaiter) link;
        void (*wake)(void *userdata);
        void *userdata;
        Reports *reports; /* NULL unless it waits */
} ReportWaiter;

Reports *reports_new(Gate *gate);
void reports_free(Reports *reports); /* after its waiters are cancelled */
/* Call it when sbxd is back. */
void reports_send(Reports *reports);

/* Ask before doing what must be reported. If there is no room, `wake` runs once, from the loop, when there may be.
 * Asking again with a waiter that waits already is fine. */
bool report_has_room(Gate *gate, ReportWaiter *waiter, void (*wake)(void *userdata), void *userdata);
void report_waiter_cancel(ReportWaiter *waiter); /* also if it does not wait */

/* Never fails. Equal events are merged. Far beyond the budget, events are only counted. */
void report_add(Gate *gate, const Report *report);
