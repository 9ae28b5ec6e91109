#include "daemon/core/session.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/core/agent/agent.h"
#include "daemon/core/agent/launch.h"
#include "daemon/core/grant.h"
#include "daemon/core/image/mirrors.h"
#include "daemon/core/lifecycle.h"
#include "daemon/core/network.h"
#include "daemon/core/request.h"
#include "daemon/core/secret.h"
#include "daemon/core/setup/copy.h"
#include "proto/limits.h"
#include "proto/log.h"
#include "proto/units.h"

#define COMMAND_KEPT_BYTES LIMIT_COMMAND_KEPT_BYTES

uint64_t session_id_parse(const char *text) {
        size_t digits = text ? strspn(text, "0123456789") : 0;
        return digits > 0 && digits <= 15 && text[digits] == '\0' && text[0] != '0' ? strtoull(text, NULL, 10) : 0;
}

json_t *json_session_id(uint64_t id) {
        return id ? json_sprintf("%" PRIu64, id) : json_null();
}

static json_t *row_publish(const json_t *row) {
        json_t *session = json_copy((json_t *)row);
        json_object_del(session, "sandbox");
        json_object_set_new(session, "id", json_session_id(json_get_uint(row, "id")));
        json_object_set_new(session, "started", json_time(json_get_uint(row, "started")));
        json_object_set_new(session, "ended", json_time(json_get_uint(row, "ended")));
        return session;
}

static Session *session_new(Sandbox *sandbox, json_t *row) {
        Session *session = xnew(Session);
        *session = (Session){ .sandbox = sandbox, .id = json_get_uint(row, "id"), .row = json_incref(row) };
        TAILQ_INSERT_TAIL(&sandbox->sessions, session, link);
        return session;
}

int sessions_load(Sandbox *sandbox, Error *error) {
        json_auto_t *rows = NULL;
        int r = store_session_list(sandbox->daemon->store, sandbox->id, &rows, error);
        for (size_t i = 0; i < json_array_size(rows); i++) {
                json_t *row = json_array_get(rows, i);
                sandbox->last_session = json_get_uint(row, "id");
                if (streq(json_get_string(row, "state"), "running"))
                        session_new(sandbox, row);
        }
        return r;
}

size_t sessions_running(const Sandbox *sandbox) {
        size_t count = 0;
        const Session *session;
        TAILQ_FOREACH(session, &sandbox->sessions, link)
                count++;
        return count;
}

Session *session_find(const Sandbox *sandbox, uint64_t id) {
        Session *session;
        TAILQ_FOREACH(session, &sandbox->sessions, link)
                if (session->id == id)
                        return session;
        return NULL;
}

void session_end(Session *session, int status) {
        Sandbox *sandbox = session->sandbox;
        json_auto_t *row = session->row;
        uint64_t id = session->id;
        TAILQ_REMOVE(&sandbox->sessions, session, link);
        free(session);

        json_object_update_new(row, json_pack("{ss so sI}", "state", status == SESSION_LOST ? "lost" : "exited",
                                              "status", status == SESSION_LOST ? json_null() : json_integer(status),
                                              "ended", (json_int_t)now_realtime_ms()));
        Error error;
        if (store_session_put(sandbox->daemon->store, json_incref(row), LIMIT_SESSIONS_KEPT, &error) < 0)
                log_error("%s", error.message);

        requests_withdraw(sandbox, id);
        grants_end_session(sandbox, id);
        network_review_passing(sandbox);
        events_emit(sandbox->daemon, sandbox->owner, sandbox->name, "session.ended",
                    json_pack("{so}", "session", row_publish(row)));
        condition_wake(&sandbox->changed);
        sandbox_review_idleness(sandbox);
}

int session_list(Sandbox *sandbox, json_t **sessions, Error *error) {
        json_auto_t *rows = NULL;
        int r = store_session_list(sandbox->daemon->store, sandbox->id, &rows, error);
        if (r < 0)
                return r;

        *sessions = json_array();
        for (size_t i = 0; i < json_array_size(rows); i++) {
                json_t *row = json_array_get(rows, i);
                /* Its end could not be stored. */
                if (streq(json_get_string(row, "state"), "running") && !session_find(sandbox, json_get_uint(row, "id")))
                        json_object_set_new(row, "state", json_string("lost"));
                json_array_append_new(*sessions, row_publish(row));
        }
        return 0;
}

