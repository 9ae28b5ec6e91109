/* The only place that knows how sbxd is reached. */
#include "client/link.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/print.h"
#include "client/remote/remote.h"
#include "proto/io.h"
#include "proto/limits.h"

/* A listing of every sandbox may be longer than any message that sbxd accepts. */
#define ANSWER_BYTES_MAX ((uint64_t)LIMIT_ANSWER_BYTES)
#define RECOVER_MS (LIMIT_RECONNECT_SECONDS * 1000)
#define RECOVER_STEP_MS 250

Link *link_new(const char *socket) {
        Link *link = xnew(Link);
        *link = (Link){ .socket = socket, .fd = -1, .input = must(evbuffer_new()) };
        return link;
}

Link *link_adopt(int fd, const char *name) {
        Link *link = link_new(name);
        link->fd = fd;
        return link;
}

void link_free(Link *link) {
        if (!link)
                return;
        fd_close(&link->fd);
        evbuffer_free(link->input);
        free(link);
}

static int connect_through_ssh(Link *link, Error *error) {
        int fd = remote_connect(error);
        if (fd < 0)
                return fd;
        link->fd = fd;
        link->ssh_since = now_monotonic_ms();
        return 0;
}

int link_connect(Link *link, Error *error) {
        if (link->fd >= 0)
                return 0;
        if (remote_host())
                return connect_through_ssh(link, error);

        int fd = unix_connect(link->socket, error);
        if (fd == -EACCES || fd == -EPERM)
                return error_set(error, EACCES,
                                 "Ask an administrator to add you to the group sbx. `sbxctl doctor` says more.",
                                 "you may not use the socket of sbxd, %s", link->socket);
#ifdef __APPLE__
        if (fd == -ENOENT || fd == -ECONNREFUSED)
                return error_set(error, EOPNOTSUPP, "Name a server with --host or SBX_HOST.",
                                 "sbxd needs Linux, and nothing answers at %s", link->socket);
#endif
        if (fd == -ENOENT || fd == -ECONNREFUSED)
                return error_set(error, ENOTCONN, "Start sbxd, or name its socket with --socket or SBX_SOCKET.",
                                 "cannot reach sbxd at %s: %s", link->socket, strerror(-fd));
        if (fd < 0)
                return fd;
        link->fd = fd;
        return 0;
}

void link_close(Link *link) {
        fd_close(&link->fd);
        evbuffer_drain(link->input, evbuffer_get_length(link->input));
}

bool link_recover(Link *link, const Error *error) {
        if (error->code != ECONNRESET)
                return false;
        for (uint64_t end = now_monotonic_ms() + RECOVER_MS; now_monotonic_ms() < end;) {
                poll(NULL, 0, RECOVER_STEP_MS);
                if (link_connect(link, NULL) == 0)
                        return true;
        }
        return false;
}

bool link_was_dropped(const Link *link, Error *error) {
        return link->ssh_since && remote_dropped(link->ssh_since, error);
}

static int link_lost(Link *link, Error *error) {
        link_close(link);
        if (error && link_was_dropped(link, error))
                return -ECONNRESET;
        return error_set(error, ECONNRESET, "Check that sbxd is running, then try again.",
                         "sbxd closed the connection");
}

int link_send(Link *link, const char *method, json_t *params, Error *error) {
        json_auto_t *message = must(json_pack("{ss sI ss so*}", "jsonrpc", "2.0", "id", ++link->last_id, "method",
                                              method, "params", params));
        scoped_free char *text = must(json_dumps(message, JSON_COMPACT));
        size_t size = strlen(text);
        if (size > LIMIT_MESSAGE_BYTES)
                return error_set(error, EMSGSIZE, NULL, "the request is longer than %d bytes", LIMIT_MESSAGE_BYTES);
        text[size++] = '\n';

        int r = link_connect(link, error);
        for (size_t done = 0; r == 0 && done < size;) {
                ssize_t n = send(link->fd, text + done, size - done, MSG_NOSIGNAL);
                if (n >= 0)
                        done += (size_t)n;
                else if (errno != EINTR)
                        break; /* Reading tells the rest: sbxd may have said why it closed. */
        }
        return r;
}

int link_receive(Link *link, Error *error) {
        char buffer[LIMIT_FRAME_BYTES];
        ssize_t n = read(link->fd, buffer, sizeof(buffer));
        if (n < 0 && (errno == EINTR || errno == EAGAIN))
                return 0;
        if (n <= 0)
                return link_lost(link, error);
        evbuffer_add(link->input, buffer, (size_t)n);
        return 0;
}

int link_next(Link *link, json_t **message, Error *error) {
        size_t size;
        scoped_free char *line = evbuffer_readln(link->input, &size, EVBUFFER_EOL_LF);
        if (!line && evbuffer_get_length(link->input) > ANSWER_BYTES_MAX)
                return error_set(error, EMSGSIZE, NULL, "the answer of sbxd is too long");
        if (!line)
                return 0;
        if (rpc_parse(line, size, message, NULL) < 0)
                return error_set(error, EBADMSG, "Check that this is the socket of sbxd.", "%s does not speak JSON-RPC",
                                 link->socket);
        return 1;
}

static int link_await(const Link *link, Error *error) {
        for (uint64_t now; link->deadline && (now = now_monotonic_ms()) < link->deadline;)
                if (poll(&(struct pollfd){ link->fd, POLLIN }, 1, (int)(link->deadline - now)) > 0)
                        return 0;
        return link->deadline ? error_set(error, ETIMEDOUT, NULL, "no answer came in time") : 0;
}

/* Waits for one message, and deals with it if it is a notification. */
static int link_read(Link *link, json_t **message, Error *error) {
        int r;
        while ((r = link_next(link, message, error)) == 0)
                if ((r = link_await(link, error)) < 0 || (r = link_receive(link, error)) < 0)
                        break;
        if (r < 0)
                return r;

        const char *method = json_get_string(*message, "method");
        if (streq(method, "progress"))
                say("%s", text_of(json_object_get(*message, "params"), "message"));
        link->event_seen |= streq(method, "event");
        return 0;
}

int link_call(Link *link, const char *method, json_t *params, json_t **result, Error *error) {
        int r = link_send(link, method, params, error);
        while (r == 0) {
                json_auto_t *message = NULL;
                r = link_read(link, &message, error);
                json_t *id = json_object_get(message, "id"), *answer = json_object_get(message, "result");
                /* An error without an id refuses the whole connection. */
                if (r < 0 || !(json_is_null(id) || json_integer_value(id) == link->last_id))
                        continue;
                if (!answer)
                        return rpc_error_from_json(json_object_get(message, "error"), error);
                if (result)
                        *result = json_incref(answer);
                break;
        }
        return r;
}

int link_call_slow(Link *link, const char *method, json_t *params, json_t **result, Error *error) {
        json_object_set_new(params, "progress", json_true());
        return link_call(link, method, params, result, error);
}

int link_wait_event(Link *link, Error *error) {
        while (!link->event_seen) {
                json_auto_t *message = NULL;
                int r = link_read(link, &message, error);
                if (r < 0)
                        return r;
        }
        link->event_seen = false;
        return 0;
}
