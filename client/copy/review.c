/* The guard's list of hidden and protected names holds for what comes back from a copy too. */
#include "client/copy/review.h"

#include <string.h>
#include <strings.h>

#include "proto/limits.h"
#include "proto/path.h"
#include "proto/protected.h"

/* macOS ignores case by Unicode's rules, where these are other spellings of ASCII. None has fewer bytes. */
static char *spelled_in_ascii(const char *path) {
        static const char *const spellings[][2] = {
                { "\u017f", "s" },   { "\u212a", "k" },  { "\u00df", "ss" }, { "\u1e9e", "ss" },
                { "\ufb00", "ff" },  { "\ufb01", "fi" }, { "\ufb02", "fl" }, { "\ufb03", "ffi" },
                { "\ufb04", "ffl" }, { "\ufb05", "st" }, { "\ufb06", "st" },
        };
        char *ascii = xcalloc(strlen(path) + 1, 1);
        for (char *end = ascii; *path;) {
                size_t i = 0;
                while (i < N_ELEMENTS(spellings) && !starts_with(path, spellings[i][0]))
                        i++;
                if (i == N_ELEMENTS(spellings)) {
                        *end++ = *path++;
                } else {
                        end = stpcpy(end, spellings[i][1]);
                        path += strlen(spellings[i][0]);
                }
        }
        return ascii;
}

bool review_names(const Review *review, const json_t *globs, const char *path) {
        /* As a folder, since those have no built-in names. */
        return hidden_matches(&(HiddenRules){ review->hidden.folder, globs, NULL }, path, true);
}

/* Whether one lies in the other. */
static bool overlap(const char *a, const char *b) {
        size_t length = MIN(strlen(a), strlen(b));
        return strncasecmp(a, b, length) == 0 && strchr("/", a[length]) && strchr("/", b[length]);
}

static bool is_git_place(const Review *review, const char *path) {
        for (size_t i = 0; i < json_array_size(review->git_places); i++) {
                const char *place = json_string_value(json_array_get(review->git_places, i));
                if (streq(place, ".") || (place[0] ? overlap(place, path) : !strchr(path, '/')))
                        return true;
        }
        return false;
}

/* A ".." after a name counts as leading out, since that name may be a symlink too. */
bool symlink_strays(const char *path, const char *target) {
        size_t depth = 0;
        for (; *path; path++)
                depth += *path == '/';

        scoped_free char *names = xstrdup(target);
        char *rest;
        for (const char *name = strtok_r(names, "/", &rest); name; name = strtok_r(NULL, "/", &rest)) {
                if (name_is_git(name) || (streq(name, "..") && depth-- == 0))
                        return true;
                if (!streq(name, ".") && !streq(name, ".."))
                        depth = 0;
        }
        return target[0] == '/';
}

/* As a file or as a folder. */
static bool is_hidden(const Review *review, const char *path) {
        return hidden_matches(&review->hidden, path, false) || hidden_matches(&review->hidden, path, true);
}

/* The next tool that reads or publishes the link would get the secret. */
bool review_links_to_hidden(const Review *review, const char *path, const char *target) {
        scoped_free char *way = xasprintf("%s/../%s", path, target), *end = path_absolute("/", way);
        scoped_free char *ascii = spelled_in_ascii(end);
        return !review->takes_hidden && (is_hidden(review, end + 1) || is_hidden(review, ascii + 1));
}

static const char *symlink_objection(const Review *review, const Returned *returned, const Change *change) {
        scoped(git_blob_free) git_blob *blob = returned_blob(returned, &change->after.id);
        size_t size = blob ? (size_t)git_blob_rawsize(blob) : 0;
        scoped_free char *target = size ? must(strndup(git_blob_rawcontent(blob), MIN(size, LIMIT_PATH_BYTES))) : NULL;
        if (!target || strlen(target) != size || symlink_strays(change->path, target))
                return "is a symlink that may lead out of the folder or into .git";
        return review_links_to_hidden(review, change->path, target) ? "is a symlink to a hidden file" : NULL;
}

static const char *name_objection(const Review *review, const char *path) {
        scoped_free char *full = xasprintf("%s/%s", review->hidden.folder, path);
        if (!review->takes_hidden && hidden_matches(&review->hidden, path, false))
                return "has the name of a hidden file";
        if (protected_name(full) || protected_name_follows(full) || is_git_place(review, path))
                return "is protected, since programs on this host run what it says";
        return NULL;
}

const char *review_name_objection(const Review *review, const char *path, bool is_written) {
        scoped_free char *ascii = spelled_in_ascii(path);
        const char *objection = name_objection(review, path), *slash = strrchr(ascii, '/');
        if (!objection && !streq(ascii, path))
                objection = name_objection(review, ascii);
        /* Git takes any folder with this file, objects and refs for a repository, and obeys its settings. */
        if (!objection && is_written && strcasecmp(slash ? slash + 1 : ascii, "HEAD") == 0)
                return "could make its folder a repository, with settings that git obeys";
        return objection;
}

const char *review_objection(const Review *review, const Returned *returned, const Change *change) {
        if (review_names(review, review->include, change->path))
                return NULL;
        const char *objection = review_name_objection(review, change->path, change->after.mode != 0);
        if (objection)
                return objection;
        return change->after.mode == GIT_FILEMODE_LINK ? symlink_objection(review, returned, change) : NULL;
}
