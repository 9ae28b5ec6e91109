#include "daemon/core/grant-plan.h"

#include "daemon/core/audit.h"
#include "daemon/core/guard/guard.h"
#include "daemon/core/power/pause.h"
#include "daemon/core/session.h"
#include "daemon/core/setup/cache.h"
#include "daemon/core/setup/copy.h"
#include "daemon/core/tool/cover.h"
#include "proto/log.h"
#include "proto/path.h"

typedef struct Mount {
        const char *path;
        bool writable;
} Mount;

const RpcField mount_fields[] = {
        { "path", RPC_PATH, RPC_REQUIRED, offsetof(Mount, path), "Absolute path on the host." },
        { "writable", RPC_BOOL, RPC_OPTIONAL, offsetof(Mount, writable), "Allow changes. Default: false." },
        { 0 },
};

/* One folder that the sandbox has now, is to get, or both. */
typedef struct Entry {
        Grant *existing;
        const Folder *folder; /* set if it is to be granted anew */
        Folder *opened;       /* the same, if the plan owns it */
        const char *path;
        bool writable, workspace, file, passing, dropped;
        bool superseded; /* dropped only to make way for another */
        uint64_t session;
} Entry;

struct GrantPlan {
        Sandbox *sandbox;
        const Owner *owner;
        bool force;
        Entry *entries;
        size_t n_entries;
};

#define PLAN_FOREACH(entry, plan) \
        for (Entry *entry = (plan)->entries; entry < (plan)->entries + (plan)->n_entries; entry++)

static Entry *plan_append(GrantPlan *plan, Entry entry) {
        plan->entries = xreallocarray(plan->entries, plan->n_entries + 1, sizeof(Entry));
        plan->entries[plan->n_entries] = entry;
        return &plan->entries[plan->n_entries++];
}

static GrantPlan *plan_new(Sandbox *sandbox, const Owner *owner, bool force) {
        GrantPlan *plan = xnew(GrantPlan);
        *plan = (GrantPlan){ sandbox, owner, force, .entries = xnew(Entry) };

        Grant *grant;
        TAILQ_FOREACH(grant, &sandbox->grants, link)
                if (!grant->revoked && !grant_is_cache(grant))
                        plan_append(plan, (Entry){ .existing = grant_ref(grant),
                                                   .path = grant->path,
                                                   .writable = grant->writable,
                                                   .workspace = grant->workspace,
                                                   .file = grant->file,
                                                   .passing = grant->deadline_ms != 0,
                                                   .session = grant->session });
        return plan;
}

void grant_plan_free(GrantPlan *plan) {
        PLAN_FOREACH(entry, plan) {
                if (entry->existing)
                        grant_unref(entry->existing);
                if (entry->opened)
                        folder_free(entry->opened);
        }
        free(plan->entries);
        free(plan);
}

static int refuse(GrantPlan *plan, const char *path, int r, const Error *error) {
        audit_record(plan->sandbox, &(AuditEntry){ "folder", "grant", path, "deny", "policy", error->message }, NULL);
        return r;
}

/* Puts `wanted` in, in place of what it supersedes. */
static int plan_put(GrantPlan *plan, Entry wanted, const char *asked, Error *error) {
        bool has_it = false, had_as_much = false;
        wanted.file = wanted.folder->file;
        PLAN_FOREACH(entry, plan) {
                if (entry->dropped || !streq(entry->path, wanted.path))
                        continue;
                bool same_scope = entry->passing == wanted.passing && entry->session == wanted.session;
                had_as_much |= !entry->passing && entry->file == wanted.file && (entry->writable || !wanted.writable);
                if (same_scope && entry->writable == wanted.writable && entry->file == wanted.file) {
                        entry->workspace |= wanted.workspace;
                        has_it = true;
                } else if (same_scope || (!wanted.passing && entry->writable != wanted.writable)) {
                        wanted.workspace |= entry->workspace;
                        entry->dropped = entry->superseded = true;
                }
        }

        wanted.dropped = has_it;
        plan_append(plan, wanted);

        int r = folder_check(plan->sandbox->daemon, wanted.folder, asked, error);
        if (r == -EPERM && (plan->force || had_as_much))
                return 0;
        return r < 0 ? refuse(plan, wanted.path, r, error) : 0;
}

