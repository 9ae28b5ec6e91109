/* The lines are worked out here, from the objects that `apply` would use. A patch that the guest wrote could lie. */
#include "client/copy/patch.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "proto/limits.h"
#include "proto/text.h"

#define SHORT_ID 12

static bool needs_quotes(unsigned char c) {
        return c < ' ' || c > '~' || c == '"' || c == '\\';
}

/* In git's own quoting, which leaves only printable ASCII. */
static char *name_of(const char *side, const char *path, bool exists) {
        if (!exists)
                return xstrdup("/dev/null");
        scoped_free char *quoted = xcalloc(4 * strlen(path) + 1, 1);
        char *next = quoted;
        for (const unsigned char *c = (const unsigned char *)path; *c; c++)
                next += snprintf(next, 5, needs_quotes(*c) ? "\\%03o" : "%c", *c);
        return xasprintf(streq(quoted, path) ? "%s/%s" : "\"%s/%s\"", side, quoted);
}

/* Tabs and backslashes stay, since code is full of them. */
static void put_text(const char *text, size_t size, bool on_terminal) {
        if (!on_terminal) {
                fwrite(text, 1, size, stdout);
                return;
        }
        scoped_free char *whole = must(strndup(text, size));
        for (const char *rest = whole; *rest;) {
                size_t length = strcspn(rest, "\t\\\n");
                scoped_free char *part = must(strndup(rest, length)), *escaped = text_escape(part);
                printf("%s%.1s", escaped, rest + length);
                rest += length + (rest[length] != '\0');
        }
}

static int put_hunk(const git_diff_delta *delta, const git_diff_hunk *hunk, void *on_terminal) {
        put_text(hunk->header, hunk->header_len, *(bool *)on_terminal);
        return 0;
}

static int put_line(const git_diff_delta *delta, const git_diff_hunk *hunk, const git_diff_line *line, void *userdata) {
        bool on_terminal = *(bool *)userdata;
        const char *refused = getenv("NO_COLOR");
        bool coloured =
                on_terminal && strchr("+-", line->origin) && !(refused && *refused) && !streq(getenv("TERM"), "dumb");
        if (coloured)
                fputs(line->origin == '+' ? "\033[32m" : "\033[31m", stdout);
        if (strchr(" +-", line->origin))
                putchar(line->origin);
        put_text(line->content, line->content_len, on_terminal);
        if (coloured)
                fputs("\033[m", stdout);
        return 0;
}

static bool is_text(const Version *version, const git_blob *blob) {
        return !version->mode || (blob && git_blob_rawsize(blob) <= LIMIT_COPY_TEXT_BYTES &&
                                  !memchr(git_blob_rawcontent(blob), '\0', (size_t)git_blob_rawsize(blob)));
}

static void print_lines(const Returned *returned, const char *path, const Version *before, const Version *after) {
        scoped(git_blob_free) git_blob *old = before->mode ? returned_blob(returned, &before->id) : NULL;
        scoped(git_blob_free) git_blob *new = after->mode ? returned_blob(returned, &after->id) : NULL;
        scoped_free char *from = name_of("a", path, before->mode), *to = name_of("b", path, after->mode);
        size_t old_size = old ? (size_t)git_blob_rawsize(old) : 0, new_size = new ? (size_t)git_blob_rawsize(new) : 0;
        if (!is_text(before, old) || !is_text(after, new)) {
                printf("Binary files %s and %s differ\n", from, to);
        } else if (old_size + new_size > 0) {
                git_diff_options options = GIT_DIFF_OPTIONS_INIT;
                options.flags = GIT_DIFF_FORCE_TEXT;
                bool on_terminal = isatty(STDOUT_FILENO);
                const char *end = strchr(path, ' ') ? "\t" : "";
                printf("--- %s%s\n+++ %s%s\n", from, before->mode ? end : "", to, after->mode ? end : "");
                git_diff_buffers(old ? git_blob_rawcontent(old) : "", old_size, NULL,
                                 new ? git_blob_rawcontent(new) : "", new_size, NULL, &options, NULL, NULL, put_hunk,
                                 put_line, &on_terminal);
        }
}

static void print_one(const Returned *returned, const char *path, const Version *before, const Version *after) {
        scoped_free char *from = name_of("a", path, true), *to = name_of("b", path, true);
        printf("diff --git %s %s\n", from, to);
        if (!before->mode || !after->mode)
                printf("%s file mode %06o\n", before->mode ? "deleted" : "new", (unsigned)(before->mode | after->mode));
        else if (before->mode != after->mode)
                printf("old mode %06o\nnew mode %06o\n", (unsigned)before->mode, (unsigned)after->mode);
        if (git_oid_equal(&before->id, &after->id))
                return;

        printf("index %.*s..%.*s", SHORT_ID, id_text(&before->id).text, SHORT_ID, id_text(&after->id).text);
        printf(before->mode == after->mode ? " %06o\n" : "\n", (unsigned)after->mode);
        print_lines(returned, path, before, after);
}

void patch_print(const Returned *returned, const Change *change) {
        const Version *before = &change->before, *after = &change->after, none = { 0 };
        if (before->mode && after->mode && version_is_file(before) != version_is_file(after)) {
                print_one(returned, change->path, before, &none);
                before = &none;
        }
        print_one(returned, change->path, before, after);
}
