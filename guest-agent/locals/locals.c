#include "guest-agent/locals/locals.h"

#include "guest-agent/agent.h"
#include "guest-agent/folders.h"
#include "guest-agent/locals/search.h"
#include "guest-agent/locals/store.h"
#include "guest-agent/machine.h"
#include "guest-agent/session.h"
#include "proto/limits.h"
#include "proto/log.h"

#define SEARCH_TIMEOUT_MS (UINT64_C(1000) * (LIMIT_LOCAL_SEARCH_SECONDS + 20))
#define COVER_TIMEOUT_MS 30000
#define QUICK_SEARCH_MS 2000 /* a session waits for a search only if the last took no longer */
#define PAUSE_MIN_MS 5000
#define PAUSE_FACTOR 30 /* times the length of a search */

typedef struct Waiter {
        STAILQ_ENTRY(Waiter) link;
        JobDone *done;
        void *userdata;
} Waiter;

STAILQ_HEAD(WaiterList, Waiter);

/* A round is a search, and then the mounts that it calls for. */
static struct {
        LocalSettings settings;
        bool changed; /* since the last round began */
        bool running, covers_anyway;
        struct WaiterList current, next;
        uint64_t started_ms, search_ms;
        struct event *timer;
} locals = { .current = STAILQ_HEAD_INITIALIZER(locals.current), .next = STAILQ_HEAD_INITIALIZER(locals.next) };

static void round_start(void);

const LocalSettings *locals_settings(void) {
        return locals.settings.workspace && json_array_size(locals.settings.patterns) > 0 ? &locals.settings : NULL;
}

static void on_pause_over(evutil_socket_t fd, short what, void *userdata) {
        if (!locals_settings() || machine_check_ready(NULL) < 0)
                return;
        if (sessions_running() > 0)
                round_start();
        else if (folders_are_changing()) /* a session may be waiting for that; any later one starts a round itself */
                timer_start(locals.timer, PAUSE_MIN_MS);
}

static void round_end(const Error *error, void *userdata) {
        if (error)
                log_warning("local folders: %s", error->message);
        locals.changed |= error && locals.covers_anyway;
        for (Waiter *waiter; (waiter = STAILQ_FIRST(&locals.current));) {
                STAILQ_REMOVE_HEAD(&locals.current, link);
                waiter->done(error, waiter->userdata);
                free(waiter);
        }
        locals.running = false;

        if (!locals.timer)
                locals.timer = must(evtimer_new(agent_loop, on_pause_over, NULL));
        timer_start(locals.timer, MAX(PAUSE_MIN_MS, PAUSE_FACTOR * locals.search_ms));
        if (!STAILQ_EMPTY(&locals.next))
                round_start();
}

static int cover_all_work(void *userdata, Error *error) {
        return cover_all(&locals.settings, error);
}

/* A job can only succeed or fail, so EAGAIN says that there is more to do. */
static int search_work(void *userdata, Error *error) {
        if (!locals_settings())
                return 0;
        int r = store_open(error);
        if (r < 0 || (r = view_enter(view_main(), error)) < 0)
                return r;
        return search_uncovered(&locals.settings) ? error_set(error, EAGAIN, NULL, "some are not covered") : 0;
}

static void on_searched(const Error *error, void *userdata) {
        locals.search_ms = now_monotonic_ms() - locals.started_ms;
        if (error ? error->code == EAGAIN : locals.covers_anyway)
                folders_rearrange(cover_all_work, round_end, NULL, COVER_TIMEOUT_MS);
        else
                round_end(error, NULL);
}

static void round_start(void) {
        if (locals.running)
                return;
        locals.running = true;
        locals.covers_anyway = locals.changed;
        locals.changed = false;
        locals.started_ms = now_monotonic_ms();
        STAILQ_CONCAT(&locals.current, &locals.next);
        job_start(search_work, on_searched, NULL, SEARCH_TIMEOUT_MS);
}

static void round_await(JobDone *done, void *userdata) {
        Waiter *waiter = xnew(Waiter);
        *waiter = (Waiter){ .done = done, .userdata = userdata };
        STAILQ_INSERT_TAIL(&locals.next, waiter, link);
        round_start();
}

void locals_configure(const char *workspace, json_t *patterns, JobDone *done, void *userdata) {
        bool had_any = locals_settings();
        bool same = streq(workspace, locals.settings.workspace) && json_equal(patterns, locals.settings.patterns);
        free(locals.settings.workspace);
        json_decref(locals.settings.patterns);
        locals.settings = (LocalSettings){ xstrdup(workspace), json_incref(patterns) };

        locals.changed |= !same && (had_any || locals_settings());
        if (locals.changed)
                round_await(done, userdata);
        else
                done(NULL, userdata);
}

void locals_refresh(JobDone *done, void *userdata) {
        if (locals_settings() && locals.search_ms <= QUICK_SEARCH_MS) {
                round_await(done, userdata);
                return;
        }
        if (locals_settings())
                round_start();
        done(NULL, userdata);
}

static const char *path_of(RpcCall *call) {
        return json_get_string(rpc_call_params(call), "path");
}

static int check_local(const char *path, Error *error) {
        return local_fit(&locals.settings, path) == FIT_EXACT ? 0 : error_set(error, ESRCH, NULL, "it is not local");
}

static int cover_work(void *call, Error *error) {
        int r = check_local(path_of(call), error);
        return r < 0 ? r : cover_one(path_of(call), error);
}

static int remove_work(void *call, Error *error) {
        int r = check_local(path_of(call), error);
        return r < 0 ? r : cover_remove(path_of(call), error);
}

static void on_done(const Error *error, void *call) {
        rpc_call_reply(call, json_pack("{si}", "code", error ? error->code : 0));
}

static int handle_cover(RpcCall *call, const void *params, json_t **result, Error *error) {
        folders_rearrange(cover_work, on_done, call, COVER_TIMEOUT_MS);
        return RPC_LATER;
}

static int handle_remove(RpcCall *call, const void *params, json_t **result, Error *error) {
        folders_rearrange(remove_work, on_done, call, COVER_TIMEOUT_MS);
        return RPC_LATER;
}

static const RpcField path_fields[] = {
        { "path", RPC_PATH, RPC_REQUIRED, 0, "A folder in the workspace." },
        { 0 },
};

const RpcMethod locals_methods[] = {
        { "local.cover", handle_cover, path_fields, sizeof(char *), "Mounts a local folder in every view." },
        { "local.remove", handle_remove, path_fields, sizeof(char *), "Removes an empty local folder." },
        { 0 },
};
