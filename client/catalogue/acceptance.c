#include "client/catalogue/acceptance.h"

#include <string.h>
#include <strings.h>

#include "client/catalogue/profile.h"
#include "client/describe.h"
#include "client/lazy/libcrypto.h"
#include "client/print.h"
#include "proto/units.h"

void acceptance_free(Acceptance *acceptance) {
        free(acceptance->path);
        json_decref(acceptance->settings);
        json_decref(acceptance->earlier);
        free(acceptance->writable_by);
        free(acceptance);
}

int acceptance_look_up(Link *link, const char *path, const char *text, size_t size, json_t *settings,
                       Acceptance **acceptance, Error *error) {
        scoped_free char *resolved = realpath(path, NULL);
        json_auto_t *record = NULL;
        json_t *params = json_pack("{ss ss*}", "path", path, "resolved", resolved);
        if (!params)
                return error_set(error, EINVAL, "Rename the folder.", "the path %s is not valid UTF-8", path);
        int r = link_call(link, "acceptance.get", params, &record, error);
        if (r < 0)
                return r;

        unsigned char digest[SHA256_DIGEST_LENGTH];
        json_t *earlier = json_object_get(record, "settings");
        Acceptance *file = xnew(Acceptance);
        file->path = xstrdup(path);
        hex_encode(SHA256((const unsigned char *)text, size, digest), sizeof(digest), file->sha256);
        file->settings = json_incref(settings);
        file->earlier = json_is_object(earlier) ? json_incref(earlier) : NULL;
        file->accepted = streq(json_get_string(record, "sha256"), file->sha256);
        file->writable_by = xstrdup(json_get_string(record, "writable_by"));
        *acceptance = file;
        return 0;
}

static char *value_words(const char *key, const json_t *value) {
        if (json_is_string(value))
                return xstrdup(json_string_value(value));
        if (json_is_integer(value) && (streq(key, "memory") || streq(key, "disk")))
                return xstrdup(size_format((uint64_t)json_integer_value(value)).text);
        if (streq(key, "mounts"))
                return xasprintf("%s (%s)", text_of(value, "path"), access_words(json_get_bool(value, "writable")));
        if (streq(key, "allow")) {
                scoped_free char *terms = rule_terms(value);
                return xasprintf("%s%s%s%s", text_of(value, "rule"), *terms ? " (" : "", terms, *terms ? ")" : "");
        }
        return must(json_dumps(value, JSON_ENCODE_ANY));
}

/* Each line begins with its place, so that no text can pass for another setting. */
static void add_value_lines(json_t *lines, const char *place, const char *key, const json_t *value) {
        scoped_free char *words = value_words(key, value);
        if (ends_with(words, "\n"))
                words[strlen(words) - 1] = '\0';
        for (char *rest = words; rest;)
                json_array_append_new(lines, json_sprintf("%s: %s", place, strsep(&rest, "\n")));
}

/* The settings, not the text: aliases, escapes and blank lines can hide what a YAML file means. */
static void add_lines(json_t *lines, const char *place, json_t *object) {
        const char *key;
        json_t *value;
        json_object_foreach(object, key, value) {
                scoped_free char *here = xasprintf("%s%s%s", place, *place ? "." : "", key);
                if (json_is_object(value))
                        add_lines(lines, here, value);
                else if (!json_is_array(value))
                        add_value_lines(lines, here, key, value);
                else if (!streq(key, PROFILE_ORIGINS))
                        for (size_t i = 0; i < json_array_size(value); i++)
                                add_value_lines(lines, here, key, json_array_get(value, i));
        }
}

void acceptance_show(const Acceptance *file) {
        json_auto_t *now = json_array(), *before = json_array();
        add_lines(now, "", file->settings);
        add_lines(before, "", file->earlier);

        bool changed = file->earlier && !file->accepted;
        say("%s %s", file->path,
            changed ? "has changed since you accepted it (- gone, + new):" : "has these settings:");
        size_t i;
        json_t *line;
        json_array_foreach(before, i, line)
                if (!texts_contain(now, json_string_value(line)))
                        say("- %s", json_string_value(line));
        json_array_foreach(now, i, line)
                say("%c %s", changed && !texts_contain(before, json_string_value(line)) ? '+' : ' ',
                    json_string_value(line));
        say("Its SHA-256 is %s.", file->sha256);
}

int acceptance_obtain(const Acceptance *file, const char *sha256, Error *error) {
        if (sha256 && strcasecmp(sha256, file->sha256) != 0)
                return error_set(error, EINVAL, "Review the file again.", "%s is not the content with that SHA-256",
                                 file->path);
        if (!sha256 && !ask(false, "Accept these settings?"))
                return error_set(error, ECANCELED,
                                 user_is_present() ? NULL : "A script names the content that it means with --sha256.",
                                 "%s was not accepted", file->path);
        return 0;
}

static void drop_origins(json_t *object) {
        const char *key;
        json_t *value;
        if (json_is_array(json_object_get(object, PROFILE_ORIGINS)))
                json_object_del(object, PROFILE_ORIGINS);
        json_object_foreach(object, key, value)
                drop_origins(value);
}

int acceptance_record(Link *link, const Acceptance *file, Error *error) {
        json_t *settings = must(json_deep_copy(file->settings));
        drop_origins(settings);
        return link_call(link, "acceptance.set",
                         json_pack("{ss ss so}", "path", file->path, "sha256", file->sha256, "settings", settings),
                         NULL, error);
}
