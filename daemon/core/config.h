/* The administrator's settings, from sbxd.yaml. */
#pragma once

#include "daemon/host/image.h"
#include "proto/limits.h"

#define DEFAULT_CONFIG_PATH "/etc/sbx/sbxd.yaml"

typedef struct Resources {
        uint64_t cpus;
        uint64_t memory; /* bytes */
        uint64_t disk;   /* bytes, of each of the two disks */
} Resources;

/* What one user has, wants or may have in all. */
typedef struct Quota {
        uint64_t sandboxes, cpus;
        uint64_t memory, disk; /* bytes */
} Quota;

#define CPUS_MAX LIMIT_CPUS
#define MEMORY_MIN ((uint64_t)LIMIT_LEAST_MEMORY_BYTES)
#define MEMORY_MAX (LIMIT_MEMORY_GIB * GIB)
#define DISK_MIN (LIMIT_LEAST_DISK_GIB * GIB)
#define DISK_MAX (LIMIT_DISK_GIB * GIB)

typedef struct Config {
        json_t *document; /* owns the strings below */
        const char *socket_group;
        const char *libvirt_uri;
        const char *accelerator;
        const char *transport;
        const char *distribution; /* of a sandbox that names none */
        uint64_t first_uid, n_uids;
        ImageSource image;   /* a task copies it before it leaves the loop; what it points to outlives a reload */
        json_t *deny;        /* texts of rules */
        json_t *mirrors;     /* the name of a preset, without its '@': a URL */
        json_t *apt_mirrors; /* the URLs that the core image uses */
        json_t *agents;      /* the installed definitions, by name */
        json_t *gateways;    /* the name of a pinned agent: a URL */
        json_t *monitor;     /* its rules, as monitor/rules.h has them */
        json_t *quotas;      /* see power/quota-settings.h */
        Resources defaults;
        Resources limits; /* for one sandbox; by default what the host has */
        uint64_t request_timeout_ms;
        uint64_t session_grant_timeout_ms;
        uint64_t idle_timeout_ms; /* 0: never stop */
        bool spare;
        uint64_t spare_timeout_ms;
        uint64_t audit_bytes; /* for each owner */
        uint64_t cache_bytes; /* of each shared cache of each owner */
} Config;

/* Blocks. With a NULL path, reads DEFAULT_CONFIG_PATH if it is there. What the file leaves out gets its default. */
int config_load(const char *path, const char *helper_dir, Config *config, Error *error);
void config_clear(Config *config);
