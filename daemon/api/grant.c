/* grant.*, and what a sandbox did with its grants. */
#include "daemon/api/api.h"
#include "daemon/core/grant-plan.h"
#include "daemon/core/guard/changes.h"
#include "daemon/core/guard/guard.h"
#include "proto/path.h"

typedef struct OnFolder {
        Target target;
        const char *path;
        bool writable, force;
} OnFolder;

#define PATH_FIELD \
        { "path", RPC_PATH, RPC_REQUIRED, offsetof(OnFolder, path), "Absolute path on the host." }

static const RpcField add_fields[] = {
        SANDBOX_FIELD,
        PATH_FIELD,
        { "writable", RPC_BOOL, RPC_OPTIONAL, offsetof(OnFolder, writable), "Allow changes. Default: false." },
        { "force", RPC_BOOL, RPC_OPTIONAL, offsetof(OnFolder, force), "Allow a home folder, or one that holds keys." },
        { 0 },
};

static int add(RpcCall *call, const void *params, json_t **result, Error *error) {
        const OnFolder *wanted = params;
        return grant_add(api_sandbox(), &api_client(call)->owner, wanted->path, wanted->writable, wanted->force, result,
                         error);
}

static const RpcField remove_fields[] = {
        SANDBOX_FIELD,
        PATH_FIELD,
        { 0 },
};

static int remove_grant(RpcCall *call, const void *params, json_t **result, Error *error) {
        Sandbox *sandbox = api_sandbox();
        scoped_free char *path = NULL;
        int r = grant_path_find(sandbox, &api_client(call)->owner, ((const OnFolder *)params)->path, &path, error);
        if (r == 0)
                r = grants_revoke_path(sandbox, path, error);
        if (r < 0)
                return r;

        const Grant *outer;
        TAILQ_FOREACH(outer, &sandbox->grants, link)
                if (path_within(path, outer->path) &&
                    !(grant_is_guarded(outer) && guard_hides(sandbox, outer->path, path, false)))
                        break;
        *result = json_pack("{ss ss?}", "path", path, "still_through", outer ? outer->path : NULL);
        return 0;
}

static int list(RpcCall *call, const void *params, json_t **result, Error *error) {
        *result = grant_list(api_sandbox());
        return 0;
}

static int list_hidden(RpcCall *call, const void *params, json_t **result, Error *error) {
        *result = guards_list_hidden(api_sandbox(), 0, true);
        return 0;
}

typedef struct Changes {
        Target target;
        uint64_t skip;
} Changes;

static const RpcField changes_fields[] = {
        SANDBOX_FIELD,
        { "skip", RPC_UINT, RPC_OPTIONAL, offsetof(Changes, skip), "The `next` of the answer before." },
        { 0 },
};

static int changes(RpcCall *call, const void *params, json_t **result, Error *error) {
        return changes_list(api_sandbox(), ((const Changes *)params)->skip, result, error);
}

const RpcMethod grant_methods[] = {
        { "grant.add", add, add_fields, sizeof(OnFolder),
          "Gives a sandbox a folder or a file, at once and after restarts, or changes its access.", "The grant.",
          ON_SANDBOX },
        { "grant.remove", remove_grant, remove_fields, sizeof(OnFolder),
          "Takes a folder away. By the reply, no open file reaches the host through that grant.",
          "`path`, and `still_through`: another grant that holds the folder, or null.", ON_SANDBOX },
        { "grant.list", list, sandbox_only_fields, sizeof(Target), "Lists a sandbox's folders.", "A list of grants.",
          ON_SANDBOX },
        { "sandbox.changes", changes, changes_fields, sizeof(Changes),
          "Lists what a sandbox has changed in guarded folders, also while it is stopped.",
          "`changes`, each with `path`, `change` (added, modified, deleted, renamed), `is_folder` and perhaps `from`; "
          "`next` if more follow; and the folders that are `unguarded`, or whose list is `incomplete`.",
          ON_SANDBOX },
        { "grant.hidden", list_hidden, sandbox_only_fields, sizeof(Target),
          "Lists the files that are hidden in a running sandbox's folders.",
          "`hidden` and `tracked`, lists of paths, and `truncated`. A tracked file would be hidden if git did not have it.",
          ON_SANDBOX },
        { 0 },
};
