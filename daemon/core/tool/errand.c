#include "daemon/core/tool/errand.h"

#include <string.h>

#include "daemon/core/audit.h"
#include "daemon/core/tool/cover.h"
#include "daemon/core/tool/definition.h"
#include "daemon/core/tool/login.h"

static const BrokerOrder orders[] = {
        [ERRAND_LIST] = { "mcp.tools", .seconds = 2 * LIMIT_SERVER_START_SECONDS },
        [ERRAND_CALL] = { "mcp.call", .seconds = 2 * LIMIT_SERVER_START_SECONDS + LIMIT_SERVER_CALL_SECONDS },
        [ERRAND_WATCH] = { "mcp.watch" },
};

static void errand_unref(Errand *errand) {
        if (--errand->references > 0)
                return;
        json_decref(errand->server);
        json_decref(errand->params);
        json_decref(errand->result);
        free(errand);
}

/* The server may echo a value with or without its scheme. */
static void mask_add(json_t *launch, const char *value) {
        json_t *mask = json_object_get(launch, "mask");
        const char *space = strchr(value, ' ');
        json_array_append_new(mask, json_string(value));
        if (space && space[1] && !strchr(space + 1, ' '))
                json_array_append_new(mask, json_string(space + 1));
}

static int secret_fetch(Errand *errand, const char *name, char **value, Error *error) {
        int r = tool_server_check_connected(errand->daemon, errand->server, error);
        return r < 0 ? r
                     : secret_value_for_owner(errand->daemon, &errand->owner,
                                              tool_server_secret(errand->daemon, errand->server, name), value, error);
}

static int local_prepare(Errand *errand, const json_t *content, json_t *launch, Error *error) {
        json_t *given = json_object_get(content, "env"), *masked = json_object_get(content, "masked");
        json_t *command = tool_server_member(errand->server, "command"), *env = json_object(), *value;
        json_object_update_new(launch, json_pack("{sO so}", "command", command, "env", env));
        const char *name;
        json_object_foreach(given, name, value) {
                json_object_set(env, name, value);
                if (tool_variable_is_secret(name))
                        mask_add(launch, json_string_value(value));
        }
        for (size_t i = 0; i < json_array_size(masked); i++)
                mask_add(launch, json_get_string(given, json_string_value(json_array_get(masked, i))));

        const json_t *secrets = tool_server_member(errand->server, "secrets");
        for (size_t i = 0; i < json_array_size(secrets); i++) {
                scoped_free char *secret = NULL;
                name = json_string_value(json_array_get(secrets, i));
                int r = secret_fetch(errand, name, &secret, error);
                if (r < 0)
                        return r;
                json_object_set_new(env, name, json_string(secret));
                mask_add(launch, secret);
        }

        /* A symlink may have changed since the server was added. */
        return tool_cover_check_command(errand->daemon, &errand->owner, command, given, NULL, error);
}

static void header_set(json_t *launch, const char *name, const char *value) {
        json_t *headers = json_object_get(launch, "headers"), *other;
        const char *key;
        void *next;
        json_object_foreach_safe(headers, next, key, other)
                if (strcasecmp(key, name) == 0)
                        json_object_del(headers, key);
        bool bare = strcasecmp(name, "Authorization") == 0 && !strchr(value, ' ');
        json_object_set_new(headers, name, json_sprintf("%s%s", bare ? "Bearer " : "", value));
        mask_add(launch, value);
}

static int remote_prepare(Errand *errand, json_t *given, json_t *launch, Error *error) {
        json_object_update_new(launch,
                               json_pack("{sO s{}}", "url", tool_server_member(errand->server, "url"), "headers"));
        const char *name;
        json_t *value;
        json_object_foreach(given, name, value) {
                json_object_set(json_object_get(launch, "headers"), name, value);
                mask_add(launch, json_string_value(value));
        }

        const json_t *header = tool_server_member(errand->server, "header");
        scoped_free char *secret = NULL;
        int r = json_is_object(header) ? secret_fetch(errand, json_get_string(header, "secret"), &secret, error) : 0;
        if (secret)
                header_set(launch, json_get_string(header, "name"), secret);
        return r;
}

/* Makes the `server` of the broker's methods. */
static int launch_prepare(Errand *errand, json_t *launch, Error *error) {
        json_auto_t *content = NULL;
        int r = tool_server_check_connected(errand->daemon, errand->server, error);
        if (r == 0)
                r = tool_server_unseal(errand->daemon, errand->server, "sealed", &content, error);
        if (r < 0)
                return r;
        return tool_server_member(errand->server, "url")
                       ? remote_prepare(errand, json_object_get(content, "headers"), launch, error)
                       : local_prepare(errand, content, launch, error);
}

