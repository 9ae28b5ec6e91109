#include "daemon/core/image/recipe.h"

#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>

#include "daemon/core/image/toolset.h"
#include "proto/limits.h"
#include "proto/schema.h"

/* Part of every layer's name. Raise it with a change to build-step that images which exist must not miss. */
#define RECIPE_VERSION 1
#define DIGEST_BYTES 10
#define DIGEST_SIZE (2 * DIGEST_BYTES + 1)

static void digest(const json_t *value, char digits[DIGEST_SIZE]) {
        scoped_free char *text = must(json_dumps(value, JSON_COMPACT | JSON_SORT_KEYS));
        uint8_t sum[SHA256_DIGEST_LENGTH];
        SHA256((const uint8_t *)text, strlen(text), sum);
        hex_encode(sum, DIGEST_BYTES, digits);
}

/* Sorted and without repeats, so that the order in which things were chosen names no image. */
static void set_add(json_t *set, const char *text) {
        size_t at = 0;
        while (at < json_array_size(set) && strcmp(json_string_value(json_array_get(set, at)), text) < 0)
                at++;
        if (!streq(json_string_value(json_array_get(set, at)), text))
                json_array_insert_new(set, at, json_string(text));
}

static void set_add_all(json_t *set, const json_t *texts) {
        for (size_t i = 0; i < json_array_size(texts); i++)
                set_add(set, json_string_value(json_array_get(texts, i)));
}

static json_t *layer_new(const char *kind, const json_t *layers) {
        return must(json_pack("{ss sb s[] s[s] so}", "kind", kind, "shared", !streq(kind, IMAGE_KIND_OWN), "steps",
                              "hosts", "@apt", "contents", json_deep_copy(recipe_contents(layers))));
}

static json_t *layer_contents(json_t *layer, const char *key) {
        return json_object_get(json_object_get(layer, "contents"), key);
}

static void layer_add_packages(json_t *layer, json_t *packages) {
        if (json_array_size(packages) > 0)
                json_array_append_new(json_object_get(layer, "steps"),
                                      json_pack("{ss sO}", "name", "packages", "packages", packages));
}

static void layer_add_script(json_t *layer, const char *name, const char *script, const char *version) {
        if (script && script[0])
                json_array_append_new(json_object_get(layer, "steps"),
                                      json_pack("{ss ss ss*}", "name", name, "script", script, "version", version));
}

/* Takes over the layer, and drops one that has nothing to do. */
static void layers_append(json_t *layers, json_t *layer) {
        if (json_array_size(json_object_get(layer, "steps")) > 0)
                json_array_append(layers, layer);
        json_decref(layer);
}

/* A word with a version takes the place of an earlier one for the same toolset. */
static int choose_all(const json_t *toolsets, const json_t *texts, const char *distribution, json_t *chosen,
                      Error *error) {
        for (size_t i = 0; i < json_array_size(texts); i++) {
                const char *text = json_string_value(json_array_get(texts, i));
                json_auto_t *choice = NULL;
                int r = toolset_choose(toolsets, text, distribution, &choice, error);
                if (r < 0)
                        return r;
                const char *name = json_get_string(choice, "name");
                if (!json_object_get(chosen, name) || strchr(text, '@'))
                        json_object_set(chosen, name, choice);
        }
        return 0;
}

static int tools_choose(const json_t *toolsets, const json_t *setup, const json_t *agents, const char *distribution,
                        json_t *chosen, Error *error) {
        json_auto_t *init = streq(json_get_string(setup, "init"), "systemd") ? json_pack("[s]", "systemd") : NULL;
        int r = choose_all(toolsets, init, distribution, chosen, error);
        for (size_t i = 0; r == 0 && i < json_array_size(agents); i++)
                r = choose_all(toolsets, json_object_get(json_array_get(agents, i), "tools"), distribution, chosen,
                               error);
        return r < 0 ? r : choose_all(toolsets, json_object_get(setup, "tools"), distribution, chosen, error);
}

