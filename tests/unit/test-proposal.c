#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#include "client/catalogue/survey.h"
#include "client/catalogue/untrusted.h"
#include "proto/io.h"
#include "proto/schema.h"

#define REMOTE "[remote \"origin\"]\n\turl = https://forge.test/a.git\n"

/* Each test runs in a new folder, which is also the home folder. */
static int enter_folder(void **state) {
        char template[] = "/tmp/test-proposal-XXXXXX";
        *state = realpath(mkdtemp(template), NULL);
        return chdir(*state) || setenv("HOME", *state, 1);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
        return remove(path);
}

static int leave_folder(void **state) {
        scoped_free char *folder = *state;
        return chdir("/") || nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void put(const char *path, const char *text) {
        for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
                scoped_free char *folder = strndup(path, (size_t)(slash - path));
                mkdir(folder, 0700);
        }
        assert_int_equal(file_replace(path, text, strlen(text), 0600, NULL), 0);
}

static void assert_finds(const char *folder, const char *common, const char *expected) {
        json_auto_t *findings = survey_project(folder, common);
        char words[256] = "";
        for (size_t i = 0; i < 2 * json_array_size(findings); i++) {
                const char *word = json_get_string(json_array_get(findings, i / 2), i % 2 ? "rule" : "tool");
                if (word)
                        snprintf(words + strlen(words), sizeof(words) - strlen(words), "%s%s", *words ? " " : "", word);
        }
        assert_string_equal(words, expected);
}

static void a_projects_files_name_its_tools_and_registries(void **state) {
        assert_finds(".", NULL, "");
        put("package.json", "{}");
        put("setup.py", "");
        put("requirements.txt", "");
        put("CMakeLists.txt", "");
        put(".git/config", REMOTE);
        assert_finds(".", NULL, "node @npm python @pypi c forge.test");
}

static void a_pinned_version_is_only_ever_digits(void **state) {
        static const char *const pins[][3] = {
                { ".nvmrc", "v22.3.0\n", "node@22 @npm" },
                { ".nvmrc", "\xef\xbb\xbf# ours\r\n\r\n20\r\n", "node@20 @npm" },
                { ".nvmrc", "22; rm -rf /", "node@22 @npm" },
                { ".nvmrc", "lts/iron", "node @npm" },
                { ".nvmrc", "123456789", "node @npm" },
                { ".tool-versions", "ruby 3.1\nnodejs 18.1.0\n", "node@18 @npm" },
        };
        put("package.json", "{}");
        for (size_t i = 0; i < N_ELEMENTS(pins); i++) {
                put(pins[i][0], pins[i][1]);
                assert_finds(".", NULL, pins[i][2]);
        }
        put("py/setup.py", "");
        put("py/.python-version", "3.12.4");
        assert_finds("py", NULL, "python@3.12 @pypi");
        put("py/.python-version", "3");
        assert_finds("py", NULL, "python @pypi");
}

static void the_parts_of_a_repository_count_if_its_top_says_nothing(void **state) {
        put("repo/front/package.json", "{}");
        put("repo/back/go.mod", "");
        put("outside/pom.xml", "");
        assert_int_equal(symlink("../outside", "repo/linked"), 0);
        assert_finds("repo", NULL, "");
        put("repo/.git/HEAD", "");
        assert_finds("repo", NULL, "node @npm go @go");
        put("repo/Cargo.toml", "");
        assert_finds("repo", NULL, "rust @cargo");
}

static void no_symlink_or_fifo_is_read(void **state) {
        put("other/.git/config", REMOTE);
        put("other/.nvmrc", "22");
        put("work/package.json", "{}");
        assert_int_equal(symlink("../other/.git", "work/.git"), 0);
        assert_int_equal(symlink("../other/.nvmrc", "work/.nvmrc"), 0);
        assert_int_equal(mkfifo("work/.node-version", 0600), 0);
        assert_finds("work", NULL, "node @npm");
        assert_finds("work", "other/.git", "node @npm forge.test");
}

static void a_file_is_read_up_to_its_limit(void **state) {
        scoped_free char *text = NULL;
        put("a/b", "12345");
        assert_int_equal(untrusted_read(".", "a/b", 4, &text, NULL, NULL), -EMSGSIZE);
        assert_int_equal(untrusted_read(".", "a", 5, &text, NULL, NULL), -EINVAL);
        assert_int_equal(untrusted_read(".", "a/b", 5, &text, NULL, NULL), 0);
        assert_string_equal(text, "12345");
}

static void a_remote_gives_one_named_host_and_no_login(void **state) {
        static const char *const remotes[][2] = {
                { "https://me:token@Forge.Test/a.git", "forge.test" },
                { "\"https://forge.test:8443/a@b.test\" ; ours", "forge.test:8443" },
                { "git@forge.test:me/a.git\r", "forge.test:22" },
                { "ssh://git@forge.test:2222/a", "forge.test:2222" },
                { "git://forge.test/a", "forge.test:9418" },
                { "/srv/git/a.b:c", NULL },
                { "file:///srv/git", NULL },
                { "ext.test::sh", NULL },
                { "work:me/a", NULL },
                { "https://*.forge.test/", NULL },
                { "https://127.0.0.1:80/", NULL },
                { "https://host.sbx.internal:5432/", NULL },
                { "https://a\033[2J.test/", NULL },
                { "", NULL },
        };
        for (size_t i = 0; i < N_ELEMENTS(remotes); i++) {
                scoped_free char *config = xasprintf("[remote \"origin\"]\n  url = %s\n", remotes[i][0]);
                scoped_free char *rule = remote_rule(config);
                if (!streq(rule, remotes[i][1]))
                        fail_msg("%s gave %s", remotes[i][0], rule ? rule : "nothing");
        }
}

static void origin_comes_before_other_remotes(void **state) {
#define OTHERS "[submodule \"s\"]\nurl=https://sub.test\n[remote \"fork\"]\nURL=https://fork.test\n"
        scoped_free char *first = remote_rule(OTHERS), *origin = remote_rule(OTHERS REMOTE);
        assert_string_equal(first, "fork.test");
        assert_string_equal(origin, "forge.test");
}

static void the_root_is_the_nearest_repository_but_never_home(void **state) {
        put(".git/HEAD", "");
        put("loose/file", "");
        put("repo/.git/HEAD", "");
        put("repo/a/b/file", "");
        scoped_free char *root = survey_repository_root("repo/a/b"), *expected = realpath("repo", NULL);
        assert_string_equal(root, expected);
        assert_null(survey_repository_root("repo"));
        assert_null(survey_repository_root("loose"));
}

#define in_folder(test) cmocka_unit_test_setup_teardown(test, enter_folder, leave_folder)

int main(void) {
        const struct CMUnitTest tests[] = {
                in_folder(a_projects_files_name_its_tools_and_registries),
                in_folder(a_pinned_version_is_only_ever_digits),
                in_folder(the_parts_of_a_repository_count_if_its_top_says_nothing),
                in_folder(no_symlink_or_fifo_is_read),
                in_folder(a_file_is_read_up_to_its_limit),
                cmocka_unit_test(a_remote_gives_one_named_host_and_no_login),
                cmocka_unit_test(origin_comes_before_other_remotes),
                in_folder(the_root_is_the_nearest_repository_but_never_home),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
