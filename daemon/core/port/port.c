/* Which ports there are, and who may have one. */
#include <inttypes.h>
#include <stdio.h>

#include "daemon/core/lifecycle.h"
#include "daemon/core/port/private.h"
#include "daemon/store/ports.h"
#include "proto/io.h"

#define GATE_TIMEOUT_MS 15000

static TAILQ_HEAD(, Port) ports = TAILQ_HEAD_INITIALIZER(ports); /* of all sandboxes */

static Port *port_new(Sandbox *sandbox, const PortSpec *spec) {
        Port *port = xnew(Port);
        *port = (Port){ .references = 1, .sandbox = sandbox_ref(sandbox), .spec = *spec, .fds = { -1, -1 } };
        return port;
}

Port *port_ref(Port *port) {
        port->references++;
        return port;
}

void port_unref(Port *port) {
        if (--port->references > 0)
                return;
        listener_close(port);
        sandbox_unref(port->sandbox);
        free(port->problem);
        free(port);
}

static void port_drop(Port *port) {
        TAILQ_REMOVE(&ports, port, link);
        port->removed = true;
        listener_close(port);
        condition_wake(&port->sandbox->changed);
        port_unref(port);
}

PortName port_name(const PortSpec *spec) {
        PortName name;
        snprintf(name.text, sizeof(name.text), "%s%sport %" PRIu64 ":%" PRIu64, spec->shared ? "shared " : "",
                 spec->remote ? "remote " : "", spec->host_port, spec->port);
        return name;
}

json_t *port_arrival(const PortSpec *spec) {
        return json_pack("{ss si}", "key", port_name(spec).text, "port", (int)spec->port);
}

static json_t *spec_json(const PortSpec *spec) {
        return json_pack("{si si sb sb}", "host_port", (int)spec->host_port, "port", (int)spec->port, "shared",
                         spec->shared, "remote", spec->remote);
}

static json_t *spec_row(const Sandbox *sandbox, const PortSpec *spec) {
        json_t *row = spec_json(spec);
        json_object_set_new(row, "sandbox", json_string(sandbox->id));
        return row;
}

static json_t *port_describe(const Port *port) {
        json_t *description = spec_json(&port->spec);
        json_object_set_new(description, "problem", port->problem ? json_string(port->problem) : json_null());
        return description;
}

json_t *ports_describe(const Sandbox *sandbox) {
        json_t *list = json_array();
        const Port *port;
        TAILQ_FOREACH(port, &ports, link)
                if (port->sandbox == sandbox)
                        json_array_append_new(list, port_describe(port));
        return list;
}

bool ports_exist(const Sandbox *sandbox) {
        const Port *port;
        TAILQ_FOREACH(port, &ports, link)
                if (port->sandbox == sandbox)
                        return true;
        return false;
}

static Port *port_find(const Sandbox *sandbox, uint64_t host_port, bool remote) {
        Port *port;
        TAILQ_FOREACH(port, &ports, link)
                if (port->sandbox == sandbox && port->spec.host_port == host_port && port->spec.remote == remote)
                        return port;
        return NULL;
}

static Port *port_find_exactly(const Sandbox *sandbox, const PortSpec *spec) {
        Port *port = port_find(sandbox, spec->host_port, spec->remote);
        return port && port->spec.port == spec->port && port->spec.shared == spec->shared ? port : NULL;
}

int ports_load(Sandbox *sandbox, Error *error) {
        json_auto_t *rows = NULL;
        int r = store_port_list(sandbox->daemon->store, sandbox->id, &rows, error);
        for (size_t i = 0; i < json_array_size(rows); i++) {
                const json_t *row = json_array_get(rows, i);
                Port *port =
                        port_new(sandbox, &(PortSpec){ json_get_uint(row, "host_port"), json_get_uint(row, "port"),
                                                       json_get_bool(row, "shared"), json_get_bool(row, "remote") });
                TAILQ_INSERT_TAIL(&ports, port, link);
                if (!port->spec.remote)
                        listener_reopen(port);
        }
        return r;
}

void ports_forget(Sandbox *sandbox) {
        Port *port, *next;
        TAILQ_FOREACH_SAFE(port, &ports, link, next)
                if (port->sandbox == sandbox)
                        port_drop(port);
}

static json_t *keep_params(const Sandbox *sandbox) {
        json_t *keys = json_array();
        const Port *port;
        TAILQ_FOREACH(port, &ports, link)
                if (port->sandbox == sandbox)
                        json_array_append_new(keys, json_string(port_name(&port->spec).text));
        return json_pack("{so}", "keys", keys);
}

void ports_tell_gate(Machine *machine) {
        if (machine->gate)
                rpc_call(machine->gate, "port.keep", keep_params(machine->sandbox), -1, 0, NULL, NULL);
}

/* Waits. A gate that is away is told when it is back. Returns false for one from before there were ports. */
static bool announce_change(Sandbox *sandbox) {
        condition_wake(&sandbox->changed);
        sandbox_review_idleness(sandbox);
        Error error;
        return !sandbox->machine || !sandbox->machine->gate ||
               task_call(sandbox->machine->gate, "port.keep", keep_params(sandbox), -1, GATE_TIMEOUT_MS, NULL,
                         &error) != -ENOSYS;
}

/* The administrator may have reserved more ports for root. */
static uint64_t first_unprivileged_port(void) {
        scoped_free char *text = NULL;
        if (file_read("/proc/sys/net/ipv4/ip_unprivileged_port_start", KIB, &text, NULL, NULL) < 0)
                return PRIVILEGED_PORTS;
        return MAX(strtoull(text, NULL, 10), PRIVILEGED_PORTS);
}

