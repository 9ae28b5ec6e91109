/* Starting a sandbox, as a list of steps. Whatever step fails, the undoing is the same: release the machine. Until
 * the last step no row names the VM, so one that a killed sbxd left half started is removed by the next. */
#include "daemon/core/audit.h"
#include "daemon/core/grant.h"
#include "daemon/core/image/mirrors.h"
#include "daemon/core/image/root.h"
#include "daemon/core/lifecycle.h"
#include "daemon/core/power/quota.h"
#include "daemon/core/setup/setup.h"
#include "daemon/core/snapshot/snapshot.h"
#include "daemon/core/spare/spare.h"
#include "proto/limits.h"
#include "proto/log.h"

#define HELLO_TIMEOUT_MS (LIMIT_BOOT_SECONDS * 1000)
#define KVM_HELLO_TIMEOUT_MS (LIMIT_KVM_BOOT_SECONDS * 1000) /* when emulation is there to fall back on */
#define SPARE_TIMEOUT_MS 20000 /* for a guest that has answered before, and has nothing else to do */
#define UIDS_WAIT_MS 30000
#define UIDS_PAUSE_MS 50
#define SEED_SIZE 129 /* hexadecimal digits, and a NUL */

typedef struct Start {
        Sandbox *sandbox;
        Host *host;
        const Caller *caller;
        Image image;
        char *initrd;
        Machine *machine;
        bool has_new_disks; /* those of its spare */
        int introduction;
        Error introduction_error;
} Start;

static int finish_restore(Start *start, Error *error) {
        return restore_finish(start->sandbox, error);
}

static int check_disks(Start *start, Error *error) {
        Sandbox *sandbox = start->sandbox;
        DisksUsage usage = off_loop(disks_usage(start->host, sandbox->id));
        if (usage.host_is_full)
                return error_set(error, ENOSPC, "Remove a sandbox or a snapshot, or free other space there.",
                                 "the host's disk is full: no space is left for %s/disks",
                                 host_settings(start->host)->state_dir);
        if (sandbox_is_missing(sandbox, usage))
                return error_set(
                        error, EBUSY,
                        "Put them back, make them anew with `sbxctl reset`, or remove the sandbox with `sbxctl rm`.",
                        "its disks are missing from %s/disks/%s", host_settings(start->host)->state_dir, sandbox->id);
        return 0;
}

/* So that nothing is built for a start that cannot be. The check that counts comes with the machine. */
static int check_quota(Start *start, Error *error) {
        return quota_reserve_start(start->sandbox, NULL, error);
}

static int find_image(Start *start, Error *error) {
        int r = root_choose_image(start->sandbox, start->caller, &start->image, error);
        return r < 0 ? r : off_loop(image_initrd(start->host, &start->image, &start->initrd, error));
}

static int record_start(Start *start, Error *error) {
        return audit_record(start->sandbox, &(AuditEntry){ "lifecycle", "start", NULL, "allow", "user" }, error);
}

static int announce(Start *start, Error *error) {
        caller_progress(start->caller, "Starting %s", start->sandbox->name);
        return 0;
}

/* Whatever is wrong with a spare, a VM of the sandbox's own is booted in its place. */
static int give_up_spare(Start *start, const Error *why) {
        if (!start->sandbox->stoppers)
                log_warning("%s cannot use the spare VM: %s", start->sandbox->name, why->message);
        machine_release(ptr_move(&start->machine));
        start->has_new_disks = false;
        return 0;
}

static int claim_guest(Start *start, bool has_disks, Error *error) {
        Machine *machine = start->machine;
        char seed[SEED_SIZE];
        random_hex(seed, sizeof(seed));
        int r = machine_watch(machine, error);
        if (r == 0)
                r = link_open(machine, SPARE_TIMEOUT_MS, error);
        if (r == 0)
                r = guest_call(machine, "spare.claim", json_pack("{ss}", "seed", seed), SPARE_TIMEOUT_MS, NULL, error);
        if (r < 0 || !has_disks || start->has_new_disks)
                return r;
        r = guest_call(machine, "spare.release", NULL, SPARE_TIMEOUT_MS, NULL, error);
        return r < 0 ? r : off_loop(vm_unplug_disks(start->host, &machine->vm, error));
}

