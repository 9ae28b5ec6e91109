/* Rows of the table in proto/limits.h. */
#pragma once

#define GUARD_LIMITS(X)                                                                                           \
        X(GUARD_PATH_BYTES, 4095, "A path below a guarded folder. What lies deeper cannot be reached.")           \
        X(GUARD_NAMES, 2000000, "Names in one guarded folder that the guest has in use. A further lookup fails.") \
        X(GUARD_MEMORY_GIB, 2, "GiB of memory of one folder's guard. Beyond it the guard ends, with its share.")  \
        X(GUARD_HELD, 256, "Operations that wait in one guarded folder. A further one fails.")                    \
        X(GUARD_WATCHES, 16384, "Folders in one share in which a save on the host wakes the guest's watchers.")   \
        X(GUARD_WAKE_PATHS, 256, "Saves passed on to the guest in a tenth of a second. Others follow later.")     \
        X(GUARD_WAKE_BACKLOG, 8192, "Saves that wait to be passed on. Further ones wake no watcher.")
