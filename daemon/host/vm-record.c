/* What a VM is before it boots: its id, uids, accelerator and transport, and the record that keeps them. */
#include <fcntl.h>
#include <jansson.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/host/files.h"
#include "daemon/host/host-private.h"
#include "daemon/host/process.h"
#include "proto/io.h"

#define KVM_DEVICE "/dev/kvm"
#define VSOCK_DEVICE "/dev/vhost-vsock"
#define RECORD_FILE "vm.json"

static bool processor_offers_kvm(void) {
        FILE *info = fopen("/proc/cpuinfo", "re");
        if (!info)
                return false;

        scoped_free char *line = NULL;
        bool found = false;
        for (size_t room = 0; getline(&line, &room, info) > 0;) {
                if (!starts_with(line, "flags"))
                        continue;
                char *rest = NULL;
                for (char *flag = strtok_r(line, " \n", &rest); flag; flag = strtok_r(NULL, " \n", &rest))
                        found = found || streq(flag, "vmx") || streq(flag, "svm");
                break;
        }
        fclose(info);
        return found;
}

static bool open_to_all(const struct stat *device) {
        return (device->st_mode & 0006) == 0006;
}

static bool open_to_group(const struct stat *device) {
        return (device->st_mode & 0060) == 0060 && device->st_gid != 0;
}

static int check_kvm(Error *why) {
        /* The device alone proves nothing: some hosts have one on which no stock kernel boots. */
        if (!processor_offers_kvm())
                return error_set(why, EOPNOTSUPP, "Turn on virtualization in the firmware, or nesting for this VM.",
                                 "the processor offers neither vmx nor svm");

        struct stat device;
        scoped_fd fd = open(KVM_DEVICE, O_RDWR | O_CLOEXEC);
        if (fd < 0 || fstat(fd, &device) < 0)
                return error_set(why, EOPNOTSUPP, "Load the module kvm_intel or kvm_amd.", "cannot open %s: %s",
                                 KVM_DEVICE, strerror(errno));
        if (!open_to_all(&device) && !open_to_group(&device))
                return error_set(why, EOPNOTSUPP, "Give it to the group kvm, with mode 0660.",
                                 "only root may open %s, and QEMU does not run as root", KVM_DEVICE);
        return 0;
}

bool host_offers_kvm(Error *why) {
        return check_kvm(why) == 0;
}

gid_t kvm_group(gid_t otherwise) {
        struct stat device;
        return stat(KVM_DEVICE, &device) == 0 && !open_to_all(&device) && open_to_group(&device) ? device.st_gid
                                                                                                 : otherwise;
}

bool host_offers_vsock(void) {
        /* The node may be there without its module, which opening it loads. */
        scoped_fd fd = open(VSOCK_DEVICE, O_RDWR | O_CLOEXEC);
        return fd >= 0;
}

uint64_t host_available_memory(void) {
        scoped_free char *text = NULL;
        const char *line =
                file_read("/proc/meminfo", 64 * KIB, &text, NULL, NULL) < 0 ? NULL : strstr(text, "MemAvailable:");
        return line ? strtoull(line + strlen("MemAvailable:"), NULL, 10) * KIB : UINT64_MAX;
}

static int choose_devices(const HostSettings *settings, bool allow_kvm, Vm *vm, Error *error) {
        if (streq(settings->accelerator, "kvm") && check_kvm(error) < 0) {
                error_prefix(error, "sbxd.yaml asks for KVM");
                return -EOPNOTSUPP;
        }
        vm->kvm = streq(settings->accelerator, "kvm") ||
                  (allow_kvm && !streq(settings->accelerator, "emulation") && host_offers_kvm(NULL));

        vm->vsock = !streq(settings->transport, "virtio-serial") && host_offers_vsock();
        if (streq(settings->transport, "vsock") && !vm->vsock)
                return error_set(error, EOPNOTSUPP, "Load the module vhost_vsock, or set the transport to auto.",
                                 "sbxd.yaml asks for vsock, but this host has no usable %s", VSOCK_DEVICE);
        return 0;
}

static int record_write(const Host *host, const Vm *vm, Error *error) {
        scoped_free char *path = vm_path(host, vm, RECORD_FILE);
        scoped_free char *text = xasprintf("{\"uid\": %u, \"kvm\": %s, \"vsock\": %s}\n", vm->uid,
                                           vm->kvm ? "true" : "false", vm->vsock ? "true" : "false");
        return file_replace(path, text, strlen(text), 0600, error);
}

/* -ENOENT and -EBADMSG mean that there is no record. Any other failure may pass. */
static int record_read(const Host *host, Vm *vm, Error *error) {
        scoped_free char *path = vm_path(host, vm, RECORD_FILE), *text = NULL;
        int r = file_read(path, 64 * KIB, &text, NULL, error);
        if (r < 0)
                return r == -EMSGSIZE || r == -ENOTDIR ? -EBADMSG : r;

        json_auto_t *record = json_loads(text, 0, NULL);
        json_int_t uid;
        int kvm, vsock;
        if (json_unpack(record, "{s:I, s:b, s:b}", "uid", &uid, "kvm", &kvm, "vsock", &vsock) < 0 || uid <= 0 ||
            uid >= UINT32_MAX - 1)
                return -EBADMSG;
        vm->uid = (uid_t)uid;
        vm->kvm = kvm;
        vm->vsock = vsock;
        return 0;
}

