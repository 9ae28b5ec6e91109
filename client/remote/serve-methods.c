/* What sbxctl on another machine would look up by itself if it ran here. Nothing is written or run. */
#include <string.h>

#include "client/catalogue/project.h"
#include "client/remote/far.h"
#include "client/remote/serve.h"
#include "proto/limits.h"

static int status(RpcCall *call, const void *params, json_t **result, Error *error) {
        const char *home = getenv("HOME");
        scoped_fd trial = serve_connect(*(const char **)rpc_call_userdata(call), error);
        if (trial < 0)
                return trial;
        *result = json_pack("{ss}", "home", home && *home == '/' && text_is_utf8(home) ? home : "/");
        return 0;
}

static const RpcField path_fields[] = {
        { "path", RPC_PATH, RPC_REQUIRED, 0, "A folder." },
        { 0 },
};

static const RpcField name_fields[] = {
        { "name", RPC_STRING, RPC_REQUIRED, 0, "A name on PATH, or an absolute path.", 1, LIMIT_PATH_BYTES },
        { 0 },
};

static const char *argument(const void *params) {
        return *(const char *const *)params;
}

static int resolve(RpcCall *call, const void *params, json_t **result, Error *error) {
        scoped_free char *resolved = far_resolve(SIDE_SERVER, argument(params));
        *result = json_pack("{ss}", "path", text_is_utf8(resolved) ? resolved : argument(params));
        return 0;
}

static int read_project(RpcCall *call, const void *params, json_t **result, Error *error) {
        scoped_free char *text = NULL;
        size_t size = 0;
        int r = far_read_project(SIDE_SERVER, argument(params), &text, &size, error);
        if (r < 0)
                return r;
        if (text && (strlen(text) != size || !text_is_utf8(text)))
                return error_set(error, EINVAL, NULL, "%s/" PROJECT_FILE " is not UTF-8 text", argument(params));
        *result = json_pack("{ss*}", "text", text);
        return 0;
}

static int survey(RpcCall *call, const void *params, json_t **result, Error *error) {
        *result = json_pack("{so}", "findings", far_survey(SIDE_SERVER, argument(params)));
        return 0;
}

static int find_worktree(RpcCall *call, const void *params, json_t **result, Error *error) {
        scoped_free char *folder = far_common_folder(argument(params));
        *result = json_pack("{ss*}", "path", folder);
        return 0;
}

static int find_program(RpcCall *call, const void *params, json_t **result, Error *error) {
        scoped_free char *path = NULL;
        int r = far_find_program(argument(params), &path, error);
        if (r == 0)
                *result = json_pack("{ss}", "path", path);
        return r;
}

const RpcMethod serve_methods[] = {
        { "status", status, NULL, 0, "Fails unless sbxd takes a connection.", "`home`." },
        { "folder.resolve", resolve, path_fields, sizeof(char *), "Follows symlinks.", "`path`." },
        { "folder.project", read_project, path_fields, sizeof(char *), "Reads its settings file.", "`text`, if any." },
        { "folder.survey", survey, path_fields, sizeof(char *), "Judges what a project needs.", "`findings`." },
        { "folder.worktree", find_worktree, path_fields, sizeof(char *), "Finds a linked worktree's repository.",
          "`path`, if any." },
        { "program.find", find_program, name_fields, sizeof(char *), "Finds a program.", "`path`." },
        { 0 },
};
