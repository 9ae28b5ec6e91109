#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "client/personal/git-identity.h"
#include "client/personal/npmrc.h"
#include "client/personal/strip.h"
#include "proto/io.h"
#include "proto/limits.h"
#include "proto/schema.h"

#define RANDOM "0aB1cD2eF3gH4iJ5kL6m"
#define TOKEN "ghp_" RANDOM

static Home home;
static Bundle *bundle;
static json_t *removed, *needs;
static char *output;
static const char *shared; /* below the home folder, writable by a sandbox */
static Error error;

static bool is_shared(void *context, const char *path) {
        return shared && starts_with(path + strlen(home.path) + 1, shared);
}

static int set_up(void **state) {
        char folder[] = "/tmp/test-personal-XXXXXX";
        home = (Home){ realpath(must(mkdtemp(folder)), NULL), is_shared };
        bundle = bundle_new();
        removed = json_object();
        shared = NULL;
        unsetenv("XDG_CONFIG_HOME");
        return chdir(home.path);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *position) {
        return remove(path);
}

static int tear_down(void **state) {
        int r = nftw(home.path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
        free(home.path);
        bundle_free(bundle);
        json_decref(removed);
        json_decref(ptr_move(&needs));
        free(ptr_move(&output));
        return r;
}

static void make_parents(const char *path) {
        for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
                scoped_free char *folder = must(strndup(path, (size_t)(slash - path)));
                mkdir(folder, 0700);
        }
}

static void put_bytes(const char *path, const char *bytes, size_t size) {
        make_parents(path);
        FILE *file = must(fopen(path, "we"));
        assert_int_equal(fwrite(bytes, 1, size, file), size);
        fclose(file);
}

static void put(const char *path, const char *text) {
        put_bytes(path, text, strlen(text));
}

static void put_link(const char *path, const char *target) {
        make_parents(path);
        assert_int_equal(symlink(target, path), 0);
}

static const char *copied(const char *path) {
        for (size_t i = 0; i < bundle->n_files; i++)
                if (streq(bundle->files[i].path, path))
                        return bundle->files[i].bytes;
        return NULL;
}

static bool told(const char *words) {
        scoped_free char *notes = json_dumps(bundle->notes, 0);
        return strstr(notes, words);
}

static const char *text_without(const char *text, TextKind kind) {
        free(output);
        return output = strip_text(text, kind, removed);
}

static void tokens_go_from_any_text(void **state) {
        static const char *const cases[][2] = {
                { "use " TOKEN ", twice " TOKEN, "use REMOVED, twice REMOVED" },
                { "sk-ant-api03-" RANDOM "-x\n", "REMOVED\n" },
                { "(AKIAABCDEFGHIJKLMNOP)", "(REMOVED)" },
                { "eyJ" RANDOM "." RANDOM ".c2ln end", "REMOVED end" },
                { "-H 'Authorization: Bearer " RANDOM "'", "-H 'Authorization: Bearer REMOVED'" },
                { "send Bearer " RANDOM, "send Bearer REMOVED" },
                { "https://me:hunter@db.test/x", "https://me:REMOVED@db.test/x" },
                { "https://" RANDOM "@forge.test", "https://REMOVED@forge.test" },
                { "x?api_key=" RANDOM "&y=1", "x?api_key=REMOVED&y=1" },
                { "env[\"MY_SECRET\"] = '" RANDOM "'", "env[\"MY_SECRET\"] = 'REMOVED'" },
        };
        for (size_t i = 0; i < N_ELEMENTS(cases); i++)
                assert_string_equal(text_without(cases[i][0], TEXT_PROSE), cases[i][1]);
}

static void programs_and_prose_stay_whole(void **state) {
        static const char text[] = "token = next_token(); self.password = password\n"
                                   "task-list, sk-learn-is-a-library-for-learning, npm_config_registry_address\n"
                                   "if token == 'abcdefghijkl1': secret = sha256(abcdefghijkl)\n"
                                   "ssh://git@forge.test:22/a@b, https://$USER:$PASS@x.test, Bearer tokens\n"
                                   "API_KEY=\"${OTHER_KEY_12345}\" max_tokens: 100000000000000\ntoken:";
        assert_string_equal(text_without(text, TEXT_PROSE), text);
        assert_int_equal(json_object_size(removed), 0);
}

