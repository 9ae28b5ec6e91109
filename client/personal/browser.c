#include "client/personal/browser.h"

#include <event2/bufferevent.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "proto/loopback.h"
#include "proto/portable.h"

#define BACKLOG 16

#ifdef __APPLE__
#define OPENER "/usr/bin/open"
#define HAS_SCREEN (!is_set("SSH_CONNECTION"))
#else
#define OPENER "xdg-open"
#define HAS_SCREEN (is_set("DISPLAY") || is_set("WAYLAND_DISPLAY"))
#endif

static bool is_set(const char *variable) {
        const char *value = getenv(variable);
        return value && *value;
}

bool browser_exists(void) {
        return is_set("BROWSER") || HAS_SCREEN;
}

bool browser_open(const char *url) {
        const char *chosen = is_set("BROWSER") ? getenv("BROWSER") : OPENER;
        scoped_free char *program = must(strndup(chosen, strcspn(chosen, ":")));

        /* Not in the current folder, which a sandbox may be able to write. */
        posix_spawn_file_actions_t actions;
        posix_spawn_file_actions_init(&actions);
        posix_spawn_file_actions_addchdir_np(&actions, "/");
        for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
                posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);

        sigset_t signals;
        sigfillset(&signals);
        posix_spawnattr_t attributes;
        posix_spawnattr_init(&attributes);
        posix_spawnattr_setsigdefault(&attributes, &signals);
        posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF);

        int r = posix_spawnp(&(pid_t){ 0 }, program, &actions, &attributes, (char *[]){ program, (char *)url, NULL },
                             environ);
        posix_spawnattr_destroy(&attributes);
        posix_spawn_file_actions_destroy(&actions);
        return r == 0;
}

int browser_listen(uint16_t *port, Error *error) {
        struct sockaddr_in address = { .sin_family = AF_INET,
                                       .sin_port = htons(*port),
                                       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
        scoped_fd fd = socket_cloexec(AF_INET, true);
        if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
            bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, BACKLOG) < 0 ||
            getsockname(fd, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) }) < 0)
                return error_set(error, errno, "End any other sign-in, or use --paste.",
                                 "cannot wait for the browser on port %u: %s", *port, strerror(errno));
        *port = ntohs(address.sin_port);
        return fd_move(&fd);
}

#ifdef __APPLE__

static bool connection_is_own(int fd) {
        return loopback_check_peer(fd, getuid(), false, NULL) == 0;
}

#else

DEFINE_SCOPED(FILE, fclose);

/* `ends` is a socket's two addresses, as the table writes them. */
static bool table_has_own(const char *path, const char *ends) {
        scoped(fclose) FILE *table = fopen(path, "re");
        for (char line[512]; table && fgets(line, sizeof(line), table);) {
                const char *found = strstr(line, ends);
                unsigned state, uid;
                /* A closed socket shows root as its owner, so only an established one counts. */
                if (found && sscanf(found + strlen(ends), "%x %*s %*s %*s %u", &state, &uid) == 2 && state == 1)
                        return uid == getuid() || uid == 0;
        }
        return false;
}

static bool connection_is_own(int fd) {
        struct sockaddr_in near = { 0 }, far = { 0 };
        if (getsockname(fd, (struct sockaddr *)&near, &(socklen_t){ sizeof(near) }) < 0 ||
            getpeername(fd, (struct sockaddr *)&far, &(socklen_t){ sizeof(far) }) < 0)
                return false;

        scoped_free char *mapped = xasprintf("%016X%08X", 0, htonl(0xffff));
        for (int six = 0; six < 2; six++) {
                const char *prefix = six ? mapped : "";
                scoped_free char *ends =
                        xasprintf(" %s%08X:%04X %s%08X:%04X ", prefix, far.sin_addr.s_addr, ntohs(far.sin_port), prefix,
                                  near.sin_addr.s_addr, ntohs(near.sin_port));
                if (table_has_own(six ? "/proc/net/tcp6" : "/proc/net/tcp", ends))
                        return true;
        }
        return false;
}

#endif

bool browser_is_own(struct evhttp_request *request) {
        struct bufferevent *connection = evhttp_connection_get_bufferevent(evhttp_request_get_connection(request));
        return connection_is_own(bufferevent_getfd(connection));
}
