#include "daemon/core/power/quota-settings.h"

#include <pwd.h>
#include <string.h>

#include "daemon/core/task.h"
#include "proto/limits.h"
#include "proto/log.h"

#define TOTAL_MAX (UINT64_C(1) << 60)

static const RpcField quota_fields[] = {
        { "sandboxes", RPC_UINT, RPC_OPTIONAL, offsetof(Quota, sandboxes), "Running or not.", 0,
          LIMIT_SANDBOXES_PER_USER },
        { "cpus", RPC_UINT, RPC_OPTIONAL, offsetof(Quota, cpus), "Of all that run.", 1, TOTAL_MAX },
        { "memory", RPC_SIZE, RPC_OPTIONAL, offsetof(Quota, memory), "Of all that run.", MEMORY_MIN, TOTAL_MAX },
        { "disk", RPC_SIZE, RPC_OPTIONAL, offsetof(Quota, disk), "All disks, snapshots and own images.", 2 * DISK_MIN,
          TOTAL_MAX },
        { 0 },
};

static const RpcField user_quota = { .type = RPC_OBJECT, .fields = quota_fields };

const RpcField quotas_fields[] = {
        { "default", RPC_OBJECT, RPC_OPTIONAL, 0, "For each user.", .fields = quota_fields },
        { "users", RPC_MAP, RPC_OPTIONAL, 0, "What differs for a user.", 0, LIMIT_QUOTA_USERS, .item = &user_quota },
        { 0 },
};

static char *id_of(const char *user) {
        size_t digits = strspn(user, "0123456789");
        if (digits > 0 && digits <= 10 && !user[digits])
                return xasprintf("%llu", strtoull(user, NULL, 10));

        struct passwd entry, *found = NULL;
        char strings[16384];
        getpwnam_r(user, &entry, strings, sizeof(strings), &found);
        return found ? xasprintf("%u", found->pw_uid) : NULL;
}

int quotas_resolve(const Settings *settings, Config *config, Error *error) {
        config->quotas = json_object_get(settings->document, "quotas");
        json_auto_t *by_id = json_object(), *unknown = json_object();
        const char *user;
        json_t *quota;
        json_object_foreach(json_object_get(config->quotas, "users"), user, quota) {
                scoped_free char *id = id_of(user), *field = xasprintf("quotas.users.%s", user);
                if (id && json_object_get(by_id, id)) {
                        error_format(error, EINVAL, "Name each account once, by its name or its uid.",
                                     "this user has another entry");
                        return settings_blame(settings, field, error);
                }
                if (!id)
                        log_warning("%s: this host has no such user", field);
                json_object_set(id ? by_id : unknown, id ? id : user, quota);
        }
        if (json_is_object(config->quotas))
                json_object_update_new(config->quotas, json_pack("{sO sO}", "by_id", by_id, "unknown", unknown));
        return 0;
}

json_t *quotas_unknown(const Config *config) {
        return json_object_get(config->quotas, "unknown");
}

int quotas_check_reload(const Config *old, const Config *new, Error *error) {
        const char *user;
        json_t *quota;
        json_object_foreach(quotas_unknown(new), user, quota)
                if (!json_object_get(json_object_get(old->quotas, "users"), user))
                        return error_set(error, EINVAL, "Check the spelling, or give the uid.",
                                         "quotas.users.%s: this host has no such user", user);
        return 0;
}

static char *name_of(uid_t user) {
        struct passwd entry, *found = NULL;
        char strings[16384];
        getpwuid_r(user, &entry, strings, sizeof(strings), &found);
        return found ? xstrdup(found->pw_name) : NULL;
}

/* A directory server may come up after sbxd, and its users must not escape their quotas by that. */
static void resolve_late(const Daemon *daemon, uid_t user, const char *id) {
        if (json_object_size(quotas_unknown(daemon->config)) == 0 ||
            json_object_get(json_object_get(daemon->config->quotas, "by_id"), id))
                return;
        scoped_free char *name = off_loop(name_of(user));
        json_t *quota = name ? json_object_get(quotas_unknown(daemon->config), name) : NULL;
        if (!quota)
                return;
        json_object_set(json_object_get(daemon->config->quotas, "by_id"), id, quota);
        json_object_del(quotas_unknown(daemon->config), name);
}

Quota quota_of(const Daemon *daemon, uid_t user) {
        scoped_free char *id = xasprintf("%u", user);
        resolve_late(daemon, user, id);

        Quota quota = { QUOTA_NONE, QUOTA_NONE, QUOTA_NONE, QUOTA_NONE };
        const json_t *layers[] = { json_object_get(daemon->config->quotas, "default"),
                                   json_object_get(json_object_get(daemon->config->quotas, "by_id"), id) };
        for (size_t i = 0; i < N_ELEMENTS(layers); i++)
                if (json_is_object(layers[i]) && rpc_decode(quota_fields, layers[i], &quota, &(Error){ 0 }) < 0)
                        return (Quota){ 0 };
        return quota;
}
