#include "daemon/core/tool/registry.h"

#include "daemon/core/audit.h"
#include "daemon/core/broker.h"
#include "daemon/core/tool/cover.h"
#include "daemon/store/tools.h"

static void instance_stop(Sandbox *sandbox, const char *name) {
        scoped_free char *instance = tool_server_instance(sandbox, name);
        broker_stop_instance(sandbox->daemon, sandbox->owner, instance);
}

static void instances_stop(Daemon *daemon, uid_t owner, const char *name) {
        Sandbox *sandbox;
        TAILQ_FOREACH(sandbox, &daemon->sandboxes, link)
                if (sandbox->owner == owner && sandbox->machine)
                        instance_stop(sandbox, name);
}

/* Ends a server's use by one sandbox, or by all, whether or not that was stored. `r` says which. */
static int take_away(Daemon *daemon, uid_t owner, Sandbox *sandbox, const char *name, int r, Error *error) {
        tool_server_withhold(daemon, owner, sandbox, name, r < 0);
        if (sandbox) {
                instance_stop(sandbox, name);
                sandbox_set_state(sandbox, sandbox->state);
        } else {
                instances_stop(daemon, owner, name);
        }
        return r < 0 ? error_prefix(error, "'%s' is taken away, but comes back when sbxd restarts", name)
                     : daemon_sync(daemon, error);
}

void tool_servers_settle(Sandbox *sandbox) {
        json_auto_t *servers = NULL;
        store_tool_use_list(sandbox->daemon->store, sandbox->id, NULL, &servers, &(Error){ 0 });
        for (size_t i = 0; i < json_array_size(servers); i++)
                instance_stop(sandbox, tool_server_name(json_array_get(servers, i)));
}

int tool_server_list(Daemon *daemon, uid_t owner, const Sandbox *sandbox, json_t **list, Error *error) {
        json_auto_t *servers = NULL;
        int r = sandbox ? store_tool_use_list(daemon->store, sandbox->id, NULL, &servers, error)
                        : store_tool_server_list(daemon->store, owner, &servers, error);
        if (r < 0)
                return r;
        *list = json_array();
        for (size_t i = 0; i < json_array_size(servers); i++)
                json_array_append_new(*list, tool_server_describe(daemon, json_array_get(servers, i)));
        return 0;
}

int tool_servers_summarise(const Sandbox *sandbox, json_t **list, Error *error) {
        json_auto_t *servers = NULL;
        int r = store_tool_use_list(sandbox->daemon->store, sandbox->id, NULL, &servers, error);
        if (r < 0)
                return r;
        *list = json_array();
        for (size_t i = 0; i < json_array_size(servers); i++)
                json_array_append_new(*list, tool_server_summarise(sandbox->daemon, json_array_get(servers, i)));
        return 0;
}

static size_t listed_size(const json_t *server) {
        return json_dumpb(json_object_get(server, "definition"), NULL, 0, JSON_COMPACT) +
               json_dumpb(json_object_get(server, "policy"), NULL, 0, JSON_COMPACT);
}

/* Takes the login of the server that `fresh` replaces, if that is for the same URL. */
static int room_make(Daemon *daemon, uid_t owner, json_t *fresh, Error *error) {
        json_auto_t *servers = NULL;
        int r = store_tool_server_list(daemon->store, owner, &servers, error);
        size_t count = 1, bytes = listed_size(fresh);
        for (size_t i = 0; i < json_array_size(servers); i++) {
                const json_t *server = json_array_get(servers, i);
                if (!streq(tool_server_name(server), tool_server_name(fresh))) {
                        count++;
                        bytes += listed_size(server);
                } else if (json_is_true(tool_server_member(fresh, "oauth")) &&
                           json_equal(tool_server_member(server, "url"), tool_server_member(fresh, "url"))) {
                        json_object_set(fresh, "login", json_object_get(server, "login"));
                }
        }
        if (count > LIMIT_TOOL_SERVERS || bytes > LIMIT_TOOL_SERVER_LIST_BYTES)
                return error_set(error, EDQUOT, "Remove one with `sbxctl mcp rm`.",
                                 "you can have at most %d MCP servers, with %d bytes of settings", LIMIT_TOOL_SERVERS,
                                 LIMIT_TOOL_SERVER_LIST_BYTES);
        return r;
}

int tool_server_replace(Daemon *daemon, json_t *server, json_t **description, Error *error) {
        uid_t owner = (uid_t)json_get_uint(server, "owner");
        char revision[ID_SIZE];
        random_hex(revision, sizeof(revision));
        json_object_set_new(server, "revision", json_string(revision));
        int r = store_tool_server_put(daemon->store, json_incref(server), error);
        if (r < 0)
                return r;

        tool_server_withhold(daemon, owner, NULL, tool_server_name(server), false);
        instances_stop(daemon, owner, tool_server_name(server));
        r = daemon_sync(daemon, error);
        if (r == 0)
                *description = tool_server_describe(daemon, server);
        return r;
}

/* A command line or a URL may hold a token, so the log gets only the policy. */
static int change_record(Daemon *daemon, uid_t owner, const Sandbox *sandbox, const char *action, const char *name,
                         const json_t *policy, Error *error) {
        scoped_free char *text = must(json_dumps(policy, JSON_COMPACT)), *detail = xasprintf("%.1000s", text);
        return audit_record_for(daemon, owner, sandbox ? sandbox->name : NULL,
                                &(AuditEntry){ "tool", action, name, "allow", "user", detail }, error);
}

