#include "daemon/core/image/toolset.h"

#include <glob.h>
#include <string.h>

#include "proto/io.h"
#include "proto/limits.h"
#include "proto/yaml.h"

#define VERSION_PARTS 3
#define VERSION_PART_DIGITS 4

static const RpcField word = { .type = RPC_STRING, .min = 1, .max = LIMIT_RULE_BYTES };

/* clang-format off */
#define INSTALL_FIELDS \
        { "packages", RPC_LIST, RPC_OPTIONAL, 0, "From the distribution.", 0, LIMIT_IMAGE_PACKAGES, .item = &word }, \
        { "ubuntu_packages", RPC_LIST, RPC_OPTIONAL, 0, "In their place.", 0, LIMIT_IMAGE_PACKAGES, .item = &word }, \
        { "hosts", RPC_LIST, RPC_OPTIONAL, 0, "What `install` reaches.", 0, LIMIT_RULE_PARTS, .item = &word }, \
        { "install", RPC_STRING, RPC_OPTIONAL, 0, "A script, run after the packages.", 1, LIMIT_IMAGE_SCRIPT_BYTES }
/* clang-format on */

static const RpcField pinned_fields[] = {
        INSTALL_FIELDS,
        { "parts", RPC_UINT, RPC_OPTIONAL, 0, "How many numbers a version may have.", 1, VERSION_PARTS },
        { 0 },
};

static const RpcField toolset_fields[] = {
        { "description", RPC_STRING, RPC_REQUIRED, 0, "For listings.", 1, LIMIT_LABEL_BYTES },
        { "version", RPC_MAP, RPC_OPTIONAL, 0, "What each distribution has.", .item = &word },
        INSTALL_FIELDS,
        { "pinned", RPC_OBJECT, RPC_OPTIONAL, 0, "How any other version is installed.", .fields = pinned_fields },
        { 0 },
};

static int toolset_read(const char *path, json_t *toolsets, Error *error) {
        scoped(settings_free) Settings *settings = NULL;
        int r = settings_read(path, toolset_fields, NULL, &settings, error);
        if (r < 0)
                return r;
        const char *file = strrchr(path, '/') + 1;
        scoped_free char *name = must(strndup(file, strlen(file) - strlen(".yaml")));
        json_object_set(toolsets, name, settings->document);
        return 0;
}

int toolsets_read(const char *folder, json_t **out, Error *error) {
        scoped_free char *pattern = xasprintf("%s/*.yaml", folder);
        json_auto_t *toolsets = must(json_object());
        glob_t found = { 0 };
        int r = 0;
        if (glob(pattern, 0, NULL, &found) != 0)
                r = error_set(error, EIO, "Install sbxd again.", "there are no toolsets in %s", folder);
        for (size_t i = 0; r == 0 && i < found.gl_pathc; i++)
                r = toolset_read(found.gl_pathv[i], toolsets, error);
        globfree(&found);
        if (r == 0)
                *out = ptr_move(&toolsets);
        return r;
}

int toolsets_installed(Daemon *daemon, const json_t **toolsets, const char **runner, Error *error) {
        static json_t *known;
        static char *script;
        scoped_free char *folder = xasprintf("%s/toolsets", host_settings(daemon->host)->helper_dir);
        scoped_free char *path = xasprintf("%s/build-step", folder);
        int r = known ? 0 : toolsets_read(folder, &known, error);
        if (r == 0 && !script)
                r = file_read(path, LIMIT_IMAGE_SCRIPT_BYTES, &script, NULL, error);
        if (r < 0)
                return r;
        if (toolsets)
                *toolsets = known;
        if (runner)
                *runner = script;
        return 0;
}

json_t *toolsets_describe(const json_t *toolsets, const char *distribution) {
        json_t *list = json_array(), *definition;
        const char *name;
        json_object_foreach((json_t *)toolsets, name, definition)
                json_array_append_new(list,
                                      json_pack("{ss ss ss? sb}", "name", name, "description",
                                                json_get_string(definition, "description"), "version",
                                                json_get_string(json_object_get(definition, "version"), distribution),
                                                "pinnable", json_object_get(definition, "pinned") != NULL));
        return list;
}

static int refuse_unknown(const json_t *toolsets, const char *name, Error *error) {
        scoped_free const char **names = xcalloc(json_object_size(toolsets) + 1, sizeof(*names));
        size_t count = 0;
        const char *known;
        json_t *definition;
        json_object_foreach((json_t *)toolsets, known, definition)
                names[count++] = known;

        const char *suggestion = text_suggest(name, names);
        scoped_free char *hint = suggestion ? xasprintf("Did you mean %s?", suggestion)
                                            : xstrdup("`sbxctl image tools` lists them. --package takes any package "
                                                      "of the distribution.");
        return error_set(error, EINVAL, hint, "there is no toolset '%.100s'", name);
}

/* A version is all that a user can bring into a shared image, so it is numbers and nothing else. */
static bool version_is_valid(const char *version, uint64_t parts) {
        for (; parts > 0; parts--) {
                size_t digits = strspn(version, "0123456789");
                if (digits == 0 || digits > VERSION_PART_DIGITS || (version[0] == '0' && digits > 1))
                        return false;
                if (version[digits] != '.')
                        return version[digits] == '\0';
                version += digits + 1;
        }
        return false;
}

static int version_check(const char *name, const json_t *pinned, const char *version, Error *error) {
        if (!pinned)
                return error_set(error, EINVAL, "Leave the version out.",
                                 "the toolset %s comes only in the distribution's version", name);
        uint64_t parts = json_get_uint(pinned, "parts");
        if (!version_is_valid(version, parts ? parts : VERSION_PARTS))
                return error_set(error, EINVAL,
                                 parts == 1 ? "Give only the first number, as in jdk@17."
                                            : "Give numbers only, as in node@22 or python@3.12.",
                                 "'%.100s' is not a version of %s", version, name);
        return 0;
}

int toolset_choose(const json_t *toolsets, const char *text, const char *distribution, json_t **choice, Error *error) {
        scoped_free char *name = must(strndup(text, strcspn(text, "@")));
        const char *version = text[strlen(name)] ? text + strlen(name) + 1 : NULL;
        const json_t *way = json_object_get(toolsets, name);
        if (!way)
                return refuse_unknown(toolsets, name, error);

        if (streq(version, json_get_string(json_object_get(way, "version"), distribution)))
                version = NULL;
        if (version) {
                way = json_object_get(way, "pinned");
                int r = version_check(name, way, version, error);
                if (r < 0)
                        return r;
        }

        json_t *packages = streq(distribution, "ubuntu") ? json_object_get(way, "ubuntu_packages") : NULL;
        *choice = must(json_pack("{ss ss ss* sO* sO* sO*}", "name", name, "tool", version ? text : name, "version",
                                 version, "packages", packages ? packages : json_object_get(way, "packages"), "hosts",
                                 json_object_get(way, "hosts"), "install", json_object_get(way, "install")));
        return 0;
}
