#include "daemon/core/adopt.h"

#include "daemon/core/audit.h"
#include "daemon/core/broker.h"
#include "daemon/core/grant.h"
#include "daemon/core/image/builder.h"
#include "daemon/core/image/root.h"
#include "daemon/core/lifecycle.h"
#include "daemon/core/network.h"
#include "daemon/core/port/port.h"
#include "daemon/core/power/pause.h"
#include "daemon/core/secret.h"
#include "daemon/core/session.h"
#include "daemon/core/setup/cache-size.h"
#include "daemon/core/snapshot/snapshot.h"
#include "daemon/host/hypervisor.h"
#include "daemon/host/image-use.h"
#include "daemon/host/spare-disks.h"
#include "proto/log.h"

typedef struct Found {
        Vm *vms;
        size_t n_vms;
} Found;

/* Takes the VM out of the list if it is adopted. */
static bool machine_claim(Sandbox *sandbox, const json_t *row, Found *found) {
        for (size_t i = 0; i < found->n_vms; i++)
                if (streq(found->vms[i].id, json_get_string(row, "vm")) &&
                    machine_adopt(sandbox, &found->vms[i], row) == 0) {
                        found->vms[i] = found->vms[--found->n_vms];
                        return true;
                }
        return false;
}

static void sandbox_take_up(Sandbox *sandbox) {
        sandbox->state = SANDBOX_RUNNING;
        sandbox->daemon->kvm_works |= sandbox->machine->vm.kvm;
        pause_adopt(sandbox->machine);
        grants_adopt(sandbox->machine);
        link_repair(sandbox->machine, "sbxd restarted");
        sandbox_review_idleness(sandbox);

        Grant *grant;
        TAILQ_FOREACH(grant, &sandbox->grants, link)
                if (grant->session && !session_find(sandbox, grant->session))
                        grant_end_soon(grant, "sbxd", "its session ended");
}

static void sandbox_mourn(Sandbox *sandbox, bool was_stopping) {
        const char *problem = "its VM ended while sbxd was not running";
        if (!was_stopping) {
                audit_record(sandbox, &(AuditEntry){ "lifecycle", "stop", NULL, "allow", "sbxd", problem }, NULL);
                sandbox_set_problem(sandbox, problem);
        }

        Error error;
        if (store_machine_delete(sandbox->daemon->store, sandbox->id, &error) < 0)
                log_error("%s", error.message);
}

static bool machine_was_halting(const Host *host, const json_t *row, const Found *found) {
        for (size_t i = 0; i < found->n_vms; i++)
                if (streq(found->vms[i].id, json_get_string(row, "vm")))
                        return vm_was_halting(host, &found->vms[i]);
        return false;
}

static void finish_stop(Sandbox *sandbox) {
        sandbox_stop(sandbox, "sbxd", "sbxd ended while it stopped");
}

static void finish_removal(Sandbox *sandbox) {
        Error error;
        if (sandbox_remove(sandbox, "sbxd", &error) < 0 && !sandbox->removed)
                log_error("cannot remove %s: %s", sandbox->name, error.message);
}

/* A row from the middle of a create or a clone would be removed with its disks. If those are whole and have been used,
 * the database is a backup from that moment, and they may hold somebody's work. */
static bool is_older_than_its_disks(const Sandbox *sandbox, const json_t *row) {
        if (sandbox->image || !(sandbox->ephemeral || json_get_bool(row, "partial")))
                return false;
        DisksUsage usage = disks_usage(sandbox->daemon->host, sandbox->id);
        return root_is_used(usage) && !usage.is_unfinished && !usage.is_draft;
}

static void sandbox_disown(Sandbox *unreferenced) {
        scoped(sandbox_unref) Sandbox *sandbox = sandbox_ref(unreferenced);
        const char *why = "the database has it as unfinished; its disks are newer, and stay";
        audit_record(sandbox, &(AuditEntry){ "lifecycle", "remove", NULL, "allow", "sbxd", why }, NULL);
        Error error;
        if (sandbox_forget(sandbox, &error) < 0)
                log_error("cannot remove %s: %s", sandbox->name, error.message);
}

static int sandbox_adopt(Daemon *daemon, const json_t *row, Found *found, Error *error) {
        Sandbox *sandbox = sandbox_load(daemon, row);
        if (is_older_than_its_disks(sandbox, row)) {
                sandbox_disown(sandbox);
                return 0;
        }

        json_auto_t *machine = NULL;
        int r = grants_load(sandbox, error);
        if (r == 0)
                r = sessions_load(sandbox, error);
        if (r == 0)
                r = network_load(sandbox, error);
        if (r == 0)
                r = ports_load(sandbox, error);
        if (r == 0)
                r = store_machine_get(daemon->store, sandbox->id, &machine, error);
        if (r < 0)
                return r;

        snapshots_adopt(sandbox);
        bool was_stopping = machine && machine_was_halting(daemon->host, machine, found);
        if (machine && machine_claim(sandbox, machine, found)) {
                sandbox_take_up(sandbox);
        } else {
                if (machine)
                        sandbox_mourn(sandbox, was_stopping);
                sandbox_settle(sandbox);
        }

        /* Half a sandbox could lack just the setting that confines it, such as `offline`. */
        if (json_get_bool(row, "partial"))
                sandbox_spawn(sandbox, finish_removal);
        else if (was_stopping && sandbox->machine)
                sandbox_spawn(sandbox, finish_stop);
        return 0;
}

/* A row is made before its disks and deleted after them, so disks without one mean that the database was replaced.
 * They may hold somebody's work, and stay. */
static int disks_review(Daemon *daemon, Error *error) {
        scoped_free char(*ids)[ID_SIZE] = NULL;
        size_t count = 0;
        int r = disks_list(daemon->host, &ids, &count, error);

        for (size_t i = 0; i < count; i++) {
                Sandbox *sandbox;
                TAILQ_FOREACH(sandbox, &daemon->sandboxes, link)
                        if (streq(sandbox->id, ids[i]))
                                break;
                if (!sandbox)
                        log_warning("no sandbox owns %s/disks/%s; remove it if nobody misses it",
                                    host_settings(daemon->host)->state_dir, ids[i]);
                if (!sandbox || !sandbox->machine)
                        disks_reclaim(daemon->host, ids[i]);
        }
        return r;
}

int daemon_adopt(Daemon *daemon, Error *error) {
        json_auto_t *rows = NULL;
        Found found = { 0 };
        int r = secrets_open(daemon, error);
        if (r == 0)
                r = networks_open(daemon, error);
        if (r == 0)
                r = store_sandbox_list(daemon->store, &rows, error);
        if (r == 0)
                r = vm_list(daemon->host, &found.vms, &found.n_vms, error);
        scoped_free Vm *vms = found.vms;
        size_t n_found = found.n_vms;

        for (size_t i = 0; r == 0 && i < json_array_size(rows); i++)
                r = sandbox_adopt(daemon, json_array_get(rows, i), &found, error);
        if (r < 0)
                return r;

        for (size_t i = 0; i < found.n_vms; i++) {
                vm_kill(daemon->host, &vms[i]);
                hypervisor_forget(daemon->host, &vms[i]);
                vm_discard(daemon->host, &vms[i]);
        }
        hypervisor_take_over(daemon->host, n_found > found.n_vms);
        spare_disks_sweep(daemon->host);
        image_loans_sweep(daemon->host);
        builders_sweep(daemon);
        cache_sizes_adopt(daemon);
        brokers_review(daemon);
        return disks_review(daemon, error);
}
