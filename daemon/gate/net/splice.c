#include "daemon/gate/net/splice.h"

#include <errno.h>
#include <event2/buffer.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define PIPE_BYTES (256 << 10)
#define CHUNK_BYTES MIB
#define CHECK_SECONDS 30
#define DRAIN_POLL_MS 20

typedef struct Pipe {
        int ends[2];
        bool large;
} Pipe;

#define NO_PIPE ((Pipe){ { -1, -1 } })

typedef struct Flow {
        Splice *splice;
        int from, to;
        struct event *readable, *writable;
        struct evbuffer *copied; /* bytes that had to be read. They go before those in the pipe. */
        Pipe pipe;               /* only while bytes are in it */
        size_t piped;
        bool ended;
} Flow;

struct Splice {
        Flow up, down;
        Meter *meter;
        struct event *check;
        bool moved;   /* since the last check */
        int survivor; /* -1, or the socket whose counterpart has failed */
        uint64_t drain_until_ms;
        void (*done)(void *userdata);
        void *userdata;
};

/* The kernel rations each user's pipes. A flow holds one only while its reader lags, so most of the time all share
 * this one. */
static Pipe spare = { { -1, -1 } };

static bool pipe_take(Pipe *pipe) {
        *pipe = spare;
        spare = NO_PIPE;
        if (pipe->ends[0] >= 0)
                return true;
        if (pipe2(pipe->ends, O_NONBLOCK | O_CLOEXEC) < 0)
                return false;
        pipe->large = fcntl(pipe->ends[0], F_SETPIPE_SZ, PIPE_BYTES) >= 0;
        return true;
}

static void pipe_release(Pipe *pipe, bool empty) {
        if (empty && pipe->large && spare.ends[0] < 0) {
                spare = *pipe;
        } else {
                fd_close(&pipe->ends[0]);
                fd_close(&pipe->ends[1]);
        }
        *pipe = NO_PIPE;
}

static void reset_on_close(int fd, bool reset) {
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = reset }, sizeof(struct linger));
}

void socket_reset(int *fd) {
        if (*fd >= 0)
                reset_on_close(*fd, true);
        fd_close(fd);
}

static void flow_stop(Flow *flow) {
        flow->ended = true;
        event_del(flow->readable);
        event_del(flow->writable);
}

/* The lost end took the bytes that we acknowledged for delivered. A reset would drop those that are still queued, so it
 * waits for them. */
static void on_drain(evutil_socket_t fd, short what, void *userdata) {
        Splice *splice = userdata;
        int queued = 0;
        ioctl(splice->survivor, SIOCOUTQ, &queued);
        if (queued == 0 || now_monotonic_ms() > splice->drain_until_ms)
                splice->done(splice->userdata);
}

/* May free the splice. */
static void finish_if_over(Splice *splice) {
        if (!splice->up.ended || !splice->down.ended)
                return;
        if (splice->survivor < 0) {
                splice->done(splice->userdata);
                return;
        }
        struct event_base *base = event_get_base(splice->check);
        struct timeval interval = timeval_from_ms(DRAIN_POLL_MS);
        event_free(splice->check);
        splice->check = must(event_new(base, -1, EV_PERSIST, on_drain, splice));
        event_add(splice->check, &interval);
        splice->drain_until_ms = now_monotonic_ms() + CHECK_SECONDS * UINT64_C(1000);
        on_drain(-1, 0, splice);
}

/* What the lost end said before it went, such as why, still passes the other way. */
static void flow_lose_reader(Flow *flow) {
        flow->splice->survivor = flow->from;
        flow_stop(flow);
        finish_if_over(flow->splice);
}

static void flow_lose_writer(Flow *flow) {
        Splice *splice = flow->splice;
        splice->survivor = flow->to;
        flow_stop(&splice->up);
        flow_stop(&splice->down);
        finish_if_over(splice);
}

/* Returns 0 once all is written, 1 if the monitor holds the rest, or a negative errno. */
static int flow_write(Flow *flow) {
        Meter *meter = flow == &flow->splice->up ? flow->splice->meter : NULL;
        for (size_t copied; (copied = evbuffer_get_length(flow->copied)) > 0 || flow->piped > 0;) {
                size_t size = meter_room(meter, copied > 0 ? copied : flow->piped);
                if (size == 0)
                        return 1;
                ssize_t n = copied > 0 ? evbuffer_write_atmost(flow->copied, flow->to, (ev_ssize_t)size)
                                       : splice(flow->pipe.ends[0], NULL, flow->to, NULL, size, SPLICE_F_NONBLOCK);
                if (n <= 0)
                        return n < 0 ? -errno : -EPIPE;
                meter_spend(meter, (size_t)n);
                if (copied == 0)
                        flow->piped -= (size_t)n;
        }
        pipe_release(&flow->pipe, true);
        return 0;
}

