/* Carries a grant out: a file server on the host, a device on the VM, and a mount in the guest. */
#include <string.h>

#include "daemon/core/audit.h"
#include "daemon/core/grant.h"
#include "daemon/core/guard/guard.h"
#include "daemon/core/lifecycle.h"
#include "daemon/core/monitor/monitor.h"
#include "daemon/core/session.h"
#include "daemon/core/setup/cache.h"
#include "daemon/host/share.h"
#include "proto/log.h"
#include "proto/path.h"

/* The guest gets this long to unmount, and again to let go of the device. After that its file server is killed. */
#define COURTESY_MS 2000
#define STUCK_RETRIES 2 /* a busy guest is only slow */
#define STEADY_MS 5000  /* a file server that lived this long is replaced at once */

typedef struct Unplug {
        Machine *machine;
        char id[ID_SIZE];
} Unplug;

static Unplug *unplug_new(Machine *machine, const char *id) {
        Unplug *unplug = xnew(Unplug);
        unplug->machine = machine_ref(machine);
        memcpy(unplug->id, id, ID_SIZE);
        return unplug;
}

static void unplug_run(void *argument) {
        scoped_free Unplug *unplug = argument;
        scoped(machine_unref) Machine *machine = unplug->machine;
        Error error;
        if (!machine->halting && off_loop(share_unplug(machine->host, &machine->vm, unplug->id, &error)) < 0 &&
            !machine->halting)
                log_warning("%s: %s", machine->sandbox->name, error.message);
}

static void guest_unmount(Machine *machine, const char *tag) {
        if (machine->channel_up && !machine->halting)
                guest_call(machine, "folder.unmount", json_pack("{ss}", "tag", tag), COURTESY_MS, NULL, NULL);
}

/* Only the last step is a control. libvirt is asked from a task of its own, since a stuck QEMU makes it wait. */
static int share_end(Machine *machine, const char *id, Error *error) {
        guest_unmount(machine, id);
        task_start(unplug_run, unplug_new(machine, id));
        unsigned grace_ms = machine->halting ? 0 : COURTESY_MS;
        return off_loop(share_kill(machine->host, &machine->vm, id, grace_ms, error));
}

void grant_forget_share(Grant *grant) {
        process_watch_clear(&grant->server_watch);
        guard_close(grant);
        grant->share[0] = '\0';
        grant->live = false;
        condition_wake(&grant->sandbox->changed);
}

int grant_unshare(Grant *grant, Error *error) {
        Sandbox *sandbox = grant->sandbox;
        while (grant->launching || grant->unsharing)
                task_wait(&sandbox->changed, 0);
        if (!grant->share[0] || !sandbox->machine)
                return 0;

        scoped(machine_unref) Machine *machine = machine_ref(sandbox->machine);
        char id[ID_SIZE];
        memcpy(id, grant->share, sizeof(id));
        process_watch_clear(&grant->server_watch);
        grant->live = false;
        grant->unsharing = true;
        int r = share_end(machine, id, error);
        grant->unsharing = false;
        condition_wake(&sandbox->changed);

        if (r < 0)
                return error_prefix(error, "%s may still be shared", grant->path);
        if (streq(grant->share, id))
                grant_forget_share(grant);
        return 0;
}

int grant_cut_share(Grant *unreferenced, const char *why, Error *error) {
        scoped(grant_unref) Grant *grant = grant_ref(unreferenced);
        Sandbox *sandbox = grant->sandbox;
        if (grant->deadline_ms)
                return grant_revoke(grant, "sbxd", why, error);

        int r = grant_unshare(grant, error);
        if (r < 0 || !sandbox->machine || sandbox->machine->halting)
                return r;
        audit_count(sandbox, &(AuditEntry){ "folder", "disconnect", grant->path, "deny", "sbxd", why });
        sandbox_set_state(sandbox, sandbox->state);
        return 0;
}

typedef struct Loss {
        Grant *grant;
        char share[ID_SIZE]; /* a loss is noticed twice if there is a guard, and the share may be mended in between */
} Loss;

