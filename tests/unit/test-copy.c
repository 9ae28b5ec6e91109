/* What comes back from a private copy, with trees that no honest git would make. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/copy/git-settings.h"
#include "client/copy/merge.h"
#include "client/copy/review.h"
#include "proto/io.h"
#include "proto/limits.h"

#define ZERO "0000000000000000000000000000000000000000"
#define IDS ZERO " " ZERO " " ZERO " " ZERO " " ZERO "\n"

static Returned *returned;
static Changes changes;
static Landing *landing;
static Error error;
static char scratch[64];

static int set_up(void **state) {
        returned = returned_new();
        snprintf(scratch, sizeof(scratch), "/tmp/test-copy-XXXXXX");
        return !mkdtemp(scratch) || chdir(scratch) || mkdir("target", 0755) || mkdir("outside", 0755) ||
               landing_open("target", &landing, &error);
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *place) {
        return remove(path);
}

static int tear_down(void **state) {
        changes_clear(&changes);
        returned_free(returned);
        landing_free(landing);
        return nftw(scratch, remove_one, 16, FTW_DEPTH | FTW_PHYS);
}

static git_oid blob(const char *text) {
        git_oid id;
        assert_int_equal(git_odb_write(&id, returned->odb, text, strlen(text), GIT_OBJECT_BLOB), 0);
        return id;
}

/* Each entry is "MODE NAME", and all name `target`. */
static git_oid tree(git_oid target, const char *const *entries) {
        char data[1024];
        size_t size = 0;
        for (; *entries; entries++) {
                size += (size_t)snprintf(data + size, sizeof(data) - size, "%s", *entries) + 1;
                memcpy(data + size, target.id, GIT_OID_RAWSZ);
                size += GIT_OID_RAWSZ;
        }
        git_oid id;
        assert_int_equal(git_odb_write(&id, returned->odb, data, size, GIT_OBJECT_TREE), 0);
        return id;
}
#define TREE(target, ...) tree(target, (const char *[]){ __VA_ARGS__, NULL })

static int compare(git_oid after) {
        changes_clear(&changes);
        return compare_trees(returned->objects, NULL, &after, &changes, &error);
}

static void no_path_leads_out_or_into_git(void **state) {
        static const char *const bad[] = { "40000 ..",
                                           "40000 .",
                                           "40000 a/..",
                                           "40000 /etc",
                                           "40000 .git",
                                           "40000 .GiT",
                                           "40000 .git. ",
                                           "40000 GIT~1",
                                           "40000 .g\xe2\x80\x8cit",
                                           "40000 .git::$INDEX_ALLOCATION" };
        git_oid inner = TREE(blob("x"), "100644 config");
        for (size_t i = 0; i < N_ELEMENTS(bad); i++) {
                git_oid folder = TREE(inner, bad[i]), nested = TREE(folder, "40000 sub");
                assert_int_equal(compare(folder), -EPERM);
                assert_int_equal(compare(nested), -EPERM);
                /* Nor may a removal. */
                assert_int_equal(compare_trees(returned->objects, &folder, &inner, &changes, &error), -EPERM);
        }
        assert_int_equal(compare(TREE(inner, "40000 ...", "40000 .github")), 0);
        assert_int_equal(changes.count, 2);
        assert_string_equal(changes.at[1].path, ".github/config");
}

static void a_malformed_tree_is_refused(void **state) {
        git_oid file = blob("x");
        assert_int_equal(compare(TREE(file, "120000 a", "100644 a.b", "40000 a")), -EBADMSG);
        assert_non_null(strstr(error.message, "twice"));
        assert_int_equal(compare(TREE(file, "100644 b", "100644 a")), -EBADMSG);
        assert_int_equal(compare(TREE(file, "104755 a")), -EBADMSG);
        assert_int_equal(compare(TREE(file, "40000 a")), -EBADMSG);
}

static void trees_that_multiply_or_nest_meet_a_limit(void **state) {
        git_oid deep = TREE(blob("x"), "100644 a"),
                wide = TREE(blob("x"), "100644 a", "100644 b", "100644 c", "100644 d");
        for (size_t i = 0; i < LIMIT_COPY_DEPTH; i++)
                deep = TREE(deep, "40000 d");
        assert_int_equal(compare(deep), 0);
        assert_int_equal(compare(TREE(deep, "40000 d")), -E2BIG);
        for (size_t i = 0; i < 20; i++)
                wide = TREE(wide, "40000 a", "40000 b", "40000 c", "40000 d");
        assert_int_equal(compare(wide), -E2BIG);
}

