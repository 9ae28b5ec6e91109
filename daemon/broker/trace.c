#include "daemon/broker/trace.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "daemon/broker/job.h"
#include "proto/limits.h"
#include "proto/path.h"

#define LINKS_MAX 40 /* as in the kernel */

static const RpcField path_field = { .type = RPC_PATH };

const RpcField trace_fields[] = {
        { "paths", RPC_LIST, RPC_REQUIRED, offsetof(TraceOrder, paths), "Absolute paths.", 0, LIMIT_TOOL_SERVER_PATHS,
          .item = &path_field },
        { 0 },
};

static void place_add(json_t *places, const char *place) {
        scoped_free char *valid = xstrdup(place);
        text_make_utf8(valid);
        json_array_append_new(places, json_string(valid));
}

static void trace(const char *path, json_t *places) {
        scoped_free char *here = xstrdup("/"), *rest = xstrdup(path);
        const char *name = rest;
        for (unsigned links = 0; links <= LINKS_MAX && *(name += strspn(name, "/"));) {
                scoped_free char *step = must(strndup(name, strcspn(name, "/"))), *next = path_absolute(here, step);
                char target[PATH_MAX];
                ssize_t size = readlink(next, target, sizeof(target));
                name += strlen(step);
                /* The folder that ".." leaves may become a symlink later. */
                if (size > 0 || streq(step, ".."))
                        place_add(places, size > 0 ? next : here);
                if (size <= 0) {
                        free(here);
                        here = ptr_move(&next);
                        continue;
                }

                scoped_free char *before = rest;
                name = rest = xasprintf("%.*s%s", (int)size, target, name);
                if (target[0] == '/')
                        here[1] = '\0';
                links++;
        }
        place_add(places, here);
}

static int trace_work(Job *job, const void *params, json_t **result, Error *error) {
        const json_t *paths = ((const TraceOrder *)params)->paths;
        json_t *places = json_array();
        for (size_t i = 0; i < json_array_size(paths); i++)
                trace(json_string_value(json_array_get(paths, i)), places);
        *result = json_pack("{so}", "places", places);
        return 0;
}

int trace_paths(RpcCall *call, const void *params, json_t **result, Error *error) {
        return job_start(call, params, trace_work, error);
}
