#include "proto/yaml.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <yaml.h>

#include "proto/io.h"
#include "proto/limits.h"

/* An alias is a second edge to a node, so a small file may stand for a vast or endless tree. The walk is bounded. */
typedef struct Reader {
        Settings *settings;
        yaml_document_t *yaml;
        unsigned depth;
        size_t values, bytes;
        Error *error;
} Reader;

#define REPEATED_BYTES_MAX ((size_t)LIMIT_SETTINGS_REPEATED_BYTES)

static const RpcField any_text = { .type = RPC_STRING };
static const RpcField anything = { .type = RPC_JSON };

static json_t *convert(Reader *reader, const yaml_node_t *node, const RpcField *field, const char *place);

void settings_free(Settings *settings) {
        if (!settings)
                return;
        free(settings->path);
        json_decref(settings->document);
        json_decref(settings->lines);
        free(settings);
}

static void at_line(const char *path, size_t line, Error *error) {
        error_prefix(error, "%s:%zu", path, line);
}

#define refuse_at(path, mark, error, hint, ...) \
        (error_format(error, EINVAL, hint, __VA_ARGS__), at_line(path, (mark).line + 1, error), -EINVAL)
#define refuse(reader, node, hint, ...) \
        ((void)refuse_at((reader)->settings->path, (node)->start_mark, (reader)->error, hint, __VA_ARGS__), NULL)

size_t settings_line(const Settings *settings, const char *field) {
        scoped_free char *place = xstrdup(field);
        for (size_t length = strlen(place); length > 0; place[--length] = '\0')
                if (strchr(".[", field[length]) && json_get_uint(settings->lines, place))
                        return json_get_uint(settings->lines, place);
        return 1;
}

int settings_blame(const Settings *settings, const char *field, Error *error) {
        return error_prefix(error, "%s:%zu: %s", settings->path, settings_line(settings, field), field);
}

static bool is_one_of(const char *text, const char *const *words) {
        for (; *words; words++)
                if (strcasecmp(text, *words) == 0)
                        return true;
        return false;
}

#define WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })

static json_t *integer_or_text(const char *text) {
        const char *digits = text + (text[0] == '-' || text[0] == '+');
        size_t length = strlen(digits);
        bool number = length > 0 && length <= 18 && strspn(digits, "0123456789") == length;
        return number ? json_integer(strtoll(text, NULL, 10)) : json_string(text);
}

static json_t *scalar_to_json(const char *text, bool bare, RpcType wanted) {
        if (bare && strv_contains(WORDS("", "~", "null", "Null", "NULL"), text))
                return json_null();
        if (wanted == RPC_BOOL && is_one_of(text, WORDS("true", "yes", "on", "false", "no", "off")))
                return json_boolean(is_one_of(text, WORDS("true", "yes", "on")));
        if (wanted == RPC_JSON && bare && is_one_of(text, WORDS("true", "false")))
                return json_boolean(strcasecmp(text, "true") == 0);
        return wanted == RPC_UINT || (wanted == RPC_JSON && bare) ? integer_or_text(text) : json_string(text);
}

static const char *scalar_text(Reader *reader, const yaml_node_t *node) {
        const char *text = (const char *)node->data.scalar.value;
        reader->bytes += node->data.scalar.length;
        if (strlen(text) != node->data.scalar.length || !text_is_utf8(text))
                return refuse(reader, node, NULL, "text must be UTF-8 without a NUL");
        return text;
}

static json_t *convert_scalar(Reader *reader, const yaml_node_t *node, const RpcField *field) {
        const char *text = scalar_text(reader, node);
        if (!text)
                return NULL;
        bool bare = node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE, list = field->type == RPC_LIST;
        const RpcField *single = list ? field->item : field;
        json_t *value = must(scalar_to_json(text, bare, single->type));
        if (single->shorthand && !json_is_null(value))
                value = json_pack("{so}", single->shorthand, value);
        else if (field->type == RPC_OBJECT && !json_is_null(value)) {
                json_decref(value);
                return refuse(reader, node, "Write each as `name: value`, with a space after the colon.",
                              "expected settings with names here, not a single value");
        }
        return list && !json_is_null(value) ? json_pack("[o]", value) : value;
}

