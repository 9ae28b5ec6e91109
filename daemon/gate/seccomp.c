/* The system calls of a running gate. A socket that it was given could be aimed elsewhere, and vsock ignores network
 * namespaces, so this list is what keeps it from dialling: never add socket, connect, bind, listen or io_uring. */
#include <fcntl.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/gate/confine.h"

typedef struct AllowedCall {
        int number;
        struct scmp_arg_cmp only_if[2]; /* optional */
} AllowedCall;

#define EQUALS(argument, value) \
        { argument, SCMP_CMP_EQ, (scmp_datum_t)(value), 0 }
#define LACKS(argument, flags) \
        { argument, SCMP_CMP_MASKED_EQ, flags, 0 }

#define OPTION(level, name) \
        { EQUALS(1, level), EQUALS(2, name) }

static int allow_calls(scmp_filter_ctx filter) {
        const AllowedCall calls[] = {
                { SCMP_SYS(epoll_wait) },   /* the loop */
                { SCMP_SYS(epoll_pwait) },  /* the same, on processors without the older call */
                { SCMP_SYS(epoll_pwait2) }, /* the same, in newer libevent */
                { SCMP_SYS(epoll_ctl) },    /* watching a descriptor */
                { SCMP_SYS(poll) },         /* telling a client's hang-up from its half-close */
                { SCMP_SYS(ppoll) },        /* the same, on processors without the older call */

                { SCMP_SYS(
                        accept4) }, /* sbxd comes back, or the guest connects; no other socket can be made to listen */
                { SCMP_SYS(recvmsg) },                             /* its messages, and descriptors with them */
                { SCMP_SYS(sendmsg), { LACKS(2, MSG_FASTOPEN) } }, /* messages to it; that flag would connect */
                { SCMP_SYS(read) },                                /* the channel and clients */
                { SCMP_SYS(writev) },                              /* the same */
                { SCMP_SYS(write) },                               /* the log */
                { SCMP_SYS(fcntl), { EQUALS(1, F_GETFL) } },       /* making a socket non-blocking */
                { SCMP_SYS(fcntl), { EQUALS(1, F_SETFL) } },       /* the same */
                { SCMP_SYS(close) },                               /* the end of a connection */

                { SCMP_SYS(getsockname) },                                   /* the address that the guest dialled */
                { SCMP_SYS(splice) },                                        /* carrying a connection */
                { SCMP_SYS(pipe2) },                                         /* the same */
                { SCMP_SYS(fcntl), { EQUALS(1, F_SETPIPE_SZ) } },            /* the same */
                { SCMP_SYS(ioctl), { EQUALS(1, SIOCOUTQ) } },                /* delivering what came before a reset */
                { SCMP_SYS(shutdown) },                                      /* passing on a half-close */
                { SCMP_SYS(setsockopt), OPTION(SOL_SOCKET, SO_LINGER) },     /* passing on a reset */
                { SCMP_SYS(setsockopt), OPTION(SOL_SOCKET, SO_OOBINLINE) },  /* losing no urgent byte */
                { SCMP_SYS(setsockopt), OPTION(SOL_SOCKET, SO_KEEPALIVE) },  /* noticing a peer that vanished */
                { SCMP_SYS(setsockopt), OPTION(IPPROTO_TCP, TCP_KEEPIDLE) }, /* the same */
                { SCMP_SYS(setsockopt), OPTION(IPPROTO_TCP, TCP_NODELAY) },  /* adding no delay */

                { SCMP_SYS(sysinfo) },                       /* qsort(), in OpenSSL */
                { SCMP_SYS(brk) },                           /* malloc() */
                { SCMP_SYS(mmap), { LACKS(2, PROT_EXEC) } }, /* malloc() of large blocks */
                { SCMP_SYS(mremap) },                        /* realloc() of those */
                { SCMP_SYS(munmap) },                        /* free() of those */
                { SCMP_SYS(madvise) },                       /* an allocator gives pages back, or chooses their size */
                { SCMP_SYS(futex) },                         /* the C library's one-time set-ups */

                { SCMP_SYS(getrandom) },       /* the channel's nonce */
                { SCMP_SYS(clock_gettime) },   /* timers, where the vDSO cannot read the clock */
                { SCMP_SYS(gettimeofday) },    /* the same */
                { SCMP_SYS(time) },            /* the same, for certificates */
                { SCMP_SYS(restart_syscall) }, /* going on after the process was stopped */

                { SCMP_SYS(rt_sigprocmask) },                  /* abort() */
                { SCMP_SYS(getpid) },                          /* the same */
                { SCMP_SYS(gettid) },                          /* the same */
                { SCMP_SYS(tgkill), { EQUALS(0, getpid()) } }, /* the same */
                { SCMP_SYS(exit_group) },                      /* leaving */
        };
        for (size_t i = 0; i < N_ELEMENTS(calls); i++) {
                const AllowedCall *call = &calls[i];
                int r = seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, call->number,
                                               (call->only_if[0].op != 0) + (call->only_if[1].op != 0), call->only_if);
                if (r < 0)
                        return r;
        }
        return 0;
}

int confine_system_calls(Error *error) {
        scmp_filter_ctx filter = seccomp_init(SCMP_ACT_KILL_PROCESS);
        if (!filter)
                return error_set(error, EOPNOTSUPP, NULL, "this kernel has no seccomp filters");
        int r = allow_calls(filter);
        if (r == 0)
                r = seccomp_load(filter);
        seccomp_release(filter);
        return r < 0 ? error_system(error, r, "cannot load the seccomp filter") : 0;
}
