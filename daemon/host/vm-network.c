#include "daemon/host/vm-network.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/host/files.h"
#include "daemon/host/host-private.h"
#include "daemon/host/process.h"
#include "proto/io.h"

#define NET_RECORD "net.pid"
#define STEP_TIMEOUT_MS 60000

char *vm_tap_name(const Vm *vm) {
        return xasprintf("sbx%s", vm->id); /* as long as a device's name can be */
}

static int await_step(int control, Error *error) {
        char words[512] = "";
        if (!fd_wait_readable(control, STEP_TIMEOUT_MS) || recv(control, words, sizeof(words) - 1, 0) <= 0)
                return error_set(error, EIO, NULL, "cannot make the VM's network: sbx-net did not answer");
        if (!streq(words, NET_DONE))
                return error_set(error, EIO, "Run `sbxctl doctor`.", "cannot make the VM's network: %s", words);
        return 0;
}

static int spawn_helper(const Host *host, const Vm *vm, pid_t *pid, Error *error) {
        int ends[2];
        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
                return error_system(error, errno, "cannot start sbx-net");
        scoped_fd ours = ends[0];
        scoped_fd theirs = ends[1];

        scoped_free char *program = helper_path(host, "sbx-net"), *tap = vm_tap_name(vm);
        scoped_free char *uid = xasprintf("%u", vm->uid + 1);
        ProcessSetup setup = { .argv = (const char *[]){ program, tap, uid, NULL }, .fds = &theirs, .n_fds = 1 };
        scoped_fd pidfd = process_spawn(&setup, pid, error);
        if (pidfd < 0)
                return pidfd;
        process_abandon(pidfd); /* it leaves with the socket, or later with QEMU */
        return fd_move(&ours);
}

int vm_network_begin(const Host *host, const Vm *vm, Error *error) {
        pid_t pid = 0;
        scoped_fd control = spawn_helper(host, vm, &pid, error);
        if (control < 0)
                return control;
        scoped_free char *record = vm_path(host, vm, NET_RECORD);
        int r = await_step(control, error);
        if (r == 0)
                r = process_record_write(record, pid, error);
        return r < 0 ? r : fd_move(&control);
}

int vm_network_finish(int control, pid_t qemu, Error *error) {
        if (send(control, &qemu, sizeof(qemu), MSG_NOSIGNAL) < 0)
                return error_system(error, errno, "cannot reach sbx-net");
        return await_step(control, error);
}

int vm_network_watch(const Host *host, const Vm *vm) {
        scoped_free char *record = vm_path(host, vm, NET_RECORD);
        return process_record_open(record);
}

int vm_network_open(const Host *host, const Vm *vm, int *namespace_fd, int *names_fd, Error *error) {
        scoped_fd helper = vm_network_watch(host, vm);
        if (helper < 0)
                return error_system(error, helper, "cannot find the VM's sbx-net");
        scoped_free char *path = vm_path(host, vm, NET_RECORD), *record = NULL;
        int r = file_read(path, 256, &record, NULL, error);
        if (r < 0)
                return r;

        long pid = strtol(record, NULL, 10);
        scoped_free char *namespace_path = xasprintf("/proc/%ld/ns/net", pid);
        scoped_free char *names_path = xasprintf("/proc/%ld/fd/%d", pid, NET_NAMES_FD);
        scoped_fd namespace = open(namespace_path, O_RDONLY | O_CLOEXEC);
        scoped_fd names = namespace < 0 ? -1 : open(names_path, O_RDWR | O_CLOEXEC);
        int failure = names < 0 ? errno : 0;
        /* The pid was the helper's only if that still lives. */
        if (process_wait(helper, 0))
                failure = ESRCH;
        if (failure)
                return error_system(error, failure, "cannot open the VM's network");
        *namespace_fd = fd_move(&namespace);
        *names_fd = fd_move(&names);
        return 0;
}
