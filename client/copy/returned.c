/* The only parser of a guest's bytes on their way back. tests/fuzz has a target for it. */
#include "client/copy/returned.h"

#include <string.h>

#include "proto/limits.h"
#include "proto/units.h"

#define ID_FIELD (GIT_OID_HEXSZ + 1) /* with the character that follows */
#define LINE_BYTES 256
#define SIZE_DIGITS 12

Returned *returned_new(void) {
        Returned *returned = xnew(Returned);
        git_odb_backend *memory;
        if (git_libgit2_init() < 0 || git_odb_new(&returned->odb) < 0 || git_mempack_new(&memory) < 0 ||
            git_odb_add_backend(returned->odb, memory, 1) < 0 ||
            git_repository_wrap_odb(&returned->objects, returned->odb) < 0)
                abort();
        return returned;
}

void returned_free(Returned *returned) {
        if (!returned)
                return;
        git_repository_free(returned->objects);
        git_odb_free(returned->odb);
        free(returned);
}

static int malformed(Error *error) {
        return error_set(error, EBADMSG, NULL, "the guest's answer is malformed");
}

static int take_ids(Returned *returned, const char *line, Error *error) {
        git_oid *ids[] = { &returned->base, &returned->saved, &returned->now, &returned->head, &returned->work };
        if (strlen(line) != N_ELEMENTS(ids) * ID_FIELD - 1)
                return malformed(error);
        for (size_t i = 0; i < N_ELEMENTS(ids); i++)
                if (git_oid_fromstrn(ids[i], line + i * ID_FIELD, GIT_OID_HEXSZ) < 0)
                        return malformed(error);
        returned->has_ids = true;
        return 0;
}

/* "ID TYPE SIZE". The id is not believed, and so not read. */
static int take_heading(Returned *returned, char *line, Error *error) {
        char *size = strlen(line) > ID_FIELD ? strchr(line + ID_FIELD, ' ') : NULL;
        if (!size)
                return malformed(error);
        *size++ = '\0';
        git_object_t type = git_object_string2type(line + ID_FIELD);
        size_t digits = strspn(size, "0123456789");
        if ((type != GIT_OBJECT_BLOB && type != GIT_OBJECT_TREE && type != GIT_OBJECT_COMMIT) || digits == 0 ||
            digits > SIZE_DIGITS || size[digits])
                return malformed(error);

        uint64_t bytes = strtoull(size, NULL, 10);
        returned->bytes += bytes;
        if (bytes > LIMIT_COPY_FILE_BYTES || returned->bytes > LIMIT_COPY_RETURN_BYTES ||
            ++returned->count > LIMIT_COPY_OBJECTS)
                return error_set(error, EFBIG, "In the sandbox, remove what is not needed, or list it in .gitignore.",
                                 "the changes are more than %s or %d objects, or one is more than %s",
                                 size_format(LIMIT_COPY_RETURN_BYTES).text, LIMIT_COPY_OBJECTS,
                                 size_format(LIMIT_COPY_FILE_BYTES).text);
        returned->awaited_type = type;
        returned->awaited_size = (size_t)bytes;
        return 0;
}

/* These two return 1 if they took something. */
static int take_line(Returned *returned, struct evbuffer *untrusted, Error *error) {
        char line[LINE_BYTES];
        ssize_t size = evbuffer_copyout(untrusted, line, sizeof(line));
        char *end = size > 0 ? memchr(line, '\n', (size_t)size) : NULL;
        if (!end)
                return size == (ssize_t)sizeof(line) ? malformed(error) : 0;
        *end = '\0';
        evbuffer_drain(untrusted, (size_t)(end - line) + 1);
        int r = returned->has_ids ? take_heading(returned, line, error) : take_ids(returned, line, error);
        return r < 0 ? r : 1;
}

static int take_object(Returned *returned, struct evbuffer *untrusted, Error *error) {
        size_t size = returned->awaited_size;
        if (evbuffer_get_length(untrusted) <= size)
                return 0;
        const char *data = must(evbuffer_pullup(untrusted, (ssize_t)size + 1));
        git_oid id;
        if (data[size] != '\n')
                return malformed(error);
        if (git_odb_write(&id, returned->odb, data, size, returned->awaited_type) < 0)
                return error_git(error, "cannot take an object from the guest");
        evbuffer_drain(untrusted, size + 1);
        returned->awaited_type = 0;
        return 1;
}

int returned_take(Returned *returned, struct evbuffer *untrusted, Error *error) {
        int r;
        do
                r = (returned->awaited_type ? take_object : take_line)(returned, untrusted, error);
        while (r > 0);
        return r;
}

int returned_end(const Returned *returned, const struct evbuffer *untrusted, Error *error) {
        if (!returned->has_ids || returned->awaited_type || evbuffer_get_length(untrusted) > 0)
                return error_set(error, EBADMSG, NULL, "the guest's answer is cut short");
        return 0;
}

git_blob *returned_blob(const Returned *returned, const git_oid *id) {
        git_blob *blob = NULL;
        return git_blob_lookup(&blob, returned->objects, id) < 0 ? NULL : blob;
}
