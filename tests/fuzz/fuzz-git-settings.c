/* A guest's change to git's settings: the text before it, a form feed, and the text after it. */
#include <assert.h>
#include <string.h>

#include "daemon/guard/policy/git-settings.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static bool no_worktree(const char *value, void *userdata) {
        return false;
}

static bool is_harmless(const GitSettings *before, const GitSettings *after) {
        return git_settings_change_is_harmless(before, after, no_worktree, NULL);
}

/* Some of what is known to run a program, told without the list under test. */
static size_t count_commands(const GitSettings *settings) {
        static const char *const sections[] = { "alias", "include", "includeif", "filter", "credential", "url", NULL };
        static const char *const names[] = { "fsmonitor",  "hookspath", "sshcommand", "editor",
                                             "uploadpack", "worktree",  NULL };
        size_t count = 0;
        for (size_t i = 0; i < settings->count; i++) {
                const GitSetting *setting = &settings->at[i];
                const char *value = setting->value ? setting->value : "";
                if (streq(setting->section, "color") || streq(setting->section, "advice"))
                        continue;
                count += strv_contains(sections, setting->section) || strv_contains(names, setting->name) ||
                         (streq(setting->name, "url") && starts_with(value, "ext::")) ||
                         (streq(setting->name, "update") && value[0] == '!');
        }
        return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
        const char *text = (const char *)data, *feed = memchr(text, '\f', size), *second = feed ? feed + 1 : text;
        size_t second_size = size - (size_t)(second - text);
        scoped(git_settings_free) GitSettings *before = git_settings_parse(text, feed ? (size_t)(feed - text) : 0);
        scoped(git_settings_free) GitSettings *after = git_settings_parse(second, second_size);

        assert(is_harmless(after, after) == !after->malformed);
        if (!is_harmless(before, after))
                return 0;
        assert(!memchr(second, '\0', second_size));
        assert(count_commands(after) <= count_commands(before));

        /* However a harmless file ends, it cannot swallow a setting that follows it. */
        scoped_free char *longer = xasprintf("%.*s\n\n[core]fsmonitor=x", (int)second_size, second);
        scoped(git_settings_free) GitSettings *more = git_settings_parse(longer, strlen(longer));
        assert(!is_harmless(before, more));
        return 0;
}
