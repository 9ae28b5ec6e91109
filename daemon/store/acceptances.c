#include "daemon/store/acceptances.h"

#include "daemon/store/database.h"

static json_t *key(uid_t owner, const char *path) {
        return json_pack("{sI ss*}", "owner", (json_int_t)owner, "path", path);
}

int store_acceptance_put(Store *store, json_t *row, Error *error) {
        return database_run(
                store,
                "REPLACE INTO acceptances (owner, path, sha256, settings) VALUES (:owner, :path, :sha256, :settings)",
                row, NULL, error);
}

int store_acceptance_get(Store *store, uid_t owner, const char *path, json_t **row, Error *error) {
        json_auto_t *rows = NULL;
        int r = database_run(store, "SELECT sha256, settings FROM acceptances WHERE owner = :owner AND path = :path",
                             key(owner, path), &rows, error);
        if (r == 0)
                *row = json_incref(json_array_get(rows, 0));
        return r;
}

int store_acceptance_delete(Store *store, uid_t owner, const char *path, Error *error) {
        return database_run(store, "DELETE FROM acceptances WHERE owner = :owner AND path = :path", key(owner, path),
                            NULL, error);
}

int store_acceptance_list(Store *store, uid_t owner, json_t **rows, Error *error) {
        return database_run(store, "SELECT path, sha256 FROM acceptances WHERE owner = :owner ORDER BY path",
                            key(owner, NULL), rows, error);
}
