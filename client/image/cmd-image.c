/* Commands about images, and about the disks that lie over them. */
#include <inttypes.h>

#include "client/image/image.h"
#include "client/lookup.h"
#include "client/print.h"
#include "client/settings.h"
#include "proto/units.h"

/* A profile may hold settings that have no bearing on an image. */
static int choice_gather(const Invocation *invocation, json_t *choice, Error *error) {
        static const char *const keys[] = { "tools",        "agents", "packages", "setup_script",
                                            "distribution", "init",   "allow" };
        json_auto_t *catalogue = NULL, *settings = json_object();
        int r = settings_gather(invocation, &catalogue, settings, error);
        if (r < 0)
                return r;
        for (size_t i = 0; i < N_ELEMENTS(keys); i++)
                json_object_set(choice, keys[i], json_object_get(settings, keys[i]));
        if (json_object_get(choice, "agents"))
                json_object_set(choice, "agent_definitions", json_object_get(catalogue, "agents"));
        return 0;
}

static int build_and_print(Link *link, json_t *choice, Error *error) {
        json_auto_t *image = NULL;
        int r = link_call_slow(link, "image.build", json_incref(choice), &image, error);
        if (r == 0)
                print_line("%s", text_of(image, "name"));
        return r;
}

static int command_build(Invocation *invocation, Error *error) {
        json_auto_t *choice = json_object();
        int r = choice_gather(invocation, choice, error);
        return r < 0 ? r : build_and_print(invocation->link, choice, error);
}

static void image_row(json_t *table, const json_t *image) {
        scoped_free char *users = xasprintf("%" PRIu64, json_get_uint(image, "sandboxes"));
        scoped_free char *contents =
                xasprintf("%s%s", text_of(image, "summary"), json_get_bool(image, "superseded") ? " (superseded)" : "");
        table_add(table, text_of(image, "name"), size_format(json_get_uint(image, "disk_bytes")).text,
                  text_of(image, "built"), users, contents, NULL);
}

static void toolset_row(json_t *table, const json_t *toolset) {
        table_add(table, text_of(toolset, "name"), text_or_dash(toolset, "version"),
                  json_get_bool(toolset, "pinnable") ? "yes" : "no", text_of(toolset, "description"), NULL);
}

static int print_listing(Invocation *invocation, const char *method, json_t *table,
                         void (*add_row)(json_t *table, const json_t *item), Error *error) {
        json_auto_t *items = NULL;
        int r = link_call(invocation->link, method, NULL, &items, error);
        if (r < 0)
                return r;
        for (size_t i = 0; i < json_array_size(items); i++)
                add_row(table, json_array_get(items, i));
        if (option_given(invocation, "json"))
                print_json(items, false);
        else
                table_print(table, "", true);
        return 0;
}

static int command_ls(Invocation *invocation, Error *error) {
        json_auto_t *table = json_array();
        table_add(table, "NAME", "DISK", "BUILT", "SANDBOXES", "CONTENTS", NULL);
        return print_listing(invocation, "image.list", table, image_row, error);
}

static int command_tools(Invocation *invocation, Error *error) {
        json_auto_t *table = json_array();
        table_add(table, "NAME", "VERSION", "OTHERS", "DESCRIPTION", NULL);
        return print_listing(invocation, "image.toolsets", table, toolset_row, error);
}

static int image_remove(Link *link, const char *name, Error *error) {
        return link_call(link, "image.remove", json_pack("{ss}", "name", name), NULL, error);
}

static int command_rm(Invocation *invocation, Error *error) {
        return image_remove(invocation->link, invocation->operands[0], error);
}

/* Says what is lost, and asks if there is somebody to ask. */
static int reset(Link *link, const json_t *sandbox, bool root, bool home, bool force, Error *error) {
        const char *name = text_of(sandbox, "name");
        if (!force && json_get_uint(sandbox, "running_sessions") > 0)
                return error_set(error, EBUSY, "End them first, or use --force.", "%s has running sessions", name);

        say("This deletes, for good:");
        if (root)
                image_say_root_loss(sandbox);
        if (home)
                say("  the home disk of %s (%s): all that is in the guest's home folder, such as logins and history",
                    name, size_format(json_get_uint(sandbox, "home_disk_bytes")).text);
        scoped_free char *local = texts_join(json_object_get(sandbox, "local"), ", ");
        if (home && local[0])
                say("  its --local folders, which are on that disk: %s", local);
        if (!force && user_is_present() && !ask(false, "Go on?"))
                return error_set(error, ECANCELED, NULL, "%s was left as it is", name);
        return link_call_slow(link, "sandbox.reset",
                              json_pack("{ss sb sb sb}", "sandbox", name, "root", root, "home", home, "force", force),
                              NULL, error);
}

static int command_reset(Invocation *invocation, Error *error) {
        bool root = option_given(invocation, "root"), home = option_given(invocation, "home");
        if (!root && !home)
                return error_usage(error, "Give --root, --home or both.", "no disk is named");
        json_auto_t *sandbox = NULL;
        int r = lookup_sandbox(invocation->link, invocation->sandbox, &sandbox, error);
        if (r < 0)
                return r;
        if (json_get_string(sandbox, "image"))
                return reset(invocation->link, sandbox, root, home, option_given(invocation, "force"), error);
        say("%s has never started, so it has no disks yet.", invocation->sandbox);
        return 0;
}

