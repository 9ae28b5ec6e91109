#include "guest-agent/locals/search.h"

#include <dirent.h>
#include <unistd.h>

#include "guest-agent/locals/store.h"
#include "proto/limits.h"
#include "proto/log.h"
#include "proto/path.h"

typedef struct Pending {
        STAILQ_ENTRY(Pending) link;
        char *path;
} Pending;

typedef struct Search {
        const LocalSettings *settings;
        STAILQ_HEAD(, Pending) pending;
} Search;

DEFINE_SCOPED(DIR, closedir);

static void search_later(Search *search, const char *path) {
        Pending *pending = xnew(Pending);
        pending->path = xstrdup(path);
        STAILQ_INSERT_TAIL(&search->pending, pending, link);
}

static void note_match(const char *path) {
        Error error;
        Place place = place_at(path);
        if (place == PLACE_SHARED && store_add(path, &error) < 0)
                log_warning("%s", error.message);

        /* A mount goes along when a folder above it is renamed. */
        scoped_free char *label = place == PLACE_COVERED ? store_label(path) : NULL;
        if (label && !streq(label, path))
                store_move(label, path);
}

static void search_folder(Search *search, const char *path) {
        scoped(closedir) DIR *folder = opendir(path);
        for (struct dirent *entry; folder && (entry = readdir(folder));) {
                if (streq(entry->d_name, ".") || streq(entry->d_name, "..") ||
                    (entry->d_type != DT_DIR && entry->d_type != DT_UNKNOWN))
                        continue;
                scoped_free char *inner = path_absolute(path, entry->d_name);
                Fit fit = local_fit(search->settings, inner);
                if (fit == FIT_EXACT)
                        note_match(inner);
                else if (fit == FIT_BELOW && (entry->d_type == DT_DIR || place_at(inner) == PLACE_SHARED))
                        search_later(search, inner);
        }
}

/* Level by level, so that it is the deepest folders that a huge tree leaves no time for. */
static void search_workspace(const LocalSettings *settings) {
        Search search = { settings, STAILQ_HEAD_INITIALIZER(search.pending) };
        uint64_t deadline = now_monotonic_ms() + UINT64_C(1000) * LIMIT_LOCAL_SEARCH_SECONDS;
        search_later(&search, settings->workspace);
        for (Pending *next; (next = STAILQ_FIRST(&search.pending));) {
                STAILQ_REMOVE_HEAD(&search.pending, link);
                if (now_monotonic_ms() < deadline)
                        search_folder(&search, next->path);
                free(next->path);
                free(next);
        }
}

static bool lacks_cover(const char *path) {
        scoped_free char *parent = path_absolute(path, "..");
        Place place = place_at(path);
        return place == PLACE_SHARED || (place == PLACE_ABSENT && access(parent, W_OK) == 0);
}

bool search_uncovered(const LocalSettings *settings) {
        search_workspace(settings);
        scoped(store_list_free) char **paths = store_list();
        for (char **path = paths; *path; path++)
                if (local_fit(settings, *path) == FIT_EXACT && lacks_cover(*path))
                        return true;
        return false;
}
