/* The schema, as the steps that build it. The version of a database is the number of steps it has had. A step that
 * was released never changes: add one. Times are milliseconds since 1970. */
#include "daemon/store/database.h"
#include "proto/schema.h"

static const char *const migrations[] = {
        "CREATE TABLE sandboxes ("
        "  id TEXT PRIMARY KEY, owner INTEGER NOT NULL, name TEXT NOT NULL, created INTEGER NOT NULL,"
        "  ephemeral BOOLEAN NOT NULL, label TEXT, env JSON_TEXT NOT NULL,"
        "  cpus INTEGER NOT NULL, memory INTEGER NOT NULL, disk INTEGER NOT NULL,"
        "  image TEXT," /* set once the disks exist */
        "  problem TEXT,"
        "  UNIQUE (owner, name));"
        /* The VM of a running sandbox, and what it was started with. */
        "CREATE TABLE machines ("
        "  sandbox TEXT PRIMARY KEY REFERENCES sandboxes ON DELETE CASCADE, vm TEXT NOT NULL,"
        "  gid INTEGER NOT NULL, gids JSON_TEXT NOT NULL,"
        "  cpus INTEGER NOT NULL, memory INTEGER NOT NULL, disk INTEGER NOT NULL);"
        "CREATE TABLE grants ("
        "  id TEXT PRIMARY KEY, sandbox TEXT NOT NULL REFERENCES sandboxes ON DELETE CASCADE,"
        "  path TEXT NOT NULL, writable BOOLEAN NOT NULL, workspace BOOLEAN NOT NULL,"
        "  session INTEGER NOT NULL,"  /* 0: every session */
        "  deadline INTEGER NOT NULL," /* 0: kept */
        "  share TEXT);"
        "CREATE INDEX grants_of_sandbox ON grants (sandbox);"
        "CREATE TABLE sessions ("
        "  sandbox TEXT NOT NULL REFERENCES sandboxes ON DELETE CASCADE, id INTEGER NOT NULL,"
        "  command JSON_TEXT NOT NULL, tty BOOLEAN NOT NULL, root BOOLEAN NOT NULL, detached BOOLEAN NOT NULL,"
        "  state TEXT NOT NULL, status INTEGER, started INTEGER NOT NULL, ended INTEGER,"
        "  PRIMARY KEY (sandbox, id));"
        "CREATE TABLE audit ("
        "  owner INTEGER NOT NULL, seq INTEGER NOT NULL, time INTEGER NOT NULL, sandbox TEXT, session TEXT,"
        "  gate TEXT NOT NULL, action TEXT NOT NULL, target TEXT NOT NULL, decision TEXT NOT NULL,"
        "  decider TEXT NOT NULL, detail TEXT NOT NULL, count INTEGER NOT NULL, hash TEXT NOT NULL,"
        "  bytes INTEGER NOT NULL,"
        "  PRIMARY KEY (owner, seq)) WITHOUT ROWID;"
        "CREATE TABLE audit_heads ("
        "  owner INTEGER PRIMARY KEY, pruned_seq INTEGER NOT NULL, pruned_hash TEXT NOT NULL,"
        "  last_seq INTEGER NOT NULL, last_hash TEXT NOT NULL, bytes INTEGER NOT NULL);",

        /* The JSON is described in core/network.h and core/secret.h. */
        "CREATE TABLE networks ("
        "  sandbox TEXT PRIMARY KEY REFERENCES sandboxes ON DELETE CASCADE, settings JSON_TEXT NOT NULL,"
        "  sealed_ca TEXT);"
        "CREATE TABLE owner_rules (owner INTEGER PRIMARY KEY, rules JSON_TEXT NOT NULL);"
        "CREATE TABLE secrets ("
        "  id TEXT PRIMARY KEY, owner INTEGER NOT NULL,"
        "  sandbox TEXT REFERENCES sandboxes ON DELETE CASCADE," /* NULL: for all of the owner's */
        "  name TEXT NOT NULL, definition JSON_TEXT NOT NULL, sealed TEXT NOT NULL, updated INTEGER NOT NULL);",

        /* The JSON is described in core/sandbox-setup.h. */
        "ALTER TABLE sandboxes ADD COLUMN setup JSON_TEXT NOT NULL DEFAULT '{}';"
        "ALTER TABLE sessions ADD COLUMN agent TEXT;"
        /* The content of a project's settings file that its owner has accepted. */
        "CREATE TABLE acceptances ("
        "  owner INTEGER NOT NULL, path TEXT NOT NULL, sha256 TEXT NOT NULL, settings JSON_TEXT NOT NULL,"
        "  PRIMARY KEY (owner, path));",

        /* MCP servers, and the sandboxes that they are enabled for. The JSON is described in core/tool/server.h. */
        "CREATE TABLE tool_servers ("
        "  owner INTEGER NOT NULL, name TEXT NOT NULL, revision TEXT NOT NULL, definition JSON_TEXT NOT NULL,"
        "  policy JSON_TEXT NOT NULL, sealed TEXT NOT NULL, login TEXT,"
        "  PRIMARY KEY (owner, name));"
        "CREATE TABLE tool_uses ("
        "  sandbox TEXT NOT NULL REFERENCES sandboxes ON DELETE CASCADE, owner INTEGER NOT NULL, name TEXT NOT NULL,"
        "  policy JSON_TEXT NOT NULL,"
        "  PRIMARY KEY (sandbox, name), FOREIGN KEY (owner, name) REFERENCES tool_servers ON DELETE CASCADE);",

        /* A grant of a single file. */
        "ALTER TABLE grants ADD COLUMN file BOOLEAN NOT NULL DEFAULT 0;",

        /* The JSON is described in core/monitor/private.h. A guest may have written the git settings of a workspace
         * that has been shared already, so that has no remotes. */
        "CREATE TABLE monitors ("
        "  sandbox TEXT PRIMARY KEY REFERENCES sandboxes ON DELETE CASCADE, state JSON_TEXT NOT NULL);"
        "CREATE TABLE monitor_actions (owner INTEGER PRIMARY KEY, actions JSON_TEXT NOT NULL);"
        "CREATE TABLE remotes ("
        "  owner INTEGER NOT NULL, path TEXT NOT NULL, hosts JSON_TEXT NOT NULL, PRIMARY KEY (owner, path));"
        "INSERT OR IGNORE INTO remotes SELECT owner, path, '[]' FROM grants JOIN sandboxes ON sandbox = sandboxes.id"
        "  WHERE writable AND image IS NOT NULL;",

        "CREATE TABLE ports ("
        "  sandbox TEXT NOT NULL REFERENCES sandboxes ON DELETE CASCADE, host_port INTEGER NOT NULL,"
        "  remote BOOLEAN NOT NULL, port INTEGER NOT NULL, shared BOOLEAN NOT NULL,"
        "  PRIMARY KEY (sandbox, host_port, remote));",

        /* One row. See soundness.c. */
        "CREATE TABLE flushes (count INTEGER NOT NULL);"
        "INSERT INTO flushes VALUES (0);",

        /* See sandboxes.h. */
        "ALTER TABLE sandboxes ADD COLUMN partial BOOLEAN NOT NULL DEFAULT 0;",

        /* One for each filter of the audit log. */
        "CREATE INDEX audit_of_sandbox ON audit (owner, sandbox, seq);"
        "CREATE INDEX audit_denied ON audit (owner, seq) WHERE decision = 'deny';"
        "CREATE INDEX audit_denied_of_sandbox ON audit (owner, sandbox, seq) WHERE decision = 'deny';",
};

int database_format(Store *store, size_t *format, Error *error) {
        json_auto_t *rows = NULL;
        int r = database_run(store, "PRAGMA user_version", NULL, &rows, error);
        if (r < 0)
                return r;

        size_t version = json_get_uint(json_array_get(rows, 0), "user_version");
        if (version > N_ELEMENTS(migrations))
                return error_set(error, EOPNOTSUPP, "Install the newer sbxd again. Nothing was changed.",
                                 "the database %s has format %zu, and this sbxd knows formats up to %zu", store->path,
                                 version, N_ELEMENTS(migrations));
        *format = version;
        return 0;
}

/* In one transaction, so that after a failure the sbxd that wrote the database can still open it. */
int database_migrate(Store *store, Error *error) {
        size_t format = 0;
        int r = database_format(store, &format, error);
        if (r < 0 || format == N_ELEMENTS(migrations))
                return r;

        r = database_begin(store, error);
        if (r < 0)
                return r;
        for (; r == 0 && format < N_ELEMENTS(migrations); format++) {
                scoped_free char *script = xasprintf("%s PRAGMA user_version = %zu;", migrations[format], format + 1);
                r = database_script(store, script, error);
        }
        return database_end(store, r, error);
}
