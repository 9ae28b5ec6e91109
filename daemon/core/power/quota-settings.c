#include "daemon/core/power/quota-settings.h"

#include <pwd.h>
#include <string.h>

#include "proto/limits.h"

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
        json_auto_t *by_id = json_object();
        const char *user;
        json_t *quota;
        json_object_foreach(json_object_get(config->quotas, "users"), user, quota) {
                scoped_free char *id = id_of(user), *field = xasprintf("quotas.users.%s", user);
                if (!id || json_object_get(by_id, id)) {
                        error_format(error, EINVAL, "Name each account once, by its name or its uid.", "%s",
                                     id ? "this user has another entry" : "this host has no such user");
                        return settings_blame(settings, field, error);
                }
                json_object_set(by_id, id, quota);
        }
        if (json_is_object(config->quotas))
                json_object_set(config->quotas, "users", by_id);
        return 0;
}

Quota quota_of(const Config *config, uid_t user) {
        Quota quota = { QUOTA_NONE, QUOTA_NONE, QUOTA_NONE, QUOTA_NONE };
        scoped_free char *id = xasprintf("%u", user);
        const json_t *layers[] = { json_object_get(config->quotas, "default"),
                                   json_object_get(json_object_get(config->quotas, "users"), id) };
        for (size_t i = 0; i < N_ELEMENTS(layers); i++)
                if (json_is_object(layers[i]) && rpc_decode(quota_fields, layers[i], &quota, &(Error){ 0 }) < 0)
                        return (Quota){ 0 };
        return quota;
}
