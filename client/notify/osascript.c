#include "client/notify/osascript.h"

#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>

#include "proto/io.h"
#include "proto/portable.h"

#define DISMISS "Dismiss"
#define OUTPUT_BYTES 512

/* The script never changes: all text arrives in its arguments. It names no default button and does not activate
 * itself, so that a Return meant for another window approves nothing. Error -128 is a press of the cancel button. */
static const char script[] =
        "on run argv\n"
        "set theText to item 1 of argv\n"
        "set theLabels to rest of argv\n"
        "try\n"
        "if item 1 of theLabels is \"" DISMISS "\" then\n"
        "set theReply to display dialog theText with title \"sbx\" buttons theLabels cancel button 1\n"
        "else\n"
        "set theReply to display dialog theText with title \"sbx\" buttons theLabels\n"
        "end if\n"
        "on error number -128\n"
        "return \"\"\n"
        "end try\n"
        "return button returned of theReply\n"
        "end run";

/* Returns 0 or a positive errno. */
static int spawn(pid_t *pid, const char *const *words, int output, int complaints) {
        /* Not in the current folder, which a sandbox may be able to write. */
        posix_spawn_file_actions_t actions;
        posix_spawn_file_actions_init(&actions);
        posix_spawn_file_actions_addchdir_np(&actions, "/");
        posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
        posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
        posix_spawn_file_actions_adddup2(&actions, complaints, STDERR_FILENO);

        sigset_t none;
        sigemptyset(&none);
        posix_spawnattr_t attributes;
        posix_spawnattr_init(&attributes);
        posix_spawnattr_setsigmask(&attributes, &none);
        posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

        int r = posix_spawnp(pid, words[0], &actions, &attributes, (char *const *)words, environ);
        posix_spawnattr_destroy(&attributes);
        posix_spawn_file_actions_destroy(&actions);
        return r;
}

static int pipe_open(int *ours, int *theirs) {
        int ends[2];
        if (pipe_cloexec(ends) < 0)
                return -errno;
        *ours = ends[0];
        *theirs = ends[1];
        return 0;
}

int osascript_start(Osascript *run, const char *text, const char *const *labels, Error *error) {
        const char *words[5 + DIALOG_BUTTONS + 1] = { "osascript", "-e", script, "--", text }, **end = words + 5;
        size_t count = 0;
        while (labels[count])
                count++;
        if (count > DIALOG_BUTTONS)
                return error_set(error, E2BIG, NULL, "a dialog has at most %d buttons", DIALOG_BUTTONS);
        if (count < DIALOG_BUTTONS)
                *end++ = DISMISS;
        memcpy(end, labels, count * sizeof(*labels));

        /* Nobody reads its complaints before it ends, so it must not wait to write them. */
        scoped_fd output = -1, complaints = -1, its_output = -1, its_complaints = -1;
        int r = pipe_open(&output, &its_output);
        if (r < 0 || (r = pipe_open(&complaints, &its_complaints)) < 0 ||
            (r = fd_set_nonblocking(its_complaints, true)) < 0 || (r = fd_set_nonblocking(complaints, true)) < 0)
                return error_system(error, r, "cannot make a pipe");

        pid_t pid;
        r = spawn(&pid, words, its_output, its_complaints);
        if (r != 0)
                return error_set(error, ENOTCONN, "On Linux, install libsystemd's headers and build sbxctl again.",
                                 "cannot run osascript, which shows the dialogs of macOS: %s", strerror(r));
        *run = (Osascript){ pid, fd_move(&output), fd_move(&complaints) };
        return 0;
}

/* What is there to read, without the last newline. */
static char *read_text(int fd) {
        char *text = xcalloc(OUTPUT_BYTES + 1, 1);
        size_t used = 0;
        for (ssize_t n; used < OUTPUT_BYTES && (n = read(fd, text + used, OUTPUT_BYTES - used)) > 0;)
                used += (size_t)n;
        if (used > 0 && text[used - 1] == '\n')
                text[used - 1] = '\0';
        return text;
}

/* Returns its status. */
static int reap(Osascript *run) {
        int status = 0;
        fd_close(&run->output);
        while (waitpid(run->pid, &status, 0) < 0 && errno == EINTR)
                continue;
        run->pid = 0;
        return status;
}

int osascript_finish(Osascript *run, char **label, Error *error) {
        scoped_free char *output = read_text(run->output);
        scoped_fd complaints = fd_move(&run->complaints);
        int status = reap(run);
        if (WIFEXITED(status) && WEXITSTATUS(status) != 0) {
                scoped_free char *complaint = read_text(complaints);
                return error_set(error, ENOTCONN,
                                 "Run this in a desktop session. Elsewhere, `sbxctl ui` shows requests.",
                                 "osascript could not show a dialog, and exited with %d%s%s", WEXITSTATUS(status),
                                 *complaint ? ": " : "", complaint);
        }
        *label = WIFEXITED(status) && *output ? ptr_move(&output) : NULL;
        return 0;
}

void osascript_stop(Osascript *run) {
        if (!run->pid)
                return;
        kill(run->pid, SIGKILL);
        reap(run);
        fd_close(&run->complaints);
}
