/* Namespaces, identity and resource limits: a gate that is taken over finds no file, no way out and no privilege. */
#include "daemon/gate/confine.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include "proto/confine/confine.h"
#include "proto/io.h"
#include "proto/limits.h"

/* A connection has two sockets, and at worst a pipe for each direction. */
#define DESCRIPTORS_MAX (1024 + 6 * LIMIT_NETWORK_CONNECTIONS + LIMIT_PORT_CONNECTIONS + LIMIT_PORT_QUEUE)

static int limit_resources(Error *error) {
        /* Counted from what is mapped already, which depends on the libraries and on how the program was built. */
        scoped_free char *pages = NULL;
        int r = file_read("/proc/self/statm", KIB, &pages, NULL, error);
        if (r < 0)
                return r;
        rlim_t mapped = strtoull(pages, NULL, 10) * (rlim_t)sysconf(_SC_PAGESIZE);

        const struct {
                int resource;
                rlim_t value;
        } limits[] = {
                { RLIMIT_AS, mapped + LIMIT_GATE_MEMORY_BYTES },
                { RLIMIT_NOFILE, DESCRIPTORS_MAX },
                { RLIMIT_NPROC, 0 },
                { RLIMIT_CORE, 0 },
                { RLIMIT_MEMLOCK, 0 },
        };
        for (size_t i = 0; i < N_ELEMENTS(limits); i++) {
                struct rlimit limit;
                if (getrlimit(limits[i].resource, &limit) < 0)
                        return error_system(error, errno, "cannot read a resource limit");
                limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_max, limits[i].value);
                if (setrlimit(limits[i].resource, &limit) < 0)
                        return error_system(error, errno, "cannot lower a resource limit");
        }
        return 0;
}

int confine_to_no_network(Error *error) {
        return unshare(CLONE_NEWNET) < 0 ? error_system(error, errno, "cannot make a network namespace") : 0;
}

int confine_process(uid_t uid, Error *error) {
        int r = limit_resources(error);
        return r < 0 ? r : confine_to_empty_world(uid, error);
}
