/* The link from sbxd to a guest agent: a connection to the gate, and the gate's channel to the guest. */
#include "daemon/core/audit.h"
#include "daemon/core/grant.h"
#include "daemon/core/machine.h"
#include "daemon/core/network.h"
#include "daemon/core/port/port.h"
#include "daemon/core/power/clock.h"
#include "daemon/core/power/pause.h"
#include "daemon/core/session.h"
#include "daemon/core/setup/setup.h"
#include "proto/guest.h"
#include "proto/log.h"

#define GATE_TIMEOUT_MS 10000
#define BURST_MS UINT64_C(2000)
#define DIAL_PAUSE_MS 50
#define BACKOFF_FIRST_MS 100
#define BACKOFF_MAX_MS 10000
#define STEADY_MS 10000 /* a link that held this long is repaired without a pause */

static int refuse_halted(const Machine *machine, Error *error) {
        return error_set(error, ENOTCONN, NULL, "the VM of '%s' has stopped", machine->sandbox->name);
}

static void on_resume(evutil_socket_t fd, short what, void *userdata) {
        Machine *machine = userdata;
        rpc_peer_pause(machine->gate, false);
}

static int gate_task_run(RpcCall *call, const void *params, json_t **result, Error *error) {
        scoped(machine_unref) Machine *machine = rpc_call_userdata(call);
        return rpc_call_method(call)->handler(call, params, result, error);
}

/* The gate limits the guest's rate. This keeps a gate that was taken over from keeping the loop to itself. */
static int gate_dispatch(RpcCall *call, const void *params, json_t **result, Error *error) {
        Machine *machine = rpc_call_userdata(call);
        const RpcMethod *method = rpc_call_method(call);
        uint64_t now_us = 1000 * now_monotonic_ms();
        uint64_t per_second =
                method->flags & GATE_METHOD_FREQUENT ? LIMIT_CONNECTIONS_PER_SECOND : 2 * LIMIT_GUEST_CALLS_PER_SECOND;
        machine->calls_paid_until = MAX(machine->calls_paid_until, now_us) + 1000000 / per_second;
        if (machine->calls_paid_until > now_us + 1000 * BURST_MS) {
                rpc_peer_pause(machine->gate, true);
                timer_arm(machine->resume_timer, BURST_MS / 10);
        }
        if (!(method->flags & GATE_METHOD_WAITS))
                return method->handler(call, params, result, error);
        machine_ref(machine);
        return task_dispatch(gate_task_run, call, params);
}

static void on_gate_closed(RpcPeer *peer, const Error *why) {
        Machine *machine = rpc_peer_userdata(peer);
        link_close(machine);
        link_repair(machine, "its gate ended");
}

static const RpcPeerSpec gate_spec = {
        .tables = (const RpcMethod *const[]){ gate_methods, NULL },
        .strict = true,
        .dispatch = gate_dispatch,
        .closed = on_gate_closed,
};

void link_close(Machine *machine) {
        machine->channel_up = machine->connected = false;
        event_clear(&machine->resume_timer);
        rpc_peer_free(ptr_move(&machine->gate));
}

static int gate_call(Machine *machine, const char *method, json_t *params, int fd, uint64_t timeout_ms, json_t **result,
                     Error *error) {
        if (machine->gate)
                return task_call(machine->gate, method, params, fd, timeout_ms, result, error);
        json_decref(params);
        fd_close(&fd);
        return error_set(error, ENOTCONN, NULL, "its gate is not running");
}

int guest_call(Machine *unreferenced, const char *method, json_t *params, uint64_t timeout_ms, json_t **result,
               Error *error) {
        scoped(machine_unref) Machine *machine = machine_ref(unreferenced);
        if (machine->paused) {
                json_decref(params);
                return refuse_paused(machine->sandbox, error);
        }

        Error untrusted;
        int r = gate_call(machine, "guest.call",
                          json_pack("{ss so}", "method", method, "params", params ? params : json_object()), -1,
                          timeout_ms, result, &untrusted);
        if (r == 0)
                return 0;
        if (r == -ENOTCONN && machine->halting)
                return refuse_halted(machine, error);
        if (r == -ENOTCONN || r == -ETIMEDOUT)
                return error_set(error, r, "Try again, or use `sbxctl restart`.", "the guest of '%s' did not answer",
                                 machine->sandbox->name);

        /* Neither the guest's hint nor its kind passes: it must not advise the user, say, to add --force. */
        return error_set(error, EIO, NULL, "the guest says: %.400s", untrusted.message);
}

