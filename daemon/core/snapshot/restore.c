/* Going back to a snapshot. Its disks are copied while the sandbox goes on, so a failure costs nothing. The copy then
 * becomes the set SNAPSHOT_RESTORING, and committing that is the point of no return: what follows it can be repeated,
 * and is, by the next sbxd if need be. */
#include "daemon/core/audit.h"
#include "daemon/core/images.h"
#include "daemon/core/lifecycle.h"
#include "daemon/core/power/quota.h"
#include "daemon/core/session.h"
#include "daemon/core/snapshot/private.h"
#include "daemon/host/image-use.h"
#include "daemon/host/kept-root.h"

typedef struct Restore {
        Sandbox *sandbox;
        const Caller *caller;
        bool force, was_running;
        json_t *details;
        Image image;
        QuotaHold *hold; /* for a root disk that is larger than the present one */
        char copy[ID_SIZE];
} Restore;

static bool was_sent(const json_t *setup, const json_t *copy) {
        const json_t *copies = json_object_get(setup, "copies");
        for (size_t i = 0; i < json_array_size(copies); i++)
                if (streq(json_get_string(json_array_get(copies, i), "id"), json_get_string(copy, "id")))
                        return json_get_bool(json_array_get(copies, i), "sent");
        return false;
}

json_t *setup_rewind(const json_t *present, const json_t *then) {
        /* Not the agents, which come with hosts and secrets: going back gives no access. */
        static const char *const installed[] = { "tools", "packages", "setup_script", "distribution", "init" };
        json_t *setup = must(json_deep_copy(present)), *copy;
        for (size_t i = 0; i < N_ELEMENTS(installed); i++)
                if (json_object_get(then, installed[i]))
                        json_object_set_new(setup, installed[i], json_deep_copy(json_object_get(then, installed[i])));

        size_t i;
        json_array_foreach(json_object_get(setup, "copies"), i, copy)
                json_object_set_new(copy, "sent", json_boolean(was_sent(then, copy)));
        return setup;
}

static int row_rewind(Sandbox *sandbox, const json_t *details, Error *error) {
        json_auto_t *setup = setup_rewind(sandbox->setup, json_object_get(details, "setup"));
        scoped_free char *image = xstrdup(json_get_string(details, "image"));
        Sandbox changed = *sandbox;
        changed.setup = setup;
        changed.image = image;
        int r = sandbox_save(&changed, error);
        if (r < 0)
                return r;

        json_decref(sandbox->setup);
        sandbox->setup = ptr_move(&setup);
        scoped_free char *old = sandbox->image;
        sandbox->image = ptr_move(&image);
        if (old && !streq(old, sandbox->image))
                off_loop_void(image_release(sandbox->daemon->host, old, sandbox->id));
        return 0;
}

static int disks_swap(Sandbox *sandbox, Error *error) {
        Host *host = sandbox->daemon->host;
        DiskSet restoring = { sandbox->id, SNAPSHOT_RESTORING };
        Image image;
        int r = daemon_sync(sandbox->daemon, error);
        /* A root disk that was set aside for this image would replace the restored one at the next start. */
        if (r == 0 && snapshot_open_image(sandbox, sandbox->image, &image, &(Error){ 0 }) == 0)
                r = off_loop(kept_root_restore(host, sandbox->id, &image, error));
        if (r == 0)
                r = off_loop(disk_set_move(host, restoring, (DiskSet){ sandbox->id }, error));
        if (r == 0)
                r = off_loop(snapshot_discard(host, restoring, error));
        if (r < 0)
                return error_prefix(error, "the restore of '%s' is not complete, and goes on at its next start",
                                    sandbox->name);
        sandbox_set_problem(sandbox, NULL);
        sandbox_set_state(sandbox, sandbox->state);
        return 0;
}

int restore_finish(Sandbox *sandbox, Error *error) {
        json_auto_t *details = NULL;
        DiskSet restoring = { sandbox->id, SNAPSHOT_RESTORING };
        int r = off_loop(snapshot_read(sandbox->daemon->host, restoring, &details, error));
        if (r == -ENOENT)
                return 0;
        if (r == 0)
                r = row_rewind(sandbox, details, error);
        return r < 0 ? r : disks_swap(sandbox, error);
}

