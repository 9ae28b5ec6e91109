/* Creating a sandbox and changing its settings. All of a change is checked before any of it is made. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "daemon/core/agent/agent.h"
#include "daemon/core/audit.h"
#include "daemon/core/grant-plan.h"
#include "daemon/core/guard/guard.h"
#include "daemon/core/image/recipe.h"
#include "daemon/core/lifecycle.h"
#include "daemon/core/network.h"
#include "daemon/core/power/pause.h"
#include "daemon/core/power/quota.h"
#include "daemon/core/power/use.h"
#include "daemon/core/setup/copy.h"
#include "daemon/core/setup/setup.h"
#include "daemon/store/sandboxes.h"
#include "proto/units.h"

#define LIMIT_HINT "Ask for less, or have the administrator raise `limits` in sbxd.yaml."

static int resources_check(const Sandbox *sandbox, const Resources *wanted, Error *error) {
        const Resources *limits = &sandbox->daemon->config->limits;
        if (wanted->cpus > limits->cpus)
                return error_set(error, EDQUOT, LIMIT_HINT, "%" PRIu64 " CPUs requested, but the limit is %" PRIu64,
                                 wanted->cpus, limits->cpus);
        if (wanted->memory > limits->memory)
                return error_set(error, EDQUOT, LIMIT_HINT, "%s of memory requested, but the limit is %s",
                                 size_format(wanted->memory).text, size_format(limits->memory).text);
        if (wanted->disk > limits->disk)
                return error_set(error, EDQUOT, LIMIT_HINT, "a disk of %s requested, but the limit is %s",
                                 size_format(wanted->disk).text, size_format(limits->disk).text);
        if (wanted->disk && wanted->disk < sandbox->resources.disk && sandbox->image)
                return error_set(error, EINVAL, "Make a new sandbox for a smaller disk.",
                                 "a disk can only grow, and this one is %s", size_format(sandbox->resources.disk).text);
        return 0;
}

static uint64_t whole_mib(uint64_t bytes) {
        return bytes / MIB * MIB;
}

static Resources resources_merge(const Resources *old, const Resources *wanted) {
        return (Resources){
                .cpus = wanted->cpus ? wanted->cpus : old->cpus,
                .memory = whole_mib(wanted->memory ? wanted->memory : old->memory),
                .disk = whole_mib(wanted->disk ? wanted->disk : old->disk),
        };
}

static int env_merge(const Sandbox *sandbox, const SandboxSettings *settings, json_t **merged, Error *error) {
        json_auto_t *env = json_copy(sandbox->env);
        for (size_t i = 0; i < json_array_size(settings->remove_env); i++) {
                const char *name = json_string_value(json_array_get(settings->remove_env, i));
                if (json_object_del(env, name) < 0)
                        return error_set(error, ENOENT, "`sbxctl show` lists its variables.", "'%s' has no variable %s",
                                         sandbox->name, name);
        }
        json_object_update(env, settings->env);

        if (json_object_size(env) > LIMIT_ENV_VARIABLES || json_dumpb(env, NULL, 0, JSON_COMPACT) > LIMIT_ENV_BYTES)
                return error_set(error, EDQUOT, "Remove some.", "a sandbox can have at most %d variables, of %s in all",
                                 LIMIT_ENV_VARIABLES, size_format(LIMIT_ENV_BYTES).text);
        *merged = ptr_move(&env);
        return 0;
}

static int values_store(Sandbox *sandbox, const SandboxSettings *settings, json_t *env, json_t *setup, Error *error) {
        /* Saved from a copy, so that a failure leaves the sandbox as it was. */
        Sandbox changed = *sandbox;
        const char *label = settings->label ? settings->label : sandbox->label;
        changed.label = label && label[0] ? xstrdup(label) : NULL;
        changed.env = env;
        changed.setup = setup;
        changed.resources = resources_merge(&sandbox->resources, &settings->resources);
        int r = sandbox_save(&changed, error);
        if (r < 0) {
                free(changed.label);
                return r;
        }

        free(sandbox->label);
        json_decref(sandbox->env);
        json_decref(sandbox->setup);
        sandbox->label = changed.label;
        sandbox->env = json_incref(env);
        sandbox->setup = json_incref(setup);
        sandbox->resources = changed.resources;
        return 0;
}

static bool values_change(const Sandbox *sandbox, const SandboxSettings *settings, const json_t *env) {
        Resources resources = resources_merge(&sandbox->resources, &settings->resources);
        return (settings->label && !streq(settings->label, sandbox->label ? sandbox->label : "")) ||
               !json_equal(env, sandbox->env) || memcmp(&resources, &sandbox->resources, sizeof(resources)) != 0;
}

