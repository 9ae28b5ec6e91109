#include "guest-agent/locals/watcher.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "guest-agent/locals/stand-in.h"

#define LOAD(member) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, member))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define HOLD_IF(test, value) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, 0, 1), RETURN(SECCOMP_RET_USER_NOTIF)
#define PASS_UNLESS(value) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 1, 0), RETURN(SECCOMP_RET_ALLOW)

/* Older headers lack these. */
#define LISTENER_SET_FLAGS SECCOMP_IOW(4, __u64)
#define LISTENER_SYNC_WAKE_UP 1UL
#define USUAL_PATH_BYTES 256

typedef union Control {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof(int))];
} Control;

static int filter_load(void) {
        struct sock_filter program[] = {
                LOAD(arch),
                PASS_UNLESS(AUDIT_ARCH_X86_64),
                LOAD(nr),
                HOLD_IF(BPF_JEQ, SYS_mkdir),
                HOLD_IF(BPF_JEQ, SYS_mkdirat),
                HOLD_IF(BPF_JEQ, SYS_rmdir),
                HOLD_IF(BPF_JEQ, SYS_rename),
                HOLD_IF(BPF_JEQ, SYS_renameat),
                HOLD_IF(BPF_JEQ, SYS_renameat2),
                PASS_UNLESS(SYS_unlinkat),
                LOAD(args[2]),
                HOLD_IF(BPF_JSET, AT_REMOVEDIR),
                RETURN(SECCOMP_RET_ALLOW),
        };
        unsigned flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW |
                         SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags,
                            &(struct sock_fprog){ N_ELEMENTS(program), program });
}

static struct msghdr message_of(struct iovec *byte, Control *control) {
        return (struct msghdr){
                .msg_iov = byte, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof(*control)
        };
}

int watcher_submit(int socket_fd) {
        scoped_fd listener = filter_load();
        if (listener < 0)
                return -errno;
        Control control = {
                .header = { .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS }
        };
        memcpy(CMSG_DATA(&control.header), &listener, sizeof(int));
        struct iovec byte = { &(char){ 0 }, 1 };
        struct msghdr message = message_of(&byte, &control);
        return sendmsg(socket_fd, &message, 0) < 0 ? -errno : 0;
}

static int listener_receive(int socket_fd) {
        Control control = { 0 };
        struct iovec byte = { &(char){ 0 }, 1 };
        struct msghdr message = message_of(&byte, &control);
        int listener = -1;
        if (recvmsg(socket_fd, &message, 0) > 0 && control.header.cmsg_type == SCM_RIGHTS)
                memcpy(&listener, CMSG_DATA(&control.header), sizeof(int));
        return listener;
}

static bool path_fetch(Operand *operand, uint64_t address, size_t most) {
        struct iovec ours = { operand->path, most };
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): an address in the other process */
        struct iovec theirs = { (void *)(uintptr_t)address, most };
        ssize_t size = process_vm_readv(operand->pid, &ours, 1, &theirs, 1, 0);
        return size > 0 && memchr(operand->path, '\0', (size_t)size);
}

/* A path that cannot be read stays empty, and the kernel refuses the call. */
static const Operand *operand_read(Operand *operand, pid_t pid, uint64_t folder, uint64_t address) {
        operand->pid = pid;
        operand->folder = (int)folder;
        if (!path_fetch(operand, address, USUAL_PATH_BYTES) && !path_fetch(operand, address, sizeof(operand->path)))
                operand->path[0] = '\0';
        return operand;
}

static int decide(const struct seccomp_notif *call) {
        const __u64 *args = call->data.args, cwd = (__u64)AT_FDCWD;
        pid_t pid = (pid_t)call->pid;
        Operand first, second;
        switch (call->data.nr) {
        case SYS_mkdir:
                return stand_in_mkdir(operand_read(&first, pid, cwd, args[0]));
        case SYS_mkdirat:
                return stand_in_mkdir(operand_read(&first, pid, args[0], args[1]));
        case SYS_rmdir:
                return stand_in_rmdir(operand_read(&first, pid, cwd, args[0]));
        case SYS_unlinkat:
                return stand_in_rmdir(operand_read(&first, pid, args[0], args[1]));
        case SYS_rename:
                return stand_in_rename(operand_read(&first, pid, cwd, args[0]),
                                       operand_read(&second, pid, cwd, args[1]), false);
        default:
                return stand_in_rename(operand_read(&first, pid, args[0], args[1]),
                                       operand_read(&second, pid, args[2], args[3]),
                                       call->data.nr == SYS_renameat2 && args[4]);
        }
}

static bool session_is_over(int listener) {
        struct pollfd ready = { .fd = listener, .events = POLLIN };
        return poll(&ready, 1, -1) > 0 && !(ready.revents & (POLLIN | POLLERR));
}

/* Before Linux 6.11, as on Ubuntu 24.04, the wait for a call goes on for ever after the last process has gone. */
static bool receiving_sees_the_end(void) {
        struct utsname kernel;
        return uname(&kernel) == 0 && strverscmp(kernel.release, "6.11") >= 0;
}

static void serve(int listener) {
        /* The caller only waits meanwhile, so the two take turns on its processor and wake no other. */
        ioctl(listener, LISTENER_SET_FLAGS, LISTENER_SYNC_WAKE_UP);
        bool polls = !receiving_sees_the_end();
        while (!polls || !session_is_over(listener)) {
                struct seccomp_notif call = { 0 };
                if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0) {
                        if (session_is_over(listener))
                                return;
                        continue;
                }
                int r = decide(&call);
                struct seccomp_notif_resp answer = { .id = call.id, .error = MIN(r, 0) };
                if (r == STAND_ASIDE)
                        answer.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
                ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
        }
}

static _Noreturn void watcher_run(const View *view, int socket_fd) {
        dup2(socket_fd, STDIN_FILENO);
        int r = view_enter(view, NULL);
        close_range(STDERR_FILENO + 1, ~0U, 0);
        signal(SIGTERM, SIG_IGN);
        int listener = r < 0 ? r : listener_receive(STDIN_FILENO);
        if (listener >= 0)
                serve(listener);
        _exit(listener < 0);
}

int watcher_start(const View *view) {
        int ends[2];
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
                return -errno;
        scoped_fd ours = ends[0];
        scoped_fd theirs = ends[1];
        pid_t pid = fork();
        if (pid == 0)
                watcher_run(view, theirs);
        return pid < 0 ? -errno : fd_move(&ours);
}
