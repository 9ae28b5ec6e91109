/* Decoding JSON by a table of fields, and the schema that the same table gives. */
#include <setjmp.h>
#include <string.h>

#include "proto/limits.h"
#include "proto/schema.h"

#include <cmocka.h>

typedef struct Mount {
        const char *path;
        bool writable;
} Mount;

typedef struct Sample {
        const char *name, *mode;
        uint64_t cpus, memory, timeout;
        GuestText reason;
        Mount workspace;
        json_t *mounts, *env, *counts;
} Sample;

static const RpcField mount_fields[] = {
        { "path", RPC_PATH, RPC_REQUIRED, offsetof(Mount, path) },
        { "writable", RPC_BOOL, RPC_OPTIONAL, offsetof(Mount, writable) },
        { 0 },
};
static const RpcField mount_item = { .type = RPC_OBJECT, .fields = mount_fields }, count_item = { .type = RPC_UINT };
static const char *const modes[] = { "attach", "follow", NULL };

static const RpcField fields[] = {
        { "name", RPC_NAME, RPC_REQUIRED, offsetof(Sample, name), "Its name." },
        { "mode", RPC_STRING, RPC_OPTIONAL, offsetof(Sample, mode), .choices = modes },
        { "cpus", RPC_UINT, RPC_OPTIONAL, offsetof(Sample, cpus), .min = 1, .max = 8 },
        { "memory", RPC_SIZE, RPC_OPTIONAL, offsetof(Sample, memory), .max = 4 * GIB },
        { "timeout", RPC_DURATION, RPC_OPTIONAL, offsetof(Sample, timeout) },
        { "reason", RPC_GUEST_TEXT, RPC_OPTIONAL, offsetof(Sample, reason), .max = 4 },
        { "workspace", RPC_OBJECT, RPC_OPTIONAL, offsetof(Sample, workspace), .fields = mount_fields },
        { "mounts", RPC_LIST, RPC_OPTIONAL, offsetof(Sample, mounts), .max = 2, .item = &mount_item },
        { "env", RPC_ENV, RPC_OPTIONAL, offsetof(Sample, env) },
        { "counts", RPC_MAP, RPC_OPTIONAL, offsetof(Sample, counts), .max = 1, .item = &count_item },
        { 0 },
};

/* An object with a name and these members, written with ' for ". */
static json_t *sample(const char *members) {
        scoped_free char *text = xasprintf("{'name': 'box', %s}", members);
        for (char *quote = text; (quote = strchr(quote, '\''));)
                *quote = '"';
        return must(json_loads(text, JSON_ALLOW_NUL, NULL));
}

static void every_type_reaches_its_member(void **state) {
        json_auto_t *input = sample("'mode': 'follow', 'cpus': 8, 'memory': '4G', 'timeout': 1.5, 'reason': 'four', "
                                    "'workspace': {'path': '/w', 'writable': true}, 'env': {'A': 'b'}, "
                                    "'mounts': [{'path': '/a'}, {'path': '/b'}], 'counts': {'x': 0}");
        Sample out = { 0 };
        assert_int_equal(rpc_decode(fields, input, &out, NULL), 0);
        assert_string_equal(out.name, "box");
        assert_string_equal(out.mode, "follow");
        assert_int_equal(out.cpus, 8);
        assert_int_equal(out.memory, 4 * GIB);
        assert_int_equal(out.timeout, 1500);
        assert_string_equal(out.reason.untrusted, "four");
        assert_string_equal(out.workspace.path, "/w");
        assert_true(out.workspace.writable);
        assert_int_equal(json_array_size(out.mounts), 2);
        assert_string_equal(json_get_string(out.env, "A"), "b");
}

static void absent_and_null_members_keep_their_defaults(void **state) {
        json_auto_t *input = sample("'cpus': null");
        Sample out = { .cpus = 2, .mode = "attach" };
        assert_int_equal(rpc_decode(fields, input, &out, NULL), 0);
        assert_int_equal(out.cpus, 2);
        assert_string_equal(out.mode, "attach");
}