static int parse(const char *text) {
        returned_free(returned);
        returned = returned_new();
        struct evbuffer *input = evbuffer_new();
        int r = 0;
        for (; r == 0 && *text; text++) {
                evbuffer_add(input, text, 1);
                r = returned_take(returned, input, &error);
        }
        r = r < 0 ? r : returned_end(returned, input, &error);
        evbuffer_free(input);
        return r;
}

static void an_answer_is_checked_before_it_is_kept(void **state) {
        git_oid id = blob("a\nb");
        assert_int_equal(parse(IDS ZERO " blob 3\na\nb\n" ZERO " blob 0\n\n"), 0);
        assert_true(git_odb_exists(returned->odb, &id));
        assert_int_equal(parse(""), -EBADMSG);
        assert_int_equal(parse(IDS ZERO " blob 3\na\n"), -EBADMSG);
        assert_int_equal(parse(IDS ZERO " blob 1\nab\n"), -EBADMSG);
        assert_int_equal(parse(IDS ZERO " blob -1\n"), -EBADMSG);
        assert_int_equal(parse(IDS ZERO " OFS_DELTA 0\n\n"), -EBADMSG);
        assert_int_equal(parse(IDS ZERO " blob 268435457\n"), -EFBIG);
}

static bool is_held(const char *path, const char *link_target) {
        json_auto_t *places = json_pack("[s]", "tools/hooks"), *include = json_pack("[s]", "mine/.envrc");
        json_auto_t *hide = json_pack("[ss]", "config/prod.yaml", "vault/");
        Review review = { .hidden = { "/w", hide }, .git_places = places, .include = include };
        scoped_free char *name = xstrdup(path);
        Change change = { name, .after = { link_target ? GIT_FILEMODE_LINK : GIT_FILEMODE_BLOB,
                                           blob(link_target ? link_target : "") } };
        return review_objection(&review, returned, &change);
}

static void what_the_host_would_run_or_follow_is_held_back(void **state) {
        assert_false(is_held("src/main.c", NULL) || is_held(".env.example", NULL) || is_held("tools/hooks.md", NULL));
        assert_false(is_held("mine/.envrc", NULL) || is_held("a/b/link", "../../c/d") || is_held("link", "./a"));
        assert_true(is_held(".envrc", NULL) && is_held("a/.env", NULL) && is_held("Tools/hooks/pre-commit", NULL));
        assert_true(is_held("tools", "a") && is_held(".vscode", "a") && is_held("docs/HEAD", NULL));
        assert_true(is_held("link", "/etc") && is_held("a/link", "../../b") && is_held("a/link", "b/.."));
        assert_true(is_held("link", ".git/hooks") && is_held("public/a.txt", "../.env") && is_held("link", ""));
        /* To macOS these are .vscode, .husky, .pre-commit-config.yaml and id_rsa. */
        assert_true(is_held(".v\u017fcode/tasks.json", NULL) && is_held(".hus\u212ay/pre-commit", NULL));
        assert_true(is_held(".pre-commit-con\ufb01g.yaml", NULL) && is_held("link", "id_r\u017fa"));
        assert_false(is_held("stra\u00dfe/\ufb03.txt", NULL));
        assert_true(is_held("public/a", "../config/prod.yaml") && is_held("config/a", "prod.yaml"));
        assert_true(is_held("link", "vault") && !is_held("link", "prod.yaml"));
}

static void add_file(const char *path, const char *text) {
        scoped_fd fd = landing_add_file(landing, path, 06755, &error);
        assert_true(fd >= 0 && write_all(fd, text, strlen(text)) == 0);
}

static bool holds(const char *path, const char *wanted) {
        scoped_free char *text = NULL;
        return file_read(path, 100, &text, NULL, NULL) == 0 && streq(text, wanted);
}

static void land_anew(void) {
        landing_free(landing);
        assert_int_equal(landing_open("target", &landing, &error), 0);
}

