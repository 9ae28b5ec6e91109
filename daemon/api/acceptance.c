/* acceptance.* */
#include "daemon/core/acceptance.h"

#include "daemon/api/api.h"

typedef struct OnFile {
        const char *path, *resolved, *sha256;
        json_t *settings;
} OnFile;

#define PATH_FIELD \
        { "path", RPC_PATH, RPC_REQUIRED, offsetof(OnFile, path), "A settings file. sbxd does not open it." }

static const RpcField get_fields[] = {
        PATH_FIELD,
        { "resolved", RPC_PATH, RPC_OPTIONAL, offsetof(OnFile, resolved), "Where that path leads, through symlinks." },
        { 0 },
};

static int get(RpcCall *call, const void *params, json_t **result, Error *error) {
        const OnFile *file = params;
        Client *client = api_client(call);
        return acceptance_get(client->daemon, client->owner.uid, file->path, file->resolved, result, error);
}

static int list(RpcCall *call, const void *params, json_t **result, Error *error) {
        return acceptance_list(api_client(call)->daemon, api_client(call)->owner.uid, result, error);
}

static const RpcField set_fields[] = {
        PATH_FIELD,
        { "sha256", RPC_STRING, RPC_REQUIRED, offsetof(OnFile, sha256), "Of the content that the user saw.", 64, 64 },
        { "settings", RPC_JSON, RPC_REQUIRED, offsetof(OnFile, settings),
          "What it said, to compare a later one with." },
        { 0 },
};

static int set(RpcCall *call, const void *params, json_t **result, Error *error) {
        const OnFile *file = params;
        Client *client = api_client(call);
        return acceptance_set(client->daemon, client->owner.uid, file->path, file->sha256, file->settings, error);
}

static const RpcField remove_fields[] = {
        PATH_FIELD,
        { 0 },
};

static int forget(RpcCall *call, const void *params, json_t **result, Error *error) {
        Client *client = api_client(call);
        return acceptance_remove(client->daemon, client->owner.uid, ((const OnFile *)params)->path, error);
}

const RpcMethod acceptance_methods[] = {
        { "acceptance.get", get, get_fields, sizeof(OnFile),
          "Tells which content of a settings file the caller accepted.",
          "`sha256` and `settings`, or nulls; and `writable_by`: a sandbox of the caller's that can write it, or null." },
        { "acceptance.list", list, NULL, 0, "Lists the settings files that the caller accepted.",
          "A list, each with `path` and `sha256`." },
        { "acceptance.set", set, set_fields, sizeof(OnFile),
          "Records that the caller accepted one content of a settings file. It changes no sandbox.", "Nothing." },
        { "acceptance.remove", forget, remove_fields, sizeof(OnFile), "Forgets an acceptance.", "Nothing." },
        { 0 },
};
