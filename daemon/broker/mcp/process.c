#include "daemon/broker/mcp/process.h"

#include <event2/buffer.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/broker/command.h"
#include "daemon/broker/mcp/message.h"
#include "daemon/broker/program.h"
#include "proto/io.h"
#include "proto/limits.h"

#define CLOSED_WAIT_MS 400 /* after its input was closed */
#define TERMINATED_WAIT_MS 800
#define COMPLAINT_BYTES 4096
#define READ_BYTES (64 * KIB)
#define MAILBOX_MESSAGES 64

struct Process {
        pid_t pid;
        int pid_fd, wake_fd, pipes[3]; /* our ends of its standard streams */
        const void *group;
        atomic_uint *hints;
        json_t *mask;

        /* For its thread alone. */
        struct evbuffer *line;
        char complaints[2 * COMPLAINT_BYTES + 1];
        unsigned strays;

        pthread_mutex_t lock; /* for all below */
        pthread_cond_t has_ended;
        struct evbuffer *unsent;
        LIST_HEAD(, Mailbox) mailboxes;
        bool stopping, ended;
        Error failure;
};

static int send_locked(Process *process, const json_t *message, Error *error) {
        if (process->ended)
                return error_copy(error, &process->failure);
        if (evbuffer_get_length(process->unsent) > LIMIT_SERVER_UNREAD_BYTES)
                return error_set(error, EDQUOT, NULL, "the server does not read its input");
        scoped_free char *text = must(json_dumps(message, JSON_COMPACT));
        evbuffer_add_printf(process->unsent, "%s\n", text);
        eventfd_write(process->wake_fd, 1);
        return 0;
}

int process_send(Process *process, const json_t *message, Error *error) {
        pthread_mutex_lock(&process->lock);
        int r = send_locked(process, message, error);
        pthread_mutex_unlock(&process->lock);
        return r;
}

/* A full mailbox keeps room for the answer. */
static void deliver(Process *process, json_t *message) {
        pthread_mutex_lock(&process->lock);
        Mailbox *mailbox;
        LIST_FOREACH(mailbox, &process->mailboxes, link)
                if ((json_is_null(message) || mailbox->id == message_owner(message)) &&
                    json_array_size(mailbox->messages) < MAILBOX_MESSAGES + (size_t)message_is_answer(message)) {
                        json_array_append(mailbox->messages, message);
                        caller_wake(mailbox->caller);
                }
        pthread_mutex_unlock(&process->lock);
}

static void message_take(Process *process, json_t *message) {
        if (message_is_request(message)) {
                json_auto_t *reply = message_reply(message);
                process_send(process, reply, &(Error){ 0 });
        } else if (message_is(message, "notifications/tools/list_changed")) {
                ++*process->hints;
                callers_wake(process->group);
        } else {
                deliver(process, message);
        }
}

/* Servers do print banners and logs where they must not, so that alone is no failure. */
static int line_take(Process *process, const char *line, size_t size, Error *error) {
        json_auto_t *messages = messages_parse(line, size);
        process->strays = messages ? 0 : process->strays + 1;
        for (size_t i = 0; i < json_array_size(messages); i++)
                message_take(process, json_array_get(messages, i));
        if (messages)
                return 0;
        if (process->strays > LIMIT_SERVER_STRAY_LINES ||
            (size > 0 && *line == '{' && memmem(line, size, "\"jsonrpc\"", 9)))
                return error_set(error, EPROTO, NULL, "the server sent something that is not JSON-RPC");
        if (size > 1)
                deliver(process, json_null());
        return 0;
}

/* Returns 1 if there may be more at once, and -ECONNRESET at the end. */
static int output_read(Process *process, Error *error) {
        char bytes[READ_BYTES];
        ssize_t n = read(process->pipes[STDOUT_FILENO], bytes, sizeof(bytes));
        if (n <= 0)
                return n < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : -ECONNRESET;

        for (const char *at = bytes, *end = bytes + n; at < end;) {
                const char *newline = memchr(at, '\n', (size_t)(end - at));
                evbuffer_add(process->line, at, (size_t)((newline ? newline : end) - at));
                size_t size = evbuffer_get_length(process->line);
                if (size > LIMIT_SERVER_MESSAGE_BYTES)
                        return error_set(error, EMSGSIZE, NULL, "the server sent a message of more than %d MiB",
                                         LIMIT_SERVER_MESSAGE_BYTES >> 20);
                if (!newline)
                        break;
                int r = line_take(process, (char *)evbuffer_pullup(process->line, -1), size, error);
                if (r < 0)
                        return r;
                evbuffer_drain(process->line, size);
                at = newline + 1;
        }
        return 1;
}

