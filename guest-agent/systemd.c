#include "guest-agent/systemd.h"

#include <fcntl.h>
#include <mntent.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest-agent/agent.h"
#include "guest-agent/etc.h"
#include "guest-agent/folders.h"
#include "guest-agent/mounts.h"
#include "proto/io.h"
#include "proto/log.h"
#include "proto/path.h"

#define PROGRAM "/usr/lib/systemd/systemd"
#define UNITS "/run/systemd/system/"
#define GENERATORS "/run/systemd/system-generators/"
#define BOOTED AGENT_RUN "/booted"
#define BOOT_WAIT_MS 90000
#define STOP_TIMEOUT_MS 60000

static const char *const masked[] = {
        UNITS "tmp.mount", /* it would hide a folder that is shared below /tmp */
        UNITS "getty.target",
        /* The agent sets up the card and the clock. */
        UNITS "systemd-networkd.service", UNITS "systemd-networkd.socket", UNITS "systemd-resolved.service",
        UNITS "systemd-timesyncd.service",
        /* Their connections would be put to the user. */
        UNITS "apt-daily.timer", UNITS "apt-daily-upgrade.timer", GENERATORS "systemd-getty-generator",
        GENERATORS "systemd-gpt-auto-generator",
        GENERATORS "systemd-ssh-generator", /* it listens on vsock, which any user of the host can dial */
};

static const struct {
        const char *path, *text;
} files[] = {
        { "/run/tmpfiles.d/tmp.conf", "d /tmp 1777 root root -\nd /var/tmp 1777 root root -\n" },
        { UNITS "ssh.service.d/sbx.conf", "[Unit]\nConditionPathExistsGlob=/etc/ssh/ssh_host_*_key\n" },
        { UNITS "ssh.socket.d/sbx.conf", "[Unit]\nConditionPathExistsGlob=/etc/ssh/ssh_host_*_key\n" },
        { UNITS "basic.target.d/sbx.conf", "[Unit]\nWants=sbx-booted.service\n" },
        { UNITS "sbx-booted.service", "[Unit]\nDescription=Let sessions start\nDefaultDependencies=no\n"
                                      "After=basic.target\n[Service]\nType=oneshot\nRemainAfterExit=yes\n"
                                      "ExecStart=touch " BOOTED "\n" },
        { UNITS "sbx-stop.target", "[Unit]\nDescription=Stop the sandbox's services\nDefaultDependencies=no\n"
                                   "Requires=shutdown.target\nAfter=shutdown.target\n" },
};

static struct {
        bool is_init, booted, stopping;
        int release; /* PID 1 goes on when this closes */
} systemd = { .release = -1 };

typedef struct Start {
        JobDone *done;
        void *userdata;
} Start;

bool systemd_is_init(void) {
        return systemd.is_init;
}

bool systemd_is_stopping(void) {
        return systemd.stopping;
}

int systemd_prepare(Error *error) {
        if (access(PROGRAM, X_OK) < 0)
                return error_set(error, ENOENT, NULL, "its init is systemd, which its root disk does not have");

        for (size_t i = 0; i < N_ELEMENTS(masked); i++) {
                parents_make(masked[i]);
                if (symlink("/dev/null", masked[i]) < 0 && errno != EEXIST)
                        return error_system(error, errno, "cannot make %s", masked[i]);
        }
        int r = 0;
        for (size_t i = 0; r == 0 && i < N_ELEMENTS(files); i++) {
                parents_make(files[i].path);
                r = file_replace(files[i].path, files[i].text, strlen(files[i].text), 0644, error);
        }
        return r;
}

static _Noreturn void become_systemd(int release) {
        dup2(release, STDIN_FILENO);
        close_range(STDERR_FILENO + 1, ~0U, 0);
        char nothing;
        while (read(STDIN_FILENO, &nothing, 1) < 0 && errno == EINTR)
                continue;
        dup2(STDERR_FILENO, STDIN_FILENO);
        process_reset();
        execl(PROGRAM, PROGRAM, NULL);

        /* The end of PID 1 would take away the sessions from which this can be mended. */
        log_error("cannot run " PROGRAM ": %s", strerror(errno));
        signal(SIGCHLD, SIG_IGN);
        for (;;)
                pause();
}

int systemd_fork(Error *error) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) < 0)
                return error_system(error, errno, "cannot start systemd");
        scoped_fd reader = ends[0];
        scoped_fd writer = ends[1];
        pid_t pid = fork();
        if (pid < 0)
                return error_system(error, errno, "cannot start systemd");
        if (pid > 0)
                become_systemd(reader);

        systemd.is_init = true;
        systemd.release = fd_move(&writer);
        event_reinit(agent_loop);

        /* What PID 1 had for nothing: the sessions' orphans, and peace from signals. The @ is how a process asks
         * systemd to spare it at a shutdown. */
        prctl(PR_SET_CHILD_SUBREAPER, 1);
        sigset_t signals;
        sigfillset(&signals);
        sigdelset(&signals, SIGALRM);
        sigprocmask(SIG_BLOCK, &signals, NULL);
        program_invocation_name[0] = '@';
        return 0;
}

static int check_booted(void *userdata, Error *error) {
        return access(BOOTED, F_OK) == 0 ? 0 : error_set(error, EAGAIN, NULL, "systemd has not come up");
}

static bool stays_shared(const char *path) {
        return !streq(path, MOUNTS_LIFTED) &&
               (path_within(path, "/run") || path_within(path, "/dev") || path_within(path, "/sys"));
}

/* systemd makes every mount shared, which would carry one session's folders into all views. */
static int boot_work(void *userdata, Error *error) {
        if (retry_for(BOOT_WAIT_MS, check_booted, NULL, error) < 0)
                log_warning("%s", error->message);

        FILE *table = setmntent("/proc/self/mounts", "re");
        if (!table)
                return error_system(error, errno, "cannot list the mounts");
        for (struct mntent *entry; (entry = getmntent(table));)
                if (!stays_shared(entry->mnt_dir))
                        mount(NULL, entry->mnt_dir, NULL, MS_PRIVATE, NULL);
        endmntent(table);
        return 0;
}

static void on_booted(const Error *error, void *userdata) {
        scoped_free Start *start = userdata;
        systemd.booted = !error;
        start->done(error, start->userdata);
}

void systemd_start(JobDone *done, void *userdata) {
        if (!systemd.is_init || systemd.booted) {
                done(NULL, userdata);
                return;
        }
        Start *start = xnew(Start);
        *start = (Start){ done, userdata };
        fd_close(&systemd.release);
        folders_rearrange(boot_work, on_booted, start, BOOT_WAIT_MS + 10000);
}

static int stop_work(void *userdata, Error *error) {
        process_reset();
        execl("/usr/bin/systemctl", "systemctl", "start", "--job-mode=replace-irreversibly", "sbx-stop.target", NULL);
        return error_system(error, errno, "cannot run systemctl");
}

static void on_stopped(const Error *error, void *userdata) {
        systemd.stopping = false;
}

void systemd_stop(void) {
        if (!systemd.booted)
                return;
        systemd.stopping = true;
        job_start(stop_work, on_stopped, NULL, STOP_TIMEOUT_MS);
}
