#include "daemon/host/virtiofsd.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "daemon/host/share.h"

/* Every capability that either program would keep. */
#define DROP_ALL "-chown:-dac_override:-fowner:-fsetid:-setgid:-setuid:-mknod:-setfcap"

const char *virtiofsd_find(bool *rust) {
        /* The Rust one first, since its package may leave a symlink where the old one was. */
        static const struct {
                const char *path;
                bool rust;
        } places[] = {
                { "/usr/libexec/virtiofsd", true },
                { "/usr/lib/virtiofsd", true },
                { "/usr/lib/qemu/virtiofsd", false },
        };
        for (size_t i = 0; i < N_ELEMENTS(places); i++) {
                if (access(places[i].path, X_OK) == 0) {
                        if (rust)
                                *rust = places[i].rust;
                        return places[i].path;
                }
        }
        return NULL;
}

/* sbx-share has made the namespaces, so the server only has to make the folder its root. With less caching than
 * "auto" a shared mmap fails, and with more a host's edit would not show. */
void virtiofsd_command(const char *program, bool rust, int listen_fd, uint64_t max_files, VirtiofsdCommand *command) {
        static const char *const rust_options[] = {
                "--shared-dir=" VIRTIOFSD_FOLDER, "--sandbox=chroot",  "--modcaps=" DROP_ALL, "--cache=auto",
                "--inode-file-handles=never",     "--log-level=error",
        };
        static const char *const c_options[] = {
                "-osource=" VIRTIOFSD_FOLDER,
                "-osandbox=chroot",
                "-omodcaps=" DROP_ALL,
                "-ocache=auto",
                "-olog_level=err",
        };

        *command = (VirtiofsdCommand){ .argv = { program, command->listener, command->files } };
        snprintf(command->listener, sizeof(command->listener), "--fd=%d", listen_fd);
        snprintf(command->files, sizeof(command->files), "--rlimit-nofile=%llu", (unsigned long long)max_files);
        memcpy(&command->argv[3], rust ? rust_options : c_options, rust ? sizeof(rust_options) : sizeof(c_options));
}

void virtiofsd_forbid_caching(bool rust, VirtiofsdCommand *command) {
        for (const char **word = command->argv; *word; word++)
                if (ends_with(*word, "cache=auto"))
                        *word = rust ? "--cache=never" : "-ocache=none";
}
