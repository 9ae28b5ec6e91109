#include "daemon/core/request.h"

#include "daemon/core/audit.h"
#include "daemon/core/session.h"
#include "proto/units.h"

#define MINUTE_MS 60000

static Request *request_ref(Request *request) {
        request->references++;
        return request;
}

static void request_unref(Request *request) {
        if (--request->references > 0)
                return;
        if (request->details)
                request->kind->free_details(request->details);
        json_decref(request->result);
        free(request->asked);
        free(request->target);
        free((char *)request->reason.untrusted);
        sandbox_unref(request->sandbox);
        free(request);
}
DEFINE_SCOPED(Request, request_unref);

static json_t *request_describe(const Request *request) {
        json_t *description =
                json_pack("{ss ss so ss ss ss ss so so}", "id", request->id, "sandbox", request->sandbox->name,
                          "session", json_session_id(request->session), "kind", request->kind->name, "target",
                          request->target, "asked", request->asked, "reason", request->reason.untrusted, "created",
                          json_time(request->created_ms), "expires", json_time(request->expires_ms));
        json_object_update_new(description, request->kind->describe(request));
        return description;
}

static void request_close(Request *request, const char *outcome) {
        Sandbox *sandbox = request->sandbox;
        request->closed = true;
        event_clear(&request->expiry);
        TAILQ_REMOVE(&sandbox->requests, request, link);
        if (request->target)
                events_emit(sandbox->daemon, sandbox->owner, sandbox->name, "request.closed",
                            json_pack("{ss ss}", "id", request->id, "outcome", outcome));
        condition_wake(&sandbox->changed);
        request_unref(request);
}

static void request_refuse(Request *request, const char *outcome, const char *by, const char *detail) {
        /* An approval that is under way came first. */
        if (request->closed || request->answering)
                return;
        audit_record(request->sandbox,
                     &(AuditEntry){ request->kind->name, "request", request->target ? request->target : request->asked,
                                    "deny", by, detail, request->session },
                     NULL);
        request_close(request, outcome);
}

static void request_expire(Request *request) {
        scoped_free char *detail =
                xasprintf("nobody answered within %s", duration_format(request->expires_ms - request->created_ms).text);
        request_refuse(request, "expired", "timeout", detail);
}

static void on_expiry(evutil_socket_t fd, short what, void *userdata) {
        request_expire(userdata);
}

static Request *request_find(Daemon *daemon, uid_t owner, const char *id) {
        Sandbox *sandbox;
        Request *request;
        TAILQ_FOREACH(sandbox, &daemon->sandboxes, link)
                TAILQ_FOREACH(request, &sandbox->requests, link)
                        if (sandbox->owner == owner && streq(request->id, id))
                                return request;
        return NULL;
}

static Request *request_new(Sandbox *sandbox, const Question *question) {
        Daemon *daemon = sandbox->daemon;
        Request *request = xnew(Request);
        *request = (Request){
                .sandbox = sandbox_ref(sandbox),
                .kind = question->kind,
                .references = 1,
                .session = question->session,
                .asked = xstrdup(question->asked),
                .access = question->access,
                .reason = { xstrdup(question->reason.untrusted ? question->reason.untrusted : "") },
                .created_ms = now_realtime_ms(),
        };
        request->expires_ms = request->created_ms + daemon->config->request_timeout_ms;

        /* Random, so that an id which the user saw earlier cannot come to mean another question. */
        do
                random_hex(request->id, sizeof(request->id));
        while (request_find(daemon, sandbox->owner, request->id));

        request->expiry = must(evtimer_new(daemon->base, on_expiry, request));
        timer_arm(request->expiry, daemon->config->request_timeout_ms);
        TAILQ_INSERT_TAIL(&sandbox->requests, request, link);
        return request;
}

static int check_room(Sandbox *sandbox, const Request *equal, size_t count, Error *error) {
        uint64_t now = now_monotonic_ms();
        uint64_t paid_until = MAX(sandbox->requests_paid_until, now) + MINUTE_MS / LIMIT_REQUESTS_PER_MINUTE;

        if (equal && equal->waiters >= LIMIT_REQUEST_WAITERS)
                return error_set(error, EDQUOT, "Wait for its answer.", "%d callers already wait for this request",
                                 LIMIT_REQUEST_WAITERS);
        if (equal)
                return 0;
        if (count >= LIMIT_REQUESTS)
                return error_set(error, EDQUOT, "Wait for their answers.", "%d requests are already waiting",
                                 LIMIT_REQUESTS);
        if (paid_until > now + MINUTE_MS)
                return error_set(error, EDQUOT, "Wait a moment.", "more than %d requests a minute",
                                 LIMIT_REQUESTS_PER_MINUTE);
        sandbox->requests_paid_until = paid_until;
        return 0;
}

