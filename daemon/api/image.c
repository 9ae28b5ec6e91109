/* image.*, and sandbox.reset */
#include "daemon/api/api.h"
#include "daemon/core/image/root.h"
#include "daemon/core/image/stock.h"
#include "daemon/core/image/toolset.h"
#include "daemon/core/images.h"
#include "daemon/core/rule-list.h"

typedef struct Build {
        Target target;
        SetupChange choice;
        json_t *allow;
        bool update;
} Build;

static const RpcField item = { .type = RPC_STRING, .min = 1, .max = LIMIT_SETUP_ITEM_BYTES };
static const RpcField rule = { .type = RPC_OBJECT, .fields = rule_fields };

#define CHOICE(member) RPC_OPTIONAL, offsetof(Build, choice.member)

static const RpcField build_fields[] = {
        PROGRESS_FIELD,
        { "tools", RPC_LIST, CHOICE(tools), "Toolsets, such as `node@22`.", 0, LIMIT_SETUP_ITEMS, .item = &item },
        { "agents", RPC_LIST, CHOICE(agents), "Agents.", 0, LIMIT_SANDBOX_AGENTS,
          .item = &(const RpcField){ .type = RPC_NAME } },
        { "agent_definitions", RPC_MAP, CHOICE(agent_definitions), "The caller's own definitions of them, by name.", 0,
          LIMIT_SETUP_ITEMS, .item = &(const RpcField){ .type = RPC_JSON } },
        { "packages", RPC_LIST, CHOICE(packages), "Packages of the distribution.", 0, LIMIT_SETUP_ITEMS,
          .item = &item },
        { "setup_script", RPC_STRING, CHOICE(setup_script), "Run last, as the builder's root.", 0,
          LIMIT_SETUP_SCRIPT_BYTES },
        { "distribution", RPC_STRING, CHOICE(distribution), "The base.", .choices = setup_distributions },
        { "init", RPC_STRING, CHOICE(init), "With `systemd`, the image gets it.", .choices = setup_inits },
        { "allow", RPC_LIST, RPC_OPTIONAL, offsetof(Build, allow),
          "What the caller's own steps may reach, each as `rule.add` takes it.", 0, LIMIT_RULES, .item = &rule },
        { "update", RPC_BOOL, RPC_OPTIONAL, offsetof(Build, update), "Build it anew even if it is there." },
        { 0 },
};

static int build(RpcCall *call, const void *params, json_t **result, Error *error) {
        const Build *wanted = params;
        Client *client = api_client(call);
        Caller caller = api_caller(call);
        ImageWish wish = { .caller = &caller, .update_ms = wanted->update ? now_realtime_ms() : 0 };
        json_auto_t *usual = json_pack("{ss}", "distribution", client->daemon->config->distribution), *setup = NULL;
        Image image;
        int r = sandbox_setup_merge(usual, &wanted->choice, &setup, error);
        if (r == 0)
                r = images_ensure(client->daemon, setup, wanted->allow, &wish, &image, error);
        if (r == 0)
                *result = image_describe(client->daemon, client->owner.uid, &image);
        return r;
}

static int list(RpcCall *call, const void *params, json_t **result, Error *error) {
        Client *client = api_client(call);
        return images_list(client->daemon, client->owner.uid, result, error);
}

typedef struct Remove {
        const char *name;
} Remove;

static const RpcField remove_fields[] = {
        { "name", RPC_NAME, RPC_REQUIRED, offsetof(Remove, name), "The image." },
        { 0 },
};

static int remove_image(RpcCall *call, const void *params, json_t **result, Error *error) {
        Client *client = api_client(call);
        return images_remove(client->daemon, client->owner.uid, ((const Remove *)params)->name, error);
}

static const RpcField update_fields[] = {
        { "sandbox", RPC_NAME, RPC_OPTIONAL, offsetof(Target, sandbox), "Only this sandbox's image." },
        PROGRESS_FIELD,
        { 0 },
};

static int update(RpcCall *call, const void *params, json_t **result, Error *error) {
        Caller caller = api_caller(call);
        return images_update(api_client(call)->daemon, &caller, api_sandbox(), result, error);
}

static int toolsets(RpcCall *call, const void *params, json_t **result, Error *error) {
        Daemon *daemon = api_client(call)->daemon;
        const json_t *known = NULL;
        int r = toolsets_installed(daemon, &known, NULL, error);
        if (r == 0)
                *result = toolsets_describe(known, daemon->config->distribution);
        return r;
}

typedef struct ResetParams {
        Target target;
        Reset reset;
} ResetParams;

static const RpcField reset_fields[] = {
        SANDBOX_FIELD,
        PROGRESS_FIELD,
        { "root", RPC_BOOL, RPC_OPTIONAL, offsetof(ResetParams, reset.root),
          "A new root disk, over the newest image of its choice." },
        { "home", RPC_BOOL, RPC_OPTIONAL, offsetof(ResetParams, reset.home), "A new, empty home disk." },
        { "keep", RPC_BOOL, RPC_OPTIONAL, offsetof(ResetParams, reset.keep),
          "With `root`: only follow a changed choice, as a start would, and so set the old disk aside." },
        { "force", RPC_BOOL, RPC_OPTIONAL, offsetof(ResetParams, reset.force), "Also if that ends sessions." },
        { 0 },
};

static int reset(RpcCall *call, const void *params, json_t **result, Error *error) {
        Caller caller = api_caller(call);
        int r = sandbox_reset(api_sandbox(), &caller, &((const ResetParams *)params)->reset, error);
        return r < 0 ? r : sandbox_describe(api_sandbox(), result, error);
}

const RpcMethod image_methods[] = {
        { "image.build", build, build_fields, sizeof(Build),
          "Builds the image of a choice unless it is there. With no choice, that is core.", "The image." },
        { "image.list", list, NULL, 0, "Lists the shared images and the caller's own.", "A list of images." },
        { "image.remove", remove_image, remove_fields, sizeof(Remove), "Removes an image that no sandbox uses.",
          "Nothing." },
        { "image.update", update, update_fields, sizeof(Target),
          "Builds the images of the caller's sandboxes anew. `sandbox.reset` then moves a sandbox over.",
          "The sandboxes that are now behind, each with its new `image`, or the `problem` that its build met.",
          ON_SANDBOX },
        { "image.toolsets", toolsets, NULL, 0, "Lists the toolsets.",
          "A list of `name`, `description`, `version` (the distribution's, or null) and `pinnable`." },
        { "sandbox.reset", reset, reset_fields, sizeof(ResetParams),
          "Stops a sandbox, and makes one of its disks anew, or both.", "The sandbox.", ON_SANDBOX },
        { 0 },
};
