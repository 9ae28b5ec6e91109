/* The grant object, and the ways in which a grant ends. */
#include "daemon/core/grant.h"

#include <stdio.h>

#include "daemon/core/audit.h"
#include "daemon/core/folder-policy.h"
#include "daemon/core/guard/guard.h"
#include "daemon/core/session.h"
#include "daemon/core/setup/cache.h"
#include "proto/log.h"
#include "proto/path.h"

#define DEADLINE_CHECK_MS 60000 /* timers stand still while the host sleeps, and the wall clock does not */

const char *access_name(bool writable) {
        return writable ? "read-write" : "read-only";
}

typedef struct Ending {
        Grant *grant;
        const char *by, *why;
} Ending;

static void ending_run(void *argument) {
        scoped_free Ending *ending = argument;
        scoped(grant_unref) Grant *grant = ending->grant;
        Error error;
        if (grant_revoke(grant, ending->by, ending->why, &error) < 0)
                log_error("%s", error.message);
}

void grant_end_soon(Grant *grant, const char *by, const char *why) {
        Ending *ending = xnew(Ending);
        *ending = (Ending){ grant_ref(grant), by, why };
        task_start(ending_run, ending);
}

static void on_deadline(evutil_socket_t fd, short what, void *userdata) {
        Grant *grant = userdata;
        uint64_t now = now_realtime_ms();
        if (now < grant->deadline_ms)
                timer_arm(grant->deadline_timer, MIN(grant->deadline_ms - now, DEADLINE_CHECK_MS));
        else
                grant_end_soon(grant, "timeout", "its time ran out");
}

Grant *grant_new(Sandbox *sandbox, const char *path, bool writable, uint64_t session, uint64_t deadline_ms) {
        Grant *grant = xnew(Grant);
        *grant = (Grant){
                .sandbox = sandbox_ref(sandbox),
                .references = 1,
                .path = xstrdup(path),
                .writable = writable,
                .session = session,
                .deadline_ms = deadline_ms,
                .listed = true,
        };
        random_hex(grant->id, sizeof(grant->id));
        if (deadline_ms) {
                grant->deadline_timer = must(evtimer_new(sandbox->daemon->base, on_deadline, grant));
                timer_arm(grant->deadline_timer, 0);
        }
        TAILQ_INSERT_TAIL(&sandbox->grants, grant, link);
        return grant;
}

Grant *grant_ref(Grant *grant) {
        grant->references++;
        return grant;
}

void grant_unref(Grant *grant) {
        if (--grant->references > 0)
                return;
        sandbox_unref(grant->sandbox);
        free(grant->path);
        free(grant);
}

void grant_unlist(Grant *grant) {
        if (!grant->listed)
                return;
        grant->listed = false;
        grant->revoked = true;
        event_clear(&grant->deadline_timer);
        grant_forget_share(grant);
        TAILQ_REMOVE(&grant->sandbox->grants, grant, link);
        grant_unref(grant);
}

void grants_forget(Sandbox *sandbox) {
        Grant *grant, *next;
        TAILQ_FOREACH_SAFE(grant, &sandbox->grants, link, next)
                grant_unlist(grant);
}

int grants_load(Sandbox *sandbox, Error *error) {
        json_auto_t *rows = NULL;
        int r = store_grant_list(sandbox->daemon->store, sandbox->id, &rows, error);
        for (size_t i = 0; i < json_array_size(rows); i++) {
                const json_t *row = json_array_get(rows, i);
                const char *share = json_get_string(row, "share");
                Grant *grant = grant_new(sandbox, json_get_string(row, "path"), json_get_bool(row, "writable"),
                                         json_get_uint(row, "session"), json_get_uint(row, "deadline"));
                grant->workspace = json_get_bool(row, "workspace");
                grant->file = json_get_bool(row, "file");
                snprintf(grant->id, sizeof(grant->id), "%s", json_get_string(row, "id"));
                snprintf(grant->share, sizeof(grant->share), "%s", share ? share : "");
        }
        return r;
}

int grant_save(Grant *grant, Error *error) {
        return store_grant_put(grant->sandbox->daemon->store,
                               json_pack("{ss ss ss sb sb sb sI sI ss?}", "id", grant->id, "sandbox",
                                         grant->sandbox->id, "path", grant->path, "writable", grant->writable,
                                         "workspace", grant->workspace, "file", grant->file, "session",
                                         (json_int_t)grant->session, "deadline", (json_int_t)grant->deadline_ms,
                                         "share", grant->share[0] ? grant->share : NULL),
                               error);
}

Grant *grant_workspace(const Sandbox *sandbox) {
        Grant *grant;
        TAILQ_FOREACH(grant, &sandbox->grants, link)
                if (grant->workspace && !grant->revoked)
                        return grant;
        return NULL;
}

bool grant_is_visible(const Grant *grant, uint64_t session) {
        return grant->live && !grant->revoked && !grant_is_cache(grant) &&
               (grant->session == 0 || grant->session == session);
}

json_t *grant_describe(const Grant *grant) {
        return json_pack("{ss sb sb sb so so sb sb sb}", "path", grant->path, "writable", grant->writable, "workspace",
                         grant->workspace, "kept", grant->deadline_ms == 0, "session", json_session_id(grant->session),
                         "expires", json_time(grant->deadline_ms), "live", grant->live, "file", grant->file, "guarded",
                         grant->live ? grant_is_guarded(grant) : grant_wants_guard(grant));
}