int session_get(Sandbox *sandbox, const char *id, json_t **session, Error *error) {
        const Session *running = session_find(sandbox, session_id_parse(id));
        if (running) {
                *session = row_publish(running->row);
                return 0;
        }

        json_auto_t *sessions = NULL;
        int r = session_list(sandbox, &sessions, error);
        if (r < 0)
                return r;
        for (size_t i = 0; i < json_array_size(sessions); i++)
                if (streq(json_get_string(json_array_get(sessions, i), "id"), id)) {
                        *session = json_incref(json_array_get(sessions, i));
                        return 0;
                }
        return error_set(error, ENOENT, "`sbxctl show` lists its sessions.", "'%s' has no session '%s'", sandbox->name,
                         id);
}

static json_t *command_shorten(const json_t *command) {
        json_t *kept = json_array();
        size_t room = COMMAND_KEPT_BYTES;
        for (size_t i = 0; i < json_array_size(command); i++) {
                const char *word = json_string_value(json_array_get(command, i));
                size_t length = strlen(word);
                if (length >= room) {
                        while (room > 0 && (word[room] & 0xc0) == 0x80)
                                room--;
                        json_array_append_new(kept, json_pack("s%+", word, room, "..."));
                        break;
                }
                json_array_append_new(kept, json_string(word));
                room -= length + 1;
        }
        return kept;
}

static json_t *guest_env(const Sandbox *sandbox, const SessionSpec *spec, const Launch *launch) {
        json_t *env = mirrors_env(sandbox->daemon->config);
        json_object_update_new(env, agents_env(sandbox));
        json_object_update(env, sandbox->env);
        secrets_export(sandbox, env);
        json_object_update(env, spec->env);
        json_object_update(env, launch->env);
        json_object_update_new(env, agents_pinned_env(sandbox->daemon->config, sandbox->setup));
        return env;
}

static json_t *guest_params(const Sandbox *sandbox, const SessionSpec *spec, const Launch *launch) {
        const char *cwd = spec->cwd ? spec->cwd : workspace_path(sandbox);
        return json_pack(
                "{so sO* so ss* sb sI sI sb ss* so* sb}", "id", json_session_id(sandbox->last_session + 1), "command",
                spec->agent ? launch->wrapped : spec->command, "env", guest_env(sandbox, spec, launch), "cwd", cwd,
                "tty", spec->tty, "rows", (json_int_t)(spec->rows ? spec->rows : 24), "cols",
                (json_int_t)(spec->cols ? spec->cols : 80), "root", spec->root, "join", spec->join, "timeout_ms",
                spec->timeout_ms ? json_integer((json_int_t)spec->timeout_ms) : NULL, "detached", spec->detach);
}

static int session_check(const Sandbox *sandbox, const SessionSpec *spec, const json_t *params, Error *error) {
        if (spec->join && !session_find(sandbox, session_id_parse(spec->join)))
                return error_set(error, ENOENT, "`sbxctl show` lists its sessions.", "'%s' has no running session '%s'",
                                 sandbox->name, spec->join);
        if (sessions_running(sandbox) >= LIMIT_SESSIONS)
                return error_set(error, EDQUOT, "End one with `sbxctl kill`.", "'%s' already runs %d sessions",
                                 sandbox->name, LIMIT_SESSIONS);
        if (json_object_size(json_object_get(params, "env")) > LIMIT_ENV_VARIABLES)
                return error_set(error, EDQUOT, NULL, "a session can have at most %d variables", LIMIT_ENV_VARIABLES);
        if (json_dumpb(params, NULL, 0, JSON_COMPACT) > LIMIT_COMMAND_BYTES)
                return error_set(error, EDQUOT, "Put it in a script, or send it to standard input.",
                                 "the command and its environment are over %s", size_format(LIMIT_COMMAND_BYTES).text);
        return 0;
}

/* The row comes before the guest is told, since the session may end before the guest's answer arrives. */
static int session_record(Sandbox *sandbox, const SessionSpec *spec, const Launch *launch, uint64_t id, json_t **out,
                          Error *error) {
        json_auto_t *row =
                json_pack("{ss sI so sb sb sb ss sn sI sn ss?}", "sandbox", sandbox->id, "id", (json_int_t)id,
                          "command", command_shorten(spec->agent ? launch->command : spec->command), "tty", spec->tty,
                          "root", spec->root, "detached", spec->detach, "state", "running", "status", "started",
                          (json_int_t)now_realtime_ms(), "ended", "agent", spec->agent);
        int r = store_session_put(sandbox->daemon->store, json_incref(row), LIMIT_SESSIONS_KEPT, error);
        if (r < 0)
                return r;

        sandbox->last_session = id;
        session_new(sandbox, row);
        sandbox_review_idleness(sandbox);
        *out = ptr_move(&row);
        return 0;
}

