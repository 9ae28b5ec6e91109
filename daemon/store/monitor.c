#include "daemon/store/monitor.h"

#include "daemon/store/database.h"

/* Gives the column "value" of the first row, or else `fallback`, which is taken over. */
static int value_get(Store *store, const char *sql, json_t *key, json_t *fallback, json_t **value, Error *error) {
        json_auto_t *rows = NULL, *otherwise = fallback;
        int r = database_run(store, sql, key, &rows, error);
        if (r == 0)
                *value = json_incref(json_array_size(rows) ? json_object_get(json_array_get(rows, 0), "value")
                                                           : otherwise);
        return r;
}

int store_monitor_get(Store *store, const char *sandbox, json_t **state, Error *error) {
        return value_get(store, "SELECT state AS value FROM monitors WHERE sandbox = :sandbox",
                         json_pack("{ss}", "sandbox", sandbox), json_object(), state, error);
}

int store_monitor_put(Store *store, const char *sandbox, json_t *state, Error *error) {
        return database_run(store, "REPLACE INTO monitors (sandbox, state) VALUES (:sandbox, :state)",
                            json_pack("{ss sO}", "sandbox", sandbox, "state", state), NULL, error);
}

int store_monitor_actions_get(Store *store, uid_t owner, json_t **actions, Error *error) {
        return value_get(store, "SELECT actions AS value FROM monitor_actions WHERE owner = :owner",
                         json_pack("{sI}", "owner", (json_int_t)owner), json_object(), actions, error);
}

int store_monitor_actions_put(Store *store, uid_t owner, json_t *actions, Error *error) {
        return database_run(store, "REPLACE INTO monitor_actions (owner, actions) VALUES (:owner, :actions)",
                            json_pack("{sI sO}", "owner", (json_int_t)owner, "actions", actions), NULL, error);
}

static json_t *remotes_row(uid_t owner, const char *path, json_t *hosts) {
        return json_pack("{sI ss sO*}", "owner", (json_int_t)owner, "path", path, "hosts", hosts);
}

int store_remotes_get(Store *store, uid_t owner, const char *path, json_t **hosts, Error *error) {
        return value_get(store, "SELECT hosts AS value FROM remotes WHERE owner = :owner AND path = :path",
                         remotes_row(owner, path, NULL), NULL, hosts, error);
}

int store_remotes_put(Store *store, uid_t owner, const char *path, json_t *hosts, Error *error) {
        return database_run(store, "REPLACE INTO remotes (owner, path, hosts) VALUES (:owner, :path, :hosts)",
                            remotes_row(owner, path, hosts), NULL, error);
}

int store_remotes_add(Store *store, uid_t owner, const char *path, json_t *hosts, unsigned max, Error *error) {
        json_t *row = remotes_row(owner, path, hosts);
        json_object_set_new(row, "max", json_integer(max));
        return database_run(store,
                            "INSERT OR IGNORE INTO remotes (owner, path, hosts) SELECT :owner, :path, :hosts"
                            " WHERE (SELECT count(*) FROM remotes WHERE owner = :owner) < :max",
                            row, NULL, error);
}
