/* The XML that describes a VM and its devices to libvirt. Pure functions; each returns a new string. */
#pragma once

#include "daemon/host/vm.h"

#define DOMAIN_TARGET_ROOT "vda"
#define DOMAIN_TARGET_HOME "vdb"
#define DOMAIN_ALIAS_ROOT "virtio-disk0" /* libvirt derives these from the targets */
#define DOMAIN_ALIAS_HOME "virtio-disk1"

typedef struct DomainSpec {
        const Vm *vm;
        gid_t gid;
        unsigned cpus;
        uint64_t memory_bytes;
        const char *kernel, *initrd;
        const char *root_disk, *image_disk; /* without an image below it, the root disk is raw */
        const char *home_disk;
        const char *tap;
        const char *console_socket;
        const char *channel_socket;  /* used without vsock */
        const char *security_module; /* one to opt out of, or NULL */
} DomainSpec;

char *domain_name(const Vm *vm);
/* The uid is already unique on the host, and so serves as the VM's vsock address too. */
unsigned domain_vsock_address(const Vm *vm);
char *domain_xml(const DomainSpec *spec);
char *domain_root_xml(const char *path, const char *image_disk);
char *domain_home_xml(const char *path);
char *domain_share_alias(const char *id);
char *domain_share_xml(const char *id, const char *socket_path);
/* The device's XML with a free slot of a bridge, or NULL if there is none. `live_domain` is as libvirt writes it. */
char *domain_place_on_bridge(const char *live_domain, const char *device);
