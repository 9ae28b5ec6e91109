#include "daemon/core/power/use.h"

#include "proto/log.h"

/* The share of a processor is taken between two measurements that lie this far apart. */
#define SPAN_MIN_MS 200
#define SPAN_MAX_MS 5000

void use_measure(Sandbox *sandbox) {
        if (!sandbox->machine)
                return;
        scoped(machine_unref) Machine *machine = machine_ref(sandbox->machine);
        VmUse now = off_loop(vm_use(machine->host, &machine->vm));
        if (now.known && now.at_ms < machine->use.at_ms + SPAN_MIN_MS)
                return;
        machine->earlier_use = machine->use;
        machine->use = now;
}

json_t *use_describe(const Sandbox *sandbox) {
        if (!sandbox->machine || !sandbox->machine->use.known)
                return json_null();
        const VmUse *now = &sandbox->machine->use, *earlier = &sandbox->machine->earlier_use;
        uint64_t span_ms = now->at_ms - earlier->at_ms;
        json_t *percent = earlier->known && span_ms <= SPAN_MAX_MS
                                  ? json_integer((json_int_t)((now->cpu_ms - earlier->cpu_ms) * 100 / span_ms))
                                  : json_null();
        return json_pack("{so sI sI}", "cpu_percent", percent, "cpu_time_ms", (json_int_t)now->cpu_ms, "memory_bytes",
                         (json_int_t)now->memory_bytes);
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