static void remove_if_unused(Link *link, const char *image) {
        Error refusal;
        if (image_remove(link, image, &refusal) == 0)
                say("Removed the old image %s.", image);
}

static int move_over(Link *link, const json_t *behind, bool force, Error *error) {
        const char *name = text_of(behind, "sandbox");
        json_auto_t *sandbox = NULL;
        if (json_object_get(behind, "problem")) {
                rpc_error_from_json(json_object_get(behind, "problem"), error);
                return error_prefix(error, "%s keeps its image", name);
        }
        int r = lookup_sandbox(link, name, &sandbox, error);
        if (r == 0)
                r = reset(link, sandbox, true, false, force, error);
        if (r < 0)
                return r;
        say("%s now has %s, and has kept its home.", name, text_of(behind, "image"));
        remove_if_unused(link, text_of(sandbox, "image"));
        return 0;
}

static void remove_superseded(Link *link) {
        json_auto_t *images = NULL;
        Error refusal;
        link_call(link, "image.list", NULL, &images, &refusal);
        for (size_t i = 0; i < json_array_size(images); i++) {
                const json_t *image = json_array_get(images, i);
                if (json_get_bool(image, "superseded"))
                        remove_if_unused(link, text_of(image, "name"));
        }
}

static int update_sandboxes(Invocation *invocation, Error *error) {
        json_auto_t *behind = NULL;
        int r = link_call_slow(invocation->link, "image.update", json_pack("{ss*}", "sandbox", invocation->sandbox),
                               &behind, error);
        if (r == 0 && json_array_size(behind) == 0)
                say("No sandbox is behind.");
        for (size_t i = 0; i < json_array_size(behind); i++)
                if (move_over(invocation->link, json_array_get(behind, i), option_given(invocation, "force"), error) <
                    0) {
                        say_error(error);
                        r = EXIT_FAILURE;
                }
        return r;
}

static int command_update(Invocation *invocation, Error *error) {
        json_auto_t *choice = json_object();
        int r = choice_gather(invocation, choice, error);
        if (r < 0)
                return r;
        if (json_object_size(choice) == 0) {
                r = update_sandboxes(invocation, error);
        } else if (invocation->sandbox) {
                return error_usage(error, "`sbxctl set` changes a sandbox's choice.",
                                   "name either a sandbox or a choice of tools");
        } else {
                json_object_set_new(choice, "update", json_true());
                r = build_and_print(invocation->link, choice, error);
        }
        if (r >= 0)
                remove_superseded(invocation->link);
        return r;
}

static const Option choice_options[] = {
        { "tool", 0, "NAME[@VERSION]", "A toolset, such as node or node@22. May be repeated." },
        { "agent", 0, "AGENT", "An agent. May be repeated." },
        { "package", 0, "NAME", "A package of the distribution. May be repeated." },
        { "setup-script", 0, "FILE", "A script that runs last, as the builder's root." },
        { "distribution", 0, "NAME", "debian or ubuntu." },
        { "init", 0, "NAME", "With systemd, the image gets it." },
        { "allow", 0, "RULE", "What your own packages, agents and script may reach. May be repeated." },
        { "allow-lan", 0, "RULE", "The same, even if the host has a private address." },
        { "profile", 0, "NAME", "Add the choice of a profile in your catalogue. May be repeated." },
        { 0 },
};

static const Option force_options[] = {
        { "force", 'f', NULL, "Do not ask, and end running sessions." },
        { 0 },
};

static const Option disk_options[] = {
        { "root", 0, NULL, "A new root disk, over the newest image of its choice. Its home stays." },
        { "home", 0, NULL, "A new, empty home disk. What is installed stays." },
        { 0 },
};

/* clang-format off */
const Command image_commands[] = {
        { "image build", command_build, "[CHOICE]", 0, 0, 0, { choice_options },
          "Build an image now, rather than at the first start.",
          "With no choice, builds the core image. Prints the image's name." },
        { "image update", command_update, "[-f] [NAME | CHOICE]", 0, 1, COMMAND_NAMES_SANDBOX,
          { force_options, choice_options },
          "Build your sandboxes' images anew, and move them over.",
          "A sandbox that moves is stopped, gets a new root disk, and keeps its home. At a terminal this asks first.\n"
          "With a choice, builds that image anew and moves nothing. Old images that nobody uses are removed." },
        { "image ls", command_ls, "[--json]", 0, 0, 0, { json_options },
          "List the images." },
        { "image rm", command_rm, "IMAGE", 1, 1, 0, { 0 },
          "Remove an image that no sandbox uses." },
        { "image tools", command_tools, "[--json]", 0, 0, 0, { json_options },
          "List the toolsets." },
        { "reset", command_reset, "[-f] NAME [--root] [--home]", 1, 1, COMMAND_NAMES_SANDBOX,
          { force_options, disk_options },
          "Stop a sandbox, and make its root disk or its home disk anew.",
          "Says what is lost, and at a terminal asks first. Settings and shared folders stay." },
        { 0 },
};
/* clang-format on */
