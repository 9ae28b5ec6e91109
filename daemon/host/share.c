/* What is recorded, watched and killed is sbx-share, which is PID 1 to the file server and ends with it. */
#include "daemon/host/share.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/host/domain.h"
#include "daemon/host/files.h"
#include "daemon/host/host-private.h"
#include "daemon/host/hypervisor.h"
#include "daemon/host/order.h"
#include "daemon/host/process.h"
#include "proto/io.h"

#define SERVER_SOCKET "fs.sock"
#define GUARD_SOCKET "guard.sock"
#define SERVER_RECORD "server.pid"
#define SERVER_LOG "server.log"
#define START_TIMEOUT_MS (30 * 1000)
#define LOG_TAIL_BYTES 400

static char *share_path(const Host *host, const Vm *vm, const char *id, const char *name) {
        scoped_free char *relative = xasprintf("shares/%s/%s", id, name);
        return vm_path(host, vm, relative);
}

static int listen_for_qemu(const Host *host, const Vm *vm, const char *id, Error *error) {
        scoped_free char *folder = share_path(host, vm, id, ""), *path = share_path(host, vm, id, SERVER_SOCKET);
        int r = files_make_folder(folder, 0711, error);
        if (r < 0)
                return r;

        scoped_fd listener = unix_listen(path, 0600, error);
        if (listener < 0)
                return listener;
        if (chown(path, vm->uid, vm->uid) < 0)
                return error_system(error, errno, "cannot give %s to QEMU", path);
        return fd_move(&listener);
}

static int spawn_server(const Host *host, const Vm *vm, const char *id, int orders, const Folder *folder,
                        const ShareGuard *guard, pid_t *pid, Error *error) {
        scoped_fd listener = listen_for_qemu(host, vm, id, error);
        if (listener < 0)
                return listener;
        scoped_free char *log_path = share_path(host, vm, id, SERVER_LOG);
        scoped_fd log = open(log_path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        if (log < 0)
                return error_system(error, errno, "cannot write %s", log_path);

        scoped_fd control = -1;
        scoped_fd filter = -1;
        if (guard) {
                scoped_free char *socket_path = share_path(host, vm, id, GUARD_SOCKET);
                scoped_free char *filter_path = helper_path(host, "sbx-guard");
                control = unix_listen(socket_path, 0600, error);
                if (control < 0)
                        return control;
                filter = open(filter_path, O_PATH | O_CLOEXEC);
                if (filter < 0)
                        return error_system(error, errno, "cannot open %s", filter_path);
        }

        scoped_free char *program = helper_path(host, "sbx-share");
        ProcessSetup setup = {
                .argv = (const char *[]){ program, "serve", NULL },
                .fds = (int[]){ orders, log, -1, [SHARE_LISTEN_FD] = listener, [SHARE_FOLDER_FD] = folder->fd,
                                [SHARE_CONTROL_FD] = control, [SHARE_LEDGER_FD] = guard ? guard->ledger_fd : -1,
                                [SHARE_PROGRAM_FD] = filter },
                .n_fds = (guard ? SHARE_PROGRAM_FD : SHARE_FOLDER_FD) + 1,
                .as_init = true,
        };
        return process_spawn(&setup, pid, error);
}

static json_t *guard_order(const Folder *folder, bool writable, const ShareGuard *guard) {
        const char *slash = folder->file ? strrchr(folder->path, '/') : NULL;
        size_t length = slash ? MAX((size_t)(slash - folder->path), 1) : strlen(folder->path);
        return must(json_pack("{s:s%, s:s*, s:b, s:o}", "path", folder->path, length, "file", folder->file, "writable",
                              writable, "policy", json_deep_copy(guard->policy)));
}

int share_start(Host *host, const Vm *vm, const char *id, const Owner *owner, const Folder *folder, bool writable,
                const ShareGuard *guard, Error *error) {
        if (folder->file && !guard)
                return error_set(error, EINVAL, "Grant its folder, or turn the guard on.",
                                 "a single file cannot be shared without the guard");
        int ends[2];
        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
                return error_system(error, errno, "cannot start a file server");
        scoped_fd ours = ends[0];
        scoped_fd theirs = ends[1];

        pid_t pid = 0;
        scoped_fd server = spawn_server(host, vm, id, theirs, folder, guard, &pid, error);
        if (server < 0)
                return server;
        fd_close(&theirs);

        /* It does nothing before its order, and leaves if sbxd dies first, so no server runs without a record. */
        scoped_free char *record = share_path(host, vm, id, SERVER_RECORD);
        int r = process_record_write(record, pid, error);
        process_abandon(server);

        json_auto_t *answer = NULL;
        json_auto_t *order = must(json_pack("{s:o, s:b}", "owner", owner_to_json(owner), "writable", writable));
        if (guard)
                json_object_set_new(order, "guard", guard_order(folder, writable, guard));
        if (r == 0)
                r = order_send(ours, order, -1, error);
        if (r == 0)
                r = order_receive(ours, START_TIMEOUT_MS, &answer, NULL, error);
        if (r < 0) {
                process_signal(server, SIGKILL);
                return r;
        }
        return fd_move(&server);
}

int share_dial_guard(Host *host, const Vm *vm, const char *id, Error *error) {
        scoped_free char *path = share_path(host, vm, id, GUARD_SOCKET);
        return unix_connect(path, error);
}

int share_plug(Host *host, const Vm *vm, const char *id, Error *error) {
        scoped_free char *socket_path = share_path(host, vm, id, SERVER_SOCKET);
        scoped_free char *xml = domain_share_xml(id, socket_path);
        int r = hypervisor_attach(host, vm, xml, error);
        if (r < 0) {
                /* If the server gave up, its own words say more than QEMU's. */
                scoped_free char *log = share_path(host, vm, id, SERVER_LOG);
                scoped_free char *words = file_read_tail(log, LOG_TAIL_BYTES);
                if (*words)
                        error_prefix(error, "virtiofsd said \"%s\"", words);
        }
        return r;
}

int share_unplug(Host *host, const Vm *vm, const char *id, Error *error) {
        scoped_free char *alias = domain_share_alias(id);
        return hypervisor_detach(host, vm, alias, error);
}

int share_release(Host *host, const Vm *vm, const char *id, Error *error) {
        if (!id_is_valid(id))
                return error_set(error, EINVAL, NULL, "that is not the id of a share");
        scoped_free char *alias = domain_share_alias(id);
        return hypervisor_release(host, vm, alias, error);
}

int share_watch(Host *host, const Vm *vm, const char *id) {
        scoped_free char *record = share_path(host, vm, id, SERVER_RECORD);
        return process_record_open(record);
}

int share_kill(Host *host, const Vm *vm, const char *id, unsigned grace_ms, Error *error) {
        scoped_fd server = share_watch(host, vm, id);
        if (server < 0 && server != -ESRCH)
                return error_system(error, server, "cannot find the file server");

        if (server >= 0 && !process_wait(server, grace_ms)) {
                process_signal(server, SIGKILL);
                if (!process_wait(server, KILL_WAIT_MS))
                        return error_set(error, ETIMEDOUT, "Check that the folder's file system answers.",
                                         "the file server was killed, but is stuck in the kernel");
        }
        scoped_free char *folder = share_path(host, vm, id, "");
        return files_remove_tree(folder, error);
}

int share_list(Host *host, const Vm *vm, char (**ids)[ID_SIZE], size_t *count, Error *error) {
        scoped_free char *folder = vm_path(host, vm, "shares");
        return files_list_ids(folder, ids, count, error);
}
