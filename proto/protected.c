/* The names of what the host runs. This is on the path of every write in a guarded folder, so it allocates nothing. */
#include "proto/protected.h"

#include <string.h>
#include <strings.h>

/* Each counts at any depth. A name may start with a `*`. */
static const char *const names[] = {
        /* clang-format off */
        ".envrc", ".envrc.local", ".envrc.private", ".direnv/*.rc",

        ".husky", ".githooks", ".pre-commit-config.yaml",
        "lefthook.yml", "lefthook.yaml", "lefthook-local.yml", ".lefthook.yml", ".lefthook.yaml", ".lefthook-local.yml",
        ".lefthook", ".lefthook-local",

        ".vscode/tasks.json", ".vscode/launch.json", ".vscode/settings.json", ".vscode/mcp.json", "*.code-workspace",
        ".devcontainer.json", ".devcontainer/devcontainer.json", ".devcontainer/*/devcontainer.json",
        ".idea/workspace.xml", ".idea/watcherTasks.xml", ".idea/startup.xml", ".idea/runConfigurations", ".run/*.run.xml",
        ".zed/tasks.json", ".zed/debug.json", ".zed/settings.json",
        ".nvim.lua", ".nvimrc", ".exrc", ".lazy.lua", ".dir-locals.el",

        ".mcp.json", ".claude/settings.json", ".claude/settings.local.json", ".claude/hooks",
        ".codex/config.toml", ".codex/hooks.json", ".gemini/settings.json", ".gemini/hooks",
        ".cursor/hooks.json", ".cursor/hooks", ".cursor/mcp.json", ".windsurf/hooks.json", ".github/hooks",
        "opencode.json", "opencode.jsonc", ".opencode/plugin", ".opencode/plugins", ".opencode/tool", ".opencode/tools",
        ".aider.conf.yml",
        /* clang-format on */
};

typedef enum Match {
        MATCH_NONE,
        MATCH_START, /* the path ended first */
        MATCH_WHOLE,
} Match;

static Match match(const char *pattern, const char *path) {
        for (;;) {
                size_t wanted = strcspn(pattern, "/"), length = strcspn(path, "/"), star = pattern[0] == '*';
                size_t fixed = wanted - star;
                if ((star ? length < fixed : length != fixed) ||
                    strncasecmp(pattern + star, path + length - fixed, fixed) != 0)
                        return MATCH_NONE;
                if (!pattern[wanted])
                        return MATCH_WHOLE;
                if (!path[length])
                        return MATCH_START;
                pattern += wanted + 1;
                path += length + 1;
        }
}

static const char *find(const char *path, Match wanted) {
        for (const char *at = path;; at++) {
                /* Packages ship their authors' settings, which nothing reads there. */
                if (starts_with(at, "node_modules/") || starts_with(at, "site-packages/"))
                        return NULL;
                for (size_t i = 0; i < N_ELEMENTS(names); i++)
                        if ((names[i][0] == '*' || names[i][0] == (at[0] | 0x20)) && match(names[i], at) == wanted)
                                return at;
                at = strchr(at, '/');
                if (!at)
                        return NULL;
        }
}

const char *protected_name(const char *path) {
        return find(path, MATCH_WHOLE);
}

bool protected_name_follows(const char *path) {
        return find(path, MATCH_START);
}
