#include "client/personal/pin.h"

#include "proto/io.h"
#include "proto/portable.h"

#ifdef __APPLE__

/* There is no O_PATH, so this takes the right to read the entry, or else to pass through it. */
int pin_open(int folder, const char *name) {
        int fd = openat(folder, name, O_RDONLY | O_SYMLINK | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
        if (fd < 0 && errno == EACCES && (fd = openat(folder, name, O_WALK | O_NOFOLLOW | O_CLOEXEC)) < 0)
                errno = EACCES;
        return fd;
}

int pin_read_link(int pin, char *target, size_t size) {
        return (int)freadlink(pin, target, size);
}

/* Opening /dev/fd/N duplicates the descriptor, and so shares its offset. */
int pin_read(int pin, size_t max, char **text, size_t *size, Error *error) {
        scoped_free char *path = xasprintf("/dev/fd/%d", pin);
        if (lseek(pin, 0, SEEK_SET) < 0)
                return error_system(error, errno, "cannot read %s", path);
        return file_read(path, max, text, size, error);
}

#else

int pin_open(int folder, const char *name) {
        return openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
}

int pin_read_link(int pin, char *target, size_t size) {
        return (int)readlinkat(pin, "", target, size);
}

int pin_read(int pin, size_t max, char **text, size_t *size, Error *error) {
        scoped_free char *path = xasprintf("/proc/self/fd/%d", pin);
        return file_read(path, max, text, size, error);
}

#endif
