/* The ways in which a sandbox ends. start.c has the way up. */
#include "daemon/core/lifecycle.h"

#include "daemon/core/audit.h"
#include "daemon/core/broker.h"
#include "daemon/core/grant.h"
#include "daemon/core/network.h"
#include "daemon/core/port/port.h"
#include "daemon/core/power/pause.h"
#include "daemon/core/request.h"
#include "daemon/core/session.h"
#include "daemon/core/setup/copy.h"
#include "daemon/core/tool/registry.h"
#include "daemon/store/sandboxes.h"
#include "proto/log.h"
#include "proto/units.h"

/* For its client to come back after a restart of sbxd, or to fetch the last output. */
#define EPHEMERAL_GRACE_MS 10000
#define REPAIR_GRACE_MS 15000

void sandbox_settle(Sandbox *sandbox) {
        requests_withdraw(sandbox, 0);
        grants_settle(sandbox);
        tool_servers_settle(sandbox);
        while (!TAILQ_EMPTY(&sandbox->sessions))
                session_end(TAILQ_FIRST(&sandbox->sessions), SESSION_LOST);
        network_review_passing(sandbox);
        audit_flush_counts(sandbox);
        sandbox_set_state(sandbox, SANDBOX_STOPPED);
        sandbox_review_idleness(sandbox);
}

/* A guest can be told to flush its disks only over its link, which is down just after a restart of sbxd or the gate. */
static void await_repair(Sandbox *sandbox) {
        uint64_t deadline = deadline_in(REPAIR_GRACE_MS);
        while (sandbox->machine && sandbox->machine->reconnecting && !sandbox->machine->halting &&
               !sandbox->machine->channel_up && task_wait(&sandbox->changed, deadline))
                continue;
}

/* Ends the machine and gives the lock. Halting comes first, since it is what makes a stalled holder let go. */
static int stop_and_lock(Sandbox *sandbox, bool gently, Sandbox **lock, Error *error) {
        sandbox->stoppers++;
        if (sandbox->state == SANDBOX_RUNNING)
                sandbox_set_state(sandbox, SANDBOX_STOPPING);
        condition_wake(&sandbox->changed);
        if (gently && sandbox->machine)
                machine_wake_to_stop(sandbox->machine);
        if (gently)
                await_repair(sandbox);
        if (sandbox->machine)
                machine_halt(sandbox->machine, gently);

        int r = sandbox_lock(sandbox, lock, error);
        if (r == 0 && sandbox->machine) {
                machine_release(sandbox->machine);
                sandbox_settle(sandbox);
                brokers_review(sandbox->daemon);
        }
        sandbox->stoppers--;
        condition_wake(&sandbox->changed);
        return r;
}

int sandbox_stop_and_lock(Sandbox *sandbox, const char *by, const char *detail, Sandbox **lock, Error *error) {
        if (sandbox->state == SANDBOX_RUNNING || sandbox->state == SANDBOX_STARTING)
                audit_record(sandbox, &(AuditEntry){ "lifecycle", "stop", NULL, "allow", by, detail }, NULL);
        return stop_and_lock(sandbox, true, lock, error);
}

void sandbox_stop(Sandbox *sandbox, const char *by, const char *detail) {
        scoped(sandbox_unlock) Sandbox *lock = NULL;
        sandbox_stop_and_lock(sandbox, by, detail, &lock, NULL);
}

static void remains_run(void *remains) {
        off_loop_void(disk_remains_free(remains));
}

static int disks_delete(Sandbox *sandbox, Error *error) {
        DiskRemains *remains = NULL;
        int r = off_loop(disks_remove(sandbox->daemon->host, sandbox->id, &remains, error));
        if (remains)
                task_start(remains_run, remains);
        return r;
}

/* Not a builder's, whose disk may be about to become an image. Not on a full host, which has room for the removal's
 * rows only once QEMU has let go of the disks. */
static void doom_machine(Sandbox *sandbox) {
        if (!sandbox->machine || sandbox->is_builder)
                return;
        DisksUsage usage = off_loop(disks_usage(sandbox->daemon->host, sandbox->id));
        if (sandbox->machine && !usage.host_is_full)
                sandbox->machine->doomed = true;
}

