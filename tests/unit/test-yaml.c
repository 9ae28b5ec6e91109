#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "proto/limits.h"
#include "proto/yaml.h"

typedef struct Sample {
        const char *label;
        bool ask;
        uint64_t cpus, memory;
        json_t *tools, *env, *extra;
} Sample;

static const RpcField word = { .type = RPC_STRING };
static const RpcField size_fields[] = {
        { "cpus", RPC_UINT, RPC_REQUIRED, offsetof(Sample, cpus) },
        { "memory", RPC_SIZE, RPC_OPTIONAL, offsetof(Sample, memory) },
        { 0 },
};
static const RpcField fields[] = {
        { "label", RPC_STRING, RPC_OPTIONAL, offsetof(Sample, label) },
        { "ask", RPC_BOOL, RPC_OPTIONAL, offsetof(Sample, ask) },
        { "size", RPC_OBJECT, RPC_OPTIONAL, 0, .fields = size_fields },
        { "tools", RPC_LIST, RPC_OPTIONAL, offsetof(Sample, tools), .item = &word },
        { "env", RPC_ENV, RPC_OPTIONAL, offsetof(Sample, env) },
        { "extra", RPC_JSON, RPC_OPTIONAL, offsetof(Sample, extra) },
        { 0 },
};

static void assert_bytes_read_as(const char *text, size_t size, const char *expected) {
        scoped(settings_free) Settings *settings = NULL;
        Sample sample;
        Error error = { 0 };
        settings_parse("f", text, size, fields, &sample, &settings, &error);
        assert_string_equal(error.message, "");
        scoped_free char *json = json_dumps(settings->document, JSON_COMPACT);
        for (char *quote = json; (quote = strchr(quote, '"'));)
                *quote = '\'';
        assert_string_equal(json, expected);
}

static void assert_reads_as(const char *text, const char *expected) {
        assert_bytes_read_as(text, strlen(text), expected);
}

static Error assert_refused(const char *text, const char *words) {
        Settings *settings = NULL;
        Error error;
        assert_int_equal(settings_parse("f", text, strlen(text), fields, NULL, &settings, &error), -EINVAL);
        assert_null(settings);
        if (!strstr(error.message, words))
                fail_msg("\"%s\" lacks \"%s\"", error.message, words);
        return error;
}

static void a_file_without_settings_is_empty(void **state) {
        assert_reads_as("", "{}");
        assert_reads_as("# nothing\n\n", "{}");
        assert_reads_as("---\n", "{}");
        assert_reads_as("tools:\nsize:\n", "{'tools':null,'size':null}");
}

static void the_table_says_what_a_bare_word_means(void **state) {
        assert_reads_as("label: no\nask: no", "{'label':'no','ask':false}");
        assert_reads_as("label: 1.10\nask: 'Yes'", "{'label':'1.10','ask':true}");
        assert_reads_as("label: 'null'\nsize: {cpus: '010'}", "{'label':'null','size':{'cpus':10}}");
        assert_reads_as("env: {A: 007, B: true}", "{'env':{'A':'007','B':'true'}}");
        assert_reads_as("tools: 7z", "{'tools':['7z']}");
        assert_reads_as("extra: [1, '1', true, no]", "{'extra':[1,'1',true,'no']}");
}

static void files_from_other_editors_read_the_same(void **state) {
        static const char utf16[] = "\xff\xfe"
                                    "a\0s\0k\0:\0 \0o\0n\0\r\0\n";
        assert_bytes_read_as(utf16, sizeof(utf16), "{'ask':true}");
        assert_reads_as("\xef\xbb\xbf"
                        "ask: on  \r\ntools:\r\n- a\r\n",
                        "{'ask':true,'tools':['a']}");
        assert_reads_as("---\nask: on\n---\n", "{'ask':true}");
        assert_reads_as("{\"ask\": true}", "{'ask':true}");
        assert_reads_as("label: &name x\ntools: [*name]", "{'label':'x','tools':['x']}");
}

static void an_error_names_its_line(void **state) {
        Error error = assert_refused("ask: on\nsize:\n  cpus: 1\n  memroy: 1G\n", "f:4: size.memroy: unknown field");
        assert_string_equal(error.hint, "Did you mean 'memory'?");
        assert_refused("\nsize:\n  memory: 1G\n", "f:2: size.cpus: is required");
        assert_refused("size:\n  cpus: -1\n", "f:2: size.cpus: must not be negative");
        assert_refused("size:\n  cpus: 1.5\n", "f:2: size.cpus: expected a whole number");
        assert_refused("tools:\n- a\n- [b]\n", "f:3: tools[1]: expected text");
        assert_refused("ask: on\n\nask: off\n", "f:3: ask is set already, on line 1");
        assert_refused("ask: on\n---\nask: off\n", "f:3: a second document");
        assert_refused("size:\n\tcpus: 1\n", "f:2: found character");
        assert_refused("ask: on\nlabel: caf\xe9 x\n", "f:2: invalid");
        assert_refused("ask:on\n", "f:1: expected settings with names");
        error = assert_refused("ask:\xc2\xa0on\nlabel: x\n", "f:2: ");
        assert_non_null(strstr(error.hint, "no-break space"));
        assert_refused("- ask\n", "f:1: expected an object");
        assert_refused("label: \"a\\0b\"\n", "f:1: text must be UTF-8 without a NUL");
        assert_refused("label: !secret x\n", "f:1: tags");
        assert_refused("[a]: b\n", "f:1: the name of a setting");
        assert_refused("label: *absent\n", "f:1: found undefined alias");
}

static char *nested(size_t lists) {
        char *text = xcalloc(2 * lists + 8, 1);
        char *end = stpcpy(text, "extra: ");
        memset(end, '[', lists);
        memset(end + lists, ']', lists);
        return text;
}

static void nesting_is_bounded(void **state) {
        scoped_free char *deepest = nested(LIMIT_SETTINGS_DEPTH - 1);
        scoped_free char *expected = xasprintf("{'extra':%s}", deepest + strlen("extra: "));
        assert_reads_as(deepest, expected);
        scoped_free char *deeper = nested(LIMIT_SETTINGS_DEPTH);
        assert_refused(deeper, "nested more than");
        scoped_free char *vast = nested(100000);
        assert_refused(vast, "nested more than");
}

static void aliases_cannot_blow_up(void **state) {
        assert_refused("extra: &loop [*loop]", "nested more than");
        scoped_free char *text = xstrdup("extra:\n- &a0 x\n");
        for (int i = 1; i < 30; i++) {
                scoped_free char *start = text;
                text = xasprintf("%s- &a%d [*a%d, *a%d]\n", start, i, i - 1, i - 1);
        }
        assert_refused(text, "too many values");
}

int main(void) {
        const struct CMUnitTest tests[] = {
                cmocka_unit_test(a_file_without_settings_is_empty),
                cmocka_unit_test(the_table_says_what_a_bare_word_means),
                cmocka_unit_test(files_from_other_editors_read_the_same),
                cmocka_unit_test(an_error_names_its_line),
                cmocka_unit_test(nesting_is_bounded),
                cmocka_unit_test(aliases_cannot_blow_up),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
}
