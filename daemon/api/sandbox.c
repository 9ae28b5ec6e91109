/* sandbox.* */
#include "daemon/api/api.h"
#include "daemon/core/grant-plan.h"
#include "daemon/core/lifecycle.h"
#include "daemon/core/power/pause.h"
#include "daemon/core/rule-list.h"
#include "daemon/core/setup/copy.h"

typedef struct Configure {
        Target target;
        const char *name;
        bool ephemeral;
        SandboxSettings settings;
} Configure;

static const RpcField mount = { .type = RPC_OBJECT, .fields = mount_fields };
static const RpcField copy = { .type = RPC_OBJECT, .fields = copy_fields };
static const RpcField path = { .type = RPC_PATH };
static const RpcField variable = { .type = RPC_STRING, .min = 1, .max = LIMIT_ENV_NAME_BYTES };
static const RpcField rule = { .type = RPC_OBJECT, .fields = rule_fields };
static const RpcField rule_text = { .type = RPC_STRING, .min = 1, .max = LIMIT_RULE_BYTES };
static const RpcField agent_name = { .type = RPC_NAME };
static const RpcField definition = { .type = RPC_JSON };
static const RpcField item = { .type = RPC_STRING, .min = 1, .max = LIMIT_SETUP_ITEM_BYTES };