static int claim_spare(Start *start, Error *error) {
        Sandbox *sandbox = start->sandbox;
        if (sandbox->is_builder)
                return 0;

        Vm vm;
        uint64_t disk_bytes;
        QuotaHold *hold = NULL;
        int r = quota_reserve_start(sandbox, &hold, error);
        bool taken = r == 0 && spare_take(sandbox, &start->image, start->initrd, &vm, &disk_bytes);
        quota_release(hold);
        if (!taken)
                return r;

        start->machine = machine_new(sandbox, &vm, start->caller->owner, &sandbox->resources);
        start->has_new_disks = !sandbox->image && disk_bytes == sandbox->resources.disk;
        return claim_guest(start, disk_bytes > 0, error) < 0 ? give_up_spare(start, error) : 0;
}

static int make_disks(Start *start, Error *error) {
        if (start->has_new_disks)
                return root_take_over(start->sandbox, &start->image, &start->machine->vm, error);
        return root_prepare(start->sandbox, start->caller, &start->image, error);
}

static int plug_disks(Start *start, Error *error) {
        if (!start->machine || start->has_new_disks)
                return 0;
        int r = off_loop(vm_plug_disks(start->host, &start->machine->vm, &start->image, start->sandbox->id, error));
        return r < 0 ? give_up_spare(start, error) : 0;
}

/* The last uids may be with the spare, or with a VM that is on its way out. */
static int prepare_vm(Start *start, bool allow_kvm, Vm *vm, Error *error) {
        Sandbox *sandbox = start->sandbox;
        for (uint64_t deadline = deadline_in(UIDS_WAIT_MS);;) {
                bool may_pass = sandbox->daemon->spare || spare_is_leaving() || vms_are_being_discarded();
                int r = off_loop(vm_prepare(start->host, allow_kvm, vm, error));
                if (r != -EDQUOT || !may_pass || sandbox->stoppers || now_monotonic_ms() >= deadline)
                        return r;
                spare_drop(sandbox->daemon);
                task_wait(&sandbox->changed, deadline_in(UIDS_PAUSE_MS));
        }
}

static int explain_silence(Machine *machine, Error *error) {
        scoped_free char *untrusted = off_loop(vm_console_tail(machine->host, &machine->vm));
        log_warning("the console of %s ends with: %s", machine->sandbox->name, untrusted);
        Error cause = *error;
        return error_set(error, cause.code, "Run `sbxctl doctor`.", "%s%s%.600s", cause.message,
                         untrusted[0] ? "; its console ends with: " : "", untrusted);
}

/* Never once KVM is known to work: a guest that spoils its own boot would win the weaker boundary, for everybody. */
static bool may_fall_back(const Start *start) {
        return start->machine && start->machine->vm.kvm && !start->sandbox->daemon->kvm_works &&
               !start->sandbox->stoppers && streq(host_settings(start->host)->accelerator, "auto");
}

static int boot_once(Start *start, bool allow_kvm, Error *error) {
        Sandbox *sandbox = start->sandbox;
        Vm vm;
        QuotaHold *hold = NULL;
        int r = quota_reserve_start(sandbox, &hold, error);
        if (r == 0)
                r = prepare_vm(start, allow_kvm, &vm, error);
        quota_release(hold);
        if (r < 0)
                return r;

        Machine *machine = start->machine = machine_new(sandbox, &vm, start->caller->owner, &sandbox->resources);
        VmBoot boot = { (unsigned)machine->resources.cpus, machine->resources.memory, &start->image, start->initrd,
                        sandbox->id };
        r = off_loop(vm_boot(start->host, &vm, &boot, error));
        if (r == 0)
                r = machine_watch(machine, error);
        if (r < 0 || sandbox->stoppers)
                return r;

        r = link_open(machine, may_fall_back(start) ? KVM_HELLO_TIMEOUT_MS : HELLO_TIMEOUT_MS, error);
        return r < 0 && !sandbox->stoppers ? explain_silence(machine, error) : r;
}

static int boot(Start *start, Error *error) {
        Daemon *daemon = start->sandbox->daemon;
        if (start->machine)
                return 0;
        int r = boot_once(start, !daemon->kvm_is_broken, error);
        /* On a very busy host, an emulated kernel with several processors now and then crashes as it boots. */
        if (r == -ENOTCONN && start->machine && !start->machine->vm.kvm && !start->sandbox->stoppers) {
                log_warning("%s crashed while booting, so trying once more", start->sandbox->name);
                machine_release(ptr_move(&start->machine));
                return boot_once(start, false, error);
        }
        if (r == 0 || !may_fall_back(start))
                return r;

        log_warning("no guest came up under KVM, so trying emulation: %s", error->message);
        caller_progress(start->caller, "No guest came up under KVM. Trying emulation");
        machine_release(ptr_move(&start->machine));
        r = boot_once(start, false, error);
        daemon->kvm_is_broken |= r == 0 && start->machine->channel_up && !daemon->kvm_works;
        return r;
}

