/* Booting a spare, as a list of steps. Its gate gets no policy, so it lets nothing out, and is given no methods to
 * call. */
#include "daemon/core/machine.h"
#include "daemon/core/spare/private.h"
#include "daemon/host/spare-disks.h"
#include "proto/guest.h"
#include "proto/limits.h"

#define HELLO_TIMEOUT_MS (LIMIT_BOOT_SECONDS * 1000)
#define DIAL_PAUSE_MS 50

/* A spare is a convenience, and must not take the last of anything. */
static int check_room(Spare *spare, Error *error) {
        Host *host = spare->daemon->host;
        if (off_loop(host_available_memory()) < spare->kind.resources.memory)
                return error_set(error, ENOMEM, NULL, "the host is short of memory");
        if (!off_loop(spare_disks_have_room(host)))
                return error_set(error, ENOSPC, NULL, "the host is short of disk space");
        return 0;
}

/* The accelerator is chosen anew, or one emulated start would hand the weaker boundary down from spare to spare. Only a
 * start finds out whether KVM works, since it can fall back. */
static int prepare(Spare *spare, Error *error) {
        Daemon *daemon = spare->daemon;
        bool allow_kvm = !daemon->kvm_is_broken;
        Vm vm;
        int r = off_loop(vm_prepare(daemon->host, allow_kvm, &vm, error));
        if (r < 0)
                return r;
        spare->vm = vm;
        return vm.kvm && !daemon->kvm_works ? error_set(error, EAGAIN, NULL, "no guest has run under KVM yet") : 0;
}

static int make_disks(Spare *spare, Error *error) {
        const SpareKind *kind = &spare->kind;
        return off_loop(spare_disks_create(spare->daemon->host, &spare->vm, &kind->image, kind->resources.disk, error));
}

static int start_qemu(Spare *spare, Error *error) {
        Host *host = spare->daemon->host;
        const SpareKind *kind = &spare->kind;
        scoped_free char *initrd = NULL;
        int r = off_loop(image_initrd(host, &kind->image, &initrd, error));
        if (r < 0)
                return r;

        spare->initrd_stamp = off_loop(image_initrd_stamp(initrd));
        VmBoot boot = { (unsigned)kind->resources.cpus, kind->resources.memory, &kind->image, initrd };
        return off_loop(vm_boot(host, &spare->vm, &boot, error));
}

static int watch_qemu(Spare *spare, Error *error) {
        int pidfd = off_loop(vm_watch(spare->daemon->host, &spare->vm));
        if (pidfd < 0)
                return error_set(error, EIO, NULL, "QEMU ended right after its start");
        spare->qemu_watch = process_watch_new(spare->daemon->base, pidfd, spare_on_qemu_ended, spare);
        return 0;
}

static void gate_close(Spare *spare) {
        rpc_peer_free(ptr_move(&spare->gate));
}

static void on_gate_closed(RpcPeer *peer, const Error *why) {
        gate_close(rpc_peer_userdata(peer));
}

void spare_interrupt(Spare *spare) {
        gate_close(spare);
        condition_wake(&spare->changed);
}

static int gate_call(Spare *spare, const char *method, json_t *params, int fd, Error *error) {
        if (spare->gate)
                return task_call(spare->gate, method, params, fd, GUEST_TIMEOUT_MS, NULL, error);
        json_decref(params);
        fd_close(&fd);
        return error_set(error, ENOTCONN, NULL, "its gate ended");
}

static int start_gate(Spare *spare, Error *error) {
        return off_loop(gate_start(spare->daemon->host, &spare->vm, error));
}

static int greet_gate(Spare *spare, Error *error) {
        static const RpcMethod *const tables[] = { NULL };
        static const RpcPeerSpec spec = { .tables = tables, .strict = true, .closed = on_gate_closed };
        int fd = gate_dial(spare->daemon->host, &spare->vm, error);
        if (fd < 0)
                return fd;
        spare->gate = rpc_peer_new(spare->daemon->base, fd, &spec, spare);
        return gate_call(spare, "gate.hello", json_pack("{si}", "version", GATE_PROTOCOL_VERSION), -1, error);
}

static int greet_guest(Spare *spare, Error *error) {
        uint64_t deadline = deadline_in(HELLO_TIMEOUT_MS);
        for (;;) {
                int fd = off_loop(vm_dial(spare->daemon->host, &spare->vm, error));
                int r = fd < 0 ? fd : gate_call(spare, "channel.connect", NULL, fd, error);
                if (r == 0 || !spare->gate || now_monotonic_ms() >= deadline)
                        return r;
                task_wait(&spare->changed, deadline_in(DIAL_PAUSE_MS));
        }
}

static int agent_call(Spare *spare, const char *method, json_t *params, Error *error) {
        return gate_call(spare, "guest.call", json_pack("{ss so}", "method", method, "params", params), -1, error);
}

/* This step and the next two are skipped for a start that is already waiting. */
static int rehearse(Spare *spare, Error *error) {
        /* The programs of a user's own image are that user's, and must not run outside a sandbox and its quota. */
        bool run_shell = !image_is_own(&spare->kind.image);
        return spare->claimer ? 0
                              : agent_call(spare, "spare.rehearse", json_pack("{sb}", "run_shell", run_shell), error);
}

static int unplug_disks(Spare *spare, Error *error) {
        if (spare->claimer || spare->kind.keeps_disks)
                return 0;
        spare->is_bare = true;
        int r = agent_call(spare, "spare.release", json_object(), error);
        return r < 0 ? r : off_loop(vm_unplug_disks(spare->daemon->host, &spare->vm, error));
}

static int suspend(Spare *spare, Error *error) {
        spare->paused = !spare->claimer;
        return spare->paused ? off_loop(vm_suspend(spare->daemon->host, &spare->vm, VM_FROZEN, error)) : 0;
}

static int (*const steps[])(Spare *spare, Error *error) = {
        check_room, prepare,     make_disks, start_qemu,   watch_qemu, start_gate,
        greet_gate, greet_guest, rehearse,   unplug_disks, suspend,
};

int spare_boot(Spare *spare, Error *error) {
        int r = 0;
        for (size_t i = 0; r == 0 && !spare->dropped && i < N_ELEMENTS(steps); i++) {
                r = steps[i](spare, error);
                if (spare->ended)
                        r = error_set(error, ENOTCONN, NULL, "its QEMU has ended");
        }
        gate_close(spare);
        return r;
}
