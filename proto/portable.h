/* What Linux and macOS spell differently, for the client and proto. Unless a comment says otherwise, each function
 * stands for a system call and fails as that does: with -1 and errno. */
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <unistd.h>

/* O_WALK opens a folder only for the *at() calls, which takes no right to list it. */
#ifdef __APPLE__
#define O_WALK O_SEARCH
#define st_atim st_atimespec
#define st_ctim st_ctimespec
#define st_mtim st_mtimespec
extern char **environ;
#else
#define O_WALK (O_PATH | O_DIRECTORY)
#endif

/* Stream sockets and pipes that are close-on-exec. */
int socket_cloexec(int domain, bool nonblocking);
int accept_cloexec(int listener, bool nonblocking);
int socketpair_cloexec(int ends[2]);
int pipe_cloexec(int ends[2]);

/* Sends what fits, even on a blocking socket, and raises no SIGPIPE. macOS waits in spite of MSG_DONTWAIT. */
ssize_t send_nowait(int fd, const void *data, size_t size);

/* poll() for a set that may hold a standard stream. That of macOS refuses devices such as /dev/tty and /dev/null.
 * Count on POLLIN and POLLOUT only: an end or a failure shows in the read or write that follows. */
int poll_any(struct pollfd *fds, nfds_t count, int timeout_ms);
/* How poll_any() works on macOS. */
int poll_by_select(struct pollfd *fds, nfds_t count, int timeout_ms);
/* A loop that can watch files and devices too, as standard streams may be. */
struct event_base *event_base_for_streams(void);

/* Returns a descriptor that becomes readable at one of these signals, which then do nothing else. The list ends with 0.
 * Once for each process. */
int signals_open(const int *numbers);

/* renameat() that fails with EEXIST where it would replace something. */
int rename_noreplace(int from_folder, const char *from, int to_folder, const char *to);

void close_from(int first);
/* The running program's absolute path, to be freed, or NULL. */
char *own_program_path(void);
/* Zeroes memory in a way that the compiler cannot leave out. */
void memory_wipe(void *memory, size_t size);
/* memcpy() that returns the end of the copy. */
char *memory_append(char *to, const void *from, size_t size);
/* The last `byte` among `size` bytes, or NULL. */
const char *memory_find_last(const char *memory, char byte, size_t size);
