/* The text of messages and errors, apart from any connection. */
#include <string.h>

#include "proto/limits.h"
#include "proto/rpc.h"

static bool nests_too_deep(const char *text, size_t size) {
        int depth = 0;
        bool quoted = false;
        for (size_t i = 0; i < size; i++) {
                char c = text[i];
                if (quoted && c == '\\')
                        i++;
                else if (c == '"')
                        quoted = !quoted;
                else if (!quoted && (c == '[' || c == '{') && ++depth > LIMIT_MESSAGE_DEPTH)
                        return true;
                else if (!quoted && (c == ']' || c == '}') && depth > 0)
                        depth--;
        }
        return false;
}

int rpc_parse(const char *text, size_t size, json_t **message, Error *error) {
        if (nests_too_deep(text, size))
                return error_set(error, EMSGSIZE, NULL, "the message is nested more than %d deep", LIMIT_MESSAGE_DEPTH);

        json_error_t fault;
        json_t *parsed = json_loadb(text, size, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &fault);
        if (!parsed)
                return error_set(error, EBADMSG, "Send one JSON-RPC 2.0 message on each line, in UTF-8.",
                                 "malformed JSON at byte %d: %s", fault.position, fault.text);
        *message = parsed;
        return 0;
}

static int specification_code(const Error *error) {
        switch (error->code) {
        case EBADMSG:
                return -32700;
        case EPROTO:
        case EMSGSIZE:
                return -32600;
        case ENOSYS:
                return -32601;
        case EINVAL:
                return -32602;
        default:
                return -32000;
        }
}

json_t *rpc_error_to_json(const Error *error) {
        return json_pack("{si ss s{ss ss ss*}}", "code", specification_code(error), "message", error->message, "data",
                         "kind", error_kind(error->code), "hint", error->hint, "field",
                         error->field[0] ? error->field : NULL);
}

int rpc_error_from_json(const json_t *object, Error *error) {
        const json_t *data = json_object_get(object, "data");
        const char *message = json_get_string(object, "message");
        return error_set(error, error_code_from_kind(json_get_string(data, "kind")), json_get_string(data, "hint"),
                         "%s", message ? message : "the other end gave no reason");
}

size_t rpc_value_bytes(json_t *value) {
        /* jansson's structures, with what malloc() adds to each. */
        enum {
                VALUE_BYTES = 80,
                CONTAINER_BYTES = 160,
                MEMBER_BYTES = 96
        };
        size_t bytes = VALUE_BYTES + json_string_length(value), index;
        const char *key;
        json_t *inner;
        json_array_foreach(value, index, inner)
                bytes += rpc_value_bytes(inner);
        json_object_foreach(value, key, inner)
                bytes += MEMBER_BYTES + strlen(key) + rpc_value_bytes(inner);
        return bytes + (json_is_array(value) || json_is_object(value) ? CONTAINER_BYTES : 0);
}
