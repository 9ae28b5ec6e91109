/* Decodes a JSON object into a struct, from a table of fields. The same table gives the JSON Schema, so what is
 * checked and what is documented cannot differ. Settings files pass through here too. */
#pragma once

#include <jansson.h>

#include "proto/error.h"
#include "proto/text.h"

/* Beside each type stands the C type of its member. Strings and JSON values are borrowed from the input. */
typedef enum RpcType {
        RPC_BOOL = 1,   /* bool */
        RPC_UINT,       /* uint64_t, from `min` to `max` */
        RPC_SIZE,       /* uint64_t bytes, from `min` to `max`: a number, or text such as "4G" */
        RPC_DURATION,   /* uint64_t milliseconds, from `min` to `max`: seconds, or text such as "30m" */
        RPC_STRING,     /* const char *, of `min` to `max` bytes; one of `choices`, if there are any */
        RPC_NAME,       /* const char *, see name_is_valid() */
        RPC_PATH,       /* const char *, absolute */
        RPC_GUEST_TEXT, /* GuestText, of at most `max` bytes */
        RPC_OBJECT,     /* a nested struct, described by `fields` */
        RPC_LIST,       /* json_t *, an array of `min` to `max` values that each pass `item` */
        RPC_MAP,        /* json_t *, an object of at most `max` values that each pass `item` */
        RPC_ENV,        /* json_t *, an object of variable names and strings */
        RPC_TRISTATE,   /* RpcTristate: true or false, told apart from absent */
        RPC_JSON,       /* json_t *, anything */
} RpcType;

typedef enum RpcTristate {
        RPC_UNSET,
        RPC_FALSE,
        RPC_TRUE,
} RpcTristate;

typedef enum RpcPresence {
        RPC_OPTIONAL, /* when it is absent or null, the member keeps its value */
        RPC_REQUIRED,
} RpcPresence;

typedef struct RpcField RpcField;
struct RpcField {
        const char *name; /* NULL ends a table */
        RpcType type;
        RpcPresence presence;
        size_t offset;
        const char *description;
        uint64_t min, max; /* a `max` of 0 leaves only the bound on the whole message */
        const char *const *choices;
        const RpcField *fields;
        const RpcField *item;
        const char *shorthand; /* in a settings file, a single value stands for an object with only this member */
};

/* An unknown key is an error. `fields` may be NULL for none, and `out` may be NULL to check only. After a failure
 * `out` is unchanged, and error->field says where the fault is. */
int rpc_decode(const RpcField *fields, const json_t *object, void *out, Error *error);

json_t *rpc_field_schema(const RpcField *field);
json_t *rpc_fields_schema(const RpcField *fields);

/* Reading JSON that needs no table. A missing or mistyped member gives NULL, 0 or false. */
const char *json_get_string(const json_t *object, const char *key);
uint64_t json_get_uint(const json_t *object, const char *key);
bool json_get_bool(const json_t *object, const char *key);
