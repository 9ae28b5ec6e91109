/* A guard works on files, and its mount namespace decides on which. This list keeps it from all else: it cannot make a
 * socket, start or trace a process, mount, or map code. Any other call fails with ENOSYS instead of ending the share,
 * since which ones libgit2 and the C library try first differs from version to version. */
#include "daemon/guard/confine.h"

#include <seccomp.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/io.h"
#include "proto/limits.h"

/* Twice what the largest inode table and ledger take. Git's packs are mapped read-only, and do not count. */
#define MEMORY_BYTES ((rlim_t)LIMIT_GUARD_MEMORY_GIB << 30)

typedef struct AllowedCall {
        int number;
        struct scmp_arg_cmp only_if; /* optional */
} AllowedCall;

#define LACKS(argument, flags) \
        { argument, SCMP_CMP_MASKED_EQ, flags, 0 }

/* clang-format off */
static const AllowedCall calls[] = {
        /* The loop. */
        { SCMP_SYS(epoll_wait) }, { SCMP_SYS(epoll_pwait) }, { SCMP_SYS(epoll_pwait2) }, { SCMP_SYS(epoll_ctl) },
        { SCMP_SYS(poll) }, { SCMP_SYS(ppoll) }, { SCMP_SYS(sched_yield) },
        /* The link to sbxd. That flag would connect. */
        { SCMP_SYS(accept4) }, { SCMP_SYS(recvmsg) }, { SCMP_SYS(sendmsg), LACKS(2, MSG_FASTOPEN) },
        { SCMP_SYS(shutdown) },
        /* /dev/fuse, the log, the ledger, and the contents of files. */
        { SCMP_SYS(read) }, { SCMP_SYS(write) }, { SCMP_SYS(writev) }, { SCMP_SYS(pread64) }, { SCMP_SYS(pwrite64) },
        { SCMP_SYS(lseek) }, { SCMP_SYS(ftruncate) }, { SCMP_SYS(fallocate) }, { SCMP_SYS(fsync) },
        { SCMP_SYS(fdatasync) }, { SCMP_SYS(flock) }, { SCMP_SYS(fcntl) }, { SCMP_SYS(dup) }, { SCMP_SYS(close) },
        /* Finding and listing files, here and in libgit2. */
        { SCMP_SYS(openat) }, { SCMP_SYS(openat2) }, { SCMP_SYS(statx) }, { SCMP_SYS(newfstatat) }, { SCMP_SYS(fstat) },
        { SCMP_SYS(stat) }, { SCMP_SYS(lstat) }, { SCMP_SYS(fstatfs) }, { SCMP_SYS(access) }, { SCMP_SYS(faccessat) },
        { SCMP_SYS(faccessat2) }, { SCMP_SYS(getdents64) }, { SCMP_SYS(readlink) }, { SCMP_SYS(readlinkat) },
        { SCMP_SYS(getcwd) },
        /* Changing names and attributes. Without a capability, mknodat() makes no device. */
        { SCMP_SYS(mkdirat) }, { SCMP_SYS(mknodat) }, { SCMP_SYS(symlinkat) }, { SCMP_SYS(linkat) },
        { SCMP_SYS(unlinkat) }, { SCMP_SYS(renameat) }, { SCMP_SYS(renameat2) }, { SCMP_SYS(chmod) },
        { SCMP_SYS(fchmod) }, { SCMP_SYS(fchmodat) }, { SCMP_SYS(fchownat) }, { SCMP_SYS(utimensat) },
        /* Staging a protected write. */
        { SCMP_SYS(memfd_create) },
        /* Noticing the host's saves. */
        { SCMP_SYS(inotify_add_watch) }, { SCMP_SYS(inotify_rm_watch) },
        /* Memory, and git's packs. */
        { SCMP_SYS(brk) }, { SCMP_SYS(mmap), LACKS(2, PROT_EXEC) }, { SCMP_SYS(mprotect), LACKS(2, PROT_EXEC) },
        { SCMP_SYS(mremap) }, { SCMP_SYS(munmap) }, { SCMP_SYS(madvise) }, { SCMP_SYS(futex) }, { SCMP_SYS(sysinfo) },
        /* libgit2 asks who owns a repository. */
        { SCMP_SYS(getuid) }, { SCMP_SYS(geteuid) }, { SCMP_SYS(getgid) }, { SCMP_SYS(getegid) },
        /* Time, where the vDSO cannot read the clock, and chance. */
        { SCMP_SYS(clock_gettime) }, { SCMP_SYS(gettimeofday) }, { SCMP_SYS(time) }, { SCMP_SYS(restart_syscall) },
        { SCMP_SYS(getrandom) },
        /* abort(), which may also signal this process, and leaving. */
        { SCMP_SYS(rt_sigprocmask) }, { SCMP_SYS(getpid) }, { SCMP_SYS(gettid) }, { SCMP_SYS(exit) },
        { SCMP_SYS(exit_group) },
};
/* clang-format on */

/* libgit2 unpacks an object to the size that it claims, and the guest can write objects. */
int confine_memory(Error *error) {
        /* Counted from what is in use already, which depends on how the program was built. */
        scoped_free char *sizes = NULL;
        int r = file_read("/proc/self/statm", KIB, &sizes, NULL, error);
        if (r < 0)
                return r;
        rlim_t pages = 0;
        char *rest = sizes;
        for (int field = 0; field < 6; field++) /* the sixth is the data */
                pages = strtoull(rest, &rest, 10);

        struct rlimit limit;
        if (getrlimit(RLIMIT_DATA, &limit) < 0)
                return error_system(error, errno, "cannot read the limit on memory");
        limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_max, pages * (rlim_t)sysconf(_SC_PAGESIZE) + MEMORY_BYTES);
        return setrlimit(RLIMIT_DATA, &limit) < 0 ? error_system(error, errno, "cannot limit the memory") : 0;
}

int confine_system_calls(Error *error) {
        scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
        if (!filter)
                return error_set(error, EOPNOTSUPP, NULL, "this kernel has no seccomp filters");
        int r = seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1);
        for (size_t i = 0; r == 0 && i < N_ELEMENTS(calls); i++)
                r = seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, calls[i].number, calls[i].only_if.op != 0,
                                           &calls[i].only_if);
        if (r == 0)
                r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(tgkill), 1,
                                     SCMP_A0(SCMP_CMP_EQ, (scmp_datum_t)getpid()));
        if (r == 0)
                r = seccomp_load(filter);
        seccomp_release(filter);
        return r < 0 ? error_system(error, r, "cannot load the seccomp filter") : 0;
}
