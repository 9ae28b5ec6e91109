/* What an MCP server sends. The input is read as one message, as a stream of events, and as a challenge to sign in.
 * A stream must give the same events however it is cut, and no token may be left in what is passed on. */
#include <assert.h>
#include <string.h>

#include "daemon/broker/mcp/events.h"
#include "daemon/broker/mcp/marks.h"
#include "daemon/broker/mcp/message.h"
#include "daemon/broker/mcp/metadata.h"

#define TOKEN "Hush.Hush"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void result_try(const json_t *result) {
        json_auto_t *mask = json_pack("[s]", TOKEN), *admitted = NULL;
        if (!result || value_admit(result, mask, "it", &admitted, &(Error){ 0 }) < 0)
                return;
        scoped_free char *text = must(json_dumps(admitted, JSON_COMPACT | JSON_ENCODE_ANY));
        assert(!strstr(text, TOKEN));

        const json_t *schema = json_object_get(admitted, "inputSchema");
        if (!marks_are_valid(schema))
                return;
        json_auto_t *headers = marks_headers("tool", schema, json_object_get(admitted, "arguments"));
        const char *name;
        json_t *value;
        json_object_foreach(headers, name, value)
                assert(!strpbrk(json_string_value(value), "\r\n"));
}

static void messages_try(const char *text, size_t size) {
        json_auto_t *messages = messages_parse(text, size);
        for (size_t i = 0; i < json_array_size(messages); i++) {
                const json_t *message = json_array_get(messages, i);
                if (message_is_request(message))
                        json_decref(must(message_reply(message)));
                message_owner(message);
                refusal_explain(json_object_get(message, "error"), NULL, &(Error){ 0 });
                result_try(json_object_get(message, "result"));
        }
}

static json_t *events_read(const uint8_t *data, size_t size, size_t step) {
        json_t *found = json_array();
        struct evbuffer *input = must(evbuffer_new());
        Events events;
        events_init(&events);
        for (size_t at = 0; at < size; at += step) {
                evbuffer_add(input, data + at, MIN(step, size - at));
                for (char *event; events_next(&events, input, &event, &(Error){ 0 }) > 0; free(event))
                        json_array_append_new(found, json_string_nocheck(event));
        }
        events_clear(&events);
        evbuffer_free(input);
        return found;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
        messages_try((const char *)data, size);

        json_auto_t *whole = events_read(data, size, size), *cut = events_read(data, size, 1 + size % 7);
        assert(json_equal(whole, cut));
        for (size_t i = 0; i < json_array_size(whole); i++)
                messages_try(json_string_value(json_array_get(whole, i)), json_string_length(json_array_get(whole, i)));

        scoped_free char *header = must(strndup((const char *)data, size));
        free(challenge_parameter(header, "resource_metadata"));
        return 0;
}
