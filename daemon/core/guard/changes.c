/* A guard stores each change as it happens, so its ledger is read here directly, whether or not it runs. All that is in
 * it is a guard's word, and none of it is used as a path. */
#include "daemon/core/guard/changes.h"

#include <limits.h>
#include <string.h>

#include "daemon/core/guard/guard.h"
#include "daemon/host/ledger.h"
#include "proto/ledger/ledger.h"
#include "proto/limits.h"

typedef struct Page {
        json_t *changes, *incomplete;
        const char *folder;
        uint64_t skip, seen;
        size_t bytes;
        bool full;
} Page;

/* A full ledger takes much memory, so callers take turns. */
static Condition turn;
static bool reading;

static json_t *path_json(const char *folder, const char *path) {
        scoped_free char *text = xasprintf("%.*s%s%s", PATH_MAX, folder, *path ? "/" : "", path);
        text_make_utf8(text);
        return json_string(text);
}

static bool page_add(const LedgerChange *change, void *userdata) {
        Page *page = userdata;
        page->full = page->bytes >= LIMIT_CHANGES_PAGE_BYTES;
        if (page->full || page->seen++ < page->skip)
                return !page->full;

        json_t *row = json_pack("{so ss sb so*}", "path", path_json(page->folder, change->path), "change",
                                change->change, "is_folder", change->folder, "from",
                                change->from ? path_json(page->folder, change->from) : NULL);
        page->bytes += json_dumpb(row, NULL, 0, JSON_COMPACT);
        json_array_append_new(page->changes, row);
        return true;
}

static int page_add_ledger(Page *page, int fd, Error *error) {
        scoped(ledger_free) Ledger *ledger = ledger_new(fd);
        int r = ledger_refresh(ledger, error);
        if (r < 0)
                return error_prefix(error, "cannot tell what the sandbox changed");
        page->folder = ledger_fact(ledger, FACT_FOLDER, NULL);
        if (!page->folder)
                return 0;
        if (ledger_is_incomplete(ledger))
                json_array_append_new(page->incomplete, path_json(page->folder, ""));
        ledger_list(ledger, page_add, page);
        return 0;
}

static int page_fill(Page *page, Host *host, const char *sandbox, Error *error) {
        scoped_free int *fds = NULL;
        size_t count = 0;
        int r = ledgers_open_all(host, sandbox, &fds, &count, error);
        for (size_t i = 0; i < count; i++) {
                scoped_fd fd = fds[i];
                if (r == 0 && !page->full)
                        r = page_add_ledger(page, fd_move(&fd), error);
        }
        return r;
}

static json_t *unguarded_folders(const Sandbox *sandbox) {
        json_t *folders = json_array();
        const Grant *grant;
        TAILQ_FOREACH(grant, &sandbox->grants, link)
                if (grant->path && grant->writable &&
                    (grant->live ? !grant_is_guarded(grant) : !json_get_bool(sandbox->setup, "guard")))
                        json_array_append_new(folders, json_string(grant->path));
        return folders;
}

int changes_list(Sandbox *sandbox, uint64_t skip, json_t **result, Error *error) {
        json_auto_t *changes = json_array();
        json_auto_t *incomplete = json_array();
        Page page = { changes, incomplete, .skip = skip };

        while (reading)
                task_wait(&turn, 0);
        reading = true;
        int r = off_loop(page_fill(&page, sandbox->daemon->host, sandbox->id, error));
        reading = false;
        condition_wake(&turn);
        if (r < 0)
                return r;
        *result = json_pack("{sO sO so so*}", "changes", changes, "incomplete", incomplete, "unguarded",
                            unguarded_folders(sandbox), "next", page.full ? json_integer((json_int_t)page.seen) : NULL);
        return 0;
}