static int check_new(const Sandbox *sandbox, const PortSpec *spec, Error *error) {
        uint64_t first = spec->remote || sandbox->owner == 0 ? 1 : first_unprivileged_port();
        if (spec->host_port < first)
                return error_set(error, EACCES, "Choose another port of the host, as in 8080:80.",
                                 "port %" PRIu64 " is privileged: only root can take one below %" PRIu64,
                                 spec->host_port, first);

        size_t of_sandbox = 0, of_owner = 0;
        const Port *port;
        TAILQ_FOREACH(port, &ports, link) {
                if (port->sandbox->owner != sandbox->owner)
                        continue;
                if (!spec->remote && !port->spec.remote && port->spec.host_port == spec->host_port)
                        return error_set(error, EEXIST, "Remove it there, or choose another port, as HOSTPORT:PORT.",
                                         "port %" PRIu64 " is in use by your sandbox '%s'", spec->host_port,
                                         port->sandbox->name);
                of_sandbox += port->sandbox == sandbox;
                of_owner++;
        }
        if (of_sandbox >= LIMIT_PORTS || of_owner >= LIMIT_PORTS_PER_USER)
                return error_set(error, EDQUOT, "Remove one with `sbxctl port --rm`.",
                                 "a sandbox can have %d ports, and a user %d", LIMIT_PORTS, LIMIT_PORTS_PER_USER);
        return 0;
}

int port_add(Sandbox *sandbox, const PortSpec *spec, json_t **out, Error *error) {
        if (sandbox->removed)
                return error_set(error, ENOENT, NULL, "'%s' has been removed", sandbox->name);
        Port *known = port_find(sandbox, spec->host_port, spec->remote);
        int r = known ? 0 : check_new(sandbox, spec, error);
        if (r < 0)
                return r;

        /* No connection is taken before this task gives up its turn, and by then the port is recorded or gone. */
        scoped(port_unref) Port *port = known ? port_ref(known) : port_new(sandbox, spec);
        PortName name = port_name(spec);
        if (!spec->remote && port->fds[0] < 0)
                r = listener_open(port, error);
        if (r == 0)
                r = audit_record(sandbox, &(AuditEntry){ "network", "publish", name.text, "allow", "user" }, error);
        if (r == 0)
                r = store_port_put(sandbox->daemon->store, spec_row(sandbox, spec), error);
        if (r < 0)
                return r;

        port->spec = *spec;
        if (!known) {
                port_ref(port);
                TAILQ_INSERT_TAIL(&ports, port, link);
        }
        *out = port_describe(port);
        json_object_set_new(*out, "restart_needed", json_boolean(!announce_change(sandbox)));
        return 0;
}

static int refuse_unknown(const Sandbox *sandbox, uint64_t host_port, Error *error) {
        return error_set(error, ENOENT, "`sbxctl port NAME` lists its ports.",
                         "'%s' has no port %" PRIu64 " on the host", sandbox->name, host_port);
}

int port_remove(Sandbox *sandbox, uint64_t host_port, bool remote, json_t **out, Error *error) {
        Port *port = port_find(sandbox, host_port, remote);
        port = port ? port : port_find(sandbox, host_port, !remote);
        if (!port)
                return refuse_unknown(sandbox, host_port, error);

        json_auto_t *description = port_describe(port);
        PortName name = port_name(&port->spec);
        int r = store_port_delete(sandbox->daemon->store, spec_row(sandbox, &port->spec), error);
        port_drop(port);
        audit_record(sandbox, &(AuditEntry){ "network", "unpublish", name.text, "allow", "user" }, NULL);
        announce_change(sandbox);
        if (r < 0)
                return error_prefix(error, "the port is closed, but will be back when sbxd restarts");
        *out = ptr_move(&description);
        return daemon_sync(sandbox->daemon, error);
}

int port_wait_gone(Sandbox *sandbox, const PortSpec *spec, Error *error) {
        while (port_find_exactly(sandbox, spec)) {
                if (task_is_cancelled())
                        return error_set(error, ECANCELED, NULL, "the call was cancelled");
                task_wait(&sandbox->changed, 0);
        }
        return 0;
}

int port_record_connection(Port *port, Machine **out, Error *error) {
        Sandbox *sandbox = port->sandbox;
        PortName name = port_name(&port->spec);
        if (sandbox->state != SANDBOX_RUNNING)
                return error_set(error, EBUSY, "Start it with `sbxctl start`.", "'%s' is not running", sandbox->name);

        scoped(machine_unref) Machine *machine = machine_ref(sandbox->machine);
        int r = link_await(machine, error);
        if (r < 0)
                return r;
        if (port->removed || !streq(port_name(&port->spec).text, name.text))
                return refuse_unknown(sandbox, port->spec.host_port, error);
        r = audit_record_many(sandbox, &(AuditEntry){ "network", "accept", name.text, "allow", "user" }, 1, error);
        if (r == 0)
                *out = ptr_move(&machine);
        return r;
}

int port_admit(Sandbox *sandbox, const PortSpec *spec, Machine **machine, Error *error) {
        Port *found = port_find_exactly(sandbox, spec);
        if (!found)
                return refuse_unknown(sandbox, spec->host_port, error);
        scoped(port_unref) Port *port = port_ref(found);
        return port_record_connection(port, machine, error);
}

void port_hand_over(Machine *machine, const PortSpec *spec, int fd) {
        rpc_call(machine->gate, "port.attach", port_arrival(spec), fd, GUEST_TIMEOUT_MS, NULL, NULL);
}
