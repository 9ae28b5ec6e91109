#include "daemon/core/tool/server.h"

#include "daemon/core/network.h"
#include "daemon/store/tools.h"

static json_t *changes;  /* a count for each uid */
static json_t *withheld; /* a set, see withheld_key() */

int tool_server_get(Daemon *daemon, uid_t owner, const char *name, json_t **server, Error *error) {
        int r = store_tool_server_get(daemon->store, owner, name, server, error);
        if (r == 0 && !*server)
                return error_set(error, ENOENT, "`sbxctl mcp ls` lists them.", "you have no MCP server named '%s'",
                                 name);
        return r;
}

int tool_server_get_enabled(const Sandbox *sandbox, const char *name, json_t **server, Error *error) {
        json_auto_t *rows = NULL;
        int r = store_tool_use_list(sandbox->daemon->store, sandbox->id, name, &rows, error);
        if (r < 0)
                return r;
        if (json_array_size(rows) == 0)
                return error_set(error, ENOENT, NULL, "no MCP server named '%s' is enabled for '%s'", name,
                                 sandbox->name);
        *server = json_incref(json_array_get(rows, 0));
        return 0;
}

const char *tool_server_name(const json_t *server) {
        return json_get_string(server, "name");
}

static uid_t owner_of(const json_t *server) {
        return (uid_t)json_get_uint(server, "owner");
}

json_t *tool_server_member(const json_t *server, const char *key) {
        return json_object_get(json_object_get(server, "definition"), key);
}

ToolDecision tool_server_judge(const json_t *server, const char *tool) {
        return tool_judge(json_object_get(server, "policy"), json_object_get(server, "sandbox_policy"), tool);
}

json_t *tool_server_summarise(Daemon *daemon, const json_t *server) {
        Error problem;
        bool connected = tool_server_check_connected(daemon, server, &problem) == 0;
        return json_pack("{ss sb ss?}", "name", tool_server_name(server), "connected", connected, "problem",
                         connected ? NULL : problem.message);
}

json_t *tool_server_describe(Daemon *daemon, const json_t *server) {
        json_auto_t *users = NULL;
        json_t *names = json_array();
        store_tool_user_list(daemon->store, owner_of(server), tool_server_name(server), &users, &(Error){ 0 });
        for (size_t i = 0; i < json_array_size(users); i++)
                json_array_append(names, json_object_get(json_array_get(users, i), "name"));

        json_t *description = tool_server_summarise(daemon, server);
        json_object_set_new(description, "sandboxes", names);
        json_object_set(description, "sandbox_policy", json_object_get(server, "sandbox_policy"));
        json_object_update(description, json_object_get(server, "definition"));
        json_object_update(description, json_object_get(server, "policy"));
        return description;
}

static char *seal_label(const json_t *server, const char *column) {
        return xasprintf("mcp/%u/%s/%s", owner_of(server), tool_server_name(server), column);
}

json_t *tool_server_seal(Daemon *daemon, const json_t *server, const char *column, const json_t *content) {
        scoped_free char *label = seal_label(server, column), *sealed = seal(&daemon->seal_key, label, content);
        return json_string(sealed);
}

int tool_server_unseal(Daemon *daemon, const json_t *server, const char *column, json_t **content, Error *error) {
        scoped_free char *label = seal_label(server, column);
        if (unseal(&daemon->seal_key, label, json_get_string(server, column), content, error) < 0)
                return error_set(error, EIO, "Remove the server, and add it again.",
                                 "what is stored of the MCP server '%s' does not open with sbxd's key",
                                 tool_server_name(server));
        return 0;
}

Secret *tool_server_secret(Daemon *daemon, const json_t *server, const char *name) {
        Secret *secret;
        TAILQ_FOREACH(secret, &daemon->secrets, link)
                if (secret->owner == owner_of(server) && !secret->sandbox && streq(secret->name, name))
                        return secret;
        return NULL;
}

int tool_server_refuse_signed_out(const json_t *server, Error *error) {
        scoped_free char *hint =
                xasprintf("The user can run `sbxctl mcp login %s` on the host.", tool_server_name(server));
        return error_set(error, ENOKEY, hint, "the account for '%s' is not connected", tool_server_name(server));
}

static int secret_check(Daemon *daemon, const json_t *server, const char *name, Error *error) {
        if (!name || tool_server_secret(daemon, server, name))
                return 0;
        scoped_free char *hint = xasprintf("The user can run `sbxctl secret set %s` on the host.", name);
        return error_set(error, ENOKEY, hint, "the account for '%s' is not connected: the secret %s is not set",
                         tool_server_name(server), name);
}

static char *withheld_key(uid_t owner, const char *sandbox, const char *name) {
        return xasprintf("%u/%s/%s", owner, sandbox ? sandbox : "", name);
}

void tool_server_withhold(Daemon *daemon, uid_t owner, const Sandbox *sandbox, const char *name, bool withhold) {
        scoped_free char *key = withheld_key(owner, sandbox ? sandbox->id : NULL, name);
        if (!withheld)
                withheld = json_object();
        if (withhold)
                json_object_set_new(withheld, key, json_true());
        else
                json_object_del(withheld, key);
        tool_servers_changed(daemon, owner);
}

static bool is_withheld(const json_t *server, const char *sandbox) {
        scoped_free char *key = withheld_key(owner_of(server), sandbox, tool_server_name(server));
        return json_object_get(withheld, key);
}

int tool_server_check_connected(Daemon *daemon, const json_t *server, Error *error) {
        if (is_withheld(server, NULL) || is_withheld(server, json_get_string(server, "sandbox")))
                return error_set(error, ENOKEY, "Go on without it.", "the user has taken '%s' away",
                                 tool_server_name(server));
        if (json_is_true(tool_server_member(server, "oauth")) && !json_get_string(server, "login"))
                return tool_server_refuse_signed_out(server, error);

        const json_t *secrets = tool_server_member(server, "secrets");
        int r = secret_check(daemon, server, json_get_string(tool_server_member(server, "header"), "secret"), error);
        for (size_t i = 0; r == 0 && i < json_array_size(secrets); i++)
                r = secret_check(daemon, server, json_string_value(json_array_get(secrets, i)), error);
        return r;
}

char *tool_server_instance(const Sandbox *sandbox, const char *name) {
        return xasprintf("%s/%s", sandbox->id, name);
}

void tool_servers_changed(Daemon *daemon, uid_t owner) {
        scoped_free char *key = xasprintf("%u", owner);
        if (!changes)
                changes = json_object();
        json_object_set_new(changes, key, json_integer((json_int_t)json_get_uint(changes, key) + 1));

        Sandbox *sandbox;
        TAILQ_FOREACH(sandbox, &daemon->sandboxes, link)
                if (sandbox->owner == owner)
                        condition_wake(&sandbox->changed);
}

uint64_t tool_servers_stamp(const Sandbox *sandbox) {
        scoped_free char *key = xasprintf("%u", sandbox->owner);
        uint64_t stamp = json_get_uint(changes, key);
        const Secret *secret;
        TAILQ_FOREACH(secret, &sandbox->daemon->secrets, link)
                if (secret->owner == sandbox->owner)
                        stamp += secret->updated_ms;
        return 2 * stamp + network_is(sandbox, "offline");
}
