#include "client/remote/ssh.h"

#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>

#include "client/command.h"
#include "client/print.h"
#include "proto/limits.h"
#include "proto/portable.h"

#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789@.:_+-/[]%"
#define WORDS_MAX 32

int ssh_check_host(const char *host, Error *error) {
        const char *login_end = strrchr(host, '@'), *name = login_end ? login_end + 1 : host;
        if (strlen(host) > LIMIT_REMOTE_HOST_BYTES || host[strspn(host, HOST_CHARACTERS)] || strchr("-@:", *host) ||
            strchr("-:", *name))
                return error_usage(
                        error, "Write --host or SBX_HOST like user@box, user@box:2222, or a name from ~/.ssh/config.",
                        "'%s' is not a host for ssh", host);
        return 0;
}

/* ssh takes a port only in an address. */
static char *destination_of(const char *host) {
        const char *colon = strrchr(host, ':');
        bool has_port = colon && (colon == strchr(host, ':') || colon[-1] == ']') && !starts_with(host, "ssh://");
        return xasprintf("%s%s", has_port ? "ssh://" : "", host);
}

/* Whatever the user's settings say for logins to that host: no terminal, agent, display or forwarded ports. */
static const char *const plain_options[] = {
        "-T", "-a", "-x", "-oClearAllForwardings=yes", "-oPermitLocalCommand=no", "-oRemoteCommand=none", NULL,
};

typedef struct Start {
        const char *const *options;
        const char *host, *command; /* the command may be NULL */
        int stream, complaints;     /* -1 for /dev/null */
        bool own_group;
} Start;

static void aim(posix_spawn_file_actions_t *actions, int fd, int standard) {
        if (fd < 0)
                posix_spawn_file_actions_addopen(actions, standard, "/dev/null", O_RDWR, 0);
        else
                posix_spawn_file_actions_adddup2(actions, fd, standard);
}

static int ssh_start(const Start *start, pid_t *pid, Error *error) {
        scoped_free char *destination = destination_of(start->host);
        const char *words[WORDS_MAX] = { "ssh" }, **next = words + 1;
        for (const char *const *option = plain_options; *option; option++)
                *next++ = *option;
        for (const char *const *option = start->options; *option; option++)
                *next++ = *option;
        *next++ = "--";
        *next++ = destination;
        *next = start->command;

        posix_spawn_file_actions_t actions;
        posix_spawn_file_actions_init(&actions);
        aim(&actions, start->stream, STDIN_FILENO);
        aim(&actions, start->stream, STDOUT_FILENO);
        aim(&actions, start->complaints, STDERR_FILENO);

        sigset_t none;
        sigemptyset(&none);
        posix_spawnattr_t attributes;
        posix_spawnattr_init(&attributes);
        posix_spawnattr_setsigmask(&attributes, &none);
        posix_spawnattr_setflags(&attributes,
                                 (short)(POSIX_SPAWN_SETSIGMASK | (start->own_group ? POSIX_SPAWN_SETPGROUP : 0)));

        int r = posix_spawnp(pid, words[0], &actions, &attributes, (char **)words, environ);
        posix_spawnattr_destroy(&attributes);
        posix_spawn_file_actions_destroy(&actions);
        return r == 0 ? 0 : error_set(error, ENOTCONN, "Install OpenSSH's client.", "cannot run ssh: %s", strerror(r));
}

/* Returns whether it succeeded. */
static int ssh_run(const Start *start, Error *error) {
        pid_t pid;
        int status = -1, r = ssh_start(start, &pid, error);
        while (r == 0 && waitpid(pid, &status, 0) < 0 && errno == EINTR)
                continue;
        return r < 0 ? r : status == 0;
}

int ssh_open_terminal(void) {
        scoped_fd fd = open("/dev/tty", O_RDWR | O_CLOEXEC);
        return fd >= 0 && tcgetpgrp(fd) == getpgrp() ? fd_move(&fd) : -1;
}

int ssh_log_in(const char *host, const char *master, int terminal, Error *error) {
        const char *const check[] = { "-O", "check", NULL };
        int r = ssh_run(&(Start){ check, host, .stream = -1, .complaints = -1 }, error);
        if (r != 0)
                return MIN(r, 0);

        const char *const options[] = {
                "-f",   "-N", "-oControlMaster=yes", "-oControlPersist=20", "-oServerAliveInterval=15", "-S",
                master, NULL,
        };
        r = ssh_run(&(Start){ options, host, .stream = -1, .complaints = terminal }, error);
        if (r != 0)
                return r;
        scoped_free char *destination = destination_of(host);
        scoped_free char *hint = xasprintf("Check that `ssh %s` works.", destination);
        return error_set(error, ENOTCONN, hint, "ssh could not log in to %s", host);
}

/* The PATH of a command that sshd runs may be short. The folder that sbxctl has here is no place to look, since there
 * it may be another user's. The user's shell may be any, and is only asked to start sh. */
static char *serve_command(const char *socket) {
        const char *named = getenv("SBX_HOST_SBXCTL");
        scoped_free char *program = shell_quote(named && *named ? named : "sbxctl");
        scoped_free char *path = socket ? shell_quote(socket) : NULL;
        scoped_free char *script = xasprintf("PATH=\"$PATH\":/usr/local/bin; exec %s --host= remote serve%s%s", program,
                                             path ? " --socket=" : "", path ? path : "");
        scoped_free char *quoted = shell_quote(script);
        return xasprintf("exec sh -c %s", quoted);
}

int ssh_serve(const char *host, const char *socket, const char *master, int stream, int complaints, pid_t *pid,
              Error *error) {
        const char *const options[] = { "-oBatchMode=yes", "-oControlMaster=no", master ? "-S" : NULL, master, NULL };
        scoped_free char *command = serve_command(socket);
        return ssh_start(&(Start){ options, host, command, stream, complaints, .own_group = true }, pid, error);
}
