/* What the files of this layer share. */
#pragma once

#include <pthread.h>

#include "daemon/host/vm.h"

struct Host {
        HostSettings settings;
        pthread_mutex_t libvirt_lock;
        struct _virConnect *connection; /* NULL until first use */
};

#define DISK_FILE_ROOT "root.qcow2"
#define DISK_FILE_HOME "home.qcow2"

/* Each returns a new string. An empty `name` gives the folder itself. */
char *vm_path(const Host *host, const Vm *vm, const char *name);
char *disks_path(const Host *host, const char *id, const char *name);
char *helper_path(const Host *host, const char *name);
