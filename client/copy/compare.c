/* libgit2's own comparison has no bounds, and a few small trees that name each other can stand for billions of files.
 * It also needs the trees that did not change, which a guest does not send. */
#include "client/copy/compare.h"

#include <string.h>
#include <strings.h>

#include "proto/limits.h"
#include "proto/text.h"

#define PATH_BYTES_PER_EFFORT 128

/* One tree's entries, by name alone. */
typedef struct Listing {
        git_tree *tree;
        const git_tree_entry **at;
        size_t count, next;
} Listing;

static void listing_clear(Listing *listing) {
        git_tree_free(listing->tree);
        free(listing->at);
}
#define scoped_listing __attribute__((cleanup(listing_clear))) Listing

void changes_clear(Changes *changes) {
        for (size_t i = 0; i < changes->count; i++)
                free(changes->at[i].path);
        free(changes->at);
        ids_clear(&changes->trees);
        *changes = (Changes){ 0 };
}

bool version_is_file(const Version *version) {
        return version->mode == GIT_FILEMODE_BLOB || version->mode == GIT_FILEMODE_BLOB_EXECUTABLE;
}

static Version version_of(const git_tree_entry *entry) {
        if (!entry || git_tree_entry_filemode(entry) == GIT_FILEMODE_TREE)
                return (Version){ 0 };
        return (Version){ git_tree_entry_filemode(entry), *git_tree_entry_id(entry) };
}

Version version_in(git_repository *objects, const git_oid *id, const char *path) {
        scoped(git_tree_free) git_tree *tree = NULL;
        scoped(git_tree_entry_free) git_tree_entry *entry = NULL;
        if (git_tree_lookup(&tree, objects, id) < 0 || git_tree_entry_bypath(&entry, tree, path) < 0)
                return (Version){ 0 };
        return version_of(entry);
}

const char *change_word(const Change *change) {
        return !change->before.mode ? "added" : !change->after.mode ? "deleted" : "modified";
}

/* HFS+ skips these when it compares names. */
static bool is_ignorable(uint32_t c) {
        return (c >= 0x200c && c <= 0x200f) || (c >= 0x202a && c <= 0x202e) || (c >= 0x206a && c <= 0x206f) ||
               c == 0xfeff;
}

/* Windows also ends a name at a colon or a backslash, and drops its last dots and spaces. */
bool name_is_git(const char *name) {
        size_t size = strcspn(name, ":\\"), used = 0;
        scoped_free char *plain = xcalloc(size + 1, 1);
        for (size_t i = 0; i < size;) {
                uint32_t character;
                size_t length = utf8_decode(name + i, size - i, &character);
                if (length > 0 && is_ignorable(character))
                        i += length;
                else
                        plain[used++] = name[i++];
        }
        while (used > 0 && (plain[used - 1] == '.' || plain[used - 1] == ' '))
                plain[--used] = '\0';
        return strcasecmp(plain, ".git") == 0 || strcasecmp(plain, "git~1") == 0;
}

static int spend(Changes *changes, size_t effort, Error *error) {
        changes->effort += effort;
        if (changes->effort > LIMIT_COPY_ENTRIES || changes->count >= LIMIT_COPY_OBJECTS)
                return error_set(error, E2BIG, "In the sandbox, remove what is not needed, or list it in .gitignore.",
                                 "more than %d files have changed, or more than %d are beside them", LIMIT_COPY_OBJECTS,
                                 LIMIT_COPY_ENTRIES);
        return 0;
}

static int by_name(const void *a, const void *b) {
        return strcmp(git_tree_entry_name(*(const git_tree_entry *const *)a),
                      git_tree_entry_name(*(const git_tree_entry *const *)b));
}

static int listing_load(git_repository *objects, const git_oid *id, const char *prefix, Listing *listing,
                        Error *error) {
        if (!id)
                return 0;
        if (git_tree_lookup(&listing->tree, objects, id) < 0)
                return error_set(error, EBADMSG, NULL, "the folder ./%s is missing or malformed", prefix);

        listing->count = git_tree_entrycount(listing->tree);
        listing->at = xcalloc(listing->count + 1, sizeof(git_tree_entry *));
        bool sound = true;
        for (size_t i = 0; i < listing->count; i++) {
                listing->at[i] = git_tree_entry_byindex(listing->tree, i);
                sound = sound && (i == 0 || git_tree_entry_cmp(listing->at[i - 1], listing->at[i]) < 0);
        }
        qsort(listing->at, listing->count, sizeof(git_tree_entry *), by_name);
        for (size_t i = 1; i < listing->count; i++)
                sound = sound && by_name(&listing->at[i - 1], &listing->at[i]) != 0;
        return sound ? 0 : error_set(error, EBADMSG, NULL, "the folder ./%s has a name twice or out of order", prefix);
}

