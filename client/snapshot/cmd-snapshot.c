#include "client/catalogue/catalogue.h"
#include "client/copy/copy.h"
#include "client/image/image.h"
#include "client/lookup.h"
#include "client/print.h"
#include "client/settings.h"
#include "client/snapshot/snapshot.h"
#include "proto/units.h"

static void say_shared(const json_t *sandbox, const char *words) {
        size_t i;
        json_t *grant;
        json_array_foreach(json_object_get(sandbox, "grants"), i, grant) {
                if (i == 0)
                        say("%s", words);
                say("  %s (%s)", text_of(grant, "path"), access_words(json_get_bool(grant, "writable")));
        }
}

static int command_take(Invocation *invocation, Error *error) {
        json_auto_t *snapshot = NULL, *sandbox = NULL;
        int r = link_call_slow(invocation->link, "snapshot.create",
                               json_pack("{ss ss* ss*}", "sandbox", invocation->sandbox, "snapshot",
                                         invocation->operands[1], "label", option_value(invocation, "label")),
                               &snapshot, error);
        if (r < 0)
                return r;
        if (option_given(invocation, "json"))
                print_json(snapshot, false);
        else
                print_line("%s", text_of(snapshot, "name"));

        say("Saved the root and home disks of %s (%s). A snapshot does not cover shared folders.", invocation->sandbox,
            size_format(json_get_uint(snapshot, "disk_bytes")).text);
        if (lookup_sandbox(invocation->link, invocation->sandbox, &sandbox, &(Error){ 0 }) == 0)
                say_shared(sandbox, "A restore will not undo changes to these:");
        return 0;
}

static const char *note_of(const json_t *snapshot) {
        return text_of(snapshot, json_get_string(snapshot, "problem") ? "problem" : "label");
}

void snapshots_print(const json_t *snapshots) {
        json_auto_t *table = json_array();
        size_t i;
        json_t *snapshot;
        json_array_foreach(snapshots, i, snapshot)
                table_add(table, text_of(snapshot, "name"), text_or_dash(snapshot, "created"),
                          size_format(json_get_uint(snapshot, "disk_bytes")).text, note_of(snapshot), NULL);
        if (json_array_size(table) == 0)
                return;
        print_line("%s", "");
        print_line("Snapshots, which do not cover shared folders:");
        table_print(table, "  ", false);
}

static int gather(Invocation *invocation, json_t *snapshots, Error *error) {
        json_auto_t *sandboxes = invocation->sandbox ? json_pack("[{ss}]", "name", invocation->sandbox) : NULL;
        int r = sandboxes ? 0 : link_call(invocation->link, "sandbox.list", NULL, &sandboxes, error);
        for (size_t i = 0; r == 0 && i < json_array_size(sandboxes); i++) {
                json_auto_t *more = NULL;
                r = link_call(invocation->link, "snapshot.list",
                              json_pack("{ss}", "sandbox", text_of(json_array_get(sandboxes, i), "name")), &more,
                              error);
                json_array_extend(snapshots, more);
                if (r == -ENOENT && !invocation->sandbox)
                        r = 0; /* removed meanwhile */
        }
        return r;
}

static int command_ls(Invocation *invocation, Error *error) {
        json_auto_t *snapshots = json_array(), *table = json_array();
        int r = gather(invocation, snapshots, error);
        if (r < 0)
                return r;

        size_t i;
        json_t *snapshot;
        table_add(table, "SANDBOX", "SNAPSHOT", "CREATED", "WHILE", "DISK", "LABEL", NULL);
        json_array_foreach(snapshots, i, snapshot)
                table_add(table, text_of(snapshot, "sandbox"), text_of(snapshot, "name"),
                          text_or_dash(snapshot, "created"), text_or_dash(snapshot, "state"),
                          size_format(json_get_uint(snapshot, "disk_bytes")).text, note_of(snapshot), NULL);
        if (option_given(invocation, "json"))
                print_json(snapshots, false);
        else
                table_print(table, "", true);
        return 0;
}

static int command_rm(Invocation *invocation, Error *error) {
        return link_call(invocation->link, "snapshot.remove",
                         json_pack("{ss ss}", "sandbox", invocation->sandbox, "snapshot", invocation->operands[1]),
                         NULL, error);
}

static const json_t *named(const json_t *list, const char *name) {
        for (size_t i = 0; i < json_array_size(list); i++)
                if (streq(text_of(json_array_get(list, i), "name"), name))
                        return json_array_get(list, i);
        return NULL;
}

static int confirm_restore(const json_t *sandbox, const json_t *snapshot, bool force, Error *error) {
        const char *name = text_of(sandbox, "name");
        if (!force && json_get_uint(sandbox, "running_sessions") > 0)
                return error_set(error, EBUSY, "End them first, or use --force.", "%s has running sessions", name);

        say("This deletes, for good, what has changed on the root and home disks of %s since %s (%s).", name,
            text_of(snapshot, "name"), text_of(snapshot, "created"));
        size_t i;
        json_t *copy;
        json_array_foreach(json_object_get(sandbox, "copies"), i, copy)
                say("That includes unapplied work in its private copy of %s.", text_of(copy, "path"));
        say_shared(sandbox, "A snapshot does not cover shared folders, so these stay as they are now:");
        if (!force && user_is_present() && !ask(false, "Go on?"))
                return error_set(error, ECANCELED, NULL, "%s was left as it is", name);
        return 0;
}

