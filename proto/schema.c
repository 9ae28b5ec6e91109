#include "proto/schema.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "proto/limits.h"
#include "proto/units.h"

/* Where in the input a value stands. It lives on the stack, and is spelled out only for an error. */
typedef struct Place {
        const struct Place *parent;
        const char *key; /* NULL for an element of a list */
        size_t index;
} Place;

typedef union Value {
        bool boolean;
        RpcTristate tristate;
        uint64_t number;
        const char *string;
        const json_t *json;
} Value;

static int decode_object(const RpcField *fields, const json_t *object, char *out, const Place *place, Error *error);
static int decode_value(const RpcField *field, const json_t *json, char *out, const Place *place, Error *error);

static void place_spell(const Place *place, char *text, size_t size) {
        if (!place)
                return;
        place_spell(place->parent, text, size);
        size_t used = strlen(text);
        if (place->key)
                snprintf(text + used, size - used, "%s%s", used ? "." : "", place->key);
        else
                snprintf(text + used, size - used, "[%zu]", place->index);
}

static int blame(const Place *place, Error *error) {
        if (!error || !place)
                return -EINVAL;
        place_spell(place, error->field, sizeof(error->field));
        text_make_utf8(error->field);
        error_prefix(error, "%s", error->field);
        return -EINVAL;
}

#define refuse(place, error, hint, ...) (error_format(error, EINVAL, hint, __VA_ARGS__), blame(place, error))

static int refuse_type(const json_t *json, const char *wanted, const Place *place, Error *error) {
        static const char *const names[] = {
                [JSON_OBJECT] = "an object", [JSON_ARRAY] = "a list",    [JSON_STRING] = "text",
                [JSON_INTEGER] = "a number", [JSON_REAL] = "a fraction", [JSON_TRUE] = "true",
                [JSON_FALSE] = "false",      [JSON_NULL] = "null",
        };
        return refuse(place, error, NULL, "expected %s, not %s", wanted, json ? names[json_typeof(json)] : "nothing");
}

static ShortText number_format(RpcType type, uint64_t number) {
        if (type == RPC_SIZE)
                return size_format(number);
        if (type == RPC_DURATION)
                return duration_format(number);
        ShortText out;
        snprintf(out.text, sizeof(out.text), "%" PRIu64, number);
        return out;
}

static int decode_number(const RpcField *field, const json_t *json, uint64_t *number, const Place *place,
                         Error *error) {
        if (json_is_string(json) && field->type != RPC_UINT) {
                const char *text = json_string_value(json);
                if ((field->type == RPC_SIZE ? size_parse : duration_parse)(text, number, error) < 0)
                        return blame(place, error);
        } else if (json_is_integer(json) || (json_is_real(json) && field->type == RPC_DURATION)) {
                double value = json_number_value(json) * (field->type == RPC_DURATION ? 1000 : 1);
                if (value < 0 || value >= 0x1p53)
                        return refuse(place, error, NULL, value < 0 ? "must not be negative" : "is too large");
                *number = (uint64_t)value;
        } else {
                return refuse_type(json,
                                   field->type == RPC_SIZE       ? "a size"
                                   : field->type == RPC_DURATION ? "a duration"
                                                                 : "a whole number",
                                   place, error);
        }

        bool low = *number < field->min;
        if (low || (field->max && *number > field->max))
                return refuse(place, error, NULL, "must be at %s %s, not %s", low ? "least" : "most",
                              number_format(field->type, low ? field->min : field->max).text,
                              number_format(field->type, *number).text);
        return 0;
}

static int refuse_word(const char *what, const char *const *known, const char *word, const Place *place, Error *error) {
        char hint[sizeof(error->hint)] = "";
        const char *suggestion = text_suggest(word, known);
        if (suggestion)
                snprintf(hint, sizeof(hint), "Did you mean '%s'?", suggestion);
        else
                for (size_t i = 0; known[i]; i++)
                        snprintf(hint + strlen(hint), sizeof(hint) - strlen(hint), "%s%s%s",
                                 i ? ", " : "Use one of: ", known[i], known[i + 1] ? "" : ".");
        return refuse(place, error, hint, "%s", what);
}

