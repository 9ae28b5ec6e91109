/* The guest's word on how a file began is as hostile as the rest, but it gains nothing by a lie: the host's file
 * changes only by the difference that `diff` shows. */
#include "client/copy/merge.h"

#include <jansson.h>
#include <string.h>
#include <strings.h>

#include "proto/io.h"
#include "proto/limits.h"
#include "proto/units.h"

static bool same_content(const Version *a, const Version *b) {
        if (!a->mode || !b->mode)
                return a->mode == b->mode;
        return version_is_file(a) == version_is_file(b) && git_oid_equal(&a->id, &b->id);
}

static int identify(const char *folder, const char *path, const Present *present, Version *version, Error *error) {
        if (!S_ISREG(present->mode) && !S_ISLNK(present->mode))
                return 0;
        version->mode = S_ISLNK(present->mode)    ? GIT_FILEMODE_LINK
                        : present->mode & S_IXUSR ? GIT_FILEMODE_BLOB_EXECUTABLE
                                                  : GIT_FILEMODE_BLOB;
        scoped_free char *full = xasprintf("%s/%s", folder, path);
        int r = present->data ? git_odb_hash(&version->id, present->data, present->size, GIT_OBJECT_BLOB)
                              : git_odb_hashfile(&version->id, full, GIT_OBJECT_BLOB);
        return r < 0 ? error_git(error, path) : 0;
}

static bool host_has(const Landing *landing, const char *folder, const char *path, const Version *version) {
        Present present = { 0 };
        Version here = { 0 };
        Error unreadable;
        int r = landing_look(landing, path, LIMIT_COPY_TEXT_BYTES, &present, &unreadable);
        scoped_free char *data = present.data;
        return r == 0 && identify(folder, path, &present, &here, &unreadable) == 0 && same_content(&here, version);
}

int merge_catch_up(const Returned *returned, const char *folder, Changes *changes, Error *error) {
        scoped_changes saved = { 0 };
        scoped(landing_free) Landing *landing = NULL;
        int r = compare_trees(returned->objects, &returned->base, &returned->saved, &saved, error);
        /* Without the folder, the changes can still be shown. */
        if (r < 0 || saved.count == 0 || landing_open(folder, &landing, &(Error){ 0 }) < 0)
                return r;

        json_auto_t *by_path = json_object();
        for (size_t i = 0; i < saved.count; i++)
                if (saved.at[i].after.mode && !same_content(&saved.at[i].before, &saved.at[i].after))
                        json_object_set_new_nocheck(by_path, saved.at[i].path, json_integer((json_int_t)i));

        size_t kept = 0;
        for (size_t i = 0; i < changes->count; i++) {
                Change change = changes->at[i];
                const json_t *index = json_object_get(by_path, change.path);
                if (index && host_has(landing, folder, change.path, &saved.at[json_integer_value(index)].after))
                        change.before = saved.at[json_integer_value(index)].after;
                if (change.before.mode == change.after.mode && same_content(&change.before, &change.after))
                        free(change.path);
                else
                        changes->at[kept++] = change;
        }
        changes->count = kept;
        return 0;
}

static bool as_text(const void *data, size_t size, git_merge_file_input *input) {
        *input = (git_merge_file_input){ .version = GIT_MERGE_FILE_INPUT_VERSION, .ptr = data, .size = size };
        return data && size <= LIMIT_COPY_TEXT_BYTES && !memchr(data, '\0', size);
}

static bool blob_as_text(const git_blob *blob, git_merge_file_input *input) {
        return blob && as_text(git_blob_rawcontent(blob), (size_t)git_blob_rawsize(blob), input);
}

/* Gives the conflict, or NULL with the result in *id. */
static const char *merge_lines(const Returned *returned, const Version *before, const Version *after,
                               const Present *present, git_oid *id) {
        scoped(git_blob_free) git_blob *old = returned_blob(returned, &before->id);
        scoped(git_blob_free) git_blob *new = returned_blob(returned, &after->id);
        git_merge_file_input ancestor, ours, theirs;
        if (!blob_as_text(old, &ancestor) || !blob_as_text(new, &theirs) ||
            !as_text(present->data, present->size, &ours))
                return "changed both here and in the sandbox, and is binary or too large to merge";

        git_merge_file_result result = { 0 };
        bool clean = git_merge_file(&result, &ancestor, &ours, &theirs, NULL) == 0 && result.automergeable &&
                     git_odb_write(id, returned->odb, result.ptr ? result.ptr : "", result.len, GIT_OBJECT_BLOB) == 0;
        git_merge_file_result_free(&result);
        return clean ? NULL : "the same lines changed here and in the sandbox";
}

static const char *both_changed(const Returned *returned, const Version *before, const Version *here,
                                const Present *present, Outcome *outcome) {
        Version after = outcome->version;
        if (!before->mode)
                return "added both here and in the sandbox, with different content";
        if (!here->mode)
                return "changed in the sandbox, but deleted here";
        if (!after.mode)
                return "deleted in the sandbox, but changed here";
        if (!version_is_file(before) || !version_is_file(here) || !version_is_file(&after))
                return "changed both here and in the sandbox, and is a symlink";
        outcome->merged = true;
        return merge_lines(returned, before, &after, present, &outcome->version.id);
}

