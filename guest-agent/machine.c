#include "guest-agent/machine.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

#include "guest-agent/account.h"
#include "guest-agent/agent.h"
#include "guest-agent/boot.h"
#include "guest-agent/child.h"
#include "guest-agent/disk.h"
#include "guest-agent/docker.h"
#include "guest-agent/kept.h"
#include "guest-agent/locals/locals.h"
#include "guest-agent/mountpoint.h"
#include "guest-agent/mounts.h"
#include "guest-agent/session.h"
#include "guest-agent/systemd.h"
#include "guest-agent/tree.h"
#include "proto/guest.h"
#include "proto/limits.h"
#include "proto/log.h"

#define SETUP_TIMEOUT_MS 120000
#define GROW_TIMEOUT_MS 600000
#define FLUSH_TIMEOUT_MS 120000
#define SHUTDOWN_GRACE_MS 3000
#define SERVICES_GRACE_MS 60000
#define SHUTDOWN_KILL_MS 2000
#define SHUTDOWN_POLL_MS 5
#define WAITERS_MAX 8

typedef struct Setup {
        const char *hostname;
        uint64_t uid, gid, time_ms;
        bool systemd;
} Setup;

typedef struct Configuration {
        const char *workspace;
        json_t *local;
} Configuration;

/* Calls that wait for one piece of work: sbxd repeats a call when the channel breaks under it. */
typedef struct Waiters {
        RpcCall *calls[WAITERS_MAX];
        size_t count;
} Waiters;

static struct {
        Error boot_error;
        bool entered, ready, stopping, wants_systemd;
        bool keeps_disks; /* they outlast the shutdown */
        char hostname[LIMIT_NAME_BYTES + 1];
        uid_t uid;
        gid_t gid;
        unsigned growing; /* jobs */
        int state_fd;
        Waiters setup, shutdown;
        struct event *shutdown_timer;
        uint64_t shutdown_started_ms, kill_ms;
} machine = { .state_fd = -1 };

void machine_boot(void) {
        if (boot(&machine.boot_error) < 0)
                log_error("%s", machine.boot_error.message);
        else
                machine.boot_error.code = 0;
        mounts_init();
}