static int check_string(const RpcField *field, const json_t *json, const Place *place, Error *error) {
        if (!json_is_string(json))
                return refuse_type(json, "text", place, error);

        const char *text = json_string_value(json);
        size_t length = json_string_length(json);
        uint64_t max = field->type == RPC_PATH ? LIMIT_PATH_BYTES : field->max;
        if (length != strlen(text))
                return refuse(place, error, NULL, "must not contain a NUL");
        if (max && length > max)
                return refuse(place, error, NULL, "is longer than %" PRIu64 " bytes", max);
        if (length < field->min)
                return refuse(place, error, NULL, length ? "is too short" : "must not be empty");
        if (field->type == RPC_PATH && text[0] != '/')
                return refuse(place, error, NULL, "'%s' is not an absolute path", text);
        if (field->type == RPC_NAME && !name_is_valid(text))
                return refuse(place, error, "Use letters, digits, '.', '_' and '-', and start with a letter or digit.",
                              "'%.100s' is not a valid name of at most %d bytes", text, LIMIT_NAME_BYTES);
        if (field->choices && !strv_contains(field->choices, text)) {
                scoped_free char *what = xasprintf("unknown value '%.100s'", text);
                return refuse_word(what, field->choices, text, place, error);
        }
        return 0;
}

static int check_list(const RpcField *field, const json_t *json, const Place *place, Error *error) {
        if (!json_is_array(json))
                return refuse_type(json, "a list", place, error);
        if (json_array_size(json) < field->min)
                return refuse(place, error, NULL, "needs at least %" PRIu64 " entries", field->min);
        if (field->max && json_array_size(json) > field->max)
                return refuse(place, error, NULL, "has more than %" PRIu64 " entries", field->max);

        for (size_t i = 0; i < json_array_size(json); i++)
                if (decode_value(field->item, json_array_get(json, i), NULL, &(Place){ place, NULL, i }, error) < 0)
                        return -EINVAL;
        return 0;
}

static const RpcField env_value = { .type = RPC_STRING };

static int check_map(const RpcField *field, const json_t *json, const Place *place, Error *error) {
        bool env = field->type == RPC_ENV;
        uint64_t max = env ? LIMIT_ENV_VARIABLES : field->max;
        if (!json_is_object(json))
                return refuse_type(json, "an object", place, error);
        if (max && json_object_size(json) > max)
                return refuse(place, error, NULL, "has more than %" PRIu64 " entries", max);

        const char *key;
        json_t *value;
        json_object_foreach((json_t *)json, key, value) {
                Place here = { place, key, 0 };
                if (env && !env_name_is_valid(key))
                        return refuse(&here, error, "Use letters, digits and '_'.", "is not a valid variable name");
                if (decode_value(env ? &env_value : field->item, value, NULL, &here, error) < 0)
                        return -EINVAL;
        }
        return 0;
}

static int decode_value(const RpcField *field, const json_t *json, char *out, const Place *place, Error *error) {
        Value value = { .json = json };
        size_t size = sizeof(void *);
        int r = 0;

        switch (field->type) {
        case RPC_BOOL:
                r = json_is_boolean(json) ? 0 : refuse_type(json, "true or false", place, error);
                value.boolean = json_is_true(json);
                size = sizeof(bool);
                break;
        case RPC_TRISTATE:
                r = json_is_boolean(json) ? 0 : refuse_type(json, "true or false", place, error);
                value.tristate = json_is_true(json) ? RPC_TRUE : RPC_FALSE;
                size = sizeof(RpcTristate);
                break;
        case RPC_UINT:
        case RPC_SIZE:
        case RPC_DURATION:
                r = decode_number(field, json, &value.number, place, error);
                size = sizeof(uint64_t);
                break;
        case RPC_STRING:
        case RPC_NAME:
        case RPC_PATH:
        case RPC_GUEST_TEXT:
                r = check_string(field, json, place, error);
                value.string = json_string_value(json);
                break;
        case RPC_OBJECT:
                return decode_object(field->fields, json, out, place, error);
        case RPC_LIST:
                r = check_list(field, json, place, error);
                break;
        case RPC_MAP:
        case RPC_ENV:
                r = check_map(field, json, place, error);
                break;
        case RPC_JSON:
                break;
        }

        if (r == 0 && out)
                memcpy(out, &value, size);
        return r;
}

static int check_keys(const RpcField *fields, const json_t *object, const Place *place, Error *error) {
        size_t count = 0;
        while (fields && fields[count].name)
                count++;
        scoped_free const char **names = xcalloc(count + 1, sizeof(*names));
        for (size_t i = 0; i < count; i++)
                names[i] = fields[i].name;

        const char *key;
        json_t *value;
        json_object_foreach((json_t *)object, key, value)
                if (!strv_contains(names, key))
                        return refuse_word("unknown field", names, key, &(Place){ place, key, 0 }, error);
        return 0;
}