static void any_literal_under_a_secrets_name_goes_from_a_dotfile(void **state) {
        assert_string_equal(text_without("export DB_PASS=horse\r\nset -gx MY_TOKEN abc\npassword = \"a b\"\n"
                                         "GH_TOKEN_WORK=x A_TOKEN=$(pass x) B_KEY=~/.b USE_TOKEN=true EDITOR=vi\n",
                                         TEXT_SETTINGS),
                            "export DB_PASS=REMOVED\r\nset -gx MY_TOKEN REMOVED\npassword = \"REMOVED\"\n"
                            "GH_TOKEN_WORK=REMOVED A_TOKEN=$(pass x) B_KEY=~/.b USE_TOKEN=true EDITOR=vi\n");
        assert_non_null(json_object_get(removed, "DB_PASS"));
}

static void a_password_may_begin_like_a_reference(void **state) {
        for (const char *first = "$!%~([<{"; *first; first++) {
                scoped_free char *line = xasprintf("DB_PASSWORD='%cSup3r$ecret'", *first);
                assert_string_equal(text_without(line, TEXT_SETTINGS), "DB_PASSWORD='REMOVED'");
        }
        free(ptr_move(&output));
        assert_int_equal(strip_toml("password = '$ecret'\ntoken = \"$OTHER\"\n", &output, removed, &error), 0);
        assert_string_equal(output, "token = \"$OTHER\"\n");
}

static void a_long_token_goes_whole(void **state) {
        scoped_free char *text = xasprintf("ghp_%01000d, password='%01000d'", 1, 2);
        assert_string_equal(text_without(text, TEXT_PROSE), "REMOVED, password='REMOVED'");
}

static void json_loses_servers_tokens_and_the_hosts_sign_in(void **state) {
        static const char text[] = "\xef\xbb\xbf{ // " TOKEN "\r\n"
                                   "\"model\": \"a//b \\\" /*c*/\", /* x */ \"mcpServers\": {\"s\": {}},\n"
                                   "\"apiKeyHelper\": \"x\", \"env\": {\"A_API_KEY\": \"k\", \"B\": \"" TOKEN "\",\n"
                                   "\"MAX_TOKENS\": \"9\", \"C_TOKEN\": \"$C\",},\n"
                                   "\"allow\": [\"ls\", \"curl " TOKEN "\", ], \"deep\": [{\"mcp\": {}, \"t\": 0.1}]}";
        assert_int_equal(strip_json(text, &output, removed, &error), 0);
        json_auto_t *got = json_loads(output, 0, NULL);
        json_auto_t *wanted = json_pack("{ss s{ss ss} s[s] s[{sf}]}", "model", "a//b \" /*c*/", "env", "MAX_TOKENS",
                                        "9", "C_TOKEN", "$C", "allow", "ls", "deep", "t", 0.1);
        assert_true(json_equal(got, wanted));
        assert_non_null(json_object_get(removed, "MCP servers"));
}

static void toml_loses_them_in_every_spelling(void **state) {
        static const char text[] = "model = \"o\" # fine\n"
                                   "# api_key = \"old\"\n"
                                   "mcp_servers.a.command = \"x\"\n"
                                   "notes = \"\"\"\n[mcp_servers.not_a_table]\n\"\"\"\n"
                                   "[ \"mcp_servers\" . b ]\nargs = [\n  [\"x\"], # ]\n]\n"
                                   "[mcp_servers.b.env]\nK = 'v'\n"
                                   "[providers.p]\r\nenv_key = \"P_KEY\"\r\n"
                                   "experimental_bearer_token = 'abc'\n"
                                   "http_headers = { \"X-Api-Key\" = \"abc\" }\n"
                                   "[projects.\"/src/mcp-servers\"]\nlast = 1";
        assert_int_equal(strip_toml(text, &output, removed, &error), 0);
        assert_string_equal(output, "model = \"o\" # fine\n"
                                    "notes = \"\"\"\n[mcp_servers.not_a_table]\n\"\"\"\n"
                                    "[providers.p]\r\nenv_key = \"P_KEY\"\r\n"
                                    "[projects.\"/src/mcp-servers\"]\nlast = 1");
}

static void settings_that_cannot_be_read_are_left_out_unquoted(void **state) {
        put("a.json", "{\n\"k\": " TOKEN "}");
        put("b.toml", "a = 1\nb = [\"" TOKEN "\n");
        bundle_gather(bundle, &home, "a.json", ORIGIN_SETTINGS);
        bundle_gather(bundle, &home, "b.toml", ORIGIN_SETTINGS);
        assert_int_equal(bundle->n_files, 0);
        assert_true(told("a.json: line 2 is not valid JSON") && told("b.toml: line 2 is not valid TOML"));
        assert_false(told(RANDOM));
}

