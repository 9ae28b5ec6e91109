/* The head of a request or a response, or a set of trailers, in a form that HTTP/1.1 and HTTP/2 share. No text in it
 * holds NUL, CR or LF. Names keep the sender's case, and are compared without it. */
#pragma once

#include "proto/util.h"

typedef struct Field {
        char *name; /* one allocation with the value: change either only through the functions below */
        char *value;
} Field;

typedef struct Head {
        /* Of a request. Each is an allocation of its own. */
        char *method;
        char *path;      /* with its query, as sent: it starts with "/", or is "*" for OPTIONS */
        char *authority; /* Host or :authority as sent, and checked against the connection. It is never a field. */

        unsigned status; /* of a response */
        char *reason;    /* or NULL */

        Field *fields; /* in the order sent. HTTP/2 may bring several named "cookie". */
        size_t n_fields;
        size_t capacity;
} Head;

/* Frees what a head holds, and leaves it empty. */
void head_clear(Head *head);

/* The value of the first field with this name, or NULL. */
const char *head_get(const Head *head, const char *name);
size_t head_count(const Head *head, const char *name);
/* Whether a field with this name lists `token` among its comma-separated values, in any case. */
bool head_has_token(const Head *head, const char *name, const char *token);

/* These copy their arguments, which may point into the head. */
void head_add(Head *head, const char *name, const char *value);
void head_add_sized(Head *head, const char *name, size_t name_size, const char *value, size_t value_size);
void head_replace(Head *head, size_t index, const char *value);
/* Leaves exactly one field with this name. */
void head_set(Head *head, const char *name, const char *value);
void head_remove(Head *head, const char *name);

/* Whether this may be a field's value: it has no control character but tabs. A request with any other is not sent. */
bool field_value_is_valid(const char *value);