/* A change that has passed every check. */
typedef struct Plan {
        SandboxSettings settings; /* with lists of secrets of its own */
        json_t *env, *setup;
        GrantPlan *grants;
        QuotaHold *growth;
} Plan;

static void plan_clear(Plan *plan) {
        json_decref(plan->settings.secrets);
        json_decref(plan->settings.remove_secrets);
        json_decref(plan->env);
        json_decref(plan->setup);
        quota_release(plan->growth);
        if (plan->grants)
                grant_plan_free(plan->grants);
}

static int setup_plan(Sandbox *sandbox, const SandboxSettings *settings, bool creating, json_t **setup, Error *error) {
        int r = sandbox_setup_merge(sandbox->setup, &settings->setup, setup, error);
        if (r == 0)
                r = copies_plan(sandbox, settings, *setup, error);
        if (r == 0)
                r = agents_check_change(sandbox, settings, *setup, error);
        if (r < 0 || (!creating && json_equal(*setup, sandbox->setup)))
                return r;
        r = setup_check(*setup, error);
        if (r == 0)
                r = guard_check_setup(*setup, error);
        return r < 0 ? r : recipe_check(sandbox->daemon, *setup, error);
}

/* Only a guest that runs can take a folder. */
static bool shares_more(const SandboxSettings *settings) {
        return settings->workspace || json_array_size(settings->mounts) > 0 ||
               json_array_size(settings->setup.caches) > 0;
}

static int plan_make(Sandbox *sandbox, const Owner *owner, const SandboxSettings *settings, bool creating, Plan *plan,
                     Error *error) {
        if (sandbox_is_paused(sandbox) && shares_more(settings))
                return refuse_paused(sandbox, error);
        int r = resources_check(sandbox, &settings->resources, error);
        Resources resources = resources_merge(&sandbox->resources, &settings->resources);
        if (r == 0)
                r = quota_reserve_change(sandbox, &resources, &plan->growth, error);
        if (r == 0)
                r = env_merge(sandbox, settings, &plan->env, error);
        if (r == 0)
                r = setup_plan(sandbox, settings, creating, &plan->setup, error);
        if (r < 0)
                return r;

        plan->settings = *settings;
        agents_plan_secrets(sandbox, settings, plan->setup, &plan->settings.secrets, &plan->settings.remove_secrets);
        r = network_check_settings(sandbox, &plan->settings, error);
        return r < 0 ? r : grant_plan_from_settings(sandbox, owner, settings, &plan->grants, error);
}

static int settings_apply(Sandbox *sandbox, const Owner *owner, const SandboxSettings *settings, bool creating,
                          Error *error) {
        __attribute__((cleanup(plan_clear))) Plan plan = { 0 };
        int r = plan_make(sandbox, owner, settings, creating, &plan, error);
        if (r < 0)
                return r;

        json_auto_t *before = json_incref(sandbox->setup);
        bool setup_changes = creating || !json_equal(plan.setup, sandbox->setup);
        /* A copy that is stored will be sent, so the monitor knows first. But it needs a sandbox that is stored. */
        r = creating ? 0 : copies_tell_monitor(sandbox, settings, before, plan.setup, error);
        if (r == 0 && (setup_changes || values_change(sandbox, settings, plan.env))) {
                AuditEntry entry = { "lifecycle", creating ? "create" : "set", NULL, "allow", "user" };
                r = audit_record(sandbox, &entry, error);
                if (r == 0)
                        r = values_store(sandbox, settings, plan.env, plan.setup, error);
        }
        if (r == 0 && creating)
                r = copies_tell_monitor(sandbox, settings, before, plan.setup, error);
        if (r < 0)
                return r;
        quota_release(ptr_move(&plan.growth));

        /* First, since what is stored as hidden must be hidden whatever else fails. */
        r = setup_changes ? guards_publish(sandbox, NULL, error) : 0;
        if (r == 0)
                r = network_apply_settings(sandbox, &plan.settings, error);
        /* Agents bring rules of their own. */
        if (setup_changes && !creating)
                network_publish(sandbox);
        if (r == 0)
                r = grant_plan_apply(plan.grants, error);
        if (r == 0)
                r = copies_apply(sandbox, before, error);
        if (r == 0 && (setup_changes || settings->workspace || settings->no_workspace))
                r = setup_apply(sandbox, owner, error);
        if (r == 0 && creating)
                r = store_sandbox_set_partial(sandbox->daemon->store, sandbox->id, false, error);
        if (r < 0)
                return r;

        disks_grow_live(sandbox);
        sandbox_set_state(sandbox, sandbox->state);
        /* An ephemeral sandbox is not worth a wait for the disk. */
        return sandbox->ephemeral ? 0 : daemon_sync(sandbox->daemon, error);
}