static void a_tree_comes_without_its_credentials(void **state) {
        static const char *const refused[] = { "t/.env",        "t/auth.json",    "t/.ssh/config",
                                               "t/s/.mcp.json", "t/gh/hosts.yml", "t/.git/config" };
        for (size_t i = 0; i < N_ELEMENTS(refused); i++)
                put(refused[i], "x");
        put("t/innocent", "-----BEGIN OPENSSH PRIVATE KEY-----");
        put_bytes("t/blob", "\0" TOKEN, sizeof(TOKEN));
        put_bytes("t/image", "\0\1", 2);
        put("t/.env.example", "A=");
        put("t/agent.md", "---\nmcpServers:\n  - a\n- b\nname: n\n---\nmcpServers: in the text\n");
        assert_int_equal(mkfifo("t/pipe", 0600), 0);

        bundle_gather(bundle, &home, "~/t/", ORIGIN_COPY);
        assert_string_equal(copied("t/agent.md"), "---\nname: n\n---\nmcpServers: in the text\n");
        assert_true(copied("t/image") && copied("t/.env.example"));
        assert_int_equal(bundle->n_files, 3);
        assert_true(told("~/t/auth.json: it is a place for credentials") && told("~/t/agent.md: MCP servers"));
}

static void only_a_listed_file_is_missed_and_none_lies_outside(void **state) {
        bundle_gather(bundle, &home, ".claude/skills", ORIGIN_COPY);
        assert_int_equal(json_array_size(bundle->notes), 0);
        bundle_gather(bundle, &home, ".vimrc", ORIGIN_DOTFILE);
        bundle_gather(bundle, &home, "../elsewhere", ORIGIN_DOTFILE);
        bundle_gather(bundle, &home, ".", ORIGIN_DOTFILE);
        assert_true(told("~/.vimrc") && told("../elsewhere: it is not below") && told("out .: it is not below"));
}

static void a_symlink_is_followed_only_where_no_sandbox_can_have_put_it(void **state) {
        put("diary", "dear diary");
        put(".netrc", "x");
        put("dotfiles/vimrc", "set number");
        put("dotfiles/skills/a.md", "a");
        put_link(".vimrc", "dotfiles/vimrc");
        put_link(".claude/skills", "../dotfiles/skills");
        put_link("dotfiles/skills/planted.md", "../../diary");
        put_link("dotfiles/swapped", "../diary");
        put_link(".inputrc", "dotfiles/swapped");
        put_link("dotfiles/up", "..");
        put_link(".zshrc", "dotfiles/up/diary");
        put_link(".config/forced/link", "../../diary");
        put_link(".disguised", ".netrc");
        put_link(".loop", ".loop");
        put_link(".all", ".");
        shared = ".config/forced";

        static const char *const listed[] = { ".vimrc",  ".claude/skills", ".inputrc", ".zshrc",
                                              ".config", ".disguised",     ".loop",    ".all" };
        for (size_t i = 0; i < N_ELEMENTS(listed); i++)
                bundle_gather(bundle, &home, listed[i], ORIGIN_DOTFILE);
        assert_string_equal(copied(".vimrc"), "set number");
        assert_string_equal(copied(".claude/skills/a.md"), "a");
        assert_int_equal(bundle->n_files, 2);
        assert_int_equal(json_array_size(bundle->notes), 7);
}

static void a_copy_is_bounded(void **state) {
        put("t/fits", "");
        put("t/large", "");
        assert_int_equal(truncate("t/fits", LIMIT_PERSONAL_FILE_BYTES), 0);
        assert_int_equal(truncate("t/large", LIMIT_PERSONAL_FILE_BYTES + 1), 0);
        bundle_gather(bundle, &home, "t", ORIGIN_COPY);
        assert_true(copied("t/fits") && !copied("t/large") && told("larger than"));

        put_link(".config/ring/a", ".");
        put_link(".config/ring/b", ".");
        bundle_gather(bundle, &home, ".config/ring", ORIGIN_COPY);
        assert_true(told("folders deep") && told("5000 files and folders"));
}

#define IDENTITY(email) "[user]\n\tname = \"Zoë \\\"Z\\\" O;Neil\"\n\temail = \"" email "\"\n"

static const char *identity_in(const char *folder) {
        scoped_free char *workspace = xasprintf("%s/%s", home.path, folder);
        bundle_free(bundle);
        bundle = bundle_new();
        git_identity_gather(bundle, &home, workspace);
        return copied(".config/git/config");
}

