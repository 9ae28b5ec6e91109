/* Namespaces, identity and resource limits: a gate that is taken over finds no file, no way out and no privilege. */
#include "daemon/gate/confine.h"

#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "proto/io.h"
#include "proto/limits.h"

/* A connection has two sockets, and at worst a pipe for each direction. */
#define DESCRIPTORS_MAX (1024 + 6 * LIMIT_NETWORK_CONNECTIONS + LIMIT_PORT_CONNECTIONS + LIMIT_PORT_QUEUE)

static int limit_resources(Error *error) {
        /* Counted from what is mapped already, which depends on the libraries and on how the program was built. */
        scoped_free char *pages = NULL;
        int r = file_read("/proc/self/statm", KIB, &pages, NULL, error);
        if (r < 0)
                return r;
        rlim_t mapped = strtoull(pages, NULL, 10) * (rlim_t)sysconf(_SC_PAGESIZE);

        const struct {
                int resource;
                rlim_t value;
        } limits[] = {
                { RLIMIT_AS, mapped + LIMIT_GATE_MEMORY_BYTES },
                { RLIMIT_NOFILE, DESCRIPTORS_MAX },
                { RLIMIT_NPROC, 0 },
                { RLIMIT_CORE, 0 },
                { RLIMIT_MEMLOCK, 0 },
        };
        for (size_t i = 0; i < N_ELEMENTS(limits); i++) {
                struct rlimit limit;
                if (getrlimit(limits[i].resource, &limit) < 0)
                        return error_system(error, errno, "cannot read a resource limit");
                limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_max, limits[i].value);
                if (setrlimit(limits[i].resource, &limit) < 0)
                        return error_system(error, errno, "cannot lower a resource limit");
        }
        return 0;
}

static int enter_empty_world(Error *error) {
        if (unshare(CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS) < 0)
                return error_system(error, errno, "cannot make namespaces");

        /* Any folder can carry the new root, and /proc is sure to exist. */
        if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
            mount("empty", "/proc", "tmpfs", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=0555,size=4k") < 0 ||
            chdir("/proc") < 0 || syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 ||
            chdir("/") < 0)
                return error_system(error, errno, "cannot enter an empty root");
        return 0;
}

static int drop_privileges(uid_t uid, Error *error) {
        for (unsigned long capability = 0; prctl(PR_CAPBSET_READ, capability, 0L, 0L, 0L) >= 0; capability++)
                if (prctl(PR_CAPBSET_DROP, capability, 0L, 0L, 0L) < 0)
                        return error_system(error, errno, "cannot drop capabilities");
        if (setgroups(0, NULL) < 0 || setresgid(uid, uid, uid) < 0 || setresuid(uid, uid, uid) < 0)
                return error_system(error, errno, "cannot become uid %u", uid);

        /* The change of uid keeps the inheritable set, and under some secure bits the others too. */
        struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
        struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };
        if (syscall(SYS_capset, &header, none) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) < 0 ||
            prctl(PR_SET_DUMPABLE, 0L, 0L, 0L, 0L) < 0)
                return error_system(error, errno, "cannot give up privileges");
        return 0;
}

int confine_to_no_network(Error *error) {
        return unshare(CLONE_NEWNET) < 0 ? error_system(error, errno, "cannot make a network namespace") : 0;
}

int confine_process(uid_t uid, Error *error) {
        int r = limit_resources(error);
        if (r < 0)
                return r;
        r = enter_empty_world(error);
        return r < 0 ? r : drop_privileges(uid, error);
}
