/* Lets select() of macOS take any number of descriptors. */
#define _DARWIN_UNLIMITED_SELECT 1

#include "proto/portable.h"

#include <errno.h>
#include <event2/event.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/select.h>
#include <sys/socket.h>

#include "proto/io.h"

#ifdef __APPLE__
#include <libproc.h>
#include <mach-o/dyld.h>

/* In two steps, which is safe as long as no other thread starts a program. An accepted socket has its listener's mode,
 * so the mode is set either way. */
static int adopt(int made, bool nonblocking) {
        scoped_fd fd = made;
        if (fd < 0 || fcntl(fd, F_SETFD, FD_CLOEXEC) < 0 || fd_set_nonblocking(fd, nonblocking) < 0)
                return -1;
        return fd_move(&fd);
}

static int adopt_both(int ends[2]) {
        if (fcntl(ends[0], F_SETFD, FD_CLOEXEC) == 0 && fcntl(ends[1], F_SETFD, FD_CLOEXEC) == 0)
                return 0;
        fd_close(&ends[0]);
        fd_close(&ends[1]);
        return -1;
}

int socket_cloexec(int domain, bool nonblocking) {
        return adopt(socket(domain, SOCK_STREAM, 0), nonblocking);
}

int accept_cloexec(int listener, bool nonblocking) {
        return adopt(accept(listener, NULL, NULL), nonblocking);
}

int socketpair_cloexec(int ends[2]) {
        return socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0 ? -1 : adopt_both(ends);
}

int pipe_cloexec(int ends[2]) {
        return pipe(ends) < 0 ? -1 : adopt_both(ends);
}

ssize_t send_nowait(int fd, const void *data, size_t size) {
        int flags = fcntl(fd, F_GETFL);
        if (flags < 0 || fcntl(fd, F_SETFL, flags | O_NONBLOCK) < 0)
                return -1;
        ssize_t n = send(fd, data, size, MSG_NOSIGNAL);
        int saved = errno;
        fcntl(fd, F_SETFL, flags);
        errno = saved;
        return n;
}

int poll_any(struct pollfd *fds, nfds_t count, int timeout_ms) {
        return poll_by_select(fds, count, timeout_ms);
}

static int signal_pipe[2];

static void on_signal(int number) {
        int saved = errno;
        write(signal_pipe[1], "", 1);
        errno = saved;
}

int signals_open(const int *numbers) {
        if (pipe_cloexec(signal_pipe) < 0 || fd_set_nonblocking(signal_pipe[1], true) < 0)
                return -1;
        for (; *numbers; numbers++)
                sigaction(*numbers, &(struct sigaction){ .sa_handler = on_signal, .sa_flags = SA_RESTART }, NULL);
        return signal_pipe[0];
}

int rename_noreplace(int from_folder, const char *from, int to_folder, const char *to) {
        return renameatx_np(from_folder, from, to_folder, to, RENAME_EXCL);
}

/* Without a buffer, the call gives the size of the process's table of descriptors. The limit can be billions. */
void close_from(int first) {
        int size = proc_pidinfo(getpid(), PROC_PIDLISTFDS, 0, NULL, 0);
        int end = size > 0 ? size / (int)sizeof(struct proc_fdinfo) : getdtablesize();
        for (int fd = first; fd < end; fd++)
                close(fd);
}

char *own_program_path(void) {
        char path[PATH_MAX];
        return _NSGetExecutablePath(path, &(uint32_t){ sizeof(path) }) == 0 ? realpath(path, NULL) : NULL;
}

#else
#include <sys/signalfd.h>

int socket_cloexec(int domain, bool nonblocking) {
        return socket(domain, SOCK_STREAM | SOCK_CLOEXEC | (nonblocking ? SOCK_NONBLOCK : 0), 0);
}

int accept_cloexec(int listener, bool nonblocking) {
        return accept4(listener, NULL, NULL, SOCK_CLOEXEC | (nonblocking ? SOCK_NONBLOCK : 0));
}

