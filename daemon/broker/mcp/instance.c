#include "daemon/broker/mcp/instance.h"

#include <pthread.h>

#include "daemon/broker/mcp/handshake.h"
#include "proto/limits.h"

#define RESTART_MS 1000 /* a guest cannot make a program start more often */

struct Instance {
        LIST_ENTRY(Instance) link;
        char *name;
        bool stopped; /* it has left the list, and goes with its last reference */
        unsigned references;
        uint64_t used_ms;

        /* Those of the last caller, for ending the session. They borrow from `order`. */
        json_t *order;
        Server server;
        Route route;

        Session *session;
        bool opening;
        unsigned openings;
        uint64_t next_start_ms;
        Error failure; /* of the last opening, or none */

        json_t *tools;
        unsigned changes, reported;
};

/* For the list and all in it. It is never held while waiting. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t opening_ended = PTHREAD_COND_INITIALIZER;
static LIST_HEAD(, Instance) instances;
static size_t n_alive;

static void unlock(int *unused) {
        pthread_mutex_unlock(&lock);
}
#define LOCK_FOR_SCOPE __attribute__((cleanup(unlock), unused)) int locked = pthread_mutex_lock(&lock)

static Instance *find(const char *name) {
        Instance *instance;
        LIST_FOREACH(instance, &instances, link)
                if (streq(instance->name, name))
                        break;
        return instance;
}

void instance_leave(Instance *instance) {
        LOCK_FOR_SCOPE;
        instance->used_ms = now_monotonic_ms();
        if (--instance->references > 0)
                return;
        n_alive--;
        json_decref(instance->order);
        json_decref(instance->tools);
        free(instance->name);
        free(instance);
}

/* With the lock. The list's reference is then for finish(). */
static Instance *withdraw(Instance *instance) {
        LIST_REMOVE(instance, link);
        instance->stopped = true;
        callers_stop(instance);
        return instance;
}

static Session *last_session(Instance *instance) {
        LOCK_FOR_SCOPE;
        while (instance->opening)
                pthread_cond_wait(&opening_ended, &lock);
        return ptr_move(&instance->session);
}

static void finish(void *argument) {
        scoped(instance_leave) Instance *instance = argument;
        scoped(session_unref) Session *session = last_session(instance);
        if (session)
                session_end(session, &instance->server, &instance->route);
}

static Instance *withdraw_named(const char *name) {
        LOCK_FOR_SCOPE;
        Instance *instance = find(name);
        return instance ? withdraw(instance) : NULL;
}

void instance_stop(const char *name) {
        Instance *instance = withdraw_named(name);
        if (instance)
                finish(instance);
}

/* One that gets no thread stays, for the next time. */
static void stop_if(bool (*is_due)(const Instance *instance)) {
        LOCK_FOR_SCOPE;
        for (Instance *instance = LIST_FIRST(&instances), *next; instance; instance = next) {
                next = LIST_NEXT(instance, link);
                if (is_due(instance) && thread_start(finish, instance, NULL) == 0)
                        withdraw(instance);
        }
}

static bool is_idle(const Instance *instance) {
        return instance->references == 1 &&
               now_monotonic_ms() - instance->used_ms >= UINT64_C(60000) * LIMIT_SERVER_IDLE_MINUTES;
}

static bool is_any(const Instance *instance) {
        return true;
}

void instances_stop_idle(void) {
        stop_if(is_idle);
}

void instances_stop_all(void) {
        stop_if(is_any);
}

size_t instances_alive(void) {
        LOCK_FOR_SCOPE;
        return n_alive;
}

static bool are_equal(const json_t *a, const json_t *b) {
        return a == b || json_equal(a, b);
}

static bool has_definition(const Instance *instance, const Server *server) {
        return streq(server->url, instance->server.url) && are_equal(server->command, instance->server.command) &&
               are_equal(server->env, instance->server.env);
}

static Instance *instance_new(const char *name) {
        Instance *instance = xnew(Instance);
        *instance = (Instance){ .name = xstrdup(name), .references = 1 };
        LIST_INSERT_HEAD(&instances, instance, link);
        n_alive++;
        return instance;
}

