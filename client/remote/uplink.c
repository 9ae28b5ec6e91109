#include "client/remote/uplink.h"

#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "client/personal/encoding.h"
#include "client/remote/remote.h"
#include "client/remote/ssh.h"
#include "proto/channel/channel.h"
#include "proto/io.h"
#include "proto/limits.h"
#include "proto/portable.h"

#define BEAT_MS 4000
#define BEAT_WITHOUT_SBXD_MS 500
#define LAST_WORDS_MS 2000
#define EXIT_MS 200
#define PAUSE_MIN_MS 1000
#define PAUSE_MAX_MS 30000
#define PAUSE_REFUSED_MS 300000 /* servers lock out whoever keeps failing */
#define SAID_BYTES 600
#define EXIT_NOT_FOUND 127
#define EXIT_SSH_FAILED 255

typedef enum UplinkState {
        UPLINK_DOWN,
        UPLINK_DIALLING,
        UPLINK_FAILING, /* the channel has closed, and ssh may yet say why */
        UPLINK_UP,
} UplinkState;

typedef struct Waiter {
        RpcCall *call;
        SLIST_ENTRY(Waiter) link;
} Waiter;

struct Uplink {
        struct event_base *base;
        void (*usable)(void *userdata);
        void *userdata;

        UplinkState state;
        pid_t ssh;
        Channel *channel;
        RpcPeer *peer;
        struct event *timer, *complaints;
        char said[SAID_BYTES + 1]; /* the end of ssh's error output */

        json_t *status; /* the server's last answer, or NULL with `problem` */
        Error problem;
        RpcPending *asking;
        bool ask_again;
        SLIST_HEAD(, Waiter) waiters;

        uint64_t received, heard_at; /* by the wall clock, which runs on while the machine sleeps */
        uint64_t dropped_at, retry_at, pause_ms;
        char *why_dropped;
};

static void timer_set(Uplink *uplink, uint64_t ms) {
        struct timeval wait = timeval_from_ms(ms);
        evtimer_add(uplink->timer, &wait);
}

static void answer_waiters(Uplink *uplink) {
        for (Waiter *waiter; (waiter = SLIST_FIRST(&uplink->waiters)); free(waiter)) {
                SLIST_REMOVE_HEAD(&uplink->waiters, link);
                if (uplink->status)
                        rpc_call_reply(waiter->call, json_incref(uplink->status));
                else
                        rpc_call_fail(waiter->call, &uplink->problem);
        }
}

/* What ssh says */

static void complaints_close(Uplink *uplink) {
        if (!uplink->complaints)
                return;
        int fd = event_get_fd(uplink->complaints);
        event_free(ptr_move(&uplink->complaints));
        fd_close(&fd);
}

static void complaints_read(Uplink *uplink) {
        char bytes[SAID_BYTES];
        ssize_t n = uplink->complaints ? read(event_get_fd(uplink->complaints), bytes, sizeof(bytes)) : 0;
        if (n == 0 || (n < 0 && errno != EAGAIN && errno != EINTR))
                complaints_close(uplink);
        if (n <= 0)
                return;
        size_t used = strlen(uplink->said), kept = MIN(used, SAID_BYTES - (size_t)n);
        memmove(uplink->said, uplink->said + used - kept, kept);
        memcpy(uplink->said + kept, bytes, (size_t)n);
        uplink->said[kept + (size_t)n] = '\0';
}

/* As one line. */
static char *words_of_ssh(const Uplink *uplink) {
        char *words = trimmed_copy(uplink->said, strlen(uplink->said)), *to = words;
        for (const char *from = words; *from; from++)
                if (*from != '\r')
                        *to++ = (char)(*from == '\n' ? ' ' : *from);
        *to = '\0';
        text_make_utf8(words);
        return words;
}

/* Ending */