static bool loss_stands(const Loss *loss) {
        const Machine *machine = loss->grant->sandbox->machine;
        return loss->grant->live && streq(loss->grant->share, loss->share) && machine && !machine->halting;
}

/* Comes before unmounting a share whose server may be dead. A guest's kernel waits for ever on a request to such a
 * server, and can then neither let go of that device nor take another. Once the device is gone, requests just fail. */
static bool device_is_stuck(Machine *machine, const char *id) {
        return !machine->paused && off_loop(share_release(machine->host, &machine->vm, id, NULL)) == -EBUSY &&
               !machine->paused && !machine->halting;
}

static void stuck_stop(Sandbox *sandbox) {
        const char *problem =
                "a file server ended in the middle of a request, and its guest could take no more folders";
        sandbox_stop(sandbox, "sbxd", problem);
        sandbox_set_problem(sandbox, problem);
}

static void loss_run(void *argument) {
        scoped_free Loss *loss = argument;
        scoped(grant_unref) Grant *grant = loss->grant;
        Sandbox *sandbox = grant->sandbox;
        scoped(sandbox_unlock) Sandbox *lock = NULL;
        Error error;
        /* File servers also leave when QEMU does, and may be noticed first. */
        if (sandbox_lock(sandbox, &lock, &error) < 0 || !loss_stands(loss))
                return;

        scoped(machine_unref) Machine *machine = machine_ref(sandbox->machine);
        bool mend = !grant->deadline_ms && now_monotonic_ms() - grant->shared_ms > STEADY_MS;
        bool stuck = device_is_stuck(machine, loss->share);
        if (!loss_stands(loss) || grant_cut_share(grant, "its file server ended", &error) < 0)
                return;
        for (unsigned i = 0; stuck && i < STUCK_RETRIES; i++)
                stuck = device_is_stuck(machine, loss->share);

        if (stuck)
                sandbox_spawn(sandbox, stuck_stop);
        else if (mend && !machine->halting && grants_share_all(machine, &machine->owner, &error) < 0)
                log_warning("%s: %s", sandbox->name, error.message);
}

void grant_lose_share(Grant *grant) {
        Loss *loss = xnew(Loss);
        loss->grant = grant_ref(grant);
        memcpy(loss->share, grant->share, ID_SIZE);
        task_start(loss_run, loss);
}

static void on_server_ended(evutil_socket_t fd, short what, void *userdata) {
        grant_lose_share(userdata);
}

static void grant_go_live(Grant *grant, int pidfd) {
        grant->server_watch = process_watch_new(grant->sandbox->daemon->base, pidfd, on_server_ended, grant);
        grant->shared_ms = now_monotonic_ms();
        grant->live = true;
}

static int guest_mount(Machine *machine, const Grant *grant, Error *error) {
        while (machine->introducing)
                task_wait(&machine->sandbox->changed, 0);
        if (grant->revoked)
                return 0;
        const char *cache = cache_guest_path(grant);
        return guest_call(machine, "folder.mount",
                          json_pack("{ss ss sb so* so* so*}", "tag", grant->share, "path", cache ? cache : grant->path,
                                    "writable", grant->writable, "session",
                                    grant->session ? json_session_id(grant->session) : NULL, "in_home",
                                    cache ? json_true() : NULL, "file", grant->file ? json_true() : NULL),
                          GUEST_TIMEOUT_MS, NULL, error);
}

static int check_wanted(const Grant *grant, int r, Error *error) {
        return grant->revoked ? error_set(error, ECANCELED, NULL, "it was revoked meanwhile") : r;
}

/* Returns the file server's pidfd. */
static int server_start(Grant *grant, Machine *machine, const char *id, const Owner *owner, const Folder *folder,
                        bool guarded, Error *error) {
        scoped_fd ledger = guarded ? guard_ledger_open(grant->sandbox, grant->path, true, error) : -1;
        if (guarded && ledger < 0)
                return ledger;
        json_auto_t *policy = guarded ? guard_policy(grant) : NULL;
        ShareGuard guard = { ledger, policy };
        bool writable = grant->writable;
        return off_loop(
                share_start(machine->host, &machine->vm, id, owner, folder, writable, guarded ? &guard : NULL, error));
}

