#include "client/remote/remote.h"

#include <string.h>
#include <unistd.h>

#include "client/print.h"
#include "client/remote/rendezvous.h"
#include "client/remote/ssh.h"
#include "proto/io.h"

static struct {
        const char *host, *socket;
        char *address;
        char *home; /* once the server has answered */
        bool tried;
} chosen;

int remote_choose(const char *host, const char *socket, Error *error) {
        int r = ssh_check_host(host, error);
        if (r < 0)
                return r;
        chosen.host = host;
        chosen.socket = socket;
        chosen.address = socket ? xasprintf("%s:%s", host, socket) : xstrdup(host);
        return 0;
}

const char *remote_host(void) {
        return chosen.host;
}

const char *remote_socket(void) {
        return chosen.socket;
}

const char *remote_address(void) {
        return chosen.address;
}

static int refuse_dropped(Error *error, const char *why) {
        return error_set(error, ECONNRESET, "Your sandboxes and their sessions go on. Try again.",
                         "the SSH link to %s dropped%s%s", chosen.host, *why ? ": " : "", why);
}

/* Takes over `fd` and `params`. */
static int call_on(int fd, const char *method, json_t *params, json_t **result, Error *error) {
        if (fd < 0) {
                json_decref(params);
                return fd;
        }
        scoped(link_free) Link *control = link_adopt(fd, "the carrier");
        int r = link_call(control, method, params, result, error);
        return r == -ECONNRESET ? refuse_dropped(error, "") : r;
}

static int carrier_call(const char *method, json_t *params, json_t **result, Error *error) {
        return call_on(rendezvous_reach_carrier(error), method, params, result, error);
}

static bool is_up(void) {
        json_auto_t *state = NULL;
        return carrier_call("link.state", NULL, &state, NULL) == 0 && json_get_bool(state, "up");
}

/* The carrier has no terminal, so whatever ssh may ask is asked here. *master is that login's socket. */
static int log_in_at_terminal(char **master, Error *error) {
        if (is_up())
                return 0;
        scoped_fd terminal = ssh_open_terminal();
        if (terminal < 0)
                return 0;

        scoped_free char *suffix = xasprintf(".%ld", (long)getpid());
        int r = rendezvous_path(suffix, master, error);
        if (r == 0 && (r = ssh_log_in(chosen.host, *master, terminal, error)) == 0)
                free(ptr_move(master));
        return MIN(r, 0);
}

static int await_link(json_t **status, Error *error) {
        /* The commands of a pipeline must not ask for a password at the same time. */
        scoped_fd turn = is_up() ? -1 : rendezvous_lock(".login", NULL);
        scoped_free char *master = NULL;
        int r = log_in_at_terminal(&master, error);
        if (r < 0)
                return r;

        const char *agent = getenv("SSH_AUTH_SOCK");
        agent = agent && text_is_utf8(agent) ? agent : NULL;
        return carrier_call("link.await", json_pack("{ss* ss*}", "master", master, "agent", agent), status, error);
}

static int need_link(Error *error) {
        json_auto_t *status = NULL;
        int r = chosen.tried ? carrier_call("link.check", NULL, &status, error) : await_link(&status, error);
        chosen.tried = true;
        if (r == 0 && !chosen.home)
                chosen.home = xstrdup(text_of(status, "home"));
        return r;
}

int remote_connect(Error *error) {
        scoped_free char *path = NULL;
        int r = need_link(error);
        if (r < 0 || (r = rendezvous_path(RENDEZVOUS_DATA, &path, error)) < 0)
                return r;
        int fd = unix_connect(path, NULL);
        return fd < 0 ? refuse_dropped(error, "") : fd;
}

static int connect_if_running(Error *error) {
        scoped_free char *path = NULL;
        int r = rendezvous_path(RENDEZVOUS_CONTROL, &path, error);
        return r < 0 ? r : unix_connect(path, error);
}

bool remote_dropped(uint64_t connected_at, Error *error) {
        json_auto_t *state = NULL;
        if (call_on(connect_if_running(NULL), "link.state", NULL, &state, NULL) == 0 &&
            json_get_uint(state, "dropped_at") < connected_at)
                return false;
        refuse_dropped(error, text_of(state, "why"));
        return true;
}

int remote_home(const char **home, Error *error) {
        int r = chosen.home ? 0 : need_link(error);
        if (r == 0)
                *home = chosen.home;
        return r;
}

int remote_call(const char *method, json_t *params, json_t **result, Error *error) {
        json_auto_t *owned = params;
        int r = need_link(error);
        return r < 0 ? r : carrier_call(method, json_incref(owned), result, error);
}

int remote_close(Error *error) {
        int fd = connect_if_running(error);
        if (fd == -ENOENT || fd == -ECONNREFUSED)
                return 0;
        /* It answers by ending, so its ports are free by now. */
        int r = call_on(fd, "link.close", NULL, NULL, error);
        return r < 0 && r != -ECONNRESET ? r : 1;
}
