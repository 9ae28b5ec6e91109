/* The layout of the state folder. */
#include "daemon/host/host-private.h"

#include <string.h>
#include <sys/stat.h>

#include "daemon/host/files.h"
#include "proto/limits.h"

/* A socket's path has 107 bytes. The longest below the state folder is the embedded driver's
 * /libvirt/lib/qemu/domain-NNNNNN-sbx-XXXXXXXXXXXX/monitor.sock. */
#define STATE_DIR_MAX LIMIT_STATE_DIR_BYTES

char *vm_path(const Host *host, const Vm *vm, const char *name) {
        return xasprintf("%s/vms/%s%s%s", host->settings.state_dir, vm->id, *name ? "/" : "", name);
}

char *disks_path(const Host *host, const char *id, const char *name) {
        return xasprintf("%s/disks/%s%s%s", host->settings.state_dir, id, *name ? "/" : "", name);
}

char *initrd_path(const Host *host, const Image *image) {
        return xasprintf("%s/initrd/%s.cpio", host->settings.state_dir, image->name);
}

char *helper_path(const Host *host, const char *name) {
        return xasprintf("%s/%s", host->settings.helper_dir, name);
}

/* QEMU opens its files by name, under a uid that is in no group. */
static int check_reachable(const char *folder, Error *error) {
        scoped_free char *path = xstrdup(folder);
        for (char *end = path + strlen(path); end && end != path; end = strrchr(path, '/')) {
                *end = '\0';
                struct stat status;
                if (stat(path, &status) < 0)
                        return error_system(error, errno, "cannot use %s", path);
                if (!(status.st_mode & S_IXOTH))
                        return error_set(error, EACCES, "Choose another place, or open that folder with `chmod o+x`.",
                                         "QEMU could not reach %s, because other users cannot enter %s", folder, path);
        }
        return 0;
}

/* What file_replace() was writing when an sbxd was killed. */
static void remove_temporary_files(const char *state_dir) {
        static const struct {
                const char *folder, *pattern;
        } places[] = {
                { "initrd", "*.cpio.??????" },
                { "brokers", "*.pid.??????" },
                { "libvirt/etc", "qemu.conf.??????" },
        };
        for (size_t i = 0; i < N_ELEMENTS(places); i++) {
                scoped_free char *folder = xasprintf("%s/%s", state_dir, places[i].folder);
                files_remove_matching(folder, places[i].pattern);
        }
}

int host_open(const HostSettings *settings, Host **host, Error *error) {
        if (strlen(settings->state_dir) > STATE_DIR_MAX)
                return error_set(error, ENAMETOOLONG, "Give --state-dir a shorter path.",
                                 "the state folder %s has a path of over %d bytes, too long for the sockets in it",
                                 settings->state_dir, STATE_DIR_MAX);

        static const char *const folders[] = { "", "/libvirt", "/disks", "/vms", "/initrd" };
        for (size_t i = 0; i < N_ELEMENTS(folders); i++) {
                scoped_free char *path = xasprintf("%s%s", settings->state_dir, folders[i]);
                int r = files_make_folder(path, 0711, error);
                if (r < 0)
                        return r;
        }

        int r = check_reachable(settings->state_dir, error);
        if (r == 0)
                r = check_reachable(settings->image_dir, error);
        if (r < 0)
                return r;

        remove_temporary_files(settings->state_dir);

        /* Errors only. libvirt would warn that each VM has "high-privileges", judging by the user that probes QEMU. */
        setenv("LIBVIRT_DEBUG", "4", false);

        *host = xnew(Host);
        (*host)->settings = *settings;
        pthread_mutex_init(&(*host)->uid_lock, NULL);
        return 0;
}

void host_close(Host *host) {
        if (!host)
                return;
        pthread_mutex_destroy(&host->uid_lock);
        free(host);
}

const HostSettings *host_settings(const Host *host) {
        return &host->settings;
}