static void nothing_lands_through_a_symlink(void **state) {
        static const char *const bad[] = { "", "/a", "../a", "a/../../b", "a//b", "a/", "./a" };
        for (size_t i = 0; i < N_ELEMENTS(bad); i++)
                assert_int_equal(landing_add_file(landing, bad[i], 0644, &error), -EINVAL);

        assert_int_equal(landing_add_symlink(landing, "new", "../outside", &error), 0);
        add_file("new/file", "x");
        assert_int_equal(landing_commit(landing, &error), -ENOTDIR);
        land_anew();
        assert_int_equal(symlink("../outside", "target/old") | symlink("../outside/file", "target/link"), 0);
        add_file("old/file", "x");
        assert_int_equal(landing_commit(landing, &error), -ENOTDIR);
        land_anew();
        add_file("link", "x");
        assert_int_equal(landing_commit(landing, &error), 0);

        struct stat status;
        assert_true(lstat("target/link", &status) == 0 && S_ISREG(status.st_mode) && !(status.st_mode & 06000));
        assert_int_equal(rmdir("outside"), 0);
}

static void a_landing_that_fails_changes_nothing(void **state) {
        add_file("kept", "old");
        add_file("a/b/gone", "old");
        add_file("full/file", "old");
        assert_int_equal(landing_commit(landing, &error), 0);

        for (int fails = 1; fails >= 0; fails--) {
                land_anew();
                assert_int_equal(landing_add_removal(landing, "a/b/gone", &error), 0);
                add_file("kept", "new");
                add_file("a", "new");
                add_file("made/file", "new");
                if (fails)
                        add_file("full", "new");
                assert_int_equal(landing_commit(landing, &error), fails ? -EISDIR : 0);
                assert_true(holds("target/kept", fails ? "old" : "new") && holds("target/full/file", "old"));
                assert_true(fails ? holds("target/a/b/gone", "old") : holds("target/a", "new"));
                assert_int_equal(access("target/made", F_OK), -fails);
        }
}

/* A hard link stands in for a file system that ignores case. */
static void a_rename_to_another_case_is_not_taken_for_done(void **state) {
        git_oid old = blob("old"), before = TREE(old, "100644 README"),
                after = TREE(old, "100644 other", "100644 readme");
        Outcome outcomes[3];
        assert_int_equal(file_replace("target/README", "old", 3, 0644, NULL), 0);
        assert_int_equal(link("target/README", "target/readme") | link("target/README", "target/other"), 0);
        assert_int_equal(compare_trees(returned->objects, &before, &after, &changes, &error), 0);
        assert_int_equal(changes.count, N_ELEMENTS(outcomes));
        for (size_t i = 0; i < N_ELEMENTS(outcomes); i++)
                assert_int_equal(merge_decide(returned, landing, "target", &changes.at[i], &outcomes[i], &error), 0);

        merge_follow_respellings(&changes, outcomes);
        for (size_t i = 0; i < N_ELEMENTS(outcomes); i++)
                assert_true(!outcomes[i].conflict && outcomes[i].needed == !streq(changes.at[i].path, "other"));
}

static void a_remote_loses_its_credentials(void **state) {
        static const char *const cases[][2] = {
                { "https://me:word@host.test/a.git", "https://host.test/a.git" },
                { "https://token@host.test:8443/a.git?private_token=x", "https://host.test:8443/a.git" },
                { "https://me:w/o@rd@host.test/a.git", "https://host.test/a.git" },
                { "https://me:w#rd@host.test/a.git", NULL },
                { "ssh://git:word@host.test/a.git", "ssh://git@host.test/a.git" },
                { "git@host.test:a.git", "git@host.test:a.git" },
                { "me:word@host.test:a.git", "host.test:a.git" },
                { "ssh://[::1]/a.git", "ssh://[::1]/a.git" },
                { "../other", "../other" },
                { "ext::curl -u me:word host.test", NULL },
        };
        for (size_t i = 0; i < N_ELEMENTS(cases); i++) {
                scoped_free char *url = url_without_credentials(cases[i][0]);
                assert_string_equal(url ? url : "none", cases[i][1] ? cases[i][1] : "none");
        }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
        const struct CMUnitTest tests[] = {
                TEST(no_path_leads_out_or_into_git),
                TEST(a_malformed_tree_is_refused),
                TEST(trees_that_multiply_or_nest_meet_a_limit),
                TEST(an_answer_is_checked_before_it_is_kept),
                TEST(what_the_host_would_run_or_follow_is_held_back),
                TEST(nothing_lands_through_a_symlink),
                TEST(a_landing_that_fails_changes_nothing),
                TEST(a_rename_to_another_case_is_not_taken_for_done),
                TEST(a_remote_loses_its_credentials),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
