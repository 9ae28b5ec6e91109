#include "daemon/core/tool/nature.h"

#include <fnmatch.h>

#include "daemon/core/tool/server.h"

/* A command runs with the owner's rights, and a credential opens the owner's account. */
static bool is_private(const json_t *server) {
        return tool_server_member(server, "command") || json_is_true(tool_server_member(server, "oauth")) ||
               json_is_object(tool_server_member(server, "header")) ||
               json_array_size(tool_server_member(server, "headers")) > 0;
}

/* MCP takes a tool without hints for destructive. Most have none, so there the name decides. */
static bool is_destructive(const char *tool, const json_t *hints, const json_t *globs) {
        const json_t *hint = json_object_get(hints, "destructiveHint");
        if (json_get_bool(hints, "readOnlyHint"))
                return false;
        if (json_is_boolean(hint))
                return json_is_true(hint);
        for (size_t i = 0; i < json_array_size(globs); i++)
                if (fnmatch(json_string_value(json_array_get(globs, i)), tool, FNM_CASEFOLD) == 0)
                        return true;
        return false;
}

void tool_nature_judge(const json_t *server, const char *tool, const json_t *hints, const json_t *globs, ToolUse *use) {
        use->is_private = is_private(server);
        use->is_open_world = !json_is_false(json_object_get(hints, "openWorldHint"));
        use->is_destructive = is_destructive(tool, hints, globs);
}

static json_t *hints_keep(const json_t *annotations) {
        static const char *const names[] = { "readOnlyHint", "destructiveHint", "openWorldHint" };
        json_t *hints = json_object();
        for (size_t i = 0; i < N_ELEMENTS(names); i++)
                if (json_is_boolean(json_object_get(annotations, names[i])))
                        json_object_set(hints, names[i], json_object_get(annotations, names[i]));
        return hints;
}

void tool_nature_learn(Machine *machine, const json_t *server, const json_t *tools) {
        json_t *hints = json_object();
        for (size_t i = 0; i < json_array_size(tools); i++) {
                const json_t *tool = json_array_get(tools, i);
                json_object_set_new(hints, json_get_string(tool, "name"),
                                    hints_keep(json_object_get(tool, "annotations")));
        }
        if (!machine->tool_hints || json_object_size(machine->tool_hints) > LIMIT_SANDBOX_TOOL_SERVERS) {
                json_decref(machine->tool_hints);
                machine->tool_hints = json_object();
        }
        json_object_set_new(machine->tool_hints, tool_server_name(server),
                            json_pack("{sO so}", "revision", json_object_get(server, "revision"), "hints", hints));
}

bool tool_nature_recall(const Machine *machine, const json_t *server, const char *tool, ToolUse *use) {
        const json_t *kept = json_object_get(machine->tool_hints, tool_server_name(server));
        const json_t *hints = streq(json_get_string(kept, "revision"), json_get_string(server, "revision"))
                                      ? json_object_get(json_object_get(kept, "hints"), tool)
                                      : NULL;
        const json_t *globs = json_object_get(machine->sandbox->daemon->config->monitor, "destructive_tools");
        tool_nature_judge(server, tool, hints, globs, use);
        return hints;
}