/* A guard tells the monitor of the first read. Without one, and for a file that the workspace's guard now shows too,
 * the grant itself counts as that. */
static int tell_monitor(Grant *grant, const Owner *owner, const Folder *folder, Error *error) {
        const Grant *workspace = grant_workspace(grant->sandbox);
        if (grant->workspace)
                return monitor_note_workspace(grant->sandbox, owner, folder, error);
        if (grant_is_cache(grant) ||
            (grant_wants_guard(grant) && !(grant->file && workspace && path_within(grant->path, workspace->path))))
                return 0;
        return monitor_read_private(grant->sandbox, grant->path, error);
}

static int share_build(Grant *grant, Machine *machine, const char *id, const Owner *owner, const Folder *folder,
                       Error *error) {
        bool guarded = grant_wants_guard(grant);
        memcpy(grant->share, id, ID_SIZE);
        grant->launching = true;
        scoped_fd pidfd = server_start(grant, machine, id, owner, folder, guarded, error);
        grant->launching = false;
        condition_wake(&grant->sandbox->changed);

        int r = check_wanted(grant, MIN(pidfd, 0), error);
        if (r == 0 && guarded)
                r = check_wanted(grant, guard_open(grant, machine, error), error);
        if (r == 0)
                r = check_wanted(grant, off_loop(share_plug(machine->host, &machine->vm, id, error)), error);
        if (r == 0)
                r = check_wanted(grant, guest_mount(machine, grant, error), error);
        if (r == 0 && (grant->unsharing || !streq(grant->share, id)))
                r = error_set(error, EIO, NULL, "its guard did not take its policy");
        if (r == 0)
                r = grant_save(grant, error);
        if (r == 0)
                grant_go_live(grant, fd_move(&pidfd));
        return r;
}

int grant_share(Grant *grant, Machine *machine, const Owner *owner, const Folder *folder, Error *error) {
        /* A tag is never used twice, since a guest may hold on to the old device. */
        char id[ID_SIZE];
        random_hex(id, sizeof(id));
        int r = machine->introducing ? 0 : link_await(machine, error);
        if (r == 0)
                r = grant_unshare(grant, error);
        if (r == 0)
                r = tell_monitor(grant, owner, folder, error);
        /* A file is bound over itself where a folder holds it, so that folder must show it. */
        if (r == 0 && grant->file)
                r = guards_publish(grant->sandbox, grant->path, error);
        r = check_wanted(grant, r, error);
        if (r < 0)
                return r;

        r = share_build(grant, machine, id, owner, folder, error);
        if (r == 0)
                return 0;

        Error undo;
        if (share_end(machine, id, &undo) < 0)
                log_error("%s: %s", grant->path, undo.message);
        else if (!grant->unsharing)
                grant_forget_share(grant);
        return error_prefix(error, "cannot share %s", grant->path);
}

static int grant_reopen(Grant *grant, Machine *machine, const Owner *owner, Error *error) {
        scoped(folder_free) Folder *folder = NULL;
        int r = off_loop(folder_open(machine->host, owner, grant->path, false, &folder, error));
        if (r == 0 && grant->file != (folder->file != NULL))
                r = error_set(error, ENOTDIR, NULL, "it is now a %s", folder->file ? "file" : "folder");
        if (r == 0 && folder_check(grant->sandbox->daemon, folder, grant->path, error) == -EACCES)
                r = -EACCES;
        if (r == 0)
                return grant_share(grant, machine, owner, folder, error);

        Error cause = *error;
        scoped_free char *hint = xasprintf("Put the %s back, or take it away with `sbxctl revoke %s PATH`.",
                                           grant->file ? "file" : "folder", grant->sandbox->name);
        return error_set(error, cause.code, hint, "cannot share %s again: %s", grant->path, cause.message);
}

static int cache_share(Grant *grant, Machine *machine, const Owner *owner, Error *error) {
        scoped(folder_free) Folder *folder = NULL;
        int r = cache_open(grant, owner, &folder, error);
        return r < 0 ? r : grant_share(grant, machine, owner, folder, error);
}

