#include "client/catalogue/project.h"

#include "client/catalogue/acceptance.h"
#include "client/catalogue/catalogue.h"
#include "client/catalogue/profile.h"
#include "client/image/image.h"
#include "client/lookup.h"
#include "client/print.h"
#include "client/remote/remote.h"
#include "proto/path.h"

char *project_path(Side side, const char *workspace) {
        scoped_free char *folder = far_resolve(side, workspace);
        return path_absolute(folder, PROJECT_FILE);
}

/* Leaves *file alone if there is none. */
static int read_file(Link *link, Side side, const char *workspace, Acceptance **file, Error *error) {
        scoped_free char *folder = far_resolve(side, workspace), *path = path_absolute(folder, PROJECT_FILE),
                         *text = NULL;
        json_auto_t *profile = NULL;
        size_t size = 0;
        int r = far_read_project(side, folder, &text, &size, error);
        if (r < 0 || !text)
                return r;
        r = far_prepare_profiles(error);
        if (r == 0)
                r = profile_parse(path, text, size, folder, &profile, error);
        return r < 0 ? r : acceptance_look_up(link, path, text, size, profile, file, error);
}

/* Shows the file, and gives the names of the sandboxes that accepting it would change. */
static int present(Link *link, Side side, const char *workspace, const Acceptance *file, json_t *names, Error *error) {
        scoped_free char *folder = far_resolve(side, workspace);
        json_auto_t *sandboxes = NULL;
        int r = link_call(link, "sandbox.list", NULL, &sandboxes, error);
        if (r < 0)
                return r;

        size_t i;
        json_t *sandbox;
        json_array_foreach(sandboxes, i, sandbox)
                if (!json_get_bool(sandbox, "ephemeral") && streq(json_get_string(sandbox, "workspace"), folder) &&
                    (!remote_host() || workspace_side(sandbox) == side))
                        json_array_append(names, json_object_get(sandbox, "name"));
        scoped_free char *listed = texts_join(names, ", ");
        acceptance_show(file);
        say("A sandbox can write this file. Once accepted, it applies to %s%snew sandboxes of this folder.", listed,
            *listed ? " and to " : "");
        return 0;
}

/* Recorded last, so that a file that could not be applied is offered again. */
static int take_effect(Link *link, const json_t *catalogue, const Acceptance *file, const json_t *names, Error *error) {
        json_auto_t *kept = json_object();
        profile_merge(kept, json_object_get(catalogue, "defaults"));
        profile_merge(kept, file->settings);
        json_auto_t *change = profile_withdrawal(file->earlier, kept);
        profile_merge(change, file->settings);

        for (size_t i = 0; i < json_array_size(names); i++) {
                const char *name = json_string_value(json_array_get(names, i));
                json_auto_t *sandbox = NULL;
                if (catalogue_update(link, catalogue, name, change, &sandbox, error) < 0)
                        return error_prefix(error, "cannot apply the file to %s", name);
                image_mention_change(sandbox);
        }
        return acceptance_record(link, file, error);
}

/* Returns 1 if the user has accepted it. */
static int offer(Link *link, const json_t *catalogue, Side side, const char *workspace, const Acceptance *file,
                 Error *error) {
        if (user_is_present()) {
                json_auto_t *names = json_array();
                int r = present(link, side, workspace, file, names, error);
                if (r < 0)
                        return r;
                if (ask(false, "Accept these settings?"))
                        return (r = take_effect(link, catalogue, file, names, error)) < 0 ? r : 1;
        }
        scoped_free char *quoted = shell_quote(file->path);
        say("%s has no effect, since %s. To review it: sbxctl accept %s%s", file->path,
            file->earlier ? "it has changed since you accepted it" : "you have not accepted it",
            remote_host() && side == SIDE_SERVER ? "--on-server " : "", quoted);
        return 0;
}

/* Otherwise a sandbox could lift them for the next one, by changing or deleting the file. */
static int add_earlier_restrictions(Link *link, Side side, const char *workspace, json_t *settings, Error *error) {
        static const struct {
                const char *key;
                bool value;
        } restrictions[] = { { "offline", true }, { "host_config", false }, { "guard", true }, { "copy", true } };

        scoped_free char *path = project_path(side, workspace);
        json_auto_t *record = NULL;
        int r = text_is_utf8(path) ? link_call(link, "acceptance.get", json_pack("{ss}", "path", path), &record, error)
                                   : 0;
        for (size_t i = 0; i < N_ELEMENTS(restrictions); i++) {
                json_t *value = json_object_get(json_object_get(record, "settings"), restrictions[i].key);
                if (!json_is_boolean(value) || json_is_true(value) != restrictions[i].value)
                        continue;
                say("`%s: %s` from the " PROJECT_FILE " that you last accepted holds until `sbxctl accept --forget`.",
                    restrictions[i].key, restrictions[i].value ? "true" : "false");
                json_auto_t *kept = json_pack("{sO s[{ss ss}]}", restrictions[i].key, value, PROFILE_ORIGINS, "key",
                                              restrictions[i].key, "where", path);
                profile_merge(settings, kept);
        }

        json_t *hide = json_object_get(json_object_get(record, "settings"), "hide");
        if (json_array_size(hide) > 0) {
                say("`hide` from the " PROJECT_FILE " that you last accepted holds until `sbxctl accept --forget`.");
                json_auto_t *more = json_pack("{sO}", "hide", hide);
                profile_merge(settings, more);
        }
        return r;
}

int project_add_settings(Link *link, const json_t *catalogue, Side side, const char *workspace, json_t *settings,
                         Error *error) {
        scoped(acceptance_free) Acceptance *file = NULL;
        int r = read_file(link, side, workspace, &file, error);
        if (r < 0)
                return r;
        r = !file ? 0 : file->accepted ? 1 : offer(link, catalogue, side, workspace, file, error);
        if (file && r > 0)
                profile_merge(settings, file->settings);
        return r != 0 ? r : add_earlier_restrictions(link, side, workspace, settings, error);
}

int project_offer(Link *link, const json_t *catalogue, Side side, const char *workspace, Error *error) {
        scoped(acceptance_free) Acceptance *file = NULL;
        if (read_file(link, side, workspace, &file, error) < 0) {
                say_error(error);
                say("Going on without " PROJECT_FILE ".");
                return 0;
        }
        return !file || file->accepted ? 0 : offer(link, catalogue, side, workspace, file, error);
}

int project_accept(Link *link, const json_t *catalogue, Side side, const char *workspace, const char *sha256,
                   Error *error) {
        scoped(acceptance_free) Acceptance *file = NULL;
        json_auto_t *names = json_array();
        int r = read_file(link, side, workspace, &file, error);
        if (r < 0)
                return r;
        if (!file) {
                scoped_free char *path = project_path(side, workspace);
                return error_system(error, ENOENT, "cannot open %s", path);
        }
        if ((r = present(link, side, workspace, file, names, error)) < 0)
                return r;
        r = acceptance_obtain(file, sha256, error);
        return r < 0 ? r : take_effect(link, catalogue, file, names, error);
}
