/* The mechanisms that sbxd uses on its host. This layer decides nothing. Its functions block, and are safe to call
 * from several threads at once, so core calls them off the loop. Each has a deadline of its own.
 *
 * All that it knows about a VM is in that VM's folder, so that a new sbxd can adopt it:
 *
 *   STATE/libvirt/       the embedded driver's root
 *   STATE/disks/ID/      root.qcow2 and home.qcow2 of one sandbox
 *   STATE/vms/ID/        one VM: its record, sockets, console log, and the records of its helpers
 *   STATE/initrd/        the guest agent with each image's kernel modules
 */
#pragma once

#include <sys/types.h>

#include "proto/error.h"
#include "proto/limits.h"

#define ID_SIZE 13 /* of a sandbox, VM or share: 12 hex digits and a NUL */
#define OWNER_GROUPS_MAX LIMIT_OWNER_GROUPS

/* A user, with the groups that their connection had. */
typedef struct Owner {
        uid_t uid;
        gid_t gid;
        size_t n_groups;
        gid_t groups[OWNER_GROUPS_MAX];
} Owner;

/* The strings outlive the Host. The folders are absolute and resolved, and exist. */
typedef struct HostSettings {
        const char *state_dir;
        const char *image_dir;
        const char *helper_dir;  /* holds sbx-gate, sbx-share and sbx-agent */
        const char *libvirt_uri; /* NULL: the embedded driver */
        const char *accelerator; /* "auto", "kvm" or "emulation" */
        const char *transport;   /* "auto", "vsock" or "virtio-serial" */
        uid_t first_uid;         /* the range that is reserved for QEMUs and gates */
        uid_t n_uids;
} HostSettings;

typedef struct Host Host;

/* Makes the folders above. libvirt is opened on first use, so that doctor works on a host where it cannot be. */
int host_open(const HostSettings *settings, Host **host, Error *error);
/* Leaves VMs and helpers running. */
void host_close(Host *host);
const HostSettings *host_settings(const Host *host);
