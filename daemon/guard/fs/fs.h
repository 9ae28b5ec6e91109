/* The file system that virtiofsd serves, in place of the folder. */
#pragma once

#include "daemon/guard/guard.h"

/* Serves the mounted /dev/fuse in `fuse_fd` from the guard's loop, which it ends when the mount goes. */
int fs_start(Guard *guard, int fuse_fd, Error *error);