/* Returns ssh's exit status, or -1 if it had none yet. */
static int hang_up(Uplink *uplink) {
        int status = -1;
        uplink->state = UPLINK_DOWN;
        evtimer_del(uplink->timer);
        rpc_pending_cancel(ptr_move(&uplink->asking));
        if (uplink->peer)
                rpc_peer_free(ptr_move(&uplink->peer));
        channel_free(ptr_move(&uplink->channel));
        json_decref(ptr_move(&uplink->status));
        complaints_read(uplink);
        complaints_close(uplink);
        if (uplink->ssh > 0) {
                kill(-uplink->ssh, SIGKILL);
                waitpid(uplink->ssh, &status, 0);
        }
        uplink->ssh = 0;
        return status >= 0 && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static void pause_after_failure(Uplink *uplink, bool refused) {
        uplink->pause_ms = MIN(MAX(2 * uplink->pause_ms, PAUSE_MIN_MS), PAUSE_MAX_MS);
        uplink->retry_at = now_monotonic_ms() + (refused ? PAUSE_REFUSED_MS : uplink->pause_ms);
        answer_waiters(uplink);
}

static void give_up_login(Uplink *uplink) {
        bool timed_out = uplink->state == UPLINK_DIALLING;
        int status = hang_up(uplink);
        const char *host = remote_host();
        scoped_free char *words = words_of_ssh(uplink);
        if (timed_out)
                error_format(&uplink->problem, ENOTCONN, "Check the network, and that `ssh` reaches that host.",
                             "%s did not answer within %d s%s%s", host, LIMIT_REMOTE_LOGIN_SECONDS, *words ? ": " : "",
                             words);
        else if (status == EXIT_SSH_FAILED || status < 0)
                error_format(&uplink->problem, ENOTCONN,
                             "Check that `ssh` reaches that host. It can ask for a password or about a host key only "
                             "if sbxctl has a terminal.",
                             "ssh could not log in to %s: %s", host, *words ? words : "it gave no reason");
        else
                error_format(&uplink->problem, ENOTCONN,
                             status == EXIT_NOT_FOUND
                                     ? "Install sbxd there, or put the path of its sbxctl into SBX_HOST_SBXCTL."
                                     : "The server needs a release that has `sbxctl remote serve`.",
                             "sbxctl did not start on %s: %s", host, *words ? words : "it gave no reason");
        pause_after_failure(uplink, strstr(words, "Permission denied") || strstr(words, "Host key verification"));
}

static void drop(Uplink *uplink, const char *why) {
        hang_up(uplink);
        free(uplink->why_dropped);
        uplink->why_dropped = why ? xstrdup(why) : words_of_ssh(uplink);
        uplink->dropped_at = now_monotonic_ms();
        uplink->retry_at = uplink->dropped_at + PAUSE_MIN_MS;
        error_format(&uplink->problem, ENOTCONN, "Your sandboxes and their sessions go on. Try again.",
                     "the SSH link to %s dropped%s%s", remote_host(), *uplink->why_dropped ? ": " : "",
                     uplink->why_dropped);
        answer_waiters(uplink);
}

static void drop_if_silent(Uplink *uplink) {
        if (uplink->state != UPLINK_UP)
                return;
        uint64_t received = channel_bytes_received(uplink->channel), now = now_realtime_ms();
        /* First, since what came just before a sleep says nothing about the link after it. */
        if (now > uplink->heard_at + LIMIT_REMOTE_SILENCE_SECONDS * UINT64_C(1000)) {
                drop(uplink, "nothing was heard from the server for too long");
        } else if (received != uplink->received) {
                uplink->received = received;
                uplink->heard_at = now;
        }
}

static void on_lost(Uplink *uplink) {
        if (uplink->state == UPLINK_UP) {
                drop(uplink, NULL);
                return;
        }
        /* ssh is about to exit, and its status tells whose failure this is. */
        uplink->state = UPLINK_FAILING;
        timer_set(uplink, uplink->complaints ? LAST_WORDS_MS : EXIT_MS);
}

/* Asking for the server's status, which is also what both ends hear of each other */

static void ask_status(Uplink *uplink);

static void on_status(json_t *result, const Error *error, void *userdata) {
        Uplink *uplink = userdata;
        uplink->asking = NULL;
        if (rpc_peer_has_ended(uplink->peer))
                return;

        json_decref(uplink->status);
        uplink->status = json_incref(result);
        if (error) {
                error_copy(&uplink->problem, error);
                error_prefix(&uplink->problem, "on %s", remote_host());
        }
        uplink->state = UPLINK_UP;
        uplink->pause_ms = 0;
        uplink->heard_at = now_realtime_ms();
        timer_set(uplink, result ? BEAT_MS : BEAT_WITHOUT_SBXD_MS);
        if (result)
                uplink->usable(uplink->userdata);
        if (uplink->ask_again)
                ask_status(uplink);
        if (result || !uplink->asking)
                answer_waiters(uplink);
}

static void ask_status(Uplink *uplink) {
        uplink->ask_again = uplink->asking;
        if (!uplink->asking)
                uplink->asking = rpc_call(uplink->peer, "status", NULL, -1, 0, on_status, uplink);
}

static void on_timer(evutil_socket_t fd, short what, void *userdata) {
        Uplink *uplink = userdata;
        if (uplink->state != UPLINK_UP) {
                give_up_login(uplink);
                return;
        }
        timer_set(uplink, BEAT_MS);
        ask_status(uplink);
        drop_if_silent(uplink);
}

/* Logging in */

static void on_complaint(evutil_socket_t fd, short what, void *userdata) {
        Uplink *uplink = userdata;
        complaints_read(uplink);
        if (uplink->state == UPLINK_FAILING && !uplink->complaints)
                on_lost(uplink);
}

static void on_peer_closed(RpcPeer *peer, const Error *why) {
        on_lost(rpc_peer_userdata(peer));
}

static void on_channel_ready(Channel *channel, struct bufferevent *control, void *userdata) {
        static const RpcPeerSpec spec = { .strict = true, .closed = on_peer_closed };
        Uplink *uplink = userdata;
        uplink->peer = rpc_peer_new_stream(control, &spec, uplink);
        uplink->said[0] = '\0';
        ask_status(uplink);
}

static void on_channel_closed(Channel *channel, const Error *why, void *userdata) {
        on_lost(userdata);
}

static int dial(Uplink *uplink, const char *master, Error *error) {
        static const ChannelSpec spec = { .ready = on_channel_ready, .closed = on_channel_closed, .lossless = true };
        int ends[2];
        if (socketpair_cloexec(ends) < 0)
                return error_system(error, errno, "cannot make a socket");
        scoped_fd stream = ends[0], far_stream = ends[1];
        if (pipe_cloexec(ends) < 0)
                return error_system(error, errno, "cannot make a pipe");
        scoped_fd complaints = ends[0], far_complaints = ends[1];
        int r = ssh_serve(remote_host(), remote_socket(), master, far_stream, far_complaints, &uplink->ssh, error);
        if (r < 0)
                return r;

        fd_set_nonblocking(complaints, true);
        uplink->complaints =
                must(event_new(uplink->base, fd_move(&complaints), EV_READ | EV_PERSIST, on_complaint, uplink));
        event_add(uplink->complaints, NULL);
        uplink->said[0] = '\0';
        uplink->channel = channel_new(uplink->base, fd_move(&stream), CHANNEL_HOST, &spec, uplink);
        uplink->state = UPLINK_DIALLING;
        timer_set(uplink, LIMIT_REMOTE_LOGIN_SECONDS * UINT64_C(1000));
        return 0;
}

static void dial_or_pause(Uplink *uplink, const char *master) {
        if (dial(uplink, master, &uplink->problem) < 0)
                pause_after_failure(uplink, false);
}

/* What the carrier does with it */

Uplink *uplink_new(struct event_base *base, void (*usable)(void *userdata), void *userdata) {
        Uplink *uplink = xnew(Uplink);
        *uplink = (Uplink){ .base = base, .usable = usable, .userdata = userdata };
        uplink->timer = must(evtimer_new(base, on_timer, uplink));
        uplink->dropped_at = now_monotonic_ms(); /* an earlier connection was another carrier's */
        error_format(&uplink->problem, ENOTCONN, "Try again.", "the SSH link to %s is not up yet", remote_host());
        return uplink;
}

void uplink_free(Uplink *uplink) {
        drop(uplink, "it was closed");
        event_free(uplink->timer);
        free(uplink->why_dropped);
        free(uplink);
}

void uplink_want(Uplink *uplink) {
        drop_if_silent(uplink);
        if (uplink->state == UPLINK_DOWN && now_monotonic_ms() >= uplink->retry_at)
                dial_or_pause(uplink, NULL);
}

int uplink_check(Uplink *uplink, json_t **status, Error *error) {
        uplink_want(uplink);
        if (!uplink->status)
                return error_copy(error, &uplink->problem);
        if (status)
                *status = json_incref(uplink->status);
        return 0;
}

void uplink_await(Uplink *uplink, const char *master, RpcCall *call) {
        drop_if_silent(uplink);
        /* A login that began before the user's command may have been doomed by what the user has mended since. */
        if (uplink->state != UPLINK_UP && (master || SLIST_EMPTY(&uplink->waiters)))
                hang_up(uplink);

        Waiter *waiter = xnew(Waiter);
        waiter->call = call;
        SLIST_INSERT_HEAD(&uplink->waiters, waiter, link);
        if (uplink->status)
                answer_waiters(uplink);
        else if (uplink->state == UPLINK_UP)
                ask_status(uplink);
        else if (uplink->state == UPLINK_DOWN)
                dial_or_pause(uplink, master);
}

json_t *uplink_state(Uplink *uplink) {
        drop_if_silent(uplink);
        return json_pack("{sb sI ss*}", "up", uplink->state == UPLINK_UP, "dropped_at", (json_int_t)uplink->dropped_at,
                         "why", uplink->why_dropped);
}

void uplink_doubt(Uplink *uplink) {
        if (uplink->state == UPLINK_UP)
                ask_status(uplink);
}

int uplink_open(Uplink *uplink, struct bufferevent **stream, Error *error) {
        json_auto_t *header = json_pack("{ss}", "kind", "sbxd");
        int r = uplink_check(uplink, NULL, error);
        if (r == 0 && (r = channel_open(uplink->channel, header, stream, error)) < 0)
                return error_prefix(error, "the SSH link to %s", remote_host());
        return r;
}

static void on_answer(json_t *result, const Error *error, void *call) {
        if (result)
                rpc_call_reply(call, json_incref(result));
        else
                rpc_call_fail(call, error);
}

void uplink_ask(Uplink *uplink, const char *method, json_t *params, RpcCall *call) {
        if (uplink->state == UPLINK_UP)
                rpc_call(uplink->peer, method, json_incref(params), -1, 0, on_answer, call);
        else
                rpc_call_fail(call, &uplink->problem);
}
