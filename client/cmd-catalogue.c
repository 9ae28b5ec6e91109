/* Commands for agents, profiles and settings files. */
#include <string.h>

#include "client/catalogue/catalogue.h"
#include "client/catalogue/profile.h"
#include "client/catalogue/project.h"
#include "client/command.h"
#include "client/lookup.h"
#include "client/print.h"

/* The entry of this name in what agent.list gave, which is added if there is none. */
static json_t *agent_entry(json_t *agents, const char *name) {
        for (size_t i = 0; i < json_array_size(agents); i++)
                if (streq(text_of(json_array_get(agents, i), "name"), name))
                        return json_array_get(agents, i);
        json_t *agent = json_pack("{ss ss s[] s[] s[] sb sb sb}", "name", name, "description", "", "secrets", "hosts",
                                  "tools", "login", false, "untested", false, "pinned", false);
        json_array_append_new(agents, agent);
        return agent;
}

/* A user's definition lies over an installed one of its name. */
static void add_own_agent(json_t *agents, const char *name, const json_t *definition) {
        static const char *const shown[] = { "description", "hosts", "tools", "untested", "host_config" };
        json_t *agent = agent_entry(agents, name), *hosts;
        for (size_t i = 0; i < N_ELEMENTS(shown); i++)
                if (json_object_get(definition, shown[i]))
                        json_object_set(agent, shown[i], json_object_get(definition, shown[i]));
        if (json_object_get(definition, "secrets"))
                json_object_set_new(agent, "secrets", json_array());
        const char *secret;
        json_object_foreach(json_object_get(definition, "secrets"), secret, hosts)
                json_array_append_new(json_object_get(agent, "secrets"), json_string(secret));
        if (json_is_object(json_object_get(definition, "login")))
                json_object_set_new(agent, "login", json_true());
        json_object_set_new(agent, "own", json_true());
}

static void add_agent_row(json_t *table, const json_t *agent) {
        scoped_free char *secrets = texts_join(json_object_get(agent, "secrets"), " or ");
        scoped_free char *notes =
                xasprintf("%s%s%s%s", text_of(agent, "description"), json_get_bool(agent, "own") ? " (your own)" : "",
                          json_get_bool(agent, "untested") ? " (untested)" : "",
                          json_get_bool(agent, "pinned") ? " (pinned to a gateway)" : "");
        table_add(table, text_of(agent, "name"), notes, json_get_bool(agent, "login") ? "yes" : "no",
                  *secrets ? secrets : "-", NULL);
}

static int command_agents(Invocation *invocation, Error *error) {
        json_auto_t *catalogue = NULL, *agents = NULL, *table = json_array();
        int r = catalogue_load(invocation->link, &catalogue, error);
        if (r == 0)
                r = link_call(invocation->link, "agent.list", NULL, &agents, error);
        if (r < 0)
                return r;

        const char *name;
        json_t *definition;
        json_object_foreach(json_object_get(catalogue, "agents"), name, definition)
                add_own_agent(agents, name, definition);
        if (option_given(invocation, "json")) {
                print_json(agents, false);
                return 0;
        }

        table_add(table, "NAME", "AGENT", "LOGIN", "SECRET", NULL);
        for (size_t i = 0; i < json_array_size(agents); i++)
                add_agent_row(table, json_array_get(agents, i));
        table_print(table, "", true);
        return 0;
}

static void add_profile_row(json_t *table, const json_t *profile) {
        json_auto_t *keys = json_array();
        for (const RpcField *field = profile_fields; field->name; field++)
                if (json_object_get(json_object_get(profile, "settings"), field->name))
                        json_array_append_new(keys, json_string(field->name));
        scoped_free char *words = texts_join(keys, ", ");
        table_add(table, text_of(profile, "name"), words, NULL);
}

