#include "guest-agent/locals/pattern.h"

#include <fnmatch.h>
#include <string.h>

#include "proto/limits.h"
#include "proto/util.h"

#define ANY_FOLDERS "**"
#define PARTS_MAX (LIMIT_LOCAL_PATTERN_BYTES / 2 + 2)

typedef struct Pattern {
        char text[LIMIT_LOCAL_PATTERN_BYTES + 1];
        const char *parts[PARTS_MAX];
        size_t count;
} Pattern;

static void pattern_parse(const char *text, Pattern *pattern) {
        const char *slash = strchrnul(text, '/');
        pattern->count = 0;
        if (!slash[strspn(slash, "/")])
                pattern->parts[pattern->count++] = ANY_FOLDERS;

        snprintf(pattern->text, sizeof(pattern->text), "%s", text);
        for (char *rest = pattern->text, *part; (part = strsep(&rest, "/"));)
                if (part[0] && !streq(part, "."))
                        pattern->parts[pattern->count++] = part;
}

static bool name_matches(const char *part, const char *name) {
        return !streq(name, ".git") && fnmatch(part, name, FNM_PERIOD) == 0;
}

/* reached[i] says that the first i parts can match the names so far. */
static void pattern_step(const Pattern *pattern, const char *name, bool reached[PARTS_MAX + 1]) {
        bool next[PARTS_MAX + 1] = { false };
        for (size_t i = 0; i < pattern->count; i++) {
                if (reached[i] && streq(pattern->parts[i], ANY_FOLDERS))
                        next[i] = reached[i + 1] = !streq(name, ".git");
                else if (reached[i])
                        next[i + 1] = name_matches(pattern->parts[i], name);
        }
        memcpy(reached, next, sizeof(next));
}

static Fit pattern_fit(const char *text, const char *path) {
        Pattern pattern;
        pattern_parse(text, &pattern);
        bool reached[PARTS_MAX + 1] = { true };
        scoped_free char *copy = xstrdup(path);
        for (char *rest = copy, *name; (name = strsep(&rest, "/"));)
                pattern_step(&pattern, name, reached);

        if (reached[pattern.count])
                return FIT_EXACT;
        return memchr(reached, true, pattern.count) ? FIT_BELOW : FIT_NONE;
}

Fit patterns_fit(const json_t *patterns, const char *path) {
        Fit best = FIT_NONE;
        for (size_t i = 0; i < json_array_size(patterns); i++) {
                Fit fit = pattern_fit(json_string_value(json_array_get(patterns, i)), path);
                best = MAX(best, fit);
        }
        return best;
}

bool patterns_allow_name(const json_t *patterns, const char *name) {
        for (size_t i = 0; i < json_array_size(patterns); i++) {
                Pattern pattern;
                pattern_parse(json_string_value(json_array_get(patterns, i)), &pattern);
                if (pattern.count > 0 && name_matches(pattern.parts[pattern.count - 1], name))
                        return true;
        }
        return false;
}
