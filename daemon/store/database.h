/* Runs SQL for the rest of this folder. */
#pragma once

#include <sqlite3.h>

#include "daemon/store/store.h"

typedef struct Statement {
        const char *sql;
        sqlite3_stmt *prepared;
} Statement;

struct Store {
        char *path;
        sqlite3 *database;
        Statement *statements;
        size_t n_statements;
        uint64_t marked; /* the count of flushes in the mark */
        bool damaged;    /* SQLite has said so */
};

/* Runs one statement, which must be a string constant: it is prepared once and found again by its address. Each
 * :name is bound to that member of `values`, which is taken over. Lists and objects are stored as JSON text, and come
 * back parsed from columns that are declared JSON_TEXT. `rows` may be NULL. */
int database_run(Store *store, const char *sql, json_t *values, json_t **rows, Error *error);
/* The same for any text, without values. */
int database_run_once(Store *store, const char *sql, json_t **rows, Error *error);
int database_script(Store *store, const char *sql, Error *error);
int database_damaged(const Store *store, const char *fault, Error *error);

int database_begin(Store *store, Error *error);
/* Commits if `r` is not negative, and rolls back otherwise. */
int database_end(Store *store, int r, Error *error);

/* 0 for a new database. One that this sbxd does not know is an error. */
int database_format(Store *store, size_t *format, Error *error);
int database_migrate(Store *store, Error *error);

/* Before SQLite opens the file, and after. */
int soundness_check_files(Store *store, const char *disks, Error *error);
int soundness_check_content(Store *store, const char *disks, Error *error);
