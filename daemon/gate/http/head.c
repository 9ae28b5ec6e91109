#include "daemon/gate/http/head.h"

#include <string.h>
#include <strings.h>

void head_clear(Head *head) {
        for (size_t i = 0; i < head->n_fields; i++)
                free(head->fields[i].name);
        free(head->fields);
        free(head->method);
        free(head->path);
        free(head->authority);
        free(head->reason);
        *head = (Head){ 0 };
}

static bool field_is(const Field *field, const char *name) {
        return strcasecmp(field->name, name) == 0;
}

const char *head_get(const Head *head, const char *name) {
        for (size_t i = 0; i < head->n_fields; i++)
                if (field_is(&head->fields[i], name))
                        return head->fields[i].value;
        return NULL;
}

size_t head_count(const Head *head, const char *name) {
        size_t count = 0;
        for (size_t i = 0; i < head->n_fields; i++)
                count += field_is(&head->fields[i], name);
        return count;
}

static bool list_has_token(const char *list, const char *token) {
        size_t wanted = strlen(token);
        while (*(list += strspn(list, ", \t"))) {
                size_t length = strcspn(list, ", \t");
                if (length == wanted && strncasecmp(list, token, length) == 0)
                        return true;
                list += length;
        }
        return false;
}

bool head_has_token(const Head *head, const char *name, const char *token) {
        for (size_t i = 0; i < head->n_fields; i++)
                if (field_is(&head->fields[i], name) && list_has_token(head->fields[i].value, token))
                        return true;
        return false;
}

static Field field_make(const char *name, size_t name_size, const char *value, size_t value_size) {
        char *text = must(malloc(name_size + value_size + 2));
        Field field = { text, text + name_size + 1 };
        *(char *)mempcpy(field.name, name, name_size) = '\0';
        *(char *)mempcpy(field.value, value, value_size) = '\0';
        return field;
}

void head_add_sized(Head *head, const char *name, size_t name_size, const char *value, size_t value_size) {
        if (head->n_fields == head->capacity) {
                head->capacity = MAX(16, 2 * head->capacity);
                head->fields = xreallocarray(head->fields, head->capacity, sizeof(Field));
        }
        head->fields[head->n_fields++] = field_make(name, name_size, value, value_size);
}

void head_add(Head *head, const char *name, const char *value) {
        head_add_sized(head, name, strlen(name), value, strlen(value));
}

void head_replace(Head *head, size_t index, const char *value) {
        char *name = head->fields[index].name;
        head->fields[index] = field_make(name, strlen(name), value, strlen(value));
        free(name);
}

static void remove_from(Head *head, size_t first, const char *name) {
        scoped_free char *wanted = xstrdup(name); /* it may be one of the names that go */
        size_t kept = first;
        for (size_t i = first; i < head->n_fields; i++) {
                if (field_is(&head->fields[i], wanted))
                        free(head->fields[i].name);
                else
                        head->fields[kept++] = head->fields[i];
        }
        head->n_fields = kept;
}

void head_set(Head *head, const char *name, const char *value) {
        for (size_t i = 0; i < head->n_fields; i++)
                if (field_is(&head->fields[i], name)) {
                        head_replace(head, i, value);
                        remove_from(head, i + 1, head->fields[i].name);
                        return;
                }
        head_add(head, name, value);
}

void head_remove(Head *head, const char *name) {
        if (head_get(head, name))
                remove_from(head, 0, name);
}

bool field_value_is_valid(const char *value) {
        for (const unsigned char *c = (const unsigned char *)value; *c; c++)
                if ((*c < ' ' && *c != '\t') || *c == 0x7f)
                        return false;
        return true;
}
