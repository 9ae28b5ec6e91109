/* Dials share one connection to each broker, the line. One that finds it full, and every other call, has a connection
 * of its own, so that no sandbox's slow dials can fill a queue that another waits in. */
#include "daemon/core/broker.h"

#include <string.h>

#include "daemon/core/network.h"
#include "daemon/core/trust.h"
#include "daemon/host/broker.h"
#include "proto/broker.h"
#include "proto/rule.h"

#define HELLO_TIMEOUT_MS 20000
#define SLACK_MS 5000 /* so that the broker's own deadline, which says more, comes first */

typedef struct Broker {
        LIST_ENTRY(Broker) link;
        Daemon *daemon;
        uid_t uid;
        unsigned calls, refreshes;
        bool greeted;
        bool changing; /* a task is starting or ending it */
        Condition changed;
        RpcPeer *line;
        Sandbox *needed_by; /* the last one found running, so that a dial's end need not search all that are stored */
} Broker;

typedef struct Answer {
        json_t *result;
        int fd;
} Answer;

static void answer_clear(Answer *answer) {
        json_decref(answer->result);
        fd_close(&answer->fd);
}
#define scoped_answer __attribute__((cleanup(answer_clear))) Answer

static void on_notified(RpcPeer *peer, const char *method, json_t *params) {
        const BrokerOrder *order = rpc_peer_userdata(peer);
        if (order && order->progress && !order->abandoned && streq(method, "mcp.progress"))
                order->progress(params, order->userdata);
}

static const RpcPeerSpec peer_spec = { .accept_fds = true, .strict = true, .notified = on_notified };

static const Error given_up = { ECANCELED, "the call was cancelled" };

static Broker *broker_of(Daemon *daemon, uid_t uid) {
        Broker *broker;
        LIST_FOREACH(broker, &daemon->brokers, link)
                if (broker->uid == uid)
                        return broker;
        broker = xnew(Broker);
        broker->daemon = daemon;
        broker->uid = uid;
        LIST_INSERT_HEAD(&daemon->brokers, broker, link);
        return broker;
}

static int greet(Broker *broker, Error *error) {
        int fd = broker_connect(broker->daemon->host, broker->uid, error);
        if (fd < 0)
                return fd;

        RpcPeer *peer = rpc_peer_new(broker->daemon->base, fd, &peer_spec, NULL);
        json_auto_t *result = NULL;
        int r = task_call(peer, "broker.hello", json_pack("{si}", "version", BROKER_PROTOCOL_VERSION), -1,
                          HELLO_TIMEOUT_MS, &result, error);
        rpc_peer_free(peer);
        if (r == 0 && json_get_uint(result, "version") != BROKER_PROTOCOL_VERSION)
                return error_set(error, EPROTO, NULL, "it is of another version than sbxd");
        return r;
}

/* A broker has nothing to lose, so one that is dead, stuck or too old is simply replaced. */
static int find_or_start(Broker *broker, const Owner *owner, Error *error) {
        Host *host = broker->daemon->host;
        if (greet(broker, error) == 0)
                return 0;
        if (off_loop(broker_start(host, owner, error)) == 0 && greet(broker, error) == 0)
                return 0;

        scoped_free char *words = off_loop(broker_last_words(host, owner->uid));
        return error_set(error, EIO, "Run `sbxctl doctor`.", "sbx-broker did not start: %s",
                         words[0] ? words : error->message);
}

static int make_ready(Broker *broker, const Owner *owner, Error *error) {
        while (broker->changing)
                task_wait(&broker->changed, 0);
        if (broker->greeted)
                return 0;

        broker->changing = true;
        int r = find_or_start(broker, owner, error);
        broker->greeted = r == 0;
        broker->changing = false;
        condition_wake(&broker->changed);
        return r;
}

static int open_connection(Broker *broker, const Owner *owner, Error *error) {
        int r = 0;
        for (int attempt = 0; attempt < 2; attempt++) {
                r = make_ready(broker, owner, error);
                if (r < 0)
                        return r;
                r = broker_connect(broker->daemon->host, broker->uid, error);
                if (r >= 0)
                        break;
                broker->greeted = false;
        }
        return r;
}

