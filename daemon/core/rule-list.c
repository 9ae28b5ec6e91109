#include "daemon/core/rule-list.h"

#include <string.h>

#include "daemon/core/preset.h"
#include "proto/limits.h"
#include "proto/rule.h"

const RpcField rule_method_field = { .type = RPC_STRING, .min = 1, .max = 32 };
const RpcField rule_path_field = { .type = RPC_STRING, .min = 1, .max = LIMIT_RULE_BYTES };

const RpcField rule_fields[] = {
        { "rule", RPC_STRING, RPC_REQUIRED, offsetof(RuleSpec, rule), "A host, a wildcard or a preset.", 1,
          LIMIT_RULE_BYTES },
        { "lan", RPC_BOOL, RPC_OPTIONAL, offsetof(RuleSpec, lan), "Allow a private address." },
        { "methods", RPC_LIST, RPC_OPTIONAL, offsetof(RuleSpec, methods), "Only these HTTP methods.", 0,
          LIMIT_RULE_PARTS, .item = &rule_method_field },
        { "paths", RPC_LIST, RPC_OPTIONAL, offsetof(RuleSpec, paths), "Only paths that match one of these.", 0,
          LIMIT_RULE_PARTS, .item = &rule_path_field },
        { 0 },
};

int rule_text_parse(const Config *config, const char *text, char **canonical, Error *error) {
        HostPattern pattern;
        int r = text[0] == '@' ? preset_expand(config, text, NULL, error) : host_pattern_parse(text, &pattern, error);
        if (r < 0)
                return r;
        *canonical = text[0] == '@' ? xstrdup(text) : host_port_format(pattern.host, pattern.port);
        return 0;
}

