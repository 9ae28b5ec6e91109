/* The rows of sandboxes, and of the machines, grants and sessions that belong to them. */
#include "daemon/store/sandboxes.h"

#include "daemon/store/database.h"
#include "proto/schema.h"

static json_t *with_id(const char *id) {
        return json_pack("{ss}", "id", id);
}

int store_sandbox_put(Store *store, json_t *row, Error *error) {
        /* Not REPLACE, which would delete the rows that refer to this one. */
        return database_run(
                store,
                "INSERT INTO sandboxes (id, owner, name, created, ephemeral, label, env, cpus, memory, disk,"
                "  image, problem, setup, partial)"
                " VALUES (:id, :owner, :name, :created, :ephemeral, :label, :env, :cpus, :memory, :disk,"
                "  :image, :problem, coalesce(:setup, '{}'), 1)"
                " ON CONFLICT (id) DO UPDATE SET label = :label, env = :env, cpus = :cpus, memory = :memory,"
                "  disk = :disk, image = :image, problem = :problem, setup = excluded.setup,"
                "  ephemeral = :ephemeral",
                row, NULL, error);
}

int store_sandbox_set_partial(Store *store, const char *id, bool partial, Error *error) {
        return database_run(store, "UPDATE sandboxes SET partial = :partial WHERE id = :id",
                            json_pack("{ss sb}", "id", id, "partial", partial), NULL, error);
}

int store_sandbox_delete(Store *store, const char *id, Error *error) {
        return database_run(store, "DELETE FROM sandboxes WHERE id = :id", with_id(id), NULL, error);
}

int store_sandbox_list(Store *store, json_t **rows, Error *error) {
        return database_run(store, "SELECT * FROM sandboxes ORDER BY created", NULL, rows, error);
}

int store_machine_put(Store *store, json_t *row, Error *error) {
        return database_run(store,
                            "REPLACE INTO machines (sandbox, vm, gid, gids, cpus, memory, disk)"
                            " VALUES (:sandbox, :vm, :gid, :gids, :cpus, :memory, :disk)",
                            row, NULL, error);
}

int store_machine_delete(Store *store, const char *sandbox, Error *error) {
        return database_run(store, "DELETE FROM machines WHERE sandbox = :id", with_id(sandbox), NULL, error);
}

int store_machine_get(Store *store, const char *sandbox, json_t **row, Error *error) {
        json_auto_t *rows = NULL;
        int r = database_run(store, "SELECT * FROM machines WHERE sandbox = :id", with_id(sandbox), &rows, error);
        if (r == 0)
                *row = json_incref(json_array_get(rows, 0));
        return r;
}

int store_grant_put(Store *store, json_t *row, Error *error) {
        return database_run(
                store,
                "INSERT INTO grants (id, sandbox, path, writable, workspace, file, session, deadline, share)"
                " VALUES (:id, :sandbox, :path, :writable, :workspace, :file, :session, :deadline,"
                "  :share)"
                " ON CONFLICT (id) DO UPDATE SET workspace = :workspace, share = :share",
                row, NULL, error);
}

int store_grant_delete(Store *store, const char *id, Error *error) {
        return database_run(store, "DELETE FROM grants WHERE id = :id", with_id(id), NULL, error);
}

int store_grant_list(Store *store, const char *sandbox, json_t **rows, Error *error) {
        return database_run(store, "SELECT * FROM grants WHERE sandbox = :id ORDER BY rowid", with_id(sandbox), rows,
                            error);
}

/* Not REPLACE, which would write the index too. */
static int session_write(Store *store, json_t *row, Error *error) {
        return database_run(store,
                            "INSERT INTO sessions (sandbox, id, command, tty, root, detached, state, status, started,"
                            "  ended, agent)"
                            " VALUES (:sandbox, :id, :command, :tty, :root, :detached, :state, :status, :started,"
                            "  :ended, :agent)"
                            " ON CONFLICT (sandbox, id) DO UPDATE SET state = :state, status = :status, ended = :ended",
                            json_incref(row), NULL, error);
}

/* The highest id always stays, so that no id is given out twice. */
static int sessions_trim(Store *store, const char *sandbox, unsigned keep, Error *error) {
        return database_run(store,
                            "DELETE FROM sessions WHERE sandbox = :id AND id IN ("
                            "  SELECT id FROM sessions WHERE sandbox = :id AND ended IS NOT NULL"
                            "  ORDER BY ended DESC, id DESC LIMIT -1 OFFSET :keep)"
                            " AND id < (SELECT max(id) FROM sessions WHERE sandbox = :id)",
                            json_pack("{ss si}", "id", sandbox, "keep", keep), NULL, error);
}

int store_session_put(Store *store, json_t *row, unsigned keep, Error *error) {
        json_auto_t *values = must(row);
        int r = database_begin(store, error);
        if (r < 0)
                return r;
        r = session_write(store, values, error);
        if (r == 0 && json_get_uint(values, "ended"))
                r = sessions_trim(store, json_get_string(values, "sandbox"), keep, error);
        return database_end(store, r, error);
}

int store_session_list(Store *store, const char *sandbox, json_t **rows, Error *error) {
        return database_run(store, "SELECT * FROM sessions WHERE sandbox = :id ORDER BY id", with_id(sandbox), rows,
                            error);
}