int tool_server_add(Daemon *daemon, const Owner *owner, const ToolServerSpec *spec, const json_t *change,
                    json_t **description, Error *error) {
        json_auto_t *policy = NULL, *places = NULL;
        int r = tool_spec_check(spec, error);
        if (r == 0)
                r = tool_policy_change(NULL, change, &policy, error);
        if (r < 0)
                return r;
        r = spec->command ? tool_cover_check_command(daemon, owner, spec->command, spec->env, &places, error) : 0;
        if (r < 0) {
                audit_record_for(daemon, owner->uid, NULL,
                                 &(AuditEntry){ "tool", "add", spec->name, "deny", "policy", error->message }, NULL);
                return r;
        }

        json_auto_t *content = json_pack("{sO* sO* sO* sO*}", "env", spec->env, "masked", spec->masked, "headers",
                                         spec->headers, "places", places);
        json_auto_t *server = json_pack("{sI ss so sO sn}", "owner", (json_int_t)owner->uid, "name", spec->name,
                                        "definition", tool_spec_definition(spec), "policy", policy, "login");
        json_object_set_new(server, "sealed", tool_server_seal(daemon, server, "sealed", content));
        r = room_make(daemon, owner->uid, server, error);
        if (r == 0)
                r = change_record(daemon, owner->uid, NULL, "add", spec->name, policy, error);
        return r < 0 ? r : tool_server_replace(daemon, server, description, error);
}

int tool_server_remove(Daemon *daemon, uid_t owner, const char *name, Error *error) {
        json_auto_t *server = NULL;
        int r = tool_server_get(daemon, owner, name, &server, error);
        if (r < 0)
                return r;
        audit_record_for(daemon, owner, NULL, &(AuditEntry){ "tool", "remove", name, "deny", "user" }, NULL);
        return take_away(daemon, owner, NULL, name, store_tool_server_delete(daemon->store, owner, name, error), error);
}

/* Gives the sandbox's policy for the server, or NULL if it is not enabled yet. */
static int use_find(const Sandbox *sandbox, const char *name, json_t **policy, Error *error) {
        json_auto_t *servers = NULL;
        int r = store_tool_use_list(sandbox->daemon->store, sandbox->id, NULL, &servers, error);
        for (size_t i = 0; i < json_array_size(servers); i++)
                if (streq(tool_server_name(json_array_get(servers, i)), name))
                        *policy = json_incref(json_object_get(json_array_get(servers, i), "sandbox_policy"));
        if (!*policy && json_array_size(servers) >= LIMIT_SANDBOX_TOOL_SERVERS)
                return error_set(error, EDQUOT, "Disable one with `sbxctl mcp disable`.",
                                 "a sandbox can have at most %d MCP servers", LIMIT_SANDBOX_TOOL_SERVERS);
        return r;
}

static int use_store(Sandbox *sandbox, const char *name, json_t *policy, Error *error) {
        int r = store_tool_use_put(sandbox->daemon->store,
                                   json_pack("{ss sI ss sO}", "sandbox", sandbox->id, "owner",
                                             (json_int_t)sandbox->owner, "name", name, "policy", policy),
                                   error);
        if (r < 0)
                return r;
        tool_server_withhold(sandbox->daemon, sandbox->owner, sandbox, name, false);
        sandbox_set_state(sandbox, sandbox->state);
        return daemon_sync(sandbox->daemon, error);
}

int tool_server_enable(Sandbox *sandbox, const char *name, const json_t *change, json_t **description, Error *error) {
        json_auto_t *server = NULL, *old = NULL, *policy = NULL;
        int r = tool_server_get(sandbox->daemon, sandbox->owner, name, &server, error);
        if (r == 0)
                r = use_find(sandbox, name, &old, error);
        if (r == 0)
                r = tool_policy_change(old, change, &policy, error);
        if (r < 0)
                return r;

        r = change_record(sandbox->daemon, sandbox->owner, sandbox, "enable", name, policy, error);
        if (r == 0)
                r = use_store(sandbox, name, policy, error);
        if (r < 0 && old && json_array_size(json_object_get(change, "deny")) > 0)
                return take_away(sandbox->daemon, sandbox->owner, sandbox, name, r, error);
        if (r < 0)
                return r;
        json_object_set(server, "sandbox_policy", policy);
        *description = tool_server_describe(sandbox->daemon, server);
        return 0;
}

int tool_server_disable(Sandbox *sandbox, const char *name, Error *error) {
        json_auto_t *server = NULL;
        int r = tool_server_get_enabled(sandbox, name, &server, error);
        if (r < 0)
                return r;
        audit_record(sandbox, &(AuditEntry){ "tool", "disable", name, "deny", "user" }, NULL);
        r = store_tool_use_delete(sandbox->daemon->store, sandbox->id, name, error);
        return take_away(sandbox->daemon, sandbox->owner, sandbox, name, r, error);
}

int tool_server_allow(Sandbox *sandbox, const char *name, const char *tool, bool always, Error *error) {
        json_auto_t *change = json_pack("{s[s]}", "allow", tool), *server = NULL, *own = NULL, *common = NULL;
        int r = tool_server_get_enabled(sandbox, name, &server, error);
        if (r == 0)
                r = tool_policy_change(json_object_get(server, "sandbox_policy"), change, &own, error);
        if (r == 0 && always)
                r = tool_policy_change(json_object_get(server, "policy"), change, &common, error);
        if (r == 0 && always) {
                json_object_set(server, "policy", common);
                r = store_tool_server_put(sandbox->daemon->store, json_incref(server), error);
        }
        return r < 0 ? r : use_store(sandbox, name, own, error);
}
