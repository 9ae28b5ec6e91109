#include "daemon/host/doctor.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "daemon/host/hypervisor.h"
#include "daemon/host/image-recipe.h"
#include "daemon/host/process.h"
#include "daemon/host/share.h"
#include "daemon/host/vsock-listeners.h"
#include "proto/io.h"
#include "proto/text.h"
#include "proto/units.h"

#define LOW_SPACE (2 * GIB)
#define DEBIAN_KEYRING "/usr/share/keyrings/debian-archive-keyring.gpg"
#define UBUNTU_KEYRING "/usr/share/keyrings/ubuntu-archive-keyring.gpg"

static void add(json_t *checks, const char *name, const char *status, const char *hint, const char *format, ...)
        PRINTF_LIKE(5, 6);

static void add(json_t *checks, const char *name, const char *status, const char *hint, const char *format, ...) {
        char detail[2048];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(detail, sizeof(detail), format, arguments);
        va_end(arguments);
        text_make_utf8(detail);
        json_array_append_new(
                checks, json_pack("{ss ss ss ss}", "name", name, "status", status, "detail", detail, "hint", hint));
}

#define add_ok(checks, name, ...) add(checks, name, "ok", "", __VA_ARGS__)

static void add_missing(json_t *checks, const char *name, const char *status, const char *package) {
        scoped_free char *hint = xasprintf("Install the package %s, or run `sudo ./quickstart --deps`.", package);
        add(checks, name, status, hint, "not installed");
}

static void check_program(json_t *checks, const char *program, const char *package, const char *if_missing) {
        scoped_free char *path = process_find_program(program);
        if (path)
                add_ok(checks, program, "%s", path);
        else
                add_missing(checks, program, if_missing, package);
}

static void check_kernel(json_t *checks) {
        struct utsname system;
        uname(&system);
        /* Without arguments the call fails either way, but not with ENOSYS where it exists. */
        bool recent = syscall(SYS_mount_setattr, -1, NULL, 0, NULL, 0) == 0 || errno != ENOSYS;
        scoped_free char *namespaces = NULL;
        file_read("/proc/sys/user/max_user_namespaces", 64, &namespaces, NULL, NULL);

        if (!streq(system.machine, "x86_64"))
                add(checks, "kernel", "failed", "Use an x86-64 host.", "this host is %s", system.machine);
        else if (!recent)
                add(checks, "kernel", "failed", "Use Linux 5.12 or later.", "Linux %s is too old", system.release);
        else if (!namespaces || streq(namespaces, "0\n"))
                add(checks, "kernel", "failed", "Raise the sysctl user.max_user_namespaces.",
                    "user namespaces are off, and file servers need them");
        else if (access("/dev/net/tun", F_OK) < 0)
                add(checks, "kernel", "failed", "Run `modprobe tun`, or give this container the device.",
                    "there is no /dev/net/tun, and each VM's network card needs it");
        else
                add_ok(checks, "kernel", "Linux %s", system.release);
}

static void check_helpers(json_t *checks, const char *folder) {
        static const char *const helpers[] = { "sbx-agent", "sbx-broker", "sbx-gate",  "sbx-guard",
                                               "sbx-log",   "sbx-net",    "sbx-share", IMAGE_BUILDER };
        bool whole = true;
        for (size_t i = 0; i < N_ELEMENTS(helpers); i++) {
                scoped_free char *path = xasprintf("%s/%s", folder, helpers[i]);
                if (access(path, X_OK) < 0) {
                        add(checks, "helpers", "failed", "Install sbxd again, and run the installed copy.",
                            "cannot run %s: %s", path, strerror(errno));
                        whole = false;
                }
        }
        if (whole)
                add_ok(checks, "helpers", "%s", folder);
}

static void check_libvirt(json_t *checks, Host *host) {
        scoped_free char *description = NULL;
        Error error;
        if (hypervisor_describe(host, &description, &error) < 0)
                add(checks, "libvirt", "failed", error.hint, "%s", error.message);
        else
                add_ok(checks, "libvirt", "%s", description);
}

static void check_virtiofsd(json_t *checks) {
        const char *path = virtiofsd_find(NULL);
        if (path)
                add_ok(checks, "virtiofsd", "%s", path);
        else
                add_missing(checks, "virtiofsd", "failed", "virtiofsd (qemu-system-common on Debian 12)");
}

/* Opening the device also loads the module, and fails where a container's rules forbid it. */
static void check_fuse(json_t *checks) {
        scoped_fd device = open("/dev/fuse", O_RDWR | O_CLOEXEC);
        if (device >= 0)
                add_ok(checks, "fuse", "/dev/fuse");
        else
                add(checks, "fuse", "failed",
                    "Run `modprobe fuse`, or give this container the device. --no-guard shares folders without it.",
                    "the guard needs /dev/fuse: %s", strerror(errno));
}

