/* The settings that a guest may change. Git has too many that name a program, and gains more, so this lists the others.
 */
#include <string.h>

#include "daemon/guard/policy/git-settings.h"

static bool is_listed(const char *words, const char *word) {
        size_t length = strlen(word);
        for (const char *at = words; length && (at = strstr(at, word)); at++)
                if ((at == words || at[-1] == ' ') && (at[length] == ' ' || !at[length]))
                        return !strchr(word, ' ');
        return false;
}

/* Git passes these on to other programs, as arguments or as lines. */
static bool is_plain(const char *value) {
        for (const char *at = value; *at; at++)
                if ((unsigned char)*at < ' ' || *at == 0x7f)
                        return false;
        return value[0] != '-';
}

/* `NAME::` and an unknown `NAME://` run a helper, and ssh may hand a host or user to a shell. */
static bool is_address(const char *value) {
        if (!is_plain(value))
                return false;
        size_t length = strcspn(value, ":/");
        if (value[length] != ':')
                return true; /* a path, or a remote's name */
        if (value[length + 1] == ':')
                return false;

        const char *host = value, *path = value + length + 1;
        if (starts_with(value + length, "://")) {
                scoped_free char *scheme = must(strndup(value, length));
                if (is_listed("https http file", scheme))
                        return true;
                if (!is_listed("ssh git git+ssh ssh+git", scheme))
                        return false;
                host = value + length + 3;
                length = strcspn(host, "/");
                path = host + length;
        }
        static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-@:[]";
        for (size_t i = 0; i < length; i++)
                if (!strchr(allowed, host[i]) || (host[i] == '-' && (i == 0 || strchr("@[", host[i - 1]))))
                        return false;
        return path[0] != '-';
}

static bool is_update_mode(const char *value) {
        return is_listed("checkout rebase merge none", value);
}

static const struct {
        const char *section;
        bool named;        /* it has a subsection */
        const char *names; /* NULL for all */
        bool (*check)(const char *value);
} harmless[] = {
        { "core", false,
          "repositoryformatversion filemode bare logallrefupdates symlinks ignorecase precomposeunicode autocrlf eol "
          "safecrlf quotepath abbrev whitespace commentchar compression longpaths preloadindex untrackedcache trustctime "
          "checkstat sparsecheckout sparsecheckoutcone commitgraph multipackindex splitindex" },
        { "extensions", false, "objectformat refstorage worktreeconfig relativeworktrees" },
        { "user", false, "name email useconfigonly" },
        { "author", false, "name email" },
        { "committer", false, "name email" },
        { "remote", true, "url pushurl", is_address },
        { "remote", true, "fetch push partialclonefilter gh-resolved", is_plain },
        { "remote", true, "tagopt prune prunetags mirror promisor skipdefaultupdate skipfetchall followremotehead" },
        { "remote", false, "pushdefault", is_address },
        { "branch", true, "remote pushremote", is_address },
        { "branch", true, "merge rebase vscode-merge-base gh-merge-base", is_plain },
        { "branch", true, "description" },
        { "branch", false, "autosetupmerge autosetuprebase sort" },
        { "submodule", true, "url", is_address },
        { "submodule", true, "update", is_update_mode },
        { "submodule", true, "active branch ignore shallow fetchrecursesubmodules", is_plain },
        { "submodule", false, "active fetchjobs", is_plain },
        { "init", false, "defaultbranch", is_plain },
        { "pull", false, "rebase ff" },
        { "push", false, "default autosetupremote followtags" },
        { "fetch", false, "prune prunetags parallel writecommitgraph" },
        { "merge", false, "ff conflictstyle log stat renames renamelimit autostash" },
        { "rebase", false, "autostash autosquash updaterefs stat" },
        { "rerere", false, "enabled autoupdate" },
        { "commit", false, "gpgsign verbose cleanup status" },
        { "tag", false, "gpgsign sort" },
        { "diff", false, "algorithm renames renamelimit context colormoved mnemonicprefix noprefix" },
        { "log", false, "date decorate follow abbrevcommit" },
        { "status", false, "short branch showstash" },
        { "index", false, "version sparse threads" },
        { "gc", false, "auto autodetach autopacklimit" },
        { "maintenance", false, "auto" },
        { "receive", false, "denynonfastforwards denydeletes" },
        { "http", false, "postbuffer version" },
        { "lfs", false, "repositoryformatversion" },
        { "lfs", true, "access locksverify" },
        { "advice", false },
        { "color", false },
        { "color", true },
};

static bool is_worktree(const GitSetting *setting) {
        return streq(setting->section, "core") && !setting->subsection && streq(setting->name, "worktree");
}

static bool is_harmless(const GitSetting *setting, GitWorktreeCheck *check, void *userdata) {
        if (is_worktree(setting))
                return setting->value && is_plain(setting->value) && check(setting->value, userdata);
        if (setting->subsection && !is_plain(setting->subsection))
                return false;
        for (size_t i = 0; i < N_ELEMENTS(harmless); i++)
                if (streq(harmless[i].section, setting->section) &&
                    harmless[i].named == (setting->subsection != NULL) &&
                    (!harmless[i].names || is_listed(harmless[i].names, setting->name)))
                        return !harmless[i].check || harmless[i].check(setting->value ? setting->value : "");
        return false;
}

/* Removing a branch, a remote or a submodule takes along whatever the user's tools have noted on it. */
static bool may_go(const GitSetting *setting, GitWorktreeCheck *check, void *userdata) {
        return (setting->subsection && is_listed("branch remote submodule", setting->section)) ||
               is_harmless(setting, check, userdata);
}

static bool are_equal(const GitSetting *a, const GitSetting *b) {
        return streq(a->name, b->name) && streq(a->section, b->section) && streq(a->subsection, b->subsection) &&
               streq(a->spelling, b->spelling);
}

/* The others must stay as they are, and in their order: the last of a name wins, and one that is dropped may have
 * turned something off. */
bool git_settings_change_is_harmless(const GitSettings *before, const GitSettings *after, GitWorktreeCheck *check,
                                     void *userdata) {
        if (after->malformed || before->malformed)
                return false;
        size_t old = 0;
        for (size_t i = 0; i < after->count; i++) {
                if (is_harmless(&after->at[i], check, userdata))
                        continue;
                for (; old < before->count && !are_equal(&before->at[old], &after->at[i]); old++)
                        if (!may_go(&before->at[old], check, userdata))
                                return false;
                if (old++ == before->count)
                        return false;
        }
        for (; old < before->count; old++)
                if (!may_go(&before->at[old], check, userdata))
                        return false;
        return true;
}