static int grow_disks(Start *start, Error *error) {
        Machine *machine = start->machine;
        return start->has_new_disks
                       ? 0
                       : off_loop(vm_grow_disks(start->host, &machine->vm, machine->resources.disk, error));
}

static void introduce_run(void *argument) {
        Start *start = argument;
        Machine *machine = start->machine;
        Error *error = &start->introduction_error;
        int r = link_set_up(machine, error);
        if (r == 0)
                r = clone_tell_guest(machine, error);
        if (r == 0)
                r = mirrors_tell_guest(machine, error);
        start->introduction = r;
        if (r < 0)
                machine_halt(machine, true);
        machine->introducing = false;
        condition_wake(&start->sandbox->changed);
}

/* The first folder's file server starts, and its device is probed, while the guest takes on its identity. */
static int introduce_and_share(Start *start, Error *error) {
        start->machine->introducing = true;
        task_start(introduce_run, start);
        int r = grants_share_all(start->machine, start->caller->owner, error);
        while (start->machine->introducing)
                task_wait(&start->sandbox->changed, 0);
        return start->introduction < 0 ? error_copy(error, &start->introduction_error) : r;
}

static int apply_setup(Start *start, Error *error) {
        return setup_tell_guest(start->machine, error);
}

static int record_machine(Start *start, Error *error) {
        if (start->machine->halting || !start->machine->connected)
                return error_set(error, ENOTCONN, "Try again.", "the guest went away while it was set up");
        return machine_save(start->machine, error);
}

static int (*const steps[])(Start *start, Error *error) = {
        finish_restore, check_disks, check_quota, find_image, record_start,        announce,    claim_spare,
        make_disks,     plug_disks,  boot,        grow_disks, introduce_and_share, apply_setup, record_machine,
};

static int start_locked(Sandbox *sandbox, const Caller *caller, Error *error) {
        Start start = { .sandbox = sandbox, .host = sandbox->daemon->host, .caller = caller };
        bool is_first = !sandbox->image;
        sandbox_set_state(sandbox, SANDBOX_STARTING);

        int r = 0;
        for (size_t i = 0; r == 0 && i < N_ELEMENTS(steps); i++) {
                r = steps[i](&start, error);
                if (sandbox->stoppers)
                        r = error_set(error, ECANCELED, NULL, "it was stopped meanwhile");
        }
        free(start.initrd);
        if (r == 0) {
                sandbox_set_state(sandbox, SANDBOX_RUNNING);
                if (!sandbox->is_builder)
                        spare_refill(sandbox->daemon, &(SpareKind){ start.image, start.machine->resources, is_first });
                return 0;
        }

        if (start.machine) {
                machine_halt(start.machine, true);
                machine_release(start.machine);
        }
        if (r != -ECANCELED) {
                sandbox_set_problem(sandbox, error->message);
                audit_record(sandbox, &(AuditEntry){ "lifecycle", "start", NULL, "deny", "sbxd", error->message },
                             NULL);
        }
        sandbox_settle(sandbox);
        return error_prefix(error, "cannot start '%s'", sandbox->name);
}

int sandbox_start(Sandbox *sandbox, const Caller *caller, Error *error) {
        if (sandbox->state == SANDBOX_STARTING)
                caller_progress(caller, "Waiting for %s, which is already starting", sandbox->name);

        /* Not under the lock, so that a silent guest does not hold up changes to its settings. */
        if (sandbox->state == SANDBOX_RUNNING && link_await(sandbox->machine, error) < 0 &&
            sandbox->state == SANDBOX_RUNNING && !sandbox->machine->halting)
                return -error->code;

        while ((sandbox->stoppers || sandbox->locked) && !sandbox->removed)
                task_wait(&sandbox->changed, 0);
        scoped(sandbox_unlock) Sandbox *lock = NULL;
        int r = sandbox_lock(sandbox, &lock, error);
        if (r < 0)
                return r;

        r = sandbox->machine ? grants_share_all(sandbox->machine, caller->owner, error)
                             : start_locked(sandbox, caller, error);
        sandbox_review_idleness(sandbox);
        return r;
}
