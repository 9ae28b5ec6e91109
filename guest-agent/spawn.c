#include "guest-agent/spawn.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/sched.h>
#include <pty.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "guest-agent/account.h"
#include "guest-agent/agent.h"
#include "guest-agent/child.h"
#include "guest-agent/locals/locals.h"
#include "guest-agent/locals/watcher.h"
#include "guest-agent/machine.h"
#include "guest-agent/trust.h"
#include "proto/guest.h"
#include "proto/io.h"
#include "proto/log.h"

#define FALLBACK_TERM "xterm-256color"
#define GROUPS_MAX 256
#define UNMAPPED_GID 65534
#define STATUS_SANDBOX_FAILED 125
#define STATUS_NOT_EXECUTABLE 126
#define STATUS_NOT_FOUND 127

typedef struct User {
        const char *name, *home, *path;
        uid_t uid;
        gid_t gid;
} User;

static _Noreturn void die(int status, const char *what, const char *object) {
        log_line("", "%s %s: %s", what, object, strerror(errno));
        _exit(status);
}

static void close_all(int fds[3]) {
        for (size_t i = 0; i < 3; i++)
                fd_close(&fds[i]);
}

static int open_terminal(const SessionParams *params, const User *user, int ours[3], int theirs[3]) {
        struct winsize size = { .ws_row = (unsigned short)params->rows, .ws_col = (unsigned short)params->cols };
        struct termios modes;
        ours[0] = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
        if (ours[0] < 0 || unlockpt(ours[0]) < 0 || ioctl(ours[0], TIOCSWINSZ, &size) < 0)
                return -errno;
        theirs[0] = ioctl(ours[0], TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
        ours[1] = fcntl(ours[0], F_DUPFD_CLOEXEC, 0);
        if (theirs[0] < 0 || ours[1] < 0 || fchown(theirs[0], user->uid, (gid_t)-1) < 0 ||
            tcgetattr(theirs[0], &modes) < 0)
                return -errno;
        modes.c_iflag |= IUTF8;
        return tcsetattr(theirs[0], TCSANOW, &modes) < 0 ? -errno : 0;
}

static int open_pipes(const SessionParams *params, const User *user, int ours[3], int theirs[3]) {
        if (params->detached && (theirs[0] = open("/dev/null", O_RDONLY | O_CLOEXEC)) < 0)
                return -errno;
        for (int i = params->detached ? STDOUT_FILENO : STDIN_FILENO; i <= STDERR_FILENO; i++) {
                int ends[2];
                if (pipe2(ends, O_CLOEXEC) < 0)
                        return -errno;
                ours[i] = ends[i == STDIN_FILENO];
                theirs[i] = ends[i != STDIN_FILENO];
                /* Opening /dev/stdout checks the owner. */
                if (fchown(theirs[i], user->uid, user->gid) < 0)
                        return -errno;
        }
        return 0;
}

static bool term_is_known(const char *term) {
        static const char *const folders[] = { "/usr/share/terminfo", "/lib/terminfo", "/etc/terminfo",
                                               GUEST_HOME "/.terminfo" };
        for (size_t i = 0; term[0] && !strchr(term, '/') && i < N_ELEMENTS(folders); i++) {
                scoped_free char *path = xasprintf("%s/%c/%s", folders[i], term[0], term);
                if (access(path, R_OK) == 0)
                        return true;
        }
        return false;
}

static void set_environment(const SessionParams *params, const User *user, const char *shell, const char *cwd) {
        clearenv();
        setenv("HOME", user->home, true);
        setenv("USER", user->name, true);
        setenv("LOGNAME", user->name, true);
        setenv("PATH", user->path, true);
        setenv("SHELL", shell, true);
        setenv("PWD", cwd, true);
        setenv("LANG", "C.UTF-8", true);
        for (const char *const *variable = trust_variables; *variable; variable++)
                setenv(*variable, TRUST_BUNDLE, true);

        const char *name;
        json_t *value;
        json_object_foreach(params->env, name, value)
                setenv(name, json_string_value(value), true);

        const char *term = getenv("TERM");
        if (term ? !term_is_known(term) : params->tty)
                setenv("TERM", FALLBACK_TERM, true);
}

static void become(const User *user) {
        gid_t groups[GROUPS_MAX];
        size_t count = account_groups(user->name, user->gid, groups, GROUPS_MAX - 1);
        /* Shared files of the owner's other groups show with this one. The host, which knows the real groups, decides.
         */
        groups[count++] = UNMAPPED_GID;
        if (setgroups(count, groups) < 0 || setgid(user->gid) < 0 || setuid(user->uid) < 0)
                die(STATUS_SANDBOX_FAILED, "cannot become", user->name);
}

static _Noreturn void execute(const json_t *command, const char *shell) {
        size_t count = json_array_size(command);
        char **argv = xcalloc(count + 2, sizeof(*argv));
        for (size_t i = 0; i < count; i++)
                argv[i] = xstrdup(json_string_value(json_array_get(command, i)));
        if (count == 0)
                argv[0] = xasprintf("-%s", basename(shell)); /* the dash asks for a login shell */

        const char *program = count ? argv[0] : shell;
        execvp(program, argv);
        if (errno == ENOENT && !strchr(program, '/')) {
                log_line("", "%s: command not found", program);
                _exit(STATUS_NOT_FOUND);
        }
        die(errno == ENOENT || errno == ENOTDIR ? STATUS_NOT_FOUND : STATUS_NOT_EXECUTABLE, "cannot run", program);
}

static _Noreturn void run_child(const SessionParams *params, const User *user, const View *view, const int fds[3],
                                int watcher) {
        for (int i = STDIN_FILENO; i <= STDERR_FILENO; i++)
                dup2(fds[params->tty ? 0 : i], i);
        if (view_enter(view, NULL) < 0)
                die(STATUS_SANDBOX_FAILED, "cannot enter", "the session's mount namespace");
        if (watcher >= 0 && watcher_submit(watcher) < 0)
                die(STATUS_SANDBOX_FAILED, "cannot watch for", "local folders");
        /* Now, since what follows may wait for a file server while it holds other sessions' pipes open. */
        close_range(STDERR_FILENO + 1, ~0U, 0);

        if (setsid() < 0 || (params->tty && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0))
                die(STATUS_SANDBOX_FAILED, "cannot take", "the terminal");
        process_reset();
        become(user);

        const char *cwd = params->cwd ? params->cwd : GUEST_HOME;
        if (chdir(cwd) < 0)
                die(STATUS_SANDBOX_FAILED, "cannot start in", cwd);
        const char *shell = account_shell(user->name);
        set_environment(params, user, shell, cwd);
        execute(params->command, shell);
}

/* Born in the cgroup: moving there later takes an RCU grace period, and a kill could come first. */
static pid_t fork_into(const Tree *tree) {
        struct clone_args arguments = { .flags = CLONE_INTO_CGROUP,
                                        .exit_signal = SIGCHLD,
                                        .cgroup = (uint64_t)tree_cgroup_fd(tree) };
        pid_t pid = (pid_t)syscall(SYS_clone3, &arguments, sizeof(arguments));
        return pid < 0 ? -errno : pid;
}

pid_t spawn(const SessionParams *params, const Tree *tree, SessionFds *fds, Error *error) {
        const User root = { "root", "/root", AGENT_SYSTEM_PATH, 0, 0 };
        const User agent = { GUEST_USER, GUEST_HOME, GUEST_HOME "/.local/bin:" AGENT_SYSTEM_PATH, machine_uid(),
                             machine_gid() };
        const User *user = params->root ? &root : &agent;

        bool watched = locals_settings();
        scoped_fd watcher = watched ? watcher_start(tree_view(tree)) : -1;
        if (watched && watcher < 0)
                return error_system(error, watcher, "cannot start a process in the guest");

        int ours[3] = { -1, -1, -1 }, theirs[3] = { -1, -1, -1 };
        int r = params->tty ? open_terminal(params, user, ours, theirs) : open_pipes(params, user, ours, theirs);
        pid_t pid = r < 0 ? r : fork_into(tree);
        if (pid == 0)
                run_child(params, user, tree_view(tree), theirs, watcher);
        if (pid < 0) {
                close_all(ours);
                close_all(theirs);
                return error_system(error, pid, "cannot start a process in the guest");
        }

        for (size_t i = 0; i < 3; i++)
                if (ours[i] >= 0)
                        fd_set_nonblocking(ours[i], true);
        *fds = (SessionFds){ ours[0], ours[1], ours[2], params->tty ? fd_move(&theirs[0]) : -1 };
        close_all(theirs);
        return pid;
}