static int command_profiles(Invocation *invocation, Error *error) {
        json_auto_t *catalogue = NULL, *profiles = json_array(), *table = json_array();
        int r = catalogue_load(invocation->link, &catalogue, error);
        if (r < 0)
                return r;

        const char *name;
        json_t *settings;
        json_object_foreach(json_object_get(catalogue, "profiles"), name, settings) {
                json_object_del(settings, PROFILE_ORIGINS);
                json_array_append_new(profiles, json_pack("{ss sO}", "name", name, "settings", settings));
        }
        if (option_given(invocation, "json")) {
                print_json(profiles, false);
                return 0;
        }

        table_add(table, "NAME", "SETS", NULL);
        for (size_t i = 0; i < json_array_size(profiles); i++)
                add_profile_row(table, json_array_get(profiles, i));
        table_print(table, "", true);
        return 0;
}

static int accept_project(Invocation *invocation, Side side, const char *folder, Error *error) {
        json_auto_t *catalogue = NULL;
        int r = catalogue_load(invocation->link, &catalogue, error);
        return r < 0 ? r
                     : project_accept(invocation->link, catalogue, side, folder, option_value(invocation, "sha256"),
                                      error);
}

static int list_accepted(Invocation *invocation, Error *error) {
        json_auto_t *files = NULL, *table = json_array();
        int r = link_call(invocation->link, "acceptance.list", NULL, &files, error);
        if (r < 0)
                return r;
        if (option_given(invocation, "json")) {
                print_json(files, false);
                return 0;
        }

        table_add(table, "SHA-256", "PATH", NULL);
        for (size_t i = 0; i < json_array_size(files); i++)
                table_add(table, text_of(json_array_get(files, i), "sha256"), text_of(json_array_get(files, i), "path"),
                          NULL);
        table_print(table, "", true);
        return 0;
}

static int command_accept(Invocation *invocation, Error *error) {
        bool forget = option_given(invocation, "forget");
        if (forget + option_given(invocation, "sha256") + option_given(invocation, "list") > 1)
                return error_usage(error, NULL, "give only one of --sha256, --forget and --list");
        if (option_given(invocation, "list"))
                return list_accepted(invocation, error);

        scoped_free char *typed = NULL, *catalogue = catalogue_path();
        Side side = option_given(invocation, "on-server") ? SIDE_SERVER : SIDE_CLIENT;
        int r = far_path(side, invocation->n_operands > 0 ? invocation->operands[0] : ".", &typed, error);
        if (r < 0)
                return r;

        bool is_catalogue = side == SIDE_CLIENT && streq(typed, catalogue);
        if (ends_with(typed, "/" PROJECT_FILE))
                typed[strlen(typed) - strlen(PROJECT_FILE)] = '\0';
        scoped_free char *path = is_catalogue ? xstrdup(catalogue) : project_path(side, typed);
        if (forget)
                r = link_call(invocation->link, "acceptance.remove", json_pack("{ss}", "path", path), NULL, error);
        else if (is_catalogue)
                r = catalogue_accept(invocation->link, option_value(invocation, "sha256"), error);
        else
                r = accept_project(invocation, side, typed, error);
        if (r == 0)
                say(forget ? "Forgot %s. Sandboxes keep the settings that they have." : "Accepted %s.", path);
        return r;
}

static const Option accept_options[] = {
        { "sha256", 0, "DIGEST", "Do not ask, and accept the file only if this is its SHA-256." },
        { "forget", 0, NULL, "Forget that it was accepted." },
        { "on-server", 0, NULL, "With --host: PATH is a folder of the server." },
        { "list", 0, NULL, "List the accepted files." },
        { 0 },
};

/* clang-format off */
const Command catalogue_commands[] = {
        { "agents", command_agents, "[--json]", 0, 0, 0, { json_options },
          "List the agents that `run` can start, and the secrets that they need." },
        { "profiles", command_profiles, "[--json]", 0, 0, 0, { json_options },
          "Check your catalogue, and list its profiles." },
        { "accept", command_accept, "[PATH] [--sha256 DIGEST | --forget | --list]", 0, 1, 0, { accept_options, json_options },
          "Review a project's " PROJECT_FILE ", and let it take effect.",
          "PATH is that file or its folder, by default the current one. It may also be your catalogue, which needs\n"
          "this once a sandbox has been able to write it." },
        { 0 },
};
/* clang-format on */
