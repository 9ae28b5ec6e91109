#include "daemon/core/tool/cover.h"

#include "daemon/core/broker.h"
#include "daemon/core/grant.h"
#include "daemon/core/setup/cache.h"
#include "daemon/core/tool/definition.h"
#include "daemon/core/tool/server.h"
#include "daemon/store/tools.h"
#include "proto/path.h"

#define TRACE_SECONDS 20

static const char *place_within(const json_t *places, const char *folder) {
        for (size_t i = 0; i < json_array_size(places); i++) {
                const char *place = json_string_value(json_array_get(places, i));
                if (place && path_within(place, folder))
                        return place;
        }
        return NULL;
}

static int places_check(Daemon *daemon, uid_t owner, const json_t *places, Error *error) {
        const Sandbox *sandbox;
        const Grant *grant;
        TAILQ_FOREACH(sandbox, &daemon->sandboxes, link)
                TAILQ_FOREACH(grant, &sandbox->grants, link) {
                        bool writes = sandbox->owner == owner && grant->writable && !grant_is_cache(grant);
                        const char *place = writes ? place_within(places, grant->path) : NULL;
                        if (place)
                                return error_set(error, EACCES,
                                                 "Move it out of that folder, or make the grant read-only.",
                                                 "the server would run on the host with %s, which the sandbox '%s' can "
                                                 "change through %s",
                                                 place, sandbox->name, grant->path);
                }
        return 0;
}

int tool_cover_check_command(Daemon *daemon, const Owner *owner, const json_t *command, const json_t *env, json_t **out,
                             Error *error) {
        json_auto_t *paths = tool_command_paths(command, env), *traced = NULL;
        if (json_array_size(paths) > LIMIT_TOOL_SERVER_PATHS)
                return error_set(error, EDQUOT, NULL, "a server's command and variables can name at most %d paths",
                                 LIMIT_TOOL_SERVER_PATHS);

        int r = broker_order(daemon, owner, &(BrokerOrder){ "path.trace", .seconds = TRACE_SECONDS },
                             json_pack("{sO}", "paths", paths), &traced, error);
        if (r < 0)
                return error_prefix(error, "cannot find out where the server's paths lead");

        json_t *places = json_object_get(traced, "places");
        r = places_check(daemon, owner->uid, places, error);
        if (r == 0 && out)
                *out = json_incref(places);
        return r;
}

int tool_cover_check_folder(Daemon *daemon, uid_t owner, const char *folder, Error *error) {
        json_auto_t *servers = NULL;
        int r = store_tool_server_list(daemon->store, owner, &servers, error);
        for (size_t i = 0; i < json_array_size(servers); i++) {
                /* One that does not open cannot run. */
                const json_t *server = json_array_get(servers, i);
                json_auto_t *content = NULL;
                tool_server_unseal(daemon, server, "sealed", &content, &(Error){ 0 });
                const char *place = place_within(json_object_get(content, "places"), folder);
                if (place)
                        return error_set(error, EACCES,
                                         "Share the folder read-only, or remove the server with `sbxctl mcp rm`.",
                                         "%s cannot be writable, since the MCP server '%s' runs on the host with %s",
                                         folder, tool_server_name(server), place);
        }
        return r;
}
