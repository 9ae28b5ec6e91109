/* sbx-broker UID GID GROUPS FOLDER: started by sbxd as root, with a listening socket. It becomes that user, enters the
 * empty folder, and serves root until SIGTERM, whether or not sbxd is there. */
#include <curl/curl.h>
#include <event2/listener.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/broker/confine.h"
#include "daemon/broker/dial-call.h"
#include "daemon/broker/job.h"
#include "daemon/broker/mcp/instance.h"
#include "daemon/broker/mcp/methods.h"
#include "daemon/broker/methods.h"
#include "proto/broker.h"
#include "proto/io.h"
#include "proto/log.h"

#define HELLO_WAIT_MS 60000
#define ACCEPT_PAUSE_MS 200
#define END_WAIT_MS 2000 /* a job in the resolver cannot be interrupted */
#define END_CHECK_MS 10
#define SWEEP_MS 60000

static struct {
        struct event_base *base;
        struct evconnlistener *listener;
        bool greeted;
        uint64_t end_deadline;
} self;

static void after(uint64_t ms, event_callback_fn callback) {
        struct timeval wait = timeval_from_ms(ms);
        event_base_once(self.base, -1, EV_TIMEOUT, callback, NULL, &wait);
}

static void on_closed(RpcPeer *peer, const Error *why) {
        rpc_peer_free(peer);
}

static void on_connection(struct evconnlistener *listener, int fd, struct sockaddr *address, int size, void *userdata) {
        static const RpcMethod *const tables[] = { broker_methods, broker_mcp_methods, NULL };
        static const RpcPeerSpec spec = { .tables = tables, .strict = true, .closed = on_closed };
        struct ucred caller;
        if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &caller, &(socklen_t){ sizeof(caller) }) == 0 && caller.uid == 0)
                rpc_peer_new(self.base, fd, &spec, &self.greeted);
        else
                close(fd);
}

static void on_resume(evutil_socket_t fd, short what, void *userdata) {
        if (self.listener)
                evconnlistener_enable(self.listener);
}

/* Out of descriptors, the listener would stay readable and spin the loop. */
static void on_accept_failed(struct evconnlistener *listener, void *userdata) {
        evconnlistener_disable(listener);
        after(ACCEPT_PAUSE_MS, on_resume);
}

static void on_end_check(evutil_socket_t fd, short what, void *userdata) {
        jobs_cancel();
        instances_stop_all();
        /* Libraries' exit handlers must not run under a thread that is still using them. */
        if ((jobs_running() == 0 && instances_alive() == 0) || now_monotonic_ms() >= self.end_deadline)
                _exit(EXIT_SUCCESS);
        after(END_CHECK_MS, on_end_check);
}

static void on_terminate(evutil_socket_t number, short what, void *userdata) {
        if (!self.listener)
                return;
        evconnlistener_free(ptr_move(&self.listener));
        self.end_deadline = now_monotonic_ms() + END_WAIT_MS;
        after(0, on_end_check);
}

static void on_hello_overdue(evutil_socket_t fd, short what, void *userdata) {
        if (!self.greeted)
                on_terminate(SIGTERM, 0, NULL);
}

static void on_sweep(evutil_socket_t fd, short what, void *userdata) {
        instances_stop_idle();
        after(SWEEP_MS, on_sweep);
}

static int prepare(char **argv, Error *error) {
        closefrom(BROKER_LISTEN_FD + 1);
        if (fd_set_nonblocking(BROKER_LISTEN_FD, true) < 0 || fcntl(BROKER_LISTEN_FD, F_SETFD, FD_CLOEXEC) < 0)
                return error_set(error, EINVAL, NULL, "descriptor %d is not a listening socket", BROKER_LISTEN_FD);
        if (chdir(argv[4]) < 0)
                return error_system(error, errno, "cannot enter %s", argv[4]);
        int r = become_owner(argv[1], argv[2], argv[3], error);
        if (r < 0)
                return r;

        umask(077);
        signal(SIGPIPE, SIG_IGN);
        mallopt(M_ARENA_MAX, 2); /* jobs are many threads, which mostly wait */
        json_object_seed(0);
        if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK || !(self.base = event_base_new()))
                return error_set(error, EIO, NULL, "cannot set up libcurl and the event loop");

        self.listener = must(evconnlistener_new(self.base, on_connection, NULL,
                                                LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_CLOSE_ON_FREE, 0, BROKER_LISTEN_FD));
        evconnlistener_set_error_cb(self.listener, on_accept_failed);
        event_add(must(evsignal_new(self.base, SIGTERM, on_terminate, NULL)), NULL);
        after(HELLO_WAIT_MS, on_hello_overdue);
        after(SWEEP_MS, on_sweep);
        dials_open(self.base);
        return jobs_open(self.base, error);
}

int main(int argc, char **argv) {
        log_set_program("sbx-broker");
        if (argc != 5) {
                log_error("usage: sbx-broker UID GID GROUPS FOLDER. Only sbxd starts this program.");
                return 2;
        }

        Error error;
        if (prepare(argv, &error) < 0) {
                log_error("%s", error.message);
                return EXIT_FAILURE;
        }
        event_base_dispatch(self.base);
        log_error("the event loop failed");
        _exit(EXIT_FAILURE);
}