int sandbox_set(Sandbox *sandbox, const Owner *owner, const SandboxSettings *settings, Error *error) {
        scoped(sandbox_unlock) Sandbox *lock = NULL;
        int r = sandbox_lock(sandbox, &lock, error);
        return r < 0 ? r : settings_apply(sandbox, owner, settings, false, error);
}

static void name_invent(Daemon *daemon, uid_t owner, const char *workspace, char name[LIMIT_NAME_BYTES + 1]) {
        scoped_free char *folder = xstrdup(workspace ? workspace : "");
        char stem[40] = "";
        size_t used = 0;
        for (size_t length = strlen(folder); length > 0 && folder[length - 1] == '/'; length--)
                folder[length - 1] = '\0';

        const char *last = strrchr(folder, '/');
        for (const char *c = last ? last + 1 : ""; *c && used + 1 < sizeof(stem); c++) {
                stem[used] = *c;
                if (name_is_valid(stem))
                        used++;
                else if (used > 0 && stem[used - 1] != '-')
                        stem[used++] = '-';
                stem[used] = '\0';
        }
        while (used > 0 && stem[used - 1] == '-')
                stem[--used] = '\0';

        const char *base = used ? stem : "sandbox";
        snprintf(name, LIMIT_NAME_BYTES + 1, "%s", base);
        for (unsigned number = 2; sandbox_find(daemon, owner, name, NULL, NULL) == 0; number++)
                snprintf(name, LIMIT_NAME_BYTES + 1, "%s-%u", base, number);
}

static int room_check(Daemon *daemon, uid_t owner, const char *name, Error *error) {
        size_t count = 0;
        Sandbox *sandbox;
        TAILQ_FOREACH(sandbox, &daemon->sandboxes, link)
                count += sandbox->owner == owner;
        if (count >= LIMIT_SANDBOXES_PER_USER)
                return error_set(error, EDQUOT, "Remove one with `sbxctl rm`.", "you already have %zu sandboxes",
                                 count);
        if (name && sandbox_find(daemon, owner, name, NULL, NULL) == 0)
                return error_set(error, EEXIST, "Choose another name, or remove that one with `sbxctl rm`.",
                                 "you already have a sandbox named '%s'", name);
        return 0;
}

int sandbox_create(Daemon *daemon, const Owner *owner, const char *name, bool ephemeral,
                   const SandboxSettings *settings, Sandbox **out, Error *error) {
        uid_t payer = settings->builds_for ? settings->builds_for->uid : owner->uid;
        Resources defaults = quota_defaults(daemon, payer, settings->builds_for);
        Resources resources = resources_merge(&defaults, &settings->resources);
        scoped(quota_release) QuotaHold *hold = NULL;
        int r = settings->builds_for ? 0 : quota_reserve_sandbox(daemon, payer, &resources, &hold, error);
        if (r == 0)
                r = room_check(daemon, owner->uid, name, error);
        if (r < 0)
                return r;

        char id[ID_SIZE], invented[LIMIT_NAME_BYTES + 1];
        random_hex(id, sizeof(id));
        const char *copied = json_get_string(json_array_get(settings->copies, 0), "path");
        if (!name)
                name_invent(daemon, owner->uid, settings->workspace ? settings->workspace : copied, invented);

        json_auto_t *row = json_pack("{ss sI ss sI sb s{} sI sI sI}", "id", id, "owner", (json_int_t)owner->uid, "name",
                                     name ? name : invented, "created", (json_int_t)now_realtime_ms(), "ephemeral",
                                     ephemeral, "env", "cpus", (json_int_t)resources.cpus, "memory",
                                     (json_int_t)resources.memory, "disk", (json_int_t)resources.disk);
        json_object_set_new(row, "setup", json_pack("{ss}", "distribution", daemon->config->distribution));

        /* Listed at once, which reserves the name while its folders are opened. */
        Sandbox *sandbox = sandbox_load(daemon, row);
        sandbox->payer = payer;
        sandbox->is_builder = settings->builds_for;
        quota_release(ptr_move(&hold));
        scoped(sandbox_unlock) Sandbox *lock = NULL;
        r = sandbox_lock(sandbox, &lock, error);
        if (r == 0)
                r = settings_apply(sandbox, owner, settings, true, error);
        if (r < 0) {
                sandbox_forget(sandbox, NULL);
                return r;
        }

        sandbox_review_idleness(sandbox);
        *out = sandbox_ref(sandbox);
        return 0;
}