static int plan_open(GrantPlan *plan, const char *path, bool writable, bool workspace, Error *error) {
        Folder *folder = NULL;
        int r = off_loop(folder_open(plan->sandbox->daemon->host, plan->owner, path, true, &folder, error));
        if (r < 0)
                return refuse(plan, path, r, error);

        PLAN_FOREACH(entry, plan) {
                if (!workspace || !entry->workspace || entry->dropped)
                        continue;
                if (streq(entry->path, folder->path))
                        writable = entry->writable; /* naming the workspace again leaves a read-only one so */
                else
                        entry->dropped = entry->superseded = true;
        }
        return plan_put(plan,
                        (Entry){ .folder = folder,
                                 .opened = folder,
                                 .path = folder->path,
                                 .writable = writable,
                                 .workspace = workspace },
                        path, error);
}

static int plan_drop(GrantPlan *plan, const char *path, Error *error) {
        scoped_free char *granted = NULL;
        int r = grant_path_find(plan->sandbox, plan->owner, path, &granted, error);
        PLAN_FOREACH(entry, plan)
                entry->dropped |= streq(entry->path, granted);
        return r;
}

/* A file may be a hidden one, so even a link that stays inside its folder could gain something. */
static bool link_escapes(const char *link, const char *writable, const Entry *target) {
        return path_within(link, writable) && (target->file || !path_within(target->path, writable));
}

/* The writable folder in which a guest may have made `link` so as to be given `target`, or NULL. */
static const char *link_planted_in(const GrantPlan *plan, const char *link, const Entry *target) {
        PLAN_FOREACH(entry, plan)
                if (entry->writable && link_escapes(link, entry->path, target))
                        return entry->path;

        const Sandbox *sandbox;
        const Grant *grant;
        TAILQ_FOREACH(sandbox, &plan->sandbox->daemon->sandboxes, link)
                TAILQ_FOREACH(grant, &sandbox->grants, link)
                        if (sandbox->owner == plan->owner->uid && grant->writable &&
                            link_escapes(link, grant->path, target))
                                return grant->path;
        return NULL;
}

static int check_links(GrantPlan *plan, const Entry *entry, Error *error) {
        for (char *const *link = entry->opened ? entry->opened->links : NULL; link && *link; link++)
                if (link_planted_in(plan, *link, entry))
                        return error_set(error, EACCES, "If you mean to share that, name it by its real path.",
                                         "%s is a symlink that a sandbox could have made, and it leads %s %s", *link,
                                         entry->file ? "to" : "out to", entry->path);
        return 0;
}

static bool is_hidden_in(const GrantPlan *plan, const Entry *inner, const Entry *outer) {
        bool guarded = outer->existing && outer->existing->live ? grant_is_guarded(outer->existing)
                                                                : json_get_bool(plan->sandbox->setup, "guard");
        return guarded && !outer->dropped && guard_hides(plan->sandbox, outer->path, inner->path, !inner->file);
}

static int check_kind(GrantPlan *plan, const Entry *entry, Error *error) {
        if (entry->file && entry->workspace)
                return error_set(error, ENOTDIR, "Share a single file with --mount.",
                                 "%s is not a folder, so it cannot be the workspace", entry->path);
        PLAN_FOREACH(outer, plan)
                if (!entry->file && is_hidden_in(plan, entry, outer))
                        return error_set(error, EINVAL, "Use --unhide or --no-hide, or grant single files of it.",
                                         "%s is hidden in %s by a --hide pattern", entry->path, outer->path);
        return 0;
}

/* The exception is a hidden file, which the folder's guard shows with no more access than its own grant has. */
static int check_nesting(GrantPlan *plan, const Entry *entry, Error *error) {
        PLAN_FOREACH(other, plan) {
                if (other->dropped || other->writable == entry->writable ||
                    (entry->file && is_hidden_in(plan, entry, other)) ||
                    (other->file && is_hidden_in(plan, other, entry)))
                        continue;
                if (!entry->writable && path_within(entry->path, other->path))
                        return error_set(error, EINVAL, "Make the outer folder read-only, or leave this one out.",
                                         "%s cannot be read-only, since it is inside the writable %s", entry->path,
                                         other->path);
                if (entry->writable && path_within(other->path, entry->path) && !streq(other->path, entry->path))
                        return error_set(error, EINVAL, "Revoke the inner folder first, or keep this one read-only.",
                                         "%s cannot be writable, since the read-only %s is inside it", entry->path,
                                         other->path);
        }
        return 0;
}