static int gate_greet(Machine *machine, bool *channel_up, Error *error) {
        int fd = gate_dial(machine->host, &machine->vm, error);
        if (fd < 0)
                return fd;
        machine->gate = rpc_peer_new(machine->sandbox->daemon->base, fd, &gate_spec, machine);
        machine->resume_timer = must(evtimer_new(machine->sandbox->daemon->base, on_resume, machine));

        json_auto_t *hello = NULL;
        int r = gate_call(machine, "gate.hello", json_pack("{si}", "version", GATE_PROTOCOL_VERSION), -1,
                          GATE_TIMEOUT_MS, &hello, error);
        if (r < 0) {
                link_close(machine);
                return error_prefix(error, "sbx-gate does not answer");
        }
        *channel_up = json_get_bool(hello, "connected");
        condition_wake(&machine->sandbox->changed);
        ports_tell_gate(machine);
        return network_tell_gate(machine, error);
}

static int gate_reach(Machine *machine, Error *error) {
        if (machine->gate || gate_greet(machine, &machine->channel_up, error) == 0)
                return 0;
        link_close(machine);
        if (machine->halting)
                return refuse_halted(machine, error);

        int r = off_loop(gate_start(machine->host, &machine->vm, error));
        return r < 0 ? r : gate_greet(machine, &machine->channel_up, error);
}

static void pause_unless_halting(Machine *machine, uint64_t ms) {
        uint64_t until = deadline_in(ms);
        while (!machine->halting && task_wait(&machine->sandbox->changed, until))
                continue;
}

static int channel_connect(Machine *machine, uint64_t timeout_ms, Error *error) {
        int fd = off_loop(vm_dial(machine->host, &machine->vm, error));
        if (fd < 0)
                return fd;
        int r = gate_call(machine, "channel.connect", NULL, fd, timeout_ms, NULL, error);
        machine->channel_up = r == 0 && machine->gate;
        return r;
}

int link_open(Machine *machine, uint64_t timeout_ms, Error *error) {
        uint64_t deadline = deadline_in(timeout_ms);
        int r = machine->halting ? 0 : gate_reach(machine, error);
        if (r < 0)
                return r;

        while (!machine->halting && !machine->channel_up) {
                uint64_t now = now_monotonic_ms();
                if (!machine->gate)
                        return error_set(error, ENOTCONN, NULL, "its gate ended");
                if (machine->paused)
                        return refuse_paused(machine->sandbox, error);
                if (now >= deadline)
                        return error_set(error, ETIMEDOUT, NULL, "the guest did not answer within %u s",
                                         (unsigned)(timeout_ms / 1000));
                if (channel_connect(machine, deadline - now, error) < 0)
                        pause_unless_halting(machine, DIAL_PAUSE_MS);
        }
        return machine->halting ? refuse_halted(machine, error) : 0;
}

int link_tell_time(Machine *machine, Error *error) {
        bool systemd = streq(json_get_string(machine->sandbox->setup, "init"), "systemd");
        machine->clock_is_stale = false;
        return guest_call(machine, "guest.setup",
                          json_pack("{ss sI sI sI so*}", "hostname", machine->sandbox->name, "uid",
                                    (json_int_t)machine->owner.uid, "gid", (json_int_t)machine->owner.gid, "time_ms",
                                    (json_int_t)now_realtime_ms(), "systemd", systemd ? json_true() : NULL),
                          2 * GUEST_TIMEOUT_MS, NULL, error);
}

