/* The connection to a guard. A guard that sbxd cannot reach could go on with an old policy, so its share is ended. */
#include "daemon/core/guard/guard-private.h"
#include "daemon/host/ledger.h"
#include "daemon/host/share.h"
#include "proto/guard-link.h"
#include "proto/log.h"
#include "proto/path.h"

#define ANSWER_TIMEOUT_MS (LIMIT_GUARD_ANSWER_SECONDS * UINT64_C(1000))
#define BURST_MS UINT64_C(1000)

bool grant_is_guarded(const Grant *grant) {
        return grant->guard;
}

int guard_ledger_open(Sandbox *sandbox, const char *path, bool create, Error *error) {
        return off_loop(ledger_open(sandbox->daemon->host, sandbox->id, path, create, error));
}

int guard_ledgers_list(Sandbox *sandbox, int **fds, size_t *count, Error *error) {
        return off_loop(ledgers_open_all(sandbox->daemon->host, sandbox->id, fds, count, error));
}

Grant **guarded_grants(const Sandbox *sandbox) {
        Grant **grants = xnew(Grant *), *grant;
        size_t count = 0;
        TAILQ_FOREACH(grant, &sandbox->grants, link)
                if (grant->guard) {
                        grants = xreallocarray(grants, count + 2, sizeof(Grant *));
                        grants[count++] = grant_ref(grant);
                        grants[count] = NULL;
                }
        return grants;
}

void guarded_grants_free(Grant **grants) {
        for (Grant **grant = grants; *grant; grant++)
                grant_unref(*grant);
        free(grants);
}

static void on_resume(evutil_socket_t fd, short what, void *userdata) {
        GuardLink *guard = userdata;
        if (guard->peer)
                rpc_peer_pause(guard->peer, false);
}

static int method_task_run(RpcCall *call, const void *params, json_t **result, Error *error) {
        scoped(grant_unref) Grant *grant = rpc_call_userdata(call);
        return rpc_call_method(call)->handler(call, params, result, error);
}

static int dispatch(RpcCall *call, const void *params, json_t **result, Error *error) {
        Grant *grant = rpc_call_userdata(call);
        GuardLink *guard = grant->guard;
        uint64_t now_us = 1000 * now_monotonic_ms();
        guard->calls_paid_until = MAX(guard->calls_paid_until, now_us) + 1000000 / LIMIT_GUARD_CALLS_PER_SECOND;
        if (guard->calls_paid_until > now_us + 1000 * BURST_MS) {
                rpc_peer_pause(guard->peer, true);
                timer_arm(guard->resume_timer, BURST_MS / 10);
        }
        if (!(rpc_call_method(call)->flags & GUARD_METHOD_WAITS))
                return rpc_call_method(call)->handler(call, params, result, error);
        grant_ref(grant);
        return task_dispatch(method_task_run, call, params);
}

static void on_closed(RpcPeer *peer, const Error *why) {
        Grant *grant = rpc_peer_userdata(peer);
        rpc_peer_free(ptr_move(&grant->guard->peer));
        grant_lose_share(grant);
}

static void link_make(Grant *grant, int fd) {
        static const RpcMethod *const tables[] = { guard_methods, NULL };
        static const RpcPeerSpec spec = { .tables = tables, .strict = true, .dispatch = dispatch, .closed = on_closed };
        struct event_base *base = grant->sandbox->daemon->base;
        grant->guard = xnew(GuardLink);
        grant->guard->resume_timer = must(evtimer_new(base, on_resume, grant->guard));
        grant->guard->peer = fd < 0 ? NULL : rpc_peer_new(base, fd, &spec, grant);
}

void guard_close(Grant *grant) {
        scoped_free GuardLink *guard = ptr_move(&grant->guard);
        if (!guard)
                return;
        rpc_peer_free(guard->peer);
        event_free(guard->resume_timer);
        json_decref(guard->to_wake);
}

int guard_call(Grant *unreferenced, const char *method, json_t *params, uint64_t timeout_ms, json_t **result,
               Error *error) {
        scoped(grant_unref) Grant *grant = grant_ref(unreferenced);
        if (!grant->guard || !grant->guard->peer) {
                json_decref(params);
                return error_set(error, ENOTCONN, NULL, "the guard of %s is not running", grant->path);
        }

        Error untrusted;
        int r = task_call(grant->guard->peer, method, params, -1, timeout_ms, result, &untrusted);
        if (r == -ENOTCONN || r == -ETIMEDOUT)
                return error_set(error, r, "Check that the folder's file system answers.",
                                 "the guard of %s did not answer", grant->path);
        return r < 0 ? error_set(error, EIO, NULL, "the guard of %s says: %.400s", grant->path, untrusted.message) : 0;
}

static int send_policy(Grant *grant, Error *error) {
        return guard_call(grant, "policy.set", guard_policy(grant), ANSWER_TIMEOUT_MS, NULL, error);
}

/* The policy may have changed since the guard was given its last one. */
static int greet(Grant *grant, Error *error) {
        int r = guard_call(grant, "guard.hello", json_pack("{si}", "version", GUARD_PROTOCOL_VERSION),
                           ANSWER_TIMEOUT_MS, NULL, error);
        return r < 0 ? r : send_policy(grant, error);
}

int guard_open(Grant *grant, Machine *machine, Error *error) {
        int fd = share_dial_guard(machine->host, &machine->vm, grant->share, error);
        if (fd < 0)
                return error_prefix(error, "cannot reach its guard");
        link_make(grant, fd);
        return greet(grant, error);
}

/* Runs `step`, and ends the share if that fails. A share that has ended or been replaced meanwhile is no failure. */
static int insist(Grant *grant, int (*step)(Grant *, Error *), Error *error) {
        scoped_free char *share = xstrdup(grant->share);
        int r = grant->guard ? step(grant, error) : 0;
        if (r == 0 || !streq(share, grant->share))
                return 0;

        Error failure;
        if (grant_cut_share(grant, "its guard did not take its policy", &failure) < 0)
                return error_copy(error, &failure);
        Error cause = *error;
        return error_set(error, cause.code, "Grant it again, or use `sbxctl restart`.",
                         "%s is no longer shared, since %s", grant->path, cause.message);
}

static void adoption_run(void *argument) {
        scoped(grant_unref) Grant *grant = argument;
        Error error;
        if (insist(grant, greet, &error) < 0)
                log_warning("%s: %s", grant->sandbox->name, error.message);
}

void guard_adopt(Grant *grant, Machine *machine) {
        Error error;
        int fd = share_dial_guard(machine->host, &machine->vm, grant->share, &error);
        if (fd == -ENOENT)
                return;
        link_make(grant, fd);
        if (fd == -ECONNREFUSED)
                grant_lose_share(grant);
        else
                task_start(adoption_run, grant_ref(grant));
}

int guards_publish(Sandbox *sandbox, const char *path, Error *error) {
        scoped(guarded_grants_free) Grant **grants = guarded_grants(sandbox);
        int first = 0;
        for (Grant **grant = grants; *grant; grant++) {
                Error failure;
                if ((*grant)->revoked || (path && !path_within(path, (*grant)->path)))
                        continue;
                if (insist(*grant, send_policy, &failure) < 0 && first == 0)
                        first = error_copy(error, &failure);
        }
        return first;
}
