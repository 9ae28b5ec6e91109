#include "guest-agent/docker.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "guest-agent/agent.h"
#include "guest-agent/child.h"
#include "guest-agent/machine.h"
#include "proto/io.h"
#include "proto/log.h"

#define SOCKET "/run/docker.sock"
#define LOG "/var/log/docker.log"
#define PASSED_FD 3 /* as with systemd's socket activation */

static struct {
        int listener;
        struct event *caller;
        pid_t pid;
} docker = { .listener = -1 };

static const char *dockerd_find(void) {
        static const char *const places[] = { "/usr/local/bin/dockerd", "/usr/sbin/dockerd", "/usr/bin/dockerd" };
        for (size_t i = 0; i < N_ELEMENTS(places); i++)
                if (access(places[i], X_OK) == 0)
                        return places[i];
        return NULL;
}

static _Noreturn void become_dockerd(const char *program) {
        int log = open(LOG, O_WRONLY | O_CREAT | O_TRUNC, 0644);
        dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
        dup2(log, STDOUT_FILENO);
        dup2(log, STDERR_FILENO);
        dup2(docker.listener, PASSED_FD);
        fcntl(PASSED_FD, F_SETFD, 0);
        close_range(PASSED_FD + 1, ~0U, 0);
        setsid();
        process_reset();

        const char *environment[] = { "PATH=" AGENT_SYSTEM_PATH, "HOME=/root", "LISTEN_FDS=1",
                                      xasprintf("LISTEN_PID=%d", getpid()), NULL };
        execle(program, program, "--host=fd://", NULL, environment);
        log_error("cannot run %s: %s", program, strerror(errno));
        _exit(EXIT_FAILURE);
}

/* Those who still wait are sent away, or a dockerd that cannot start would be tried without end. */
static void on_ended(int status, void *userdata) {
        docker.pid = 0;
        fd_set_nonblocking(docker.listener, true);
        for (int caller; (caller = accept4(docker.listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;)
                close(caller);
        event_add(docker.caller, NULL);
}

static void on_caller(evutil_socket_t fd, short what, void *userdata) {
        const char *program = dockerd_find();
        docker.pid = program && machine_check_ready(NULL) == 0 ? fork() : -1;
        if (docker.pid == 0)
                become_dockerd(program);
        if (docker.pid < 0)
                on_ended(0, NULL);
        else
                child_watch(docker.pid, on_ended, NULL);
}

void docker_offer(void) {
        if (docker.pid || access(SOCKET, F_OK) == 0 || !dockerd_find())
                return;
        event_clear(&docker.caller);
        fd_close(&docker.listener);

        Error error;
        docker.listener = unix_listen(SOCKET, 0660, &error);
        if (docker.listener < 0) {
                log_warning("%s", error.message);
                return;
        }
        if (chown(SOCKET, 0, machine_gid()) < 0)
                log_warning("cannot give " SOCKET " to the user: %s", strerror(errno));
        docker.caller = must(event_new(agent_loop, docker.listener, EV_READ, on_caller, NULL));
        event_add(docker.caller, NULL);
}

void docker_stop(void) {
        if (docker.pid)
                kill(docker.pid, SIGTERM);
}

bool docker_is_running(void) {
        return docker.pid;
}
