#include "client/catalogue/survey.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/catalogue/untrusted.h"
#include "proto/limits.h"
#include "proto/path.h"
#include "proto/schema.h"

#define VERSION_DIGITS_MAX 3

typedef struct Sign {
        const char *files[7];
        const char *tool, *rule;
} Sign;

static const Sign signs[] = {
        { { "package.json" }, "node", "@npm" },
        { { "pyproject.toml", "requirements.txt", "setup.py", "Pipfile" }, "python", "@pypi" },
        { { "go.mod", "go.work" }, "go", "@go" },
        { { "Cargo.toml" }, "rust", "@cargo" },
        { { "pom.xml", "build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts" },
          "jdk",
          "@maven" },
        { { "CMakeLists.txt", "meson.build", "configure.ac", "binding.gyp" }, "c", NULL },
        { { "compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml" }, "docker", "@docker" },
};

/* Where people pin a tool: in a file of its own, or after `word` in .tool-versions. */
static const struct {
        const char *tool, *file, *word;
        unsigned parts;
} pins[] = {
        { "node", ".nvmrc", "", 1 },
        { "node", ".node-version", "", 1 },
        { "node", ".tool-versions", "nodejs ", 1 },
        { "python", ".python-version", "", 2 },
        { "python", ".tool-versions", "python ", 2 },
        { "jdk", ".java-version", "", 1 },
};

/* The first `parts` numbers of a version such as v22.3.0, or NULL if it has fewer. */
static char *version_head(const char *text, unsigned parts) {
        text += strspn(text, " \tv");
        size_t length = 0;
        for (unsigned part = 0; part < parts; part++) {
                if (part > 0 && text[length++] != '.')
                        return NULL;
                size_t digits = strspn(text + length, "0123456789");
                if (digits == 0 || digits > VERSION_DIGITS_MAX)
                        return NULL;
                length += digits;
        }
        return must(strndup(text, length));
}

static char *pinned_in(const char *workspace, const char *file, const char *word, unsigned parts) {
        scoped_free char *text = NULL;
        if (untrusted_read(workspace, file, LIMIT_SURVEY_FILE_BYTES, &text, NULL, NULL) < 0)
                return NULL;
        text_make_unix(text);
        for (char *rest = text; rest;) {
                const char *line = strsep(&rest, "\n");
                if (*line && *line != '#' && starts_with(line, word))
                        return version_head(line + strlen(word), parts);
        }
        return NULL;
}

static char *tool_with_version(const char *workspace, const char *tool) {
        for (size_t i = 0; i < N_ELEMENTS(pins); i++) {
                scoped_free char *version = streq(pins[i].tool, tool)
                                                    ? pinned_in(workspace, pins[i].file, pins[i].word, pins[i].parts)
                                                    : NULL;
                if (version)
                        return xasprintf("%s@%s", tool, version);
        }
        return xstrdup(tool);
}

/* The sign's file in the first of `folders` that has one, relative to the workspace. */
static char *sign_find(const Sign *sign, const char *workspace, const json_t *folders) {
        for (size_t i = 0; i < json_array_size(folders); i++)
                for (const char *const *file = sign->files; *file; file++) {
                        scoped_free char *path =
                                xasprintf("%s%s", json_string_value(json_array_get(folders, i)), *file);
                        if (untrusted_exists(workspace, path))
                                return ptr_move(&path);
                }
        return NULL;
}

static void look_in(const char *workspace, const json_t *folders, json_t *findings) {
        for (const Sign *sign = signs; sign < signs + N_ELEMENTS(signs); sign++) {
                scoped_free char *source = sign_find(sign, workspace, folders);
                scoped_free char *tool = source ? tool_with_version(workspace, sign->tool) : NULL;
                if (source)
                        json_array_append_new(
                                findings, json_pack("{ss ss ss*}", "source", source, "tool", tool, "rule", sign->rule));
        }
}

static json_t *subfolders(const char *workspace) {
        json_t *folders = json_array();
        DIR *listing = opendir(workspace);
        const struct dirent *entry;
        for (size_t seen = 0; listing && seen < LIMIT_SURVEY_ENTRIES && (entry = readdir(listing)); seen++) {
                struct stat status;
                if (name_is_valid(entry->d_name) &&
                    fstatat(dirfd(listing), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
                    S_ISDIR(status.st_mode))
                        json_array_append_new(folders, json_sprintf("%s/", entry->d_name));
        }
        if (listing)
                closedir(listing);
        return folders;
}

json_t *survey_project(const char *workspace, const char *common_folder) {
        json_t *findings = json_array();
        json_auto_t *top = json_pack("[s]", "");
        look_in(workspace, top, findings);
        /* A repository of several parts, such as frontend/ and backend/, may have nothing at its top. */
        if (json_array_size(findings) == 0 && untrusted_exists(workspace, ".git")) {
                json_auto_t *parts = subfolders(workspace);
                look_in(workspace, parts, findings);
        }

        scoped_free char *config = NULL;
        untrusted_read(common_folder ? common_folder : workspace, common_folder ? "config" : ".git/config",
                       LIMIT_SURVEY_FILE_BYTES, &config, NULL, NULL);
        scoped_free char *rule = config ? remote_rule(config) : NULL;
        if (rule)
                json_array_append_new(findings, json_pack("{ss ss}", "source", "the git remote", "rule", rule));
        return findings;
}

char *survey_repository_root(const char *folder) {
        const char *home = getenv("HOME");
        scoped_free char *real_home = home ? realpath(home, NULL) : NULL, *above = realpath(folder, NULL);
        if (!above || untrusted_exists(above, ".git"))
                return NULL;

        for (char *slash; (slash = strrchr(above, '/')) != above;) {
                struct stat status;
                *slash = '\0';
                if ((real_home && path_within(real_home, above)) || stat(above, &status) < 0 ||
                    status.st_uid != getuid())
                        return NULL;
                if (untrusted_exists(above, ".git"))
                        return ptr_move(&above);
        }
        return NULL;
}
