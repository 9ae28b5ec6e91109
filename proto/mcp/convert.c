/* A tool behind the gateway may speak a newer revision than the client, which would refuse a result or a whole list for
 * one member that it does not know. Revisions are dates, so they compare as text. */
#include <string.h>

#include "proto/mcp/private.h"
#include "proto/schema.h"

static const struct {
        const char *type, *since;
} newer_blocks[] = {
        { "audio", "2025-03-26" },
        { "resource_link", "2025-06-18" },
};

static json_t *text_block(const json_t *value) {
        scoped_free char *text = must(json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY));
        return json_pack("{ss ss}", "type", "text", "text", text);
}

static void content_convert(const char *revision, json_t *content) {
        for (size_t i = 0; i < json_array_size(content); i++)
                for (size_t j = 0; j < N_ELEMENTS(newer_blocks); j++) {
                        json_t *block = json_array_get(content, i);
                        if (!streq(json_get_string(block, "type"), newer_blocks[j].type) ||
                            strcmp(revision, newer_blocks[j].since) >= 0)
                                continue;
                        json_object_del(block, "data");
                        json_array_set_new(content, i, text_block(block));
                }
}

/* Only without a handshake may a schema be `true` or `false`. */
static void schema_convert(json_t *schema) {
        json_t *properties = json_object_get(schema, "properties"), *property;
        const char *name;
        json_object_foreach(properties, name, property)
                if (!json_is_object(property))
                        json_object_set_new(properties, name,
                                            json_is_false(property) ? json_pack("{s{}}", "not") : json_object());
}

static void tool_convert(json_t *tool) {
        if (!streq(json_get_string(json_object_get(tool, "outputSchema"), "type"), "object"))
                json_object_del(tool, "outputSchema");
        schema_convert(json_object_get(tool, "inputSchema"));
        schema_convert(json_object_get(tool, "outputSchema"));
}

void mcp_result_convert(const char *revision, json_t *result) {
        json_t *tools = json_object_get(result, "tools"), *content = json_object_get(result, "content");
        for (size_t i = 0; i < json_array_size(tools); i++)
                tool_convert(json_array_get(tools, i));
        content_convert(revision, content);

        json_t *structured = json_object_get(result, "structuredContent");
        if (!structured || (json_is_object(structured) && strcmp(revision, "2025-06-18") >= 0))
                return;
        if (json_array_size(content) == 0)
                json_array_append_new(content, text_block(structured));
        json_object_del(result, "structuredContent");
}