static int check_idle(const Restore *restore, Error *error) {
        if (!restore->force && sessions_running(restore->sandbox) > 0)
                return error_set(error, EBUSY, "End them first, or use --force.", "'%s' has running sessions",
                                 restore->sandbox->name);
        return 0;
}

static int prepare(Restore *restore, const char *name, Error *error) {
        Sandbox *sandbox = restore->sandbox;
        scoped(sandbox_unlock) Sandbox *lock = NULL;
        int r = snapshot_lock(sandbox, &lock, error);
        if (r == 0)
                r = snapshot_find(sandbox, name, &restore->details, error);
        if (r == 0)
                r = check_idle(restore, error);
        if (r == 0)
                r = snapshot_open_image(sandbox, json_get_string(restore->details, "image"), &restore->image, error);
        if (r == 0)
                r = quota_reserve_root(sandbox, &restore->image, false, &restore->hold, error);
        if (r < 0)
                return r;

        Capture capture = { restore->caller, sandbox, sandbox, json_get_string(restore->details, "id"), restore->copy };
        r = capture_run(&capture, error);
        return r < 0 ? error_prefix(error, "'%s' was left as it is", sandbox->name) : check_idle(restore, error);
}

static int commit(Restore *restore, Error *error) {
        Sandbox *sandbox = restore->sandbox;
        Host *host = sandbox->daemon->host;
        DiskSet copy = { sandbox->id, restore->copy }, restoring = { sandbox->id, SNAPSHOT_RESTORING };
        AuditEntry entry = { "lifecycle", "restore", NULL, "allow", "user", json_get_string(restore->details, "name") };
        int r = audit_record(sandbox, &entry, error);
        if (r == 0)
                r = off_loop(image_claim(host, &restore->image, sandbox->id, error));
        if (r == 0)
                r = off_loop(snapshot_rename(host, copy, restoring, error));
        if (r == 0)
                r = off_loop(snapshot_commit(host, restoring, restore->details, error));
        if (r == 0)
                r = row_rewind(sandbox, restore->details, error);
        if (r == 0)
                return 0;
        off_loop(snapshot_discard(host, restoring, NULL));
        return error_prefix(error, "'%s' is stopped, and has kept its disks", sandbox->name);
}

static int replace(Restore *restore, Error *error) {
        Sandbox *sandbox = restore->sandbox;
        scoped(sandbox_unlock) Sandbox *lock = NULL;
        restore->was_running = sandbox->state == SANDBOX_RUNNING;
        if (restore->was_running)
                caller_progress(restore->caller, "Stopping %s", sandbox->name);
        int r = sandbox_stop_and_lock(sandbox, "user", "to restore a snapshot", &lock, error);
        if (r == 0)
                r = restore_finish(sandbox, error);
        if (r == 0)
                r = commit(restore, error);
        return r < 0 ? r : disks_swap(sandbox, error);
}

int sandbox_restore(Sandbox *sandbox, const Caller *caller, const char *name, bool force, Error *error) {
        Restore restore = { .sandbox = sandbox, .caller = caller, .force = force };
        random_hex(restore.copy, sizeof(restore.copy));
        int r = prepare(&restore, name, error);
        if (r == 0)
                r = replace(&restore, error);
        quota_release(restore.hold);
        json_decref(restore.details);
        if (r < 0) {
                off_loop(snapshot_discard(sandbox->daemon->host, (DiskSet){ sandbox->id, restore.copy }, NULL));
                return r;
        }

        /* A start would set the restored root disk aside at once, if it is for other agents. */
        json_auto_t *contents = off_loop(image_details(&restore.image));
        if (restore.was_running && image_suits(sandbox, contents) && sandbox_start(sandbox, caller, error) < 0)
                return error_prefix(error, "the snapshot is restored");
        return 0;
}