static void remember_line(Reader *reader, const char *place, const yaml_node_t *node) {
        reader->bytes += strlen(place);
        json_object_set_new(reader->settings->lines, place, json_integer((json_int_t)node->start_mark.line + 1));
}

static json_t *convert_sequence(Reader *reader, const yaml_node_t *node, const RpcField *field, const char *place) {
        json_auto_t *array = must(json_array());
        for (const yaml_node_item_t *id = node->data.sequence.items.start; id < node->data.sequence.items.top; id++) {
                const yaml_node_t *item = yaml_document_get_node(reader->yaml, *id);
                scoped_free char *here = xasprintf("%s[%zu]", place, json_array_size(array));
                remember_line(reader, here, item);
                json_t *value = convert(reader, item, field->type == RPC_LIST ? field->item : &anything, here);
                if (!value)
                        return NULL;
                json_array_append_new(array, value);
        }
        return json_incref(array);
}

static const RpcField *member_field(const RpcField *field, const char *key) {
        if (field->type == RPC_MAP)
                return field->item;
        if (field->type == RPC_ENV)
                return &any_text;
        for (const RpcField *member = field->fields; member && member->name; member++)
                if (streq(member->name, key))
                        return member;
        return &anything;
}

static json_t *convert_mapping(Reader *reader, const yaml_node_t *node, const RpcField *field, const char *place) {
        json_auto_t *object = must(json_object());
        for (const yaml_node_pair_t *pair = node->data.mapping.pairs.start; pair < node->data.mapping.pairs.top;
             pair++) {
                const yaml_node_t *key = yaml_document_get_node(reader->yaml, pair->key);
                if (key->type != YAML_SCALAR_NODE)
                        return refuse(reader, key, NULL, "the name of a setting must be text");
                const char *name = scalar_text(reader, key);
                if (!name)
                        return NULL;

                scoped_free char *here = xasprintf("%s%s%s", place, place[0] ? "." : "", name);
                if (json_object_get(object, name))
                        return refuse(reader, key, "Keep one of the two.", "%s is set already, on line %zu", here,
                                      settings_line(reader->settings, here));
                remember_line(reader, here, key);
                json_t *value = convert(reader, yaml_document_get_node(reader->yaml, pair->value),
                                        member_field(field, name), here);
                if (!value)
                        return NULL;
                json_object_set_new(object, name, value);
        }
        return json_incref(object);
}

static json_t *convert(Reader *reader, const yaml_node_t *node, const RpcField *field, const char *place) {
        if (++reader->values > LIMIT_SETTINGS_VALUES || reader->bytes > REPEATED_BYTES_MAX)
                return refuse(reader, node, NULL, "too many values, counting those that aliases repeat");
        if (!starts_with((const char *)node->tag, "tag:yaml.org,2002:"))
                return refuse(reader, node, "Put a value that starts with '!' in quotes.", "tags are not supported");
        if (node->type == YAML_SCALAR_NODE)
                return convert_scalar(reader, node, field);
        if (reader->depth == LIMIT_SETTINGS_DEPTH)
                return refuse(reader, node, NULL, "nested more than %d deep", LIMIT_SETTINGS_DEPTH);

        reader->depth++;
        json_t *json =
                (node->type == YAML_SEQUENCE_NODE ? convert_sequence : convert_mapping)(reader, node, field, place);
        reader->depth--;
        return json;
}

/* The first two come with text that was pasted from a web page or a chat. */
static const char *syntax_hint(const char *text, size_t size) {
        if (memmem(text, size, "\xc2\xa0", 2))
                return "The file has a no-break space, which looks like a space. Type it again as a plain one.";
        if (memmem(text, size, "```", 3))
                return "Remove the lines with ```.";
        if (!memchr(text, '\t', size) && (memchr(text, '@', size) || memchr(text, '*', size)))
                return "Put a value that has punctuation in quotes, such as \"@npm\" or \"*.example.com\".";
        return "Indent with spaces, not tabs, and put a value that has punctuation in quotes.";
}