int merge_decide(const Returned *returned, const Landing *landing, const char *folder, const Change *change,
                 Outcome *outcome, Error *error) {
        Present present = { 0 };
        Version here = { 0 }, before = change->before;
        int r = landing_look(landing, change->path, LIMIT_COPY_TEXT_BYTES, &present, error);
        scoped_free char *data = present.data;
        if (r < 0 || (r = identify(folder, change->path, &present, &here, error)) < 0)
                return r;

        *outcome = (Outcome){ .version = change->after,
                              .kept_mode = S_ISREG(present.mode) ? present.mode & 0777 : 0,
                              .inode = present.inode };
        /* A folder in the way of a new file may yet be emptied, which the landing finds out. */
        if (before.mode == GIT_FILEMODE_COMMIT || change->after.mode == GIT_FILEMODE_COMMIT)
                outcome->conflict = "is a submodule's commit, which only a branch can take";
        else if (present.mode && !here.mode && !S_ISDIR(present.mode))
                outcome->conflict = "is a special file here";
        else if (!same_content(&here, &before) && !same_content(&here, &change->after))
                outcome->conflict = both_changed(returned, &before, &here, &present, outcome);

        if (before.mode == change->after.mode && version_is_file(&here) && version_is_file(&before))
                outcome->version.mode = here.mode;
        outcome->needed = !same_content(&here, &outcome->version) || here.mode != outcome->version.mode;
        return 0;
}

typedef struct Entry {
        Inode inode;
        const char *path;
} Entry;

/* Two paths are one entry of a folder if they lead to a file that has no other. Hard links leave only the spelling. */
static int entry_compare(const void *first, const void *second) {
        const Entry *a = first, *b = second;
        if (a->inode.device != b->inode.device)
                return a->inode.device < b->inode.device ? -1 : 1;
        if (a->inode.number != b->inode.number)
                return a->inode.number < b->inode.number ? -1 : 1;
        return a->inode.links == 1 && b->inode.links == 1 ? 0 : strcasecmp(a->path, b->path);
}

void merge_follow_respellings(const Changes *changes, Outcome *outcomes) {
        scoped_free Entry *removed = xcalloc(changes->count, sizeof(Entry));
        size_t count = 0;
        for (size_t i = 0; i < changes->count; i++)
                if (outcomes[i].needed && !outcomes[i].conflict && !outcomes[i].version.mode)
                        removed[count++] = (Entry){ outcomes[i].inode, changes->at[i].path };
        qsort(removed, count, sizeof(Entry), entry_compare);

        for (size_t i = 0; i < changes->count; i++) {
                const Change *change = &changes->at[i];
                Entry entry = { outcomes[i].inode, change->path };
                if (!change->before.mode && change->after.mode != GIT_FILEMODE_COMMIT && entry.inode.links > 0 &&
                    bsearch(&entry, removed, count, sizeof(Entry), entry_compare))
                        outcomes[i] = (Outcome){ .needed = true,
                                                 .version = change->after,
                                                 .kept_mode = outcomes[i].kept_mode };
        }
}

/* Whoever could read the file may run it. */
static mode_t with_execute(mode_t mode, bool executable) {
        if (executable == !!(mode & S_IXUSR))
                return mode;
        return executable ? mode | S_IXUSR | (mode & 0444) >> 2 : mode & ~(mode_t)0111;
}

int merge_stage(const Returned *returned, Landing *landing, const char *path, const Outcome *outcome, uint64_t *bytes,
                Error *error) {
        if (!outcome->version.mode)
                return landing_add_removal(landing, path, error);

        scoped(git_blob_free) git_blob *blob = returned_blob(returned, &outcome->version.id);
        if (!blob)
                return error_set(error, EFBIG, "Leave it out with --exclude.",
                                 "%s is larger than %s, or the guest did not send it", path,
                                 size_format(LIMIT_COPY_FILE_BYTES).text);
        size_t size = (size_t)git_blob_rawsize(blob);
        if ((*bytes += size) > LIMIT_COPY_RETURN_BYTES)
                return error_set(error, EFBIG, "Leave some out with --exclude.", "the changed files are more than %s",
                                 size_format(LIMIT_COPY_RETURN_BYTES).text);
        if (outcome->version.mode == GIT_FILEMODE_LINK) {
                scoped_free char *target = must(strndup(git_blob_rawcontent(blob), size));
                return landing_add_symlink(landing, path, target, error);
        }

        mode_t mode = with_execute(outcome->kept_mode ? outcome->kept_mode : 0666,
                                   outcome->version.mode == GIT_FILEMODE_BLOB_EXECUTABLE);
        scoped_fd fd = landing_add_file(landing, path, mode, error);
        if (fd < 0)
                return fd;
        int r = outcome->kept_mode && fchmod(fd, mode) < 0 ? -errno : write_all(fd, git_blob_rawcontent(blob), size);
        return r < 0 ? error_system(error, r, "cannot write %s", path) : 0;
}
