/* The rows of network settings and of secrets. Whatever must stay secret arrives here sealed. */
#include "daemon/store/database.h"

int store_network_put(Store *store, json_t *row, Error *error) {
        return database_run(
                store, "REPLACE INTO networks (sandbox, settings, sealed_ca) VALUES (:sandbox, :settings, :sealed_ca)",
                row, NULL, error);
}

int store_network_get(Store *store, const char *sandbox, json_t **row, Error *error) {
        json_auto_t *rows = NULL;
        int r = database_run(store, "SELECT * FROM networks WHERE sandbox = :id", json_pack("{ss}", "id", sandbox),
                             &rows, error);
        if (r == 0)
                *row = json_incref(json_array_get(rows, 0));
        return r;
}

int store_owner_rules_put(Store *store, json_t *row, Error *error) {
        return database_run(store, "REPLACE INTO owner_rules (owner, rules) VALUES (:owner, :rules)", row, NULL, error);
}

int store_owner_rules_list(Store *store, json_t **rows, Error *error) {
        return database_run(store, "SELECT * FROM owner_rules", NULL, rows, error);
}

int store_secret_put(Store *store, json_t *row, Error *error) {
        return database_run(store,
                            "REPLACE INTO secrets (id, owner, sandbox, name, definition, sealed, updated)"
                            " VALUES (:id, :owner, :sandbox, :name, :definition, :sealed, :updated)",
                            row, NULL, error);
}

int store_secret_delete(Store *store, const char *id, Error *error) {
        return database_run(store, "DELETE FROM secrets WHERE id = :id", json_pack("{ss}", "id", id), NULL, error);
}

int store_secret_list(Store *store, json_t **rows, Error *error) {
        return database_run(store, "SELECT * FROM secrets ORDER BY name", NULL, rows, error);
}
