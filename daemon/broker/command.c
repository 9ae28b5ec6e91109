#include "daemon/broker/command.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/broker/program.h"
#include "proto/io.h"
#include "proto/limits.h"

#define COMPLAINT_BYTES 4096
#define QUOTED_BYTES 300
#define TOKEN_BYTES_MIN 16
#define TOKEN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+_-"

/* The command may hold a secret too, and a command line is there for every user to read. */
static const char *const shell[] = { "sh", "-c", "eval \"unset SBX_COMMAND; $SBX_COMMAND\"", NULL };

static int spawn(const char *command, const Route *route, int output, int complaints, pid_t *pid) {
        json_auto_t *environment = program_environment(route);
        json_object_set_new(environment, "SBX_COMMAND", json_string_nocheck(command));
        return program_start("/bin/sh", shell, environment, (int[]){ -1, output, complaints }, pid);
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