int sandbox_remove(Sandbox *sandbox, const char *by, Error *error) {
        /* For the next sbxd, if this one is killed. A removal goes on even if that cannot be stored. */
        store_sandbox_set_partial(sandbox->daemon->store, sandbox->id, true, NULL);

        doom_machine(sandbox);
        /* What a guest has written to a shared folder may still be in its page cache, so it shuts down even now. */
        scoped(sandbox_unlock) Sandbox *lock = NULL;
        int r = stop_and_lock(sandbox, true, &lock, error);
        if (r < 0)
                return r;

        /* The disks go first: on a full host, that makes room for the rest. */
        r = disks_delete(sandbox, error);
        if (r < 0) {
                /* Its owner may go on using it. What sbxd removes may be half made, so the next sbxd tries again. */
                if (!streq(by, "sbxd"))
                        store_sandbox_set_partial(sandbox->daemon->store, sandbox->id, false, NULL);
                daemon_sync(sandbox->daemon, NULL);
                return r;
        }
        audit_record(sandbox, &(AuditEntry){ "lifecycle", "remove", NULL, "allow", by }, NULL);
        r = sandbox_forget(sandbox, error);
        events_emit(sandbox->daemon, sandbox->owner, sandbox->name, "sandbox.removed", NULL);
        return r;
}

static void loss_run(void *argument) {
        scoped(machine_unref) Machine *machine = argument;
        Sandbox *sandbox = machine->sandbox;
        if (machine->halting)
                return;
        if (sandbox->state != SANDBOX_RUNNING) {
                machine_halt(machine, false); /* the start fails, and says why */
                return;
        }

        const char *problem = "its VM ended without being stopped";
        audit_record(sandbox, &(AuditEntry){ "lifecycle", "stop", NULL, "allow", "sbxd", problem }, NULL);
        sandbox_set_problem(sandbox, problem);
        scoped(sandbox_unlock) Sandbox *lock = NULL;
        stop_and_lock(sandbox, false, &lock, NULL);
}

void sandbox_lose_machine(Machine *machine) {
        task_start(loss_run, machine_ref(machine));
}

/* Work in a copy goes only on a client's word, and not with a closed terminal or a restart of sbxd. */
static bool is_abandoned(const Sandbox *sandbox) {
        return sandbox->ephemeral && !sandbox->held && TAILQ_EMPTY(&sandbox->sessions) && !copies_have_arrived(sandbox);
}

static bool is_idle(const Sandbox *sandbox) {
        return sandbox->state == SANDBOX_RUNNING && !sandbox_is_paused(sandbox) && TAILQ_EMPTY(&sandbox->sessions) &&
               !ports_exist(sandbox) && sandbox->daemon->config->idle_timeout_ms > 0;
}

static void idle_run(Sandbox *sandbox) {
        Error error;
        if (sandbox->removed || (sandbox->idle_timer && evtimer_pending(sandbox->idle_timer, NULL)))
                return;

        if (is_abandoned(sandbox)) {
                if (sandbox_remove(sandbox, "sbxd", &error) < 0 && !sandbox->removed)
                        log_error("cannot remove %s: %s", sandbox->name, error.message);
        } else if (sandbox->locked) {
                sandbox_review_idleness(sandbox);
        } else if (is_idle(sandbox)) {
                scoped_free char *detail =
                        xasprintf("idle for %s", duration_format(sandbox->daemon->config->idle_timeout_ms).text);
                sandbox_stop(sandbox, "timeout", detail);
        }
}

static void on_idle(evutil_socket_t fd, short what, void *userdata) {
        sandbox_spawn(userdata, idle_run);
}

void sandbox_review_idleness(Sandbox *sandbox) {
        event_clear(&sandbox->idle_timer);
        if (sandbox->removed || !(is_abandoned(sandbox) || is_idle(sandbox)))
                return;
        sandbox->idle_timer = must(evtimer_new(sandbox->daemon->base, on_idle, sandbox));
        timer_arm(sandbox->idle_timer,
                  is_abandoned(sandbox) ? EPHEMERAL_GRACE_MS : sandbox->daemon->config->idle_timeout_ms);
}
