#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/ledger/ledger.h"
#include "proto/limits.h"

typedef struct Fixture {
        int fd;
        Ledger *ledger, *other;
        char listing[4096];
} Fixture;

static Ledger *reopen(const Fixture *fixture) {
        char path[64];
        snprintf(path, sizeof path, "/proc/self/fd/%d", fixture->fd);
        return ledger_new(open(path, O_RDWR));
}

static int setup(void **state) {
        Fixture *fixture = *state = xnew(Fixture);
        fixture->fd = memfd_create("ledger", 0);
        fixture->ledger = reopen(fixture);
        return 0;
}

static int teardown(void **state) {
        Fixture *fixture = *state;
        ledger_free(fixture->ledger);
        ledger_free(fixture->other);
        close(fixture->fd);
        free(fixture);
        return 0;
}

static void add(Ledger *ledger, LedgerStep step, unsigned flags, const char *path, const char *other) {
        ledger_add(ledger, &(LedgerRecord){ step, flags, path, other, other ? strlen(other) + 1 : 0 });
}

static bool note(const LedgerChange *change, void *userdata) {
        char *listing = ((Fixture *)userdata)->listing;
        size_t used = strlen(listing);
        snprintf(listing + used, 4096 - used, "%c %s%s%s%s;", change->change[0], change->from ?: "",
                 change->from ? ">" : "", change->path, change->folder ? "/" : "");
        return used < 2048;
}

static int read_again(Fixture *fixture) {
        ledger_free(fixture->other);
        fixture->other = reopen(fixture);
        return ledger_refresh(fixture->other, NULL);
}

/* As sbxd would see it. */
static const char *stored(Fixture *fixture) {
        assert_int_equal(read_again(fixture), 0);
        fixture->listing[0] = 0;
        ledger_list(fixture->other, note, fixture);
        return fixture->listing;
}

static void lists_the_net_effect(void **state) {
        Fixture *fixture = *state;
        Ledger *ledger = fixture->ledger;
        add(ledger, LEDGER_CREATE, 0, "tmp/gone", NULL);
        add(ledger, LEDGER_REMOVE, 0, "tmp/gone", NULL);
        add(ledger, LEDGER_RENAME, 0, "there", "back");
        add(ledger, LEDGER_RENAME, 0, "back", "there");
        assert_string_equal(stored(fixture), "");

        add(ledger, LEDGER_CREATE, 0, "a.tmp", NULL);
        add(ledger, LEDGER_RENAME, NODE_OWN | NODE_EXISTED, "a.tmp", "a");
        add(ledger, LEDGER_REMOVE, 0, "b", NULL);
        add(ledger, LEDGER_CREATE, 0, "b", NULL);
        add(ledger, LEDGER_WRITE, 0, "c", NULL);
        add(ledger, LEDGER_REMOVE, 0, "c", NULL);
        add(ledger, LEDGER_CREATE, NODE_FOLDER, "empty", NULL);
        add(ledger, LEDGER_CREATE, 0, ".git/objects/ab/cd", NULL);
        assert_string_equal(stored(fixture), "m a;m b;d c;a empty/;m .git/;");
}

static void follows_a_renamed_folder(void **state) {
        Fixture *fixture = *state;
        add(fixture->ledger, LEDGER_CREATE, 0, "src/new", NULL);
        add(fixture->ledger, LEDGER_RENAME, NODE_FOLDER, "src", "lib");
        add(fixture->ledger, LEDGER_RENAME, 0, "lib/deep/x", "y");
        add(fixture->ledger, LEDGER_REMOVE, 0, "y", NULL);
        assert_string_equal(stored(fixture), "r src>lib/;a lib/new;d lib/deep/x;");
        scoped_free char *origin = ledger_origin(fixture->other, "lib/a/b", NULL);
        assert_string_equal(origin, "src/a/b");
        assert_null(ledger_origin(fixture->other, "libs/a", NULL));
}