static int plan_check(GrantPlan *plan, Error *error) {
        size_t count = 0;
        PLAN_FOREACH(entry, plan) {
                if (entry->dropped)
                        continue;

                int r = entry->folder ? check_links(plan, entry, error) : 0;
                if (r == 0 && entry->folder)
                        r = check_kind(plan, entry, error);
                if (r == 0 && entry->folder)
                        r = check_nesting(plan, entry, error);
                if (r == 0 && entry->folder && entry->writable)
                        r = tool_cover_check_folder(plan->sandbox->daemon, plan->owner->uid, entry->path, error);
                if (r == 0 && ++count > LIMIT_GRANTS)
                        r = error_set(error, EDQUOT, "Revoke one, or grant a folder that holds several.",
                                      "a sandbox can have at most %d folders", LIMIT_GRANTS);
                if (r < 0)
                        return refuse(plan, entry->path, r, error);
        }
        return 0;
}

/* For a plan with one new entry, its last. A file that a copy has left out may still be lent for reading. */
static int plan_check_one(GrantPlan *plan, Error *error) {
        const Entry *entry = &plan->entries[plan->n_entries - 1];
        int r = entry->file && !entry->writable
                        ? 0
                        : copies_check_share(plan->sandbox, entry->path, entry->writable, error);
        return r < 0 ? refuse(plan, entry->path, r, error) : plan_check(plan, error);
}

int grant_plan_from_settings(Sandbox *sandbox, const Owner *owner, const SandboxSettings *settings, GrantPlan **out,
                             Error *error) {
        if (settings->workspace && settings->no_workspace)
                return error_set(error, EINVAL, NULL, "workspace and no_workspace contradict each other");

        scoped(grant_plan_free) GrantPlan *plan = plan_new(sandbox, owner, settings->force);
        PLAN_FOREACH(entry, plan)
                entry->dropped = entry->workspace && settings->no_workspace;

        int r = 0;
        for (size_t i = 0; r == 0 && i < json_array_size(settings->remove_mounts); i++)
                r = plan_drop(plan, json_string_value(json_array_get(settings->remove_mounts, i)), error);
        if (r == 0 && settings->workspace)
                r = plan_open(plan, settings->workspace, true, true, error);
        for (size_t i = 0; r == 0 && i < json_array_size(settings->mounts); i++) {
                Mount mount = { 0 };
                r = rpc_decode(mount_fields, json_array_get(settings->mounts, i), &mount, error);
                if (r == 0)
                        r = plan_open(plan, mount.path, mount.writable, false, error);
        }
        if (r == 0)
                r = plan_check(plan, error);
        if (r == 0)
                *out = ptr_move(&plan);
        return r;
}

int grant_plan_from_approval(Sandbox *sandbox, const Owner *owner, const Approval *approval, GrantPlan **out,
                             Error *error) {
        /* The user has seen where the path leads, so a symlink on the way deceives nobody. */
        scoped(grant_plan_free) GrantPlan *plan = plan_new(sandbox, owner, approval->force);
        int r = plan_put(plan,
                         (Entry){ .folder = approval->folder,
                                  .path = approval->folder->path,
                                  .writable = approval->writable,
                                  .passing = !approval->keep,
                                  .session = approval->keep ? 0 : approval->session },
                         approval->asked, error);
        if (r == 0)
                r = plan_check_one(plan, error);
        /* Nothing new is granted then, but it is still a decision. */
        if (r == 0 && plan->entries[plan->n_entries - 1].dropped)
                r = audit_record(sandbox,
                                 &(AuditEntry){ "folder", "request", approval->folder->path, "allow", "user",
                                                "already granted", approval->session },
                                 error);
        if (r == 0)
                *out = ptr_move(&plan);
        return r;
}

static int entry_grant(GrantPlan *plan, const Entry *entry, Error *error) {
        Sandbox *sandbox = plan->sandbox;
        Machine *machine = sandbox->machine && !sandbox->machine->halting ? sandbox->machine : NULL;
        if (entry->passing && (!machine || (entry->session && !session_find(sandbox, entry->session))))
                return error_set(error, EBUSY, NULL, "the session that asked for %s has ended", entry->path);

        scoped_free char *detail = xasprintf("%s%s", access_name(entry->writable),
                                             entry->workspace ? ", as the workspace"
                                             : entry->passing ? ", for this session"
                                                              : "");
        AuditEntry record = { "folder", "grant", entry->path, "allow", "user", detail, entry->session };
        int r = audit_record(sandbox, &record, error);
        if (r < 0)
                return r;

        uint64_t deadline = entry->passing ? now_realtime_ms() + sandbox->daemon->config->session_grant_timeout_ms : 0;
        scoped(grant_unref) Grant *grant =
                grant_ref(grant_new(sandbox, entry->path, entry->writable, entry->session, deadline));
        grant->workspace = entry->workspace;
        grant->file = entry->file;
        r = machine ? grant_share(grant, machine, plan->owner, entry->folder, error) : grant_save(grant, error);
        if (r < 0)
                grant_revoke(grant, "sbxd", error->message, NULL);
        return r;
}