json_t *grant_list(const Sandbox *sandbox) {
        json_t *list = json_array();
        const Grant *grant;
        TAILQ_FOREACH(grant, &sandbox->grants, link)
                if (!grant_is_cache(grant))
                        json_array_append_new(list, grant_describe(grant));
        return list;
}

int folder_check(Daemon *daemon, const Folder *folder, const char *asked, Error *error) {
        const HostSettings *settings = host_settings(daemon->host);
        FolderPolicy policy = {
                .home = folder->home,
                .own_folders = (const char *const[]){ settings->state_dir, settings->image_dir, settings->helper_dir,
                                                      "/etc/sbx", NULL },
        };
        __auto_type check = folder->file ? file_policy_check : folder_policy_check;
        int r = check(&policy, folder->path, error);
        if (r < 0)
                return r;

        /* ~/.config may be a link into a folder of dotfiles, whose own name says nothing. */
        scoped_free char *folded = path_absolute("/", asked);
        return check(&policy, folded, error) == -EPERM ? -EPERM : 0;
}

static Grant *grant_at(const Sandbox *sandbox, const char *path) {
        Grant *grant;
        TAILQ_FOREACH(grant, &sandbox->grants, link)
                if (streq(grant->path, path))
                        return grant;
        return NULL;
}

int grant_path_find(Sandbox *sandbox, const Owner *owner, const char *path, char **granted, Error *error) {
        scoped_free char *folded = path_absolute("/", path);
        if (grant_at(sandbox, folded)) {
                *granted = ptr_move(&folded);
                return 0;
        }

        scoped(folder_free) Folder *folder = NULL;
        Error ignored;
        if (off_loop(folder_open(sandbox->daemon->host, owner, path, true, &folder, &ignored)) == 0 &&
            grant_at(sandbox, folder->path)) {
                *granted = xstrdup(folder->path);
                return 0;
        }

        const Grant *grant;
        TAILQ_FOREACH(grant, &sandbox->grants, link)
                if (path_within(folded, grant->path))
                        return error_set(error, ENOENT, "Revoke that folder, and grant the parts that are needed.",
                                         "%s is not a grant of its own: '%s' has it through %s", folded, sandbox->name,
                                         grant->path);
        return error_set(error, ENOENT, "`sbxctl show` lists its folders.", "'%s' has no grant for %s", sandbox->name,
                         folded);
}

static int record_revocation(Grant *grant, const char *by, const char *why, Error *error) {
        grant->revoked = true;
        /* In this order, so that a kill in between cannot leave a grant that the log calls revoked. */
        int r = store_grant_delete(grant->sandbox->daemon->store, grant->id, error);
        audit_record(grant->sandbox, &(AuditEntry){ "folder", "revoke", grant->path, "deny", by, why, grant->session },
                     NULL);
        return r;
}

int grant_revoke(Grant *unreferenced, const char *by, const char *why, Error *error) {
        scoped(grant_unref) Grant *grant = grant_ref(unreferenced);
        scoped(sandbox_unref) Sandbox *sandbox = sandbox_ref(grant->sandbox);
        Error unstored;
        int stored = grant->revoked ? 0 : record_revocation(grant, by, why, &unstored);

        int r = grant_unshare(grant, error);
        /* A folder around it hides it again. If that guard cannot be told, its share ends. */
        Error untold;
        if (grant->file && guards_publish(sandbox, grant->path, &untold) < 0)
                log_warning("%s: %s", sandbox->name, untold.message);
        if (r < 0)
                return r;
        if (grant->listed) {
                grant_unlist(grant);
                sandbox_set_state(sandbox, sandbox->state);
        }

        if (stored == 0 && grant->deadline_ms == 0)
                stored = daemon_sync(sandbox->daemon, &unstored);
        if (stored < 0)
                return error_set(error, stored, "It comes back when sbxd restarts. Revoke it again then.",
                                 "%s is taken away, but that could not be stored: %s", grant->path, unstored.message);
        return 0;
}

int grants_revoke_path(Sandbox *sandbox, const char *path, Error *error) {
        int first = 0;
        for (Grant *next; (next = grant_at(sandbox, path));) {
                scoped(grant_unref) Grant *grant = grant_ref(next);
                Error failure;
                int r = grant_revoke(grant, "user", NULL, &failure);
                if (r < 0 && (first == 0 || grant->listed))
                        first = error_copy(error, &failure);
                if (grant->listed)
                        break;
        }
        return first;
}

void grants_end_session(Sandbox *sandbox, uint64_t session) {
        Grant *grant;
        TAILQ_FOREACH(grant, &sandbox->grants, link)
                if (grant->session == session)
                        grant_end_soon(grant, "sbxd", "its session ended");
}

void grants_settle(Sandbox *sandbox) {
        Grant *grant, *next;
        TAILQ_FOREACH_SAFE(grant, &sandbox->grants, link, next) {
                Error error;
                grant_forget_share(grant);
                if (grant->deadline_ms && !grant->revoked &&
                    record_revocation(grant, "sbxd", "the sandbox stopped", &error) < 0)
                        log_error("%s", error.message);
                if (grant->revoked)
                        grant_unlist(grant);
        }
}