/* The caller holds uid_lock, so no folder is on its way to having a record. */
static int list_locked(const Host *host, Vm **vms, size_t *count, Error *error) {
        scoped_free char *folder = xasprintf("%s/vms", host->settings.state_dir);
        scoped_free char(*ids)[ID_SIZE] = NULL;
        size_t n_ids, used = 0;
        int r = files_list_ids(folder, &ids, &n_ids, error);
        if (r < 0)
                return r;

        scoped_free Vm *found = xcalloc(n_ids, sizeof(Vm));
        for (size_t i = 0; i < n_ids; i++) {
                memcpy(found[used].id, ids[i], ID_SIZE);
                scoped_free char *path = vm_path(host, &found[used], "");
                r = record_read(host, &found[used], error);
                if (r == 0)
                        used++;
                else if (r == -ENOENT || r == -EBADMSG)
                        files_remove_tree(path, NULL);
                else
                        return r;
        }
        *vms = ptr_move(&found);
        *count = used;
        return 0;
}

int vm_list(Host *host, Vm **vms, size_t *count, Error *error) {
        pthread_mutex_lock(&host->uid_lock);
        int r = list_locked(host, vms, count, error);
        pthread_mutex_unlock(&host->uid_lock);
        return r;
}

typedef struct UidSet {
        uid_t *uids;
        size_t count;
} UidSet;

static bool uid_set_has(const UidSet *set, uid_t uid) {
        for (size_t i = 0; i < set->count; i++)
                if (set->uids[i] == uid)
                        return true;
        return false;
}

static bool note_uid(pid_t pid, uid_t uid, void *userdata) {
        UidSet *set = userdata;
        if (!uid_set_has(set, uid)) {
                set->uids = xreallocarray(set->uids, set->count + 1, sizeof(uid_t));
                set->uids[set->count++] = uid;
        }
        return false;
}

static bool uid_is_free(const UidSet *taken, uid_t uid) {
        struct passwd entry, *found = NULL;
        char strings[4096];
        return !uid_set_has(taken, uid) && getpwuid_r(uid, &entry, strings, sizeof(strings), &found) != ERANGE &&
               !found;
}

/* Other daemons share the range and show only by their processes, so the search starts at a random place. */
static int choose_uids(const Host *host, Vm *vm, Error *error) {
        scoped_free Vm *vms = NULL;
        size_t n_vms;
        int r = list_locked(host, &vms, &n_vms, error);
        if (r < 0)
                return r;

        UidSet taken = { 0 };
        for (size_t i = 0; i < n_vms; i++) {
                note_uid(0, vms[i].uid, &taken);
                note_uid(0, vms[i].uid + 1, &taken);
        }
        process_each(note_uid, &taken);

        uint32_t start, pairs = host->settings.n_uids / 2;
        random_bytes(&start, sizeof(start));
        for (uint64_t i = 0; i < pairs && !vm->uid; i++) {
                uid_t uid = host->settings.first_uid + 2 * (uid_t)((start + i) % pairs);
                if (uid_is_free(&taken, uid) && uid_is_free(&taken, uid + 1))
                        vm->uid = uid;
        }
        free(taken.uids);
        if (!vm->uid)
                return error_set(error, EDQUOT, "Stop another sandbox, or widen the range of uids in sbxd.yaml.",
                                 "all %u uids that are reserved for VMs are in use", host->settings.n_uids);
        return 0;
}

static int make_folder(const Host *host, const Vm *vm, Error *error) {
        /* QEMU dials each share by name. The sockets that libvirt binds for it are for root alone. */
        static const struct {
                const char *name;
                mode_t mode;
        } folders[] = { { "", 0711 }, { "shares", 0711 }, { "qemu", 0700 } };

        int r = 0;
        for (size_t i = 0; r == 0 && i < N_ELEMENTS(folders); i++) {
                scoped_free char *path = vm_path(host, vm, folders[i].name);
                r = files_make_folder(path, folders[i].mode, error);
        }
        if (r == 0)
                r = record_write(host, vm, error);
        if (r < 0) {
                scoped_free char *path = vm_path(host, vm, "");
                files_remove_tree(path, NULL);
        }
        return r;
}

int vm_prepare(Host *host, bool allow_kvm, Vm *vm, Error *error) {
        Vm made = { 0 };
        random_hex(made.id, sizeof(made.id));
        int r = choose_devices(&host->settings, allow_kvm, &made, error);
        if (r < 0)
                return r;

        pthread_mutex_lock(&host->uid_lock);
        r = choose_uids(host, &made, error);
        if (r == 0)
                r = make_folder(host, &made, error);
        pthread_mutex_unlock(&host->uid_lock);
        if (r == 0)
                *vm = made;
        return r;
}