static void stays_small_and_is_shared_across_compaction(void **state) {
        Fixture *fixture = *state;
        add(fixture->ledger, LEDGER_RENAME, 0, "old", "new");
        ledger_add(fixture->ledger, &(LedgerRecord){ LEDGER_FACT, 0, "key", "a\0b", 3 });
        assert_int_equal(read_again(fixture), 0);
        for (uint64_t i = 1; i <= 100000; i++)
                ledger_add(fixture->ledger, &(LedgerRecord){ LEDGER_MARK, .mark = { 0, 7, i, 0, MARK_SET } });
        assert_in_range(lseek(fixture->fd, 0, SEEK_END), 1, 4 * MIB);

        add(fixture->other, LEDGER_CREATE, 0, "second", NULL);
        add(fixture->ledger, LEDGER_CREATE, 0, "first", NULL);
        assert_string_equal(stored(fixture), "r old>new;a second;a first;");
        assert_int_equal(ledger_mark(fixture->other, 0, 7)->size, 100000);
        assert_memory_equal(ledger_fact(fixture->other, "key", NULL), "a\0b", 4);
        assert_false(ledger_is_incomplete(fixture->other));
}

static void a_torn_record_ends_the_log(void **state) {
        Fixture *fixture = *state;
        add(fixture->ledger, LEDGER_CREATE, 0, "kept", NULL);
        add(fixture->ledger, LEDGER_CREATE, 0, "torn", NULL);
        assert_int_equal(ftruncate(fixture->fd, lseek(fixture->fd, 0, SEEK_END) - 2), 0);
        assert_string_equal(stored(fixture), "a kept;");
        add(fixture->other, LEDGER_CREATE, 0, "next", NULL);
        assert_string_equal(stored(fixture), "a kept;a next;");

        assert_int_equal(pwrite(fixture->fd, "\x09", 1, 8), 1);
        assert_int_equal(read_again(fixture), -EBADMSG);
        assert_true(ledger_is_incomplete(fixture->other));
}

/* sbxd reads what a guard wrote, which need not make sense. */
static void survives_senseless_records(void **state) {
        static const char *const paths[] = { "a", "b", "a/a", "a/b", "b/a/b", "", "/", "a//b", "a/", ".git" };
        Fixture *fixture = *state;
        unsigned seed = 1;
        for (int i = 0; i < 20000; i++)
                add(fixture->ledger, LEDGER_MARK + rand_r(&seed) % LEDGER_NODE, rand_r(&seed) % 64,
                    paths[rand_r(&seed) % N_ELEMENTS(paths)], paths[rand_r(&seed) % N_ELEMENTS(paths)]);
        ledger_list(fixture->ledger, note, fixture);
        scoped_free char *written = xstrdup(fixture->listing);
        assert_string_equal(stored(fixture), written);
}

static void says_when_it_is_full(void **state) {
        Fixture *fixture = *state;
        fixture->other = ledger_new(-1);
        for (uint64_t i = 0; i <= LIMIT_LEDGER_ENTRIES; i++) {
                assert_false(ledger_is_incomplete(fixture->other));
                ledger_add(fixture->other, &(LedgerRecord){ LEDGER_MARK, .mark = { 0, i, 0, 0, MARK_SET } });
        }
        assert_true(ledger_is_incomplete(fixture->other));
        assert_non_null(ledger_mark(fixture->other, 0, LIMIT_LEDGER_ENTRIES - 1));
        assert_null(ledger_mark(fixture->other, 0, LIMIT_LEDGER_ENTRIES));
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test_setup_teardown(lists_the_net_effect, setup, teardown),
                cmocka_unit_test_setup_teardown(follows_a_renamed_folder, setup, teardown),
                cmocka_unit_test_setup_teardown(stays_small_and_is_shared_across_compaction, setup, teardown),
                cmocka_unit_test_setup_teardown(a_torn_record_ends_the_log, setup, teardown),
                cmocka_unit_test_setup_teardown(survives_senseless_records, setup, teardown),
                cmocka_unit_test_setup_teardown(says_when_it_is_full, setup, teardown),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
