/* Boots a VM, finds its QEMU again, and ends it. */
#include "daemon/host/vm.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "daemon/host/disks.h"
#include "daemon/host/domain.h"
#include "daemon/host/files.h"
#include "daemon/host/host-private.h"
#include "daemon/host/hypervisor.h"
#include "daemon/host/process.h"
#include "daemon/host/share.h"
#include "daemon/host/spare-disks.h"
#include "daemon/host/vm-network.h"
#include "proto/io.h"
#include "proto/log.h"

#define QEMU_RECORD "qemu.pid"
#define CONSOLE_LOG "console.log"
#define CONSOLE_TAIL_BYTES 600 /* fits in an error */
#define CRASH_REPORT_BYTES (16 * KIB)

/* Anybody can choose a command line, but not this uid. */
static int qemu_search(const Vm *vm, pid_t *pid) {
        scoped_free char *name = domain_name(vm), *mark = xasprintf("guest=%s,", name);
        return process_search(vm->uid, "cmdline", mark, pid);
}

int vm_watch(Host *host, const Vm *vm) {
        /* There is no record if sbxd was killed while libvirt started QEMU. */
        scoped_free char *record = vm_path(host, vm, QEMU_RECORD);
        return access(record, F_OK) == 0 ? process_record_open(record) : qemu_search(vm, NULL);
}

static int take_over_qemu(const Host *host, const Vm *vm, int network, Error *error) {
        pid_t pid;
        scoped_fd pidfd = qemu_search(vm, &pid);
        if (pidfd < 0)
                return error_set(error, EIO, "libvirt must run on this host and see the same processes as sbxd.",
                                 "cannot find the QEMU that libvirt started");
        scoped_free char *record = vm_path(host, vm, QEMU_RECORD);
        int r = process_record_write(record, pid, error);
        if (r == 0)
                r = vm_network_finish(network, pid, error);
        if (r == 0 && process_wait(pidfd, 0))
                return error_set(error, EIO, NULL, "QEMU ended as soon as it had started");
        return r;
}

int vm_keep_log(const Host *host, const Vm *vm, const char *name, int source, int trimmed, uid_t uid, Error *error) {
        scoped_free char *path = vm_path(host, vm, name);
        scoped_fd log = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
        if (log < 0)
                return error_system(error, errno, "cannot write %s", path);

        scoped_free char *program = helper_path(host, "sbx-log"), *number = xasprintf("%u", uid);
        ProcessSetup setup = {
                .argv = (const char *[]){ program, number, NULL },
                .fds = (int[]){ source, log, trimmed },
                .n_fds = 3,
        };
        scoped_fd pidfd = process_spawn(&setup, NULL, error);
        if (pidfd < 0)
                return pidfd;
        process_abandon(pidfd); /* it leaves when its source ends */
        return 0;
}

static char *boot_disk_path(const Host *host, const Vm *vm, const VmBoot *boot, const char *name) {
        scoped_free char *own = xasprintf(VM_DISKS_LINK "/%s", name);
        return boot->disks_id ? disks_path(host, boot->disks_id, name) : vm_path(host, vm, own);
}

static int create_domain(Host *host, const Vm *vm, const VmBoot *boot, const char *console, Error *error) {
        bool is_draft = boot->disks_id && disks_usage(host, boot->disks_id).is_draft;
        scoped_free char *disk = boot_disk_path(host, vm, boot, is_draft ? DISK_FILE_DRAFT : DISK_FILE_ROOT);
        scoped_free char *home = boot_disk_path(host, vm, boot, DISK_FILE_HOME);
        scoped_free char *channel = vm_path(host, vm, VM_CHANNEL_SOCKET), *tap = vm_tap_name(vm);
        DomainSpec spec = {
                .vm = vm,
                .gid = vm->kvm ? kvm_group(vm->uid) : vm->uid,
                .cpus = boot->cpus,
                .memory_bytes = boot->memory_bytes,
                .kernel = boot->image->kernel,
                .initrd = boot->initrd,
                .root_disk = disk,
                .image_disk = is_draft ? NULL : boot->image->root,
                .home_disk = home,
                .tap = tap,
                .console_socket = console,
                .channel_socket = channel,
        };
        int r = hypervisor_security_module(host, &spec.security_module, error);
        if (r == 0)
                r = disks_lend(disk, vm, error);
        if (r == 0)
                r = disks_lend(home, vm, error);
        int loan = -1;
        if (r == 0)
                r = image_lend(boot->image, vm, &loan, error);
        if (r < 0)
                return r;

        /* QEMU opens its files now, and is paused, so no guest runs while the image is open to its uid. */
        scoped_free char *xml = domain_xml(&spec);
        r = hypervisor_create(host, xml, error);
        image_take_back(boot->image, loan);
        return r;
}