int request_enter(Sandbox *sandbox, const Question *question, Request **out, bool *fresh, Error *error) {
        Request *request, *equal = NULL;
        size_t count = 0;
        TAILQ_FOREACH(request, &sandbox->requests, link) {
                count++;
                if (request->kind == question->kind && !question->kind->never_merged &&
                    request->session == question->session && streq(request->asked, question->asked) &&
                    streq(request->access, question->access))
                        equal = request;
        }

        int r = check_room(sandbox, equal, count, error);
        if (r < 0) {
                audit_count(sandbox, &(AuditEntry){ question->kind->name, "request", "(over the limit)", "deny",
                                                    "policy", error->message });
                return r;
        }

        *fresh = !equal;
        *out = request_ref(equal ? equal : request_new(sandbox, question));
        (*out)->waiters++;
        return 0;
}

void request_announce(Request *request, const char *target) {
        if (request->closed)
                return;

        Sandbox *sandbox = request->sandbox;
        scoped_free char *action = xasprintf("request %s", request->access);
        if (audit_record(sandbox,
                         &(AuditEntry){ request->kind->name, action, target, "ask", "agent", request->reason.untrusted,
                                        request->session },
                         NULL) < 0) {
                request_settle(request, NULL);
                return;
        }

        request->target = xstrdup(target);
        events_emit(sandbox->daemon, sandbox->owner, sandbox->name, "request.opened",
                    json_pack("{so}", "request", request_describe(request)));
}

void request_settle(Request *request, json_t *result) {
        if (request->closed) {
                json_decref(result);
                return;
        }
        request->result = result;
        request_close(request, result ? "approved" : "denied");
}

json_t *request_await(Request *request) {
        while (!request->closed && !task_is_cancelled())
                task_wait(&request->sandbox->changed, 0);
        return request->result;
}

void request_leave(Request *request) {
        if (--request->waiters == 0)
                request_refuse(request, "withdrawn", "agent", "withdrawn");
        request_unref(request);
}

static int request_approve(Request *request, const Answer *answer, json_t **result, Error *error) {
        request->answering = true;
        int r = request->kind->approve(request, answer, result, error);
        request->answering = false;
        if (r == 0) {
                request_settle(request, json_incref(*result));
                return 0;
        }

        /* What would have closed it meanwhile was held back. */
        if (now_realtime_ms() >= request->expires_ms)
                request_expire(request);
        else if (request->waiters == 0 || (request->session && !session_find(request->sandbox, request->session)))
                request_refuse(request, "withdrawn", "agent", "withdrawn");
        return r;
}

int request_answer(Daemon *daemon, const char *id, const Answer *answer, json_t **result, Error *error) {
        Request *found = request_find(daemon, answer->owner->uid, id);
        if (found && now_realtime_ms() >= found->expires_ms) {
                request_expire(found); /* its timer stood still while the host slept */
                found = request_find(daemon, answer->owner->uid, id);
        }
        if (!found || !found->target)
                return error_set(error, ENOENT,
                                 "It may have been answered, withdrawn or expired. See `sbxctl requests`.",
                                 "no request '%s' is waiting", id);
        if (found->answering)
                return error_set(error, EBUSY, NULL, "request '%s' is already being approved", id);

        scoped(request_unref) Request *request = request_ref(found);
        if (answer->allow)
                return request_approve(request, answer, result, error);
        request_refuse(request, "denied", "user", NULL);
        if (request->kind->denied)
                request->kind->denied(request);
        return 0;
}

void requests_withdraw(Sandbox *sandbox, uint64_t session) {
        Request *request, *next;
        TAILQ_FOREACH_SAFE(request, &sandbox->requests, link, next)
                if (session == 0 || request->session == session)
                        request_refuse(request, "withdrawn", "sbxd",
                                       session ? "its session ended" : "the sandbox stopped");
}

size_t requests_waiting(const Sandbox *sandbox) {
        size_t count = 0;
        const Request *request;
        TAILQ_FOREACH(request, &sandbox->requests, link)
                count += request->target != NULL;
        return count;
}

static int compare_ages(const void *a, const void *b) {
        const Request *first = *(const Request *const *)a, *second = *(const Request *const *)b;
        return (first->created_ms > second->created_ms) - (first->created_ms < second->created_ms);
}

json_t *request_list(Daemon *daemon, uid_t owner, const Sandbox *only) {
        scoped_free const Request **found = xnew(const Request *);
        size_t count = 0;
        const Sandbox *sandbox;
        const Request *request;
        TAILQ_FOREACH(sandbox, &daemon->sandboxes, link)
                TAILQ_FOREACH(request, &sandbox->requests, link)
                        if (sandbox->owner == owner && (!only || sandbox == only) && request->target) {
                                found = xreallocarray(found, count + 1, sizeof(const Request *));
                                found[count++] = request;
                        }

        qsort(found, count, sizeof(const Request *), compare_ages);
        json_t *list = json_array();
        for (size_t i = 0; i < count; i++)
                json_array_append_new(list, request_describe(found[i]));
        return list;
}
