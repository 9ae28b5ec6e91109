#include "client/choice.h"

#include "client/catalogue/catalogue.h"
#include "client/catalogue/profile.h"
#include "client/catalogue/project.h"
#include "client/catalogue/proposal.h"
#include "client/catalogue/survey.h"
#include "client/copy/copy.h"
#include "client/image/image.h"
#include "client/lookup.h"
#include "client/print.h"
#include "client/remote/remote.h"
#include "client/settings.h"

void choice_free(Choice *choice) {
        json_decref(choice->catalogue);
        json_decref(choice->given);
        free(choice->workspace);
        free(choice->subfolder);
        json_decref(choice->sandbox);
        free(choice);
}

static const char *typed_name(const Invocation *invocation) {
        const char *name = option_value(invocation, "name");
        return streq(name, ".") ? NULL : name;
}

static bool may_propose(const Invocation *invocation) {
        return user_is_present() && !option_given(invocation, "no-proposal") && !option_given(invocation, "detach");
}

/* The repository's root, if the user is there to be asked and has not named the workspace. */
static char *root_to_offer(const Invocation *invocation, const Choice *choice) {
        if (!may_propose(invocation) || !choice->workspace || option_given(invocation, "workspace"))
                return NULL;
        return survey_repository_root(choice->workspace);
}

static void move_to_root(Choice *choice, const char *root) {
        choice->subfolder = choice->workspace;
        choice->workspace = xstrdup(root);
}

/* Leaves choice->sandbox alone if a new one is needed. */
static int find(const Invocation *invocation, Choice *choice, Error *error) {
        if (option_given(invocation, "rm"))
                return 0;

        scoped_free char *name = xstrdup(typed_name(invocation)), *root = root_to_offer(invocation, choice);
        bool copied = catalogue_workspace_side(choice->given) == SIDE_CLIENT;
        int r = 0;
        if (!name && choice->workspace)
                r = lookup_workspace(invocation->link, choice->workspace, choice->agent, copied, &name, error);
        if (r == 0 && !name && root) {
                r = lookup_workspace(invocation->link, root, choice->agent, copied, &name, error);
                if (name)
                        move_to_root(choice, root);
        }
        if (r == 0 && name)
                r = lookup_sandbox(invocation->link, name, &choice->sandbox, error);
        if (option_given(invocation, "no-copy") && workspace_is_copy(choice->sandbox)) {
                if (typed_name(invocation))
                        return error_set(error, EINVAL, "Leave --no-copy out, or choose another name.",
                                         "%s works on a private copy", name);
                json_decref(ptr_move(&choice->sandbox));
        }
        return r == -ENOENT ? 0 : r;
}

static int refuse_unknown_agent(const json_t *agents, const Choice *choice, Error *error) {
        json_t *own = json_object_get(choice->catalogue, "agents"), *definition;
        scoped_free const char **names = xcalloc(json_array_size(agents) + json_object_size(own) + 1, sizeof(*names));
        const char **next = names, *name;
        for (size_t i = 0; i < json_array_size(agents); i++)
                *next++ = text_of(json_array_get(agents, i), "name");
        json_object_foreach(own, name, definition)
                *next++ = name;
        if (strv_contains(names, choice->agent))
                return 0;

        const char *near = text_suggest(choice->agent, names);
        scoped_free char *guess = near ? xasprintf("Did you mean %s? ", near) : xstrdup("");
        scoped_free char *hint =
                xasprintf("%s`sbxctl agents` lists them. For a command, use `sbxctl run -- COMMAND`.", guess);
        return error_usage(error, hint, "there is no agent '%s'", choice->agent);
}

/* Before anything is asked, made or built: the agent exists, and has a secret to work with. */
static int check_agent(Link *link, const Choice *choice, Error *error) {
        json_t *definition = json_object_get(json_object_get(choice->catalogue, "agents"), choice->agent);
        json_auto_t *agents = NULL;
        int r = 0;
        if (!texts_contain(json_object_get(choice->sandbox, "agents"), choice->agent)) {
                r = link_call(link, "agent.list", NULL, &agents, error);
                if (r == 0)
                        r = refuse_unknown_agent(agents, choice, error);
        }
        if (r < 0)
                return r;
        r = link_call(link, "agent.check",
                      json_pack("{ss sO* ss*}", "agent", choice->agent, "definition", definition, "sandbox",
                                json_get_string(choice->sandbox, "name")),
                      NULL, error);
        if (r < 0)
                profile_blame(choice->catalogue, error);
        return r;
}

/* A user's own agent is named again each time, so that the sandbox follows changes to its definition. */
static void add_agent(Choice *choice) {
        if (texts_contain(json_object_get(choice->sandbox, "agents"), choice->agent) &&
            !json_object_get(json_object_get(choice->catalogue, "agents"), choice->agent))
                return;
        json_auto_t *more = json_pack("{s[s]}", "agents", choice->agent);
        profile_merge(choice->given, more);
}

