#include "daemon/core/setup/cache.h"

#include <string.h>

#include "daemon/core/audit.h"
#include "daemon/core/setup/cache-size.h"
#include "daemon/host/cache-folder.h"
#include "proto/guest.h"

#define GRANT_PREFIX "cache:"

typedef struct Cache {
        const char *name, *guest_path;
} Cache;

/* Each lies beside or below the tool's settings, which are not shared. */
static const Cache caches[] = {
        { "npm", GUEST_HOME "/.npm/_cacache" },    { "pip", GUEST_HOME "/.cache/pip" },
        { "maven", GUEST_HOME "/.m2/repository" }, { "cargo", GUEST_HOME "/.cargo/registry" },
        { "go", GUEST_HOME "/go/pkg/mod" },
};

static const Cache *cache_find(const char *name) {
        for (size_t i = 0; i < N_ELEMENTS(caches); i++)
                if (streq(caches[i].name, name))
                        return &caches[i];
        return NULL;
}

static const Cache *cache_of(const Grant *grant) {
        return starts_with(grant->path, GRANT_PREFIX) ? cache_find(grant->path + strlen(GRANT_PREFIX)) : NULL;
}

bool grant_is_cache(const Grant *grant) {
        return cache_of(grant);
}

const char *cache_name(const Grant *grant) {
        const Cache *cache = cache_of(grant);
        return cache ? cache->name : NULL;
}

const char *cache_guest_path(const Grant *grant) {
        const Cache *cache = cache_of(grant);
        return cache ? cache->guest_path : NULL;
}

int caches_check(const json_t *names, Error *error) {
        for (size_t i = 0; i < json_array_size(names); i++) {
                const char *name = json_string_value(json_array_get(names, i));
                if (!cache_find(name))
                        return error_set(error, EINVAL, "The caches are npm, pip, maven, cargo and go.",
                                         "there is no cache '%s'", name);
        }
        return 0;
}

static bool cache_is_wanted(const Sandbox *sandbox, const Cache *cache) {
        const json_t *names = json_object_get(sandbox->setup, "caches");
        for (size_t i = 0; i < json_array_size(names); i++)
                if (streq(json_string_value(json_array_get(names, i)), cache->name))
                        return true;
        return false;
}

static Grant *cache_grant_find(const Sandbox *sandbox, const Cache *cache) {
        Grant *grant;
        TAILQ_FOREACH(grant, &sandbox->grants, link)
                if (cache_of(grant) == cache && !grant->revoked)
                        return grant;
        return NULL;
}

static int cache_grant(Sandbox *sandbox, const Cache *cache, Error *error) {
        scoped_free char *path = xasprintf(GRANT_PREFIX "%s", cache->name);
        int r = audit_record(sandbox, &(AuditEntry){ "folder", "grant", path, "allow", "user", access_name(true) },
                             error);
        if (r < 0)
                return r;

        Grant *grant = grant_new(sandbox, path, true, 0, 0);
        r = grant_save(grant, error);
        if (r < 0)
                grant_unlist(grant);
        return r;
}

int caches_update_grants(Sandbox *sandbox, Error *error) {
        int r = 0;
        for (size_t i = 0; r == 0 && i < N_ELEMENTS(caches); i++) {
                Grant *grant = cache_grant_find(sandbox, &caches[i]);
                bool wanted = cache_is_wanted(sandbox, &caches[i]);
                if (grant && !wanted)
                        r = grant_revoke(grant, "user", NULL, error);
                else if (wanted && !grant)
                        r = cache_grant(sandbox, &caches[i], error);
        }
        return r;
}

int cache_open(const Grant *grant, const Owner *owner, Folder **out, Error *error) {
        Host *host = grant->sandbox->daemon->host;
        const char *name = cache_name(grant);
        scoped(folder_free) Folder *folder = xnew(Folder);
        *folder = (Folder){ .fd = -1, .can_write = true };
        int r = off_loop(cache_folder_open(host, owner, name, folder, error));
        if (r < 0)
                return r;
        cache_size_watch(grant);
        *out = ptr_move(&folder);
        return 0;
}
