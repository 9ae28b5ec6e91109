#include "proto/confine/confine.h"

#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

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

int confine_to_empty_world(uid_t uid, Error *error) {
        int r = enter_empty_world(error);
        return r < 0 ? r : drop_privileges(uid, error);
}

int confine_to_calls(const int *calls, size_t count, Error *error) {
        scmp_filter_ctx filter = seccomp_init(SCMP_ACT_KILL_PROCESS);
        if (!filter)
                return error_set(error, EOPNOTSUPP, NULL, "this kernel has no seccomp filters");
        int r = 0;
        for (size_t i = 0; r == 0 && i < count; i++)
                r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, calls[i], 0);
        if (r == 0)
                r = seccomp_load(filter);
        seccomp_release(filter);
        return r < 0 ? error_system(error, r, "cannot load the seccomp filter") : 0;
}
