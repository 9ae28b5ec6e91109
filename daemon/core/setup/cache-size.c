#include "daemon/core/setup/cache-size.h"

#include "daemon/core/audit.h"
#include "daemon/core/setup/cache.h"
#include "daemon/host/cache-folder.h"
#include "proto/log.h"
#include "proto/units.h"

#define PAUSE_MS 5000
#define PAUSE_PER_WALK 20 /* a large cache is measured less often, so that measuring stays a small load */
#define PAUSE_MAX_MS 120000

typedef struct Watch {
        LIST_ENTRY(Watch) link;
        Daemon *daemon;
        uid_t owner;
        const char *name; /* a constant */
} Watch;

static LIST_HEAD(, Watch) watches;

/* References to the grants of this cache whose sandboxes run. The list ends with NULL. */
static Grant **users_of(const Watch *watch) {
        Grant **grants = xnew(Grant *), *grant;
        size_t count = 0;
        Sandbox *sandbox;
        TAILQ_FOREACH(sandbox, &watch->daemon->sandboxes, link)
                TAILQ_FOREACH(grant, &sandbox->grants, link)
                        if (sandbox->owner == watch->owner && sandbox->machine &&
                            streq(cache_name(grant), watch->name)) {
                                grants = xreallocarray(grants, count + 2, sizeof(Grant *));
                                grants[count++] = grant_ref(grant);
                                grants[count] = NULL;
                        }
        return grants;
}

static bool is_in_use(const Watch *watch) {
        scoped_free Grant **grants = users_of(watch);
        for (Grant **grant = grants; *grant; grant++)
                grant_unref(*grant);
        return grants[0];
}

/* Unshares once more, since a start that was under way may have shared the old folder meanwhile. */
static void share_anew(void *argument) {
        scoped(grant_unref) Grant *grant = argument;
        Sandbox *sandbox = grant->sandbox;
        scoped(sandbox_unlock) Sandbox *lock = NULL;
        Error error;
        if (sandbox_lock(sandbox, &lock, &error) < 0 || !sandbox->machine || sandbox->machine->halting)
                return;
        scoped(machine_unref) Machine *machine = machine_ref(sandbox->machine);
        if (grant_unshare(grant, &error) < 0 || grants_share_all(machine, &machine->owner, &error) < 0)
                log_warning("%s: %s", sandbox->name, error.message);
}

static int empty(const Watch *watch, const char *why, Error *error) {
        Host *host = watch->daemon->host;
        int r = off_loop(cache_folder_retire(host, watch->owner, watch->name, error));
        if (r < 0)
                return r;
        audit_record_for(watch->daemon, watch->owner, NULL,
                         &(AuditEntry){ "folder", "empty cache", watch->name, "deny", "sbxd", why }, NULL);

        scoped_free Grant **grants = users_of(watch);
        for (Grant **grant = grants; *grant; grant++) {
                if (grant_unshare(*grant, error) < 0)
                        log_error("%s", error->message);
                task_start(share_anew, *grant);
        }
        return off_loop(cache_folder_purge(host, watch->owner, watch->name, error));
}

static int review(const Watch *watch, Error *error) {
        Host *host = watch->daemon->host;
        uint64_t bytes = 0, limit = watch->daemon->config->cache_bytes;
        int r = off_loop(cache_folder_purge(host, watch->owner, watch->name, error));
        if (r == 0)
                r = off_loop(cache_folder_measure(host, watch->owner, watch->name, &bytes, error));
        if (r == -ETIMEDOUT)
                return empty(watch, "it has too many files to measure", error);
        if (r < 0 || bytes <= limit)
                return r;

        scoped_free char *why =
                xasprintf("it held %s, and cache_size is %s", size_format(bytes).text, size_format(limit).text);
        return empty(watch, why, error);
}

static void watch_run(void *argument) {
        scoped_free Watch *watch = argument;
        uint64_t walk_ms = 0;
        for (bool last = false; !last || is_in_use(watch);) {
                uint64_t deadline = deadline_in(MIN(MAX(PAUSE_MS, PAUSE_PER_WALK * walk_ms), PAUSE_MAX_MS));
                while (task_wait(&(Condition){ 0 }, deadline))
                        continue;
                last = !is_in_use(watch);
                Error error;
                if (review(watch, &error) < 0)
                        log_error("%s", error.message);
                walk_ms = now_monotonic_ms() - deadline;
        }
        LIST_REMOVE(watch, link);
}

void cache_size_watch(const Grant *grant) {
        Watch *watch;
        LIST_FOREACH(watch, &watches, link)
                if (watch->owner == grant->sandbox->owner && streq(watch->name, cache_name(grant)))
                        return;
        watch = xnew(Watch);
        *watch = (Watch){ .daemon = grant->sandbox->daemon, .owner = grant->sandbox->owner, .name = cache_name(grant) };
        LIST_INSERT_HEAD(&watches, watch, link);
        task_start(watch_run, watch);
}

void cache_sizes_adopt(Daemon *daemon) {
        const Sandbox *sandbox;
        const Grant *grant;
        TAILQ_FOREACH(sandbox, &daemon->sandboxes, link)
                TAILQ_FOREACH(grant, &sandbox->grants, link)
                        if (sandbox->machine && grant_is_cache(grant))
                                cache_size_watch(grant);
}
