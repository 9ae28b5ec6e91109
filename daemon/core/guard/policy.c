/* What a sandbox's settings and grants mean for each of its guards, and what the guards then hide. */
#include <string.h>

#include "daemon/core/guard/guard-private.h"
#include "daemon/core/setup/cache.h"
#include "proto/hidden.h"
#include "proto/path.h"

#define LIST_TIMEOUT_MS 10000 /* for all the guards of a sandbox together */
#define LIST_BYTES (48 * KIB) /* the list must fit in a message to the guest */

bool grant_wants_guard(const Grant *grant) {
        return grant->file || (json_get_bool(grant->sandbox->setup, "guard") && !grant_is_cache(grant));
}

bool guards_need_restart(const Sandbox *sandbox) {
        const Grant *grant;
        TAILQ_FOREACH(grant, &sandbox->grants, link)
                if (grant->live && grant_is_guarded(grant) != grant_wants_guard(grant))
                        return true;
        return false;
}

int guard_check_setup(const json_t *setup, Error *error) {
        static const char *const keys[] = { "hide", "unhide" };
        int r = 0;
        for (size_t k = 0; k < N_ELEMENTS(keys); k++) {
                const json_t *globs = json_object_get(setup, keys[k]);
                for (size_t i = 0; r == 0 && i < json_array_size(globs); i++)
                        r = hidden_glob_check(json_string_value(json_array_get(globs, i)), error);
        }
        return r;
}

/* NULL unless `path` lies strictly below `folder`, which is never the root. */
static const char *below(const char *path, const char *folder) {
        return path_within(path, folder) && !streq(path, folder) ? path + strlen(folder) + 1 : NULL;
}

bool guard_hides(const Sandbox *sandbox, const char *folder, const char *path, bool is_folder) {
        HiddenRules rules = { folder, json_object_get(sandbox->setup, "hide"),
                              json_object_get(sandbox->setup, "unhide") };
        return below(path, folder) && hidden_matches(&rules, below(path, folder), is_folder);
}

/* A file that was granted by name is visible, whatever the patterns say. */
static json_t *revealed_in(const Grant *share) {
        json_t *revealed = json_array();
        if (share->file) {
                json_array_append_new(revealed, json_pack("{ss sb}", "path", strrchr(share->path, '/') + 1, "writable",
                                                          share->writable));
                return revealed;
        }

        const Grant *grant;
        TAILQ_FOREACH(grant, &share->sandbox->grants, link)
                if (grant->file && !grant->revoked && below(grant->path, share->path))
                        json_array_append_new(revealed, json_pack("{ss sb}", "path", below(grant->path, share->path),
                                                                  "writable", grant->writable));
        return revealed;
}

static json_t *glob_below(const char *folder, const char *glob) {
        scoped_free char *escaped = xcalloc(2 * strlen(folder) + 1, 1);
        for (char *out = escaped; *folder; *out++ = *folder++)
                if (strchr("*?[\\", *folder))
                        *out++ = '\\';
        return json_sprintf("%s/%s", escaped, glob);
}

/* A pattern with a path counts from the top of each share. What it hides there must not show in a share that overlaps
 * that one. */
static json_t *hidden_in(const Grant *share) {
        const json_t *globs = json_object_get(share->sandbox->setup, "hide");
        json_t *all = json_deep_copy(globs);
        if (share->file || !share->path)
                return all;

        const Grant *grant;
        TAILQ_FOREACH(grant, &share->sandbox->grants, link) {
                if (grant->file || grant->revoked || !grant->path ||
                    (!below(grant->path, share->path) && !below(share->path, grant->path)))
                        continue;
                for (size_t i = 0; i < json_array_size(globs); i++) {
                        const char *glob = json_string_value(json_array_get(globs, i)), *slash = strchr(glob, '/');
                        if (slash && slash[1])
                                json_array_append_new(all, glob_below(grant->path, glob));
                }
        }
        return all;
}

json_t *guard_policy(const Grant *grant) {
        const json_t *setup = grant->sandbox->setup;
        return must(json_pack("{so sO so sb}", "hide", hidden_in(grant), "unhide", json_object_get(setup, "unhide"),
                              "revealed", revealed_in(grant), "private", !grant->workspace));
}

int guard_full_path(const Grant *grant, const char *untrusted, char **path, Error *error) {
        scoped_free char *full = grant->file ? xstrdup(grant->path) : path_absolute(grant->path, untrusted);
        if (untrusted[0] == '/' || !path_within(full, grant->path))
                return error_set(error, EINVAL, NULL, "the path is not below the share");
        *path = ptr_move(&full);
        return 0;
}

typedef struct Listing {
        size_t count, bytes;
        bool truncated;
} Listing;

static void take_paths(Listing *listing, const Grant *grant, const json_t *untrusted, json_t *paths) {
        for (size_t i = 0; i < json_array_size(untrusted); i++) {
                const char *name = json_string_value(json_array_get(untrusted, i));
                scoped_free char *path = NULL;
                if (!name || guard_full_path(grant, name, &path, NULL) < 0)
                        continue;
                json_auto_t *text = json_string(path);
                listing->bytes += json_dumpb(text, NULL, 0, JSON_ENCODE_ANY);
                if (++listing->count > LIMIT_SHOWN_HIDDEN_FILES || listing->bytes > LIST_BYTES) {
                        listing->truncated = true;
                        return;
                }
                json_array_append(paths, text);
        }
}

json_t *guards_list_hidden(Sandbox *sandbox, uint64_t session, bool all) {
        scoped(guarded_grants_free) Grant **grants = guarded_grants(sandbox);
        json_t *hidden = json_array(), *tracked = json_array();
        uint64_t deadline = deadline_in(LIST_TIMEOUT_MS);
        Listing listing = { 0 };
        for (Grant **next = grants; *next; next++) {
                Grant *grant = *next;
                if (grant->file || !grant_is_visible(grant, all ? grant->session : session))
                        continue;

                uint64_t now = now_monotonic_ms();
                json_auto_t *untrusted = NULL;
                if (now >= deadline || guard_call(grant, "hidden.list", NULL, deadline - now, &untrusted, NULL) < 0 ||
                    json_get_bool(untrusted, "truncated"))
                        listing.truncated = true;
                take_paths(&listing, grant, json_object_get(untrusted, "tracked"), tracked);
                take_paths(&listing, grant, json_object_get(untrusted, "hidden"), hidden);
        }
        return json_pack("{so so sb}", "hidden", hidden, "tracked", tracked, "truncated", listing.truncated);
}
