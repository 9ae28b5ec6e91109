#include "daemon/core/machine.h"

#include "daemon/core/lifecycle.h"
#include "proto/limits.h"
#include "proto/log.h"

#define SHUTDOWN_TIMEOUT_MS \
        (LIMIT_SHUTDOWN_SECONDS * 1000) /* a guest first gives its services time, and only then flushes its disks */

Machine *machine_new(Sandbox *sandbox, const Vm *vm, const Owner *owner, const Resources *resources) {
        Machine *machine = xnew(Machine);
        machine->references = 1;
        machine->sandbox = sandbox_ref(sandbox);
        machine->host = sandbox->daemon->host;
        machine->vm = *vm;
        machine->owner = *owner;
        machine->resources = *resources;
        sandbox->machine = machine;
        return machine;
}

Machine *machine_ref(Machine *machine) {
        machine->references++;
        return machine;
}

void machine_unref(Machine *machine) {
        if (--machine->references > 0)
                return;
        sandbox_unref(machine->sandbox);
        json_decref(machine->tool_hints);
        free(machine);
}

const char *machine_accelerator(const Machine *machine) {
        return machine->vm.kvm ? "kvm" : "emulation";
}

int machine_save(Machine *machine, Error *error) {
        json_t *gids = json_array();
        for (size_t i = 0; i < machine->owner.n_groups; i++)
                json_array_append_new(gids, json_integer(machine->owner.groups[i]));

        return store_machine_put(
                machine->sandbox->daemon->store,
                json_pack("{ss ss sI so sI sI sI}", "sandbox", machine->sandbox->id, "vm", machine->vm.id, "gid",
                          (json_int_t)machine->owner.gid, "gids", gids, "cpus", (json_int_t)machine->resources.cpus,
                          "memory", (json_int_t)machine->resources.memory, "disk", (json_int_t)machine->resources.disk),
                error);
}

static void on_qemu_ended(evutil_socket_t fd, short what, void *userdata) {
        Machine *machine = userdata;
        if (!machine->halting)
                sandbox_lose_machine(machine);
}

int machine_watch(Machine *machine, Error *error) {
        int pidfd = off_loop(vm_watch(machine->host, &machine->vm));
        if (pidfd < 0)
                return error_set(error, EIO, "Run `sbxctl doctor`.", "QEMU ended right after its start");
        machine->qemu_watch = process_watch_new(machine->sandbox->daemon->base, pidfd, on_qemu_ended, machine);
        return 0;
}

int machine_adopt(Sandbox *sandbox, const Vm *vm, const json_t *row) {
        int pidfd = vm_watch(sandbox->daemon->host, vm);
        if (pidfd < 0)
                return pidfd;

        const json_t *gids = json_object_get(row, "gids");
        Owner owner = { .uid = sandbox->owner, .gid = (gid_t)json_get_uint(row, "gid") };
        for (; owner.n_groups < MIN(json_array_size(gids), OWNER_GROUPS_MAX); owner.n_groups++)
                owner.groups[owner.n_groups] = (gid_t)json_integer_value(json_array_get(gids, owner.n_groups));

        Resources resources = { json_get_uint(row, "cpus"), json_get_uint(row, "memory"), json_get_uint(row, "disk") };
        Machine *machine = machine_new(sandbox, vm, &owner, &resources);
        machine->qemu_watch = process_watch_new(sandbox->daemon->base, pidfd, on_qemu_ended, machine);
        return 0;
}

static int guest_shut_down(Machine *machine, Error *error) {
        /* A VM that an older sbxd started does not know guest.end. */
        int r = machine->doomed ? guest_call(machine, "guest.end", NULL, SHUTDOWN_TIMEOUT_MS, NULL, error) : -EIO;
        return r == -EIO ? guest_call(machine, "guest.shutdown", NULL, SHUTDOWN_TIMEOUT_MS, NULL, error) : r;
}

static void machine_kill(Machine *machine) {
        void (*kill)(Host *, const Vm *) = machine->doomed ? vm_cut_off : vm_kill;
        off_loop_void(kill(machine->host, &machine->vm));
}

void machine_halt(Machine *unreferenced, bool gently) {
        scoped(machine_unref) Machine *machine = machine_ref(unreferenced);
        Sandbox *sandbox = machine->sandbox;
        if (machine->halting) {
                if (!gently)
                        link_close(machine); /* cuts short a shutdown that is under way */
                while (!machine->halted)
                        task_wait(&sandbox->changed, 0);
                return;
        }

        machine->halting = true;
        condition_wake(&sandbox->changed);
        Error error;
        if (gently && vm_note_halting(machine->host, &machine->vm, &error) < 0)
                log_warning("%s: %s", sandbox->name, error.message);
        if (gently && machine->channel_up && guest_shut_down(machine, &error) < 0)
                log_warning("%s did not shut down cleanly: %s", sandbox->name, error.message);

        link_close(machine);
        machine_kill(machine);
        machine->halted = true;
        condition_wake(&sandbox->changed);
}

typedef struct Discard {
        Host *host;
        Vm vm;
} Discard;

static unsigned discards;

static void discard_run(void *argument) {
        scoped_free Discard *discard = argument;
        off_loop_void(vm_remove(discard->host, &discard->vm));
        discards--;
}

void vm_discard(Host *host, const Vm *vm) {
        Discard *discard = xnew(Discard);
        *discard = (Discard){ host, *vm };
        discards++;
        task_start(discard_run, discard);
}

bool vms_are_being_discarded(void) {
        return discards > 0;
}

void machine_release(Machine *machine) {
        Sandbox *sandbox = machine->sandbox;
        machine_halt(machine, false);
        while (machine->reconnecting)
                task_wait(&sandbox->changed, 0);
        machine_kill(machine); /* again, for whatever was being launched while it halted */
        off_loop_void(disks_reclaim(machine->host, sandbox->id));

        Error error;
        if (store_machine_delete(sandbox->daemon->store, sandbox->id, &error) < 0)
                log_error("%s", error.message);
        link_close(machine);
        process_watch_clear(&machine->qemu_watch);
        vm_discard(machine->host, &machine->vm);
        sandbox->machine = NULL;
        machine_unref(machine);
}
