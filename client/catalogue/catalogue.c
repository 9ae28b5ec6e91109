#include "client/catalogue/catalogue.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "client/catalogue/acceptance.h"
#include "client/catalogue/profile.h"
#include "client/copy/copy.h"
#include "client/lookup.h"
#include "client/print.h"
#include "client/remote/remote.h"
#include "proto/io.h"
#include "proto/limits.h"
#include "proto/path.h"

static int read_file(Link *link, const char *path, Acceptance **acceptance, Error *error) {
        scoped_free char *text = NULL;
        json_auto_t *catalogue = NULL;
        size_t size = 0;
        int r = file_read(path, LIMIT_SETTINGS_BYTES, &text, &size, error);
        if (r == 0)
                r = far_prepare_profiles(error);
        if (r == 0)
                r = catalogue_parse(path, text, size, &catalogue, error);
        return r < 0 ? r : acceptance_look_up(link, path, text, size, catalogue, acceptance, error);
}

/* Dotfiles often live in a repository, and that may be a workspace. From then on the catalogue is a project's file. */
static int confirm(Link *link, const Acceptance *file, Error *error) {
        if (file->accepted || (!file->earlier && !file->writable_by))
                return 0;

        scoped_free char *quoted = shell_quote(file->path);
        scoped_free char *hint = xasprintf("Review it with `sbxctl accept %s`.", quoted);
        if (user_is_present()) {
                say("A sandbox has been able to write your catalogue.");
                acceptance_show(file);
                if (ask(false, "Accept these settings?"))
                        return acceptance_record(link, file, error);
        }
        return error_set(error, EACCES, hint, "a sandbox may have written %s, and its content has not been accepted",
                         file->path);
}

static bool is_absent(const char *path) {
        struct stat status;
        return !path || (stat(path, &status) < 0 && (errno == ENOENT || errno == ENOTDIR));
}

int catalogue_load(Link *link, json_t **catalogue, Error *error) {
        scoped_free char *path = catalogue_path();
        if (is_absent(path)) {
                *catalogue = json_object();
                return 0;
        }

        scoped(acceptance_free) Acceptance *file = NULL;
        int r = read_file(link, path, &file, error);
        if (r < 0 || (r = confirm(link, file, error)) < 0)
                return r;
        *catalogue = json_incref(file->settings);
        if (!file->accepted && !file->earlier && !file->writable_by)
                json_object_set_new(*catalogue, "unguarded", json_true());
        return 0;
}

int catalogue_accept(Link *link, const char *sha256, Error *error) {
        scoped_free char *path = catalogue_path();
        scoped(acceptance_free) Acceptance *file = NULL;
        int r = read_file(link, path, &file, error);
        if (r < 0)
                return r;
        acceptance_show(file);
        r = acceptance_obtain(file, sha256, error);
        return r < 0 ? r : acceptance_record(link, file, error);
}

static bool folder_holds(const char *folder, const char *path) {
        scoped_free char *resolved = folder ? realpath(folder, NULL) : NULL, *real = realpath(path, NULL);
        return resolved && (path_within(path, resolved) || (real && path_within(real, resolved)));
}

static bool gives_write_access(const json_t *params, const char *path) {
        size_t i;
        json_t *mount;
        json_array_foreach(json_object_get(params, "mounts"), i, mount)
                if (json_get_bool(mount, "writable") && folder_holds(json_get_string(mount, "path"), path))
                        return true;
        return folder_holds(json_get_string(params, "workspace"), path);
}

/* Records the catalogue as it is before a sandbox can write it, so that a change shows even once that sandbox is gone.
 */
static int guard_catalogue(Link *link, const json_t *catalogue, const json_t *params, Error *error) {
        scoped_free char *path = catalogue_path();
        if (!json_object_get(catalogue, "unguarded") || !gives_write_access(params, path))
                return 0;

        scoped(acceptance_free) Acceptance *file = NULL;
        int r = read_file(link, path, &file, error);
        if (r < 0 || (r = confirm(link, file, error)) < 0)
                return r;
        say("This sandbox will be able to write your catalogue, so changes to it now need `sbxctl accept`.");
        return acceptance_record(link, file, error);
}

static void add_definitions(const json_t *catalogue, json_t *params) {
        json_auto_t *definitions = json_object();
        const char *name;
        json_t *definition;
        json_object_foreach(json_object_get(catalogue, "agents"), name, definition)
                if (texts_contain(json_object_get(params, "agents"), name))
                        json_object_set(definitions, name, definition);
        json_object_update_missing(definitions, json_object_get(params, "agent_definitions"));
        if (json_object_size(definitions) > 0)
                json_object_set(params, "agent_definitions", definitions);
}

