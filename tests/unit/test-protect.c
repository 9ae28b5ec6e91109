#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "daemon/guard/policy/git-settings.h"
#include "proto/hidden.h"
#include "proto/limits.h"
#include "proto/protected.h"

#define EACH(variable, ...)                                                                                       \
        for (const char *const *each = (const char *const[]){ __VA_ARGS__, NULL }, *variable; (variable = *each); \
             each++)

static bool hides(const char *hide, const char *unhide, const char *path, bool is_folder) {
        json_auto_t *hidden = json_pack("[s*]", hide);
        json_auto_t *shown = json_pack("[s*]", unhide);
        return hidden_matches(&(HiddenRules){ "/home/u/app", hidden, shown }, path, is_folder);
}

static void secrets_are_known_by_name(void **state) {
        EACH(path, ".env", "a/b/.env", ".ENV", ".env.local", ".env.production.local", ".env-dev", "prod.env", ".env~",
             ".env.swp", "#.env#", ".env.example.real", "id_rsa", "id_ed25519_work", ".id_rsa.swp", "tls/server.key",
             "server.key.bak", "aws.pem", "privkey.pem", "cert-key.pem", "a.p12", "a.jks", ".netrc", ".git-credentials",
             ".dev.vars", "my_node_modules/.env", "ssh_host_rsa_key")
        if (!hides(NULL, NULL, path, false))
                fail_msg("%s is not hidden", path);
        EACH(path, ".env.example", ".env.local.sample", ".env.template", "example.env", ".envrc", "env.js",
             "id_rsa.pub", "cacert.pem", "fullchain.pem", "public.pem", "keyboard.c", "node_modules/a/test/key.pem",
             ".env/bin/python", ".git/refs/heads/fix.key", "lib/site-packages/a/.env", "")
        if (hides(NULL, NULL, path, false))
                fail_msg("%s is hidden", path);
        assert_false(hides(NULL, NULL, ".env", true));
}

static void globs_match_names_paths_and_folders(void **state) {
        EACH(glob, "*.yaml", "PROD.yaml", "config", "config/", "config/*.yaml", "./config/prod.yaml", "/config",
             "**/prod.*", "config/**", "config/**/prod.yaml", "/home/u/app/config/prod.yaml", "/home/*/app/config",
             "/**/prod.yaml")
        if (!hides(glob, NULL, "config/prod.yaml", false))
                fail_msg("%s does not match", glob);
        EACH(glob, "*.yml", "prod.yaml/", "/prod.yaml", "app", "app/config", "conf", "config/*/prod.yaml", "/home/v/**")
        if (hides(glob, NULL, "config/prod.yaml", false))
                fail_msg("%s matches", glob);
        assert_false(hides("config/*.yaml", NULL, "sub/config/prod.yaml", false));
        assert_true(hides("config/", NULL, "sub/config", true));
        assert_false(hides("config/**", NULL, "config", true));
}

static void unhiding_wins_and_opens_the_way(void **state) {
        assert_false(hides(NULL, ".env", "a/.env", false));
        assert_true(hides(NULL, "/.env", "a/.env", false));
        assert_true(hides(NULL, ".env", ".ENV", false));
        assert_false(hides("vault", "vault/a/readme", "vault/a", true));
        assert_false(hides("vault", "vault/a/readme", "vault/a/readme", false));
        assert_true(hides("vault", "vault/a/readme", "vault/a/other", false));
        assert_true(hides("vault", "vault/a/readme", "vault/b", true));
}

static void a_glob_that_cannot_match_is_refused(void **state) {
        EACH(glob, "", "/", ".", "../a", "a/../b", "~/a")
        assert_int_equal(hidden_glob_check(glob, NULL), -EINVAL);
        char glob[LIMIT_HIDE_GLOB_BYTES + 2] = "";
        memset(glob, 'a', LIMIT_HIDE_GLOB_BYTES);
        assert_int_equal(hidden_glob_check(glob, NULL), 0);
        glob[LIMIT_HIDE_GLOB_BYTES] = 'a';
        assert_int_equal(hidden_glob_check(glob, NULL), -EINVAL);
}

