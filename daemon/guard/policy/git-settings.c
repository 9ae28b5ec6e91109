/* Reads settings as git does. libgit2's reader takes only files, follows includes, and is another dialect; what matters
 * here is what git itself will see. The tests compare the two. */
#include "daemon/guard/policy/git-settings.h"

#include <string.h>

#include "proto/limits.h"

typedef struct Reader {
        const char *at, *end;
        bool ended;
        char *word; /* as large as the whole text */
        size_t length;
        const char *section, *subsection;
        GitSettings *settings;
} Reader;

/* The end of the text reads as line breaks. */
static char next(Reader *reader) {
        if (reader->at == reader->end) {
                reader->ended = true;
                return '\n';
        }
        if (reader->at[0] == '\r' && reader->at + 1 < reader->end && reader->at[1] == '\n')
                reader->at++;
        return *reader->at++;
}

static bool is_space(char c) {
        return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

static bool is_letter(char c) {
        return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

static bool is_name_character(char c) {
        return is_letter(c) || (c >= '0' && c <= '9') || c == '-';
}

static void keep(Reader *reader, char c) {
        reader->word[reader->length++] = c;
}

static void keep_lower(Reader *reader, char c) {
        keep(reader, is_letter(c) ? (char)(c | 0x20) : c);
}

static char *take_word(Reader *reader) {
        char *word = must(strndup(reader->word, reader->length));
        reader->length = 0;
        return word;
}

static void *grow(void *array, size_t count, size_t size) {
        return count & (count - 1) ? array : xreallocarray(array, count ? 2 * count : 1, size);
}

static void skip_line(Reader *reader) {
        while (next(reader) != '\n')
                ;
}

/* From the space in `[remote "origin"]`. */
static bool read_subsection(Reader *reader, char c) {
        while (is_space(c) && c != '\n')
                c = next(reader);
        if (c != '"')
                return false;
        keep(reader, '.');
        while ((c = next(reader)) != '"') {
                if (c == '\\')
                        c = next(reader);
                if (c == '\n')
                        return false;
                keep(reader, c);
        }
        return next(reader) == ']';
}

static bool read_header(Reader *reader) {
        char c;
        while (is_name_character(c = next(reader)) || c == '.')
                keep_lower(reader, c);
        if ((c != ']' && !(is_space(c) && read_subsection(reader, c))) || reader->length == 0 ||
            reader->length > LIMIT_PATH_BYTES)
                return false;

        GitSettings *settings = reader->settings;
        char *header = take_word(reader), *dot = strchr(header, '.');
        settings->headers = grow(settings->headers, settings->n_headers, sizeof(char *));
        settings->headers[settings->n_headers++] = header;
        if (dot)
                *dot++ = '\0';
        reader->section = header;
        reader->subsection = dot;
        return true;
}

static bool read_escape(Reader *reader) {
        static const char written[] = "tbn\\\"", meant[] = "\t\b\n\\\"";
        char c = next(reader);
        const char *known = strchr(written, c);
        if (known)
                keep(reader, meant[known - written]);
        return known || c == '\n';
}

static bool read_value(Reader *reader, GitSetting *setting) {
        const char *first = NULL, *last = NULL;
        size_t solid = 0; /* the length without the spaces that end it */
        bool quoted = false;
        for (;;) {
                const char *start = reader->at;
                char c = next(reader);
                if (c == '\n')
                        break;
                if (!quoted && (c == '#' || c == ';')) {
                        skip_line(reader);
                        break;
                }
                if (!quoted && is_space(c)) {
                        if (reader->length > 0)
                                keep(reader, c);
                        continue;
                }
                if (c == '"')
                        quoted = !quoted;
                else if (c != '\\')
                        keep(reader, c);
                else if (!read_escape(reader))
                        return false;
                solid = reader->length;
                first = first ? first : start;
                last = reader->at;
        }
        if (quoted)
                return false;
        reader->length = solid;
        setting->value = take_word(reader);
        setting->spelling = first ? must(strndup(first, (size_t)(last - first))) : xstrdup("");
        return true;
}

static bool read_setting(Reader *reader, char c) {
        for (; is_name_character(c); c = next(reader))
                keep_lower(reader, c);
        while (c == ' ' || c == '\t')
                c = next(reader);

        GitSetting setting = { .section = reader->section,
                               .subsection = reader->subsection,
                               .name = take_word(reader) };
        if (c != '\n' && (c != '=' || !read_value(reader, &setting))) {
                free(setting.name);
                return false;
        }
        GitSettings *settings = reader->settings;
        settings->at = grow(settings->at, settings->count, sizeof(GitSetting));
        settings->at[settings->count++] = setting;
        return true;
}

static bool read_all(Reader *reader) {
        while (!reader->ended) {
                char c = next(reader);
                if (c == '#' || c == ';')
                        skip_line(reader);
                else if (c == '[' ? !read_header(reader) : !is_space(c) && !(is_letter(c) && read_setting(reader, c)))
                        return false;
        }
        return true;
}

GitSettings *git_settings_parse(const char *text, size_t size) {
        GitSettings *settings = xnew(GitSettings);
        if (size == 0)
                return settings;

        /* Git would cut a name short at a NUL, and see another setting than the one that was checked. */
        size_t length = strnlen(text, size);
        scoped_free char *word = xcalloc(length + 1, 1);
        Reader reader = { .at = text, .end = text + length, .word = word, .section = "", .settings = settings };
        if (length >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0)
                reader.at += 3;
        settings->malformed = !read_all(&reader) || length < size;
        return settings;
}

void git_settings_free(GitSettings *settings) {
        if (!settings)
                return;
        for (size_t i = 0; i < settings->count; i++) {
                free(settings->at[i].name);
                free(settings->at[i].value);
                free(settings->at[i].spelling);
        }
        for (size_t i = 0; i < settings->n_headers; i++)
                free(settings->headers[i]);
        free(settings->at);
        free(settings->headers);
        free(settings);
}
