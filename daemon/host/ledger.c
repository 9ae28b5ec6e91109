#include "daemon/host/ledger.h"

#include <dirent.h>
#include <fcntl.h>
#include <openssl/sha.h>
#include <string.h>

#include "daemon/host/host-private.h"

#define PREFIX "ledger-"

DEFINE_SCOPED(DIR, closedir);

int ledger_open(Host *host, const char *sandbox, const char *path, bool create, Error *error) {
        uint8_t digest[SHA256_DIGEST_LENGTH];
        char digits[2 * sizeof(digest) + 1];
        SHA256((const uint8_t *)path, strlen(path), digest);
        hex_encode(digest, sizeof(digest), digits);

        scoped_free char *name = xasprintf(PREFIX "%s", digits), *file = disks_path(host, sandbox, name);
        int fd = open(file, O_RDWR | O_NOFOLLOW | O_CLOEXEC | (create ? O_CREAT : 0), 0600);
        return fd < 0 ? error_system(error, errno, "cannot open the record of changes to %s", path) : fd;
}

int ledgers_open_all(Host *host, const char *sandbox, int **out, size_t *count, Error *error) {
        scoped_free char *path = disks_path(host, sandbox, "");
        scoped(closedir) DIR *folder = opendir(path);
        if (!folder && errno != ENOENT)
                return error_system(error, errno, "cannot list %s", path);

        scoped_free int *fds = xnew(int);
        size_t used = 0;
        for (const struct dirent *entry; folder && (entry = readdir(folder));) {
                if (!starts_with(entry->d_name, PREFIX))
                        continue;
                int fd = openat(dirfd(folder), entry->d_name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
                if (fd < 0) {
                        int r = error_system(error, errno, "cannot open %s in %s", entry->d_name, path);
                        while (used > 0)
                                fd_close(&fds[--used]);
                        return r;
                }
                fds = xreallocarray(fds, used + 1, sizeof(int));
                fds[used++] = fd;
        }
        *out = ptr_move(&fds);
        *count = used;
        return 0;
}
