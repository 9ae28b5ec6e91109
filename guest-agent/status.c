#include "guest-agent/status.h"

#include <stdio.h>

#include "proto/schema.h"

const char *access_name(bool writable) {
        return writable ? "writable" : "read-only";
}

/* Prints nothing if there is no text. */
static void put(const char *before, const char *text) {
        scoped_free char *shown = text_escape(text);
        if (text)
                printf("%s%s", before, shown);
}

static void put_all(const char *label, const json_t *words) {
        for (size_t i = 0; i < json_array_size(words); i++)
                put(i ? ", " : label, json_string_value(json_array_get(words, i)));
}

static void put_folder(const json_t *grant) {
        put("", json_get_string(grant, "path"));
        printf(" (%s)", access_name(json_get_bool(grant, "writable")));
}

static void put_rule(const json_t *rule) {
        put("", json_get_string(rule, "rule"));
        if (json_get_bool(rule, "lan"))
                printf(" (lan)");
        put_all("  methods: ", json_object_get(rule, "methods"));
        put_all("  paths: ", json_object_get(rule, "paths"));
}

static void put_name(const json_t *name) {
        put("", json_string_value(name));
}

static void put_server(const json_t *server) {
        put("", json_get_string(server, "name"));
        put(": ", json_get_string(server, "problem"));
}

static void put_request(const json_t *request) {
        put("", json_get_string(request, "kind"));
        put(" ", json_get_string(request, "target"));
}

static void put_refusal(const json_t *refusal) {
        put("", json_get_string(refusal, "target"));
        put(": ", json_get_string(refusal, "reason"));
        put("\n    The user can allow it on the host: ", json_get_string(refusal, "command"));
}

static void put_list(const char *title, const json_t *items, void (*put_item)(const json_t *)) {
        printf("%s:%s\n", title, json_array_size(items) ? "" : " none");
        for (size_t i = 0; i < json_array_size(items); i++) {
                printf("  ");
                put_item(json_array_get(items, i));
                putchar('\n');
        }
}

static const char *network_mode(const json_t *status) {
        if (json_get_bool(status, "offline"))
                return "offline, whatever the rules say";
        if (json_get_bool(status, "ask"))
                return "by the rules; for any other host the user is asked";
        return "by the rules only; ask for more with `sbx-agent request-network RULE`";
}

void status_print(const json_t *status) {
        put("Sandbox: ", json_get_string(status, "name"));
        putchar('\n');
        put_list("Folders", json_object_get(status, "grants"), put_folder);
        if (json_array_size(json_object_get(status, "hidden")) > 0)
                put_list("Hidden files (ask for one with `sbx-agent request-folder PATH`)",
                         json_object_get(status, "hidden"), put_name);
        printf("Network: %s\n", network_mode(status));
        put_list("Rules", json_object_get(status, "rules"), put_rule);
        put_list("Secrets", json_object_get(status, "secrets"), put_name);
        put_list("MCP servers", json_object_get(status, "servers"), put_server);
        put_list("Refused lately", json_object_get(status, "denied"), put_refusal);
        put_list("Waiting requests", json_object_get(status, "requests"), put_request);
}
