#include "guest-agent/modules.h"

#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "guest-agent/child.h"
#include "guest-agent/link.h"
#include "proto/guest.h"
#include "proto/log.h"

typedef enum Turn {
        TURN_FIRST,
        TURN_LATER,
        TURN_NEVER,
} Turn;

static int loading = -1; /* a pipe that ends when the last module is loaded */

/* An unknown module goes first, since any other may depend on it. */
static Turn turn_of(const char *path, bool uses_vsock) {
        static const char *const later[] = {
                "failover.ko", "net_failover.ko", "virtio_net.ko", "virtio-rng.ko", "virtio_balloon.ko", NULL,
        };
        if (strstr(path, "vsock"))
                return uses_vsock ? TURN_FIRST : TURN_NEVER;
        return strv_contains(later, basename(path)) ? TURN_LATER : TURN_FIRST;
}

static void load(const char *path) {
        scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC);
        if (fd < 0 || (syscall(SYS_finit_module, fd, "", 0) < 0 && errno != EEXIST && errno != ENODEV))
                log_warning("cannot load %s: %s", path, strerror(errno));
}

static void take_turn(Turn turn, bool uses_vsock) {
        scoped_free char *list = knob_read(GUEST_MODULE_LIST);
        for (char *rest = list, *path; (path = strsep(&rest, "\n"));) {
                if (!path[0] || turn_of(path, uses_vsock) != turn)
                        continue;
                if (turn != TURN_NEVER)
                        load(path);
                unlink(path); /* the initramfs is memory */
        }
}

void modules_load(void) {
        bool uses_vsock = link_uses_vsock();
        take_turn(TURN_FIRST, uses_vsock);

        /* The child keeps the initramfs as its root when the agent leaves it. */
        int ends[2] = { -1, -1 };
        pid_t pid = pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork();
        if (pid <= 0) {
                take_turn(TURN_LATER, uses_vsock);
                take_turn(TURN_NEVER, uses_vsock);
        }
        if (pid == 0)
                _exit(EXIT_SUCCESS);
        fd_close(&ends[1]);
        loading = job_share_fd(ends[0]);
}

void modules_await(void) {
        char nothing;
        while (read(loading, &nothing, 1) < 0 && errno == EINTR)
                continue;
}