/* Returns 1 if it has withdrawn *out instead. */
static int enter(Caller *caller, const char *name, Instance **out, Error *error) {
        LOCK_FOR_SCOPE;
        Instance *instance = find(name);
        if (instance && !has_definition(instance, &caller->server)) {
                *out = withdraw(instance);
                return 1;
        }
        if (!instance && n_alive >= LIMIT_SERVER_INSTANCES)
                return error_set(error, EDQUOT, "Stop a sandbox, or disable a server.",
                                 "this user already has %d MCP servers in use", LIMIT_SERVER_INSTANCES);
        if (instance && instance->references > LIMIT_SERVER_CALLS)
                return error_set(error, EDQUOT, NULL, "the server already has %d calls", LIMIT_SERVER_CALLS);

        instance = instance ? instance : instance_new(name);
        instance->references++;
        json_decref(instance->order);
        instance->order = json_incref(caller->job->order);
        instance->server = caller->server;
        instance->route = caller->route;
        caller_join(caller, instance);
        *out = instance;
        return 0;
}

int instance_enter(Caller *caller, const char *name, Instance **out, Error *error) {
        Instance *instance = NULL;
        int r;
        while ((r = enter(caller, name, &instance, error)) > 0)
                finish(instance);
        if (r == 0)
                *out = instance;
        return r;
}

Session *instance_session_if_open(Instance *instance) {
        LOCK_FOR_SCOPE;
        return session_is_usable(instance->session) ? session_ref(instance->session) : NULL;
}

/* It goes on if this one call is cancelled: others wait for it, and a server that starts slowly must get there. */
static int open_session(Instance *instance, Caller *caller, Session **session, Error *error) {
        int cancel_fd = fd_move(&caller->cancel_fd), r = 0;
        for (uint64_t now; r == 0 && (now = now_monotonic_ms()) < instance->next_start_ms;)
                r = caller_wait(caller, (int)(instance->next_start_ms - now), error);
        if (caller->server.command)
                instance->next_start_ms = now_monotonic_ms() + RESTART_MS;
        if (r == 0)
                r = handshake(caller, session, error);
        caller->cancel_fd = cancel_fd;

        scoped(session_unref) Session *before = NULL;
        LOCK_FOR_SCOPE;
        before = instance->session;
        instance->session = session_ref(*session);
        /* Another caller may bring a better token. */
        instance->failure = r < 0 && r != -EACCES ? *error : (Error){ 0 };
        instance->opening = false;
        instance->openings++;
        pthread_cond_broadcast(&opening_ended);
        callers_wake(instance);
        return r;
}

typedef enum Turn {
        TURN_USE,
        TURN_OPEN,
        TURN_WAIT,
} Turn;

/* *awaited is the number of the opening that this caller has waited for, or 0. */
static int turn_take(Instance *instance, unsigned *awaited, Session **session, Error *error) {
        LOCK_FOR_SCOPE;
        if (instance->stopped)
                return error_set(error, ENOTCONN, NULL, "the server was stopped");
        if (*awaited && *awaited == instance->openings && instance->failure.code)
                return error_copy(error, &instance->failure);
        if (instance->opening) {
                *awaited = instance->openings + 1;
                return TURN_WAIT;
        }
        if (session_is_usable(instance->session)) {
                *session = session_ref(instance->session);
                return TURN_USE;
        }
        instance->opening = true;
        return TURN_OPEN;
}

int instance_session(Instance *instance, Caller *caller, Session **session, Error *error) {
        caller_allow_seconds(caller, LIMIT_SERVER_START_SECONDS);
        unsigned awaited = 0;
        int r;
        while ((r = turn_take(instance, &awaited, session, error)) == TURN_WAIT)
                if ((r = caller_wait(caller, -1, error)) < 0)
                        return r;
        return r == TURN_OPEN ? open_session(instance, caller, session, error) : r;
}

void instance_set_tools(Instance *instance, json_t *tools) {
        LOCK_FOR_SCOPE;
        if (instance->tools && !json_equal(instance->tools, tools)) {
                instance->changes++;
                callers_wake(instance);
        }
        json_decref(instance->tools);
        instance->tools = json_incref(tools);
}

json_t *instance_tools(Instance *instance) {
        LOCK_FOR_SCOPE;
        return json_incref(instance->tools);
}

unsigned instance_changes_reported(Instance *instance) {
        LOCK_FOR_SCOPE;
        return instance->reported;
}

bool instance_report_change(Instance *instance, unsigned reported) {
        LOCK_FOR_SCOPE;
        if (instance->changes == reported)
                return false;
        instance->reported = instance->changes;
        return true;
}