/* -ESRCH if the broker ended before it answered. */
static int call_once(Broker *broker, const Owner *owner, BrokerOrder *order, json_t *params, Answer *answer,
                     Error *error) {
        scoped_fd fd = open_connection(broker, owner, error);
        if (fd < 0)
                return fd;
        if (order->abandoned)
                return error_copy(error, &given_up);

        RpcPeer *peer = order->peer = rpc_peer_new(broker->daemon->base, fd_move(&fd), &peer_spec, order);
        uint64_t timeout_ms = order->seconds ? order->seconds * UINT64_C(1000) + SLACK_MS : 0;
        int r = task_call_for_fd(peer, order->method, json_incref(params), timeout_ms, &answer->result, &answer->fd,
                                 error);
        order->peer = NULL;
        /* The broker never hangs up first, not even after a refusal. */
        if (r < 0 && rpc_peer_has_ended(peer) && !order->abandoned)
                r = error_set(error, ESRCH, "Try again.", "sbx-broker ended before it answered");
        if (r == -ESRCH || r == -ETIMEDOUT)
                broker->greeted = false;
        rpc_peer_free(peer);
        return r;
}

/* Takes over `params`. */
static int order_call(Daemon *daemon, const Owner *owner, BrokerOrder *order, json_t *params, Answer *answer,
                      Error *error) {
        json_auto_t *owned = params;
        if (!owned)
                return error_set(error, EINVAL, NULL, "the proxy's settings are not valid UTF-8");

        Broker *broker = broker_of(daemon, owner->uid);
        bool refresh = streq(order->method, "oauth.refresh");
        broker->calls++;
        broker->refreshes += refresh;
        int r = call_once(broker, owner, order, owned, answer, error);
        if (r == -ESRCH && streq(order->method, "dial")) /* the others may have had their effect */
                r = call_once(broker, owner, order, owned, answer, error);
        broker->refreshes -= refresh;
        broker->calls--;
        brokers_review(daemon);
        return r;
}

static int call(Daemon *daemon, const Owner *owner, const char *method, json_t *params, unsigned seconds,
                Answer *answer, Error *error) {
        return order_call(daemon, owner, &(BrokerOrder){ method, .seconds = seconds }, params, answer, error);
}

static const char *first_variable(const char *const *names) {
        for (; *names; names++) {
                const char *value = getenv(*names);
                if (value && value[0])
                        return value;
        }
        return NULL;
}

/* The CAs are too large to send with each dial, which needs them only for a proxy that speaks TLS itself. */
static json_t *route(Daemon *daemon, bool with_trust) {
        const char *proxy = daemon->config->image.proxy, *direct = daemon->config->image.no_proxy;
        if (!proxy)
                proxy = first_variable((const char *[]){ "https_proxy", "HTTPS_PROXY", "http_proxy", NULL });
        if (!direct)
                direct = first_variable((const char *[]){ "no_proxy", "NO_PROXY", NULL });
        with_trust |= proxy && strncasecmp(proxy, "https:", strlen("https:")) == 0;

        /* Not "s*", which would take a proxy that is not UTF-8 for none. */
        return json_pack("{ss ss ss so}", "proxy", proxy ? proxy : "", "no_proxy", direct ? direct : "", "trust",
                         with_trust ? trust_bundle(daemon) : "", "deny",
                         json_incref((json_t *)network_denied_by_administrator(daemon)));
}

static json_t *dial_params(Daemon *daemon, const char *host, uint16_t port, bool lan) {
        return json_pack("{ss si sb so}", "host", host, "port", port, "lan", lan, "route", route(daemon, false));
}

/* Takes over `fd`. */
static int dial_answer_read(const json_t *result, int fd, const char *host, Dialled *dialled, Error *error) {
        const char *address = json_get_string(result, "address");
        *dialled = (Dialled){ .fd = fd, .private = json_get_bool(result, "private") };
        snprintf(dialled->address, sizeof(dialled->address), "%s", address ? address : "");
        if (dialled->fd >= 0)
                return 0;
        if (json_get_bool(result, "needs_lan"))
                return error_set(error, EPERM, "Allow it with --lan.", "%s has the private address %s", host,
                                 dialled->address);
        return error_set(error, EIO, NULL, "the connection was lost on its way from sbx-broker");
}

