#include "client/changes.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "client/print.h"
#include "client/remote/remote.h"
#include "proto/path.h"

static int change_compare(const void *a, const void *b) {
        return strcmp(text_of(*(json_t *const *)a, "path"), text_of(*(json_t *const *)b, "path"));
}

static json_t *changes_sorted(const json_t *changes) {
        size_t count = json_array_size(changes);
        scoped_free json_t **rows = xcalloc(count + 1, sizeof(json_t *));
        for (size_t i = 0; i < count; i++)
                rows[i] = json_array_get(changes, i);
        qsort(rows, count, sizeof(json_t *), change_compare);

        json_t *sorted = json_array();
        for (size_t i = 0; i < count; i++)
                json_array_append(sorted, rows[i]);
        return sorted;
}

static void warn_once(json_t *warned, const json_t *folders, const char *why) {
        for (size_t i = 0; i < json_array_size(folders); i++) {
                const char *folder = json_string_value(json_array_get(folders, i));
                if (folder && !json_object_get(warned, folder))
                        say("warning: %s %s", folder, why);
                json_object_set_new(warned, folder, json_true());
        }
}

int changes_live(Link *link, const char *sandbox, json_t **changes, Error *error) {
        json_auto_t *all = json_array();
        json_auto_t *warned = json_object();
        uint64_t next = 0;
        do {
                json_auto_t *page = NULL;
                int r = link_call(link, "sandbox.changes",
                                  json_pack("{ss sI}", "sandbox", sandbox, "skip", (json_int_t)next), &page, error);
                if (r < 0)
                        return r;
                json_array_extend(all, json_object_get(page, "changes"));
                warn_once(warned, json_object_get(page, "unguarded"),
                          "is shared without the guard, so changes there are not recorded");
                warn_once(warned, json_object_get(page, "incomplete"), "has more changes than could be recorded");
                next = json_get_uint(page, "next");
        } while (next > 0);
        *changes = changes_sorted(all);
        return 0;
}

static const char *path_shown(const char *path, const char *here) {
        return here && !streq(path, here) && path_within(path, here) ? path + strlen(here) + 1 : path;
}

void changes_print(const json_t *changes) {
        char buffer[PATH_MAX];
        const char *here = !remote_host() && getcwd(buffer, sizeof buffer) && !streq(buffer, "/") ? buffer : NULL;
        for (size_t i = 0; i < json_array_size(changes); i++) {
                const json_t *row = json_array_get(changes, i);
                const char *from = json_get_string(row, "from"), *slash = json_get_bool(row, "is_folder") ? "/" : "";
                const char *path = path_shown(text_of(row, "path"), here);
                if (from)
                        print_line("%-8s  %s%s -> %s%s", text_of(row, "change"), path_shown(from, here), slash, path,
                                   slash);
                else
                        print_line("%-8s  %s%s", text_of(row, "change"), path, slash);
        }
}