int session_start(Sandbox *sandbox, const Caller *caller, const SessionSpec *spec, json_t **out, Error *error) {
        /* First, so that nothing is built for an agent that could not work. */
        scoped_launch launch = { 0 };
        int r = spec->agent ? launch_prepare(sandbox, caller, spec->agent, spec->command, &launch, error) : 0;
        if (r == 0 && !spec->cwd)
                r = copies_check_workspace(sandbox, error);
        if (r == 0)
                r = sandbox_start(sandbox, caller, error);
        if (r < 0)
                return r;
        if (task_is_cancelled())
                return error_set(error, ECANCELED, NULL, "the call was cancelled");

        scoped(machine_unref) Machine *machine = machine_ref(sandbox->machine);
        r = link_await(machine, error);
        if (r < 0)
                return r;

        uint64_t id = sandbox->last_session + 1;
        json_auto_t *params = guest_params(sandbox, spec, &launch), *row = NULL;
        r = session_check(sandbox, spec, params, error);
        if (r == 0)
                r = session_record(sandbox, spec, &launch, id, &row, error);
        if (r < 0)
                return r;

        r = guest_call(machine, "session.start", json_incref(params), GUEST_TIMEOUT_MS, NULL, error);
        if (r < 0) {
                /* After a broken link or a pause nobody knows yet whether it began. The repair finds out. */
                Session *session = session_find(sandbox, id);
                if (session && !machine->paused && (r != -ENOTCONN || machine->connected))
                        session_end(session, SESSION_LOST);
                return error_prefix(error, "cannot start the command");
        }

        *out = row_publish(row);
        json_object_set_new(*out, "accelerator", json_string(machine_accelerator(machine)));
        return 0;
}

int session_wait(Sandbox *sandbox, const char *id, json_t **out, Error *error) {
        Session *session = session_find(sandbox, session_id_parse(id));
        if (!session)
                return session_get(sandbox, id, out, error);

        /* The row is updated in place, and outlasts a sandbox that is removed as the session ends. */
        json_auto_t *row = json_incref(session->row);
        while (session_find(sandbox, session_id_parse(id))) {
                if (task_is_cancelled())
                        return error_set(error, ECANCELED, NULL, "the call was cancelled");
                task_wait(&sandbox->changed, 0);
        }
        *out = row_publish(row);
        return 0;
}

int session_kill(Sandbox *sandbox, const char *id, uint64_t signal, Error *error) {
        json_auto_t *known = NULL;
        int r = session_get(sandbox, id, &known, error);
        if (r < 0 || !session_find(sandbox, session_id_parse(id)) || !sandbox->machine)
                return r;

        scoped(machine_unref) Machine *machine = machine_ref(sandbox->machine);
        r = link_await(machine, error);
        if (r == 0)
                r = guest_call(
                        machine, "session.kill",
                        json_pack("{ss so*}", "id", id, "signal", signal ? json_integer((json_int_t)signal) : NULL),
                        GUEST_TIMEOUT_MS, NULL, error);
        return session_find(sandbox, session_id_parse(id)) ? r : 0;
}

static const json_t *report_find(const json_t *reports, uint64_t id) {
        for (size_t i = 0; i < json_array_size(reports); i++)
                if (session_id_parse(json_get_string(json_array_get(reports, i), "id")) == id)
                        return json_array_get(reports, i);
        return NULL;
}

int sessions_reconcile(Machine *machine, Error *error) {
        json_auto_t *untrusted = NULL;
        int r = guest_call(machine, "session.list", NULL, GUEST_TIMEOUT_MS, &untrusted, error);
        if (r < 0)
                return r;

        Session *session, *next;
        TAILQ_FOREACH_SAFE(session, &machine->sandbox->sessions, link, next) {
                const json_t *report = report_find(json_object_get(untrusted, "sessions"), session->id);
                if (!report)
                        session_end(session, SESSION_LOST);
                else if (json_is_integer(json_object_get(report, "status")))
                        session_end(session, (int)MIN(json_get_uint(report, "status"), 255));
        }
        return 0;
}

void session_hand_over(Machine *machine, const char *id, const char *mode, uint64_t rows, uint64_t cols, int fd) {
        json_t *params = json_pack("{ss ss}", "session", id, "mode", mode);
        if (rows && cols)
                json_object_update_new(params,
                                       json_pack("{sI sI}", "rows", (json_int_t)rows, "cols", (json_int_t)cols));
        /* From here on the gate tells the client of any failure. */
        rpc_call(machine->gate, "session.attach", params, fd, GUEST_TIMEOUT_MS, NULL, NULL);
}
