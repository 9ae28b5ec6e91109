/* A thread costs more than a connection does. So only a dial that needs the resolver or a proxy is a job, and the
 * others wait for their sockets on the loop. */
#include "daemon/broker/dial-call.h"

#include "daemon/broker/connect.h"
#include "daemon/broker/dial.h"

typedef struct Direct {
        RpcCall *call;
        Dial dial;
        AddressList list, lan_list;
        Race race;
        uint64_t deadline;
        struct event *watches[LIMIT_DIAL_ADDRESSES + 1]; /* the sockets, and a timer */
        size_t n_watches;
} Direct;

const RpcField dial_fields[] = {
        { "host", RPC_STRING, RPC_REQUIRED, offsetof(DialOrder, host), "A name or an address." },
        { "port", RPC_UINT, RPC_REQUIRED, offsetof(DialOrder, port), "Its port.", 1, UINT16_MAX },
        { "lan", RPC_BOOL, RPC_REQUIRED, offsetof(DialOrder, lan), "Whether it may be private." },
        { "route", RPC_OBJECT, RPC_REQUIRED, offsetof(DialOrder, route), "The settings.", .fields = route_fields },
        { 0 },
};

static struct event_base *loop;

void dials_open(struct event_base *base) {
        loop = base;
}

static Dial dial_of(const DialOrder *order) {
        return (Dial){ order->host, (uint16_t)order->port, order->lan, &order->route };
}

/* `fd` is the socket or a negative errno. */
static int result_make(const Dial *dial, int fd, json_t **result) {
        if (fd < 0 && fd != -EPERM)
                return fd;
        *result = json_pack("{sb sb ss}", "needs_lan", fd < 0, "private", dial->private || fd < 0, "address",
                            dial->address.text);
        return 0;
}

static int dial_work(Job *job, const void *params, json_t **result, Error *error) {
        Dial dial = dial_of(params);
        job_allow_seconds(job, LIMIT_DIAL_SECONDS);
        int fd = dial_run(job, &dial, error);
        job->answer_fd = MAX(fd, -1);
        return result_make(&dial, fd, result);
}

static void stop_watching(Direct *direct) {
        while (direct->n_watches > 0)
                event_free(direct->watches[--direct->n_watches]);
}

static void direct_end(Direct *direct, int outcome) {
        stop_watching(direct);
        Error error;
        Address winner;
        int fd = race_finish(&direct->race, outcome, &winner, &error);
        if (fd >= 0) {
                dial_note_winner(&direct->dial, &direct->lan_list, &winner);
                rpc_call_attach_fd(direct->call, fd);
        }
        json_t *result = NULL;
        int r = result_make(&direct->dial, fd, &result);
        rpc_call_finish(direct->call, r, result, &error);
        work_release();
        free(direct);
}

static void on_stirred(evutil_socket_t fd, short what, void *userdata);

static struct event *watch_new(Direct *direct, int fd, short what) {
        return direct->watches[direct->n_watches++] = must(event_new(loop, fd, what, on_stirred, direct));
}

static void direct_advance(Direct *direct) {
        Race *race = &direct->race;
        stop_watching(direct); /* before the race closes a socket */
        int r = race_advance(race);
        while (r == -EINPROGRESS && poll(race->sockets, race->started, 0) > 0)
                r = race_advance(race);

        uint64_t now = now_monotonic_ms();
        if (r != -EINPROGRESS || now >= direct->deadline) {
                direct_end(direct, r == -EINPROGRESS ? -ETIMEDOUT : r);
                return;
        }
        for (size_t i = 0; i < race->started; i++)
                if (race->sockets[i].fd >= 0)
                        event_add(watch_new(direct, race->sockets[i].fd, EV_WRITE), NULL);
        int next_ms = race_wait_ms(race);
        uint64_t left_ms = direct->deadline - now;
        struct timeval wait = timeval_from_ms(next_ms < 0 ? left_ms : MIN(left_ms, (uint64_t)next_ms));
        event_add(watch_new(direct, -1, 0), &wait);
}

static void on_stirred(evutil_socket_t fd, short what, void *userdata) {
        direct_advance(userdata);
}

static void on_cancelled(RpcCall *call, void *userdata) {
        direct_end(userdata, -ECANCELED);
}

int dial_call(RpcCall *call, const void *params, json_t **result, Error *error) {
        scoped_free Direct *direct = xnew(Direct);
        Dial *dial = &direct->dial;
        *dial = dial_of(params);
        int r = dial_choose_proxy(dial, error);
        if (r > 0 || (r == 0 && !resolve_at_once(dial->host, &direct->list)))
                return job_start(call, params, dial_work, error);
        if (r < 0 || (r = dial_filter(dial, &direct->list, &direct->lan_list, error)) < 0 ||
            (r = work_reserve(error)) < 0)
                return result_make(dial, r, result);

        direct->call = call;
        direct->race = (Race){ .list = &direct->list, .port = dial->port };
        direct->deadline = now_monotonic_ms() + LIMIT_DIAL_SECONDS * UINT64_C(1000);
        rpc_call_on_cancel(call, on_cancelled, direct);
        direct_advance(ptr_move(&direct));
        return RPC_LATER;
}
