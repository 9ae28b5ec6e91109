/* Commands that make, change and remove sandboxes. */
#include "client/catalogue/catalogue.h"
#include "client/catalogue/profile.h"
#include "client/catalogue/project.h"
#include "client/copy/copy.h"
#include "client/describe.h"
#include "client/hidden-files.h"
#include "client/image/image.h"
#include "client/lookup.h"
#include "client/power/power.h"
#include "client/print.h"
#include "client/settings.h"
#include "client/worktree.h"
#include "proto/units.h"

static json_t *named(const Invocation *invocation) {
        return json_pack("{ss}", "sandbox", invocation->sandbox);
}

static int command_create(Invocation *invocation, Error *error) {
        json_auto_t *catalogue = NULL, *given = json_object(), *settings = json_object(), *sandbox = NULL;
        scoped_free char *workspace = NULL;
        if (!streq(invocation->operands[0], "."))
                json_object_set_new(given, "name", json_string(invocation->operands[0]));

        int r = settings_gather(invocation, &catalogue, given, error);
        if (r == 0)
                r = settings_workspace(given, &workspace, error);
        if (r == 0 && workspace && !option_given(invocation, "no-project-file"))
                r = project_add_settings(invocation->link, catalogue, catalogue_workspace_side(given), workspace,
                                         settings, error);
        if (r < 0)
                return r;

        profile_merge(settings, given);
        r = catalogue_create(invocation->link, catalogue, workspace, settings, &sandbox, error);
        if (r < 0)
                return r;
        print_line("%s", text_of(sandbox, "name"));
        r = copies_send(invocation->link, sandbox, false, error);
        return r < 0 ? r : worktree_offer(invocation->link, sandbox, true, error);
}

static int boot(Invocation *invocation, const char *method, Error *error) {
        json_auto_t *sandbox = NULL;
        int r = link_call_slow(invocation->link, method, named(invocation), &sandbox, error);
        if (r == 0)
                say_if_emulated(sandbox);
        return r;
}

static int command_start(Invocation *invocation, Error *error) {
        return boot(invocation, "sandbox.start", error);
}

static int command_restart(Invocation *invocation, Error *error) {
        return boot(invocation, "sandbox.restart", error);
}

static int command_stop(Invocation *invocation, Error *error) {
        return link_call(invocation->link, "sandbox.stop", named(invocation), NULL, error);
}

static int command_set(Invocation *invocation, Error *error) {
        json_auto_t *catalogue = NULL, *settings = json_object(), *sandbox = NULL;
        int r = settings_gather(invocation, &catalogue, settings, error);
        if (r < 0)
                return r;
        if (json_object_size(settings) == 0)
                return error_usage(error, NULL, "no setting was given");
        r = catalogue_set(invocation->link, catalogue, invocation->sandbox, settings, &sandbox, error);
        if (r < 0)
                return r;
        image_mention_change(sandbox);
        if (json_object_get(settings, "guard") || json_object_get(settings, "hide"))
                hidden_files_mention(invocation->link, sandbox);
        bool copies = option_given(invocation, "copy") || option_given(invocation, "copy-from");
        return copies ? copies_send(invocation->link, sandbox, false, error) : 0;
}