static void check_accelerator(json_t *checks, const char *setting) {
        static const char emulated[] = "QEMU emulates, which is slower and a weaker boundary";
        Error why;
        if (streq(setting, "emulation"))
                add(checks, "accelerator", "warning", "Set accelerator to auto in sbxd.yaml.", "%s", emulated);
        else if (host_offers_kvm(&why))
                add_ok(checks, "accelerator", "KVM");
        else if (streq(setting, "kvm"))
                add(checks, "accelerator", "failed", why.hint, "sbxd.yaml asks for KVM, but %s", why.message);
        else
                add(checks, "accelerator", "warning", why.hint, "no KVM, as %s: %s", why.message, emulated);
}

static void check_vsock_listeners(json_t *checks) {
        scoped_free char *ports = NULL;
        Error error;
        if (vsock_listeners(&ports, &error) < 0)
                add(checks, "vsock listeners", "warning", "Load the module vsock_diag.", "%s", error.message);
        else if (*ports)
                add(checks, "vsock listeners", "warning",
                    "`sudo ss --vsock -lp` names the programs. Stop them, or set transport to virtio-serial in "
                    "sbxd.yaml and restart the sandboxes.",
                    "every guest can reach these vsock ports of this host: %s", ports);
        else
                add_ok(checks, "vsock listeners", "none");
}

static void check_transport(json_t *checks, const char *setting) {
        if (streq(setting, "virtio-serial")) {
                add_ok(checks, "transport", "virtio-serial");
        } else if (host_offers_vsock()) {
                add_ok(checks, "transport", "vsock");
                check_vsock_listeners(checks);
        } else if (streq(setting, "vsock")) {
                add(checks, "transport", "failed", "Load the module vhost_vsock, or set transport to auto.",
                    "sbxd.yaml asks for vsock, but /dev/vhost-vsock does not open");
        } else {
                add_ok(checks, "transport", "virtio-serial, as vsock needs the module vhost_vsock");
        }
}

static void check_space(json_t *checks, const char *name, const char *folder) {
        struct statvfs disk;
        if (statvfs(folder, &disk) < 0) {
                add(checks, name, "failed", "Restart sbxd.", "cannot use %s: %s", folder, strerror(errno));
                return;
        }
        uint64_t left = (uint64_t)disk.f_bavail * disk.f_frsize;
        add(checks, name, left < LOW_SPACE ? "warning" : "ok", left < LOW_SPACE ? "Free some space on that disk." : "",
            "%s has %s free", folder, size_format(left).text);
}

/* The builder's tools matter less once the image is there. */
static void check_image(json_t *checks, Host *host, const ImageSource *source) {
        Image image;
        Error error;
        int r = image_core_find(host, source, &image, &error);
        if (r == 0)
                add_ok(checks, "image", "%s", image.name);
        else if (r == -ENOENT)
                add(checks, "image", "warning", "The first start builds it, or run `sbxctl image build`.",
                    "the core image is not built yet");
        else
                add(checks, "image", "failed", error.hint, "%s", error.message);

        const char *if_missing = r == 0 ? "warning" : "failed";
        check_program(checks, "mmdebstrap", "mmdebstrap", if_missing);
        bool is_ubuntu = streq(source->distribution, "ubuntu");
        const char *keyring = is_ubuntu ? UBUNTU_KEYRING : DEBIAN_KEYRING;
        if (access(keyring, R_OK) == 0)
                add_ok(checks, "keyring", "%s", keyring);
        else
                add_missing(checks, "keyring", if_missing, is_ubuntu ? "ubuntu-keyring" : "debian-archive-keyring");
}

json_t *host_doctor(Host *host, const ImageSource *source) {
        const HostSettings *settings = host_settings(host);
        json_t *checks = must(json_array());
        check_kernel(checks);
        check_helpers(checks, settings->helper_dir);
        check_program(checks, "qemu-system-x86_64", "qemu-system-x86", "failed");
        check_program(checks, "qemu-img", "qemu-utils", "failed");
        check_program(checks, "mke2fs", "e2fsprogs", "failed");
        check_virtiofsd(checks);
        check_fuse(checks);
        check_libvirt(checks, host);
        check_accelerator(checks, settings->accelerator);
        check_transport(checks, settings->transport);
        check_image(checks, host, source);
        check_space(checks, "state folder", settings->state_dir);
        check_space(checks, "image folder", settings->image_dir);
        return checks;
}
