#include "daemon/broker/mcp/events.h"

#include <string.h>

#include "proto/limits.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

void events_init(Events *events) {
        *events = (Events){ .line = must(evbuffer_new()), .data = must(evbuffer_new()) };
}

void events_clear(Events *events) {
        evbuffer_free(events->line);
        evbuffer_free(events->data);
        free(events->last_id);
        free(events->id);
}

void events_restart(Events *events) {
        evbuffer_drain(events->line, SIZE_MAX);
        evbuffer_drain(events->data, SIZE_MAX);
        free(ptr_move(&events->id));
        events->begun = events->after_return = events->other_type = false;
}

static char *text_take(struct evbuffer *buffer) {
        size_t size = evbuffer_get_length(buffer);
        char *text = xcalloc(size + 1, 1);
        evbuffer_remove(buffer, text, size);
        return text;
}

/* A line ends with CR, LF or both. The LF of both may come with a later read. */
static char *line_take(Events *events, struct evbuffer *input) {
        char first;
        if (evbuffer_copyout(input, &first, 1) < 1)
                return NULL;
        if (events->after_return && first == '\n')
                evbuffer_drain(input, 1);
        events->after_return = false;

        ev_ssize_t end = evbuffer_search_eol(input, NULL, NULL, EVBUFFER_EOL_ANY).pos;
        evbuffer_remove_buffer(input, events->line, end < 0 ? evbuffer_get_length(input) : (size_t)end);
        if (end < 0)
                return NULL;
        evbuffer_remove(input, &first, 1);
        events->after_return = first == '\r';
        return text_take(events->line);
}

static void field_take(Events *events, char *line) {
        char *value = line + strcspn(line, ":");
        if (*value)
                *value++ = '\0';
        value += *value == ' ';

        if (streq(line, "data")) {
                evbuffer_add_printf(events->data, "%s%s", evbuffer_get_length(events->data) ? "\n" : "", value);
        } else if (streq(line, "event")) {
                events->other_type = *value && !streq(value, "message");
        } else if (streq(line, "id")) {
                free(events->id);
                events->id = xstrdup(value);
        } else if (streq(line, "retry") && *value && !value[strspn(value, "0123456789")]) {
                events->retry_ms = MIN(strtoull(value, NULL, 10), INT32_MAX);
        }
}

static char *event_end(Events *events) {
        if (events->id) {
                free(events->last_id);
                events->last_id = *events->id ? xstrdup(events->id) : NULL;
                free(ptr_move(&events->id));
        }
        scoped_free char *data = text_take(events->data);
        bool wanted = *data && !events->other_type;
        events->other_type = false;
        return wanted ? ptr_move(&data) : NULL;
}

int events_next(Events *events, struct evbuffer *input, char **data, Error *error) {
        for (;;) {
                scoped_free char *whole = line_take(events, input);
                if (evbuffer_get_length(events->line) + evbuffer_get_length(events->data) > LIMIT_SERVER_MESSAGE_BYTES)
                        return error_set(error, EMSGSIZE, NULL, "the server sent a message of more than %d MiB",
                                         LIMIT_SERVER_MESSAGE_BYTES >> 20);
                if (!whole)
                        return 0;

                char *line =
                        whole + (!events->begun && starts_with(whole, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0);
                events->begun = true;
                if (*line)
                        field_take(events, line);
                else if ((*data = event_end(events)))
                        return 1;
        }
}
