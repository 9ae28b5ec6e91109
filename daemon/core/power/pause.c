#include "daemon/core/power/pause.h"

#include "daemon/core/audit.h"
#include "daemon/core/lifecycle.h"
#include "daemon/core/power/clock.h"
#include "proto/log.h"

/* A stop takes no lock, so this is what keeps its order to libvirt from overtaking another. */
static void switch_begin(Machine *machine) {
        while (machine->switching)
                task_wait(&machine->sandbox->changed, 0);
        machine->switching = true;
        condition_wake(&machine->sandbox->changed); /* the monitor gives up the deletions that it holds */
}

static void switch_end(Machine *machine) {
        machine->switching = false;
        condition_wake(&machine->sandbox->changed);
}

static void announce(Sandbox *sandbox) {
        sandbox_set_state(sandbox, sandbox->state);
        sandbox_review_idleness(sandbox);
}

static int refuse_stopped(const Sandbox *sandbox, Error *error) {
        return error_set(error, EBUSY, "`sbxctl start` starts it.", "'%s' is not running", sandbox->name);
}

static int lock_running(Sandbox *sandbox, Sandbox **lock, Error *error) {
        int r = sandbox_lock(sandbox, lock, error);
        return r == 0 && sandbox->state != SANDBOX_RUNNING ? refuse_stopped(sandbox, error) : r;
}

static int machine_pause(Machine *machine, Error *error) {
        switch_begin(machine);
        machine->paused = true;
        machine->connected = false;
        int r = off_loop(vm_suspend(machine->host, &machine->vm, VM_PAUSED, error));
        if (r < 0 && r != -ETIMEDOUT) {
                machine->paused = false;
                link_refresh(machine);
        }
        switch_end(machine);
        return r;
}

static int machine_resume(Machine *machine, Error *error) {
        switch_begin(machine);
        int r = machine->paused ? off_loop(vm_continue(machine->host, &machine->vm, error)) : 0;
        if (r == 0 && machine->paused) {
                machine->paused = false;
                machine->clock_is_stale = true;
                machine->backoff_ms = 0;
                link_refresh(machine);
        }
        switch_end(machine);
        return r;
}

int sandbox_pause(Sandbox *sandbox, Error *error) {
        if (sandbox->is_builder)
                return error_set(error, EBUSY, "`sbxctl rm -f` ends its build.", "'%s' is a builder", sandbox->name);
        scoped(sandbox_unlock) Sandbox *lock = NULL;
        int r = lock_running(sandbox, &lock, error);
        if (r < 0 || sandbox->machine->paused)
                return r;

        /* Like a stop, it works even if the log cannot be written. */
        audit_record(sandbox, &(AuditEntry){ "lifecycle", "pause", NULL, "allow", "user" }, NULL);
        r = sandbox->stoppers ? refuse_stopped(sandbox, error) : machine_pause(sandbox->machine, error);
        announce(sandbox);
        return r;
}

static int resume_locked(Sandbox *sandbox, Error *error) {
        scoped(sandbox_unlock) Sandbox *lock = NULL;
        int r = lock_running(sandbox, &lock, error);
        if (r < 0 || !sandbox->machine->paused)
                return r;
        r = audit_record(sandbox, &(AuditEntry){ "lifecycle", "resume", NULL, "allow", "user" }, error);
        if (r == 0)
                r = machine_resume(sandbox->machine, error);
        announce(sandbox);
        return r;
}

int sandbox_resume(Sandbox *sandbox, Error *error) {
        int r = resume_locked(sandbox, error);
        return r < 0 ? r : link_await(sandbox->machine, error);
}

int machine_freeze(Machine *machine, Error *error) {
        switch_begin(machine);
        int r = machine->paused ? 0 : off_loop(vm_suspend(machine->host, &machine->vm, VM_FROZEN, error));
        if (r < 0)
                machine_thaw(machine);
        return r;
}

void machine_thaw(Machine *machine) {
        Error error;
        if (!machine->paused && off_loop(vm_continue(machine->host, &machine->vm, &error)) < 0 && !machine->halting)
                log_warning("%s: %s", machine->sandbox->name, error.message);
        switch_end(machine);
        clock_correct(machine);
}

void machine_wake_to_stop(Machine *unreferenced) {
        scoped(machine_unref) Machine *machine = machine_ref(unreferenced);
        Error error;
        if (machine->paused && !machine->halting && machine_resume(machine, &error) < 0)
                log_warning("%s: %s", machine->sandbox->name, error.message);
}

static void adopt_run(void *argument) {
        scoped(machine_unref) Machine *machine = argument;
        Error error;
        if (!machine->paused) {
                machine_thaw(machine);
                return;
        }
        if (off_loop(vm_suspend(machine->host, &machine->vm, VM_PAUSED, &error)) < 0 && !machine->halting)
                log_warning("%s: %s", machine->sandbox->name, error.message);
        switch_end(machine);
}

void pause_adopt(Machine *machine) {
        machine->paused = vm_has_mark(machine->host, &machine->vm, VM_PAUSED);
        machine->switching = machine->paused || vm_has_mark(machine->host, &machine->vm, VM_FROZEN);
        if (machine->switching)
                task_start(adopt_run, machine_ref(machine));
}
