#include "guest-agent/boot.h"

#include <fcntl.h>
#include <net/if.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest-agent/agent.h"
#include "guest-agent/child.h"
#include "guest-agent/disk.h"
#include "guest-agent/modules.h"
#include "proto/guest.h"
#include "proto/log.h"

#define DATA_ONLY (MS_NOSUID | MS_NODEV | MS_NOEXEC)
#define DESCRIPTORS_MAX 524288

static const struct {
        const char *type, *target;
        unsigned long flags;
        const char *options;
} kernel_mounts[] = {
        { "devtmpfs", "/dev", MS_NOSUID, "mode=0755" },
        { "proc", "/proc", DATA_ONLY, NULL },
        { "sysfs", "/sys", DATA_ONLY, NULL },
        { "tmpfs", "/run", MS_NOSUID | MS_NODEV, "mode=0755" },
        { "devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=0620,ptmxmode=0666" },
        { "tmpfs", "/dev/shm", MS_NOSUID | MS_NODEV, "mode=1777" },
        { "cgroup2", "/sys/fs/cgroup", DATA_ONLY, NULL },
};

static const struct {
        const char *path, *target;
} device_links[] = {
        { "/dev/fd", "/proc/self/fd" },
        { "/dev/stdin", "/proc/self/fd/0" },
        { "/dev/stdout", "/proc/self/fd/1" },
        { "/dev/stderr", "/proc/self/fd/2" },
};

/* Reports a step that the guest can live without. */
static void check(long result, const char *what) {
        if (result < 0)
                log_warning("cannot set up %s: %s", what, strerror(errno));
}

static void mount_kernel_file_systems(void) {
        for (size_t i = 0; i < N_ELEMENTS(kernel_mounts); i++) {
                const char *type = kernel_mounts[i].type, *target = kernel_mounts[i].target;
                mkdir(target, 0755);
                check(mount(type, target, type, kernel_mounts[i].flags, kernel_mounts[i].options), target);
        }
        for (size_t i = 0; i < N_ELEMENTS(device_links); i++)
                check(symlink(device_links[i].target, device_links[i].path), device_links[i].path);

        /* Elsewhere these are udev's and systemd-tmpfiles' work. */
        chmod("/dev/fuse", 0666);
        mkdir("/run/lock", 0755);
        chmod("/run/lock", 01777);
}

static void prepare_process(void) {
        /* Without a console the kernel opens none of these, and a socket would take their place. */
        for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
                if (fcntl(fd, F_GETFD) < 0)
                        check(open("/dev/null", O_RDWR), "/dev/null");
        signal(SIGPIPE, SIG_IGN);
        check(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ DESCRIPTORS_MAX, DESCRIPTORS_MAX }), "descriptor limits");
        /* PID 1 is immune anyway, but its jobs inherit this. */
        knob_write("/proc/self/oom_score_adj", "-1000");
}

/* In memory, so that an upgrade reaches the guest even when its disk is full. */
static void install_program(void) {
        mkdir(AGENT_RUN, 0755);
        mkdir(AGENT_BIN, 0755);
        scoped_fd from = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
        scoped_fd to = open(AGENT_PROGRAM, O_WRONLY | O_CREAT | O_CLOEXEC, 0755);
        ssize_t n;
        while ((n = sendfile(to, from, NULL, GIB)) > 0)
                continue;
        check(n, AGENT_PROGRAM);
}

static void raise_loopback(void) {
        scoped_fd fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
        struct ifreq request = { .ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING };
        check(ioctl(fd, SIOCSIFFLAGS, &request), "the loopback interface");
}

static int switch_root(Error *error) {
        static const char *const carried[] = { "/dev", "/proc", "/sys", "/run" };

        /* Each place is checked first: after a failure half-way, the agent could not reach the host. */
        if (chdir(BOOT_ROOT) < 0)
                return error_system(error, errno, "cannot enter the root disk");
        for (size_t i = 0; i < N_ELEMENTS(carried); i++) {
                struct stat status;
                mkdir(carried[i] + 1, 0755);
                if (lstat(carried[i] + 1, &status) < 0 || !S_ISDIR(status.st_mode))
                        return error_set(error, ENOTDIR, NULL, "%s on the root disk is not a folder", carried[i]);
        }
        for (size_t i = 0; i < N_ELEMENTS(carried); i++)
                check(mount(carried[i], carried[i] + 1, NULL, MS_MOVE, NULL), carried[i]);
        if (mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0 || chdir("/") < 0)
                return error_system(error, errno, "cannot switch to the root disk");
        return 0;
}

int boot(Error *error) {
        umask(022);
        mount_kernel_file_systems();
        prepare_process();
        modules_load();
        install_program();
        raise_loopback();
        /* Or the kernel wakes twice a second to see whether to compact its memory. It still does so on demand. */
        knob_write("/proc/sys/vm/compaction_proactiveness", "0");

        mkdir(BOOT_ROOT, 0755);
        return disk_mount(GUEST_DISK_ROOT, BOOT_ROOT, error);
}

int boot_release_disks(Error *error) {
        umount2(BOOT_ROOT GUEST_HOME, UMOUNT_NOFOLLOW);
        if (disk_is_mounted(BOOT_ROOT) && umount(BOOT_ROOT) < 0)
                return error_system(error, errno, "cannot unmount the root disk");
        return 0;
}

int boot_enter_root(Error *error) {
        int r = disk_is_mounted(BOOT_ROOT) ? 0 : disk_mount(GUEST_DISK_ROOT, BOOT_ROOT, error);
        return r < 0 ? r : switch_root(error);
}