static int decode_object(const RpcField *fields, const json_t *object, char *out, const Place *place, Error *error) {
        if (!json_is_object(object))
                return refuse_type(object, "an object", place, error);
        if (check_keys(fields, object, place, error) < 0)
                return -EINVAL;

        for (const RpcField *field = fields; field && field->name; field++) {
                const json_t *value = json_object_get(object, field->name);
                Place here = { place, field->name, 0 };
                if (!value || json_is_null(value)) {
                        if (field->presence == RPC_REQUIRED)
                                return refuse(&here, error, NULL, "is required");
                } else if (decode_value(field, value, out ? out + field->offset : NULL, &here, error) < 0) {
                        return -EINVAL;
                }
        }
        return 0;
}

int rpc_decode(const RpcField *fields, const json_t *object, void *out, Error *error) {
        int r = decode_object(fields, object, NULL, NULL, error);
        return r < 0 || !out ? r : decode_object(fields, object, out, NULL, error);
}

static json_t *bounded(json_t *schema, const RpcField *field, const char *min_key, const char *max_key) {
        if (field->min)
                json_object_set_new(schema, min_key, json_integer((json_int_t)field->min));
        if (field->max)
                json_object_set_new(schema, max_key, json_integer((json_int_t)field->max));
        return schema;
}

static json_t *string_schema(const RpcField *field) {
        json_t *schema = bounded(json_pack("{ss}", "type", "string"), field, "minLength", "maxLength");
        if (field->choices) {
                json_t *choices = json_array();
                for (const char *const *choice = field->choices; *choice; choice++)
                        json_array_append_new(choices, json_string(*choice));
                json_object_set_new(schema, "enum", choices);
        }
        return schema;
}

json_t *rpc_field_schema(const RpcField *field) {
        switch (field->type) {
        case RPC_BOOL:
        case RPC_TRISTATE:
                return json_pack("{ss}", "type", "boolean");
        case RPC_UINT:
                return bounded(json_pack("{ss si}", "type", "integer", "minimum", 0), field, "minimum", "maximum");
        case RPC_SIZE:
                return bounded(json_pack("{s[ss] ss}", "type", "integer", "string", "format", "size"), field, "minimum",
                               "maximum");
        case RPC_DURATION:
                return json_pack("{s[ss] ss}", "type", "number", "string", "format", "duration");
        case RPC_STRING:
        case RPC_GUEST_TEXT:
                return string_schema(field);
        case RPC_NAME:
                return json_pack("{ss ss ss si}", "type", "string", "format", "name", "pattern",
                                 "^[A-Za-z0-9][A-Za-z0-9._-]*$", "maxLength", LIMIT_NAME_BYTES);
        case RPC_PATH:
                return json_pack("{ss ss ss si}", "type", "string", "format", "path", "pattern", "^/", "maxLength",
                                 LIMIT_PATH_BYTES);
        case RPC_OBJECT:
                return rpc_fields_schema(field->fields);
        case RPC_LIST:
                return bounded(json_pack("{ss so}", "type", "array", "items", rpc_field_schema(field->item)), field,
                               "minItems", "maxItems");
        case RPC_MAP:
        case RPC_ENV:
                return json_pack("{ss so}", "type", "object", "additionalProperties",
                                 rpc_field_schema(field->type == RPC_ENV ? &env_value : field->item));
        case RPC_JSON:
                break;
        }
        return json_object();
}

json_t *rpc_fields_schema(const RpcField *fields) {
        json_t *properties = json_object(), *required = json_array();
        for (const RpcField *field = fields; field && field->name; field++) {
                json_t *schema = rpc_field_schema(field);
                if (field->description)
                        json_object_set_new(schema, "description", json_string(field->description));
                json_object_set_new(properties, field->name, schema);
                if (field->presence == RPC_REQUIRED)
                        json_array_append_new(required, json_string(field->name));
        }
        return json_pack("{ss so so sb}", "type", "object", "properties", properties, "required", required,
                         "additionalProperties", false);
}

const char *json_get_string(const json_t *object, const char *key) {
        return json_string_value(json_object_get(object, key));
}

uint64_t json_get_uint(const json_t *object, const char *key) {
        json_int_t value = json_integer_value(json_object_get(object, key));
        return value > 0 ? (uint64_t)value : 0;
}

bool json_get_bool(const json_t *object, const char *key) {
        return json_is_true(json_object_get(object, key));
}