static int methods_parse(const json_t *given, json_t *methods, Error *error) {
        for (size_t i = 0; i < json_array_size(given); i++) {
                scoped_free char *method = xstrdup(json_string_value(json_array_get(given, i)));
                for (char *c = method; *c; c++)
                        if (*c >= 'a' && *c <= 'z')
                                *c = (char)(*c - 'a' + 'A');
                if (method[strspn(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-")])
                        return error_set(error, EINVAL, "Name each one by itself, like GET.",
                                         "'%s' is not an HTTP method", method);
                json_array_append_new(methods, json_string(method));
        }
        return 0;
}

static int paths_check(const json_t *paths, Error *error) {
        for (size_t i = 0; i < json_array_size(paths); i++) {
                const char *path = json_string_value(json_array_get(paths, i));
                if (path[0] != '/' || strpbrk(path, "?# \t\r\n"))
                        return error_set(error, EINVAL, "Begin with /, leave out the query, and use * for any text.",
                                         "'%s' is not a path pattern", path);
        }
        return 0;
}

int rule_new(const Config *config, const RuleSpec *spec, json_t **rule, Error *error) {
        scoped_free char *text = NULL;
        json_auto_t *methods = json_array();
        int r = rule_text_parse(config, spec->rule, &text, error);
        if (r == 0)
                r = methods_parse(spec->methods, methods, error);
        if (r == 0)
                r = paths_check(spec->paths, error);
        if (r < 0)
                return r;
        if (streq(text, HOST_LOOPBACK_NAME))
                return error_set(error, EINVAL, "Write it like " HOST_LOOPBACK_NAME ":5432.", "%s needs a port", text);

        *rule = json_pack("{ss ss sb sO so}", "rule", text, "decision", "allow", "lan", spec->lan, "methods", methods,
                          "paths", spec->paths ? json_copy(spec->paths) : json_array());
        return 0;
}

json_t *denial_new(const char *text) {
        return json_pack("{ss ss sb s[] s[]}", "rule", text, "decision", "deny", "lan", false, "methods", "paths");
}

bool rule_is_denial(const json_t *rule) {
        return !streq(json_get_string(rule, "decision"), "allow");
}

bool rule_is_passing(const json_t *rule) {
        return json_get_uint(rule, "deadline") != 0;
}

static void text_extend(char **text, const char *separator, const char *more) {
        char *longer = xasprintf("%s%s%s", *text, (*text)[0] ? separator : "", more);
        free(*text);
        *text = longer;
}

char *rule_summarise(const json_t *rule) {
        static const char *const lists[] = { "methods", "paths" };
        char *text = xstrdup(json_get_bool(rule, "lan") ? "also at a private address" : "");
        for (size_t i = 0; i < N_ELEMENTS(lists); i++) {
                const json_t *list = json_object_get(rule, lists[i]);
                for (size_t j = 0; j < json_array_size(list); j++)
                        text_extend(&text, j ? " " : "; ", json_string_value(json_array_get(list, j)));
        }
        if (rule_is_passing(rule))
                text_extend(&text, "; ", "for this session");
        return text;
}

/* A stored rule that no longer parses has no hosts, and so allows nothing. */
static json_t *rule_hosts(const Config *config, const char *text) {
        json_t *hosts = json_array();
        HostPattern pattern;
        if (text && text[0] == '@')
                preset_expand(config, text, hosts, NULL);
        else if (text && host_pattern_parse(text, &pattern, NULL) == 0)
                json_array_append_new(hosts, json_pack("{ss si}", "host", pattern.host, "port", pattern.port));
        return hosts;
}

void rule_compile(const Config *config, const json_t *rule, json_t *compiled) {
        json_t *methods = json_object_get(rule, "methods"), *paths = json_object_get(rule, "paths");
        if (rule_is_denial(rule) || !json_is_array(methods) || !json_is_array(paths))
                return;

        json_auto_t *hosts = rule_hosts(config, json_get_string(rule, "rule"));
        for (size_t i = 0; i < json_array_size(hosts); i++) {
                json_t *host = json_array_get(hosts, i);
                json_object_update_new(host,
                                       json_pack("{sb sO sO sO}", "lan",
                                                 json_get_bool(host, "lan") || json_get_bool(rule, "lan"), "methods",
                                                 methods, "paths", paths, "by", json_object_get(rule, "rule")));
                json_array_append(compiled, host);
        }
}

static bool same_member(const json_t *a, const json_t *b, const char *key) {
        return json_equal(json_object_get(a, key), json_object_get(b, key));
}

static bool supersedes(const json_t *rule, const json_t *hosts, const json_t *old) {
        HostPattern denied;
        if (rule_is_denial(old))
                return same_member(rule, old, "rule") ||
                       (host_pattern_parse(json_get_string(old, "rule"), &denied, NULL) == 0 &&
                        rules_judge(hosts, denied.host, denied.port ? denied.port : 443).rule);
        if (rule_is_denial(rule) || !same_member(rule, old, "rule"))
                return false;
        if (rule_is_passing(rule))
                return rule_is_passing(old) && same_member(rule, old, "session");

        /* Narrowed rules for one host add up. Between a narrowed and a whole one, the later holds. */
        return !rule_is_narrowed(rule) || !rule_is_narrowed(old) ||
               (same_member(rule, old, "methods") && same_member(rule, old, "paths"));
}

int rule_list_add(const Config *config, json_t *rules, json_t *rule, Error *error) {
        json_auto_t *hosts = json_array();
        rule_compile(config, rule, hosts);

        size_t n_allowing = 0, n_denials = rule_is_denial(rule);
        const char *text = json_get_string(rule, "rule");
        bool present = false;
        for (size_t i = json_array_size(rules); i-- > 0;) {
                const json_t *old = json_array_get(rules, i);
                if (!rule_is_denial(old) && !streq(json_get_string(old, "rule"), text))
                        n_allowing++;
                else if (json_equal(old, rule))
                        present = true;
                else if (supersedes(rule, hosts, old) || (rule_is_denial(old) && ++n_denials > LIMIT_DENIALS))
                        json_array_remove(rules, i);
                else
                        n_allowing += !rule_is_denial(old);
        }

        if (!rule_is_denial(rule) && n_allowing >= LIMIT_RULES)
                return error_set(error, EDQUOT, "Remove some, or use a wildcard.", "there can be at most %d rules",
                                 LIMIT_RULES);
        if (!present)
                json_array_append(rules, rule);
        return 0;
}

bool rule_list_remove(json_t *rules, const char *text) {
        size_t before = json_array_size(rules);
        for (size_t i = before; i-- > 0;)
                if (streq(json_get_string(json_array_get(rules, i), "rule"), text))
                        json_array_remove(rules, i);
        return json_array_size(rules) < before;
}

bool rule_list_has_denial(const json_t *rules, const char *text) {
        bool on_web_port = ends_with(text, ":80") || ends_with(text, ":443");
        scoped_free char *portless =
                on_web_port ? must(strndup(text, (size_t)(strrchr(text, ':') - text))) : xstrdup(text);
        for (size_t i = 0; i < json_array_size(rules); i++) {
                const json_t *rule = json_array_get(rules, i);
                const char *denied = json_get_string(rule, "rule");
                if (rule_is_denial(rule) && (streq(denied, text) || streq(denied, portless)))
                        return true;
        }
        return false;
}