int vm_boot(Host *host, const Vm *vm, const VmBoot *boot, Error *error) {
        scoped_free char *console_path = vm_path(host, vm, "qemu/console.sock");
        scoped_fd network = vm_network_begin(host, vm, error);
        if (network < 0)
                return network;
        int r = create_domain(host, vm, boot, console_path, error);
        if (r == 0)
                r = take_over_qemu(host, vm, network, error);
        if (r < 0)
                return r;

        /* The guest is still paused, so the log misses nothing. */
        scoped_fd console = unix_connect(console_path, error);
        if (console < 0)
                return console;
        scoped_free char *qemu_log_path = hypervisor_log_path(host, vm);
        scoped_fd qemu_log = open(qemu_log_path, O_WRONLY | O_APPEND | O_CLOEXEC);
        r = vm_keep_log(host, vm, CONSOLE_LOG, console, qemu_log, vm->uid, error);
        return r < 0 ? r : hypervisor_resume(host, vm, error);
}

/* The guest has run nothing yet but its agent and a shared image's shell, so the image may be open to its uid. */
static int plug_root(Host *host, const Vm *vm, const Image *image, const char *disks_id, Error *error) {
        scoped_free char *disk = disks_path(host, disks_id, DISK_FILE_ROOT), *xml = domain_root_xml(disk, image->root);
        int loan = -1, r = disks_lend(disk, vm, error);
        if (r == 0)
                r = image_lend(image, vm, &loan, error);
        if (r == 0)
                r = hypervisor_attach(host, vm, xml, error);
        image_take_back(image, loan);
        return r;
}

static int plug_home(Host *host, const Vm *vm, const char *disks_id, Error *error) {
        scoped_free char *disk = disks_path(host, disks_id, DISK_FILE_HOME), *xml = domain_home_xml(disk);
        int r = disks_lend(disk, vm, error);
        return r < 0 ? r : hypervisor_attach(host, vm, xml, error);
}

int vm_unplug_disks(Host *host, const Vm *vm, Error *error) {
        int r = hypervisor_detach(host, vm, DOMAIN_ALIAS_HOME, error);
        if (r == 0)
                r = hypervisor_release(host, vm, DOMAIN_ALIAS_ROOT, error);
        if (r == 0)
                r = hypervisor_release(host, vm, DOMAIN_ALIAS_HOME, error);
        if (r == 0)
                spare_disks_remove(host, vm);
        return r;
}

int vm_plug_disks(Host *host, const Vm *vm, const Image *image, const char *disks_id, Error *error) {
        int r = plug_root(host, vm, image, disks_id, error);
        return r < 0 ? r : plug_home(host, vm, disks_id, error);
}

int vm_grow_disks(Host *host, const Vm *vm, uint64_t bytes, Error *error) {
        int r = hypervisor_grow_disk(host, vm, DOMAIN_TARGET_ROOT, disks_round(bytes), error);
        return r < 0 ? r : hypervisor_grow_disk(host, vm, DOMAIN_TARGET_HOME, disks_round(bytes), error);
}

char *vm_console_tail(Host *host, const Vm *vm) {
        scoped_free char *path = vm_path(host, vm, CONSOLE_LOG);
        /* A kernel's crash report names the cause first, and ends in pages of registers. */
        scoped_free char *recent = file_read_tail(path, CRASH_REPORT_BYTES);
        const char *crash = strstr(recent, "Oops: ");
        return crash ? must(strndup(crash, CONSOLE_TAIL_BYTES)) : file_read_tail(path, CONSOLE_TAIL_BYTES);
}

static void kill_all(Host *host, const Vm *vm, bool await_qemu) {
        scoped_free char(*shares)[ID_SIZE] = NULL;
        size_t n_shares = 0, count = 0;
        Error error;
        if (share_list(host, vm, &shares, &n_shares, &error) < 0)
                log_warning("%s", error.message);

        /* QEMU goes first, so that nobody sees a live VM lose its helpers. All are signalled before any is awaited. */
        scoped_free int *pidfds = xcalloc(n_shares + 3, sizeof(int));
        pidfds[count++] = vm_watch(host, vm);
        pidfds[count++] = gate_watch(host, vm);
        pidfds[count++] = vm_network_watch(host, vm);
        for (size_t i = 0; i < n_shares; i++)
                pidfds[count++] = share_watch(host, vm, shares[i]);
        for (size_t i = 0; i < count; i++)
                if (pidfds[i] >= 0)
                        process_signal(pidfds[i], SIGKILL);

        if (!await_qemu)
                fd_close(&pidfds[0]);
        uint64_t deadline = now_monotonic_ms() + KILL_WAIT_MS;
        for (size_t i = 0; i < count; i++) {
                uint64_t now = now_monotonic_ms();
                if (pidfds[i] >= 0 && !process_wait(pidfds[i], now < deadline ? (unsigned)(deadline - now) : 0))
                        log_warning("a process of VM %s was killed, but is stuck in the kernel", vm->id);
                fd_close(&pidfds[i]);
        }
}

void vm_kill(Host *host, const Vm *vm) {
        kill_all(host, vm, true);
}

void vm_cut_off(Host *host, const Vm *vm) {
        kill_all(host, vm, false);
}

void vm_remove(Host *host, const Vm *vm) {
        vm_kill(host, vm);
        spare_disks_remove(host, vm);

        /* A transient domain goes with its QEMU, so a failure here leaves nothing that lasts. */
        Error error;
        if (hypervisor_destroy(host, vm, &error) < 0)
                log_warning("VM %s: %s", vm->id, error.message);
        scoped_free char *folder = vm_path(host, vm, "");
        if (files_remove_tree(folder, &error) < 0)
                log_warning("%s", error.message);
}
