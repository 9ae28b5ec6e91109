#include "proto/io.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "proto/portable.h"

int write_all(int fd, const void *data, size_t size) {
        for (size_t done = 0; done < size;) {
                ssize_t n = write(fd, (const char *)data + done, size - done);
                if (n >= 0)
                        done += (size_t)n;
                else if (errno == EAGAIN)
                        poll_any(&(struct pollfd){ .fd = fd, .events = POLLOUT }, 1, -1);
                else if (errno != EINTR)
                        return -errno;
        }
        return 0;
}

int fd_set_nonblocking(int fd, bool nonblocking) {
        int flags = fcntl(fd, F_GETFL);
        if (flags < 0 || fcntl(fd, F_SETFL, nonblocking ? flags | O_NONBLOCK : flags & ~O_NONBLOCK) < 0)
                return -errno;
        return 0;
}

int file_read(const char *path, size_t max, char **text, size_t *size, Error *error) {
        scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
        if (fd < 0)
                return error_system(error, errno, "cannot open %s", path);

        scoped_free char *data = NULL;
        size_t used = 0, room = 0;
        for (;;) {
                if (used == room) {
                        room = room ? 2 * room : 4096;
                        data = xreallocarray(data, room + 1, 1);
                }
                ssize_t n = read(fd, data + used, room - used);
                if (n == 0)
                        break;
                if (n < 0 && errno != EINTR)
                        return error_system(error, errno, "cannot read %s", path);
                used += n > 0 ? (size_t)n : 0;
                if (used > max)
                        return error_set(error, EMSGSIZE, NULL, "%s is larger than %zu bytes", path, max);
        }

        data[used] = '\0';
        *text = ptr_move(&data);
        if (size)
                *size = used;
        return 0;
}

int file_replace(const char *path, const void *data, size_t size, mode_t mode, Error *error) {
        scoped_free char *temporary = xasprintf("%s.XXXXXX", path);
        scoped_fd fd = mkostemp(temporary, O_CLOEXEC);
        if (fd < 0)
                return error_system(error, errno, "cannot write %s", path);

        int r = write_all(fd, data, size);
        if (r == 0 && (fchmod(fd, mode) < 0 || rename(temporary, path) < 0))
                r = -errno;
        if (r < 0) {
                unlink(temporary);
                return error_system(error, r, "cannot write %s", path);
        }
        return 0;
}

static int unix_socket(const char *path, struct sockaddr_un *address, Error *error) {
        *address = (struct sockaddr_un){ .sun_family = AF_UNIX };
        if (strlen(path) >= sizeof(address->sun_path))
                return error_set(error, ENAMETOOLONG, "Use a shorter path.", "the socket path %s is over %zu bytes",
                                 path, sizeof(address->sun_path) - 1);
        memcpy(address->sun_path, path, strlen(path));

        int fd = socket_cloexec(AF_UNIX, false);
        return fd < 0 ? error_system(error, errno, "cannot make a socket") : fd;
}

int unix_connect(const char *path, Error *error) {
        struct sockaddr_un address;
        scoped_fd fd = unix_socket(path, &address, error);
        if (fd < 0)
                return fd;
        if (connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
                return error_system(error, errno, "cannot connect to %s", path);
        return fd_move(&fd);
}

int unix_listen(const char *path, mode_t mode, Error *error) {
        struct sockaddr_un address;
        scoped_fd fd = unix_socket(path, &address, error);
        if (fd < 0)
                return fd;

        struct stat status;
        if (lstat(path, &status) == 0 && S_ISSOCK(status.st_mode))
                unlink(path);
        /* Nobody can connect before listen(), so the mode is in force from the first caller on. */
        if (bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || chmod(path, mode) < 0 ||
            listen(fd, SOMAXCONN) < 0)
                return error_system(error, errno, "cannot listen on %s", path);
        return fd_move(&fd);
}
