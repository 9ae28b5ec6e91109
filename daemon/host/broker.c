#include "daemon/host/broker.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "daemon/host/files.h"
#include "daemon/host/host-private.h"
#include "daemon/host/process.h"
#include "proto/broker.h"
#include "proto/io.h"

#define STOP_WAIT_MS 3000
#define LAST_WORDS_BYTES 400

static char *broker_path(const Host *host, uid_t uid, const char *suffix) {
        return xasprintf("%s/brokers/%u.%s", host->settings.state_dir, uid, suffix);
}

int broker_connect(Host *host, uid_t uid, Error *error) {
        scoped_free char *path = broker_path(host, uid, "sock");
        struct sockaddr_un address = { .sun_family = AF_UNIX };
        snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);

        scoped_fd fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
                return error_system(error, errno == ENOENT ? ECONNREFUSED : errno, "cannot reach sbx-broker");
        return fd_move(&fd);
}

void broker_stop(Host *host, uid_t uid) {
        scoped_free char *record = broker_path(host, uid, "pid");
        scoped_fd process = process_record_open(record);
        if (process >= 0) {
                process_signal(process, SIGTERM);
                process_signal(process, SIGCONT); /* its user can stop it */
                if (!process_wait(process, STOP_WAIT_MS))
                        process_signal(process, SIGKILL);
        }

        /* The socket goes last, since the next sbxd finds the rest by it. */
        static const char *const suffixes[] = { "log", "pid", "sock" };
        for (size_t i = 0; i < N_ELEMENTS(suffixes); i++) {
                scoped_free char *path = broker_path(host, uid, suffixes[i]);
                unlink(path);
        }
}

static char *join_groups(const Owner *owner) {
        size_t size = owner->n_groups * sizeof("4294967295,") + 1, used = 0;
        char *text = xcalloc(size, 1);
        for (size_t i = 0; i < owner->n_groups; i++)
                used += (size_t)snprintf(text + used, size - used, "%s%u", i ? "," : "", owner->groups[i]);
        return text;
}

static int broker_spawn(const Host *host, const Owner *owner, const char *empty, pid_t *pid, Error *error) {
        scoped_free char *socket_path = broker_path(host, owner->uid, "sock"),
                         *log_path = broker_path(host, owner->uid, "log");
        scoped_fd listener = unix_listen(socket_path, 0600, error);
        if (listener < 0)
                return listener;
        scoped_fd log = open(log_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

        scoped_free char *program = helper_path(host, "sbx-broker"), *groups = join_groups(owner);
        scoped_free char *uid = xasprintf("%u", owner->uid), *gid = xasprintf("%u", owner->gid);
        ProcessSetup setup = {
                .argv = (const char *[]){ program, uid, gid, groups, empty, NULL },
                .fds = (int[]){ -1, -1, log, [BROKER_LISTEN_FD] = listener },
                .n_fds = BROKER_LISTEN_FD + 1,
        };
        return process_spawn(&setup, pid, error);
}

int broker_start(Host *host, const Owner *owner, Error *error) {
        broker_stop(host, owner->uid);

        scoped_free char *folder = xasprintf("%s/brokers", host->settings.state_dir);
        scoped_free char *empty = xasprintf("%s/empty", host->settings.state_dir);
        int r = files_make_folder(folder, 0700, error);
        if (r == 0)
                r = files_make_folder(empty, 0555, error);
        if (r < 0)
                return r;

        /* If sbxd is killed before it has written the record, the broker gets no hello, and leaves by itself. */
        pid_t pid = 0;
        scoped_fd process = broker_spawn(host, owner, empty, &pid, error);
        if (process < 0)
                return process;
        scoped_free char *record = broker_path(host, owner->uid, "pid");
        r = process_record_write(record, pid, error);
        if (r < 0)
                process_signal(process, SIGKILL);
        process_abandon(process);
        return r;
}

char *broker_last_words(Host *host, uid_t uid) {
        scoped_free char *path = broker_path(host, uid, "log");
        return file_read_tail(path, LAST_WORDS_BYTES);
}

void broker_each(Host *host, void (*found)(uid_t uid, void *userdata), void *userdata) {
        scoped_free char *folder = xasprintf("%s/brokers", host->settings.state_dir);
        DIR *listing = opendir(folder);
        if (!listing)
                return;
        for (const struct dirent *entry; (entry = readdir(listing));) {
                if (!ends_with(entry->d_name, ".sock"))
                        continue;
                uid_t uid = (uid_t)strtoul(entry->d_name, NULL, 10);
                scoped_free char *record = broker_path(host, uid, "pid");
                /* One without a record could never be stopped, so it must not get its hello. */
                if (access(record, F_OK) == 0)
                        found(uid, userdata);
                else
                        broker_stop(host, uid);
        }
        closedir(listing);
}
