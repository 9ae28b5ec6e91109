/* sbx-gate --uid N [--network]: started by sbxd as root, with the descriptors of proto/guest.h. It confines itself and
 * then serves until it is killed, whether or not sbxd is there. */
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/gate/confine.h"
#include "daemon/gate/gate.h"
#include "daemon/gate/net/network.h"
#include "proto/guest.h"
#include "proto/io.h"
#include "proto/log.h"

static bool parse_arguments(int argc, char **argv, uid_t *uid, bool *networked) {
        *networked = argc == 4 && streq(argv[3], "--network");
        if (argc != 3 + *networked || !streq(argv[1], "--uid"))
                return false;
        char *end;
        unsigned long long number = strtoull(argv[2], &end, 10);
        *uid = (uid_t)number;
        return *end == '\0' && number > 0 && number < UINT32_MAX;
}

static void on_connection(evutil_socket_t listener, short what, void *userdata) {
        int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        if (fd >= 0)
                daemon_accept(userdata, fd);
}

static int prepare(Gate *gate, uid_t uid, bool networked, Error *error) {
        int listening = 0;
        if (getsockopt(GATE_LISTEN_FD, SOL_SOCKET, SO_ACCEPTCONN, &listening, &(socklen_t){ sizeof(int) }) < 0 ||
            !listening)
                return error_set(error, EINVAL, NULL, "descriptor %d is not a listening socket", GATE_LISTEN_FD);
        fd_set_nonblocking(GATE_LISTEN_FD, true);
        closefrom((networked ? GATE_NAMES_FD : GATE_LISTEN_FD) + 1);

        signal(SIGPIPE, SIG_IGN);
        signal(SIGXFSZ, SIG_IGN); /* a full log must not end the gate */
        json_object_seed(0);      /* while /dev/urandom is in reach */

        NetworkPorts ports;
        int r = networked ? network_open_ports(&ports, error) : confine_to_no_network(error);
        if (r == 0)
                r = tls_prepare(error);
        if (r == 0)
                r = confine_process(uid, error);
        if (r < 0)
                return r;

        gate->base = event_base_new();
        if (!gate->base)
                return error_set(error, EIO, NULL, "cannot make an event loop");
        gate->reports = reports_new(gate);
        gate->network = network_new(gate, networked ? &ports : NULL);
        event_add(must(event_new(gate->base, GATE_LISTEN_FD, EV_READ | EV_PERSIST, on_connection, gate)), NULL);
        return confine_system_calls(error);
}

int main(int argc, char **argv) {
        log_set_program("sbx-gate");
        uid_t uid;
        bool networked;
        if (!parse_arguments(argc, argv, &uid, &networked)) {
                log_error("usage: sbx-gate --uid N [--network], with N not 0. Only sbxd starts this program.");
                return 2;
        }

        Gate gate = { .questions = TAILQ_HEAD_INITIALIZER(gate.questions) };
        Error error;
        if (prepare(&gate, uid, networked, &error) < 0) {
                log_error("%s", error.message);
                return EXIT_FAILURE;
        }
        event_base_dispatch(gate.base);
        log_error("the event loop failed");
        return EXIT_FAILURE;
}
