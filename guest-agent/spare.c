#include "guest-agent/spare.h"

#include <fcntl.h>
#include <linux/random.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest-agent/account.h"
#include "guest-agent/boot.h"
#include "guest-agent/child.h"
#include "guest-agent/disk.h"
#include "guest-agent/machine.h"
#include "guest-agent/network.h"
#include "guest-agent/spawn.h"
#include "proto/guest.h"
#include "proto/io.h"

#define REHEARSAL_TIMEOUT_MS 50000

typedef struct Rehearsal {
        bool run_shell;
} Rehearsal;

typedef struct Claim {
        const char *seed;
} Claim;

static Rehearsal rehearsal;

static int run_shell(Error *error) {
        scoped(view_unref) View *view = view_new(error);
        Tree *tree = view ? tree_new("rehearsal", view, error) : NULL;
        if (!tree)
                return error_negative(error->code);

        json_auto_t *command = json_pack("[ssss]", "bash", "--norc", "-c", "/bin/true; :");
        SessionFds fds;
        pid_t pid = spawn(&(SessionParams){ .id = "rehearsal", .command = command }, tree, &fds, error);
        if (pid > 0)
                waitpid(pid, NULL, 0);
        tree_release(tree);
        return MIN(pid, 0);
}

/* Does what is the same for every sandbox, and reads what the rest will need. Under emulation the gain is greater
 * still, since code is translated when it first runs. The agent itself stays in the initramfs, and the names and ids
 * that are written here give way to the sandbox's as those of an earlier start would. */
static int rehearse(void *userdata, Error *error) {
        mkdir(BOOT_ROOT GUEST_HOME, 0755);
        int r = disk_mount(GUEST_DISK_HOME, BOOT_ROOT GUEST_HOME, error);
        if (r < 0)
                return r;
        if (unshare(CLONE_NEWNS) < 0)
                return error_system(error, errno, "cannot make a mount namespace");
        if ((r = boot_enter_root(error)) < 0 || (r = views_init(error)) < 0)
                return r;

        account_rehearse();
        if ((r = network_rehearse(error)) < 0 || (r = disk_grow(GUEST_DISK_ROOT, "/", error)) < 0)
                return r;
        if (rehearsal.run_shell)
                r = run_shell(error);
        sync();
        return r;
}

static void on_rehearsed(const Error *error, void *call) {
        rpc_call_finish(call, error ? -error->code : 0, NULL, error);
}

static int handle_rehearse(RpcCall *call, const void *params, json_t **result, Error *error) {
        int r = machine_check_unused(error);
        if (r < 0)
                return r;
        rehearsal = *(const Rehearsal *)params;
        job_start(rehearse, on_rehearsed, call, REHEARSAL_TIMEOUT_MS);
        return RPC_LATER;
}

/* The kernel's generator has stood still with the VM, and would go on with the key that it had for up to a minute. */
static int reseed(const char *seed, Error *error) {
        scoped_fd fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
        if (fd < 0 || write_all(fd, seed, strlen(seed)) < 0 || ioctl(fd, RNDRESEEDCRNG) < 0)
                return error_system(error, errno, "cannot reseed the random number generator");
        return 0;
}

static int handle_claim(RpcCall *call, const void *params, json_t **result, Error *error) {
        int r = machine_check_unused(error);
        return r < 0 ? r : reseed(((const Claim *)params)->seed, error);
}

static int handle_release(RpcCall *call, const void *params, json_t **result, Error *error) {
        int r = machine_check_unused(error);
        return r < 0 ? r : boot_release_disks(error);
}

static const RpcField rehearse_fields[] = {
        { "run_shell", RPC_BOOL, RPC_REQUIRED, offsetof(Rehearsal, run_shell), "Programs of the image may run." },
        { 0 },
};

static const RpcField claim_fields[] = {
        { "seed", RPC_STRING, RPC_REQUIRED, offsetof(Claim, seed), "Random text from the host.", 64, 1024 },
        { 0 },
};

const RpcMethod spare_methods[] = {
        { "spare.rehearse", handle_rehearse, rehearse_fields, sizeof(Rehearsal),
          "Mounts the home disk, and warms up what a start needs." },
        { "spare.release", handle_release, NULL, 0, "Unmounts both disks, which are about to be replaced." },
        { "spare.claim", handle_claim, claim_fields, sizeof(Claim), "Takes new randomness. Comes before guest.setup." },
        { 0 },
};
