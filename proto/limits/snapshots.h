/* Rows of the table in proto/limits.h. */
#pragma once

#define SNAPSHOT_LIMITS(X)                                                                                          \
        X(SNAPSHOTS, 32, "Snapshots of one sandbox.")                                                               \
        X(SNAPSHOT_SPARE_BYTES, 256 << 20, "Free space on the host that a snapshot, restore or clone must leave.")  \
        X(SNAPSHOT_FLUSH_SECONDS, 60, "A running guest's flush before its disks are copied. It then goes without.") \
        X(CP_SOURCES, 1000, "Sources of one `cp`.")                                                                 \
        X(CP_NAME_BYTES, 256 << 20, "All the paths that `cp` takes from a guest for one source.")                   \
        X(CP_GIB, 64, "GiB that `cp` takes from a guest for one source, unless `--max-size` says otherwise.")
