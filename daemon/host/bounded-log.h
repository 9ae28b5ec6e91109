/* A log that stays small however much a guest makes its source say. */
#pragma once

#include "proto/limits.h"
#include "proto/util.h"

#define BOUNDED_LOG_BYTES ((uint64_t)LIMIT_HELPER_LOG_BYTES)

/* Appends all of `source` to the file `log`, dropping the older half whenever it is full. Goes on reading when the
 * disk is full, so the source never stalls. */
void bounded_log_copy(int source, int log);

/* The system calls of that, of a timer beside it, and of leaving. For confine_to_calls(). */
#define BOUNDED_LOG_CALLS                                                                                             \
        SCMP_SYS(read), SCMP_SYS(lseek), SCMP_SYS(pread64), SCMP_SYS(pwrite64), SCMP_SYS(ftruncate), SCMP_SYS(alarm), \
                SCMP_SYS(setitimer), SCMP_SYS(rt_sigreturn), SCMP_SYS(restart_syscall), SCMP_SYS(exit_group)
