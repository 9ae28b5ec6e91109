#include "daemon/broker/mcp/marks.h"

#include <ctype.h>
#include <openssl/evp.h>
#include <string.h>

#define MARK "x-mcp-header"
#define TOKEN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789!#$%&'*+-.^_`|~"

bool header_name_is_valid(const char *name) {
        return name && *name && !name[strspn(name, TOKEN_CHARACTERS)];
}

static bool type_is_primitive(const json_t *type) {
        if (!json_is_array(type))
                return strv_contains((const char *[]){ "string", "integer", "boolean", NULL }, json_string_value(type));
        for (size_t i = 0; i < json_array_size(type); i++)
                if (!streq(json_string_value(json_array_get(type, i)), "null") &&
                    !type_is_primitive(json_array_get(type, i)))
                        return false;
        return true;
}

static bool mark_is_valid(const json_t *schema, json_t *seen) {
        scoped_free char *name = xstrdup(json_get_string(schema, MARK));
        if (!header_name_is_valid(name) || !type_is_primitive(json_object_get(schema, "type")))
                return false;
        for (char *c = name; *c; c++)
                *c = (char)tolower(*c);
        return !json_object_get(seen, name) && json_object_set(seen, name, json_true()) == 0;
}

typedef enum Reach {
        REACH_ROOT,
        REACH_PROPERTY, /* from the root through `properties` alone */
        REACH_OTHER,
} Reach;

static bool schema_is_valid(json_t *schema, Reach reach, json_t *seen) {
        static const char *const data_keywords[] = { "const", "default", "enum", "examples", NULL };
        bool valid = !json_object_get(schema, MARK) || (reach == REACH_PROPERTY && mark_is_valid(schema, seen));
        for (size_t i = 0; i < json_array_size(schema); i++)
                valid = valid && schema_is_valid(json_array_get(schema, i), REACH_OTHER, seen);

        const char *keyword, *name;
        json_t *value, *property;
        json_object_foreach(schema, keyword, value)
                if (streq(keyword, "properties"))
                        json_object_foreach(value, name, property)
                                valid = valid &&
                                        schema_is_valid(property, reach == REACH_OTHER ? reach : REACH_PROPERTY, seen);
                else if (!strv_contains(data_keywords, keyword))
                        valid = valid && schema_is_valid(value, REACH_OTHER, seen);
        return valid;
}

bool marks_are_valid(const json_t *schema) {
        json_auto_t *seen = json_object();
        return schema_is_valid((json_t *)schema, REACH_ROOT, seen);
}

static json_t *text_encode(const char *text) {
        size_t size = strlen(text);
        bool plain =
                text[0] != ' ' && !ends_with(text, " ") && !(starts_with(text, "=?base64?") && ends_with(text, "?="));
        for (const char *c = text; plain && *c; c++)
                plain = (uint8_t)*c >= ' ' && (uint8_t)*c < 0x7f;
        if (plain)
                return json_string(text);

        scoped_free char *digits = xcalloc(size / 3 + 2, 4);
        EVP_EncodeBlock((uint8_t *)digits, (const uint8_t *)text, (int)size);
        return json_sprintf("=?base64?%s?=", digits);
}

/* NULL for what has no header. */
static json_t *value_encode(const json_t *value) {
        if (json_is_boolean(value))
                return json_string(json_is_true(value) ? "true" : "false");
        if (json_is_number(value))
                return json_sprintf("%.17g", json_number_value(value));
        return json_is_string(value) ? text_encode(json_string_value(value)) : NULL;
}

static void headers_collect(const json_t *schema, const json_t *value, json_t *headers) {
        const char *key, *mark = json_get_string(schema, MARK);
        if (mark) {
                scoped_free char *name = xasprintf("Mcp-Param-%s", mark);
                json_object_set_new(headers, name, value_encode(value));
        }
        json_t *property, *properties = json_object_get(schema, "properties");
        json_object_foreach(properties, key, property)
                headers_collect(property, json_object_get(value, key), headers);
}

json_t *marks_headers(const char *tool, const json_t *schema, const json_t *arguments) {
        json_t *headers = json_pack("{so}", "Mcp-Name", text_encode(tool));
        headers_collect(schema, arguments, headers);
        return headers;
}