static int entry_keep(GrantPlan *plan, const Entry *entry, Error *error) {
        Grant *grant = entry->existing;
        if (grant->revoked || grant->workspace == entry->workspace)
                return 0;
        grant->workspace = entry->workspace;
        int r = grant_save(grant, error);
        return r < 0 ? r : guards_publish(plan->sandbox, grant->path, error);
}

/* Whether the grant can come back as it was, beside those that the sandbox has now. */
static bool has_room_for(const Sandbox *sandbox, const Grant *old) {
        const Grant *grant;
        TAILQ_FOREACH(grant, &sandbox->grants, link)
                if ((grant->workspace && old->workspace) || (!grant->deadline_ms && streq(grant->path, old->path)) ||
                    (old->writable && !grant->writable && !grant->file && path_within(grant->path, old->path)) ||
                    (grant->writable && !old->writable && !old->file && path_within(old->path, grant->path)))
                        return false;
        return true;
}

static int entry_restore(GrantPlan *plan, const Grant *old, Error *error) {
        AuditEntry record = { "folder", "grant", old->path, "allow", "sbxd", "as before, since the change failed" };
        int r = audit_record(plan->sandbox, &record, error);
        if (r < 0)
                return r;

        Grant *grant = grant_new(plan->sandbox, old->path, old->writable, 0, 0);
        grant->workspace = old->workspace;
        grant->file = old->file;
        r = grant_save(grant, error);
        Machine *machine = plan->sandbox->machine;
        return r == 0 && machine && !machine->halting ? grants_share_all(machine, plan->owner, error) : r;
}

/* A change that fails must not cost the kept grants that made way for it. */
static void plan_restore(GrantPlan *plan) {
        PLAN_FOREACH(entry, plan) {
                Error error;
                if (entry->existing && entry->superseded && !entry->passing &&
                    has_room_for(plan->sandbox, entry->existing) && entry_restore(plan, entry->existing, &error) < 0)
                        log_warning("%s: %s", plan->sandbox->name, error.message);
        }
        sandbox_set_state(plan->sandbox, plan->sandbox->state);
}

int grant_plan_apply(GrantPlan *plan, Error *error) {
        /* Before anything makes way, since a paused guest could not take that back either. */
        PLAN_FOREACH(entry, plan)
                if (!entry->existing && !entry->dropped && sandbox_is_paused(plan->sandbox))
                        return refuse_paused(plan->sandbox, error);

        int r = 0;
        PLAN_FOREACH(entry, plan) {
                if (!entry->existing || !entry->dropped)
                        continue;
                entry->superseded &= !entry->existing->revoked; /* what the user has revoked meanwhile stays so */
                if (r == 0)
                        r = grant_revoke(entry->existing, "user", NULL, error);
        }
        PLAN_FOREACH(entry, plan)
                if (r == 0 && !entry->dropped)
                        r = entry->existing ? entry_keep(plan, entry, error) : entry_grant(plan, entry, error);
        if (r < 0 && r != -ECANCELED)
                plan_restore(plan);
        return r;
}

int grant_add(Sandbox *sandbox, const Owner *owner, const char *path, bool writable, bool force, json_t **description,
              Error *error) {
        scoped(sandbox_unlock) Sandbox *lock = NULL;
        int r = sandbox_lock(sandbox, &lock, error);
        if (r < 0)
                return r;

        scoped(grant_plan_free) GrantPlan *plan = plan_new(sandbox, owner, force);
        r = plan_open(plan, path, writable, false, error);
        if (r == 0)
                r = plan_check_one(plan, error);
        if (r == 0)
                r = grant_plan_apply(plan, error);
        /* Granting a folder again mends one whose file server has ended. */
        if (r == 0 && sandbox->machine && !sandbox->machine->halting)
                r = grants_share_all(sandbox->machine, owner, error);
        if (r == 0)
                r = daemon_sync(sandbox->daemon, error);
        if (r < 0)
                return r;

        sandbox_set_state(sandbox, sandbox->state);
        const Grant *grant;
        TAILQ_FOREACH(grant, &sandbox->grants, link)
                if (grant->deadline_ms == 0 && streq(grant->path, plan->entries[plan->n_entries - 1].path)) {
                        *description = grant_describe(grant);
                        return 0;
                }
        return error_set(error, ECANCELED, NULL, "%s was revoked meanwhile", path);
}