static int command_restore(Invocation *invocation, Error *error) {
        json_auto_t *before = NULL, *after = NULL;
        int r = lookup_sandbox(invocation->link, invocation->sandbox, &before, error);
        if (r < 0)
                return r;

        /* About one that is unknown or damaged, sbxd has the words. */
        const char *name = invocation->operands[1];
        const json_t *all = json_object_get(before, "snapshots");
        const json_t *snapshot = name ? named(all, name) : json_array_get(all, json_array_size(all) - 1);
        bool force = option_given(invocation, "force");
        if (snapshot && !json_get_string(snapshot, "problem")) {
                name = text_of(snapshot, "name");
                r = confirm_restore(before, snapshot, force, error);
        }
        if (r == 0)
                r = link_call_slow(
                        invocation->link, "snapshot.restore",
                        json_pack("{ss ss* sb}", "sandbox", invocation->sandbox, "snapshot", name, "force", force),
                        &after, error);
        if (r < 0)
                return r;

        say("%s is back at %s, and is %s.", invocation->sandbox, name ? name : "its newest snapshot",
            text_of(after, "state"));
        if (json_get_bool(after, "image_outdated"))
                say("It had other agents then. To use the restored root disk, first choose those with `sbxctl set`.");
        image_mention_change(after);
        return 0;
}

static void say_inheritance(const json_t *source, const json_t *clone) {
        say_shared(clone, "Shared folders are not copied. The clone uses these very folders of the host:");
        size_t i;
        json_t *secret;
        json_array_foreach(json_object_get(source, "secrets"), i, secret)
                if (json_get_bool(secret, "own") && !named(json_object_get(clone, "secrets"), text_of(secret, "name")))
                        say("The secret %s stays with %s, whose own value it is.", text_of(secret, "name"),
                            text_of(source, "name"));
        image_mention_change(clone);
}

/* A clone that cannot have the settings that were asked for does not stay with those of its source. */
static int adjust(Invocation *invocation, json_t *catalogue, json_t *settings, json_t **clone, Error *error) {
        const char *name = invocation->operands[1];
        json_t *adjusted = NULL;
        int r = catalogue_set(invocation->link, catalogue, name, settings, &adjusted, error);
        if (r < 0) {
                link_call(invocation->link, "sandbox.remove", json_pack("{ss}", "sandbox", name), NULL, &(Error){ 0 });
                return r;
        }
        json_decref(*clone);
        *clone = adjusted;
        bool copies = option_given(invocation, "copy") || option_given(invocation, "copy-from");
        return copies ? copies_send(invocation->link, adjusted, false, error) : 0;
}

static int command_clone(Invocation *invocation, Error *error) {
        json_auto_t *catalogue = NULL, *settings = json_object(), *source = NULL, *clone = NULL;
        int r = settings_gather(invocation, &catalogue, settings, error);
        if (r == 0)
                r = lookup_sandbox(invocation->link, invocation->sandbox, &source, error);
        if (r == 0)
                r = link_call_slow(invocation->link, "sandbox.clone",
                                   json_pack("{ss ss ss*}", "sandbox", invocation->sandbox, "name",
                                             invocation->operands[1], "snapshot", option_value(invocation, "snapshot")),
                                   &clone, error);
        if (r == 0 && json_object_size(settings) > 0)
                r = adjust(invocation, catalogue, settings, &clone, error);
        if (r < 0)
                return r;
        print_line("%s", text_of(clone, "name"));
        say_inheritance(source, clone);
        return 0;
}

static const Option take_options[] = {
        { "label", 0, "TEXT", "A note for listings." },
        { 0 },
};

static const Option restore_options[] = {
        { "force", 'f', NULL, "Do not ask, and end running sessions." },
        { 0 },
};

static const Option clone_options[] = {
        { "snapshot", 0, "SNAPSHOT", "Take the disks from this snapshot, and not as they are now." },
        { 0 },
};

/* The first row that fits is taken, so those of two words come first. */
/* clang-format off */
const Command snapshot_commands[] = {
        { "snapshot ls", command_ls, "[NAME] [--json]", 0, 1, COMMAND_NAMES_SANDBOX, { json_options },
          "List the snapshots of a sandbox, or of all yours." },
        { "snapshot rm", command_rm, "NAME SNAPSHOT", 2, 2, COMMAND_NAMES_SANDBOX, { 0 },
          "Remove a snapshot." },
        { "snapshot", command_take, "NAME [SNAPSHOT]", 1, 2, COMMAND_NAMES_SANDBOX, { take_options, json_options },
          "Save a sandbox's root and home disks. Shared folders are not covered.",
          "Prints the snapshot's name. A running sandbox stands still while its disks are copied, and then goes on.\n"
          "Memory and processes are not saved. See also `sbxctl snapshot ls` and `sbxctl snapshot rm`." },
        { "restore", command_restore, "[-f] NAME [SNAPSHOT]", 1, 2, COMMAND_NAMES_SANDBOX, { restore_options },
          "Put a sandbox's disks back to a snapshot; by default the newest.",
          "Says what is lost, and at a terminal asks first. A running sandbox is restarted. Shared folders are not\n"
          "covered, and stay as they are. So do its grants, rules, secrets and snapshots." },
        { "clone", command_clone, "NAME NEW [--snapshot SNAPSHOT] [SETTINGS]", 2, 2, COMMAND_NAMES_SANDBOX,
          { clone_options, setting_options, setting_removal_options },
          "Make a new sandbox with another's settings and a copy of its disks.",
          "Shared folders are not copied: both use the same ones, unless -w or --no-workspace says otherwise." },
        { 0 },
};
/* clang-format on */
