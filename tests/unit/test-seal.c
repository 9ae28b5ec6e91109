#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#include "daemon/core/seal.h"
#include "proto/io.h"

static char folder[32];
static char *path, *sealed;
static SealKey key;
static json_t *content, *opened;
static Error error;

static int set_up(void **state) {
        memcpy(folder, "/tmp/test-seal.XXXXXX", sizeof("/tmp/test-seal.XXXXXX"));
        path = xasprintf("%s/key", mkdtemp(folder));
        content = json_pack("{ss}", "value", "the-value");
        int r = seal_key_load(path, &key, &error);
        sealed = seal(&key, "label", content);
        return r;
}

static int tear_down(void **state) {
        json_decref(ptr_move(&content));
        json_decref(ptr_move(&opened));
        free(sealed);
        unlink(path);
        free(path);
        return rmdir(folder);
}

static void the_key_is_private_and_opens_what_it_sealed_when_loaded_again(void **state) {
        struct stat status;
        SealKey again;
        assert_int_equal(stat(path, &status), 0);
        assert_int_equal(status.st_mode & 0777, 0600);
        assert_int_equal(seal_key_load(path, &again, &error), 0);
        assert_int_equal(unseal(&again, "label", sealed, &opened, &error), 0);
        assert_true(json_equal(opened, content));
}

static void sealed_text_shows_neither_the_value_nor_that_two_are_equal(void **state) {
        char plain[2 * sizeof("the-value")];
        hex_encode("the-value", strlen("the-value"), plain);
        assert_null(strstr(sealed, plain));
        scoped_free char *again = seal(&key, "label", content);
        assert_string_not_equal(sealed, again);
}

static void another_key_or_label_opens_nothing(void **state) {
        assert_int_equal(unseal(&key, "other", sealed, &opened, &error), -EIO);
        unlink(path);
        assert_int_equal(seal_key_load(path, &key, &error), 0);
        assert_int_equal(unseal(&key, "label", sealed, &opened, &error), -EIO);
        assert_null(opened);
}

static void every_changed_digit_and_every_cut_is_noticed(void **state) {
        for (size_t i = strlen(sealed); i-- > 0;) {
                char digit = sealed[i];
                sealed[i] = digit == '0' ? '1' : '0';
                assert_int_equal(unseal(&key, "label", sealed, &opened, &error), -EIO);
                sealed[i] = digit;
        }
        for (size_t i = strlen(sealed); i-- > 0;) {
                sealed[i] = '\0';
                assert_int_equal(unseal(&key, "label", sealed, &opened, &error), -EIO);
        }
        assert_int_equal(unseal(&key, "label", "not hex!", &opened, &error), -EIO);
}

static void a_damaged_key_is_an_error_and_is_not_replaced(void **state) {
        struct stat status;
        assert_int_equal(file_replace(path, "short", 5, 0600, &error), 0);
        assert_int_equal(seal_key_load(path, &key, &error), -EIO);
        assert_non_null(strstr(error.message, path));
        assert_int_equal(stat(path, &status), 0);
        assert_int_equal(status.st_size, 5);
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test_setup_teardown(the_key_is_private_and_opens_what_it_sealed_when_loaded_again, set_up,
                                                tear_down),
                cmocka_unit_test_setup_teardown(sealed_text_shows_neither_the_value_nor_that_two_are_equal, set_up,
                                                tear_down),
                cmocka_unit_test_setup_teardown(another_key_or_label_opens_nothing, set_up, tear_down),
                cmocka_unit_test_setup_teardown(every_changed_digit_and_every_cut_is_noticed, set_up, tear_down),
                cmocka_unit_test_setup_teardown(a_damaged_key_is_an_error_and_is_not_replaced, set_up, tear_down),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
