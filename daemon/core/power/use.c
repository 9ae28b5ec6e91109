#include "daemon/core/power/use.h"

#include "proto/log.h"

/* CPU time is counted in ticks, so a share over a shorter time would be mostly noise. */
#define SPAN_MIN_MS 200

void use_measure(Sandbox *sandbox) {
        if (!sandbox->machine)
                return;
        scoped(machine_unref) Machine *machine = machine_ref(sandbox->machine);
        VmUse now = off_loop(vm_use(machine->host, &machine->vm));
        if (now.known && now.age_ms < machine->use.age_ms + SPAN_MIN_MS)
                return;
        machine->earlier_use = machine->use;
        machine->use = now;
}

json_t *use_describe(const Sandbox *sandbox) {
        if (!sandbox->machine || !sandbox->machine->use.known)
                return json_null();
        const VmUse *now = &sandbox->machine->use, *earlier = &sandbox->machine->earlier_use;
        uint64_t span_ms = now->age_ms - earlier->age_ms;
        uint64_t percent = sandbox->machine->paused ? 0 : (now->cpu_ms - earlier->cpu_ms) * 100 / span_ms;
        return json_pack("{sI sI sI sI}", "cpu_percent", (json_int_t)percent, "cpu_span_ms", (json_int_t)span_ms,
                         "cpu_time_ms", (json_int_t)now->cpu_ms, "memory_bytes", (json_int_t)now->memory_bytes);
}

void disks_grow_live(Sandbox *sandbox) {
        uint64_t bytes = sandbox->resources.disk;
        if (sandbox->state != SANDBOX_RUNNING || sandbox->machine->resources.disk >= bytes)
                return;

        scoped(machine_unref) Machine *machine = machine_ref(sandbox->machine);
        Error error;
        int r = off_loop(vm_grow_disks(machine->host, &machine->vm, bytes, &error));
        /* A guest grows its file systems whenever it is told the time, so one that is away does so later. */
        if (r == 0 && machine->connected)
                r = link_tell_time(machine, &error);
        if (r == 0) {
                machine->resources.disk = bytes;
                r = machine_save(machine, &error);
        }
        if (r < 0 && !machine->halting)
                log_warning("%s: %s", sandbox->name, error.message);
}
