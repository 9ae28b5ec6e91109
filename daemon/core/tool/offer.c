#include "daemon/core/tool/offer.h"

#include "daemon/core/tool/policy.h"
#include "proto/schema.h"

static bool is_text(json_t *value) {
        return json_is_string(value);
}

static bool is_flag(json_t *value) {
        return json_is_boolean(value);
}

static bool is_schema(json_t *schema) {
        json_t *properties = json_object_get(schema, "properties"), *required = json_object_get(schema, "required");
        bool valid = json_is_object(schema) && (!properties || json_is_object(properties)) &&
                     (!required || json_is_array(required));
        for (size_t i = 0; i < json_array_size(required); i++)
                valid &= is_text(json_array_get(required, i));
        return valid;
}

static void copy_if(json_t *target, const json_t *source, const char *key, bool (*is_valid)(json_t *value)) {
        json_t *value = json_object_get(source, key);
        if (value && is_valid(value))
                json_object_set_new(target, key, json_deep_copy(value));
}

static json_t *annotations_offer(const json_t *given) {
        static const char *const hints[] = { "readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint" };
        json_t *annotations = json_object();
        copy_if(annotations, given, "title", is_text);
        for (size_t i = 0; i < N_ELEMENTS(hints); i++)
                copy_if(annotations, given, hints[i], is_flag);
        return annotations;
}

json_t *tool_offer(const char *server, const json_t *tool) {
        const char *own_name = json_get_string(tool, "name");
        scoped_free char *name = own_name ? tool_name_join(server, own_name) : NULL;
        if (!name || streq(json_get_string(json_object_get(tool, "execution"), "taskSupport"), "required"))
                return NULL;

        json_auto_t *offer = json_pack("{ss}", "name", name);
        copy_if(offer, tool, "title", is_text);
        copy_if(offer, tool, "description", is_text);
        copy_if(offer, tool, "inputSchema", is_schema);
        copy_if(offer, tool, "outputSchema", is_schema);
        if (json_object_get(tool, "annotations"))
                json_object_set_new(offer, "annotations", annotations_offer(json_object_get(tool, "annotations")));

        json_t *input = json_object_get(offer, "inputSchema");
        if (input && !json_object_get(input, "type"))
                json_object_set_new(input, "type", json_string("object"));
        return streq(json_get_string(input, "type"), "object") ? ptr_move(&offer) : NULL;
}

json_t *tool_offer_result(const json_t *result) {
        json_t *content = json_object_get(result, "content");
        return json_pack("{so sO* sb}", "content", json_is_array(content) ? json_incref(content) : json_array(),
                         "structuredContent", json_object_get(result, "structuredContent"), "isError",
                         json_get_bool(result, "isError"));
}