static void add_tools_layer(json_t *layers, json_t *chosen) {
        json_t *layer = layer_new("tools", layers), *choice;
        json_auto_t *names = json_array(), *packages = json_array();
        const char *name;
        json_object_foreach(chosen, name, choice) {
                set_add(names, name);
                set_add_all(packages, json_object_get(choice, "packages"));
                set_add_all(json_object_get(layer, "hosts"), json_object_get(choice, "hosts"));
                set_add(layer_contents(layer, "tools"), json_get_string(choice, "tool"));
        }

        layer_add_packages(layer, packages);
        for (size_t i = 0; i < json_array_size(names); i++) {
                choice = json_object_get(chosen, json_string_value(json_array_get(names, i)));
                layer_add_script(layer, json_get_string(choice, "tool"), json_get_string(choice, "install"),
                                 json_get_string(choice, "version"));
        }
        layers_append(layers, layer);
}

static void layer_add_agents(json_t *layer, const json_t *agents) {
        json_auto_t *names = json_array(), *by_name = json_object();
        for (size_t i = 0; i < json_array_size(agents); i++) {
                json_t *agent = json_array_get(agents, i);
                const char *install = json_get_string(agent, "install");
                if (install && install[0] && json_get_bool(agent, "shared") == json_get_bool(layer, "shared")) {
                        set_add(names, json_get_string(agent, "name"));
                        json_object_set(by_name, json_get_string(agent, "name"), agent);
                }
        }

        set_add_all(layer_contents(layer, "agents"), names);
        for (size_t i = 0; i < json_array_size(names); i++) {
                const char *name = json_string_value(json_array_get(names, i));
                const json_t *agent = json_object_get(by_name, name);
                set_add_all(json_object_get(layer, "hosts"), json_object_get(agent, "hosts"));
                layer_add_script(layer, name, json_get_string(agent, "install"), NULL);
        }
}

/* A script that was saved with CRLF or a byte-order mark means the same as a clean one. */
static char *script_clean(const char *script) {
        static const char mark[] = "\xef\xbb\xbf";
        char *clean = xstrdup(starts_with(script, mark) ? script + strlen(mark) : script), *end = clean;
        for (const char *c = clean; *c; c++)
                if (c[0] != '\r' || c[1] != '\n')
                        *end++ = *c;
        *end = '\0';
        return clean;
}

static void add_own_layer(json_t *layers, const json_t *setup, const json_t *agents) {
        json_t *layer = layer_new(IMAGE_KIND_OWN, layers), *contents = json_object_get(layer, "contents");
        const char *given = json_get_string(setup, "setup_script");
        scoped_free char *script = script_clean(given ? given : "");

        set_add_all(layer_contents(layer, "packages"), json_object_get(setup, "packages"));
        layer_add_packages(layer, layer_contents(layer, "packages"));
        layer_add_agents(layer, agents);
        layer_add_script(layer, "the set-up script", script, NULL);

        char digits[DIGEST_SIZE];
        json_auto_t *scripts = json_array();
        const json_t *steps = json_object_get(layer, "steps");
        for (size_t i = 0; i < json_array_size(steps); i++)
                json_array_append(scripts, json_object_get(json_array_get(steps, i), "script"));
        digest(scripts, digits);
        json_object_update_new(contents, json_pack("{sb ss}", "setup_script", script[0], "own_scripts", digits));
        layers_append(layers, layer);
}

static int packages_check(const json_t *packages, Error *error) {
        if (json_array_size(packages) > LIMIT_IMAGE_PACKAGES)
                return error_set(error, EDQUOT, NULL, "an image can have at most %d packages", LIMIT_IMAGE_PACKAGES);
        for (size_t i = 0; i < json_array_size(packages); i++) {
                const char *name = json_string_value(json_array_get(packages, i));
                /* To apt, a name that ends in '-' means "remove it". */
                if (strlen(name) < 2 || name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789+-.")] ||
                    strchr("+-.", name[0]) || ends_with(name, "-"))
                        return error_set(error, EINVAL, "Give each package by itself, in lower case, like libpq-dev.",
                                         "'%.100s' is not the name of a package", name);
        }
        return 0;
}

