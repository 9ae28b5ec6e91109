#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "daemon/core/secret-catalogue.h"
#include "proto/schema.h"

static char *placeholder;
static json_t *made;

static int tear_down(void **state) {
        free(ptr_move(&placeholder));
        json_decref(ptr_move(&made));
        return 0;
}

static const char *placeholder_for(const char *name, const char *value) {
        free(placeholder);
        return placeholder = placeholder_new(name, value);
}

static const char *first_host(const char *name) {
        json_decref(made);
        made = secret_known_hosts(name);
        return json_string_value(json_array_get(made, 0));
}

static void only_a_well_known_name_has_hosts(void **state) {
        assert_string_equal(first_host("GH_TOKEN"), "github.com");
        assert_string_equal(first_host(AWS_SESSION_TOKEN), "*.amazonaws.com");
        assert_string_equal(first_host("CODEX_OAUTH_TOKEN"), "chatgpt.com");
        assert_null(first_host("gh_token"));
        assert_null(first_host("MY_TOKEN"));
}

static void git_is_offered_a_forges_token_but_no_models_key(void **state) {
        assert_string_equal(secret_git_username("GH_TOKEN"), "x-access-token");
        assert_string_equal(secret_git_username("MY_TOKEN"), "oauth2");
        assert_null(secret_git_username("ANTHROPIC_API_KEY"));
        assert_null(secret_git_username(AWS_SECRET_KEY));
        assert_null(secret_git_username("NPM_TOKEN_FORGE_TEST"));
}

static void a_placeholder_keeps_only_the_known_prefix_and_the_length(void **state) {
        static const char value[] = "sk-ant-oat01-ZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZZ";
        assert_true(starts_with(placeholder_for("ANTHROPIC_API_KEY", value), "sk-ant-oat01-"));
        assert_int_equal(strlen(placeholder), strlen(value));
        assert_null(strchr(placeholder, 'Z'));
        assert_null(strchr(placeholder_for("MY_TOKEN", "ZZZ_ZZZ"), 'Z'));
        assert_true(starts_with(placeholder_for("GH_TOKEN", NULL), "ghp_"));
}

static void a_placeholder_is_never_short_huge_or_the_same_twice(void **state) {
        char huge[5000] = { 0 };
        memset(huge, 'Z', sizeof(huge) - 1);
        assert_int_equal(strlen(placeholder_for("MY_TOKEN", huge)), 200);
        assert_int_equal(strlen(placeholder_for("MY_TOKEN", "ghp_")), strlen("ghp_") + 24);
        scoped_free char *again = placeholder_new("MY_TOKEN", "ghp_");
        assert_string_not_equal(placeholder, again);
}

static void the_aws_names_are_one_credential_with_two_variables(void **state) {
        assert_string_equal(secret_principal_name(AWS_KEY_ID), AWS_SECRET_KEY);
        assert_string_equal(secret_principal_name("GH_TOKEN"), "GH_TOKEN");
        assert_true(starts_with(placeholder_for(AWS_SECRET_KEY, "Z"), "AKIA"));
        assert_int_equal(strspn(placeholder, "ABCDEFIK0123456789"), 20);

        made = json_object();
        placeholder_export(AWS_SECRET_KEY, placeholder, made);
        assert_int_equal(json_object_size(made), 2);
        assert_string_equal(json_get_string(made, AWS_KEY_ID), placeholder);
        assert_int_equal(strlen(json_get_string(made, AWS_SECRET_KEY)), 40);
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test_teardown(only_a_well_known_name_has_hosts, tear_down),
                cmocka_unit_test_teardown(git_is_offered_a_forges_token_but_no_models_key, tear_down),
                cmocka_unit_test_teardown(a_placeholder_keeps_only_the_known_prefix_and_the_length, tear_down),
                cmocka_unit_test_teardown(a_placeholder_is_never_short_huge_or_the_same_twice, tear_down),
                cmocka_unit_test_teardown(the_aws_names_are_one_credential_with_two_variables, tear_down),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
