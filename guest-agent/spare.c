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
#include "guest-agent/etc.h"
#include "guest-agent/machine.h"
#include "guest-agent/trust.h"
#include "proto/guest.h"
#include "proto/io.h"

#define REHEARSAL_TIMEOUT_MS 50000

typedef struct Claim {
        const char *seed;
        bool keep_disks;
} Claim;

static void run_shell(void) {
        pid_t pid = fork();
        if (pid == 0) {
                execl("/bin/bash", "bash", "--norc", "-c", "/bin/true; :", NULL);
                _exit(EXIT_FAILURE);
        }
        if (pid > 0)
                waitpid(pid, NULL, 0);
}

/* Does what is the same for every sandbox, and reads what the rest will need. Under emulation the gain is greater
 * still, since code is translated when it first runs. */
static int rehearse(void *userdata, Error *error) {
        mkdir(BOOT_ROOT GUEST_HOME, 0755);
        int r = disk_mount(GUEST_DISK_HOME, BOOT_ROOT GUEST_HOME, error);
        if (r < 0)
                return r;
        if (unshare(CLONE_NEWNS) < 0 || chroot(BOOT_ROOT) < 0 || chdir("/") < 0)
                return error_system(error, errno, "cannot enter the root disk");

        account_install("sandbox", 1000, 1000);
        scoped_free char *bundle = knob_read(TRUST_BUNDLE);
        run_shell();
        return 0;
}

static void on_rehearsed(const Error *error, void *call) {
        rpc_call_finish(call, error ? -error->code : 0, NULL, error);
}

static int handle_rehearse(RpcCall *call, const void *params, json_t **result, Error *error) {
        int r = machine_check_unused(error);
        if (r < 0)
                return r;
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
        const Claim *claim = params;
        int r = machine_check_unused(error);
        if (r == 0)
                r = reseed(claim->seed, error);
        return r < 0 || claim->keep_disks ? r : boot_release_disks(error);
}

static const RpcField claim_fields[] = {
        { "seed", RPC_STRING, RPC_REQUIRED, offsetof(Claim, seed), "Random text from the host.", 64, 1024 },
        { "keep_disks", RPC_BOOL, RPC_REQUIRED, offsetof(Claim, keep_disks),
          "Otherwise they are about to be replaced." },
        { 0 },
};

const RpcMethod spare_methods[] = {
        { "spare.rehearse", handle_rehearse, NULL, 0, "Mounts the home disk, and warms up what a start needs." },
        { "spare.claim", handle_claim, claim_fields, sizeof(Claim), "Takes new randomness. Comes before guest.setup." },
        { 0 },
};