/* Once the catalogue no longer lies over an installed agent, neither does the sandbox. */
static int drop_old_definition(Link *link, Choice *choice, Error *error) {
        if (!json_object_get(json_object_get(choice->sandbox, "agent_definitions"), choice->agent) ||
            json_object_get(json_object_get(choice->catalogue, "agents"), choice->agent))
                return 0;

        json_auto_t *agents = NULL;
        int r = link_call(link, "agent.list", NULL, &agents, error);
        for (size_t i = 0; i < json_array_size(agents); i++)
                if (streq(text_of(json_array_get(agents, i), "name"), choice->agent)) {
                        say("Your catalogue no longer defines %s, so the installed definition holds.", choice->agent);
                        json_object_set_new(choice->given, "agent_definitions", json_pack("{sn}", choice->agent));
                }
        return r;
}

static int reuse(const Invocation *invocation, Choice *choice, Error *error) {
        json_auto_t *before = json_incref(choice->sandbox);
        const char *name = text_of(before, "name"), *workspace = json_get_string(before, "workspace");
        say("Using the sandbox %s%s.", name, choice->subfolder ? ", of this repository's root" : "");
        if (workspace_is_copy(before))
                say("It works on its own copy of %s. `sbxctl diff %s` shows what it has changed.", workspace, name);
        copies_drop_known(before, choice->given);

        int r = 0;
        if (workspace && !option_given(invocation, "no-project-file"))
                r = project_offer(invocation->link, choice->catalogue, workspace_side(before), workspace, error);
        if (r < 0 || (r == 0 && json_object_size(choice->given) == 0))
                return r;

        json_decref(ptr_move(&choice->sandbox));
        if (catalogue_update(invocation->link, choice->catalogue, name, choice->given, &choice->sandbox, error) < 0)
                return error_prefix(error, "cannot apply the new settings to %s", name);
        return image_settle_change(invocation->link, before, &choice->sandbox, error);
}

/* Adds to `settings`. A project's own file or a profile already says what the project needs. */
static void propose(const Choice *choice, bool described, json_t *settings) {
        json_auto_t *chosen = json_object();
        profile_merge(chosen, json_object_get(choice->catalogue, "defaults"));
        profile_merge(chosen, settings);
        Side side = catalogue_workspace_side(choice->given);
        json_auto_t *accepted = choice->workspace && !described ? proposal_ask(side, choice->workspace, chosen) : NULL;
        profile_merge(settings, accepted);

        if (!json_object_get(chosen, "ask") && !json_get_bool(chosen, "offline")) {
                say("You will be asked about hosts that no rule allows; --no-ask turns that off.");
                json_object_set_new(settings, "ask", json_true());
        }
}

static int create(const Invocation *invocation, Choice *choice, Error *error) {
        scoped_free char *root = root_to_offer(invocation, choice);
        if (root && ask_key("This folder is in the repository %s. Make that the workspace?", root))
                move_to_root(choice, root);

        json_auto_t *settings =
                json_pack("{ss* sb}", "name", typed_name(invocation), "ephemeral", option_given(invocation, "rm"));
        int r = 0;
        if (choice->workspace && !option_given(invocation, "no-project-file"))
                r = project_add_settings(invocation->link, choice->catalogue, catalogue_workspace_side(choice->given),
                                         choice->workspace, settings, error);
        if (r < 0)
                return r;
        profile_merge(settings, choice->given);
        if (may_propose(invocation))
                propose(choice, r > 0 || option_given(invocation, "profile"), settings);

        r = catalogue_create(invocation->link, choice->catalogue, choice->workspace, settings, &choice->sandbox, error);
        if (r == 0)
                say("Created the %ssandbox %s.", option_given(invocation, "rm") ? "temporary " : "",
                    text_of(choice->sandbox, "name"));
        if (r == 0 && remote_host() && workspace_is_copy(choice->sandbox))
                say("It works on a copy of %s, on %s. `sbxctl apply` brings its changes back.", choice->workspace,
                    remote_host());
        return r;
}

int choice_make(const Invocation *invocation, Choice **result, Error *error) {
        scoped(choice_free) Choice *choice = xnew(Choice);
        choice->agent = invocation->operands[0];
        choice->given = json_object();
        int r = settings_gather(invocation, &choice->catalogue, choice->given, error);
        if (r == 0)
                r = settings_workspace(choice->given, &choice->workspace, error);
        if (r == 0)
                r = find(invocation, choice, error);
        if (r == 0 && choice->agent) {
                r = check_agent(invocation->link, choice, error);
                if (r == 0)
                        r = drop_old_definition(invocation->link, choice, error);
                add_agent(choice);
        }
        if (r == 0)
                r = (choice->sandbox ? reuse : create)(invocation, choice, error);
        if (r == 0)
                *result = ptr_move(&choice);
        return r;
}