static int setup_check_sizes(const json_t *setup, Error *error) {
        if (json_array_size(json_object_get(setup, "tools")) > LIMIT_IMAGE_TOOLS)
                return error_set(error, EDQUOT, NULL, "an image can have at most %d toolsets", LIMIT_IMAGE_TOOLS);
        if (json_string_length(json_object_get(setup, "setup_script")) > LIMIT_IMAGE_SCRIPT_BYTES)
                return error_set(error, EDQUOT, "Have it download the rest.", "the set-up script is over %d KiB",
                                 LIMIT_IMAGE_SCRIPT_BYTES >> 10);
        return packages_check(json_object_get(setup, "packages"), error);
}

int recipe_layers(const json_t *toolsets, const json_t *setup, const json_t *agents, const char *distribution,
                  json_t **out, Error *error) {
        json_auto_t *chosen = json_object();
        int r = setup_check_sizes(setup, error);
        if (r == 0)
                r = tools_choose(toolsets, setup, agents, distribution, chosen, error);
        if (r < 0)
                return r;

        json_t *layers = must(json_pack("[{ss sb so}]", "kind", "core", "shared", true, "contents",
                                        image_core_contents(distribution)));
        add_tools_layer(layers, chosen);
        json_t *shared_agents = layer_new("agents", layers);
        layer_add_agents(shared_agents, agents);
        layers_append(layers, shared_agents);
        add_own_layer(layers, setup, agents);
        *out = layers;
        return 0;
}

int recipe_check(Daemon *daemon, const json_t *setup, Error *error) {
        const char *distribution = json_get_string(setup, "distribution");
        const json_t *toolsets = NULL;
        json_auto_t *layers = NULL;
        int r = toolsets_installed(daemon, &toolsets, NULL, error);
        return r < 0 ? r
                     : recipe_layers(toolsets, setup, NULL, distribution ? distribution : daemon->config->distribution,
                                     &layers, error);
}

const json_t *recipe_contents(const json_t *layers) {
        return json_object_get(json_array_get(layers, json_array_size(layers) - 1), "contents");
}

static void words_append(char **text, const char *more) {
        scoped_free char *start = *text;
        *text = xasprintf("%s%s%s", start, start[0] ? ", " : "", more);
}

char *contents_summarise(const json_t *contents) {
        char *text =
                xstrdup(json_get_string(contents, "distribution") ? json_get_string(contents, "distribution") : "");
        for (const char *const *key = (const char *const[]){ "tools", "agents", NULL }; *key; key++)
                for (size_t i = 0; i < json_array_size(json_object_get(contents, *key)); i++)
                        words_append(&text, json_string_value(json_array_get(json_object_get(contents, *key), i)));

        size_t count = json_array_size(json_object_get(contents, "packages"));
        scoped_free char *packages = xasprintf("%zu package%s", count, count == 1 ? "" : "s");
        if (count > 0)
                words_append(&text, packages);
        if (json_get_bool(contents, "setup_script"))
                words_append(&text, "a set-up script");
        return text;
}

void layer_name(const json_t *layer, const char *parent, uid_t owner, char name[IMAGE_NAME_SIZE]) {
        json_auto_t *inputs = must(json_pack("[i s% O O I]", RECIPE_VERSION, parent, strcspn(parent, "."),
                                             json_object_get(layer, "steps"), json_object_get(layer, "contents"),
                                             json_get_bool(layer, "shared") ? (json_int_t)-1 : (json_int_t)owner));
        char digits[DIGEST_SIZE];
        digest(inputs, digits);
        snprintf(name, IMAGE_NAME_SIZE, "%s-%s", json_get_string(layer, "kind"), digits);
}
