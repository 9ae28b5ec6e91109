/* A stored choice gives a sandbox another root disk at the next start, whoever starts it. So `run` takes its own change
 * back while it asks, and a no, a Ctrl-C or a closed terminal all leave the sandbox as it was. */
#include "client/image/image.h"
#include "client/lookup.h"
#include "client/print.h"

static void add_list(json_t *params, const char *key, const json_t *from, const json_t *to) {
        const json_t *had = json_object_get(from, key);
        json_t *wanted = json_object_get(to, key), *gone = json_array(), *entry;
        size_t i;
        json_array_foreach(had, i, entry)
                if (!texts_contain(wanted, json_string_value(entry)))
                        json_array_append(gone, entry);
        scoped_free char *removal = xasprintf("remove_%s", key);
        json_object_set_new(params, removal, gone);
        json_object_set(params, key, wanted);
}

static json_t *changed_definitions(const json_t *from, const json_t *to) {
        json_t *old = json_object_get(from, "agent_definitions"), *new = json_object_get(to, "agent_definitions");
        json_t *changed = json_object(), *definition;
        const char *name;
        json_object_foreach(old, name, definition)
                if (!json_object_get(new, name))
                        json_object_set_new(changed, name, json_null());
        json_object_foreach(new, name, definition)
                if (!json_equal(definition, json_object_get(old, name)))
                        json_object_set(changed, name, definition);
        return changed;
}

/* An agent that goes would take these along, unless they are named. */
static json_t *secrets_of(const json_t *sandbox) {
        json_t *names = json_array(), *secret;
        size_t i;
        json_array_foreach(json_object_get(sandbox, "secrets"), i, secret)
                if (json_get_bool(secret, "set"))
                        json_array_append(names, json_object_get(secret, "name"));
        return names;
}

/* Gives the sandbox, which has the choice of `from`, that of `to`. */
static int choose(Link *link, const json_t *from, const json_t *to, json_t *secrets, Error *error) {
        json_t *params =
                json_pack("{ss ss ss ss so sO}", "sandbox", text_of(to, "name"), "setup_script",
                          text_of(to, "setup_script"), "distribution", text_of(to, "distribution"), "init",
                          text_of(to, "init"), "agent_definitions", changed_definitions(from, to), "secrets", secrets);
        for (const char *const *key = (const char *const[]){ "agents", "tools", "packages", NULL }; *key; key++)
                add_list(params, *key, from, to);
        return link_call(link, "sandbox.set", params, NULL, error);
}

/* A secret that the same command took away stays away. */
static int take_back(Link *link, const json_t *before, const json_t *after, Error *error) {
        json_auto_t *secrets = secrets_of(before), *now = secrets_of(after);
        for (size_t i = json_array_size(secrets); i-- > 0;)
                if (!texts_contain(now, json_string_value(json_array_get(secrets, i))))
                        json_array_remove(secrets, i);
        return choose(link, after, before, secrets, error);
}

static int go_ahead(Link *link, const json_t *before, const json_t *after, Error *error) {
        json_auto_t *secrets = secrets_of(after);
        int r = choose(link, before, after, secrets, error);
        if (r < 0)
                return r;
        r = image_replace_root(link, after, error);
        Error failure;
        if (r < 0 && take_back(link, before, after, &failure) < 0)
                image_mention_change(after);
        return r;
}

int image_settle_change(Link *link, const json_t *before, json_t **after, Error *error) {
        if (json_get_bool(before, "image_outdated") || !json_get_bool(*after, "image_outdated"))
                return 0;

        int r = take_back(link, before, *after, error);
        if (r < 0) {
                image_mention_change(*after);
                return r;
        }
        r = image_confirm_root(*after, "It keeps its earlier tools and agents. --rm makes a sandbox for one run.",
                               error);
        json_t *renewed = NULL;
        if (r < 0 || (r = go_ahead(link, before, *after, error)) < 0 ||
            (r = lookup_sandbox(link, text_of(before, "name"), &renewed, error)) < 0)
                return r;
        json_decref(*after);
        *after = renewed;
        return 0;
}
