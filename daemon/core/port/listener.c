/* A port's listening sockets. One task at a time takes their connections, and waits for the gate after each, so those
 * that come faster wait in the kernel and cost sbxd nothing. */
#include <unistd.h>

#include "daemon/core/port/private.h"
#include "proto/bridge.h"

#define RETRY_MS 2000

static void serve(Port *port, int accepted) {
        scoped_fd fd = accepted;
        scoped(machine_unref) Machine *machine = NULL;
        PortName name = port_name(&port->spec);
        Error error;
        bridge_socket_prepare(fd);

        int r = loopback_check_peer(fd, port->sandbox->owner, port->spec.shared, &error);
        if (r < 0) {
                audit_count(port->sandbox,
                            &(AuditEntry){ "network", "accept", name.text, "deny", "policy", error.message });
                return;
        }
        if (port_record_connection(port, &machine, &error) == 0)
                task_call(machine->gate, "port.serve", port_arrival(&port->spec), fd_move(&fd), 0, NULL, &error);
}

static void set_accepting(Port *port, bool accepting) {
        for (size_t i = 0; i < LOOPBACK_FAMILIES; i++)
                if (port->readable[i] && accepting)
                        event_add(port->readable[i], NULL);
                else if (port->readable[i])
                        event_del(port->readable[i]);
}

static void accept_run(void *argument) {
        scoped(port_unref) Port *port = argument;
        for (bool more = true; more; task_yield()) {
                more = false;
                for (size_t i = 0; i < LOOPBACK_FAMILIES; i++) {
                        int fd = port->fds[i] < 0 ? -EAGAIN : loopback_accept(port->fds[i]);
                        more |= fd >= 0;
                        if (fd >= 0)
                                serve(port, fd);
                        else if (fd != -EAGAIN && fd != -ECONNABORTED) /* out of descriptors: do not spin */
                                task_wait(&port->sandbox->changed, deadline_in(RETRY_MS));
                }
        }
        set_accepting(port, true);
}

static void on_readable(evutil_socket_t fd, short what, void *userdata) {
        set_accepting(userdata, false);
        task_start(accept_run, port_ref(userdata));
}

int listener_open(Port *port, Error *error) {
        int r = loopback_listen((uint16_t)port->spec.host_port, port->fds, error);
        if (r < 0)
                return r;
        for (size_t i = 0; i < LOOPBACK_FAMILIES; i++) {
                if (port->fds[i] < 0)
                        continue;
                /* Whoever looks at the socket's user must not take a guest's server for root's. */
                if (fchown(port->fds[i], port->sandbox->owner, (gid_t)-1) < 0) {
                        r = error_system(error, errno, "cannot give the port to its owner");
                        listener_close(port);
                        return r;
                }
                port->readable[i] =
                        must(event_new(port->sandbox->daemon->base, port->fds[i], EV_READ, on_readable, port));
        }
        event_clear(&port->retry);
        free(ptr_move(&port->problem));
        set_accepting(port, true);
        return 0;
}

static void on_retry(evutil_socket_t fd, short what, void *userdata) {
        listener_reopen(userdata);
}

void listener_reopen(Port *port) {
        Error error;
        if (listener_open(port, &error) == 0)
                return;
        free(port->problem);
        port->problem = xstrdup(error.message);
        if (!port->retry)
                port->retry = must(evtimer_new(port->sandbox->daemon->base, on_retry, port));
        timer_arm(port->retry, RETRY_MS);
}

void listener_close(Port *port) {
        event_clear(&port->retry);
        for (size_t i = 0; i < LOOPBACK_FAMILIES; i++) {
                event_clear(&port->readable[i]);
                fd_close(&port->fds[i]);
        }
}
