#include "daemon/store/database.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "proto/schema.h"

int database_damaged(const Store *store, const char *fault, Error *error) {
        scoped_free char *hint = xasprintf("sbxd leaves it as it is, and the sandboxes' disks too. Move %s* to another "
                                           "folder, and put a backup in its place. Without one, see \"Recovering\" in "
                                           "the manual's database.md.",
                                           store->path);
        return error_set(error, EIO, hint, "the database %s is damaged: %s", store->path, fault);
}

static int database_fail(Store *store, Error *error) {
        const char *words = sqlite3_errmsg(store->database);
        switch (sqlite3_errcode(store->database) & 0xff) {
        case SQLITE_FULL:
                return error_set(error, ENOSPC, "Free some space on that disk, then try again.",
                                 "the disk that holds %s is full", store->path);
        case SQLITE_CORRUPT:
        case SQLITE_NOTADB:
                store->damaged = true;
                return database_damaged(store, words, error);
        default:
                return error_set(error, EIO, NULL, "cannot use the database %s: %s", store->path, words);
        }
}

static sqlite3_stmt *statement_find(Store *store, const char *sql) {
        for (size_t i = 0; i < store->n_statements; i++)
                if (store->statements[i].sql == sql)
                        return store->statements[i].prepared;

        sqlite3_stmt *prepared = NULL;
        if (sqlite3_prepare_v3(store->database, sql, -1, SQLITE_PREPARE_PERSISTENT, &prepared, NULL) != SQLITE_OK)
                return NULL;
        store->statements = xreallocarray(store->statements, store->n_statements + 1, sizeof(Statement));
        store->statements[store->n_statements++] = (Statement){ sql, prepared };
        return prepared;
}

static int statement_bind(sqlite3_stmt *statement, int index, const json_t *value) {
        if (!value || json_is_null(value))
                return sqlite3_bind_null(statement, index);
        if (json_is_string(value))
                return sqlite3_bind_text(statement, index, json_string_value(value), -1, SQLITE_STATIC);
        if (json_is_integer(value))
                return sqlite3_bind_int64(statement, index, json_integer_value(value));
        if (json_is_boolean(value))
                return sqlite3_bind_int(statement, index, json_is_true(value));
        return sqlite3_bind_text(statement, index, must(json_dumps(value, JSON_COMPACT)), -1, free);
}

/* NULL if the column holds what sbxd could not have written. */
static json_t *column_read(sqlite3_stmt *statement, int index) {
        const char *declared = sqlite3_column_decltype(statement, index);
        switch (sqlite3_column_type(statement, index)) {
        case SQLITE_NULL:
                return json_null();
        case SQLITE_INTEGER:
                if (streq(declared, "BOOLEAN"))
                        return json_boolean(sqlite3_column_int(statement, index));
                return json_integer(sqlite3_column_int64(statement, index));
        case SQLITE_TEXT: {
                const char *text = (const char *)sqlite3_column_text(statement, index);
                if (!text || strlen(text) != (size_t)sqlite3_column_bytes(statement, index))
                        return NULL;
                return streq(declared, "JSON_TEXT") ? json_loads(text, 0, NULL) : json_string(text);
        }
        default:
                return NULL;
        }
}

/* Without `rows`, each is only checked. */
static int statement_collect(Store *store, sqlite3_stmt *statement, json_t *rows, Error *error) {
        int status;
        while ((status = sqlite3_step(statement)) == SQLITE_ROW) {
                json_auto_t *row = json_object();
                if (rows)
                        json_array_append(rows, row);
                for (int i = 0; i < sqlite3_column_count(statement); i++) {
                        const char *name = sqlite3_column_name(statement, i);
                        if (json_object_set_new(row, name, column_read(statement, i)) < 0) {
                                scoped_free char *fault = xasprintf("a bad '%s'", name);
                                return database_damaged(store, fault, error);
                        }
                }
        }
        return status == SQLITE_DONE ? 0 : database_fail(store, error);
}