static void what_the_host_runs_is_known_by_name(void **state) {
        EACH(path, ".envrc", "a/.EnvRC", ".husky", ".husky/_/h", "a/.vscode/tasks.json", "a.code-workspace",
             ".mcp.json", ".claude/hooks/a/b.py", ".devcontainer/a/devcontainer.json", "OpenCode.json",
             ".husky/node_modules/a")
        if (!protected_name(path))
                fail_msg("%s is not protected", path);
        EACH(path, "", "a.envrc", ".vscode", ".vscode/extensions.json", "tasks.json", "src/hooks/use.js",
             ".claude/commands/a.md", "node_modules/a/.vscode/tasks.json")
        if (protected_name(path))
                fail_msg("%s is protected", path);
        assert_true(protected_name_follows("a/.vscode"));
        assert_false(protected_name_follows("a/.vscode/b"));
}

static bool is_sub(const char *value, void *userdata) {
        return streq(value, "../../../sub");
}

static bool harmless(const char *before, const char *after) {
        scoped(git_settings_free) GitSettings *old = git_settings_parse(before, strlen(before));
        scoped(git_settings_free) GitSettings *new = git_settings_parse(after, strlen(after));
        return git_settings_change_is_harmless(old, new, is_sub, NULL);
}

static void only_listed_settings_may_be_added(void **state) {
        EACH(text, "", "[core]\nbare", "[User]\r\nNAME = a ; b\r\n", "[branch \"a.b\"]merge=refs/heads/a.b",
             "[user]name=a\\\n[core]editor=x", "[core]worktree=../../../sub", "[submodule \"a\"]update=rebase",
             "#[core]editor=x")
        if (!harmless("", text))
                fail_msg("%s is refused", text);
        EACH(text, "[core]fsmonitor=x", "[CORE]\nHooksPath=x", "[user]name=a\n[core] pager", "[alias]a=!x",
             "[include]path=x", "[includeIf \"gitdir:/\"]path=x", "[core \"a\"]bare", "[filter.a]clean=x", "bare",
             "[remote \"a\"]uploadpack=x", "[submodule \"a\"]update=!x", "[core]worktree=/home", "[core]worktree",
             "[user]name=a #\\\n[core]editor=x", "[user]name=a\\\\\n[core]editor=x", "[user]\r[core]editor=x",
             "[user]name=\"a", "[user]name=\\q", "[user", "[]", "[new]thing=x", "[url \"x\"]insteadOf=y",
             "[branch \"a\"]mergeOptions=-sx", "[remote \"-a\"]url=x")
        if (harmless("", text))
                fail_msg("%s is let through", text);

        static const char cut_short[] = "[color \"a\0\"]\nx=y\n";
        scoped(git_settings_free) GitSettings *settings = git_settings_parse(cut_short, sizeof(cut_short) - 1);
        assert_true(settings->malformed);
}

static bool address_is_harmless(const char *address) {
        scoped_free char *text = xasprintf("[remote \"a\"]url=\"%s\"", address);
        return harmless("", text);
}

static void an_address_may_not_name_a_program(void **state) {
        EACH(address, "https://u:p%40@a.test/b", "git@a.test:b/c.git", "ssh://git@[::1]:22/b", "/srv/a:b", "../a", ".",
             "file:///a", "git://a.test/b")
        if (!address_is_harmless(address))
                fail_msg("%s is refused", address);
        EACH(address, "ext::sh -c x", "fd::1", "helper://a", "-oProxyCommand=x:a", "ssh://-oX/a", "ssh://u@-oX/a",
             "ssh://%2doX/a", "ssh://`x`/a", "$(x):a", "a.test:-x", "https://a.test/\\nhost=b", "ssh://[-oX]/a")
        if (address_is_harmless(address))
                fail_msg("%s is let through", address);
}

static void other_settings_must_stay_as_they_are(void **state) {
        const char *before = "[core]pager=a\npager=b\n[branch \"x\"]note=1\n";
        assert_true(harmless(before, "[user]name=n\n[core]\n\tpager = a # c\n\tbare\n\tpager = b\n"));
        EACH(after, "[core]pager=a", "[core]pager=b", "[core]pager=b\npager=a", "[core]pager=a\npager=b\npager=a",
             "[core]pager=a\npager=b\n[branch \"y\"]note=1\n", "")
        if (harmless(before, after))
                fail_msg("%s is let through", after);
        assert_false(harmless("[core", ""));
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(secrets_are_known_by_name),
                cmocka_unit_test(globs_match_names_paths_and_folders),
                cmocka_unit_test(unhiding_wins_and_opens_the_way),
                cmocka_unit_test(a_glob_that_cannot_match_is_refused),
                cmocka_unit_test(what_the_host_runs_is_known_by_name),
                cmocka_unit_test(only_listed_settings_may_be_added),
                cmocka_unit_test(an_address_may_not_name_a_program),
                cmocka_unit_test(other_settings_must_stay_as_they_are),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