static int guest_introduce(Machine *machine, Error *error) {
        int r = link_tell_time(machine, error);
        if (r < 0)
                return r;

        /* A guest that cannot set its network up must still take the commands that would mend it. */
        r = network_tell_guest(machine, error);
        if (r == -EIO)
                log_warning("%s has no network: %s", machine->sandbox->name, error->message);
        return r == -EIO ? 0 : r;
}

static int link_announce(Machine *machine, Error *error) {
        if (!machine->channel_up)
                return error_set(error, ENOTCONN, NULL, "the channel to the guest broke");
        if (machine->paused)
                return refuse_paused(machine->sandbox, error);
        machine->connected = true;
        if (machine->clock_is_stale)
                clock_correct(machine);
        machine->sandbox->daemon->kvm_works |= machine->vm.kvm;
        machine->connected_ms = now_monotonic_ms();
        sandbox_set_problem(machine->sandbox, NULL);
        condition_wake(&machine->sandbox->changed);
        return 0;
}

int link_set_up(Machine *machine, Error *error) {
        int r = guest_introduce(machine, error);
        return r < 0 ? r : link_announce(machine, error);
}

/* Messages may have been lost in both directions, so each side's view is put right before new work is let in. */
static int link_restore(Machine *machine, Error *error) {
        /* The gate of a paused guest must still hear of changes to its policy. */
        if (machine->paused)
                return gate_reach(machine, error);

        int r = link_open(machine, GUEST_TIMEOUT_MS, error);
        if (r == 0)
                r = guest_introduce(machine, error);
        if (r == 0)
                r = sessions_reconcile(machine, error);
        if (r == 0)
                r = grants_reconcile(machine, error);
        if (r == 0)
                r = setup_tell_guest(machine, error);
        /* A channel.down that comes right behind the gate's word that the channel is up is overwritten by it. */
        if (r == -ENOTCONN)
                machine->channel_up = false;
        return r < 0 ? r : link_announce(machine, error);
}

static void repair_run(void *argument) {
        scoped(machine_unref) Machine *machine = argument;
        Sandbox *sandbox = machine->sandbox;
        if (now_monotonic_ms() - machine->connected_ms > STEADY_MS)
                machine->backoff_ms = 0;

        while (!machine->halting && !machine->connected && !(machine->paused && machine->gate)) {
                pause_unless_halting(machine, machine->backoff_ms);
                machine->backoff_ms = MIN(MAX(2 * machine->backoff_ms, BACKOFF_FIRST_MS), BACKOFF_MAX_MS);

                Error error;
                if (link_restore(machine, &error) < 0 && !machine->halting && !machine->paused) {
                        log_warning("cannot reach %s: %s", sandbox->name, error.message);
                        sandbox_set_problem(sandbox, error.message);
                }
        }
        machine->reconnecting = false;
        condition_wake(&sandbox->changed);
}

void link_refresh(Machine *machine) {
        if (machine->halting || machine->reconnecting)
                return;
        machine->reconnecting = true;
        task_start(repair_run, machine_ref(machine));
}

void link_repair(Machine *machine, const char *why) {
        bool was_connected = machine->connected_ms > 0;
        machine->channel_up = machine->connected = false;
        /* While it starts, the start notices for itself. */
        if (machine->halting || machine->reconnecting || machine->sandbox->state != SANDBOX_RUNNING)
                return;

        if (was_connected)
                audit_count(machine->sandbox, &(AuditEntry){ "lifecycle", "disconnect", NULL, "deny", "sbxd", why });
        link_refresh(machine);
}

int link_await(Machine *unreferenced, Error *error) {
        scoped(machine_unref) Machine *machine = machine_ref(unreferenced);
        uint64_t deadline = deadline_in(GUEST_TIMEOUT_MS);
        while (!machine->halting && !machine->connected && !machine->paused)
                if (!task_wait(&machine->sandbox->changed, deadline))
                        return error_set(error, ENOTCONN, "Try again, or use `sbxctl restart`.",
                                         "the guest of '%s' does not answer", machine->sandbox->name);
        if (machine->halting)
                return refuse_halted(machine, error);
        return machine->paused ? refuse_paused(machine->sandbox, error) : 0;
}