int broker_dial(Daemon *daemon, const Owner *owner, const char *host, uint16_t port, bool lan, Dialled *dialled,
                Error *error) {
        scoped_answer answer = { .fd = -1 };
        int r = call(daemon, owner, "dial", dial_params(daemon, host, port, lan), LIMIT_DIAL_SECONDS, &answer, error);
        return r < 0 ? r : dial_answer_read(answer.result, fd_move(&answer.fd), host, dialled, error);
}

struct BrokerDial {
        Broker *broker;
        RpcPending *pending;
        const char *host;
        Dialled *dialled;
        BrokerDialDone *done;
        void *userdata;
};

static void on_line_closed(RpcPeer *peer, const Error *why) {
        Broker *broker = rpc_peer_userdata(peer);
        rpc_peer_free(ptr_move(&broker->line));
}

static bool line_open(Broker *broker) {
        static const RpcPeerSpec spec = { .accept_fds = true, .strict = true, .closed = on_line_closed };
        if (!broker->greeted || broker->changing)
                return false;
        Error ignored;
        int fd = broker->line ? -1 : broker_connect(broker->daemon->host, broker->uid, &ignored);
        if (fd >= 0)
                broker->line = rpc_peer_new(broker->daemon->base, fd, &spec, broker);
        return broker->line;
}

void broker_dial_cancel(BrokerDial *dial) {
        if (!dial)
                return;
        rpc_pending_cancel(dial->pending);
        broker_release(dial->broker->daemon, dial->broker->uid);
        free(dial);
}

static void on_dial_answer(json_t *result, const Error *failure, void *userdata) {
        BrokerDial *dial = userdata;
        Broker *broker = dial->broker;
        Error error;
        int r;
        if (!failure)
                r = dial_answer_read(result, rpc_peer_take_answer_fd(broker->line), dial->host, dial->dialled, &error);
        else if (rpc_peer_has_ended(broker->line) || failure->code == EDQUOT)
                r = error_set(&error, ESRCH, NULL, "%s", failure->message);
        else
                r = error_copy(&error, failure);
        if (r == -ETIMEDOUT)
                broker->greeted = false;

        dial->pending = NULL;
        dial->done(r, &error, dial->userdata);
        broker_dial_cancel(dial);
}

BrokerDial *broker_dial_start(Daemon *daemon, uid_t owner, const char *host, uint16_t port, bool lan, Dialled *dialled,
                              BrokerDialDone *done, void *userdata) {
        Broker *broker = broker_of(daemon, owner);
        json_t *params = line_open(broker) ? dial_params(daemon, host, port, lan) : NULL;
        if (!params)
                return NULL;
        BrokerDial *dial = xnew(BrokerDial);
        *dial = (BrokerDial){ broker, NULL, host, dialled, done, userdata };
        broker->calls++;
        dial->pending = rpc_call(broker->line, "dial", params, -1, LIMIT_DIAL_SECONDS * UINT64_C(1000) + SLACK_MS,
                                 on_dial_answer, dial);
        return dial;
}

int broker_run_command(Daemon *daemon, const Owner *owner, const char *command, char **output, Error *error) {
        scoped_answer answer = { .fd = -1 };
        json_t *params = json_pack("{ss so}", "command", command, "route", route(daemon, false));
        int r = call(daemon, owner, "command.run", params, LIMIT_SECRET_FETCH_SECONDS, &answer, error);
        if (r < 0)
                return r;
        const char *text = json_get_string(answer.result, "output");
        *output = xstrdup(text ? text : "");
        return 0;
}

int broker_refresh(Daemon *daemon, const Owner *owner, const json_t *oauth, json_t **tokens, Error *error) {
        scoped_answer answer = { .fd = -1 };
        json_t *params = json_pack("{so so}", "oauth", json_deep_copy(oauth), "route", route(daemon, true));
        int r = call(daemon, owner, "oauth.refresh", params, LIMIT_SECRET_FETCH_SECONDS, &answer, error);
        if (r == 0)
                *tokens = ptr_move(&answer.result);
        return r;
}

void broker_check(Daemon *daemon, const Owner *owner, const char *host, uint16_t port, json_t *checks) {
        json_auto_t *params = json_pack("{ss* si so}", "host", host, "port", port, "route", route(daemon, host));
        if (!host && streq(json_get_string(json_object_get(params, "route"), "proxy"), ""))
                return;

        /* It dials the proxy, then the host, and then shakes hands. */
        scoped_answer answer = { .fd = -1 };
        Error error;
        if (call(daemon, owner, "check", json_incref(params), 3 * LIMIT_DIAL_SECONDS, &answer, &error) == 0)
                json_array_extend(checks, json_object_get(answer.result, "checks"));
        else
                json_array_append_new(checks, json_pack("{ss ss ss ss}", "name", "broker", "status", "failed", "detail",
                                                        error.message, "hint", error.hint));
}

