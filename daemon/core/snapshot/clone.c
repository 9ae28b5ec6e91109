/* A clone is made as an ephemeral sandbox, and one change of its row makes it a lasting one once it is whole. So a kill
 * of sbxd leaves no half of one. */
#include "daemon/core/audit.h"
#include "daemon/core/grant.h"
#include "daemon/core/lifecycle.h"
#include "daemon/core/monitor/monitor.h"
#include "daemon/core/network.h"
#include "daemon/core/power/quota.h"
#include "daemon/core/secret.h"
#include "daemon/core/snapshot/private.h"
#include "daemon/core/tool/registry.h"
#include "daemon/host/image-use.h"
#include "daemon/store/tools.h"
#include "proto/log.h"

typedef struct Cloning {
        const Caller *caller;
        Sandbox *source, *clone;
        const json_t *snapshot; /* or NULL */
        const char *image;      /* NULL if the source has no disks yet */
        QuotaHold *hold;
} Cloning;

static int take_settings(Cloning *cloning, Error *error) {
        Sandbox *source = cloning->source, *clone = cloning->clone;
        json_decref(clone->setup);
        clone->setup = setup_rewind(source->setup,
                                    cloning->snapshot ? json_object_get(cloning->snapshot, "setup") : source->setup);
        json_object_set_new(clone->setup, "cloned_from", json_string(source->name));
        json_decref(clone->env);
        clone->env = must(json_deep_copy(source->env));

        const char *snapshot = json_get_string(cloning->snapshot, "name");
        scoped_free char *detail =
                xasprintf("of %s%s%s", source->name, snapshot ? ", from its snapshot " : "", snapshot ? snapshot : "");
        int r = audit_record(clone, &(AuditEntry){ "lifecycle", "clone", NULL, "allow", "user", detail }, error);
        return r < 0 ? r : sandbox_save(clone, error);
}

static int take_disks(Cloning *cloning, Error *error) {
        Sandbox *clone = cloning->clone;
        if (!cloning->image)
                return 0;

        Capture capture = { cloning->caller, cloning->source, clone, json_get_string(cloning->snapshot, "id") };
        Image image;
        int r = snapshot_open_image(clone, cloning->image, &image, error);
        if (r == 0)
                r = quota_reserve_root(clone, &image, false, &cloning->hold, error);
        if (r == 0)
                r = capture_run(&capture, error);
        return r < 0 ? r : off_loop(image_claim(clone->daemon->host, &image, clone->id, error));
}

/* As stored grants, which a start opens without following symlinks. Resolving a path anew could lead elsewhere. */
static int take_folders(Cloning *cloning, Error *error) {
        const Grant *model;
        TAILQ_FOREACH(model, &cloning->source->grants, link) {
                if (model->deadline_ms || model->revoked)
                        continue;
                AuditEntry entry = { "folder", "grant", model->path, "allow", "user", access_name(model->writable) };
                int r = audit_record(cloning->clone, &entry, error);
                if (r < 0)
                        return r;
                Grant *grant = grant_new(cloning->clone, model->path, model->writable, 0, 0);
                grant->workspace = model->workspace;
                grant->file = model->file;
                r = grant_save(grant, error);
                if (r < 0)
                        return r;
        }
        return 0;
}

/* Placeholders stay, since files on the disks may hold them. */
static int take_network(Cloning *cloning, Error *error) {
        Sandbox *source = cloning->source;
        json_auto_t *settings = must(json_deep_copy(source->network->settings));
        json_t *rules = json_object_get(settings, "rules");
        for (size_t i = json_array_size(rules); i-- > 0;)
                if (rule_is_passing(json_array_get(rules, i)))
                        json_array_remove(rules, i);

        /* A value of the source's own stays its own, and the owner's may be worth more. */
        const Secret *secret;
        TAILQ_FOREACH(secret, &source->daemon->secrets, link)
                if (streq(secret->sandbox, source->id))
                        json_object_del(json_object_get(settings, "secrets"), secret_principal_name(secret->name));
        return network_replace_settings(cloning->clone, settings, error);
}

static int take_servers(Cloning *cloning, Error *error) {
        json_auto_t *uses = NULL;
        int r = store_tool_use_list(cloning->source->daemon->store, cloning->source->id, NULL, &uses, error);
        for (size_t i = 0; r == 0 && i < json_array_size(uses); i++) {
                const json_t *use = json_array_get(uses, i);
                json_auto_t *description = NULL;
                r = tool_server_enable(cloning->clone, json_get_string(use, "name"),
                                       json_object_get(use, "sandbox_policy"), &description, error);
        }
        return r;
}

/* Whatever private data the source has read may be on the disks. */
static int take_history(Cloning *cloning, Error *error) {
        return monitor_inherit(cloning->clone, cloning->source, error);
}

static int make_lasting(Cloning *cloning, Error *error) {
        Sandbox *clone = cloning->clone;
        clone->image = xstrdup(cloning->image);
        clone->ephemeral = false;
        int r = sandbox_save(clone, error);
        if (r == 0)
                r = daemon_sync(clone->daemon, error);
        if (r == 0)
                off_loop_void(disks_reclaim(clone->daemon->host, clone->id));
        return r;
}

static int (*const steps[])(Cloning *cloning, Error *error) = {
        take_settings, take_disks, take_folders, take_network, take_servers, take_history, make_lasting,
};

static int fill(Cloning *cloning, Error *error) {
        scoped(sandbox_unlock) Sandbox *lock = NULL;
        cloning->clone->held = true;
        sandbox_review_idleness(cloning->clone);
        int r = sandbox_lock(cloning->clone, &lock, error);
        for (size_t i = 0; r == 0 && i < N_ELEMENTS(steps); i++)
                r = steps[i](cloning, error);
        quota_release(cloning->hold);
        cloning->clone->held = false;
        return r;
}

int sandbox_clone(Sandbox *source, const Caller *caller, const char *name, const char *snapshot, Sandbox **out,
                  Error *error) {
        scoped(sandbox_unlock) Sandbox *lock = NULL;
        scoped(sandbox_unref) Sandbox *clone = NULL;
        json_auto_t *details = NULL;
        int r = snapshot_lock(source, &lock, error);
        if (r == 0 && snapshot)
                r = snapshot_find(source, snapshot, &details, error);
        else if (r == 0 && source->image)
                r = capture_check(source, error);
        if (r < 0)
                return r;

        SandboxSettings settings = { .label = source->label, .resources = source->resources };
        r = sandbox_create(source->daemon, caller->owner, name, true, &settings, &clone, error);
        if (r < 0)
                return r;
        const char *image = details ? json_get_string(details, "image") : source->image;
        r = fill(&(Cloning){ caller, source, clone, details, image }, error);
        if (r < 0) {
                sandbox_remove(clone, "sbxd", &(Error){ 0 });
                return error_prefix(error, "no clone of '%s' was made", source->name);
        }
        sandbox_set_state(clone, clone->state);
        *out = ptr_move(&clone);
        return 0;
}

int clone_tell_guest(Machine *machine, Error *error) {
        Sandbox *sandbox = machine->sandbox;
        if (!json_get_string(sandbox->setup, "cloned_from"))
                return 0;
        int r = guest_call(machine, "guest.identify", json_pack("{ss}", "id", sandbox->id), 3 * GUEST_TIMEOUT_MS, NULL,
                           error);
        /* A full disk must not keep out the session that would clean it. The next boot tries again. */
        if (r == -EIO)
                log_warning("%s keeps a part of its source's identity: %s", sandbox->name, error->message);
        return r == -EIO ? 0 : r;
}
