/* Copying both disks as of one instant. */
#include "daemon/core/power/pause.h"
#include "daemon/core/power/quota.h"
#include "daemon/core/snapshot/private.h"
#include "proto/units.h"

#define PROGRESS_MS 2000

typedef struct Watch {
        const Capture *capture;
        uint64_t total, told_ms;
} Watch;

int capture_check(Sandbox *sandbox, Error *error) {
        DisksUsage usage = off_loop(disks_usage(sandbox->daemon->host, sandbox->id));
        if (!sandbox->image)
                return error_set(error, EBUSY, "`sbxctl start` makes them.",
                                 "'%s' has never started, so it has no disks yet", sandbox->name);
        if (sandbox_is_missing(sandbox, usage))
                return error_set(error, EBUSY, "`sbxctl restore` or `sbxctl reset` gives it new ones.",
                                 "the disks of '%s' are missing", sandbox->name);
        return 0;
}

static int check_wanted(const Capture *capture, Error *error) {
        const Sandbox *stopped = capture->source->stoppers ? capture->source : capture->target;
        if (stopped->stoppers)
                return error_set(error, ECANCELED, "Try again.", "'%s' was stopped meanwhile", stopped->name);
        return task_is_cancelled() ? error_set(error, ECANCELED, NULL, "the call was cancelled") : 0;
}

static int on_piece(uint64_t done, void *userdata, Error *error) {
        Watch *watch = userdata;
        task_enter_loop();
        if (now_monotonic_ms() - watch->told_ms >= PROGRESS_MS) {
                watch->told_ms = now_monotonic_ms();
                caller_progress(watch->capture->caller, "Copied %s of %s", size_format(done).text,
                                size_format(MAX(done, watch->total)).text);
        }
        int r = check_wanted(watch->capture, error);
        task_leave_loop();
        return r;
}

static int copy(const Capture *capture, Error *error) {
        Host *host = capture->source->daemon->host;
        DiskSet from = { capture->source->id, capture->from }, to = { capture->target->id, capture->to };
        Watch watch = { capture, off_loop(disk_set_bytes(host, from)), now_monotonic_ms() };
        scoped(quota_release) QuotaHold *hold = NULL;
        int r = check_wanted(capture, error);
        if (r == 0 && capture->is_charged)
                r = quota_reserve(capture->target->daemon, capture->target->payer, (Quota){ .disk = watch.total },
                                  &hold, error);
        return r < 0 ? r : off_loop(disk_set_copy(host, from, to, on_piece, &watch, error));
}

/* A guest that does not flush harms only its own copy, which is then as after a power cut. */
static bool flush(Machine *machine) {
        Error ignored;
        if (machine->paused || link_await(machine, &ignored) < 0)
                return false;
        return guest_call(machine, "guest.flush", NULL, UINT64_C(1000) * LIMIT_SNAPSHOT_FLUSH_SECONDS, NULL,
                          &ignored) == 0;
}

static int copy_running(Capture *capture, Machine *machine, Error *error) {
        capture->flushed = flush(machine);
        if (!capture->flushed)
                caller_progress(capture->caller, "%s %s, so the copy may lack its latest writes, as after a power cut",
                                capture->source->name, machine->paused ? "is paused" : "did not flush its disks");

        int r = check_wanted(capture, error);
        if (r == 0)
                r = machine_freeze(machine, error);
        if (r < 0)
                return r;
        r = copy(capture, error);
        machine_thaw(machine);
        return r;
}

int capture_run(Capture *capture, Error *error) {
        Host *host = capture->source->daemon->host;
        DiskSet to = { capture->target->id, capture->to };
        Machine *machine = capture->from ? NULL : capture->source->machine;
        capture->flushed = true;

        int r = off_loop(disk_set_begin(host, to, error));
        if (r == 0)
                r = machine ? copy_running(capture, machine, error) : copy(capture, error);
        return r < 0 ? r : off_loop(disk_set_sync(host, to, error));
}
