#include "daemon/broker/command.h"

#include <fcntl.h>
#include <pwd.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/io.h"
#include "proto/limits.h"

#define SYSTEM_PATH "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin:/snap/bin"
#define VARIABLES_MAX 16
#define COMPLAINT_BYTES 4096
#define QUOTED_BYTES 300
#define TOKEN_BYTES_MIN 16
#define TOKEN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+_-"

/* The command may hold a secret too, and a command line is there for every user to read. */
static const char *const shell[] = { "sh", "-c", "eval \"unset SBX_COMMAND; $SBX_COMMAND\"", NULL };

typedef struct Environment {
        size_t count;
        char *items[VARIABLES_MAX + 1];
} Environment;

static void environment_clear(Environment *environment) {
        for (size_t i = 0; i < environment->count; i++)
                free(environment->items[i]);
}

static void set(Environment *environment, const char *name, const char *value) {
        if (environment->count < VARIABLES_MAX)
                environment->items[environment->count++] = xasprintf("%s=%s", name, value);
}

static void set_account(Environment *environment) {
        struct passwd entry, *found = NULL;
        char strings[16 * KIB];
        getpwuid_r(getuid(), &entry, strings, sizeof(strings), &found);
        bool has_home = found && entry.pw_dir[0] == '/' && !strchr(entry.pw_dir, ':');

        /* The user's own folders come last: a sandbox may have been given one, and must not replace the system's tools.
         */
        scoped_free char *path = has_home ? xasprintf(SYSTEM_PATH ":%s/.local/bin:%s/bin", entry.pw_dir, entry.pw_dir)
                                          : xstrdup(SYSTEM_PATH);
        set(environment, "PATH", path);
        set(environment, "HOME", has_home ? entry.pw_dir : "/");
        if (found) {
                set(environment, "USER", entry.pw_name);
                set(environment, "LOGNAME", entry.pw_name);
        }
}

/* Key rings and agents are found through these. */
static void set_session(Environment *environment) {
        scoped_free char *folder = xasprintf("/run/user/%u", getuid()), *bus = xasprintf("unix:path=%s/bus", folder);
        if (access(folder, X_OK) == 0)
                set(environment, "XDG_RUNTIME_DIR", folder);
        if (access(strchr(bus, '/'), F_OK) == 0)
                set(environment, "DBUS_SESSION_BUS_ADDRESS", bus);
}

/* The proxy's login is the administrator's secret, and stays out. */
static void set_proxy(Environment *environment, const Route *route) {
        scoped(proxy_free) Proxy *proxy = NULL;
        if (!route->proxy[0] || proxy_parse(route->proxy, &proxy, NULL) < 0)
                return;
        set(environment, "http_proxy", proxy->url);
        set(environment, "https_proxy", proxy->url);
        set(environment, "no_proxy", route->no_proxy);
}

static int spawn(const char *command, const Route *route, int output, int complaints, pid_t *pid) {
        __attribute__((cleanup(environment_clear))) Environment environment = { 0 };
        set(&environment, "SBX_COMMAND", command);
        set(&environment, "LANG", "C.UTF-8");
        set_account(&environment);
        set_session(&environment);
        set_proxy(&environment, route);

        posix_spawn_file_actions_t actions;
        posix_spawn_file_actions_init(&actions);
        posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
        posix_spawn_file_actions_adddup2(&actions, complaints, STDERR_FILENO);
        posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);

        sigset_t none, all;
        sigemptyset(&none);
        sigfillset(&all);
        posix_spawnattr_t attributes;
        posix_spawnattr_init(&attributes);
        posix_spawnattr_setsigmask(&attributes, &none);
        posix_spawnattr_setsigdefault(&attributes, &all);
        posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

        int r = posix_spawn(pid, "/bin/sh", &actions, &attributes, (char *const *)shell, environment.items);
        posix_spawnattr_destroy(&attributes);
        posix_spawn_file_actions_destroy(&actions);
        return -r;
}

typedef struct Capture {
        int reader, writer;
        size_t size;
        char text[LIMIT_SECRET_BYTES + 3]; /* a newline, one byte too many, and a NUL */
} Capture;

static void capture_close(Capture *capture) {
        fd_close(&capture->reader);
        fd_close(&capture->writer);
        explicit_bzero(capture->text, sizeof(capture->text));
}
#define scoped_capture __attribute__((cleanup(capture_close))) Capture

static int capture_open(Capture *capture) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) < 0)
                return -errno;
        capture->reader = ends[0];
        capture->writer = ends[1];
        return fd_set_nonblocking(capture->reader, true);
}