/* Keeps their end. Returns whether there may be more at once. */
static bool complaints_read(Process *process) {
        char *text = process->complaints;
        size_t size = strlen(text), kept = MIN(size, COMPLAINT_BYTES);
        memmove(text, text + size - kept, kept);
        ssize_t n = read(process->pipes[STDERR_FILENO], text + kept, COMPLAINT_BYTES);
        text[kept + (size_t)MAX(n, 0)] = '\0';
        if (n == 0)
                fd_close(&process->pipes[STDERR_FILENO]);
        return n > 0;
}

/* Returns whether something is left to write, or fails once it is to stop. */
static int input_write(Process *process, Error *error) {
        eventfd_read(process->wake_fd, &(eventfd_t){ 0 });
        pthread_mutex_lock(&process->lock);
        if (evbuffer_get_length(process->unsent) > 0 &&
            evbuffer_write(process->unsent, process->pipes[STDIN_FILENO]) < 0 && errno == EPIPE)
                evbuffer_drain(process->unsent, SIZE_MAX);
        int r = process->stopping ? error_set(error, ENOTCONN, NULL, "the server was stopped")
                                  : evbuffer_get_length(process->unsent) > 0;
        pthread_mutex_unlock(&process->lock);
        return r;
}

static int pump(Process *process, Error *error) {
        for (;;) {
                int r = input_write(process, error);
                if (r < 0)
                        return r;
                struct pollfd fds[] = { { process->pid_fd, POLLIN },
                                        { process->pipes[STDERR_FILENO], POLLIN },
                                        { process->pipes[STDOUT_FILENO], POLLIN },
                                        { r ? process->pipes[STDIN_FILENO] : -1, POLLOUT },
                                        { process->wake_fd, POLLIN } };
                poll(fds, N_ELEMENTS(fds), -1);
                if (fds[1].revents)
                        complaints_read(process);
                r = output_read(process, error);
                if (r < 0 || (r == 0 && fds[0].revents))
                        return r < 0 ? r : -ECONNRESET;
        }
}

static bool exits_within(const Process *process, int ms) {
        return poll(&(struct pollfd){ process->pid_fd, POLLIN }, 1, ms) > 0;
}

/* Returns its status, as a shell would. */
static int reap(Process *process) {
        int status = 0;
        fd_close(&process->pipes[STDIN_FILENO]);
        if (!exits_within(process, CLOSED_WAIT_MS) && kill(-process->pid, SIGTERM) == 0)
                exits_within(process, TERMINATED_WAIT_MS);
        kill(-process->pid, SIGKILL); /* the number is still the server's, which is not reaped yet */
        while (waitpid(process->pid, &status, 0) < 0 && errno == EINTR)
                continue;
        return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

/* Node follows the cause with a stack and its own version, so the last line is seldom the one to quote. */
static void cut_after_cause(char *complaints) {
        char *last = NULL;
        for (char *found = complaints; (found = strstr(found, "Error")); found++)
                if (starts_with(found, "Error: ") || starts_with(found, "Error ["))
                        last = found;
        if (last)
                last[strcspn(last, "\n")] = '\0';
}

static void explain_exit(Process *process, int status, Error *error) {
        for (size_t i = 0; i < READ_BYTES / COMPLAINT_BYTES && complaints_read(process); i++)
                continue;
        text_mask(process->complaints, process->mask);
        cut_after_cause(process->complaints);
        scoped_free char *words = command_last_words(process->complaints, "");
        error_format(error, ECONNRESET, NULL, "the server ended with status %d%s%s", status, *words ? ": " : "", words);
}

static void process_main(void *argument) {
        Process *process = argument;
        Error failure;
        int r = pump(process, &failure), status = reap(process);
        if (r == -ECONNRESET)
                explain_exit(process, status, &failure);

        pthread_mutex_lock(&process->lock);
        process->failure = failure;
        process->ended = true;
        callers_wake(process->group);
        pthread_cond_broadcast(&process->has_ended);
        pthread_mutex_unlock(&process->lock);
}

static char *program_find(const char *name, const char *search_path) {
        if (strchr(name, '/'))
                return xstrdup(name);
        scoped_free char *folders = xstrdup(search_path);
        char *rest;
        for (const char *folder = strtok_r(folders, ":", &rest); folder; folder = strtok_r(NULL, ":", &rest)) {
                scoped_free char *path = xasprintf("%s/%s", folder, name);
                if (access(path, X_OK) == 0)
                        return ptr_move(&path);
        }
        return NULL;
}

/* Version managers keep `npx` beside the `node` that it needs, so the program's folder leads the path. */
static json_t *environment_for(const Caller *caller, const char *program) {
        json_t *environment = program_environment(&caller->route);
        const char *slash = strrchr(program, '/');
        if (*program == '/' && slash > program && !strchr(program, ':'))
                json_object_set_new(
                        environment, "PATH",
                        json_sprintf("%.*s:%s", (int)(slash - program), program, json_get_string(environment, "PATH")));
        json_object_update(environment, caller->server.env);
        return environment;
}

static int pipes_open(Process *process, int theirs[3]) {
        for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
                int ends[2];
                if (pipe2(ends, O_CLOEXEC) < 0)
                        return -errno;
                process->pipes[fd] = ends[fd == STDIN_FILENO];
                theirs[fd] = ends[fd != STDIN_FILENO];
                fd_set_nonblocking(process->pipes[fd], true);
        }
        return 0;
}

