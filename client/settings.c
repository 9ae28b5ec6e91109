#include "client/settings.h"

#include <string.h>

#include "client/catalogue/catalogue.h"
#include "client/catalogue/profile.h"
#include "client/catalogue/project.h"
#include "client/catalogue/untrusted.h"
#include "client/lookup.h"
#include "client/print.h"
#include "client/remote/far.h"
#include "client/remote/remote.h"
#include "proto/limits.h"
#include "proto/units.h"

const Option setting_options[] = {
        { "workspace", 'w', "DIR", "The writable folder where commands start. For a new sandbox: this folder." },
        { "no-workspace", 0, NULL, "Have no workspace." },
        { "copy", 0, NULL, "Work on a private copy of the workspace. `sbxctl apply` brings the changes back." },
        { "copy-from", 0, "DIR", "Add a private copy of another folder. May be repeated." },
        { "mount", 0, "PATH[:ro|:rw]", "Share another folder, read-only by default. May be repeated." },
        { "guard", 0, NULL, "Hide secret files in its folders, and protect those that your host runs. The default." },
        { "no-guard", 0, NULL, "Share its folders as they are." },
        { "hide", 0, "GLOB", "Hide these files too. May be repeated." },
        { "unhide", 0, "GLOB", "Let it see these files, such as .env. May be repeated." },
        { "allow", 0, "RULE", "Let it reach a host, '*.domain' or a preset such as @npm. May be repeated." },
        { "allow-lan", 0, "RULE", "The same, even if the host has a private address." },
        { "ask", 0, NULL, "Hold a connection that no rule allows, and ask you." },
        { "offline", 0, NULL, "Have no network, whatever its rules and secrets say." },
        { "secret", 0, "SECRET", "Let it use a secret, and reach that secret's hosts. May be repeated." },
        { "agent", 0, "AGENT", "Install an agent, with its hosts and its secret. May be repeated." },
        { "tool", 0, "NAME[@VERSION]", "Install a toolset, such as node or node@22. May be repeated." },
        { "package", 0, "NAME", "Install a package of the distribution. May be repeated." },
        { "setup-script", 0, "FILE", "Run this script, as root, when its image is built." },
        { "distribution", 0, "NAME", "debian or ubuntu." },
        { "init", 0, "NAME", "sbx, which starts fastest, or systemd." },
        { "cache", 0, "NAME", "Share your cache for npm, pip, maven, cargo or go. May be repeated." },
        { "local", 0, "GLOB", "Keep these subfolders of the workspace on the guest's disk. May be repeated." },
        { "host-config", 0, NULL, "Bring your git name, agent settings and dotfiles along. The default." },
        { "no-host-config", 0, NULL, "Leave them behind." },
        { "profile", 0, "NAME", "Add the settings of a profile in your catalogue. May be repeated." },
        { "env", 'e', "K=V", "Set a variable in every new session. May be repeated." },
        { "label", 0, "TEXT", "A note that `ls` shows." },
        { "cpus", 0, "N", "Processors." },
        { "memory", 0, "SIZE", "Memory, such as 4G." },
        { "disk", 0, "SIZE", "How large its disks may grow. Can only be raised." },
        { "force", 0, NULL, "Share a folder even if it holds keys, such as a home folder." },
        { 0 },
};

const Option setting_removal_options[] = {
        { "no-mount", 0, "PATH", "Stop sharing a folder. May be repeated." },
        { "no-copy-from", 0, "DIR", "Forget a private copy. Its files stay on the guest's disk. May be repeated." },
        { "no-hide", 0, "GLOB", "Take back a --hide. May be repeated." },
        { "no-unhide", 0, "GLOB", "Take back an --unhide. May be repeated." },
        { "no-allow", 0, "RULE", "Remove a rule. May be repeated." },
        { "no-ask", 0, NULL, "Refuse what no rule allows, without asking." },
        { "no-offline", 0, NULL, "Let its rules hold again." },
        { "no-secret", 0, "SECRET", "Take a secret away, with its hosts. May be repeated." },
        { "no-agent", 0, "AGENT", "Take an agent away, with its hosts and its secret. May be repeated." },
        { "no-tool", 0, "NAME", "Take a toolset away. May be repeated." },
        { "no-package", 0, "NAME", "Take a package away. May be repeated." },
        { "no-setup-script", 0, NULL, "Have no set-up script." },
        { "no-cache", 0, "NAME", "Stop sharing a cache. May be repeated." },
        { "no-local", 0, "GLOB", "See the host's subfolders again. May be repeated." },
        { "no-env", 0, "K", "Remove a variable. May be repeated." },
        { "no-label", 0, NULL, "Remove the label." },
        { 0 },
};

const Option creation_options[] = {
        { "no-project-file", 0, NULL, "Ignore the workspace's " PROJECT_FILE "." },
        { "no-copy", 0, NULL, "Share the workspace, even if a settings file says `copy: true`." },
        { 0 },
};

