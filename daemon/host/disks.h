/* The two disks of a sandbox. Once a guest has had them, sbxd never looks inside. */
#pragma once

#include "daemon/host/host.h"
#include "daemon/host/image.h"

/* Each makes its disk whole or not at all, and replaces what an interrupted call left. */
int disks_create_home(Host *host, const char *id, uint64_t bytes, Error *error);
int disks_create_root(Host *host, const char *id, const Image *image, uint64_t bytes, Error *error);
/* A builder's root disk: a whole raw copy of the image, so that the result can be taken without parsing any of it. */
int disks_create_draft(Host *host, const char *id, const Image *image, uint64_t bytes, Error *error);

typedef struct DisksUsage {
        bool has_root, has_home;
        bool is_draft;                   /* the root disk is a builder's */
        bool is_unfinished;              /* a disk is being made or copied, or a killed sbxd was at it */
        bool host_is_full;               /* the file system that holds them has next to no room */
        uint64_t home_id;                /* changes when the home disk is made anew; 0 without one */
        uint64_t root_bytes, home_bytes; /* really taken on the host */
        uint64_t snapshot_bytes;
} DisksUsage;

DisksUsage disks_usage(Host *host, const char *id);
/* Takes the disks back from the uid of a VM that has ended, and clears away what is unfinished. */
void disks_reclaim(Host *host, const char *id);
/* Freeing a large file's blocks takes long. So where the host has room, the two disks only lose their names here, and
 * their blocks go with `*remains`, which may stay NULL. */
typedef struct DiskRemains DiskRemains;
int disks_remove(Host *host, const char *id, DiskRemains **remains, Error *error);
void disk_remains_free(DiskRemains *remains);
int disks_list(Host *host, char (**ids)[ID_SIZE], size_t *count, Error *error);