static void say_what_would_be_lost(const json_t *sandbox) {
        size_t i;
        json_t *item;
        say("Removing %s deletes, for good:", text_of(sandbox, "name"));
        say("  its root disk (%s): installed packages, and every file outside its home and shared folders",
            size_format(json_get_uint(sandbox, "root_disk_bytes")).text);
        say("  its home disk (%s): all that is in the guest's home folder, such as logins and history",
            size_format(json_get_uint(sandbox, "home_disk_bytes")).text);
        json_array_foreach(json_object_get(sandbox, "snapshots"), i, item)
                say("  its snapshot %s (%s)", text_of(item, "name"),
                    size_format(json_get_uint(item, "disk_bytes")).text);
        say("  its settings, grants and rules, and the kept output of its sessions");
        json_array_foreach(json_object_get(sandbox, "secrets"), i, item)
                if (json_get_bool(item, "own"))
                        say("  its own value of the secret %s", text_of(item, "name"));
        json_array_foreach(json_object_get(sandbox, "sessions"), i, item) {
                scoped_free char *command = session_command_text(item);
                if (is_running(item))
                        say("  the running session %s: %s", text_of(item, "id"), command);
        }
        json_array_foreach(json_object_get(sandbox, "grants"), i, item) {
                if (i == 0)
                        say("These folders of the host are kept:");
                say("  %s", text_of(item, "path"));
        }
}

static int confirm_removal(Invocation *invocation, Error *error) {
        const char *name = invocation->sandbox;
        json_auto_t *sandbox = NULL;
        int r = lookup_sandbox(invocation->link, name, &sandbox, error);
        if (r < 0)
                return r;

        say_what_would_be_lost(sandbox);
        if (copies_warn_unapplied(invocation->link, sandbox, true))
                say("`sbxctl diff %s` shows it, and `sbxctl apply %s` brings it back.", name, name);
        if (is_running(sandbox) || is_paused(sandbox))
                return error_set(error, EBUSY, "Stop it first, or use `sbxctl rm -f` (--force).", "%s is %s", name,
                                 text_of(sandbox, "state"));
        if (!ask(false, "Remove %s?", name))
                return error_set(error, ECANCELED, user_is_present() ? NULL : "`sbxctl rm -f` does not ask.",
                                 "%s was not removed", name);
        return 0;
}

static void warn_only(Invocation *invocation) {
        json_auto_t *sandbox = NULL;
        if (lookup_sandbox(invocation->link, invocation->sandbox, &sandbox, &(Error){ 0 }) == 0)
                copies_warn_unapplied(invocation->link, sandbox, false);
}

static int command_rm(Invocation *invocation, Error *error) {
        bool force = option_given(invocation, "force");
        int r = force ? 0 : confirm_removal(invocation, error);
        if (r < 0)
                return r;
        if (force)
                warn_only(invocation);
        return link_call(invocation->link, "sandbox.remove",
                         json_pack("{ss sb}", "sandbox", invocation->sandbox, "force", force), NULL, error);
}

static const Option rm_options[] = {
        { "force", 'f', NULL, "Do not ask, and remove it even if it is running." },
        { 0 },
};

/* clang-format off */
const Command sandbox_commands[] = {
        { "create", command_create, "NAME [SETTINGS]", 1, 1, 0,
          { setting_options, setting_removal_options, creation_options },
          "Make a sandbox. It is stopped, and costs no CPU or memory." },
        { "start", command_start, "NAME", 1, 1, COMMAND_NAMES_SANDBOX, { 0 },
          "Start a sandbox." },
        { "stop", command_stop, "NAME", 1, 1, COMMAND_NAMES_SANDBOX, { 0 },
          "Stop a sandbox. Its sessions end, and its disks are kept." },
        { "restart", command_restart, "NAME", 1, 1, COMMAND_NAMES_SANDBOX, { 0 },
          "Stop a sandbox and start it again." },
        { "set", command_set, "NAME [SETTINGS]", 1, 1, COMMAND_NAMES_SANDBOX,
          { setting_options, setting_removal_options },
          "Change a sandbox's settings.",
          "Folders, the network and the disk size change at once, variables and placeholders for new sessions, and\n"
          "processors and memory at the next start. Other agents, tools or packages need a new root disk, and keep the home." },
        { "rm", command_rm, "[-f] NAME", 1, 1, COMMAND_NAMES_SANDBOX, { rm_options },
          "Remove a sandbox and its disks.",
          "Says what would be lost, and asks. Shared folders are never deleted." },
        { 0 },
};
/* clang-format on */