bool number_parse(const char *text, unsigned max, unsigned *number) {
        unsigned long long value = strtoull(text, NULL, 10);
        if (strspn(text, "0123456789") != strlen(text) || value < 1 || value > max)
                return false;
        *number = (unsigned)value;
        return true;
}

static json_t *member(json_t *params, const char *key, json_t *(*make)(void)) {
        if (!json_object_get(params, key))
                json_object_set_new(params, key, make());
        return json_object_get(params, key);
}

int settings_add_env(json_t *params, const char *assignment, Error *error) {
        const char *equals = strchr(assignment, '=');
        scoped_free char *name = must(strndup(assignment, strcspn(assignment, "=")));
        if (!equals || !env_name_is_valid(name))
                return error_usage(error, "Write it like --env NAME=value.", "--env: '%s' %s", name,
                                   equals ? "is not the name of a variable" : "has no value");
        return json_object_set_new(member(params, "env", json_object), name, json_string(equals + 1));
}

typedef int SettingParser(json_t *params, const char *key, const char *value, Error *error);

static int parse_flag(json_t *params, const char *key, const char *value, Error *error) {
        return json_object_set_new(params, key, json_true());
}

static int parse_flag_off(json_t *params, const char *key, const char *value, Error *error) {
        return json_object_set_new(params, key, json_false());
}

static int parse_text(json_t *params, const char *key, const char *value, Error *error) {
        return json_object_set_new(params, key, json_string(value ? value : ""));
}

static int parse_text_list(json_t *params, const char *key, const char *value, Error *error) {
        return json_array_append_new(member(params, key, json_array), json_string(value));
}

static int parse_workspace(json_t *params, const char *key, const char *value, Error *error) {
        scoped_free char *path = NULL;
        int r = far_path(json_get_bool(params, "copy") ? SIDE_CLIENT : SIDE_SERVER, value, &path, error);
        return r < 0 ? r : parse_text(params, key, path, error);
}

static int parse_path_list(json_t *params, const char *key, const char *value, Error *error) {
        scoped_free char *path = NULL;
        int r = lookup_path(value, &path, error);
        return r < 0 ? r : parse_text_list(params, key, path, error);
}

static int mount_path(const char *value, char **path, Error *error) {
        size_t suffix = ends_with(value, ":ro") || ends_with(value, ":rw") ? strlen(":ro") : 0;
        scoped_free char *typed = must(strndup(value, strlen(value) - suffix));
        return far_path(SIDE_SERVER, typed, path, error);
}

static int parse_mount(json_t *params, const char *key, const char *value, Error *error) {
        scoped_free char *path = NULL;
        int r = mount_path(value, &path, error);
        if (r < 0)
                return r;
        return json_array_append_new(member(params, key, json_array),
                                     json_pack("{ss sb}", "path", path, "writable", ends_with(value, ":rw")));
}

static int parse_mount_removal(json_t *params, const char *key, const char *value, Error *error) {
        scoped_free char *path = NULL;
        int r = mount_path(value, &path, error);
        return r < 0 ? r : parse_text_list(params, key, path, error);
}

static int parse_rule(json_t *params, const char *key, const char *value, Error *error) {
        return json_array_append_new(member(params, key, json_array), json_pack("{ss}", "rule", value));
}

static int parse_lan_rule(json_t *params, const char *key, const char *value, Error *error) {
        return json_array_append_new(member(params, key, json_array), json_pack("{ss sb}", "rule", value, "lan", true));
}

static int parse_env(json_t *params, const char *key, const char *value, Error *error) {
        return settings_add_env(params, value, error);
}

static int parse_count(json_t *params, const char *key, const char *value, Error *error) {
        unsigned count;
        if (!number_parse(value, INT32_MAX, &count))
                return error_usage(error, NULL, "--%s: '%s' is not a whole number above 0", key, value);
        return json_object_set_new(params, key, json_integer(count));
}

static int parse_size(json_t *params, const char *key, const char *value, Error *error) {
        uint64_t bytes;
        if (size_parse(value, &bytes, error) < 0)
                return error_usage(error, error->hint, "--%s: %s", key, error->message);
        return json_object_set_new(params, key, json_integer((json_int_t)bytes));
}

/* A symlink is refused, since a sandbox could have aimed it at a file of keys. */
static int parse_script(json_t *params, const char *key, const char *value, Error *error) {
        scoped_free char *path = NULL, *text = NULL;
        size_t size = 0;
        int r = lookup_path(value, &path, error);
        if (r < 0 || (r = untrusted_read("/", path, LIMIT_SETUP_SCRIPT_BYTES, &text, &size, error)) < 0)
                return r;
        if (strlen(text) != size || !text_is_utf8(text))
                return error_set(error, EINVAL, "Save it as UTF-8.", "the script %s is not UTF-8 text", path);
        text_make_unix(text);
        return parse_text(params, key, text, error);
}