static bool capture_is_full(const Capture *capture) {
        return capture->size == sizeof(capture->text) - 1;
}

/* Takes what is there. When it is full, only its end is kept. */
static void capture_read(Capture *capture) {
        if (capture_is_full(capture)) {
                memmove(capture->text, capture->text + capture->size - COMPLAINT_BYTES, COMPLAINT_BYTES);
                capture->size = COMPLAINT_BYTES;
        }
        ssize_t n = read(capture->reader, capture->text + capture->size, sizeof(capture->text) - 1 - capture->size);
        if (n == 0)
                fd_close(&capture->reader);
        capture->size += n > 0 ? (size_t)n : 0;
        capture->text[capture->size] = '\0';
}

/* Waits for the shell, not for the pipes: an agent that it has started may keep them open. */
static int watch(const Job *job, pid_t pid, Capture *output, Capture *complaints) {
        scoped_fd process = pidfd_open(pid, 0);
        if (process < 0)
                return -errno;
        for (;;) {
                struct pollfd fds[4] = { { process, POLLIN },
                                         { output->reader, POLLIN },
                                         { complaints->reader, POLLIN } };
                int r = job_poll(job, fds, 3, -1);
                if (r < 0)
                        return r;
                capture_read(output);
                capture_read(complaints);
                if (capture_is_full(output))
                        return -E2BIG;
                if (fds[0].revents)
                        return 0;
        }
}

static void hide(char *text, const char *secret, size_t length) {
        for (char *found; length > 0 && (found = memmem(text, strlen(text), secret, length)); text = found + length)
                memset(found, '*', length);
}

char *command_last_words(const char *complaints, const char *output) {
        scoped_free char *text = xstrdup(complaints);
        for (const char *line = output; *line; line += strspn(line, "\r\n")) {
                hide(text, line, strcspn(line, "\r\n"));
                line += strcspn(line, "\r\n");
        }
        for (char *word = text; *word; word += strcspn(word, TOKEN_CHARACTERS)) {
                size_t length = strspn(word, TOKEN_CHARACTERS);
                if (length >= TOKEN_BYTES_MIN)
                        memset(word, '*', length);
                word += length;
        }

        size_t end = strlen(text);
        while (end > 0 && strchr(" \t\r\n", text[end - 1]))
                text[--end] = '\0';
        const char *newline = strrchr(text, '\n');
        return xasprintf("%.*s", QUOTED_BYTES, newline ? newline + 1 : text);
}

static int explain(int r, int status, const Capture *output, const Capture *complaints, Error *error) {
        if (r == -E2BIG)
                return error_set(error, E2BIG, NULL, "the command printed more than %d bytes", LIMIT_SECRET_BYTES);
        if (r == -ETIMEDOUT)
                return error_set(error, ETIMEDOUT, "It has no terminal, so it must not ask anything.",
                                 "the command did not finish within %d s", LIMIT_SECRET_FETCH_SECONDS);
        if (r < 0)
                return error_system(error, r, "cannot wait for the command");

        int code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
        scoped_free char *words = command_last_words(complaints->text, output->text);
        if (code != 0)
                return error_set(error, EIO, code == 127 ? "Name the program by its full path." : NULL,
                                 "the command failed with status %d%s%s", code, words[0] ? ": " : "", words);
        if (strlen(output->text) != output->size || !text_is_utf8(output->text))
                return error_set(error, EINVAL, NULL, "the command printed something that is not text");
        return 0;
}

int command_run(const Job *job, const char *command, const Route *route, char **text, Error *error) {
        scoped_capture output = { -1, -1 };
        scoped_capture complaints = { -1, -1 };
        pid_t pid = 0;
        int r = capture_open(&output), status = 0;
        if (r < 0 || (r = capture_open(&complaints)) < 0 ||
            (r = spawn(command, route, output.writer, complaints.writer, &pid)) < 0)
                return error_system(error, r, "cannot start the command");
        fd_close(&output.writer);
        fd_close(&complaints.writer);

        r = watch(job, pid, &output, &complaints);
        kill(-pid, SIGKILL); /* the number is still the shell's, which is not reaped yet */
        while (waitpid(pid, &status, 0) < 0 && errno == EINTR)
                continue;
        r = explain(r, status, &output, &complaints, error);
        if (r < 0)
                return r;

        if (ends_with(output.text, "\n"))
                output.text[output.size - 1] = '\0';
        *text = xstrdup(output.text);
        return 0;
}
