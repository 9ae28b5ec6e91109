/* Signal handlers restore the terminal themselves, so that it does not matter what the rest of sbxctl is waiting for.
 * All that they call here is async-signal-safe. */
#include "client/terminal.h"

#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "client/filter.h"
#include "proto/io.h"

#define STUCK_TERMINAL_SECONDS 2

/* Margins, without moving the cursor; attributes and character sets; insertion, echo and newline; then cursor and
 * keypad keys, wrapping, the cursor, mouse and focus reports, bracketed paste, held frames, and theme and size
 * reports. */
#define RESET_COMMON                                                                            \
        "\033[?69l\0337\033[r\0338"                                                             \
        "\033[m\033(B\017"                                                                      \
        "\033[4l\033[12h\033[20l"                                                               \
        "\033[?1l\033>\033[?5l\033[?7h\033[?25h"                                                \
        "\033[?9l\033[?1000l\033[?1001l\033[?1002l\033[?1003l\033[?1004l\033[?1005l\033[?1006l" \
        "\033[?1015l\033[?1016l\033[?2004l\033[?2026l\033[?2031l\033[?2048l"
#define RESET_KITTY_KEYS "\033[<99u\033[=0u"

static struct termios original, raw;
static volatile sig_atomic_t wants_raw, modes, drawing_fd = -1, report_fd = -1;

int terminal_fd(void) {
        if (drawing_fd < 0)
                drawing_fd = isatty(STDOUT_FILENO)   ? STDOUT_FILENO
                             : isatty(STDERR_FILENO) ? STDERR_FILENO
                                                     : STDIN_FILENO;
        return drawing_fd;
}

void terminal_write(const char *text) {
        write_all(terminal_fd(), text, strlen(text));
}

TerminalSize terminal_size(void) {
        struct winsize size;
        if (ioctl(terminal_fd(), TIOCGWINSZ, &size) < 0 || size.ws_row == 0 || size.ws_col == 0)
                return (TerminalSize){ 24, 80 };
        return (TerminalSize){ size.ws_row, size.ws_col };
}

bool terminal_is_anothers(void) {
        pid_t foreground = tcgetpgrp(STDIN_FILENO);
        return foreground > 0 && foreground != getpgrp();
}

void terminal_set_modes(unsigned now) {
        modes = (sig_atomic_t)now;
}

unsigned terminal_modes(void) {
        return (unsigned)modes;
}

void terminal_reset_modes(void) {
        /* Only what was used, since a terminal that lacks a feature may take its reset for something else. */
        static const struct {
                TerminalModes mode;
                const char *reset;
        } resets[] = {
                { MODE_KITTY_KEYS, RESET_KITTY_KEYS }, { MODE_ALTERNATE_SCREEN, "\033[?1049l" },
                { MODE_KITTY_KEYS, RESET_KITTY_KEYS }, /* each screen has its own */
                { MODE_OTHER_KEYS, "\033[>4m" },       { MODE_CURSOR_SHAPE, "\033[0 q" },
                { MODE_HYPERLINK, "\033]8;;\033\\" },  { MODE_TOUCHED, RESET_COMMON },
        };
        for (size_t i = 0; i < N_ELEMENTS(resets); i++)
                if (modes & resets[i].mode)
                        terminal_write(resets[i].reset);
        modes = 0;
}

/* The settings go first, since they cannot block. */
static void step_back(void) {
        if (wants_raw && !terminal_is_anothers())
                tcsetattr(STDIN_FILENO, TCSANOW, &original);
        terminal_reset_modes();
}

void terminal_restore(void) {
        step_back();
        wants_raw = false;
}

static void handle(int number, void (*handler)(int)) {
        struct sigaction action = { .sa_handler = handler, .sa_flags = SA_RESTART };
        sigemptyset(&action.sa_mask);
        sigaction(number, &action, NULL);
}

static void act_by_default(int number) {
        sigset_t only;
        sigemptyset(&only);
        sigaddset(&only, number);
        handle(number, SIG_DFL);
        pthread_sigmask(SIG_UNBLOCK, &only, NULL);
        raise(number);
}

static void on_fatal(int number) {
        handle(SIGALRM, SIG_DFL);
        alarm(STUCK_TERMINAL_SECONDS);
        step_back();
        act_by_default(number);
}

static void on_reported(int number) {
        int saved = errno;
        if (number == SIGCONT && wants_raw)
                tcsetattr(STDIN_FILENO, TCSANOW, &raw);
        ssize_t written = write(report_fd, &(char){ (char)number }, 1);
        (void)written; /* A full pipe wakes its reader anyway. */
        errno = saved;
}

static void on_suspend(int number) {
        int saved = errno;
        step_back();
        act_by_default(number);
        /* Also reached without a SIGCONT, if no shell controls this job and so it was not stopped. */
        handle(number, on_suspend);
        on_reported(SIGCONT);
        errno = saved;
}

/* What the caller of sbxctl ignores, as nohup does, stays ignored. SIGINT does not: a script's background job has it
 * ignored unasked, and `kill -INT` should still reach the command. */
static void handle_unless_ignored(int number, void (*handler)(int)) {
        struct sigaction before;
        if (number == SIGINT || (sigaction(number, NULL, &before) == 0 && before.sa_handler != SIG_IGN))
                handle(number, handler);
}

int terminal_guard(const int *reported, Error *error) {
        static const int fatal[] = { SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGALRM, SIGUSR1, SIGUSR2,
                                     SIGXCPU, SIGXFSZ, SIGABRT, SIGSEGV, SIGBUS,  SIGFPE,  SIGILL };
        int ends[2];
        if (pipe(ends) < 0)
                return error_system(error, errno, "cannot make a pipe");
        fd_set_nonblocking(ends[1], true);
        report_fd = ends[1];
        terminal_fd();

        for (size_t i = 0; i < N_ELEMENTS(fatal); i++)
                handle_unless_ignored(fatal[i], on_fatal);
        for (; *reported; reported++)
                handle_unless_ignored(*reported, on_reported);
        handle_unless_ignored(SIGTSTP, on_suspend);
        handle(SIGWINCH, on_reported);
        handle(SIGCONT, on_reported);
        handle(SIGPIPE, SIG_IGN);
        return ends[0];
}

int terminal_make_raw(Error *error) {
        /* This stops a background job until it is in front. Before that, the settings are its shell's. */
        tcdrain(STDIN_FILENO);
        if (tcgetattr(STDIN_FILENO, &original) < 0)
                return error_system(error, errno, "cannot read the terminal's settings");
        raw = original;
        cfmakeraw(&raw);
        wants_raw = true;
        if (tcsetattr(STDIN_FILENO, TCSANOW, &raw) < 0)
                return error_system(error, errno, "cannot change the terminal's settings");
        return 0;
}