/* Not part of the boot, so that a spare can still trade its disks for a sandbox's. */
static void enter_root(void) {
        machine.entered = true;
        if (boot_enter_root(&machine.boot_error) < 0) {
                log_error("%s", machine.boot_error.message);
                return;
        }
        machine.boot_error.code = 0;
        mkdir(AGENT_STATE, 0700);
        machine.state_fd = job_share_fd(open(AGENT_STATE, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
        kept_init();
}

int machine_check_unused(Error *error) {
        if (machine.boot_error.code)
                return error_copy(error, &machine.boot_error);
        return machine.entered || machine.stopping ? error_set(error, EBUSY, NULL, "the guest is in use") : 0;
}

int machine_check_ready(Error *error) {
        if (machine.stopping)
                return error_set(error, EBUSY, NULL, "the guest is shutting down");
        return machine.ready ? 0 : error_set(error, EBUSY, NULL, "the guest is not set up yet");
}

uid_t machine_uid(void) {
        return machine.uid;
}

gid_t machine_gid(void) {
        return machine.gid;
}

int machine_state_fd(void) {
        return machine.state_fd;
}

static int waiters_add(Waiters *waiters, RpcCall *call, Error *error) {
        if (waiters->count == WAITERS_MAX)
                return error_set(error, EBUSY, NULL, "the guest is still busy with %s", rpc_call_method(call)->name);
        waiters->calls[waiters->count++] = call;
        return RPC_LATER;
}

static void waiters_answer(Waiters *waiters, const Error *error) {
        while (waiters->count > 0)
                rpc_call_finish(waiters->calls[--waiters->count], error ? -error->code : 0, NULL, error);
}

static int grow_disks(void *userdata, Error *error) {
        int r = view_enter(view_bare(), error);
        if (r < 0)
                return r;
        int root = disk_grow(GUEST_DISK_ROOT, "/", error);
        int home = disk_grow(GUEST_DISK_HOME, GUEST_HOME, error);
        return MIN(root, home);
}

static void on_grown(const Error *error, void *userdata) {
        machine.growing--;
        if (error)
                log_warning("%s", error->message);
}

static void grow_start(void) {
        machine.growing++;
        job_start(grow_disks, on_grown, NULL, GROW_TIMEOUT_MS);
}

static int set_up(void *userdata, Error *error) {
        /* First, since the home disk may still be on its way. */
        account_install(machine.hostname, machine.uid, machine.gid);

        mkdir(GUEST_HOME, 0755);
        int r = disk_is_mounted(GUEST_HOME) ? 0 : disk_mount(GUEST_DISK_HOME, GUEST_HOME, error);
        if (r < 0)
                return r;
        mountpoints_remove_stale();
        r = account_prepare_home(machine.uid, machine.gid, error);
        return r == 0 && machine.wants_systemd ? systemd_prepare(error) : r;
}

static void on_set_up(const Error *error, void *userdata) {
        Error failure;
        if (!error && (views_init(&failure) < 0 || (machine.wants_systemd && systemd_fork(&failure) < 0)))
                error = &failure;
        machine.ready = !error;
        waiters_answer(&machine.setup, error);
        if (machine.ready && !machine.stopping)
                grow_start();
}

static int handle_setup(RpcCall *call, const void *params, json_t **result, Error *error) {
        const Setup *setup = params;
        /* First, since the time was right when it was sent, and a disk may keep us waiting. */
        struct timeval now = timeval_from_ms(setup->time_ms);
        if (settimeofday(&now, NULL) < 0 || sethostname(setup->hostname, strlen(setup->hostname)) < 0)
                return error_system(error, errno, "cannot set the guest's clock and name");

        if (machine_check_unused(error) == 0)
                enter_root();
        if (machine.boot_error.code)
                return error_copy(error, &machine.boot_error);
        if (machine.stopping)
                return machine_check_ready(error);
        if (machine.ready) {
                grow_start();
                return 0;
        }

        if (machine.setup.count == 0) {
                snprintf(machine.hostname, sizeof(machine.hostname), "%s", setup->hostname);
                machine.uid = (uid_t)setup->uid;
                machine.gid = (gid_t)setup->gid;
                machine.wants_systemd = setup->systemd;
                job_start(set_up, on_set_up, NULL, SETUP_TIMEOUT_MS);
        }
        return waiters_add(&machine.setup, call, error);
}

static void on_configured(const Error *error, void *call) {
        rpc_call_finish(call, error ? -error->code : 0, NULL, error);
}

/* A full disk must not keep out the session that would clean it, so only the log tells of a failure here. */
static void on_locals_configured(const Error *error, void *call) {
        systemd_start(on_configured, call);
}

static int handle_configure(RpcCall *call, const void *params, json_t **result, Error *error) {
        const Configuration *configuration = params;
        int r = machine_check_ready(error);
        if (r < 0)
                return r;
        locals_configure(configuration->workspace, configuration->local, on_locals_configured, call);
        return RPC_LATER;
}

static int close_disks(void *userdata, Error *error) {
        int r = view_bare() ? view_enter(view_bare(), error) : 0;
        if (r < 0)
                return r;
        int home = disk_is_mounted(GUEST_HOME) ? disk_close(GUEST_HOME, error) : 0;
        int root = disk_close("/", error);
        return MIN(root, home);
}

static void on_disks_closed(const Error *error, void *userdata) {
        waiters_answer(&machine.shutdown, error);
}

/* Growing a file system cannot be interrupted, and is not worth a wait on a disk that is about to be deleted. */
static bool work_remains(void) {
        scoped_free char *children =
                machine.growing && !machine.keeps_disks ? knob_read("/proc/thread-self/children") : NULL;
        if (!children)
                return children_remain();
        unsigned count = 0;
        for (const char *space = children; (space = strchr(space, ' ')); space++)
                count++;
        return count > machine.growing;
}

static void on_shutdown_poll(evutil_socket_t fd, short what, void *userdata) {
        uint64_t now = now_monotonic_ms();
        if ((systemd_is_stopping() || docker_is_running()) && now - machine.shutdown_started_ms < SERVICES_GRACE_MS)
                machine.kill_ms = MAX(machine.kill_ms, now + SHUTDOWN_POLL_MS);
        if (now >= machine.kill_ms)
                kill(-1, SIGKILL);
        if ((work_remains() || sessions_running() > 0) && now < machine.kill_ms + SHUTDOWN_KILL_MS) {
                timer_start(machine.shutdown_timer, SHUTDOWN_POLL_MS);
                return;
        }
        sessions_abandon();
        event_clear(&machine.shutdown_timer);
        if (machine.keeps_disks)
                job_start(close_disks, on_disks_closed, NULL, FLUSH_TIMEOUT_MS);
        else
                waiters_answer(&machine.shutdown, NULL);
}

/* What a process has written to a shared folder reaches the host when its files are closed, at its end at the latest.
 */
static int handle_end(RpcCall *call, const void *params, json_t **result, Error *error) {
        if (machine.boot_error.code)
                return 0;
        if (!machine.entered) {
                machine.stopping = true;
                return boot_release_disks(error);
        }
        if (machine.shutdown.count == 0) {
                machine.stopping = true;
                machine.shutdown_started_ms = now_monotonic_ms();
                machine.kill_ms = machine.shutdown_started_ms + SHUTDOWN_GRACE_MS;
                systemd_stop();
                docker_stop();
                sessions_terminate();
                trees_terminate_released();
                machine.shutdown_timer = must(evtimer_new(agent_loop, on_shutdown_poll, NULL));
                timer_start(machine.shutdown_timer, 0);
        }
        return waiters_add(&machine.shutdown, call, error);
}

static int handle_shutdown(RpcCall *call, const void *params, json_t **result, Error *error) {
        machine.keeps_disks = true;
        return handle_end(call, params, result, error);
}

static const RpcField setup_fields[] = {
        { "hostname", RPC_NAME, RPC_REQUIRED, offsetof(Setup, hostname), "The guest's host name." },
        { "uid", RPC_UINT, RPC_REQUIRED, offsetof(Setup, uid), "The user's uid.", 0, UINT32_MAX - 1 },
        { "gid", RPC_UINT, RPC_REQUIRED, offsetof(Setup, gid), "The user's gid.", 0, UINT32_MAX - 1 },
        { "time_ms", RPC_UINT, RPC_REQUIRED, offsetof(Setup, time_ms), "The host's clock." },
        { "systemd", RPC_BOOL, RPC_OPTIONAL, offsetof(Setup, systemd), "Make it init. Counts only the first time." },
        { 0 },
};

static const RpcField pattern_field = { .type = RPC_STRING, .min = 1, .max = LIMIT_LOCAL_PATTERN_BYTES };
static const RpcField configure_fields[] = {
        { "workspace", RPC_PATH, RPC_OPTIONAL, offsetof(Configuration, workspace), "Where it is mounted." },
        { "local", RPC_LIST, RPC_REQUIRED, offsetof(Configuration, local), "Its folders that are on the home disk.", 0,
          LIMIT_LOCAL_PATTERNS, .item = &pattern_field },
        { 0 },
};

const RpcMethod machine_methods[] = {
        { "guest.setup", handle_setup, setup_fields, sizeof(Setup), "Takes on a sandbox's identity and home disk." },
        { "guest.configure", handle_configure, configure_fields, sizeof(Configuration),
          "Follows the folders: covers the local ones, and lets systemd start." },
        { "guest.end", handle_end, NULL, 0, "Ends every process, for disks that are about to be deleted." },
        { "guest.shutdown", handle_shutdown, NULL, 0, "Ends every process and leaves both disks clean." },
        { 0 },
};