static void fault_names_its_place_and_changes_nothing(void **state) {
        static const struct {
                const char *members, *field, *words;
        } cases[] = {
                { "'name': null", "name", "is required" },
                { "'name': '../x'", "name", "not a valid name" },
                { "'cpus': 0", "cpus", "at least 1" },
                { "'cpus': 9", "cpus", "at most 8" },
                { "'cpus': -1", "cpus", "negative" },
                { "'cpus': 1.5", "cpus", "not a fraction" },
                { "'cpus': '2'", "cpus", "not text" },
                { "'memory': 4294967297", "memory", "at most 4 GiB" },
                { "'memory': 9223372036854775807", "memory", "too large" },
                { "'memory': 'lots'", "memory", "not a size" },
                { "'timeout': 1e300", "timeout", "too large" },
                { "'mode': 'other'", "mode", "unknown value" },
                { "'reason': 'fives'", "reason", "longer than 4" },
                { "'reason': 'a\\u0000b'", "reason", "NUL" },
                { "'workspace': []", "workspace", "expected an object" },
                { "'workspace': {'path': '/', 'writable': 1}", "workspace.writable", "true or false" },
                { "'mounts': [{'path': '/a'}, {'path': 'b'}]", "mounts[1].path", "not an absolute path" },
                { "'mounts': [null]", "mounts[0]", "not null" },
                { "'mounts': [1, 2, 3]", "mounts", "more than 2" },
                { "'env': {'A=B': ''}", "env.A=B", "variable name" },
                { "'env': {'A': 1}", "env.A", "expected text" },
                { "'counts': {'a': 1, 'b': 2}", "counts", "more than 1" },
                { "'colour': 1", "colour", "unknown field" },
        };
        for (size_t i = 0; i < N_ELEMENTS(cases); i++) {
                json_auto_t *input = sample(cases[i].members);
                Sample out = { 0 };
                Error error;
                assert_int_equal(rpc_decode(fields, input, &out, &error), -EINVAL);
                assert_string_equal(error.field, cases[i].field);
                if (!strstr(error.message, cases[i].words))
                        fail_msg("'%s' lacks '%s'", error.message, cases[i].words);
                assert_null(out.name);
        }
}

static void misspelt_field_gets_a_suggestion(void **state) {
        json_auto_t *input = sample("'memroy': 1");
        Error error;
        assert_int_equal(rpc_decode(fields, input, NULL, &error), -EINVAL);
        assert_string_equal(error.hint, "Did you mean 'memory'?");
}

static void path_is_limited_in_length(void **state) {
        for (int size = LIMIT_PATH_BYTES; size <= LIMIT_PATH_BYTES + 1; size++) {
                scoped_free char *path = xasprintf("%-*s", size, "/");
                json_auto_t *input = json_pack("{ss}", "path", path);
                assert_int_equal(rpc_decode(mount_fields, input, NULL, NULL), size > LIMIT_PATH_BYTES ? -EINVAL : 0);
        }
}

static void schema_says_what_the_decoder_checks(void **state) {
        json_auto_t *schema = rpc_fields_schema(fields);
        const char *required, *description, *choice, *item_type;
        int others, minimum, maximum;
        assert_int_equal(json_unpack(schema, "{s[s!] sb s{s{ss} s{si si} s{s[s]} s{s{ss}}}}", "required", &required,
                                     "additionalProperties", &others, "properties", "name", "description", &description,
                                     "cpus", "minimum", &minimum, "maximum", &maximum, "mode", "enum", &choice,
                                     "mounts", "items", "type", &item_type),
                         0);
        assert_string_equal(required, "name");
        assert_false(others);
        assert_string_equal(description, "Its name.");
        assert_true(minimum == 1 && maximum == 8);
        assert_string_equal(choice, "attach");
        assert_string_equal(item_type, "object");
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(every_type_reaches_its_member),
                cmocka_unit_test(absent_and_null_members_keep_their_defaults),
                cmocka_unit_test(fault_names_its_place_and_changes_nothing),
                cmocka_unit_test(misspelt_field_gets_a_suggestion),
                cmocka_unit_test(path_is_limited_in_length),
                cmocka_unit_test(schema_says_what_the_decoder_checks),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
