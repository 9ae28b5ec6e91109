#include "daemon/core/images.h"

#include <stdio.h>

#include "daemon/core/agent/agent.h"
#include "daemon/core/image/build.h"
#include "daemon/core/image/recipe.h"
#include "daemon/core/image/toolset.h"
#include "daemon/core/network.h"

#define MINUTE_MS UINT64_C(60000)
#define DAY_MS (MINUTE_MS * 60 * 24)

typedef struct Search {
        Daemon *daemon;
        const ImageWish *wish;
        json_t *layers, *allow;
        char (*names)[IMAGE_NAME_SIZE];
} Search;

static int layers_of(Daemon *daemon, const json_t *setup, json_t **layers, Error *error) {
        const json_t *toolsets = NULL;
        json_auto_t *agents = agents_install_steps_of(daemon->config, setup);
        int r = toolsets_installed(daemon, &toolsets, NULL, error);
        return r < 0 ? r
                     : recipe_layers(toolsets, setup, agents, json_get_string(setup, "distribution"), layers, error);
}

static int name_layers(Search *search, Error *error) {
        const char *distribution = json_get_string(recipe_contents(search->layers), "distribution");
        ImageSource source = build_source(search->daemon->config, distribution);
        int r = off_loop(image_core_name(search->daemon->host, &source, search->names[0], error));
        for (size_t i = 1; r == 0 && i < json_array_size(search->layers); i++)
                layer_name(json_array_get(search->layers, i), search->names[i - 1], search->wish->caller->owner->uid,
                           search->names[i]);
        return r;
}

/* Any user can ask for an update, so a shared layer is built anew only so often. */
static uint64_t fresh_since(const ImageWish *wish, const json_t *layer, const Image *parent) {
        uint64_t grace_ms = json_get_bool(layer, "shared") ? LIMIT_IMAGE_UPDATE_MINUTES * MINUTE_MS : 0;
        return wish->update_ms ? MAX(wish->update_ms - grace_ms, parent->built_ms) : 0;
}

/* An image is whole without its parent, so that is looked for only when there is something to build or to update. */
static int ensure_layer(const Search *search, size_t index, Image *image, Error *error) {
        const ImageWish *wish = search->wish;
        Host *host = search->daemon->host;
        int r = wish->update_ms ? -ENOENT : off_loop(image_find(host, search->names[index], image, error));
        if (r != -ENOENT)
                return r;

        scoped_free BuildOrder *order = xnew(BuildOrder);
        r = index > 0 ? ensure_layer(search, index - 1, &order->parent, error) : 0;
        if (r < 0)
                return r;
        snprintf(order->name, sizeof(order->name), "%s", search->names[index]);
        order->layer = json_array_get(search->layers, index);
        order->allow = search->allow;
        order->offline = wish->offline;
        order->since_ms = fresh_since(wish, order->layer, &order->parent);
        order->requester = *wish->caller->owner;

        r = off_loop(image_find_since(host, order->name, order->since_ms, image, error));
        return r != -ENOENT ? r : build_await(search->daemon, order, wish->caller, wish->starting, image, error);
}

int images_ensure(Daemon *daemon, const json_t *setup, json_t *allow, const ImageWish *wish, Image *image,
                  Error *error) {
        json_auto_t *layers = NULL;
        int r = agents_check(daemon->config, setup, error);
        if (r == 0)
                r = layers_of(daemon, setup, &layers, error);
        if (r < 0)
                return r;

        scoped_free char(*names)[IMAGE_NAME_SIZE] = xcalloc(json_array_size(layers), IMAGE_NAME_SIZE);
        Search search = { daemon, wish, layers, allow, names };
        r = name_layers(&search, error);
        return r < 0 ? r : ensure_layer(&search, json_array_size(layers) - 1, image, error);
}

static json_t *lasting_rules(const Sandbox *sandbox) {
        const json_t *rules = network_is(sandbox, "offline") ? NULL : network_rules(sandbox);
        json_t *allow = json_array();
        for (size_t i = 0; i < json_array_size(rules); i++) {
                const json_t *rule = json_array_get(rules, i);
                if (!rule_is_denial(rule) && !rule_is_passing(rule))
                        json_array_append_new(allow, json_pack("{sO sb sO sO}", "rule", json_object_get(rule, "rule"),
                                                               "lan", json_get_bool(rule, "lan"), "methods",
                                                               json_object_get(rule, "methods"), "paths",
                                                               json_object_get(rule, "paths")));
        }
        return allow;
}

int images_ensure_for(Sandbox *sandbox, const ImageWish *wish, Image *image, Error *error) {
        json_auto_t *setup = json_incref(sandbox->setup), *allow = lasting_rules(sandbox);
        ImageWish own = *wish;
        own.offline = network_is(sandbox, "offline");
        return images_ensure(sandbox->daemon, setup, allow, &own, image, error);
}

void images_cancel_build(Daemon *daemon) {
        builds_cancel(daemon);
}

bool image_suits(const Sandbox *sandbox, const json_t *details) {
        json_auto_t *layers = NULL;
        Error ignored;
        /* A toolset or an agent that an upgrade has dropped must not cost a sandbox its root disk. */
        if (agents_check(sandbox->daemon->config, sandbox->setup, &ignored) < 0 ||
            layers_of(sandbox->daemon, sandbox->setup, &layers, &ignored) < 0)
                return true;
        return json_equal(recipe_contents(layers), json_object_get(details, "contents"));
}

bool image_was_requested_by(const json_t *details, uid_t uid) {
        return json_object_get(details, "requester") && json_get_uint(details, "requester") == uid;
}

uint64_t image_base_built_ms(const Image *image, const json_t *details) {
        uint64_t below = json_get_uint(details, "base_built");
        return below ? MIN(below, image->built_ms) : image->built_ms;
}

void images_describe_sandbox(Sandbox *sandbox, DisksUsage usage, json_t *description) {
        scoped_free char *name = xstrdup(sandbox->image);
        Image image;
        bool found = name && off_loop(image_open(sandbox->daemon->host, name, &image, NULL)) == 0;
        json_auto_t *details = found ? off_loop(image_details(&image)) : NULL;
        uint64_t built_ms = found ? image_base_built_ms(&image, details) : 0, now = now_realtime_ms();
        json_object_update_new(
                description,
                json_pack("{so so sb sI}", "image_built", json_time(built_ms), "image_age_days",
                          found ? json_integer((json_int_t)((now - MIN(built_ms, now)) / DAY_MS)) : json_null(),
                          "image_outdated", found && !usage.is_draft && !image_suits(sandbox, details), "home_id",
                          (json_int_t)usage.home_id));
}