int database_run(Store *store, const char *sql, json_t *values, json_t **rows, Error *error) {
        json_auto_t *owned = values, *collected = rows ? json_array() : NULL;
        sqlite3_stmt *statement = statement_find(store, sql);
        if (!statement)
                return database_fail(store, error);
        if (store->damaged && !sqlite3_stmt_readonly(statement))
                return database_damaged(store, "nothing more is written to it", error);

        int r = 0;
        for (int i = 1; r == 0 && i <= sqlite3_bind_parameter_count(statement); i++) {
                const char *name = sqlite3_bind_parameter_name(statement, i) + 1;
                if (statement_bind(statement, i, json_object_get(must(owned), name)) != SQLITE_OK)
                        r = database_fail(store, error);
        }
        if (r == 0)
                r = statement_collect(store, statement, collected, error);
        sqlite3_reset(statement);
        sqlite3_clear_bindings(statement);

        if (r == 0 && rows)
                *rows = ptr_move(&collected);
        return r;
}

int database_run_once(Store *store, const char *sql, json_t **rows, Error *error) {
        json_auto_t *collected = rows ? json_array() : NULL;
        sqlite3_stmt *statement = NULL;
        if (sqlite3_prepare_v2(store->database, sql, -1, &statement, NULL) != SQLITE_OK)
                return database_fail(store, error);
        int r = statement_collect(store, statement, collected, error);
        sqlite3_finalize(statement);
        if (r == 0 && rows)
                *rows = ptr_move(&collected);
        return r;
}

int database_script(Store *store, const char *sql, Error *error) {
        return sqlite3_exec(store->database, sql, NULL, NULL, NULL) == SQLITE_OK ? 0 : database_fail(store, error);
}

int database_begin(Store *store, Error *error) {
        return database_run(store, "BEGIN IMMEDIATE", NULL, NULL, error);
}

int database_end(Store *store, int r, Error *error) {
        if (r >= 0)
                r = database_run(store, "COMMIT", NULL, NULL, error);
        if (r < 0)
                database_run(store, "ROLLBACK", NULL, NULL, NULL);
        return r;
}

static int database_open(Store *store, const char *disks, Error *error) {
        int r = soundness_check_files(store, disks, error);
        if (r < 0)
                return r;

        /* SQLite would make the file readable by all. Its journals take this file's mode. */
        int fd = open(store->path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
        if (fd < 0)
                return error_system(error, errno, "cannot open %s", store->path);
        close(fd);

        /* Tasks take turns with the loop, so no two threads are ever in it at once. */
        if (sqlite3_open_v2(store->path, &store->database, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL) !=
            SQLITE_OK)
                return database_fail(store, error);

        /* Until it is known to be ours and whole, closing must not fold the journal into the file. */
        sqlite3_db_config(store->database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
        r = soundness_check_content(store, disks, error);
        if (r == 0)
                r = database_migrate(store, error);
        if (r < 0)
                return r;
        sqlite3_db_config(store->database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, NULL);

        return database_script(store,
                               "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;"
                               "PRAGMA journal_size_limit = 8388608;",
                               error);
}

int store_open(const char *path, const char *disks, Store **out, Error *error) {
        Store *store = xnew(Store);
        store->path = xstrdup(path);
        int r = database_open(store, disks, error);
        if (r < 0) {
                store_close(store);
                return r;
        }
        *out = store;
        return 0;
}

void store_close(Store *store) {
        if (!store)
                return;
        for (size_t i = 0; i < store->n_statements; i++)
                sqlite3_finalize(store->statements[i].prepared);
        if (store->damaged)
                sqlite3_db_config(store->database, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
        sqlite3_close(store->database);
        free(store->statements);
        free(store->path);
        free(store);
}

int store_sync(Store *store, Error *error) {
        /* SQLite holds no lock on the journal, so closing this descriptor drops none. */
        scoped_free char *journal = xasprintf("%s-wal", store->path);
        scoped_fd fd = open(journal, O_RDONLY | O_CLOEXEC);
        if (fd < 0 ? errno != ENOENT : fdatasync(fd) < 0)
                return error_system(error, errno, "cannot flush %s", journal);
        return 0;
}
