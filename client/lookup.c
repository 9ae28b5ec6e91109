#include "client/lookup.h"

#include <string.h>
#include <unistd.h>

#include "client/command.h"
#include "client/print.h"
#include "client/remote/remote.h"
#include "proto/limits.h"
#include "proto/path.h"

int lookup_path(const char *typed, char **path, Error *error) {
        char here[LIMIT_PATH_BYTES + 1] = "/";
        const char *home = getenv("HOME");
        if (!typed[0])
                return error_usage(error, NULL, "a path is empty");

        /* A shell leaves the tilde in --mount=~/specs. */
        bool in_home = home && home[0] == '/' && starts_with(typed, "~/");
        if (!in_home && typed[0] != '/' && !getcwd(here, sizeof(here)))
                return error_system(error, errno, "cannot find the current folder");

        scoped_free char *absolute = in_home ? path_absolute(home, typed + 2) : path_absolute(here, typed);
        if (!text_is_utf8(absolute))
                return error_set(error, EINVAL, "Rename the folder.", "the path %s is not valid UTF-8", absolute);
        *path = ptr_move(&absolute);
        return 0;
}

bool workspace_is_copy(const json_t *sandbox) {
        size_t i;
        json_t *copy;
        json_array_foreach(json_object_get(sandbox, "copies"), i, copy)
                if (json_get_bool(copy, "workspace"))
                        return true;
        return false;
}

Side workspace_side(const json_t *sandbox) {
        return workspace_is_copy(sandbox) ? SIDE_CLIENT : SIDE_SERVER;
}

/* 0 for a sandbox that will not do. Of those that will, one that shares the folder comes before one with a copy, one
 * without agents is better for a shell, then one that is no clone, and then the one that is named after the folder. */
static unsigned fitness(const json_t *sandbox, const char *folder, const char *agent, bool copied) {
        const json_t *agents = json_object_get(sandbox, "agents");
        if (json_get_bool(sandbox, "ephemeral") || !streq(json_get_string(sandbox, "workspace"), folder) ||
            (agent && !texts_contain(agents, agent)) ||
            ((copied || remote_host()) && copied != workspace_is_copy(sandbox)))
                return 0;
        return (workspace_is_copy(sandbox) ? 0U : 8U) + (json_array_size(agents) == 0 ? 5U : 1U) +
               (json_get_string(sandbox, "cloned_from") ? 0U : 2U) +
               streq(text_of(sandbox, "name"), strrchr(folder, '/') + 1);
}

static int choose_by_workspace(const json_t *sandboxes, const char *folder, const char *agent, bool copied, char **name,
                               Error *error) {
        const char *found = NULL, *other = NULL;
        unsigned best = 1;
        size_t i;
        json_t *sandbox;
        json_array_foreach(sandboxes, i, sandbox) {
                unsigned fit = fitness(sandbox, folder, agent, copied);
                if (fit < best)
                        continue;
                other = fit == best ? found : NULL;
                found = text_of(sandbox, "name");
                best = fit;
        }
        if (other)
                return error_set(error, EINVAL, "Name the one you mean; `sbxctl ls` lists them.",
                                 "%s is the workspace of both %s and %s", folder, other, found);
        if (found)
                *name = xstrdup(found);
        return 0;
}

/* At least the sandboxes whose workspace holds `folder`. An older sbxd can only list them all. */
static int list_around(Link *link, const char *folder, json_t **sandboxes, Error *error) {
        int r = link_call(link, "sandbox.list", json_pack("{ss}", "folder", folder), sandboxes, error);
        return r == -EINVAL ? link_call(link, "sandbox.list", NULL, sandboxes, error) : r;
}

int lookup_workspace(Link *link, const char *workspace, const char *agent, bool copied, char **name, Error *error) {
        /* sbxd stores a workspace resolved. This only picks among what it has already accepted. */
        scoped_free char *resolved = far_resolve(copied ? SIDE_CLIENT : SIDE_SERVER, workspace);
        json_auto_t *sandboxes = NULL;
        int r = list_around(link, resolved, &sandboxes, error);
        return r < 0 ? r : choose_by_workspace(sandboxes, resolved, agent, copied, name, error);
}

int lookup_sandbox_name(Link *link, const char *typed, char **name, Error *error) {
        if (!streq(typed, ".")) {
                *name = xstrdup(typed);
                return 0;
        }

        scoped_free char *folder = NULL, *found = NULL;
        json_auto_t *sandboxes = NULL;
        int r = lookup_path(".", &folder, error);
        if (r == 0)
                r = list_around(link, folder, &sandboxes, error);
        while (r == 0 && !found && folder && folder[0]) {
                r = choose_by_workspace(sandboxes, folder, NULL, remote_host() != NULL, &found, error);
                *strrchr(folder, '/') = '\0';
        }
        if (r < 0)
                return r;
        if (!found)
                return error_set(error, ENOENT, "`sbxctl run` makes one, and `sbxctl ls` lists the others.",
                                 "this folder has no sandbox");
        *name = ptr_move(&found);
        return 0;
}

int lookup_sandbox(Link *link, const char *name, json_t **sandbox, Error *error) {
        return link_call(link, "sandbox.get", json_pack("{ss}", "sandbox", name), sandbox, error);
}

bool is_running(const json_t *sandbox_or_session) {
        return streq(json_get_string(sandbox_or_session, "state"), "running");
}

int lookup_session(Link *link, const char *sandbox, const char *typed, SessionChoice choice, char **id, Error *error) {
        if (typed) {
                *id = xstrdup(typed);
                return 0;
        }

        json_auto_t *sessions = NULL;
        int r = link_call(link, "session.list", json_pack("{ss}", "sandbox", sandbox), &sessions, error);
        if (r < 0)
                return r;

        json_t *session, *chosen = NULL;
        size_t i, candidates = 0;
        json_array_foreach(sessions, i, session) {
                if (streq(json_string_value(json_array_get(json_object_get(session, "command"), 2)), SSH_SESSION_WORDS))
                        continue;
                bool candidate =
                        is_running(session) || (choice == SESSION_TO_COLLECT && json_get_bool(session, "detached"));
                if (candidate || candidates == 0)
                        chosen = session;
                candidates += candidate;
        }

        scoped_free char *hint = xasprintf("`sbxctl show %s` lists its sessions.", sandbox);
        if (choice == SESSION_TO_KILL && candidates > 1)
                return error_set(error, EINVAL, hint, "%zu sessions run in %s: name one", candidates, sandbox);
        if (choice == SESSION_TO_KILL && candidates == 0)
                return error_set(error, ENOENT, hint, "no session runs in %s", sandbox);
        if (!chosen)
                return error_set(error, ENOENT, "Start one with `sbxctl exec`.", "%s has no session", sandbox);
        *id = xstrdup(text_of(chosen, "id"));
        return 0;
}
