/* A running VM, and the link to its guest agent through its gate. A link that breaks is made again until the
 * machine halts. */
#pragma once

#include "daemon/core/sandbox.h"
#include "daemon/host/vm-power.h"
#include "proto/limits.h"

#define GUEST_TIMEOUT_MS              \
        (LIMIT_GUEST_ANSWER_SECONDS * \
         1000) /* for an answer that should be immediate, from a busy guest under emulation */

struct Machine {
        unsigned references;
        Sandbox *sandbox;
        Host *host;
        Vm vm;
        Owner owner; /* as of the start: whose rights the guest's requests are resolved with */
        Resources resources;

        struct event *qemu_watch;
        RpcPeer *gate;
        bool channel_up;  /* the agent has said hello */
        bool connected;   /* and is set up, so it can take work */
        bool introducing; /* a start is setting the guest up. Meanwhile a folder can be plugged in, but not mounted. */
        bool reconnecting;
        uint64_t connected_ms, backoff_ms;
        uint64_t calls_paid_until; /* the rate limit on what the gate sends, in microseconds */
        struct event *resume_timer;

        json_t *tool_hints; /* see tool/nature.h */

        bool paused, switching; /* see power/pause.h */
        bool clock_is_stale;    /* time has jumped since the guest was last told it */
        VmUse use, earlier_use;

        bool halting, halted;
        bool doomed; /* its disks are about to be deleted, so nobody waits for them to be flushed or closed */
};

/* Becomes sandbox->machine, which holds the reference. */
Machine *machine_new(Sandbox *sandbox, const Vm *vm, const Owner *owner, const Resources *resources);
Machine *machine_ref(Machine *machine);
void machine_unref(Machine *machine);
DEFINE_SCOPED(Machine, machine_unref);

const char *machine_accelerator(const Machine *machine);
int machine_save(Machine *machine, Error *error);
/* From a stored row. Fails if its QEMU is gone. */
int machine_adopt(Sandbox *sandbox, const Vm *vm, const json_t *row);
/* From now on, the end of QEMU stops the sandbox. */
int machine_watch(Machine *machine, Error *error);

/* Waits. Lets the guest flush its disks if `gently`, then kills the VM and its helpers. Needs no lock. */
void machine_halt(Machine *machine, bool gently);
/* Waits. Halts it, and takes it from its sandbox, whose lock the caller holds. The slow clean-up follows by itself. */
void machine_release(Machine *machine);
/* Removes a VM that no sandbox has, in the background. */
void vm_discard(Host *host, const Vm *vm);
/* Such a VM still has its uids. */
bool vms_are_being_discarded(void);

/* link.c. All but the first three wait. */
void link_repair(Machine *machine, const char *why);
/* Has the guest catch up as after a repair, over the channel that it has. */
void link_refresh(Machine *machine);
void link_close(Machine *machine);
/* Reaches the gate, starting it if need be, and through it the agent. */
int link_open(Machine *machine, uint64_t timeout_ms, Error *error);
/* Tells the guest who it is. After that the machine is connected. */
int link_set_up(Machine *machine, Error *error);
/* Sets the guest's clock, and has it grow its file systems to the size of their disks. */
int link_tell_time(Machine *machine, Error *error);
/* Rides out a link that is being repaired. Like guest_call(), it fails at once if the machine is paused. */
int link_await(Machine *machine, Error *error);
/* Calls the agent. Takes over `params`. The result is untrusted, and may be NULL. */
int guest_call(Machine *machine, const char *method, json_t *params, uint64_t timeout_ms, json_t **result,
               Error *error);

/* gate-methods.c: all that a gate can ask of sbxd. */
extern const RpcMethod gate_methods[];
#define GATE_METHOD_WAITS 1U /* runs as a task */
#define GATE_METHOD_FREQUENT 2U