int socketpair_cloexec(int ends[2]) {
        return socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);
}

int pipe_cloexec(int ends[2]) {
        return pipe2(ends, O_CLOEXEC);
}

ssize_t send_nowait(int fd, const void *data, size_t size) {
        return send(fd, data, size, MSG_NOSIGNAL | MSG_DONTWAIT);
}

int poll_any(struct pollfd *fds, nfds_t count, int timeout_ms) {
        return poll(fds, count, timeout_ms);
}

int signals_open(const int *numbers) {
        sigset_t signals;
        sigemptyset(&signals);
        for (; *numbers; numbers++)
                sigaddset(&signals, *numbers);
        return sigprocmask(SIG_BLOCK, &signals, NULL) < 0 ? -1 : signalfd(-1, &signals, SFD_CLOEXEC);
}

int rename_noreplace(int from_folder, const char *from, int to_folder, const char *to) {
        return renameat2(from_folder, from, to_folder, to, RENAME_NOREPLACE);
}

void close_from(int first) {
        closefrom(first);
}

char *own_program_path(void) {
        return realpath("/proc/self/exe", NULL);
}

#endif

/* An fd_set ends at FD_SETSIZE, so the sets are arrays of its words, as long as needed. */
#define SET_WORD(set, fd) (set)[(fd) / NFDBITS]
#define SET_BIT(fd) ((fd_mask)(1UL << ((fd) % NFDBITS)))

int poll_by_select(struct pollfd *fds, nfds_t count, int timeout_ms) {
        int end = 0, ready = 0;
        for (nfds_t i = 0; i < count; i++)
                end = MAX(end, fds[i].fd + 1);
        size_t words = (size_t)MAX(end, FD_SETSIZE) / NFDBITS + 1;
        scoped_free fd_mask *readable = xcalloc(words, sizeof(fd_mask)), *writable = xcalloc(words, sizeof(fd_mask));

        for (struct pollfd *at = fds; at < fds + count; at++) {
                /* One closed descriptor would fail the whole call. */
                at->revents = at->fd >= 0 && fcntl(at->fd, F_GETFD) < 0 ? POLLNVAL : 0;
                if (at->revents)
                        timeout_ms = 0;
                if (at->fd < 0 || at->revents)
                        continue;
                SET_WORD(readable, at->fd) |= at->events & POLLIN ? SET_BIT(at->fd) : 0;
                SET_WORD(writable, at->fd) |= at->events & POLLOUT ? SET_BIT(at->fd) : 0;
        }

        struct timeval timeout = timeval_from_ms((uint64_t)MAX(timeout_ms, 0));
        if (select(end, (fd_set *)readable, (fd_set *)writable, NULL, timeout_ms < 0 ? NULL : &timeout) < 0)
                return -1;

        for (struct pollfd *at = fds; at < fds + count; at++) {
                if (at->fd >= 0 && (SET_WORD(readable, at->fd) & SET_BIT(at->fd)))
                        at->revents |= at->events & POLLIN;
                if (at->fd >= 0 && (SET_WORD(writable, at->fd) & SET_BIT(at->fd)))
                        at->revents |= at->events & POLLOUT;
                ready += at->revents != 0;
        }
        return ready;
}

struct event_base *event_base_for_streams(void) {
        struct event_config *config = must(event_config_new());
#ifdef __APPLE__
        event_config_avoid_method(config, "kqueue");
        event_config_avoid_method(config, "poll");
#else
        event_config_avoid_method(config, "epoll");
#endif
        struct event_base *base = must(event_base_new_with_config(config));
        event_config_free(config);
        return base;
}

void memory_wipe(void *memory, size_t size) {
        for (volatile char *at = memory; size > 0; size--)
                *at++ = 0;
}

char *memory_append(char *to, const void *from, size_t size) {
        memcpy(to, from, size);
        return to + size;
}

const char *memory_find_last(const char *memory, char byte, size_t size) {
        while (size > 0)
                if (memory[--size] == byte)
                        return memory + size;
        return NULL;
}
