#include "client/cp/sift.h"

#include <string.h>

#include "client/copy/repository.h"

Review sift_review(const Transfer *transfer, const char *folder, bool makes_folder) {
        return (Review){
                .hidden = { folder, json_object_get(transfer->sandbox, "hide"),
                            json_object_get(transfer->sandbox, "unhide") },
                .include = transfer->include,
                .takes_hidden = makes_folder,
        };
}

/* The start of `path`, up to its first name that means .git. NULL without one. */
static char *git_part(const char *path) {
        for (const char *at = path; *at; at += *at == '/') {
                scoped_free char *name = must(strndup(at, strcspn(at, "/")));
                at += strlen(name);
                if (name_is_git(name))
                        return must(strndup(path, (size_t)(at - path)));
        }
        return NULL;
}

static json_t *find_git_places(const Unpack *unpack) {
        Changes arrived = { .count = landing_count(unpack->landing) };
        scoped_free Change *borrowed = arrived.at = xcalloc(arrived.count + 1, sizeof(Change));
        for (size_t i = 0; i < arrived.count; i++)
                borrowed[i].path = (char *)landing_path(unpack->landing, i);
        return repository_places(unpack->review.hidden.folder, &arrived);
}

static void hold_back(Transfer *transfer, const char *path, const char *objection) {
        scoped_free char *why = xasprintf("it %s", objection);
        transfer_leave_out(transfer, path, why);
        transfer->has_held_back = true;
}

void sift(const Unpack *unpack) {
        json_auto_t *places = find_git_places(unpack);
        Review review = unpack->review;
        review.git_places = places;
        scoped_free char *git_above = git_part(review.hidden.folder), *last_git = NULL;

        for (size_t i = 0; i < landing_count(unpack->landing); i++) {
                const char *path = landing_path(unpack->landing, i);
                if (streq(path, unpack->name) || review_names(&review, review.include, path))
                        continue;
                bool is_folder = landing_is_folder(unpack->landing, i);
                scoped_free char *git = git_above ? must(strndup(path, strcspn(path, "/"))) : git_part(path);
                const char *objection = git         ? "is git's own, and git runs what its hooks and settings say"
                                        : is_folder ? NULL
                                                    : review_name_objection(&review, path, true);
                if (!objection)
                        continue;

                if (!git || !streq(git, last_git))
                        hold_back(unpack->transfer, git ? git : path, objection);
                if (git) {
                        free(last_git);
                        last_git = ptr_move(&git);
                }
                unpack->transfer->files -= !is_folder;
                unpack->transfer->bytes -= landing_drop(unpack->landing, i);
        }
}