/* Whoever is told to set a secret needs to know which token is meant. */
static void explain_secret(const json_t *catalogue, Error *error) {
        const char *name;
        json_t *secret;
        json_object_foreach(json_object_get(catalogue, "secrets"), name, secret) {
                scoped_free char *words = xasprintf("no secret %s", name);
                size_t used = strlen(error->message);
                if (*text_of(secret, "description") && ends_with(error->message, words))
                        snprintf(error->message + used, sizeof(error->message) - used, " (%s)",
                                 text_of(secret, "description"));
        }
}

static int configure(Link *link, const json_t *catalogue, const char *method, const json_t *settings, json_t **sandbox,
                     Error *error) {
        json_auto_t *params = must(json_deep_copy(settings));
        json_object_del(params, PROFILE_ORIGINS);
        add_definitions(catalogue, params);
        int r = copies_settle(params, error);
        if (r < 0 || (r = guard_catalogue(link, catalogue, params, error)) < 0)
                return r;

        r = link_call(link, method, json_incref(params), sandbox, error);
        if (r == 0)
                return 0;
        far_explain_missing(error);
        if (!profile_blame(catalogue, error))
                profile_blame(settings, error);
        explain_secret(catalogue, error);
        return r;
}

/* Takes the `remove_` lists out of `settings`, and gives them. */
static json_t *take_removals(json_t *settings) {
        json_t *removals = json_object(), *value;
        const char *key;
        void *next;
        json_object_foreach_safe(settings, next, key, value) {
                if (starts_with(key, "remove_")) {
                        json_object_set(removals, key, value);
                        json_object_del(settings, key);
                }
        }
        return removals;
}

static bool is_from_file(const json_t *settings, const char *key) {
        const json_t *origins = json_object_get(settings, PROFILE_ORIGINS);
        for (size_t i = 0; i < json_array_size(origins); i++)
                if (streq(json_get_string(json_array_get(origins, i), "key"), key))
                        return true;
        return false;
}

Side catalogue_workspace_side(const json_t *settings) {
        bool copied = json_get_bool(settings, "copy");
        /* A file must not turn a path of the server into one of this machine. */
        if (remote_host())
                copied = !json_get_string(settings, "workspace") || (copied && !is_from_file(settings, "copy"));
        return copied ? SIDE_CLIENT : SIDE_SERVER;
}

int catalogue_create(Link *link, const json_t *catalogue, const char *workspace, const json_t *settings,
                     json_t **sandbox, Error *error) {
        json_auto_t *merged = json_object();
        profile_merge(merged, json_object_get(catalogue, "defaults"));
        profile_merge(merged, settings);
        json_decref(take_removals(merged));
        json_object_del(merged, "no_workspace");
        Side side = catalogue_workspace_side(settings);
        if (workspace && remote_host() && side == SIDE_SERVER && json_get_bool(merged, "copy"))
                return error_set(error, EINVAL, "Add --no-copy to share it, or --copy if you mean this machine's.",
                                 "a settings file says `copy: true`, but %s is a folder of %s", workspace,
                                 remote_host());
        if (workspace && side == SIDE_CLIENT)
                json_object_set_new(merged, "copy", json_true());
        if (workspace)
                json_object_set_new(merged, "workspace", json_string(workspace));
        else
                json_object_del(merged, "copy");
        return configure(link, catalogue, "sandbox.create", merged, sandbox, error);
}

int catalogue_set(Link *link, const json_t *catalogue, const char *name, const json_t *settings, json_t **sandbox,
                  Error *error) {
        json_auto_t *params = must(json_deep_copy(settings));
        json_object_set_new(params, "sandbox", json_string(name));
        /* A file does not say which folder it means, and the current one may be any. */
        bool too_late = json_get_bool(settings, "copy") && is_from_file(settings, "copy");
        if (too_late)
                json_object_del(params, "copy");
        int r = configure(link, catalogue, "sandbox.set", params, sandbox, error);
        if (r == 0 && too_late && json_get_string(*sandbox, "workspace") && !workspace_is_copy(*sandbox))
                say("Warning: %s still shares its workspace, since `copy: true` holds only for new sandboxes.", name);
        if (r == 0 && json_get_bool(*sandbox, "restart_needed"))
                say("%s is running, so its new processors, memory or disk size wait for `sbxctl restart %s`.", name,
                    name);
        return r;
}

int catalogue_update(Link *link, const json_t *catalogue, const char *name, const json_t *settings, json_t **sandbox,
                     Error *error) {
        json_auto_t *rest = must(json_deep_copy(settings)), *removals = take_removals(rest);
        const char *key;
        json_t *entries;
        json_object_foreach(removals, key, entries)
                for (size_t i = 0; i < json_array_size(entries); i++) {
                        json_t *params = json_pack("{ss s[O]}", "sandbox", name, key, json_array_get(entries, i));
                        int r = link_call(link, "sandbox.set", params, NULL, error);
                        if (r == -ENOENT)
                                say("Nothing to take away: %s.", error->message);
                        else if (r < 0)
                                return r;
                }
        return catalogue_set(link, catalogue, name, rest, sandbox, error);
}