#define SETUP_LIST(member, description) \
        { #member, RPC_LIST, SETTING(setup.member), description, 0, LIMIT_SETUP_ITEMS, .item = &item }
#define SETTING(member) RPC_OPTIONAL, offsetof(Configure, settings.member)
/* clang-format off */
#define SETTINGS_FIELDS \
        { "workspace", RPC_PATH, SETTING(workspace), "A writable folder in which commands start." }, \
        { "mounts", RPC_LIST, SETTING(mounts), "More folders, each `path` and `writable`.", 0, LIMIT_GRANTS, \
          .item = &mount }, \
        { "copies", RPC_LIST, SETTING(copies), \
          "More private copies, each `path`, `workspace`, `remotes` and `sent`. The client sends their files.", 0, \
          LIMIT_COPIES, .item = &copy }, \
        { "force", RPC_BOOL, SETTING(force), "Allow a home folder, or one that holds keys." }, \
        { "env", RPC_ENV, SETTING(env), "Variables for every new session." }, \
        { "allow", RPC_LIST, SETTING(allow), "More network rules, each as `rule.add` takes it.", 0, LIMIT_RULES, \
          .item = &rule }, \
        { "ask", RPC_TRISTATE, SETTING(ask), "Hold a connection that no rule allows, and ask." }, \
        { "offline", RPC_TRISTATE, SETTING(offline), "No network, whatever its rules and secrets say." }, \
        { "secrets", RPC_LIST, SETTING(secrets), "Secrets to give it, with their hosts.", 0, LIMIT_SANDBOX_SECRETS, \
          .item = &variable }, \
        { "agents", RPC_LIST, SETTING(setup.agents), "More agents, each with its secret and hosts.", 0, \
          LIMIT_SANDBOX_AGENTS, .item = &agent_name }, \
        { "agent_definitions", RPC_MAP, SETTING(setup.agent_definitions), \
          "The caller's own definitions of its agents, by name. Null drops one.", 0, LIMIT_SETUP_ITEMS, \
          .item = &definition }, \
        SETUP_LIST(tools, "More toolsets, such as `node@22`."), \
        SETUP_LIST(packages, "More packages of the distribution."), \
        { "setup_script", RPC_STRING, SETTING(setup.setup_script), \
          "Run as the guest's root when its image is built. Empty removes it.", 0, LIMIT_SETUP_SCRIPT_BYTES }, \
        { "distribution", RPC_STRING, SETTING(setup.distribution), "The base of its image.", \
          .choices = setup_distributions }, \
        { "init", RPC_STRING, SETTING(setup.init), "The guest's first process.", .choices = setup_inits }, \
        SETUP_LIST(caches, "More package caches to share with the caller's other sandboxes."), \
        SETUP_LIST(local, "More subfolders of the workspace, by name or glob, to keep on the guest's disk."), \
        { "host_config", RPC_TRISTATE, SETTING(setup.host_config), \
          "Whether clients should bring the user's own set-up along. Default: true." }, \
        { "guard", RPC_TRISTATE, SETTING(setup.guard), \
          "Hide secret files in its folders, and protect those that the host runs. Default: true." }, \
        SETUP_LIST(hide, "More files to hide, by name or glob."), \
        SETUP_LIST(unhide, "More files not to hide, by name or glob."), \
        { "label", RPC_STRING, SETTING(label), "A note for listings. Empty removes it.", 0, LIMIT_LABEL_BYTES }, \
        { "cpus", RPC_UINT, SETTING(resources.cpus), "Processors.", 1, CPUS_MAX }, \
        { "memory", RPC_SIZE, SETTING(resources.memory), "Memory.", MEMORY_MIN, MEMORY_MAX }, \
        { "disk", RPC_SIZE, SETTING(resources.disk), "The size of each of its two disks.", DISK_MIN, DISK_MAX }
/* clang-format on */

static const RpcField create_fields[] = {
        { "name", RPC_NAME, RPC_OPTIONAL, offsetof(Configure, name), "Default: made from the workspace's name." },
        { "ephemeral", RPC_BOOL, RPC_OPTIONAL, offsetof(Configure, ephemeral),
          "Remove it once this connection has closed and no session runs, unless it holds a private copy." },
        SETTINGS_FIELDS,
        { 0 },
};

static int create(RpcCall *call, const void *params, json_t **result, Error *error) {
        const Configure *wanted = params;
        Client *client = api_client(call);
        scoped(sandbox_unref) Sandbox *sandbox = NULL;
        int r = sandbox_create(client->daemon, &client->owner, wanted->name, wanted->ephemeral, &wanted->settings,
                               &sandbox, error);
        if (r < 0)
                return r;
        if (wanted->ephemeral)
                client_hold(client, sandbox);
        return sandbox_describe(sandbox, result, error);
}

static const RpcField set_fields[] = {
        SANDBOX_FIELD,
        SETTINGS_FIELDS,
        { "no_workspace", RPC_BOOL, SETTING(no_workspace), "Take the workspace away." },
        { "remove_mounts", RPC_LIST, SETTING(remove_mounts), "Folders to take away.", 0, LIMIT_GRANTS, .item = &path },
        { "remove_copies", RPC_LIST, SETTING(remove_copies), "Copies to forget. Their files stay on the home disk.", 0,
          LIMIT_COPIES, .item = &path },
        { "remove_allow", RPC_LIST, SETTING(remove_allow), "Rules to take away.", 0, LIMIT_RULES, .item = &rule_text },
        { "remove_secrets", RPC_LIST, SETTING(remove_secrets), "Secrets to take away.", 0, LIMIT_SANDBOX_SECRETS,
          .item = &variable },
        { "remove_agents", RPC_LIST, SETTING(setup.remove_agents), "Agents to take away.", 0, LIMIT_SANDBOX_AGENTS,
          .item = &agent_name },
        SETUP_LIST(remove_tools, "Toolsets to take away."),
        SETUP_LIST(remove_packages, "Packages to take away."),
        SETUP_LIST(remove_caches, "Caches to stop sharing."),
        SETUP_LIST(remove_local, "Patterns of `local` to take away."),
        SETUP_LIST(remove_hide, "Patterns of `hide` to take away."),
        SETUP_LIST(remove_unhide, "Patterns of `unhide` to take away."),
        { "remove_env", RPC_LIST, SETTING(remove_env), "Variables to take away.", 0, LIMIT_ENV_VARIABLES,
          .item = &variable },
        { 0 },
};

static int set(RpcCall *call, const void *params, json_t **result, Error *error) {
        int r = sandbox_set(api_sandbox(), &api_client(call)->owner, &((const Configure *)params)->settings, error);
        return r < 0 ? r : sandbox_describe(api_sandbox(), result, error);
}

typedef struct List {
        const char *folder;
} List;

static const RpcField list_fields[] = {
        { "folder", RPC_PATH, RPC_OPTIONAL, offsetof(List, folder),
          "Only those whose workspace is this folder or holds it. Symlinks are not followed." },
        { 0 },
};

static int list(RpcCall *call, const void *params, json_t **result, Error *error) {
        Client *client = api_client(call);
        *result = sandbox_list(client->daemon, client->owner.uid, ((const List *)params)->folder);
        return 0;
}

static int get(RpcCall *call, const void *params, json_t **result, Error *error) {
        return sandbox_describe(api_sandbox(), result, error);
}

static const RpcField start_fields[] = {
        SANDBOX_FIELD,
        PROGRESS_FIELD,
        { 0 },
};

static int start(RpcCall *call, const void *params, json_t **result, Error *error) {
        Caller caller = api_caller(call);
        int r = sandbox_start(api_sandbox(), &caller, error);
        return r < 0 ? r : sandbox_describe(api_sandbox(), result, error);
}

static int stop(RpcCall *call, const void *params, json_t **result, Error *error) {
        sandbox_stop(api_sandbox(), "user", NULL);
        return sandbox_describe(api_sandbox(), result, error);
}

static int restart(RpcCall *call, const void *params, json_t **result, Error *error) {
        sandbox_stop(api_sandbox(), "user", "to restart it");
        return start(call, params, result, error);
}

typedef struct Remove {
        Target target;
        bool force;
} Remove;

static const RpcField remove_fields[] = {
        SANDBOX_FIELD,
        { "force", RPC_BOOL, RPC_OPTIONAL, offsetof(Remove, force), "Also remove one that is running." },
        { 0 },
};

static int remove_sandbox(RpcCall *call, const void *params, json_t **result, Error *error) {
        Sandbox *sandbox = api_sandbox();
        if (sandbox->state != SANDBOX_STOPPED && !((const Remove *)params)->force)
                return error_set(error, EPERM, "Stop it first, or use `sbxctl rm -f`.", "'%s' is %s", sandbox->name,
                                 sandbox_is_paused(sandbox) ? "paused" : "running");
        return sandbox_remove(sandbox, "user", error);
}

const RpcMethod sandbox_methods[] = {
        { "sandbox.create", create, create_fields, sizeof(Configure), "Creates a sandbox, stopped.", "The sandbox." },
        { "sandbox.list", list, list_fields, sizeof(List), "Lists the caller's sandboxes, by name.",
          "A list of sandboxes, with `use`, and without `env`, `grants`, `rules`, `secrets` and `sessions`." },
        { "sandbox.get", get, sandbox_only_fields, sizeof(Target), "Describes one sandbox.", "The sandbox.",
          ON_SANDBOX },
        { "sandbox.set", set, set_fields, sizeof(Configure),
          "Changes settings: folders and disks at once, variables for new sessions, and other sizes at the next start.",
          "The sandbox.", ON_SANDBOX },
        { "sandbox.start", start, start_fields, sizeof(Target),
          "Starts a sandbox unless it runs, and builds its image if need be.", "The sandbox.", ON_SANDBOX },
        { "sandbox.stop", stop, sandbox_only_fields, sizeof(Target), "Stops a sandbox, and keeps its disks.",
          "The sandbox.", ON_SANDBOX },
        { "sandbox.restart", restart, start_fields, sizeof(Target), "Stops a sandbox and starts it.", "The sandbox.",
          ON_SANDBOX },
        { "sandbox.remove", remove_sandbox, remove_fields, sizeof(Remove),
          "Removes a sandbox and its disks. Shared folders and the audit log stay.", "Nothing.", ON_SANDBOX },
        { 0 },
};