static void gits_name_and_email_follow_includes(void **state) {
        assert_null(identity_in("fun"));
        put(".config/git/config", "[user]\nname = Early\nemail = early@x.test\n");
        put(".gitconfig", "# [user]\r\n[User] Name = Zoë \\\"Z\\\" \\\r\n\"O;Neil\"  ; why\r\n\tsigningkey = k\r\n"
                          "[user \"other\"]\nname = no\n[github]\nemail = no\n[include]\npath = .gitconfig.local\n"
                          "[includeIf \"gitdir:~/work/\"]\n\tpath = ~/work.inc\n[broken\n");
        put(".gitconfig.local", "[user]\nemail=home@x.test");
        put("work.inc", "[user]\nemail = work@x.test\n[include]\npath = work.inc\n");
        assert_string_equal(identity_in("workshop"), IDENTITY("home@x.test"));
        assert_string_equal(identity_in("work/deep/app"), IDENTITY("work@x.test"));
}

static const char *need(const char *key, const char *member) {
        return json_get_string(json_object_get(needs, key), member);
}

static void only_private_registries_come_with_variables_for_their_tokens(void **state) {
        setenv("FIXTURE_TOKEN", "two", true);
        put(".npmrc", "registry=https://npm.corp.test/all/\r\n//npm.corp.test/:_authToken=one\n"
                      "@a:registry = \"https://a.test:8443/\"\n//a.test:8443/x/:_authToken=${FIXTURE_TOKEN} ; c\n"
                      "@b:registry=https://b.test\n//b.test/:username=me\n//b.test/:_password=cHc=\n"
                      "@c:registry=http://c.test\n//c.test/:_authToken=three\n"
                      "@d:registry=https://me:four@d.test\n@e:registry=http://localhost:4873\n"
                      "@f:registry=https://r.npmjs.org\n//r.npmjs.org/:_authToken=five\n"
                      "; @g:registry=https://g.test\n_auth=six\n");
        needs = npmrc_gather(bundle, &home);
        assert_string_equal(copied(".npmrc"), "registry=https://npm.corp.test/all/\n@a:registry=https://a.test:8443/\n"
                                              "@b:registry=https://b.test\n@c:registry=http://c.test\n"
                                              "//npm.corp.test/:_authToken=${NPM_TOKEN_NPM_CORP_TEST}\n"
                                              "//a.test:8443/x/:_authToken=${NPM_TOKEN_A_TEST_8443_X}\n"
                                              "//b.test/:_auth=${NPM_TOKEN_B_TEST}\n");
        assert_string_equal(need("NPM_TOKEN_NPM_CORP_TEST", "host"), "npm.corp.test:443");
        assert_string_equal(need("NPM_TOKEN_A_TEST_8443_X", "value"), "two");
        assert_string_equal(need("NPM_TOKEN_B_TEST", "value"), "bWU6cHc=");
        assert_string_equal(need("c.test:80", "host"), "c.test:80");
        assert_int_equal(json_object_size(needs), 4);
        assert_true(told("plain HTTP") && told("@d:registry") && told("@e:registry") && told("r.npmjs.org"));
        assert_false(told("four"));
}

static void an_npmrc_that_a_sandbox_could_write_opens_nothing(void **state) {
        setenv("FIXTURE_TOKEN", "two", true);
        put("dotfiles/npmrc", "registry=https://a.test\n//a.test/:_authToken=${FIXTURE_TOKEN}\n"
                              "@b:registry=https://b.test/${FIXTURE_TOKEN}\n");
        put_link(".npmrc", "dotfiles/npmrc");
        needs = npmrc_gather(bundle, &home);
        assert_int_equal(json_object_size(needs), 0);
        assert_string_equal(copied(".npmrc"), "registry=https://a.test\n//a.test/:_authToken=${NPM_TOKEN_A_TEST}\n");
        assert_true(told("sbxctl secret set NPM_TOKEN_A_TEST --host a.test:443"));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
        const struct CMUnitTest tests[] = {
                TEST(tokens_go_from_any_text),
                TEST(programs_and_prose_stay_whole),
                TEST(any_literal_under_a_secrets_name_goes_from_a_dotfile),
                TEST(a_password_may_begin_like_a_reference),
                TEST(a_long_token_goes_whole),
                TEST(json_loses_servers_tokens_and_the_hosts_sign_in),
                TEST(toml_loses_them_in_every_spelling),
                TEST(settings_that_cannot_be_read_are_left_out_unquoted),
                TEST(a_tree_comes_without_its_credentials),
                TEST(only_a_listed_file_is_missed_and_none_lies_outside),
                TEST(a_symlink_is_followed_only_where_no_sandbox_can_have_put_it),
                TEST(a_copy_is_bounded),
                TEST(gits_name_and_email_follow_includes),
                TEST(only_private_registries_come_with_variables_for_their_tokens),
                TEST(an_npmrc_that_a_sandbox_could_write_opens_nothing),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
