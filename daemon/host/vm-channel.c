/* The way to a guest: its transport, and the gate that speaks over it. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <linux/vm_sockets.h>

#include "daemon/host/domain.h"
#include "daemon/host/host-private.h"
#include "daemon/host/process.h"
#include "daemon/host/vm-network.h"
#include "proto/guest.h"
#include "proto/io.h"
#include "proto/log.h"

#define GATE_SOCKET "gate.sock"
#define GATE_RECORD "gate.pid"
#define VSOCK_CONNECT_MS 1000

/* A full backlog is an error, not a wait. The socket that comes back blocks. */
static int dial_unix(const Host *host, const Vm *vm, const char *name, const char *whom, Error *error) {
        scoped_free char *path = vm_path(host, vm, name);
        struct sockaddr_un address = { .sun_family = AF_UNIX };
        snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);

        scoped_fd fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
            fd_set_nonblocking(fd, false) < 0)
                return error_system(error, errno == ENOENT ? ECONNREFUSED : errno, "cannot reach %s", whom);
        return fd_move(&fd);
}

/* Each port is held for as long as its VM runs. Port 0 means none. */
static int bind_reserved_port(int fd) {
        uint32_t start;
        random_bytes(&start, sizeof(start));
        for (uint64_t i = 0; i < GUEST_VSOCK_RESERVED_PORTS - 1; i++) {
                struct sockaddr_vm local = {
                        .svm_family = AF_VSOCK,
                        .svm_cid = VMADDR_CID_ANY,
                        .svm_port = 1 + (unsigned)((start + i) % (GUEST_VSOCK_RESERVED_PORTS - 1)),
                };
                if (bind(fd, (struct sockaddr *)&local, sizeof(local)) == 0)
                        return 0;
                if (errno != EADDRINUSE)
                        break;
        }
        return -errno;
}

static int connect_vsock(int fd, const Vm *vm) {
        struct sockaddr_vm guest = {
                .svm_family = AF_VSOCK,
                .svm_cid = domain_vsock_address(vm),
                .svm_port = GUEST_VSOCK_PORT,
        };
        if (connect(fd, (struct sockaddr *)&guest, sizeof(guest)) == 0)
                return 0;
        if (errno != EINPROGRESS)
                return -errno;
        if (poll(&(struct pollfd){ .fd = fd, .events = POLLOUT }, 1, VSOCK_CONNECT_MS) <= 0)
                return -ETIMEDOUT;

        int failure = 0;
        return getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){ sizeof(failure) }) < 0 ? -errno : -failure;
}

static int dial_vsock(Host *host, const Vm *vm, Error *error) {
        scoped_fd qemu = vm_watch(host, vm);
        if (qemu < 0 || !host_offers_vsock())
                return error_set(error, ENOTCONN, NULL, "cannot reach the guest: its VM or vsock is gone");

        scoped_fd fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        int r = fd < 0 ? -errno : bind_reserved_port(fd);
        if (r == 0)
                r = connect_vsock(fd, vm);
        if (r == 0)
                r = fd_set_nonblocking(fd, false);
        /* The address is this VM's only while its QEMU lives. */
        if (r == 0 && process_wait(qemu, 0))
                r = -ENOTCONN;
        return r < 0 ? error_system(error, r, "cannot reach the guest over vsock") : fd_move(&fd);
}

int vm_dial(Host *host, const Vm *vm, Error *error) {
        return vm->vsock ? dial_vsock(host, vm, error) : dial_unix(host, vm, VM_CHANNEL_SOCKET, "the guest", error);
}

int gate_dial(Host *host, const Vm *vm, Error *error) {
        return dial_unix(host, vm, GATE_SOCKET, "the sandbox's gate", error);
}

/* In the gate's environment, so that it can be found even if sbxd was killed before it wrote the record. */
static char *gate_mark(const Vm *vm) {
        return xasprintf("SBX_VM=%s", vm->id);
}

int gate_watch(const Host *host, const Vm *vm) {
        scoped_free char *record = vm_path(host, vm, GATE_RECORD), *mark = gate_mark(vm);
        return access(record, F_OK) == 0 ? process_record_open(record)
                                         : process_search(vm->uid + 1, "environ", mark, NULL);
}

/* Returns the end of a pipe to write to. */
static int gate_open_log(const Host *host, const Vm *vm, Error *error) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) < 0)
                return error_system(error, errno, "cannot start the gate's log");
        scoped_fd reader = ends[0];
        scoped_fd writer = ends[1];
        int r = vm_keep_log(host, vm, "gate.log", reader, -1, vm->uid + 1, error);
        return r < 0 ? r : fd_move(&writer);
}

static int gate_spawn(const Host *host, const Vm *vm, pid_t *pid, Error *error) {
        scoped_fd namespace = -1;
        scoped_fd names = -1;
        int r = vm_network_open(host, vm, &namespace, &names, error);
        if (r == -ESRCH) /* its sessions and folders are still of use */
                log_warning("VM %s has no network until its sandbox is restarted", vm->id);
        else if (r < 0)
                return r;

        scoped_free char *socket_path = vm_path(host, vm, GATE_SOCKET);
        scoped_fd listener = unix_listen(socket_path, 0600, error);
        if (listener < 0)
                return listener;
        scoped_fd log = gate_open_log(host, vm, error);
        if (log < 0)
                return log;

        scoped_free char *program = helper_path(host, "sbx-gate"), *uid = xasprintf("%u", vm->uid + 1);
        scoped_free char *mark = gate_mark(vm);
        ProcessSetup setup = {
                .argv = (const char *[]){ program, "--uid", uid, namespace >= 0 ? "--network" : NULL, NULL },
                .env = (const char *[]){ mark, NULL },
                .fds = (int[]){ -1, -1, log, [GATE_LISTEN_FD] = listener, [GATE_NAMESPACE_FD] = namespace,
                                [GATE_NAMES_FD] = names },
                .n_fds = GATE_NAMES_FD + 1,
        };
        return process_spawn(&setup, pid, error);
}

int gate_kill(Host *host, const Vm *vm, Error *error) {
        scoped_fd old = gate_watch(host, vm);
        if (old >= 0) {
                process_signal(old, SIGKILL);
                if (!process_wait(old, KILL_WAIT_MS))
                        return error_set(error, ETIMEDOUT, "Restart the sandbox.", "the old gate does not end");
        }
        return 0;
}

int gate_start(Host *host, const Vm *vm, Error *error) {
        int r = gate_kill(host, vm, error);
        if (r < 0)
                return r;
        scoped_free char *record = vm_path(host, vm, GATE_RECORD);
        unlink(record);

        pid_t pid = 0;
        scoped_fd gate = gate_spawn(host, vm, &pid, error);
        if (gate < 0)
                return gate;
        r = process_record_write(record, pid, error);
        if (r < 0)
                process_signal(gate, SIGKILL);
        process_abandon(gate);
        return r;
}
