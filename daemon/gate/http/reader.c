#include "daemon/gate/http/reader.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "daemon/gate/http/wire.h"
#include "proto/limits.h"

static int fault(Reader *reader, int code, const char *words) {
        reader->fault_code = code;
        reader->fault = words;
        return -1;
}

static int on_text(llhttp_t *parser, const char *data, size_t size) {
        Reader *reader = parser->data;
        reader->head_bytes += size;
        if (reader->head_bytes > LIMIT_HTTP_HEAD_BYTES)
                return fault(reader, E2BIG, "its headers are too long");
        if (memchr(data, '\0', size))
                return fault(reader, EBADMSG, "its head holds a NUL");
        if (reader->text_size + size > reader->text_capacity) {
                reader->text_capacity = 2 * (reader->text_size + size);
                reader->text = xreallocarray(reader->text, reader->text_capacity, 1);
        }
        memcpy(reader->text + reader->text_size, data, size);
        reader->text_size += size;
        return 0;
}

static int on_first_line(llhttp_t *parser) {
        Reader *reader = parser->data;
        char **text = parser->type == HTTP_REQUEST ? &reader->head.path : &reader->head.reason;
        free(*text);
        *text = must(strndup(reader->text, reader->text_size));
        reader->text_size = 0;
        return field_value_is_valid(*text) ? 0 : fault(reader, EBADMSG, "its first line holds a control character");
}

static int on_name(llhttp_t *parser) {
        Reader *reader = parser->data;
        reader->name_size = reader->text_size;
        return 0;
}

static bool name_is_token(const char *name) {
        for (const char *c = name; *c; c++)
                if (!isalnum((unsigned char)*c) && !strchr("!#$%&'*+-.^_`|~", *c))
                        return false;
        return name[0] != '\0';
}

static int on_field(llhttp_t *parser) {
        Reader *reader = parser->data;
        Head *head = reader->has_head ? &reader->trailers : &reader->head;
        if (head->n_fields == LIMIT_HTTP_FIELDS)
                return fault(reader, E2BIG, "it has too many headers");

        const char *value = reader->text + reader->name_size;
        size_t size = reader->text_size - reader->name_size;
        while (size > 0 && (value[size - 1] == ' ' || value[size - 1] == '\t'))
                size--;
        head_add_sized(head, reader->text, reader->name_size, value, size);
        reader->text_size = reader->name_size = 0;

        const Field *field = &head->fields[head->n_fields - 1];
        if (!name_is_token(field->name) || !field_value_is_valid(field->value))
                return fault(reader, EBADMSG, "a header holds a forbidden character");
        return 0;
}

static bool length_is_clear(const Reader *reader) {
        const Head *head = &reader->head;
        const char *coding = head_get(head, "transfer-encoding"), *length = head_get(head, "content-length");
        if (head_count(head, "transfer-encoding") + head_count(head, "content-length") > 1)
                return false;
        /* The next hop would drop a header that Connection names. */
        if (head_has_token(head, "connection", "content-length") ||
            head_has_token(head, "connection", "transfer-encoding"))
                return false;
        if (reader->chunked != (coding != NULL) || !(reader->parser.flags & F_CONTENT_LENGTH) != !length)
                return false;
        if (coding)
                return strcasecmp(coding, "chunked") == 0 && reader->minor_version == 1;
        return !length || (length[0] && length[strspn(length, "0123456789")] == '\0' &&
                           strtoull(length, NULL, 10) == reader->parser.content_length);
}

static int on_head(llhttp_t *parser) {
        Reader *reader = parser->data;
        if (parser->http_major != 1 || parser->http_minor > 1)
                return fault(reader, EBADMSG, "its version is neither 1.0 nor 1.1");
        reader->minor_version = parser->http_minor;
        reader->chunked = parser->flags & F_CHUNKED;
        if (!length_is_clear(reader))
                return fault(reader, EBADMSG, "its length is ambiguous");

        bool bodiless = false;
        if (parser->type == HTTP_REQUEST) {
                reader->head.method = xstrdup(llhttp_method_name(parser->method));
        } else {
                unsigned status = reader->head.status = parser->status_code;
                if (status < 100)
                        return fault(reader, EBADMSG, "its status is below 100");
                bodiless = reader->answers_head || status < 200 || status == 204 || status == 304;
                reader->until_close = !bodiless && !reader->chunked && !(parser->flags & F_CONTENT_LENGTH);
                reader->chunked &= !bodiless;
        }
        reader->keep_alive = !reader->until_close && !head_has_token(&reader->head, "connection", "close") &&
                             (reader->minor_version == 1 || head_has_token(&reader->head, "connection", "keep-alive"));
        reader->has_head = true;
        reader->head_bytes = 0;
        return bodiless;
}

static int on_body(llhttp_t *parser, const char *data, size_t size) {
        Reader *reader = parser->data;
        return evbuffer_add(reader->body, data, size);
}

static int on_complete(llhttp_t *parser) {
        Reader *reader = parser->data;
        reader->complete = true;
        return HPE_PAUSED;
}

static int on_begin(llhttp_t *parser) {
        Reader *reader = parser->data;
        reader->begun = true;
        return 0;
}

static const llhttp_settings_t settings = {
        .on_message_begin = on_begin,
        .on_url = on_text,
        .on_url_complete = on_first_line,
        .on_status = on_text,
        .on_status_complete = on_first_line,
        .on_header_field = on_text,
        .on_header_field_complete = on_name,
        .on_header_value = on_text,
        .on_header_value_complete = on_field,
        .on_headers_complete = on_head,
        .on_body = on_body,
        .on_message_complete = on_complete,
};

void reader_init(Reader *reader, llhttp_type_t type) {
        *reader = (Reader){ .parser.type = type, .body = must(evbuffer_new()), .text_capacity = 256 };
        reader->text = xcalloc(reader->text_capacity, 1);
        reader_reset(reader);
}

void reader_reset(Reader *reader) {
        llhttp_type_t type = reader->parser.type;
        head_clear(&reader->head);
        head_clear(&reader->trailers);
        buffer_clear(reader->body);
        *reader = (Reader){ .body = reader->body, .text = reader->text, .text_capacity = reader->text_capacity };
        llhttp_init(&reader->parser, type, &settings);
        reader->parser.data = reader;
}

void reader_destroy(Reader *reader) {
        reader_reset(reader);
        evbuffer_free(reader->body);
        free(reader->text);
}

ssize_t reader_feed(Reader *reader, const char *data, size_t size, Error *error) {
        size_t body_before = evbuffer_get_length(reader->body);
        llhttp_errno_t result = llhttp_execute(&reader->parser, data, size);
        if (reader->fault)
                return error_set(error, reader->fault_code, NULL, "%s", reader->fault);
        if (reader->complete)
                return llhttp_get_error_pos(&reader->parser) - data;
        if (result != HPE_OK)
                return error_set(error, EBADMSG, NULL, "%s", llhttp_get_error_reason(&reader->parser));

        /* Blank lines, white space and chunk extensions reach no callback, and could go on for ever. */
        reader->idle_bytes = evbuffer_get_length(reader->body) > body_before ? 0 : reader->idle_bytes + size;
        if (reader->idle_bytes > (size_t)4 * LIMIT_HTTP_HEAD_BYTES)
                return error_set(error, E2BIG, NULL, "it has too much padding");
        return (ssize_t)size;
}
