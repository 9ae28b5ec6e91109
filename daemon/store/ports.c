#include "daemon/store/ports.h"

#include "daemon/store/database.h"

int store_port_list(Store *store, const char *sandbox, json_t **rows, Error *error) {
        return database_run(store, "SELECT * FROM ports WHERE sandbox = :sandbox ORDER BY rowid",
                            json_pack("{ss}", "sandbox", sandbox), rows, error);
}

int store_port_put(Store *store, json_t *row, Error *error) {
        return database_run(store,
                            "REPLACE INTO ports (sandbox, host_port, remote, port, shared)"
                            " VALUES (:sandbox, :host_port, :remote, :port, :shared)",
                            row, NULL, error);
}

int store_port_delete(Store *store, json_t *row, Error *error) {
        return database_run(
                store, "DELETE FROM ports WHERE sandbox = :sandbox AND host_port = :host_port AND remote = :remote",
                row, NULL, error);
}