static int entry_check(const git_tree_entry *entry, const char *path, Error *error) {
        const char *name = git_tree_entry_name(entry);
        if (!name[0] || streq(name, ".") || streq(name, "..") || strchr(name, '/'))
                return error_set(error, EPERM, NULL, "the path '%s' could lead out of the folder", path);
        if (name_is_git(name))
                return error_set(error, EPERM, NULL, "the path '%s' would be in .git", path);
        if (strlen(path) > LIMIT_PATH_BYTES)
                return error_set(error, ENAMETOOLONG, NULL, "the path '%.100s...' is too long", path);
        /* libgit2 and git make different things of other modes. Early versions of git wrote the second. */
        git_filemode_t mode = git_tree_entry_filemode_raw(entry);
        if (mode != git_tree_entry_filemode(entry) && (unsigned)mode != 0100664)
                return error_set(error, EBADMSG, NULL, "'%s' has the mode %o", path, (unsigned)mode);
        return 0;
}

static const git_oid *tree_of(const git_tree_entry *entry) {
        return entry && git_tree_entry_filemode(entry) == GIT_FILEMODE_TREE ? git_tree_entry_id(entry) : NULL;
}

static bool are_equal(const git_tree_entry *a, const git_tree_entry *b) {
        return a && b && git_oid_equal(git_tree_entry_id(a), git_tree_entry_id(b)) &&
               git_tree_entry_filemode_raw(a) == git_tree_entry_filemode_raw(b);
}

static void changes_add(Changes *changes, const char *path, Version before, Version after) {
        if (!before.mode && !after.mode)
                return;
        if ((changes->count & (changes->count - 1)) == 0)
                changes->at = xreallocarray(changes->at, MAX(2 * changes->count, 1), sizeof(Change));
        changes->at[changes->count++] = (Change){ xstrdup(path), before, after };
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static int compare(git_repository *objects, const git_oid *before, const git_oid *after, const char *prefix,
                   unsigned depth, Changes *changes, Error *error) {
        if (depth > LIMIT_COPY_DEPTH)
                return error_set(error, E2BIG, NULL, "more than %d folders are nested", LIMIT_COPY_DEPTH);
        scoped_listing left = { 0 };
        scoped_listing right = { 0 };
        int r = listing_load(objects, before, prefix, &left, error);
        if (r == 0)
                r = listing_load(objects, after, prefix, &right, error);
        if (r == 0)
                r = spend(changes, MAX(left.count, right.count), error);

        while (r == 0 && (left.next < left.count || right.next < right.count)) {
                int order = left.next == left.count     ? 1
                            : right.next == right.count ? -1
                                                        : by_name(&left.at[left.next], &right.at[right.next]);
                const git_tree_entry *old = order <= 0 ? left.at[left.next++] : NULL;
                const git_tree_entry *new = order >= 0 ? right.at[right.next++] : NULL;
                if (are_equal(old, new))
                        continue;

                scoped_free char *path = xasprintf("%s%s", prefix, git_tree_entry_name(new ? new : old));
                if ((r = entry_check(new ? new : old, path, error)) < 0 ||
                    (r = spend(changes, strlen(path) / PATH_BYTES_PER_EFFORT, error)) < 0)
                        break;
                changes_add(changes, path, version_of(old), version_of(new));
                if (tree_of(old) || tree_of(new)) {
                        scoped_free char *inside = xasprintf("%s/", path);
                        r = compare(objects, tree_of(old), tree_of(new), inside, depth + 1, changes, error);
                }
        }
        if (r == 0 && after)
                ids_add(&changes->trees, after);
        return r;
}

int compare_trees(git_repository *objects, const git_oid *before, const git_oid *after, Changes *changes,
                  Error *error) {
        return before && git_oid_equal(before, after) ? 0 : compare(objects, before, after, "", 0, changes, error);
}