static const struct {
        const char *option, *key;
        SettingParser *parse;
} parsers[] = {
        { "workspace", "workspace", parse_workspace },
        { "no-workspace", "no_workspace", parse_flag },
        { "no-copy", "copy", parse_flag_off },
        { "copy-from", "copy_from", parse_path_list },
        { "no-copy-from", "remove_copies", parse_path_list },
        { "mount", "mounts", parse_mount },
        { "no-mount", "remove_mounts", parse_mount_removal },
        { "guard", "guard", parse_flag },
        { "no-guard", "guard", parse_flag_off },
        { "hide", "hide", parse_text_list },
        { "no-hide", "remove_hide", parse_text_list },
        { "unhide", "unhide", parse_text_list },
        { "no-unhide", "remove_unhide", parse_text_list },
        { "allow", "allow", parse_rule },
        { "allow-lan", "allow", parse_lan_rule },
        { "no-allow", "remove_allow", parse_text_list },
        { "ask", "ask", parse_flag },
        { "no-ask", "ask", parse_flag_off },
        { "offline", "offline", parse_flag },
        { "no-offline", "offline", parse_flag_off },
        { "secret", "secrets", parse_text_list },
        { "no-secret", "remove_secrets", parse_text_list },
        { "agent", "agents", parse_text_list },
        { "no-agent", "remove_agents", parse_text_list },
        { "tool", "tools", parse_text_list },
        { "no-tool", "remove_tools", parse_text_list },
        { "package", "packages", parse_text_list },
        { "no-package", "remove_packages", parse_text_list },
        { "cache", "caches", parse_text_list },
        { "no-cache", "remove_caches", parse_text_list },
        { "local", "local", parse_text_list },
        { "no-local", "remove_local", parse_text_list },
        { "setup-script", "setup_script", parse_script },
        { "no-setup-script", "setup_script", parse_text },
        { "distribution", "distribution", parse_text },
        { "init", "init", parse_text },
        { "host-config", "host_config", parse_flag },
        { "no-host-config", "host_config", parse_flag_off },
        { "env", "env", parse_env },
        { "no-env", "remove_env", parse_text_list },
        { "label", "label", parse_text },
        { "no-label", "label", parse_text },
        { "cpus", "cpus", parse_count },
        { "memory", "memory", parse_size },
        { "disk", "disk", parse_size },
        { "force", "force", parse_flag },
};

static int parse_options(const Invocation *invocation, json_t *params, Error *error) {
        static const char *const opposites[] = { "no-workspace",    "no-ask",   "no-offline", "no-host-config",
                                                 "no-setup-script", "no-guard", "no-copy" };
        for (size_t i = 0; i < N_ELEMENTS(opposites); i++) {
                const char *negative = opposites[i], *positive = negative + strlen("no-");
                if (option_given(invocation, positive) && option_given(invocation, negative))
                        return error_usage(error, NULL, "--%s and --%s contradict each other", positive, negative);
        }

        if (option_given(invocation, "copy") && option_given(invocation, "no-workspace"))
                return error_usage(error, NULL, "--copy and --no-workspace contradict each other");
        if (remote_host() && option_given(invocation, "no-copy") && !option_given(invocation, "workspace"))
                return error_usage(error, "Name a folder of the server with -w.",
                                   "--no-copy: a folder of this machine can reach %s only as a copy", remote_host());
        /* First, since it decides on which machine the workspace is. */
        if (option_given(invocation, "copy"))
                json_object_set_new(params, "copy", json_true());

        for (const GivenOption *given = invocation->options; given->name; given++)
                for (size_t i = 0; i < N_ELEMENTS(parsers); i++) {
                        if (!streq(parsers[i].option, given->name))
                                continue;
                        int r = parsers[i].parse(params, parsers[i].key, given->value, error);
                        if (r < 0)
                                return r;
                }
        return 0;
}

int settings_gather(const Invocation *invocation, json_t **catalogue, json_t *settings, Error *error) {
        json_auto_t *typed = json_object();
        int r = parse_options(invocation, typed, error);
        if (r == 0)
                r = catalogue_load(invocation->link, catalogue, error);
        for (const GivenOption *given = invocation->options; r == 0 && given->name; given++)
                if (streq(given->name, "profile"))
                        r = catalogue_add_profile(*catalogue, given->value, settings, error);
        if (r == 0)
                profile_merge(settings, typed);
        return r;
}

int settings_workspace(const json_t *settings, char **workspace, Error *error) {
        const char *given = json_get_string(settings, "workspace");
        return json_get_bool(settings, "no_workspace") ? 0 : lookup_path(given ? given : ".", workspace, error);
}
