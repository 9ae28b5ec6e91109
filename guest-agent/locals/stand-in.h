/* What a watcher does in place of a session's call, so that a mount behaves like the folder that it stands for. Each
 * returns the call's result, 0 or a negative errno, or STAND_ASIDE to let the kernel carry it out. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#define STAND_ASIDE 1

/* A path as a process gave it. */
typedef struct Operand {
        pid_t pid;
        int folder; /* its descriptor, or AT_FDCWD */
        char path[PATH_MAX];
} Operand;

int stand_in_mkdir(const Operand *operand);
int stand_in_rmdir(const Operand *operand);
int stand_in_rename(const Operand *from, const Operand *to, bool has_flags);
