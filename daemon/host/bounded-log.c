#include "daemon/host/bounded-log.h"

#include <errno.h>
#include <unistd.h>

/* Returns the new size. */
static off_t drop_older_half(int log, off_t size) {
        static char newer[BOUNDED_LOG_BYTES / 2]; /* its callers' seccomp filters allow no malloc() */
        ssize_t kept = pread(log, newer, BOUNDED_LOG_BYTES / 2, size - (off_t)BOUNDED_LOG_BYTES / 2);
        if (kept < 0 || pwrite(log, newer, (size_t)kept, 0) != kept)
                kept = 0;
        return ftruncate(log, kept) < 0 ? 0 : kept;
}

void bounded_log_copy(int source, int log) {
        off_t size = lseek(log, 0, SEEK_END);
        for (;;) {
                char bytes[4096];
                ssize_t n = read(source, bytes, sizeof(bytes));
                if (n < 0 && errno == EINTR)
                        continue;
                if (n <= 0)
                        return;

                if (size + n > (off_t)BOUNDED_LOG_BYTES)
                        size = drop_older_half(log, size);
                n = pwrite(log, bytes, (size_t)n, size);
                size += MAX(n, 0);
        }
}
