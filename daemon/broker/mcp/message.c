#include "daemon/broker/mcp/message.h"

#include <string.h>

#include "proto/limits.h"
#include "proto/mcp/revision.h"

#define ESCAPE_BYTES 6
#define EXACT_MAX 9007199254740992.0 /* 2^53 */

/* The UTF-16 unit of the escape at `text`, or -1. */
static long escape_unit(const char *text) {
        char digits[5] = "";
        if (text[0] != '\\' || text[1] != 'u' || strnlen(text, ESCAPE_BYTES) < ESCAPE_BYTES)
                return -1;
        memcpy(digits, text + 2, 4);
        return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, NULL, 16) : -1;
}

static void escapes_mend(char *text) {
        while ((text = strchr(text, '\\')) && text[1]) {
                long unit = escape_unit(text);
                if (unit >> 10 == 0xd800 >> 10 && escape_unit(text + ESCAPE_BYTES) >> 10 == 0xdc00 >> 10)
                        text += ESCAPE_BYTES;
                else if (unit == 0 || unit >> 11 == 0xd800 >> 11)
                        memcpy(text, "\\ufffd", ESCAPE_BYTES);
                text += 2;
        }
}

/* Returns a new reference. jansson has bounded the depth. */
static json_t *integers_restore(json_t *value) {
        double number = json_real_value(value);
        if (json_is_real(value) && number > -EXACT_MAX && number < EXACT_MAX && number == (double)(json_int_t)number)
                return json_integer((json_int_t)number);
        for (size_t i = 0; i < json_array_size(value); i++)
                json_array_set_new(value, i, integers_restore(json_array_get(value, i)));
        for (void *member = json_object_iter(value); member; member = json_object_iter_next(value, member))
                json_object_iter_set_new(value, member, integers_restore(json_object_iter_value(member)));
        return json_incref(value);
}

static json_t *parse_leniently(const char *text, size_t size) {
        scoped_free char *mended = must(strndup(text, size));
        if (strlen(mended) != size)
                return NULL;
        text_make_utf8(mended);
        escapes_mend(mended);

        json_error_t fault;
        json_t *value = json_loads(mended, 0, &fault);
        if (value || json_error_code(&fault) != json_error_numeric_overflow)
                return value;
        json_auto_t *reals = json_loads(mended, JSON_DECODE_INT_AS_REAL, NULL);
        return integers_restore(reals);
}

json_t *messages_parse(const char *text, size_t size) {
        json_auto_t *value = size > 0 ? parse_leniently(text, size) : NULL;
        json_auto_t *messages = json_is_array(value) ? json_incref(value) : json_pack("[O*]", value);
        for (size_t i = 0; i < json_array_size(messages); i++)
                if (!streq(json_get_string(json_array_get(messages, i), "jsonrpc"), "2.0"))
                        return NULL;
        return json_array_size(messages) > 0 ? ptr_move(&messages) : NULL;
}

json_t *message_new(json_int_t id, const char *method, const json_t *params) {
        return must(json_pack("{ss so* ss sO*}", "jsonrpc", "2.0", "id", id ? json_integer(id) : NULL, "method", method,
                              "params", params));
}

bool message_is(const json_t *message, const char *method) {
        return streq(json_get_string(message, "method"), method);
}

bool message_is_request(const json_t *message) {
        const json_t *id = json_object_get(message, "id");
        return json_object_get(message, "method") && (json_is_string(id) || json_is_number(id));
}

bool message_is_answer(const json_t *message) {
        return json_is_object(message) && !json_object_get(message, "method");
}

json_int_t message_owner(const json_t *message) {
        const json_t *params = json_object_get(message, "params");
        if (message_is_answer(message))
                return json_integer_value(json_object_get(message, "id"));
        if (message_is(message, "notifications/progress"))
                return json_integer_value(json_object_get(params, "progressToken"));
        return json_integer_value(json_object_get(json_object_get(params, "_meta"), MCP_META_SUBSCRIPTION));
}

json_t *message_reply(const json_t *request) {
        json_t *id = json_object_get(request, "id");
        if (message_is(request, "ping"))
                return json_pack("{ss sO s{}}", "jsonrpc", "2.0", "id", id, "result");
        return json_pack("{ss sO s{si ss}}", "jsonrpc", "2.0", "id", id, "error", "code", MCP_METHOD_NOT_FOUND,
                         "message", "sbxd carries tools only: no sampling, roots or elicitation");
}

json_int_t refusal_code(const json_t *refusal) {
        return json_integer_value(json_object_get(refusal, "code"));
}

int refusal_explain(const json_t *refusal, const json_t *mask, Error *error) {
        const char *given = json_get_string(refusal, "message");
        scoped_free char *words = xstrdup(given ? given : "no reason given");
        text_mask(words, mask);
        return error_set(error, EIO, NULL, "the server answered with error %" JSON_INTEGER_FORMAT ": %s",
                         refusal_code(refusal), words);
}

void text_mask(char *text, const json_t *mask) {
        if (json_array_size(mask) == 0)
                return;
        /* Searched in a copy, so that one secret inside another does not hide the longer. */
        scoped_free char *original = must(strdup(text));
        for (size_t i = 0; i < json_array_size(mask); i++) {
                const char *secret = json_string_value(json_array_get(mask, i));
                size_t length = secret ? strlen(secret) : 0;
                for (const char *at = original; length >= MASKED_BYTES_MIN && (at = strstr(at, secret)); at += length)
                        memset(text + (at - original), '*', length);
        }
}

static char *masked_copy(const char *text, const json_t *mask) {
        char *copy = xstrdup(text);
        text_mask(copy, mask);
        return copy;
}

/* NULL if it is too deep. */
static json_t *value_mask(json_t *value, const json_t *mask, unsigned depth) {
        if (json_is_string(value)) {
                scoped_free char *text = masked_copy(json_string_value(value), mask);
                return json_string(text);
        }
        if (!json_is_array(value) && !json_is_object(value))
                return json_incref(value);
        if (depth == LIMIT_SERVER_DEPTH)
                return NULL;

        json_auto_t *copy = json_is_array(value) ? json_array() : json_object();
        for (size_t i = 0; i < json_array_size(value); i++)
                if (json_array_append_new(copy, value_mask(json_array_get(value, i), mask, depth + 1)) < 0)
                        return NULL;
        const char *key;
        json_t *member;
        json_object_foreach(value, key, member) {
                scoped_free char *name = masked_copy(key, mask);
                if (json_object_set_new(copy, name, value_mask(member, mask, depth + 1)) < 0)
                        return NULL;
        }
        return ptr_move(&copy);
}

int value_admit(const json_t *value, const json_t *mask, const char *what, json_t **admitted, Error *error) {
        json_auto_t *copy = value_mask((json_t *)value, mask, 0);
        if (!copy)
                return error_set(error, EMSGSIZE, NULL, "%s is nested more than %d deep", what, LIMIT_SERVER_DEPTH);
        if (json_dumpb(copy, NULL, 0, JSON_COMPACT | JSON_ENCODE_ANY) > LIMIT_SERVER_RESULT_BYTES)
                return error_set(error, EMSGSIZE, NULL, "%s is larger than %d KiB", what,
                                 LIMIT_SERVER_RESULT_BYTES >> 10);
        *admitted = ptr_move(&copy);
        return 0;
}
