#include "client/describe.h"

#include <string.h>

#include "client/print.h"
#include "proto/rule.h"

void say_if_emulated(const json_t *result) {
        if (streq(json_get_string(result, "accelerator"), "emulation"))
                say("This sandbox runs under software emulation, not KVM: it is slower, and a weaker boundary. "
                    "See `sbxctl doctor`.");
}

void say_how_to_return(const char *sandbox, const char *session) {
        say("Detached. The session goes on; `sbxctl attach %s %s` returns to it.", sandbox, session);
}

bool request_is_network(const json_t *request) {
        return streq(text_of(request, "kind"), "network");
}

bool request_is_tool(const json_t *request) {
        return streq(text_of(request, "kind"), "tool");
}

bool request_is_monitor(const json_t *request) {
        return streq(text_of(request, "kind"), "monitor");
}

bool request_is_change(const json_t *request) {
        return streq(text_of(request, "kind"), "file");
}

json_t *request_change_lines(const json_t *request) {
        json_t *lines = json_array();
        for (const char *rest = text_of(request, "change"); *rest;) {
                size_t length = strcspn(rest, "\n");
                json_array_append_new(lines, json_stringn(rest, length));
                rest += length + (rest[length] != '\0');
        }
        return lines;
}

const char *request_noun(const json_t *request) {
        if (!json_get_bool(request, "file"))
                return text_of(request, "kind");
        return json_get_bool(request, "hidden") ? "hidden file" : "file";
}

const char *request_caution(const json_t *request) {
        const char *target = text_of(request, "target");
        if (starts_with(target, HOST_LOOPBACK_NAME ":"))
                return "a service on this machine";
        if (target[0] == '*')
                return "every name under that domain";
        return target[0] == '@' ? "a preset; `sbxctl presets` lists its hosts" : NULL;
}

static char *network_request_summary(const json_t *request) {
        const char *target = text_of(request, "target"), *caution = request_caution(request);
        const char *noun = json_get_bool(request, "held") ? "connection to" : "network rule";
        if (json_get_bool(request, "needs_lan"))
                return xasprintf("%s %s (private address %s)", noun, target, text_of(request, "address"));
        return caution ? xasprintf("%s %s (%s)", noun, target, caution) : xasprintf("%s %s", noun, target);
}

char *request_summary(const json_t *request) {
        if (request_is_network(request))
                return network_request_summary(request);
        if (request_is_tool(request))
                return xasprintf("tool %s", text_of(request, "target"));
        if (request_is_monitor(request))
                return json_get_bool(request, "alert")
                               ? xasprintf("end of the monitor's alert '%s'", text_of(request, "rule"))
                               : xasprintf("release of what the monitor holds: %s", text_of(request, "target"));
        if (request_is_change(request))
                return xasprintf("change of the protected file %s", text_of(request, "target"));
        return xasprintf("%s %s (%s)", request_noun(request), text_of(request, "target"),
                         access_words(json_get_bool(request, "writable")));
}

const char *scope_words(const char *scope) {
        static const char *const words[][2] = {
                { "once", "once" },
                { "session", "until the session that asked ends" },
                { "sandbox", "for this sandbox" },
                { "always", "for all your sandboxes" },
        };
        for (size_t i = 0; i < N_ELEMENTS(words); i++)
                if (streq(scope, words[i][0]))
                        return words[i][1];
        return scope;
}

char *rule_terms(const json_t *rule) {
        scoped_free char *methods = texts_join(json_object_get(rule, "methods"), ",");
        scoped_free char *paths = texts_join(json_object_get(rule, "paths"), " ");
        json_auto_t *terms = json_array();
        if (*methods || *paths)
                json_array_append_new(terms,
                                      json_sprintf("only %s%s%s", methods, *methods && *paths ? " " : "", paths));
        if (json_get_bool(rule, "lan"))
                json_array_append_new(terms, json_string("also at a private address"));
        return texts_join(terms, "; ");
}
