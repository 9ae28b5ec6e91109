#include "client/remote/far.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/catalogue/profile.h"
#include "client/catalogue/project.h"
#include "client/catalogue/survey.h"
#include "client/catalogue/untrusted.h"
#include "client/lookup.h"
#include "client/print.h"
#include "client/remote/remote.h"
#include "client/worktree.h"
#include "proto/limits.h"
#include "proto/path.h"

#define PATH_HINT \
        "Write a path there as /path or '~/path', with the quotes. --copy and --copy-from send a folder from here."

static bool is_far(Side side) {
        return side == SIDE_SERVER && remote_host();
}

static int ask_server(const char *method, const char *key, const char *value, json_t **answer, Error *error) {
        if (!text_is_utf8(value))
                return error_set(error, EINVAL, NULL, "%s is not valid UTF-8", value);
        return remote_call("server.ask", json_pack("{ss s{ss}}", "method", method, "params", key, value), answer,
                           error);
}

int far_path(Side side, const char *typed, char **path, Error *error) {
        if (!is_far(side) || !*typed || *typed == '/')
                return lookup_path(typed, path, error);
        if (!streq(typed, "~") && !starts_with(typed, "~/"))
                return error_usage(error, PATH_HINT, "'%s' is relative, but has to be a path on %s", typed,
                                   remote_host());

        const char *home;
        int r = remote_home(&home, error);
        if (r == 0)
                *path = path_absolute(home, typed + 1 + strspn(typed + 1, "/"));
        return r;
}

char *far_resolve(Side side, const char *path) {
        json_auto_t *answer = NULL;
        if (is_far(side))
                ask_server("folder.resolve", "path", path, &answer, NULL);
        char *resolved = is_far(side) ? xstrdup(json_get_string(answer, "path")) : realpath(path, NULL);
        return resolved ? resolved : xstrdup(path);
}

void far_explain_missing(Error *error) {
        if (!remote_host() || error->code != ENOENT || !strchr(error->message, '/'))
                return;
        error_prefix(error, "on %s", remote_host());
        snprintf(error->hint, sizeof(error->hint), "%s", PATH_HINT);
}

int far_prepare_profiles(Error *error) {
        const char *home = NULL;
        int r = remote_host() ? remote_home(&home, error) : 0;
        profile_set_mount_home(home);
        return r;
}

int far_read_project(Side side, const char *folder, char **text, size_t *size, Error *error) {
        if (!is_far(side))
                return untrusted_exists(folder, PROJECT_FILE)
                               ? untrusted_read(folder, PROJECT_FILE, LIMIT_PROJECT_FILE_BYTES, text, size, error)
                               : 0;

        json_auto_t *answer = NULL;
        int r = ask_server("folder.project", "path", folder, &answer, error);
        if (r == 0 && json_get_string(answer, "text")) {
                *text = xstrdup(text_of(answer, "text"));
                *size = strlen(*text);
        }
        return r;
}

json_t *far_survey(Side side, const char *workspace) {
        if (!is_far(side)) {
                scoped_free char *common = worktree_common_folder(workspace);
                return survey_project(workspace, common);
        }
        json_auto_t *answer = NULL;
        json_t *findings = json_array();
        if (ask_server("folder.survey", "path", workspace, &answer, NULL) == 0)
                json_array_extend(findings, json_object_get(answer, "findings"));
        return findings;
}

char *far_common_folder(const char *workspace) {
        json_auto_t *answer = NULL;
        if (!remote_host())
                return worktree_common_folder(workspace);
        ask_server("folder.worktree", "path", workspace, &answer, NULL);
        return xstrdup(json_get_string(answer, "path"));
}

static bool is_program(const char *path) {
        struct stat status;
        return text_is_utf8(path) && stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

static int find_program_here(const char *name, char **found, Error *error) {
        if (*name == '/') {
                if (!is_program(name))
                        return error_set(error, ENOENT, NULL, "%s is not a program", name);
                *found = xstrdup(name);
                return 0;
        }

        scoped_free char *folders = xstrdup(getenv("PATH") ? getenv("PATH") : "");
        char *rest;
        for (const char *folder = strtok_r(folders, ":", &rest); folder; folder = strtok_r(NULL, ":", &rest)) {
                scoped_free char *path = xasprintf("%s%s%s", folder, ends_with(folder, "/") ? "" : "/", name);
                if (*folder == '/' && is_program(path)) {
                        *found = ptr_move(&path);
                        return 0;
                }
        }
        return error_set(error, ENOENT, "Install it, or give its full path.", "there is no program %s on your PATH",
                         name);
}

int far_find_program(const char *name, char **path, Error *error) {
        if (!remote_host())
                return find_program_here(name, path, error);
        json_auto_t *answer = NULL;
        int r = ask_server("program.find", "name", name, &answer, error);
        if (r == -ENOENT)
                return error_prefix(error, "on %s", remote_host());
        if (r == 0)
                *path = xstrdup(text_of(answer, "path"));
        return r;
}
