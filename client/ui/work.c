#include "client/ui/work.h"

#include "client/catalogue/catalogue.h"
#include "client/catalogue/profile.h"
#include "client/catalogue/project.h"
#include "client/command.h"
#include "client/copy/copy.h"
#include "client/describe.h"
#include "client/image/image.h"
#include "client/lookup.h"
#include "client/print.h"
#include "client/worktree.h"

int work_call(Link *link, const json_t *params, json_t **result, Error *error) {
        return link_call(link, text_of(params, "method"), json_incref(json_object_get(params, "params")), result,
                         error);
}

int work_start(Link *link, const json_t *params, json_t **result, Error *error) {
        const char *name = text_of(params, "sandbox");
        json_auto_t *sandbox = NULL;
        int r = lookup_sandbox(link, name, &sandbox, error);
        if (r == 0 && json_get_bool(sandbox, "image_outdated") && !json_get_bool(params, "replace_root")) {
                *result = ptr_move(&sandbox);
                return 0;
        }
        if (r == 0)
                r = image_settle(link, sandbox, error);
        if (r == 0)
                r = link_call_slow(link, "sandbox.start", json_pack("{ss}", "sandbox", name), result, error);
        if (r == 0)
                say_if_emulated(*result);
        return r;
}

/* The newest session that runs on a terminal, or NULL. */
static const char *session_to_return_to(const json_t *sandbox) {
        const json_t *sessions = json_object_get(sandbox, "sessions");
        for (size_t i = json_array_size(sessions); i-- > 0;) {
                const json_t *session = json_array_get(sessions, i);
                if (is_running(session) && json_get_bool(session, "tty"))
                        return text_of(session, "id");
        }
        return NULL;
}

static int run_command(const char *const *words, json_t **result, Error *error) {
        Invocation invocation = { 0 };
        int status = invocation_parse(&invocation, (char **)words, error);
        if (status == 0)
                status = invocation_run(&invocation, error);
        invocation_clear(&invocation);
        if (status >= 0)
                *result = json_pack("{si}", "status", status);
        return MIN(status, 0);
}

int work_attach(Link *link, const json_t *params, json_t **result, Error *error) {
        const char *name = text_of(params, "sandbox"), *socket = link->socket;
        json_auto_t *sandbox = NULL;
        int r = lookup_sandbox(link, name, &sandbox, error);
        if (r < 0)
                return r;
        link_close(link);

        const char *session = session_to_return_to(sandbox);
        const char *agent = json_string_value(json_array_get(json_object_get(sandbox, "agents"), 0));
        const char *const shell[] = { "--host=", "--socket", socket, "run",     "--name",
                                      name,      "--",       "bash", "--login", NULL };
        const char *const again[] = { "--host=", "--socket", socket, "attach", name, session, NULL };
        const char *const anew[] = { "--host=", "--socket", socket, "run", "--name", name, agent, NULL };
        return run_command(json_get_bool(params, "shell") ? shell : session ? again : anew, result, error);
}

/* The current folder, unless it is one that sbxd would refuse to share. */
static void offer_workspace(json_t *offer) {
        scoped_free char *here = NULL, *home = getenv("HOME") ? realpath(getenv("HOME"), NULL) : NULL;
        if (lookup_path(".", &here, NULL) == 0 && !streq(here, home) && !streq(here, "/"))
                json_object_set_new(offer, "workspace", json_string(here));
}

int work_offer(Link *link, const json_t *params, json_t **result, Error *error) {
        static const char *const lists[][2] = { { "agents", "agent.list" },
                                                { "tools", "image.toolsets" },
                                                { "secrets", "secret.list" } };
        json_auto_t *catalogue = NULL, *sandbox = NULL;
        int r = catalogue_load(link, &catalogue, error);
        if (r == 0 && *text_of(params, "sandbox"))
                r = lookup_sandbox(link, text_of(params, "sandbox"), &sandbox, error);
        if (r < 0)
                return r;

        *result = json_pack("{sO sO*}", "catalogue", catalogue, "sandbox", sandbox);
        offer_workspace(*result);
        for (size_t i = 0; r == 0 && i < N_ELEMENTS(lists); i++) {
                json_t *list = NULL;
                r = link_call(link, lists[i][1], NULL, &list, error);
                json_object_set_new(*result, lists[i][0], list);
        }
        return r;
}

/* The layers are those of `sbxctl create`. */
static int create(Link *link, const json_t *catalogue, const json_t *plan, json_t **sandbox, Error *error) {
        const json_t *given = json_object_get(plan, "settings");
        const char *workspace = json_get_string(given, "workspace"), *profile = json_get_string(plan, "profile");
        json_auto_t *settings = json_object();
        int r = workspace ? project_add_settings(link, catalogue, catalogue_workspace_side(given), workspace, settings,
                                                 error)
                          : 0;
        if (r > 0)
                say("Added the settings of the " PROJECT_FILE " that you accepted for %s.", workspace);
        if (r >= 0 && profile)
                r = catalogue_add_profile(catalogue, profile, settings, error);
        if (r < 0)
                return r;

        profile_merge(settings, given);
        r = catalogue_create(link, catalogue, workspace, settings, sandbox, error);
        if (r == 0)
                r = copies_send(link, *sandbox, true, error);
        return r < 0 ? r : worktree_offer(link, *sandbox, false, error);
}

static int store_values(Link *link, const json_t *values, Error *error) {
        size_t i;
        json_t *value;
        json_array_foreach(values, i, value) {
                if (link_call(link, "secret.set", json_incref(value), NULL, error) < 0)
                        return error_prefix(error, "cannot set %s", text_of(value, "name"));
                say("Set the secret %s.", text_of(value, "name"));
        }
        return 0;
}

static bool same_settings(const json_t *catalogue, const json_t *offered) {
        json_auto_t *now = json_deep_copy(catalogue), *then = json_deep_copy(offered);
        json_object_del(now, "unguarded");
        json_object_del(then, "unguarded");
        return json_equal(now, then);
}

int work_save(Link *link, const json_t *params, json_t **result, Error *error) {
        const char *name = json_get_string(params, "sandbox");
        json_auto_t *catalogue = NULL;
        int r = catalogue_load(link, &catalogue, error);
        if (r == 0 && !same_settings(catalogue, json_object_get(params, "catalogue")))
                return error_set(error, EBUSY, "Undo that change, or leave the wizard and open it again.",
                                 "your catalogue has changed since the wizard showed it");
        if (r == 0)
                r = store_values(link, json_object_get(params, "values"), error);
        if (r < 0)
                return r;
        if (!name)
                return create(link, catalogue, params, result, error);

        r = catalogue_set(link, catalogue, name, json_object_get(params, "settings"), result, error);
        if (r < 0)
                return r;
        image_mention_change(*result);
        return json_get_bool(json_object_get(params, "settings"), "copy") ? copies_send(link, *result, false, error)
                                                                          : 0;
}
