/* Taking, listing and removing snapshots. */
#include <inttypes.h>

#include "daemon/core/audit.h"
#include "daemon/core/lifecycle.h"
#include "daemon/core/power/pause.h"
#include "daemon/core/snapshot/private.h"
#include "daemon/host/image-use.h"
#include "proto/log.h"

static json_t *describe(const Sandbox *sandbox, const json_t *details) {
        return json_pack("{ss ss ss? so ss? sb ss? sI ss?}", "name", json_get_string(details, "name"), "sandbox",
                         sandbox->name, "label", json_get_string(details, "label"), "created",
                         json_time(json_get_uint(details, "created")), "state", json_get_string(details, "state"),
                         "flushed", json_get_bool(details, "flushed"), "image", json_get_string(details, "image"),
                         "disk_bytes", (json_int_t)json_get_uint(details, "disk_bytes"), "problem",
                         json_get_string(details, "problem"));
}

static int read_all(Sandbox *sandbox, json_t **all, Error *error) {
        return off_loop(snapshots_read(sandbox->daemon->host, sandbox->id, all, error));
}

static json_t *pick(const json_t *all, const char *key, const char *value) {
        for (size_t i = 0; i < json_array_size(all); i++)
                if (streq(json_get_string(json_array_get(all, i), key), value))
                        return json_array_get(all, i);
        return NULL;
}

static json_t *newest(const json_t *all) {
        return json_array_get(all, json_array_size(all) - 1);
}

static int find_any(Sandbox *sandbox, const char *name, json_t **details, Error *error) {
        json_auto_t *all = NULL;
        int r = read_all(sandbox, &all, error);
        if (r < 0)
                return r;
        json_t *found = name ? pick(all, "name", name) : newest(all);
        if (!found && !name)
                return error_set(error, ENOENT, "`sbxctl snapshot` takes one.", "'%s' has no snapshot", sandbox->name);
        if (!found)
                return error_set(error, ENOENT, "`sbxctl snapshot ls` lists them.", "'%s' has no snapshot named '%s'",
                                 sandbox->name, name);
        *details = json_incref(found);
        return 0;
}

int snapshot_find(Sandbox *sandbox, const char *name, json_t **out, Error *error) {
        json_auto_t *details = NULL;
        int r = find_any(sandbox, name, &details, error);
        if (r < 0)
                return r;
        if (json_get_string(details, "problem"))
                return error_set(error, EIO, "`sbxctl snapshot rm` removes it.", "the snapshot cannot be used: %s",
                                 json_get_string(details, "problem"));
        *out = ptr_move(&details);
        return 0;
}

int snapshot_lock(Sandbox *sandbox, Sandbox **lock, Error *error) {
        if (sandbox->is_builder)
                return error_set(error, EBUSY, "`sbxctl rm -f` ends its build.", "'%s' is a builder", sandbox->name);
        while ((sandbox->stoppers || sandbox->locked) && !sandbox->removed)
                task_wait(&sandbox->changed, 0);
        int r = sandbox_lock(sandbox, lock, error);
        return r < 0 ? r : restore_finish(sandbox, error);
}

int snapshot_open_image(Sandbox *sandbox, const char *name, Image *image, Error *error) {
        scoped_free char *kept = xstrdup(name);
        int r = off_loop(image_open(sandbox->daemon->host, kept, image, error));
        return r < 0 ? error_prefix(error, "the root disk needs the image %s", kept) : 0;
}

static int details_new(Sandbox *sandbox, const char *name, const char *label, json_t **details, Error *error) {
        json_auto_t *all = NULL;
        int r = read_all(sandbox, &all, error);
        if (r < 0)
                return r;
        if (name && pick(all, "name", name))
                return error_set(error, EEXIST, "Choose another name, or remove that one with `sbxctl snapshot rm`.",
                                 "'%s' already has a snapshot named '%s'", sandbox->name, name);
        if (json_array_size(all) >= LIMIT_SNAPSHOTS)
                return error_set(error, EDQUOT, "Remove one with `sbxctl snapshot rm`.",
                                 "a sandbox can have at most %d snapshots", LIMIT_SNAPSHOTS);

        uint64_t number = json_get_uint(newest(all), "number") + 1;
        scoped_free char *chosen = name ? xstrdup(name) : xasprintf("snap-%" PRIu64, number);
        while (pick(all, "name", chosen)) {
                free(chosen);
                chosen = xasprintf("snap-%" PRIu64, ++number);
        }
        const char *state = sandbox_is_paused(sandbox) ? "paused" : sandbox->machine ? "running" : "stopped";
        *details = json_pack("{ss sI ss? sI ss ss so}", "name", chosen, "number", (json_int_t)number, "label",
                             label && label[0] ? label : NULL, "created", (json_int_t)now_realtime_ms(), "state", state,
                             "image", sandbox->image, "setup", json_deep_copy(sandbox->setup));
        return 0;
}

static int fill(Capture *capture, const Image *image, json_t *details, Error *error) {
        Sandbox *sandbox = capture->source;
        Host *host = sandbox->daemon->host;
        DiskSet set = { sandbox->id, capture->to };
        int r = capture_run(capture, error);
        if (r == 0)
                r = off_loop(image_claim_for_snapshot(host, image, set, error));
        if (r == 0)
                r = audit_record(sandbox,
                                 &(AuditEntry){ "lifecycle", "snapshot", NULL, "allow", "user",
                                                json_get_string(details, "name") },
                                 error);
        json_object_set_new(details, "flushed", json_boolean(capture->flushed));
        return r < 0 ? r : off_loop(snapshot_commit(host, set, details, error));
}

