#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "daemon/store/database.h"
#include "proto/io.h"
#include "proto/schema.h"

static char folder[32];
static char *path;
static Store *store;
static json_t *rows;
static Error error;

static int set_up(void **state) {
        memcpy(folder, "/tmp/test-store.XXXXXX", sizeof("/tmp/test-store.XXXXXX"));
        path = xasprintf("%s/db", mkdtemp(folder));
        return store_open(path, NULL, &store, &error);
}

static int tear_down(void **state) {
        json_decref(ptr_move(&rows));
        store_close(ptr_move(&store));
        static const char *const endings[] = { "", "-wal", "-shm" };
        for (size_t i = 0; i < N_ELEMENTS(endings); i++) {
                scoped_free char *file = xasprintf("%s%s", path, endings[i]);
                unlink(file);
        }
        free(path);
        return rmdir(folder);
}

static int put_sandbox(const char *label) {
        return store_sandbox_put(store,
                                 json_pack("{ss si ss si sb ss s{ss} si si si}", "id", "a", "owner", 1, "name", "box",
                                           "created", 5, "ephemeral", true, "label", label, "env", "K", "v", "cpus", 1,
                                           "memory", 2, "disk", 3),
                                 &error);
}

static int put_session(int id, int ended) {
        return store_session_put(store,
                                 json_pack("{ss si s[] sb sb sb ss si so*}", "sandbox", "a", "id", id, "command", "tty",
                                           false, "root", false, "detached", false, "state", "any", "started", 1,
                                           "ended", ended ? json_integer(ended) : NULL),
                                 2, &error);
}

static void rows_come_back_with_their_types_after_reopening(void **state) {
        assert_int_equal(put_sandbox("123"), 0);
        store_close(ptr_move(&store));
        assert_int_equal(store_open(path, NULL, &store, &error), 0);

        assert_int_equal(store_sandbox_list(store, &rows, &error), 0);
        const json_t *row = json_array_get(rows, 0);
        assert_string_equal(json_get_string(row, "label"), "123");
        assert_string_equal(json_get_string(json_object_get(row, "env"), "K"), "v");
        assert_true(json_get_bool(row, "ephemeral"));
        assert_true(json_is_null(json_object_get(row, "image")));
}

static void changing_a_sandbox_keeps_its_rows_and_deleting_it_does_not(void **state) {
        assert_int_equal(put_sandbox("old"), 0);
        assert_int_equal(put_session(1, 0), 0);
        assert_int_equal(put_sandbox("new"), 0);
        assert_int_equal(store_session_list(store, "a", &rows, &error), 0);
        assert_int_equal(json_array_size(rows), 1);

        json_decref(ptr_move(&rows));
        assert_int_equal(store_sandbox_delete(store, "a", &error), 0);
        assert_int_equal(store_session_list(store, "a", &rows, &error), 0);
        assert_int_equal(json_array_size(rows), 0);
}

static void only_the_oldest_ended_sessions_are_forgotten(void **state) {
        assert_int_equal(put_sandbox(""), 0);
        for (int id = 1; id <= 5; id++)
                assert_int_equal(put_session(id, id == 1 ? 0 : id), 0);

        assert_int_equal(store_session_list(store, "a", &rows, &error), 0);
        assert_int_equal(json_array_size(rows), 3);
        assert_int_equal(json_get_uint(json_array_get(rows, 0), "id"), 1);
        assert_int_equal(json_get_uint(json_array_get(rows, 1), "id"), 4);
}

static int append(uid_t owner, json_t *row, uint64_t max_bytes) {
        AuditHead head;
        int r = store_audit_head(store, owner, &head, &error);
        return r < 0 ? r : store_audit_append(store, owner, &head, row, max_bytes, &error);
}

static void the_audit_log_is_pruned_for_each_owner_alone(void **state) {
        for (int i = 0; i < 101; i++) {
                json_auto_t *row = json_pack("{si si ss ss ss ss ss ss si so}", "seq", i ? i : 1, "time", 1, "gate",
                                             "g", "action", "a", "target", "t", "decision", "allow", "by", "b",
                                             "detail", "", "count", 1, "hash", json_sprintf("h%d", i));
                assert_int_equal(append(i ? 7 : 8, row, 1000), 0);
        }

        AuditHead head;
        assert_int_equal(store_audit_head(store, 7, &head, &error), 0);
        assert_int_equal(head.last_seq, 100);
        assert_in_range(head.pruned_seq, 90, 95);
        assert_int_equal(strtoul(head.pruned_hash + 1, NULL, 10), head.pruned_seq);
        assert_int_equal(store_audit_list(store, &(AuditQuery){ .owner = 7, .limit = 200 }, &rows, &error), 0);
        assert_int_equal(json_array_size(rows), 100 - head.pruned_seq);

        assert_int_equal(store_audit_head(store, 8, &head, &error), 0);
        assert_int_equal(head.pruned_seq, 0);
}

