#include "daemon/core/reload.h"

#include "daemon/core/lifecycle.h"
#include "daemon/core/network.h"
#include "daemon/core/power/quota-settings.h"
#include "daemon/core/spare/spare.h"
#include "daemon/core/trust.h"
#include "proto/log.h"

typedef struct Reloader {
        const char *path;
        char *helper_dir;
        Config config;
        /* Every version of the file, as a task that is waiting, or building an image, may point into an older one. They
         * are small, and only root adds to them. */
        json_t *retired;
        bool busy;
        Condition done;
} Reloader;

static int read_all(const char *path, const char *helper_dir, Config *config, Trust **trust, Error *error) {
        int r = config_load(path, helper_dir, config, error);
        if (r < 0)
                return r;
        r = trust_load(config->image.ca_files, trust, error);
        if (r < 0)
                config_clear(config);
        return r;
}

int reload_open(Daemon *daemon, const char *path, const char *helper_dir, Error *error) {
        scoped_free Reloader *reloader = xnew(Reloader);
        int r = read_all(path, helper_dir, &reloader->config, &daemon->trust, error);
        if (r < 0)
                return r;
        /* Sandboxes must stay within reach, so a lost file does not stop the start. doctor reports it. */
        if (daemon->trust->problem.code)
                log_warning("%s", daemon->trust->problem.message);

        reloader->path = path;
        reloader->helper_dir = xstrdup(helper_dir);
        reloader->retired = must(json_array());
        daemon->config = &reloader->config;
        daemon->reloader = ptr_move(&reloader);
        return 0;
}

static void keep_text(const char *key, const char **new, const char *old, json_t *changed) {
        if (!streq(*new, old))
                json_array_append_new(changed, json_string(key));
        *new = old;
}

/* What the socket and the host layer were opened with. */
static json_t *keep_fixed_keys(Config *new, const Config *old) {
        json_t *changed = must(json_array());
        keep_text("socket_group", &new->socket_group, old->socket_group, changed);
        keep_text("accelerator", &new->accelerator, old->accelerator, changed);
        keep_text("transport", &new->transport, old->transport, changed);
        keep_text("libvirt_uri", &new->libvirt_uri, old->libvirt_uri, changed);
        if (new->first_uid != old->first_uid || new->n_uids != old->n_uids)
                json_array_append_new(changed, json_string("uid_range"));
        new->first_uid = old->first_uid;
        new->n_uids = old->n_uids;
        return changed;
}

static void apply(Daemon *daemon, const Config *config, Trust *trust) {
        Reloader *reloader = daemon->reloader;
        bool idle_timeout_changed = config->idle_timeout_ms != reloader->config.idle_timeout_ms;
        json_array_append(reloader->retired, reloader->config.document);
        config_clear(&reloader->config);
        reloader->config = *config;
        trust_free(daemon->trust);
        daemon->trust = trust;

        network_reload(daemon);
        spare_review(daemon);
        Sandbox *sandbox;
        if (idle_timeout_changed)
                TAILQ_FOREACH(sandbox, &daemon->sandboxes, link)
                        sandbox_review_idleness(sandbox);
}

static int read_and_apply(Daemon *daemon, json_t **needs_restart, Error *error) {
        const char *path = daemon->reloader->path, *helper_dir = daemon->reloader->helper_dir;
        Config config;
        scoped(trust_free) Trust *trust = NULL;
        int r = off_loop(read_all(path, helper_dir, &config, &trust, error));
        if (r < 0)
                return r;

        /* An old problem, such as a host without a trust store, must not keep a new deny rule out. */
        if (trust->problem.code && !streq(trust->problem.message, daemon->trust->problem.message))
                r = error_copy(error, &trust->problem);
        else
                r = quotas_check_reload(daemon->config, &config, error);
        if (r < 0) {
                config_clear(&config);
                return r;
        }
        *needs_restart = keep_fixed_keys(&config, daemon->config);
        apply(daemon, &config, ptr_move(&trust));
        return 0;
}

int reload(Daemon *daemon, json_t **needs_restart, Error *error) {
        Reloader *reloader = daemon->reloader;
        while (reloader->busy)
                task_wait(&reloader->done, 0);
        reloader->busy = true;
        int r = read_and_apply(daemon, needs_restart, error);
        reloader->busy = false;
        condition_wake(&reloader->done);

        if (r < 0) {
                log_error("the old settings stay: %s%s%s", error->message, error->hint[0] ? ". " : "", error->hint);
                return r;
        }
        log_info("reloaded the settings");
        for (size_t i = 0; i < json_array_size(*needs_restart); i++)
                log_warning("the change to %s needs a restart", json_string_value(json_array_get(*needs_restart, i)));
        return 0;
}

static void reload_run(void *daemon) {
        json_auto_t *needs_restart = NULL;
        Error error;
        reload(daemon, &needs_restart, &error);
}

void reload_in_background(Daemon *daemon) {
        task_start(reload_run, daemon);
}