static Grant *next_to_share(const Sandbox *sandbox) {
        Grant *grant;
        TAILQ_FOREACH(grant, &sandbox->grants, link)
                if (!grant->live && !grant->revoked && grant->deadline_ms == 0)
                        return grant;
        return NULL;
}

int grants_share_all(Machine *machine, const Owner *owner, Error *error) {
        int r = caches_update_grants(machine->sandbox, error);
        if (r < 0)
                return r;
        for (Grant *next; (next = next_to_share(machine->sandbox));) {
                scoped(grant_unref) Grant *grant = grant_ref(next);
                r = grant_is_cache(grant) ? cache_share(grant, machine, owner, error)
                                          : grant_reopen(grant, machine, owner, error);
                if (r < 0 && !grant->revoked)
                        return r;
        }
        return 0;
}

static Grant *grant_of_share(const Sandbox *sandbox, const char *id) {
        Grant *grant;
        TAILQ_FOREACH(grant, &sandbox->grants, link)
                if (grant->share[0] && !grant->unsharing && streq(grant->share, id))
                        return grant;
        return NULL;
}

int grants_reconcile(Machine *machine, Error *error) {
        json_auto_t *untrusted = NULL;
        int r = guest_call(machine, "folder.list", NULL, GUEST_TIMEOUT_MS, &untrusted, error);
        const json_t *tags = json_object_get(untrusted, "tags");
        bool stuck = false; /* then it is waited for only once */
        for (size_t i = 0; i < MIN(json_array_size(tags), 2 * (size_t)LIMIT_GRANTS); i++) {
                const char *tag = json_string_value(json_array_get(tags, i));
                if (tag && strlen(tag) == ID_SIZE - 1 && !grant_of_share(machine->sandbox, tag)) {
                        stuck = stuck || device_is_stuck(machine, tag);
                        guest_unmount(machine, tag);
                }
        }
        return r;
}

static void orphan_kill_run(void *argument) {
        scoped_free Unplug *orphan = argument;
        scoped(machine_unref) Machine *machine = orphan->machine;
        Error error;
        if (off_loop(share_kill(machine->host, &machine->vm, orphan->id, COURTESY_MS, &error)) < 0)
                log_error("%s: %s", machine->sandbox->name, error.message);
}

/* Under the lock: if libvirt never learnt of this device, it would give the next share the same slot. */
static void orphan_unplug_run(void *argument) {
        const Unplug *orphan = argument;
        scoped(sandbox_unlock) Sandbox *lock = NULL;
        sandbox_lock(orphan->machine->sandbox, &lock, NULL);
        unplug_run(argument);
}

/* One that ended while sbxd was away is told of and replaced like any other. */
static void grant_adopt(Grant *grant, Machine *machine) {
        int pidfd = share_watch(machine->host, &machine->vm, grant->share);
        if (pidfd >= 0) {
                grant_go_live(grant, pidfd);
                guard_adopt(grant, machine);
        } else {
                grant->live = true;
                grant_lose_share(grant);
        }
        grant->shared_ms = 0;
}

void grants_adopt(Machine *machine) {
        Sandbox *sandbox = machine->sandbox;
        Grant *grant;
        TAILQ_FOREACH(grant, &sandbox->grants, link)
                if (grant->share[0])
                        grant_adopt(grant, machine);
                else if (grant->deadline_ms)
                        grant_end_soon(grant, "sbxd", "its file server ended");

        scoped_free char(*ids)[ID_SIZE] = NULL;
        size_t count = 0;
        Error error;
        if (share_list(machine->host, &machine->vm, &ids, &count, &error) < 0)
                log_error("%s: %s", sandbox->name, error.message);
        for (size_t i = 0; i < count; i++)
                if (!grant_of_share(sandbox, ids[i])) {
                        task_start(orphan_unplug_run, unplug_new(machine, ids[i]));
                        task_start(orphan_kill_run, unplug_new(machine, ids[i]));
                }
}
