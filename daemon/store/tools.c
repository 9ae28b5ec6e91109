#include "daemon/store/tools.h"

#include "daemon/store/database.h"

static json_t *server_key(uid_t owner, const char *name) {
        return json_pack("{sI ss*}", "owner", (json_int_t)owner, "name", name);
}

static json_t *use_key(const char *sandbox, const char *name) {
        return json_pack("{ss ss?}", "sandbox", sandbox, "name", name);
}

int store_tool_server_put(Store *store, json_t *row, Error *error) {
        /* Not REPLACE, which would delete its uses. */
        return database_run(store,
                            "INSERT INTO tool_servers (owner, name, revision, definition, policy, sealed, login)"
                            " VALUES (:owner, :name, :revision, :definition, :policy, :sealed, :login)"
                            " ON CONFLICT (owner, name) DO UPDATE SET revision = :revision, definition = :definition,"
                            "  policy = :policy, sealed = :sealed, login = :login",
                            row, NULL, error);
}

int store_tool_server_delete(Store *store, uid_t owner, const char *name, Error *error) {
        return database_run(store, "DELETE FROM tool_servers WHERE owner = :owner AND name = :name",
                            server_key(owner, name), NULL, error);
}

int store_tool_server_get(Store *store, uid_t owner, const char *name, json_t **row, Error *error) {
        json_auto_t *rows = NULL;
        int r = database_run(store, "SELECT * FROM tool_servers WHERE owner = :owner AND name = :name",
                             server_key(owner, name), &rows, error);
        if (r == 0)
                *row = json_incref(json_array_get(rows, 0));
        return r;
}

int store_tool_server_list(Store *store, uid_t owner, json_t **rows, Error *error) {
        return database_run(store, "SELECT * FROM tool_servers WHERE owner = :owner ORDER BY name",
                            server_key(owner, NULL), rows, error);
}

int store_tool_login_swap(Store *store, json_t *row, Error *error) {
        return database_run(
                store,
                "UPDATE tool_servers SET login = :fresh WHERE owner = :owner AND name = :name AND login = :login", row,
                NULL, error);
}

int store_tool_use_put(Store *store, json_t *row, Error *error) {
        return database_run(
                store,
                "REPLACE INTO tool_uses (sandbox, owner, name, policy) VALUES (:sandbox, :owner, :name, :policy)", row,
                NULL, error);
}

int store_tool_use_delete(Store *store, const char *sandbox, const char *name, Error *error) {
        return database_run(store, "DELETE FROM tool_uses WHERE sandbox = :sandbox AND name = :name",
                            use_key(sandbox, name), NULL, error);
}

int store_tool_use_list(Store *store, const char *sandbox, const char *name, json_t **rows, Error *error) {
        return database_run(store,
                            "SELECT tool_servers.*, sandbox, tool_uses.policy AS sandbox_policy"
                            " FROM tool_uses JOIN tool_servers USING (owner, name)"
                            " WHERE sandbox = :sandbox AND (:name IS NULL OR name = :name) ORDER BY name",
                            use_key(sandbox, name), rows, error);
}

int store_tool_user_list(Store *store, uid_t owner, const char *name, json_t **rows, Error *error) {
        return database_run(store,
                            "SELECT sandboxes.name AS name FROM tool_uses JOIN sandboxes ON sandboxes.id = sandbox"
                            " WHERE tool_uses.owner = :owner AND tool_uses.name = :name ORDER BY sandboxes.name",
                            server_key(owner, name), rows, error);
}
