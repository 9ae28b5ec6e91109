#include "daemon/core/folder-request.h"

#include "daemon/core/audit.h"
#include "daemon/core/grant-plan.h"
#include "daemon/core/guard/guard.h"
#include "daemon/core/request.h"
#include "daemon/core/session.h"
#include "proto/path.h"

typedef struct FolderDetails {
        Folder *folder; /* pinned from the question to the answer; NULL if it cannot be opened */
        bool writable, hidden;
        int verdict; /* 0, or the error of `why` */
        Error why;
} FolderDetails;

static void details_free(void *pointer) {
        FolderDetails *details = pointer;
        if (details->folder)
                folder_free(details->folder);
        free(details);
}

static bool needs_force(const FolderDetails *details) {
        return details->folder && details->verdict == -EPERM;
}

static json_t *describe(const Request *request) {
        const FolderDetails *details = request->details;
        return json_pack("{sb sb sb sb ss?}", "writable", details->writable, "file",
                         details->folder && details->folder->file, "hidden", details->hidden, "needs_force",
                         needs_force(details), "problem",
                         details->verdict < 0 && !needs_force(details) ? details->why.message : NULL);
}

static json_t *granted(const char *path, bool writable) {
        return json_pack("{sb ss sb}", "granted", true, "path", path, "writable", writable);
}

static int approve(Request *request, const Answer *answer, json_t **result, Error *error) {
        const FolderDetails *details = request->details;
        if (answer->always || answer->lan)
                return error_set(error, EINVAL, "To keep a folder, use --keep.",
                                 "always and lan are for network requests");
        if (details->verdict < 0 && !needs_force(details))
                return error_set(error, details->verdict == -EPERM ? EACCES : details->verdict,
                                 "Deny it. If you then make the folder, the agent can ask again.",
                                 "this request cannot be approved: %s", details->why.message);

        Sandbox *sandbox = request->sandbox;
        Approval approval = {
                .folder = details->folder,
                .asked = request->asked,
                .writable = details->writable && !answer->read_only,
                .force = answer->force,
                .keep = answer->keep,
                .session = request->session,
        };
        scoped(sandbox_unlock) Sandbox *lock = NULL;
        scoped(grant_plan_free) GrantPlan *plan = NULL;
        int r = sandbox_lock(sandbox, &lock, error);
        if (r == 0)
                r = grant_plan_from_approval(sandbox, answer->owner, &approval, &plan, error);
        if (r == 0)
                r = grant_plan_apply(plan, error);
        /* The guest may be asking for a kept folder whose file server has ended. */
        if (r == 0 && answer->keep && sandbox->machine && !sandbox->machine->halting)
                r = grants_share_all(sandbox->machine, answer->owner, error);
        if (r == 0 && answer->keep)
                r = daemon_sync(sandbox->daemon, error);
        if (r < 0)
                return r;

        sandbox_set_state(sandbox, sandbox->state);
        *result = granted(details->folder->path, approval.writable);
        return 0;
}

static const RequestKind folder_kind = { "folder", approve, describe, details_free };

static bool grant_hides(const Grant *grant, const Folder *folder) {
        return grant_is_guarded(grant) && guard_hides(grant->sandbox, grant->path, folder->path, !folder->file);
}

static bool is_hidden(const Sandbox *sandbox, const Folder *folder) {
        const Grant *grant;
        TAILQ_FOREACH(grant, &sandbox->grants, link)
                if (grant_hides(grant, folder))
                        return true;
        return false;
}

static const Grant *grant_covering(const Request *request, const FolderDetails *details) {
        const Grant *grant;
        if (!details->folder || !streq(details->folder->path, request->asked))
                return NULL;
        TAILQ_FOREACH(grant, &request->sandbox->grants, link)
                if (grant_is_visible(grant, request->session) && path_within(request->asked, grant->path) &&
                    (grant->writable || !details->writable) && !grant_hides(grant, details->folder))
                        return grant;
        return NULL;
}

static void prepare(Request *request, Machine *machine, bool writable) {
        FolderDetails *details = request->details = xnew(FolderDetails);
        details->writable = writable;
        details->verdict = off_loop(
                folder_open(machine->host, &machine->owner, request->asked, true, &details->folder, &details->why));
        if (details->verdict == 0)
                details->verdict =
                        folder_check(request->sandbox->daemon, details->folder, request->asked, &details->why);
        details->hidden = details->folder && is_hidden(request->sandbox, details->folder);

        const Grant *covering = grant_covering(request, details);
        if (!covering) {
                request_announce(request, details->folder ? details->folder->path : request->asked);
                return;
        }

        scoped_free char *detail = xasprintf("already granted through %s", covering->path);
        AuditEntry entry = { "folder", "request", request->asked, "allow", "policy", detail, request->session };
        bool recorded = audit_record(request->sandbox, &entry, NULL) == 0;
        request_settle(request, recorded ? granted(request->asked, covering->writable) : NULL);
}

int folder_request(Machine *machine, uint64_t session, const char *path, bool writable, GuestText reason,
                   json_t **result, Error *error) {
        if (machine->halting || task_is_cancelled() || (session && !session_find(machine->sandbox, session)))
                return error_set(error, EBUSY, NULL, "the session that asks has ended");

        scoped_free char *asked = path_absolute("/", path);
        Question question = { &folder_kind, session, asked, access_name(writable), reason };
        scoped(request_leave) Request *request = NULL;
        bool fresh = false;
        int r = request_enter(machine->sandbox, &question, &request, &fresh, error);
        if (r < 0)
                return r;

        if (fresh)
                prepare(request, machine, writable);
        json_t *outcome = request_await(request);
        *result = outcome ? json_incref(outcome) : json_pack("{sb}", "granted", false);
        return 0;
}
