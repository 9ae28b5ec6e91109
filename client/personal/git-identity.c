#include "client/personal/git-identity.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "client/personal/encoding.h"
#include "proto/limits.h"
#include "proto/path.h"

/* The lesser of git's two global files, so that a ~/.gitconfig in the guest has the last word. */
#define GUEST_FILE ".config/git/config"
#define KEY_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-"

typedef struct Reading {
        Bundle *bundle;
        Home *home;
        const char *workspace;
        unsigned files;
        char *name, *email;
} Reading;

static void file_parse(Reading *reading, const char *path);

/* Moves *text to the end of the value's last line. */
static char *value_read(const char **text) {
        char *value;
        size_t size, blanks = 0;
        FILE *out = must(open_memstream(&value, &size));
        const char *c = *text + strspn(*text, " \t");
        for (bool quoted = false; *c && *c != '\n' && (quoted || (*c != '#' && *c != ';')); c++) {
                if (!quoted && strchr(" \t\r", *c)) {
                        blanks++;
                        continue;
                }
                for (; blanks > 0; blanks--)
                        fputc(' ', out);
                if (*c == '"')
                        quoted = !quoted;
                else if (starts_with(c, "\\\n") || starts_with(c, "\\\r\n"))
                        c = strchr(c, '\n');
                else if (*c == '\\' && c[1])
                        fputc(strchr("ntb", *++c) ? ' ' : *c, out);
                else
                        fputc(*c, out);
        }
        *text = c + strcspn(c, "\n");
        fclose(out);
        return value;
}

static char *path_expand(const Reading *reading, const char *file, const char *path) {
        scoped_free char *folder = path_absolute(file, "..");
        return starts_with(path, "~/") ? path_absolute(reading->home->path, path + 2) : path_absolute(folder, path);
}

/* Here `*` also matches slashes, which stands in for git's `**`. */
static bool condition_holds(const Reading *reading, const char *file, const char *condition) {
        bool any_case = starts_with(condition, "gitdir/i:");
        if (!reading->workspace || (!any_case && !starts_with(condition, "gitdir:")))
                return false;

        const char *written = strchr(condition, ':') + 1;
        bool anchored = *written == '/' || starts_with(written, "~/") || starts_with(written, "./");
        scoped_free char *start = anchored ? path_expand(reading, file, written) : xasprintf("*/%s", written);
        scoped_free char *pattern = xasprintf("%s%s", start,
                                              !ends_with(written, "/") ? ""
                                              : ends_with(start, "/")  ? "*"
                                                                       : "/*");
        scoped_free char *git_folder = xasprintf("%s/.git", reading->workspace);
        return fnmatch(pattern, git_folder, any_case ? FNM_CASEFOLD : 0) == 0;
}

typedef enum Section {
        SECTION_OTHER,
        SECTION_USER,
        SECTION_INCLUDE,
} Section;

static Section section_read(const Reading *reading, const char *file, const char **text) {
        const char *start = *text + 1;
        size_t length = strspn(start, KEY_CHARACTERS);
        const char *quote = start + length + strspn(start + length, " \t");
        scoped_free char *name = folded_copy(start, length);
        scoped_free char *detail = *quote == '"' ? must(strndup(quote + 1, strcspn(quote + 1, "\"\n"))) : NULL;
        const char *rest = detail ? quote + 1 + strlen(detail) : quote;
        rest += strcspn(rest, "]\n");
        *text = rest + (*rest == ']');

        if (*quote == ']')
                return streq(name, "user") ? SECTION_USER : streq(name, "include") ? SECTION_INCLUDE : SECTION_OTHER;
        return detail && streq(name, "includeif") && condition_holds(reading, file, detail) ? SECTION_INCLUDE
                                                                                            : SECTION_OTHER;
}

static void entry_read(Reading *reading, const char *file, Section section, const char **text) {
        size_t length = strspn(*text, KEY_CHARACTERS);
        scoped_free char *key = folded_copy(*text, length);
        *text += length + strspn(*text + length, " \t");
        *text += **text == '=';
        scoped_free char *value = value_read(text);

        char **kept = streq(key, "name") ? &reading->name : streq(key, "email") ? &reading->email : NULL;
        if (section == SECTION_USER && kept) {
                free(*kept);
                *kept = ptr_move(&value);
        } else if (section == SECTION_INCLUDE && streq(key, "path")) {
                scoped_free char *included = path_expand(reading, file, value);
                file_parse(reading, included);
        }
}

static void file_parse(Reading *reading, const char *path) {
        if (++reading->files > LIMIT_PERSONAL_INCLUDES)
                return;
        scoped_place place = { 0 };
        scoped_free char *content = NULL;
        Error error;
        int r = home_find(reading->home, NULL, path, &place, &error);
        if (r == 0)
                r = place_read(&place, &content, NULL, &error);
        if (r < 0) {
                if (r != -ENOENT && r != -ENOTDIR)
                        bundle_note(reading->bundle, "Did not read git's %s: %s.", path, error.message);
                return;
        }

        Section section = SECTION_OTHER;
        for (const char *text = skip_byte_order_mark(content); *(text += strspn(text, " \t\r\n"));)
                if (*text == '[')
                        section = section_read(reading, path, &text);
                else
                        entry_read(reading, path, section, &text);
}

static void entry_write(FILE *out, const char *key, const char *value) {
        if (!value)
                return;
        fprintf(out, "\t%s = \"", key);
        for (; *value; value++)
                fprintf(out, *value == '"' || *value == '\\' ? "\\%c" : "%c", *value);
        fputs("\"\n", out);
}

void git_identity_gather(Bundle *bundle, Home *home, const char *workspace) {
        const char *config_home = getenv("XDG_CONFIG_HOME");
        scoped_free char *lesser = config_home && *config_home == '/' ? path_absolute(config_home, "git/config")
                                                                      : path_absolute(home->path, GUEST_FILE);
        scoped_free char *greater = path_absolute(home->path, ".gitconfig");
        Reading reading = { bundle, home, workspace };
        file_parse(&reading, lesser);
        file_parse(&reading, greater);
        if (!reading.name && !reading.email)
                return;

        scoped_free char *text = NULL;
        size_t size;
        FILE *out = must(open_memstream(&text, &size));
        fputs("[user]\n", out);
        entry_write(out, "name", reading.name);
        entry_write(out, "email", reading.email);
        fclose(out);
        bundle_append(bundle, GUEST_FILE, text);
        free(reading.name);
        free(reading.email);
}
