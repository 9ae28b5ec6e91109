#include "daemon/core/tool/policy.h"

#include <fnmatch.h>
#include <string.h>

#include "proto/limits.h"
#include "proto/text.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
#define GLOB_CHARACTERS "*?"

const char *const tool_decisions[] = { [TOOL_ALLOW] = "allow", [TOOL_ASK] = "ask", [TOOL_DENY] = "deny", NULL };

typedef enum Match {
        MATCH_NONE,
        MATCH_ALL,
        MATCH_GLOB,
        MATCH_NAME
} Match;

/* A server may ignore case, so another spelling must not get round a restriction. */
static Match best_match(const json_t *policy, ToolDecision decision, const char *tool) {
        const json_t *patterns = json_object_get(policy, tool_decisions[decision]);
        Match best = MATCH_NONE;
        for (size_t i = 0; i < json_array_size(patterns); i++) {
                const char *pattern = json_string_value(json_array_get(patterns, i));
                Match match = streq(pattern, "*")                 ? MATCH_ALL
                              : strpbrk(pattern, GLOB_CHARACTERS) ? MATCH_GLOB
                                                                  : MATCH_NAME;
                if (match > best && fnmatch(pattern, tool, decision == TOOL_ALLOW ? 0 : FNM_CASEFOLD) == 0)
                        best = match;
        }
        return best;
}

ToolDecision tool_judge(const json_t *of_server, const json_t *of_sandbox, const char *tool) {
        if (best_match(of_server, TOOL_DENY, tool) || best_match(of_sandbox, TOOL_DENY, tool))
                return TOOL_DENY;
        bool own = best_match(of_sandbox, TOOL_ALLOW, tool) || best_match(of_sandbox, TOOL_ASK, tool);
        const json_t *policy = own ? of_sandbox : of_server;
        return best_match(policy, TOOL_ALLOW, tool) > best_match(policy, TOOL_ASK, tool) ? TOOL_ALLOW : TOOL_ASK;
}

/* Sets decisions[PATTERN] to the name of the pattern's list. */
static int decisions_read(const json_t *policy, json_t *decisions, Error *error) {
        for (const char *const *list = tool_decisions; *list; list++) {
                const json_t *patterns = json_object_get(policy, *list);
                for (size_t i = 0; i < json_array_size(patterns); i++) {
                        const char *pattern = json_string_value(json_array_get(patterns, i));
                        const char *earlier = json_string_value(json_object_get(decisions, pattern));
                        if (!pattern[0] || pattern[strspn(pattern, NAME_CHARACTERS GLOB_CHARACTERS)])
                                return error_set(error, EINVAL,
                                                 "Use letters, digits, '_', '.' and '-', with '*' and '?' for a glob.",
                                                 "'%s' cannot match the name of a tool", pattern);
                        if (earlier && !streq(earlier, *list))
                                return error_set(error, EINVAL, NULL, "'%s' is in both %s and %s", pattern, earlier,
                                                 *list);
                        json_object_set_new(decisions, pattern, json_string(*list));
                }
        }
        return 0;
}

int tool_policy_change(const json_t *policy, const json_t *change, json_t **out, Error *error) {
        json_auto_t *decisions = json_object(), *wanted = json_object();
        int r = decisions_read(policy, decisions, error);
        if (r == 0)
                r = decisions_read(change, wanted, error);
        if (r < 0)
                return r;
        json_object_update(decisions, wanted);

        json_auto_t *changed = json_pack("{s[] s[] s[]}", "allow", "deny", "ask");
        const char *pattern;
        json_t *decision;
        json_object_foreach(decisions, pattern, decision) {
                json_t *list = json_object_get(changed, json_string_value(decision));
                if (json_array_size(list) == LIMIT_TOOL_PATTERNS)
                        return error_set(error, EDQUOT, "Use a glob for several.", "%s can hold at most %d tools",
                                         json_string_value(decision), LIMIT_TOOL_PATTERNS);
                json_array_append_new(list, json_string(pattern));
        }
        *out = ptr_move(&changed);
        return 0;
}

int tool_server_name_check(const char *name, Error *error) {
        if (strstr(name, TOOL_SEPARATOR) || ends_with(name, "_"))
                return error_set(error, EINVAL, "Agents see its tools as SERVER" TOOL_SEPARATOR "TOOL.",
                                 "the name of a server cannot hold '" TOOL_SEPARATOR "' or end with '_'");
        return 0;
}

static bool is_tool_name(const char *name) {
        return strlen(name) <= LIMIT_TOOL_NAME_BYTES && !name[strspn(name, NAME_CHARACTERS)];
}

char *tool_name_join(const char *server, const char *tool) {
        scoped_free char *name = xasprintf("%s" TOOL_SEPARATOR "%s", server, tool);
        return tool[0] && is_tool_name(name) ? ptr_move(&name) : NULL;
}

bool tool_name_split(const char *name, char **server, const char **tool) {
        const char *separator = strstr(name, TOOL_SEPARATOR);
        if (!separator || separator == name || !separator[strlen(TOOL_SEPARATOR)] || !is_tool_name(name))
                return false;
        *server = must(strndup(name, (size_t)(separator - name)));
        *tool = separator + strlen(TOOL_SEPARATOR);
        return true;
}
