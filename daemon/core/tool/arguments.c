#include "daemon/core/tool/arguments.h"

#include <string.h>

#include "proto/limits.h"

static unsigned depth_of(json_t *value) {
        unsigned deepest = 0;
        const char *key;
        size_t index;
        json_t *member;
        json_object_foreach(value, key, member) {
                unsigned depth = depth_of(member);
                deepest = MAX(deepest, depth);
        }
        json_array_foreach(value, index, member) {
                unsigned depth = depth_of(member);
                deepest = MAX(deepest, depth);
        }
        return deepest + (json_is_object(value) || json_is_array(value));
}

int tool_arguments_parse(GuestText text, json_t **out, Error *error) {
        json_auto_t *arguments = NULL;
        int r = rpc_parse(text.untrusted, strlen(text.untrusted), &arguments, error);
        if (r < 0)
                return r;
        if (!json_is_object(arguments))
                return error_set(error, EINVAL, NULL, "the arguments must be an object");
        if (depth_of(arguments) > LIMIT_TOOL_ARGUMENT_DEPTH)
                return error_set(error, EMSGSIZE, NULL, "the arguments are nested more than %d deep",
                                 LIMIT_TOOL_ARGUMENT_DEPTH);
        /* Numbers can grow when they are written again. */
        if (json_dumpb(arguments, NULL, 0, JSON_COMPACT) > LIMIT_TOOL_ARGUMENT_BYTES)
                return error_set(error, EMSGSIZE, NULL, "the arguments are longer than %d bytes",
                                 LIMIT_TOOL_ARGUMENT_BYTES);
        *out = ptr_move(&arguments);
        return 0;
}

char *tool_arguments_show(const json_t *arguments) {
        /* With all its digits, 0.1 would read 0.10000000000000001. */
        scoped_free char *shorter = must(json_dumps(arguments, JSON_COMPACT | JSON_REAL_PRECISION(15)));
        json_auto_t *again = json_loads(shorter, 0, NULL);
        return json_equal(again, arguments) ? ptr_move(&shorter) : must(json_dumps(arguments, JSON_COMPACT));
}
