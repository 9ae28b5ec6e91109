/* Becomes the owner, and nothing more. Even root gets no rights over the files of others. */
#include <grp.h>
#include <seccomp.h>
#include <sys/capability.h>
#include <sys/prctl.h>

#include "daemon/host/sbx-share/sbx-share.h"

/* virtiofsd needs these to enter the folder and then to drop both. They count only in its own user namespace. */
static const cap_value_t start_capabilities[] = { CAP_SYS_CHROOT, CAP_SETPCAP };

int take_owner_groups(const Owner *owner, Error *error) {
        if (setgroups(owner->n_groups, owner->groups) < 0)
                return error_system(error, errno, "cannot take the groups of user %u", owner->uid);
        return 0;
}

int take_owner_ids(const Owner *owner, Error *error) {
        /* A process that is not dumpable cannot be traced by its user, who could otherwise forge its answer. */
        if (setresgid(owner->gid, owner->gid, owner->gid) < 0 || setresuid(owner->uid, owner->uid, owner->uid) < 0 ||
            prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
                return error_system(error, errno, "cannot become user %u", owner->uid);
        return 0;
}

static int keep_capabilities(const cap_value_t *kept, int count) {
        cap_t set = must(cap_init());
        if (count > 0) {
                cap_set_flag(set, CAP_PERMITTED, count, kept, CAP_SET);
                cap_set_flag(set, CAP_EFFECTIVE, count, kept, CAP_SET);
                cap_set_flag(set, CAP_INHERITABLE, count, kept, CAP_SET);
        }
        int r = cap_set_proc(set) < 0 ? -errno : 0;
        cap_free(set);
        for (int i = 0; r == 0 && i < count; i++)
                r = cap_set_ambient(kept[i], CAP_SET) < 0 ? -errno : 0;
        return r;
}

int drop_capabilities(Error *error) {
        int r = keep_capabilities(NULL, 0);
        return r < 0 ? error_system(error, r, "cannot drop capabilities") : 0;
}

/* A server loads an allow-list of its own, but QEMU's leaves out a thread that it has started by then. Its
 * network namespace would not keep that one from vsock. */
static int refuse_ways_out(scmp_filter_ctx filter) {
        static const int calls[] = {
                SCMP_SYS(socket),
                SCMP_SYS(connect),
                SCMP_SYS(io_uring_setup),
                SCMP_SYS(ptrace),
                SCMP_SYS(process_vm_writev),
                SCMP_SYS(setns),
                SCMP_SYS(mount),
                SCMP_SYS(bpf),
                SCMP_SYS(perf_event_open),
                SCMP_SYS(keyctl),
                SCMP_SYS(userfaultfd),
        };
        int r = 0;
        for (size_t i = 0; r == 0 && i < N_ELEMENTS(calls); i++)
                r = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), calls[i], 0);
        return r;
}

/* Both virtiofsds are written to be root and to take on the ids of each caller in the guest. Here these calls return 0
 * and do nothing, so every new file is the owner's. */
static int pretend_to_be_root(scmp_filter_ctx filter) {
        static const int calls[] = {
                SCMP_SYS(setresuid), SCMP_SYS(setresgid), SCMP_SYS(setgroups),
                SCMP_SYS(geteuid), /* the Rust one enters a chroot only if this is 0 */
        };
        int r = 0;
        for (size_t i = 0; r == 0 && i < N_ELEMENTS(calls); i++)
                r = seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), calls[i], 0);
        return r;
}

static int load_filter(void) {
        scmp_filter_ctx filter = must(seccomp_init(SCMP_ACT_ALLOW));
        int r = refuse_ways_out(filter);
        if (r == 0)
                r = pretend_to_be_root(filter);
        if (r == 0)
                r = seccomp_load(filter);
        seccomp_release(filter);
        return r;
}

int confine_server(const Owner *owner, Error *error) {
        /* Capabilities outlast this: either uid 0 is not mapped here, or it is the owner. With no_new_privs, not even
         * uid 0 gets back at exec what is dropped next. */
        int r = take_owner_ids(owner, error);
        if (r < 0)
                return r;
        r = keep_capabilities(start_capabilities, N_ELEMENTS(start_capabilities));
        if (r == 0)
                r = load_filter();
        return r < 0 ? error_system(error, r, "cannot confine the file server") : 0;
}
