#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include <cmocka.h>

#include "daemon/host/files.h"
#include "daemon/host/image-log.h"
#include "daemon/host/initrd.h"
#include "proto/io.h"

static void logins_are_taken_out_of_urls(void **state) {
        static const char *const cases[][2] = {
                { "http://me:secret@m.test/debian", "http://m.test/debian" },
                { "a https://me:p@ss@m.test:8443 b http://t@n.test/", "a https://m.test:8443 b http://n.test/" },
                { "http://m.test/a@b me@m.test", "http://m.test/a@b me@m.test" },
                { "://", "://" },
                { "://@", "://" },
        };
        for (size_t i = 0; i < N_ELEMENTS(cases); i++) {
                scoped_free char *text = text_without_logins(cases[i][0]);
                assert_string_equal(text, cases[i][1]);
        }
}

static void assert_shows(BuildLog *log, const char *line, const char *expected) {
        scoped_free char *shown = build_log_feed(log, line);
        assert_string_equal(shown ? shown : "(nothing)", expected ? expected : "(nothing)");
}

static void progress_counts_the_packages_of_each_round(void **state) {
        BuildLog log = { 0 };
        assert_shows(&log, "step: Using the mirror http://me:secret@m.test", "Using the mirror http://m.test");
        assert_shows(&log, "Get:1 http://m.test trixie InRelease [140 kB]", NULL);
        assert_shows(&log, "0 upgraded, 26 newly installed, 0 to remove and 0 not upgraded.", "Installing 26 packages");
        for (int i = 1; i < 25; i++)
                assert_shows(&log, "Setting up bash (5.2) ...", NULL);
        assert_shows(&log, "Setting up bash (5.2) ...", "Setting up packages: 25 of 26");
        assert_shows(&log, "Setting up bash (5.2) ...", "Setting up packages: 26 of 26");
        assert_shows(&log, "Setting up bash (5.2) ...", NULL);
        assert_shows(&log, "step: \xff", "?");
}

static void a_failure_quotes_the_first_error(void **state) {
        BuildLog log = { 0 };
        Error error;
        assert_shows(&log, "E: Failed to fetch http://me:secret@m.test/InRelease  403  Forbidden", NULL);
        assert_shows(&log, "E: mmdebstrap failed to run", NULL);
        assert_int_equal(build_log_failure(&log, &error), -EIO);
        assert_string_equal(error.message,
                            "cannot build the core image: Failed to fetch http://m.test/InRelease  403  Forbidden");
        assert_non_null(strstr(error.hint, "mirror"));
}

static void a_full_disk_is_told_apart(void **state) {
        BuildLog log = { 0 };
        assert_shows(&log, "mke2fs: No space left on device while writing file", NULL);
        assert_int_equal(build_log_failure(&log, NULL), -ENOSPC);
}

static int folder_setup(void **state) {
        *state = mkdtemp(xstrdup("/tmp/sbx-test-XXXXXX"));
        return *state ? 0 : -1;
}

static int folder_teardown(void **state) {
        scoped_free char *folder = *state;
        return files_remove_tree(folder, NULL);
}

static void put(const char *folder, const char *name, const char *text) {
        scoped_free char *path = xasprintf("%s/%s", folder, name);
        assert_int_equal(file_replace(path, text, strlen(text), 0600, NULL), 0);
}

static size_t header_field(const char *header, size_t index) {
        char digits[9] = "";
        memcpy(digits, header + 6 + 8 * index, 8);
        return strtoul(digits, NULL, 16);
}

static void assert_entry(const char *archive, size_t *offset, const char *name, unsigned mode, const char *content) {
        const char *header = archive + *offset;
        assert_memory_equal(header, "070701", 6);
        assert_string_equal(header + 110, name);
        assert_int_equal(header_field(header, 1), mode);
        assert_int_equal(header_field(header, 6), strlen(content));
        size_t start = (*offset + 110 + header_field(header, 11) + 3) / 4 * 4;
        assert_memory_equal(archive + start, content, strlen(content));
        *offset = (start + strlen(content) + 3) / 4 * 4;
}

/* The kernel passes over a table whose length or checksum is wrong. */
static void assert_acpi_table(const char *archive, size_t *offset) {
        assert_true(starts_with(archive + 110, "kernel/firmware/acpi/"));
        size_t start = (110 + header_field(archive, 11) + 3) / 4 * 4, size = header_field(archive, 6);
        assert_memory_equal(archive + start, ((char[]){ 'S', 'S', 'D', 'T', (char)size, 0, 0, 0 }), 8);
        unsigned char sum = 0;
        for (size_t i = 0; i < size; i++)
                sum += (unsigned char)archive[start + i];
        assert_int_equal(sum, 0);
        *offset = (start + size + 3) / 4 * 4;
}

static void the_initramfs_holds_the_agent_and_the_modules_in_order(void **state) {
        const char *folder = *state;
        put(folder, "agent", "agent");
        put(folder, "order", "z.ko\na.ko\n");
        put(folder, "z.ko", "zz");
        scoped_free char *agent = xasprintf("%s/agent", folder);
        scoped_free char *archive = NULL;
        size_t size, offset = 0;
        Error error;
        assert_int_equal(initrd_pack(agent, folder, &archive, &size, &error), -ENOENT);
        assert_non_null(strstr(error.message, "a.ko"));

        put(folder, "a.ko", "aaaa");
        assert_int_equal(initrd_pack(agent, folder, &archive, &size, &error), 0);
        assert_acpi_table(archive, &offset);
        assert_entry(archive, &offset, "dev", S_IFDIR | 0755, "");
        assert_entry(archive, &offset, "dev/console", S_IFCHR | 0600, "");
        assert_entry(archive, &offset, "init", S_IFREG | 0755, "agent");
        assert_entry(archive, &offset, "modules", S_IFDIR | 0755, "");
        assert_entry(archive, &offset, "modules/z.ko", S_IFREG | 0644, "zz");
        assert_entry(archive, &offset, "modules/a.ko", S_IFREG | 0644, "aaaa");
        assert_entry(archive, &offset, "modules/order", S_IFREG | 0644, "/modules/z.ko\n/modules/a.ko\n");
        assert_entry(archive, &offset, "TRAILER!!!", 0, "");
        assert_int_equal(offset, size);
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(logins_are_taken_out_of_urls),
                cmocka_unit_test(progress_counts_the_packages_of_each_round),
                cmocka_unit_test(a_failure_quotes_the_first_error),
                cmocka_unit_test(a_full_disk_is_told_apart),
                cmocka_unit_test_setup_teardown(the_initramfs_holds_the_agent_and_the_modules_in_order, folder_setup,
                                                folder_teardown),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