static int launch(Process *process, const Caller *caller, Error *error) {
        const json_t *command = caller->server.command;
        scoped_free const char **argv = xcalloc(json_array_size(command) + 1, sizeof(char *));
        for (size_t i = 0; i < json_array_size(command); i++)
                argv[i] = json_string_value(json_array_get(command, i));
        json_auto_t *environment = environment_for(caller, argv[0]);
        scoped_free char *path = program_find(argv[0], json_get_string(environment, "PATH"));

        int theirs[3] = { -1, -1, -1 }, r = path ? pipes_open(process, theirs) : -ENOENT;
        if (r == 0)
                r = program_start(path, argv, environment, theirs, &process->pid);
        for (size_t i = 0; i < N_ELEMENTS(theirs); i++)
                fd_close(&theirs[i]);
        return r < 0 ? error_set(error, EIO, NULL, "cannot start %s: %s", argv[0], strerror(-r)) : 0;
}

void process_free(Process *process) {
        if (!process)
                return;
        for (size_t i = 0; i < N_ELEMENTS(process->pipes); i++)
                fd_close(&process->pipes[i]);
        fd_close(&process->pid_fd);
        fd_close(&process->wake_fd);
        evbuffer_free(process->line);
        evbuffer_free(process->unsent);
        json_decref(process->mask);
        free(process);
}
DEFINE_SCOPED(Process, process_free);

int process_start(const Caller *caller, atomic_uint *hints, Process **out, Error *error) {
        scoped(process_free) Process *process = xnew(Process);
        *process = (Process){ .pid_fd = -1,
                              .wake_fd = -1,
                              .pipes = { -1, -1, -1 },
                              .group = caller->group,
                              .hints = hints,
                              .mask = json_incref(caller->server.mask),
                              .line = must(evbuffer_new()),
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .has_ended = PTHREAD_COND_INITIALIZER,
                              .unsent = must(evbuffer_new()) };
        int r = launch(process, caller, error);
        if (r < 0)
                return r;

        if ((process->pid_fd = pidfd_open(process->pid, 0)) < 0 ||
            (process->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
                r = error_system(error, errno, "cannot watch the server");
        if (r < 0 || (r = thread_start(process_main, process, error)) < 0) {
                reap(process);
                return r;
        }
        *out = ptr_move(&process);
        return 0;
}

void process_stop(Process *process) {
        pthread_mutex_lock(&process->lock);
        process->stopping = true;
        eventfd_write(process->wake_fd, 1);
        while (!process->ended)
                pthread_cond_wait(&process->has_ended, &process->lock);
        pthread_mutex_unlock(&process->lock);
}

bool process_has_ended(Process *process) {
        pthread_mutex_lock(&process->lock);
        bool ended = process->ended;
        pthread_mutex_unlock(&process->lock);
        return ended;
}

void mailbox_open(Process *process, Mailbox *mailbox, Caller *caller, json_int_t id) {
        *mailbox = (Mailbox){ .caller = caller, .id = id, .messages = json_array() };
        pthread_mutex_lock(&process->lock);
        LIST_INSERT_HEAD(&process->mailboxes, mailbox, link);
        pthread_mutex_unlock(&process->lock);
}

void mailbox_close(Process *process, Mailbox *mailbox) {
        pthread_mutex_lock(&process->lock);
        LIST_REMOVE(mailbox, link);
        pthread_mutex_unlock(&process->lock);
        json_decref(mailbox->messages);
}

int mailbox_take(Process *process, Mailbox *mailbox, json_t **message, Error *error) {
        pthread_mutex_lock(&process->lock);
        *message = json_incref(json_array_get(mailbox->messages, 0));
        json_array_remove(mailbox->messages, 0);
        int r = *message ? 1 : process->ended ? error_copy(error, &process->failure) : 0;
        pthread_mutex_unlock(&process->lock);
        return r;
}
