/* Finds out, before anything is written, whether the database is ours, whole and the latest.
 *
 * Left alone, SQLite takes an empty file for a new database and deletes its journal, and it silently drops a journal's
 * commits from the first damaged one on. So the database counts its flushes, and a mark beside it repeats each count
 * once that is on the disk. A database that is behind its mark has lost changes which users were told are stored. The
 * mark itself is never flushed, since an old one only proves less. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/store/database.h"
#include "proto/io.h"
#include "proto/schema.h"

#define PAGE_BYTES_MIN 512
#define MARK_DIGITS 20

/* -1 if there is no such file. */
static off_t size_of(const Store *store, const char *ending) {
        scoped_free char *path = xasprintf("%s%s", store->path, ending);
        struct stat status;
        return stat(path, &status) < 0 ? -1 : status.st_size;
}

static uint64_t mark_read(const Store *store) {
        scoped_free char *path = xasprintf("%s-mark", store->path), *text = NULL;
        return file_read(path, KIB, &text, NULL, NULL) < 0 ? 0 : strtoull(text, NULL, 10);
}

uint64_t store_flush_begin(Store *store) {
        json_auto_t *rows = NULL;
        /* On a full disk the count stands still, and what is stored already can be flushed all the same. */
        if (database_run(store, "UPDATE flushes SET count = count + 1 RETURNING count", NULL, &rows, NULL) < 0)
                return 0;
        return json_get_uint(json_array_get(rows, 0), "count");
}

void store_flush_end(Store *store, uint64_t flush) {
        if (flush <= store->marked)
                return;
        scoped_free char *path = xasprintf("%s-mark", store->path);
        scoped_free char *text = xasprintf("%0*" PRIu64 "\n", MARK_DIGITS, flush);
        scoped_fd fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
        if (fd >= 0 && write_all(fd, text, strlen(text)) == 0)
                store->marked = flush;
}

/* A database without content is a new one, unless there are traces of an earlier one. */
static int check_new(const Store *store, const char *disks, Error *error) {
        const char *state = size_of(store, "") < 0 ? "missing" : "empty";
        bool has_journal = size_of(store, "-wal") > 0;
        if (!disks && !has_journal && store->marked == 0)
                return 0;

        scoped_free char *hint =
                xasprintf("Nothing was changed. Restore it from a backup. To start anew instead, move %s*%s%s "
                          "to another folder.",
                          store->path, disks ? " and " : "", disks ? disks : "");
        return error_set(error, EIO, hint, "the database %s is %s, but %s", store->path, state,
                         disks         ? "there are sandboxes' disks"
                         : has_journal ? "its journal is there"
                                       : "has been in use");
}

int soundness_check_files(Store *store, const char *disks, Error *error) {
        store->marked = mark_read(store);
        off_t size = size_of(store, "");
        if (size <= 0)
                return check_new(store, disks, error);
        return size < PAGE_BYTES_MIN ? database_damaged(store, "it is too short", error) : 0;
}

static int ask(Store *store, const char *sql, uint64_t *number, Error *error) {
        json_auto_t *rows = NULL;
        int r = database_run_once(store, sql, &rows, error);
        if (r == 0)
                *number = json_get_uint(json_array_get(rows, 0), "number");
        return r;
}

/* SQLite would read the rest of a page that was cut short as zeroes. A journal may still have all of it. */
static int check_length(Store *store, Error *error) {
        uint64_t page = 0;
        int r = ask(store, "SELECT page_size AS number FROM pragma_page_size", &page, error);
        if (r == 0 && page && (uint64_t)size_of(store, "") % page != 0 && size_of(store, "-wal") <= 0)
                return database_damaged(store, "it ends in the middle of a page", error);
        return r;
}

static int check_structure(Store *store, Error *error) {
        json_auto_t *rows = NULL;
        int r = database_run_once(store, "PRAGMA integrity_check(1)", &rows, error);
        if (r < 0)
                return r;
        const char *verdict = json_get_string(json_array_get(rows, 0), "integrity_check");
        if (streq(verdict, "ok"))
                return 0;
        const char *last_line = verdict ? strrchr(verdict, '\n') : NULL;
        return database_damaged(store, last_line ? last_line + 1 : verdict ? verdict : "it fails its check", error);
}

/* Reading a row checks its text and JSON. The audit log is long, and has its hashes for this. */
static int check_rows(Store *store, const json_t *tables, Error *error) {
        int r = 0;
        for (size_t i = 0; r == 0 && i < json_array_size(tables); i++) {
                const char *name = json_get_string(json_array_get(tables, i), "name");
                char *sql = must(sqlite3_mprintf("SELECT * FROM \"%w\"", name));
                if (!streq(name, "audit"))
                        r = database_run_once(store, sql, NULL, error);
                sqlite3_free(sql);
        }
        return r;
}

static bool has_table(const json_t *tables, const char *name) {
        for (size_t i = 0; i < json_array_size(tables); i++)
                if (streq(json_get_string(json_array_get(tables, i), "name"), name))
                        return true;
        return false;
}

static int check_mark(Store *store, const json_t *tables, Error *error) {
        uint64_t flushes = 0;
        int r = has_table(tables, "flushes") ? ask(store, "SELECT count AS number FROM flushes", &flushes, error) : 0;
        if (r < 0 || flushes >= store->marked)
                return r;

        scoped_free char *hint =
                xasprintf("Nothing was changed. Put back its journal, %s-wal, if you have it. To go on "
                          "with the older state, in which revoked access is back, remove %s-mark.",
                          store->path, store->path);
        return error_set(error, EIO, hint,
                         "the database %s lacks its latest changes: its journal is lost or damaged, or it is a backup",
                         store->path);
}

int soundness_check_content(Store *store, const char *disks, Error *error) {
        json_auto_t *tables = NULL;
        size_t format = 0;
        int r = database_format(store, &format, error);
        if (r == 0)
                r = database_run_once(store, "SELECT name FROM sqlite_master WHERE type = 'table'", &tables, error);
        if (r < 0)
                return r;
        if (format == 0 && json_array_size(tables) == 0)
                return check_new(store, disks, error);
        if (format == 0 || !has_table(tables, "sandboxes") || !has_table(tables, "audit_heads"))
                return error_set(error, EIO, "Nothing was changed. Move it away, and restore sbxd's own from a backup.",
                                 "the database %s was not made by sbxd", store->path);

        r = check_length(store, error);
        if (r == 0)
                r = check_structure(store, error);
        if (r == 0)
                r = check_rows(store, tables, error);
        return r < 0 ? r : check_mark(store, tables, error);
}