static int refuse_syntax(const char *path, const yaml_parser_t *parser, const char *text, size_t size, Error *error) {
        const char *problem = parser->problem ? parser->problem : "not YAML";
        if (parser->error == YAML_READER_ERROR) {
                yaml_mark_t mark = { 0 };
                for (size_t i = 0; i < parser->problem_offset; i++)
                        mark.line += text[i] == '\n';
                return refuse_at(path, mark, error, "Save the file as UTF-8 text.", "%s", problem);
        }

        const char *hint = syntax_hint(text, size);
        if (parser->context && parser->context_mark.line != parser->problem_mark.line)
                return refuse_at(path, parser->problem_mark, error, hint, "%s, %s from line %zu", problem,
                                 parser->context, parser->context_mark.line + 1);
        return refuse_at(path, parser->problem_mark, error, hint, "%s", problem);
}

static void parser_open(yaml_parser_t *parser, const char *text, size_t size) {
        must(yaml_parser_initialize(parser) ? parser : NULL);
        yaml_parser_set_input_string(parser, (const unsigned char *)text, size);
}

/* libyaml's loader has no bounds of its own, and takes quadratic time over deep nesting and many anchors. */
static int check_outline(const char *path, const char *text, size_t size, Error *error) {
        __attribute__((cleanup(yaml_parser_delete))) yaml_parser_t parser;
        parser_open(&parser, text, size);
        for (int depth = 0, documents = 0, events = 0;; events++) {
                yaml_event_t event;
                if (!yaml_parser_parse(&parser, &event))
                        return refuse_syntax(path, &parser, text, size, error);
                yaml_event_type_t type = event.type;
                yaml_mark_t mark = event.start_mark;
                bool empty = type == YAML_SCALAR_EVENT && event.data.scalar.length == 0;
                bool opens = type == YAML_SEQUENCE_START_EVENT || type == YAML_MAPPING_START_EVENT;
                yaml_event_delete(&event);

                if (type == YAML_STREAM_END_EVENT)
                        return 0;
                documents += type == YAML_DOCUMENT_START_EVENT;
                depth += opens - (type == YAML_SEQUENCE_END_EVENT || type == YAML_MAPPING_END_EVENT);
                if (documents > 1 && (opens || (type == YAML_SCALAR_EVENT && !empty)))
                        return refuse_at(path, mark, error, "Remove the `---` above it.", "a second document starts");
                if (depth > LIMIT_SETTINGS_DEPTH)
                        return refuse_at(path, mark, error, NULL, "nested more than %d deep", LIMIT_SETTINGS_DEPTH);
                if (events > 3 * LIMIT_SETTINGS_VALUES)
                        return refuse_at(path, mark, error, NULL, "too many values");
        }
}

static int load(Settings *settings, const char *text, size_t size, const RpcField *fields, Error *error) {
        __attribute__((cleanup(yaml_parser_delete))) yaml_parser_t parser;
        yaml_document_t yaml;
        parser_open(&parser, text, size);
        if (!yaml_parser_load(&parser, &yaml))
                return refuse_syntax(settings->path, &parser, text, size, error);

        Reader reader = { .settings = settings, .yaml = &yaml, .error = error };
        const yaml_node_t *root = yaml_document_get_root_node(&yaml);
        json_t *json =
                root ? convert(&reader, root, &(RpcField){ .type = RPC_OBJECT, .fields = fields }, "") : json_null();
        yaml_document_delete(&yaml);
        settings->document = json_is_null(json) ? must(json_object()) : json;
        return json ? 0 : -EINVAL;
}

int settings_parse(const char *path, const char *text, size_t size, const RpcField *fields, void *out,
                   Settings **result, Error *error) {
        scoped(settings_free) Settings *settings = xnew(Settings);
        settings->path = xstrdup(path);
        settings->lines = must(json_object());
        int r = check_outline(path, text, size, error);
        if (r < 0 || (r = load(settings, text, size, fields, error)) < 0)
                return r;

        Error why;
        if (rpc_decode(fields, settings->document, out, &why) < 0) {
                at_line(path, settings_line(settings, why.field), &why);
                if (ends_with(why.message, ", not null"))
                        snprintf(why.hint, sizeof(why.hint),
                                 "Give it a value, or remove it. Empty text is written \"\".");
                return error_copy(error, &why);
        }
        *result = ptr_move(&settings);
        return 0;
}

int settings_read(const char *path, const RpcField *fields, void *out, Settings **settings, Error *error) {
        scoped_free char *text = NULL;
        size_t size;
        int r = file_read(path, LIMIT_SETTINGS_BYTES, &text, &size, error);
        return r < 0 ? r : settings_parse(path, text, size, fields, out, settings, error);
}
