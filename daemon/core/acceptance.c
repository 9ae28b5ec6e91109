#include "daemon/core/acceptance.h"

#include <string.h>

#include "daemon/core/audit.h"
#include "daemon/core/grant.h"
#include "daemon/store/acceptances.h"
#include "proto/path.h"

static const char *writer_of(Daemon *daemon, uid_t owner, const char *path) {
        scoped_free char *folded = path_absolute("/", path);
        const Sandbox *sandbox;
        const Grant *grant;
        TAILQ_FOREACH(sandbox, &daemon->sandboxes, link)
                TAILQ_FOREACH(grant, &sandbox->grants, link)
                        if (sandbox->owner == owner && grant->writable && path_within(folded, grant->path))
                                return sandbox->name;
        return NULL;
}

int acceptance_get(Daemon *daemon, uid_t owner, const char *path, const char *resolved, json_t **record, Error *error) {
        json_auto_t *row = NULL;
        int r = store_acceptance_get(daemon->store, owner, path, &row, error);
        if (r < 0)
                return r;

        const char *writer = writer_of(daemon, owner, path);
        if (!writer && resolved)
                writer = writer_of(daemon, owner, resolved);
        *record = json_pack("{ss? sO? ss?}", "sha256", json_get_string(row, "sha256"), "settings",
                            json_object_get(row, "settings"), "writable_by", writer);
        return 0;
}

int acceptance_list(Daemon *daemon, uid_t owner, json_t **list, Error *error) {
        return store_acceptance_list(daemon->store, owner, list, error);
}

static int check_room(Daemon *daemon, uid_t owner, const char *path, Error *error) {
        json_auto_t *rows = NULL;
        int r = acceptance_list(daemon, owner, &rows, error);
        if (r < 0 || json_array_size(rows) < LIMIT_ACCEPTANCES)
                return r;
        for (size_t i = 0; i < json_array_size(rows); i++)
                if (streq(json_get_string(json_array_get(rows, i), "path"), path))
                        return 0;
        return error_set(error, EDQUOT, "`sbxctl accept --list` lists them, and `--forget` drops one.",
                         "you have already accepted %d settings files", LIMIT_ACCEPTANCES);
}

int acceptance_set(Daemon *daemon, uid_t owner, const char *path, const char *sha256, json_t *settings, Error *error) {
        if (sha256[strspn(sha256, "0123456789abcdef")])
                return error_set(error, EINVAL, NULL, "sha256: expected lower-case hex digits");
        if (!json_is_object(settings) || json_dumpb(settings, NULL, 0, JSON_COMPACT) > LIMIT_SETTINGS_BYTES)
                return error_set(error, EINVAL, NULL, "settings: expected an object of at most %d bytes",
                                 LIMIT_SETTINGS_BYTES);

        int r = check_room(daemon, owner, path, error);
        if (r == 0)
                r = audit_record_for(daemon, owner, NULL,
                                     &(AuditEntry){ "lifecycle", "accept", path, "allow", "user", sha256 }, error);
        if (r == 0)
                r = store_acceptance_put(daemon->store,
                                         json_pack("{sI ss ss sO}", "owner", (json_int_t)owner, "path", path, "sha256",
                                                   sha256, "settings", settings),
                                         error);
        return r < 0 ? r : daemon_sync(daemon, error);
}

int acceptance_remove(Daemon *daemon, uid_t owner, const char *path, Error *error) {
        json_auto_t *row = NULL;
        int r = store_acceptance_get(daemon->store, owner, path, &row, error);
        if (r < 0)
                return r;
        if (!row)
                return error_set(error, ENOENT, "`sbxctl accept --list` lists what is.", "%s is not accepted", path);

        audit_record_for(daemon, owner, NULL, &(AuditEntry){ "lifecycle", "forget", path, "deny", "user" }, NULL);
        r = store_acceptance_delete(daemon->store, owner, path, error);
        return r < 0 ? r : daemon_sync(daemon, error);
}