static int count_step(void *steps) {
        ++*(unsigned *)steps;
        return 0;
}

/* Of the 1,000 rows, the first ten are the only ones that match all of a filter, and the others match half of it. */
static void no_filter_of_the_audit_log_reads_rows_that_it_leaves_out(void **state) {
        static const struct {
                const char *sandbox;
                bool denied;
        } filters[] = { { "rare", false }, { NULL, true }, { "rare", true } };

        for (uid_t owner = 0; owner < N_ELEMENTS(filters); owner++) {
                AuditQuery query = { owner, 0, filters[owner].sandbox, filters[owner].denied, 100 };
                for (int seq = 1; seq <= 1000; seq++) {
                        bool half = query.sandbox && query.denied;
                        json_auto_t *row = json_pack("{si si ss ss ss ss ss ss ss si ss}", "seq", seq, "time", 1,
                                                     "sandbox", seq <= 10 || (half && seq % 2) ? "rare" : "busy",
                                                     "gate", "g", "action", "a", "target", "t", "decision",
                                                     seq <= 10 || (half && seq % 2 == 0) ? "deny" : "allow", "by", "b",
                                                     "detail", "", "count", 1, "hash", "h");
                        assert_int_equal(append(owner, row, UINT64_MAX), 0);
                }

                static unsigned steps;
                steps = 0;
                sqlite3_progress_handler(store->database, 1, count_step, &steps);
                assert_int_equal(store_audit_skip_to_last(store, &query, 3, &error), 0);
                assert_int_equal(store_audit_list(store, &query, &rows, &error), 0);
                assert_int_equal(json_array_size(rows), 3);
                assert_int_equal(json_get_uint(json_array_get(rows, 0), "seq"), 8);
                assert_in_range(steps, 1, 300);
                json_decref(ptr_move(&rows));
        }
}

static void a_migration_that_fails_leaves_the_old_format(void **state) {
        store_close(ptr_move(&store));
        assert_int_equal(unlink(path), 0);
        sqlite3 *old = NULL;
        sqlite3_open(path, &old);
        /* The second step works on this, and the third does not. */
        sqlite3_exec(old, "CREATE TABLE sandboxes (id); CREATE TABLE audit_heads (owner); PRAGMA user_version = 1",
                     NULL, NULL, NULL);
        int opened = store_open(path, NULL, &store, &error);
        int found = sqlite3_exec(old, "SELECT * FROM networks", NULL, NULL, NULL);
        sqlite3_close(old);
        assert_int_equal(opened, -EIO);
        assert_non_null(strstr(error.message, "sessions"));
        assert_int_equal(found, SQLITE_ERROR);
}

static void a_newer_format_is_refused(void **state) {
        assert_int_equal(database_script(store, "PRAGMA user_version = 999", &error), 0);
        store_close(ptr_move(&store));
        assert_int_equal(store_open(path, NULL, &store, &error), -EOPNOTSUPP);
        assert_non_null(strstr(error.message, "format 999"));
}

static void a_damaged_file_is_reported_and_left_alone(void **state) {
        static const char rubbish[] = "this was a database once, and may be one again";
        store_close(ptr_move(&store));
        assert_int_equal(file_replace(path, rubbish, strlen(rubbish), 0600, &error), 0);
        assert_int_equal(store_open(path, NULL, &store, &error), -EIO);
        assert_non_null(strstr(error.message, "damaged"));

        char *text = NULL;
        assert_int_equal(file_read(path, 1000, &text, NULL, &error), 0);
        bool same = streq(text, rubbish);
        free(text);
        assert_true(same);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
        const struct CMUnitTest tests[] = {
                TEST(rows_come_back_with_their_types_after_reopening),
                TEST(changing_a_sandbox_keeps_its_rows_and_deleting_it_does_not),
                TEST(only_the_oldest_ended_sessions_are_forgotten),
                TEST(the_audit_log_is_pruned_for_each_owner_alone),
                TEST(no_filter_of_the_audit_log_reads_rows_that_it_leaves_out),
                TEST(a_migration_that_fails_leaves_the_old_format),
                TEST(a_newer_format_is_refused),
                TEST(a_damaged_file_is_reported_and_left_alone),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