static int take_locked(Sandbox *sandbox, const Caller *caller, json_t *details, Error *error) {
        Host *host = sandbox->daemon->host;
        Image image;
        int r = snapshot_open_image(sandbox, sandbox->image, &image, error);
        if (r < 0)
                return r;

        char id[ID_SIZE];
        random_hex(id, sizeof(id));
        DiskSet set = { sandbox->id, id };
        Capture capture = { caller, sandbox, sandbox, .to = id, .is_charged = true };
        r = fill(&capture, &image, details, error);
        if (r < 0)
                off_loop(snapshot_discard(host, set, NULL));
        else
                json_object_set_new(details, "disk_bytes",
                                    json_integer((json_int_t)off_loop(disk_set_bytes(host, set))));
        return r;
}

int snapshot_take(Sandbox *sandbox, const Caller *caller, const char *name, const char *label, json_t **description,
                  Error *error) {
        scoped(sandbox_unlock) Sandbox *lock = NULL;
        json_auto_t *details = NULL;
        int r = snapshot_lock(sandbox, &lock, error);
        if (r == 0)
                r = capture_check(sandbox, error);
        if (r == 0)
                r = details_new(sandbox, name, label, &details, error);
        if (r < 0)
                return r;

        r = take_locked(sandbox, caller, details, error);
        if (r < 0)
                return error_prefix(error, "no snapshot of '%s' was taken", sandbox->name);
        sandbox_set_state(sandbox, sandbox->state);
        *description = describe(sandbox, details);
        return 0;
}

int snapshot_list(Sandbox *sandbox, json_t **list, Error *error) {
        json_auto_t *all = NULL;
        int r = read_all(sandbox, &all, error);
        if (r < 0)
                return r;
        *list = json_array();
        for (size_t i = 0; i < json_array_size(all); i++)
                json_array_append_new(*list, describe(sandbox, json_array_get(all, i)));
        return 0;
}

int snapshot_remove(Sandbox *sandbox, const char *name, Error *error) {
        scoped(sandbox_unlock) Sandbox *lock = NULL;
        json_auto_t *details = NULL;
        int r = sandbox_lock(sandbox, &lock, error);
        if (r == 0)
                r = find_any(sandbox, name, &details, error);
        if (r < 0)
                return r;

        /* The disks go first: on a full host, that makes room for the record. */
        DiskSet set = { sandbox->id, json_get_string(details, "id") };
        r = off_loop(snapshot_discard(sandbox->daemon->host, set, error));
        if (r < 0)
                return r;
        audit_record(sandbox, &(AuditEntry){ "lifecycle", "remove snapshot", NULL, "allow", "user", name }, NULL);
        sandbox_set_state(sandbox, sandbox->state);
        return 0;
}

static int check_image(Host *host, const json_t *sandbox, const char *image, Error *error) {
        json_auto_t *all = NULL;
        int r = snapshots_read(host, json_get_string(sandbox, "id"), &all, error);
        const json_t *user = pick(all, "image", image);
        if (!user)
                return r;
        if (!json_get_string(sandbox, "name"))
                return error_set(error, EBUSY, NULL, "%s is in use by another user's snapshot", image);
        return error_set(error, EBUSY, "`sbxctl snapshot rm` removes that.",
                         "%s is in use by the snapshot '%s' of your sandbox '%s'", image, json_get_string(user, "name"),
                         json_get_string(sandbox, "name"));
}

int snapshots_check_image(Daemon *daemon, uid_t caller, const char *image, Error *error) {
        json_auto_t *sandboxes = json_array();
        const Sandbox *sandbox;
        TAILQ_FOREACH(sandbox, &daemon->sandboxes, link)
                json_array_append_new(sandboxes, json_pack("{ss ss*}", "id", sandbox->id, "name",
                                                           sandbox->owner == caller ? sandbox->name : NULL));
        int r = 0;
        for (size_t i = 0; r == 0 && i < json_array_size(sandboxes); i++)
                r = off_loop(check_image(daemon->host, json_array_get(sandboxes, i), image, error));
        return r;
}

static void finish_run(Sandbox *sandbox) {
        scoped(sandbox_unlock) Sandbox *lock = NULL;
        Error error;
        if (snapshot_lock(sandbox, &lock, &error) < 0 && !sandbox->removed)
                log_error("%s", error.message);
}

static void discard_run(Sandbox *sandbox) {
        Error error;
        if (sandbox_remove(sandbox, "sbxd", &error) < 0 && !sandbox->removed)
                log_error("cannot remove %s: %s", sandbox->name, error.message);
}

void snapshots_adopt(Sandbox *sandbox) {
        Host *host = sandbox->daemon->host;
        json_auto_t *restoring = NULL;
        snapshots_sweep(host, sandbox->id);
        if (snapshot_read(host, (DiskSet){ sandbox->id, SNAPSHOT_RESTORING }, &restoring, NULL) == 0)
                sandbox_spawn(sandbox, finish_run);
        /* A clone is ephemeral until it is whole. */
        if (sandbox->ephemeral && json_get_string(sandbox->setup, "cloned_from"))
                sandbox_spawn(sandbox, discard_run);
}