int broker_order(Daemon *daemon, const Owner *owner, BrokerOrder *order, json_t *params, json_t **result,
                 Error *error) {
        json_auto_t *owned = params;
        scoped_answer answer = { .fd = -1 };
        bool routed = order->route == ROUTE_NONE ||
                      json_object_set_new(owned, "route", route(daemon, order->route == ROUTE_TLS)) == 0;
        int r = order_call(daemon, owner, order, routed ? ptr_move(&owned) : NULL, &answer, error);
        if (r == 0)
                *result = ptr_move(&answer.result);
        return r;
}

void broker_order_abandon(BrokerOrder *order) {
        order->abandoned = true;
        if (order->peer)
                rpc_peer_abort(order->peer, &given_up);
}

void broker_hold(Daemon *daemon, uid_t owner) {
        broker_of(daemon, owner)->calls++;
}

void broker_release(Daemon *daemon, uid_t owner) {
        broker_of(daemon, owner)->calls--;
        brokers_review(daemon);
}

typedef struct Stop {
        Daemon *daemon;
        uid_t owner;
        json_t *params;
} Stop;

/* A failure means that there is no broker, or one that will be replaced, and its servers end with it. */
static void stop_run(void *argument) {
        scoped_free Stop *stop = argument;
        json_auto_t *params = stop->params;
        Error ignored;
        int fd = broker_connect(stop->daemon->host, stop->owner, &ignored);
        if (fd >= 0) {
                RpcPeer *peer = rpc_peer_new(stop->daemon->base, fd, &peer_spec, NULL);
                task_call(peer, "mcp.stop", json_incref(params), -1, HELLO_TIMEOUT_MS, NULL, &ignored);
                rpc_peer_free(peer);
        }
        broker_release(stop->daemon, stop->owner);
}

void broker_stop_instance(Daemon *daemon, uid_t owner, const char *instance) {
        Stop *stop = xnew(Stop);
        *stop = (Stop){ daemon, owner, json_pack("{ss}", "instance", instance) };
        broker_hold(daemon, owner);
        task_start(stop_run, stop);
}

static bool runs_for(const Sandbox *sandbox, const Broker *broker) {
        return sandbox->owner == broker->uid && sandbox->machine && !sandbox->machine->halting;
}

static bool is_needed(Broker *broker) {
        if (broker->needed_by && runs_for(broker->needed_by, broker))
                return true;
        if (broker->needed_by)
                sandbox_unref(ptr_move(&broker->needed_by));
        if (broker->calls > 0)
                return true;

        Sandbox *sandbox;
        TAILQ_FOREACH(sandbox, &broker->daemon->sandboxes, link)
                if (runs_for(sandbox, broker)) {
                        broker->needed_by = sandbox_ref(sandbox);
                        return true;
                }
        return false;
}

static void end_run(void *argument) {
        Broker *broker = argument;
        Host *host = broker->daemon->host;
        rpc_peer_free(ptr_move(&broker->line));
        off_loop_void(broker_stop(host, broker->uid));
        broker->greeted = broker->changing = false;
        condition_wake(&broker->changed);
        if (broker->calls == 0) {
                LIST_REMOVE(broker, link);
                free(broker);
        }
}

void brokers_review(Daemon *daemon) {
        Broker *broker;
        LIST_FOREACH(broker, &daemon->brokers, link)
                if (!broker->changing && !is_needed(broker)) {
                        broker->changing = true;
                        task_start(end_run, broker);
                }
}

static void on_found(uid_t uid, void *daemon) {
        broker_of(daemon, uid);
}

void brokers_adopt(Daemon *daemon) {
        broker_each(daemon->host, on_found, daemon);
        brokers_review(daemon);
}

bool brokers_are_refreshing(const Daemon *daemon) {
        const Broker *broker;
        LIST_FOREACH(broker, &daemon->brokers, link)
                if (broker->refreshes > 0)
                        return true;
        return false;
}