static void on_writable(evutil_socket_t fd, short what, void *userdata) {
        Flow *flow = userdata;
        int r = flow_write(flow);
        if (r < 0 && r != -EAGAIN) {
                flow_lose_reader(flow);
                return;
        }
        event_del(r == 0 ? flow->writable : flow->readable);
        if (r > 0)
                event_del(flow->writable);
        else
                event_add(r == 0 ? flow->readable : flow->writable, NULL);
}

static void on_room(void *userdata) {
        Flow *flow = userdata;
        if (!flow->ended)
                event_add(flow->writable, NULL);
}

/* Returns what read() would, with a negative errno. */
static ssize_t flow_read(Flow *flow) {
        if (pipe_take(&flow->pipe)) {
                ssize_t n = splice(flow->from, NULL, flow->pipe.ends[1], NULL, CHUNK_BYTES, SPLICE_F_NONBLOCK);
                if (n > 0) {
                        flow->piped = (size_t)n;
                        return n;
                }
                int failure = n < 0 ? errno : EAGAIN;
                pipe_release(&flow->pipe, true);
                if (failure != EAGAIN)
                        return -failure;
        }

        /* splice() stops for good at TCP's urgent mark, and there may even claim that the stream has ended. */
        char bytes[16 * KIB];
        ssize_t n = read(flow->from, bytes, sizeof(bytes));
        if (n > 0)
                evbuffer_add(flow->copied, bytes, (size_t)n);
        return n < 0 ? -errno : n;
}

static void on_readable(evutil_socket_t fd, short what, void *userdata) {
        Flow *flow = userdata;
        ssize_t n = flow_read(flow);
        if (n == -EAGAIN)
                return;
        flow->splice->moved = true;
        if (n > 0) {
                if (flow == &flow->splice->down)
                        meter_note_intake(flow->splice->meter);
                on_writable(flow->to, EV_WRITE, flow);
        } else if (n < 0 || flow->splice->survivor == flow->to) { /* a failed write has used up the error */
                flow_lose_writer(flow);
        } else if (shutdown(flow->to, SHUT_WR) < 0) {
                flow_lose_reader(flow);
        } else {
                flow_stop(flow);
                finish_if_over(flow->splice);
        }
}

/* No event tells of a peer that dies after it has closed its half, or while it is not being read. */
static void on_check(evutil_socket_t fd, short what, void *userdata) {
        Splice *splice = userdata;
        struct pollfd sockets[] = { { .fd = splice->up.from }, { .fd = splice->down.from } };
        poll(sockets, N_ELEMENTS(sockets), 0);
        bool broken = splice->survivor >= 0 || ((sockets[0].revents | sockets[1].revents) & POLLERR);
        if (broken && !splice->moved)
                splice->done(splice->userdata);
        else
                splice->moved = false;
}

static void flow_init(Flow *flow, Splice *splice, struct event_base *base, int from, int to) {
        *flow = (Flow){
                .splice = splice,
                .from = from,
                .to = to,
                .readable = must(event_new(base, from, EV_READ | EV_PERSIST, on_readable, flow)),
                .writable = must(event_new(base, to, EV_WRITE | EV_PERSIST, on_writable, flow)),
                .copied = must(evbuffer_new()),
                .pipe = NO_PIPE,
        };
        event_active(flow->writable, EV_WRITE, 0);
        reset_on_close(from, true); /* so that a gate that is killed does not pass for the end of a download */
        setsockopt(from, SOL_SOCKET, SO_OOBINLINE, &(int){ 1 }, sizeof(int));
}

Splice *splice_start(struct event_base *base, int guest, int origin, Meter *meter, const void *sniffed,
                     size_t sniffed_size, void (*done)(void *userdata), void *userdata) {
        Splice *splice = xnew(Splice);
        *splice = (Splice){ .meter = meter, .survivor = -1, .done = done, .userdata = userdata };
        flow_init(&splice->up, splice, base, guest, origin);
        flow_init(&splice->down, splice, base, origin, guest);
        meter_on_room(meter, on_room, &splice->up);
        if (sniffed_size > 0)
                evbuffer_add(splice->up.copied, sniffed, sniffed_size);
        splice->check = must(event_new(base, -1, EV_PERSIST, on_check, splice));
        event_add(splice->check, &(struct timeval){ .tv_sec = CHECK_SECONDS });
        return splice;
}

void splice_free(Splice *splice) {
        if (!splice)
                return;
        Flow *flows[] = { &splice->up, &splice->down };
        for (size_t i = 0; i < N_ELEMENTS(flows); i++) {
                event_free(flows[i]->readable);
                event_free(flows[i]->writable);
                evbuffer_free(flows[i]->copied);
                pipe_release(&flows[i]->pipe, false);
        }
        for (size_t i = 0; i < N_ELEMENTS(flows); i++) {
                reset_on_close(flows[i]->from, splice->survivor >= 0 || !splice->up.ended || !splice->down.ended);
                close(flows[i]->from);
        }
        event_free(splice->check);
        free(splice);
}