/* Waiting for credentials takes time, and those of a server that replaced this one must not go to the old URL. */
static int order_send(Errand *errand, json_t *launch, Error *error) {
        json_auto_t *current = NULL;
        int r = tool_server_get(errand->daemon, errand->owner.uid, tool_server_name(errand->server), &current, error);
        if (r < 0 || !streq(json_get_string(current, "revision"), json_get_string(errand->server, "revision")))
                return error_set(error, ECANCELED, "Try again.", "the server was changed meanwhile");

        json_t *params = json_copy(errand->params);
        json_object_set(params, "server", launch);
        return broker_order(errand->daemon, &errand->owner, &errand->order, params, &errand->result, error);
}

/* A call that got status 401 has had no effect, so it may be made again. */
static int order_send_logged_in(Errand *errand, json_t *launch, Error *error) {
        scoped_free char *token = NULL;
        for (int attempt = 0; attempt < 2; attempt++) {
                scoped_free char *rejected = ptr_move(&token);
                int r = tool_login_token(errand->daemon, &errand->owner, tool_server_name(errand->server), rejected,
                                         &token, error);
                if (r < 0)
                        return r;
                header_set(launch, "Authorization", token);
                r = order_send(errand, launch, error);
                if (r != -EACCES)
                        return r;
        }
        return tool_server_refuse_signed_out(errand->server, error);
}

static int errand_perform(Errand *errand, Error *error) {
        json_auto_t *launch = json_pack("{s[]}", "mask");
        int r = launch_prepare(errand, launch, error);
        if (r == -EINVAL) /* which would pass for the server's answer */
                return error_set(error, EIO, error->hint, "%s", error->message);
        if (r < 0)
                return r;
        if (json_is_true(tool_server_member(errand->server, "oauth")))
                return order_send_logged_in(errand, launch, error);

        r = order_send(errand, launch, error);
        if (r == -EACCES && json_object_size(json_object_get(launch, "headers")) > 0)
                return error_set(error, ENOKEY, "The user can give it a valid token on the host.",
                                 "the account for '%s' is not connected: the server turned its credentials down",
                                 tool_server_name(errand->server));
        return r == -EACCES ? tool_server_refuse_signed_out(errand->server, error) : r;
}

static void errand_run(void *argument) {
        Errand *errand = argument;
        errand_perform(errand, &errand->error);
        errand->done = true;
        if (errand->finished)
                condition_wake(errand->finished);
        errand_unref(errand);
}

Errand *errand_start(Daemon *daemon, const Owner *owner, json_t *server, const char *instance, ErrandKind kind,
                     json_t *params, Condition *finished) {
        Errand *errand = xnew(Errand);
        *errand = (Errand){ .references = 2,
                            .daemon = daemon,
                            .owner = *owner,
                            .server = json_incref(server),
                            .params = params ? params : json_object(),
                            .order = orders[kind],
                            .finished = finished };
        errand->order.route = tool_server_member(server, "url") ? ROUTE_TLS : ROUTE_PLAIN;
        json_object_set_new(errand->params, "instance", json_string(instance));
        task_start(errand_run, errand);
        return errand;
}

Errand *errand_start_for(Machine *machine, json_t *server, ErrandKind kind, json_t *params) {
        Sandbox *sandbox = machine->sandbox;
        scoped_free char *instance = tool_server_instance(sandbox, tool_server_name(server));
        return errand_start(sandbox->daemon, &machine->owner, server, instance, kind, params, &sandbox->changed);
}

void errand_release(Errand *errand) {
        errand->finished = NULL;
        broker_order_abandon(&errand->order);
        errand_unref(errand);
}

static const char *failure_words(int code) {
        switch (code) {
        case ETIMEDOUT:
                return "did not answer in time";
        case EMSGSIZE:
                return "gave an answer that is too large";
        case EOPNOTSUPP:
                return "needs something that the gateway does not carry";
        default:
                return "failed";
        }
}

int errand_report(Sandbox *sandbox, const char *target, uint64_t session, const Error *failure, Error *error) {
        audit_count(sandbox, &(AuditEntry){ "tool", "fail", target, "deny", "sbxd", failure->message, session });
        if (failure->code == ENOKEY)
                return error_copy(error, failure);
        return error_set(error, EIO, "The user can see why with `sbxctl log --denied`.", "the MCP server '%.*s' %s",
                         (int)strcspn(target, "/"), target, failure_words(failure->code));
}
