/* Sandboxes as clients see them. */
#include <string.h>

#include "daemon/core/grant.h"
#include "daemon/core/guard/guard.h"
#include "daemon/core/images.h"
#include "daemon/core/machine.h"
#include "daemon/core/network.h"
#include "daemon/core/port/port.h"
#include "daemon/core/power/pause.h"
#include "daemon/core/power/use.h"
#include "daemon/core/request.h"
#include "daemon/core/secret.h"
#include "daemon/core/session.h"
#include "daemon/core/setup/copy.h"
#include "daemon/core/snapshot/snapshot.h"
#include "daemon/core/tool/registry.h"
#include "proto/path.h"

static const char *const state_names[] = {
        [SANDBOX_STOPPED] = "stopped",
        [SANDBOX_STARTING] = "starting",
        [SANDBOX_RUNNING] = "running",
        [SANDBOX_STOPPING] = "stopping",
};

static const char *state_name(const Sandbox *sandbox) {
        return sandbox->state == SANDBOX_RUNNING && sandbox_is_paused(sandbox) ? "paused" : state_names[sandbox->state];
}

void sandbox_set_state(Sandbox *sandbox, SandboxState state) {
        sandbox->state = state;
        condition_wake(&sandbox->changed);
        events_emit(sandbox->daemon, sandbox->owner, sandbox->name, "sandbox.changed",
                    json_pack("{ss}", "state", state_name(sandbox)));
}

bool sandbox_is_missing(const Sandbox *sandbox, DisksUsage usage) {
        return sandbox->image && !(usage.has_root && usage.has_home);
}

static bool needs_restart(const Sandbox *sandbox) {
        const Machine *machine = sandbox->machine;
        return machine && (memcmp(&machine->resources, &sandbox->resources, sizeof(Resources)) != 0 ||
                           guards_need_restart(sandbox));
}

/* The guest sees only an I/O error. */
static const char *problem_of(const Sandbox *sandbox, DisksUsage usage) {
        return sandbox->machine && usage.host_is_full
                       ? "the host's disk is full, so its writes fail; free some space there, then restart it"
                       : sandbox->problem;
}

static json_t *summarise(const Sandbox *sandbox, DisksUsage usage) {
        const Machine *machine = sandbox->machine;
        bool missing = sandbox->state == SANDBOX_STOPPED && sandbox_is_missing(sandbox, usage);

        json_t *summary = json_pack("{ss ss ss? ss? ss? sb so ss?}", "name", sandbox->name, "state",
                                    missing ? "missing" : state_name(sandbox), "label", sandbox->label, "workspace",
                                    workspace_path(sandbox), "image", sandbox->image, "ephemeral", sandbox->ephemeral,
                                    "created", json_time(sandbox->created_ms), "problem",
                                    missing ? "its disks are gone" : problem_of(sandbox, usage));
        json_object_update_new(summary,
                               json_pack("{sI sI sI sI sI sI}", "cpus", (json_int_t)sandbox->resources.cpus,
                                         "memory_bytes", (json_int_t)sandbox->resources.memory, "disk_limit_bytes",
                                         (json_int_t)sandbox->resources.disk, "disk_bytes",
                                         (json_int_t)(usage.root_bytes + usage.home_bytes + usage.snapshot_bytes),
                                         "root_disk_bytes", (json_int_t)usage.root_bytes, "home_disk_bytes",
                                         (json_int_t)usage.home_bytes));
        json_object_update_new(summary, json_pack("{ss? ss? sb sI sI}", "accelerator",
                                                  machine ? machine_accelerator(machine) : NULL, "transport",
                                                  machine ? (machine->vm.vsock ? "vsock" : "virtio-serial") : NULL,
                                                  "restart_needed", needs_restart(sandbox), "running_sessions",
                                                  (json_int_t)sessions_running(sandbox), "waiting_requests",
                                                  (json_int_t)requests_waiting(sandbox)));
        json_object_update_new(summary, json_pack("{sb sb}", "ask", network_is(sandbox, "ask"), "offline",
                                                  network_is(sandbox, "offline")));
        json_object_set_new(summary, "host_disk_full", json_boolean(usage.host_is_full));
        json_object_set_new(summary, "ports", ports_describe(sandbox));
        json_object_set_new(summary, "snapshot_bytes", json_integer((json_int_t)usage.snapshot_bytes));
        json_object_set(summary, "cloned_from", json_object_get(sandbox->setup, "cloned_from"));
        json_object_set(summary, "agents", json_object_get(sandbox->setup, "agents"));
        json_object_set(summary, "tools", json_object_get(sandbox->setup, "tools"));
        json_object_set(summary, "copies", json_object_get(sandbox->setup, "copies"));
        return summary;
}

int sandbox_describe(Sandbox *sandbox, json_t **description, Error *error) {
        DisksUsage usage = off_loop(disks_usage(sandbox->daemon->host, sandbox->id));
        json_auto_t *servers = NULL, *snapshots = NULL;
        json_t *sessions = NULL;
        int r = snapshot_list(sandbox, &snapshots, error);
        if (r == 0)
                r = tool_servers_summarise(sandbox, &servers, error);
        if (r == 0)
                r = session_list(sandbox, &sessions, error);
        if (r < 0)
                return r;

        *description = summarise(sandbox, usage);
        json_object_update(*description, sandbox->setup);
        json_object_update_new(*description,
                               json_pack("{sO so so so so}", "env", sandbox->env, "grants", grant_list(sandbox),
                                         "rules", network_describe_rules(sandbox), "secrets",
                                         secrets_describe_given(sandbox), "sessions", sessions));
        json_object_set(*description, "servers", servers);
        json_object_set(*description, "snapshots", snapshots);
        images_describe_sandbox(sandbox, usage, *description);
        return 0;
}

typedef struct Listed {
        Sandbox *sandbox;
        DisksUsage usage;
} Listed;

static int compare_names(const void *a, const void *b) {
        return strcmp(((const Listed *)a)->sandbox->name, ((const Listed *)b)->sandbox->name);
}

static void measure(Host *host, Listed *listed, size_t count) {
        for (size_t i = 0; i < count; i++)
                listed[i].usage = disks_usage(host, listed[i].sandbox->id);
}

static bool workspace_holds(const Sandbox *sandbox, const char *folder) {
        const char *workspace = workspace_path(sandbox);
        return workspace && path_within(folder, workspace);
}

json_t *sandbox_list(Daemon *daemon, uid_t owner, const char *folder) {
        scoped_free Listed *listed = xcalloc(LIMIT_SANDBOXES_PER_USER, sizeof(Listed));
        size_t count = 0;
        Sandbox *sandbox;
        TAILQ_FOREACH(sandbox, &daemon->sandboxes, link)
                if (sandbox->owner == owner && count < LIMIT_SANDBOXES_PER_USER &&
                    (!folder || workspace_holds(sandbox, folder)))
                        listed[count++].sandbox = sandbox_ref(sandbox);

        qsort(listed, count, sizeof(Listed), compare_names);
        off_loop_void(measure(daemon->host, listed, count));
        for (size_t i = 0; i < count; i++)
                use_measure(listed[i].sandbox);

        json_t *list = json_array();
        for (size_t i = 0; i < count; i++) {
                if (!listed[i].sandbox->removed) {
                        json_t *summary = summarise(listed[i].sandbox, listed[i].usage);
                        json_object_set_new(summary, "use", use_describe(listed[i].sandbox));
                        json_array_append_new(list, summary);
                }
                sandbox_unref(listed[i].sandbox);
        }
        return list;
}
