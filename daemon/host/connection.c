#include "daemon/host/connection.h"

#include <libxml/uri.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/host/files.h"
#include "daemon/host/process.h"
#include "daemon/host/reconcile.h"
#include "proto/io.h"
#include "proto/log.h"

#define SYSTEM_FOLDER "/var/lib/libvirt/qemu"
#define QEMU_FILES_MAX 16384 /* each share takes about ten */
#define PROBE_KILL_WAIT_MS 5000

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static virConnectPtr current;
static bool loop_runs;
static Error embedded_failure;

int connection_error(Error *error, const char *what) {
        const char *message = virGetLastErrorMessage();
        if (strstr(message, "libvirt-qemu"))
                return error_set(error, EIO,
                                 "Make it with `sudo useradd --system --user-group libvirt-qemu`, then restart sbxd.",
                                 "%s, since it needs the user and group libvirt-qemu: %s", what, message);
        return error_set(error, EIO, "Run `sbxctl doctor` to check this host.", "%s: %s", what, message);
}

static void ignore_error(void *userdata, virErrorPtr error) {
}

static void *run_event_loop(void *unused) {
        for (;;)
                if (virEventRunDefaultImpl() < 0)
                        sleep(1);
        return NULL;
}

static int start_event_loop(Error *error) {
        if (loop_runs)
                return 0;
        if (virInitialize() < 0 || virEventRegisterDefaultImpl() < 0)
                return connection_error(error, "cannot start libvirt");
        virSetErrorFunc(NULL, ignore_error); /* or it prints each one as well */

        int r = thread_start_detached(run_event_loop, NULL);
        if (r < 0)
                return error_system(error, r, "cannot start libvirt's event loop");
        loop_runs = true;
        return 0;
}

/* The user here is only the one that probes QEMU, since every domain names its own. The probe overrides file modes
 * but the check of its cached result does not, so under any user that cannot open /dev/kvm libvirt probes again at
 * each step, and a start takes a minute. */
static int write_driver_settings(const char *root, Error *error) {
        struct rlimit files = { 0 };
        getrlimit(RLIMIT_NOFILE, &files);
        scoped_free char *folder = xasprintf("%s/etc", root), *path = xasprintf("%s/qemu.conf", folder);
        scoped_free char *text = xasprintf("# sbxd writes this file anew at each start.\n"
                                           "user = \"+0\"\n"
                                           "group = \"+0\"\n"
                                           "security_driver = \"none\"\n"
                                           "stdio_handler = \"file\"\n"
                                           "cgroup_controllers = []\n"
                                           "seccomp_sandbox = 1\n"
                                           "max_core = 0\n"
                                           "max_files = %u\n",
                                           (unsigned)MIN(files.rlim_max, QEMU_FILES_MAX));
        int r = files_make_folder(folder, 0700, error);
        return r < 0 ? r : file_replace(path, text, strlen(text), 0600, error);
}

/* QEMU must pass through these to its own folder, whatever sbxd's umask is. */
static int make_driver_folders(const char *root, Error *error) {
        static const char *const folders[] = { "lib", "lib/qemu", "run", "run/qemu" };
        for (size_t i = 0; i < N_ELEMENTS(folders); i++) {
                scoped_free char *path = xasprintf("%s/%s", root, folders[i]);
                int r = files_make_folder(path, 0711, error);
                if (r < 0)
                        return r;
        }
        return 0;
}

static int open_embedded(const char *root, Error *error) {
        /* A driver that failed to start is left half made, and is not safe to try again. */
        if (embedded_failure.code)
                return error_copy(error, &embedded_failure);

        int r = make_driver_folders(root, error);
        if (r == 0)
                r = write_driver_settings(root, error);
        if (r < 0)
                return r;

        reconcile_domains(root);
        xmlChar *escaped = must(xmlURIEscapeStr((const xmlChar *)root, (const xmlChar *)"/"));
        scoped_free char *uri = xasprintf("qemu:///embed?root=%s", (const char *)escaped);
        xmlFree(escaped);
        current = virConnectOpen(uri);
        if (current)
                return 0;
        connection_error(&embedded_failure, "cannot open libvirt's embedded QEMU driver");
        return error_copy(error, &embedded_failure);
}

/* Each QEMU has a folder of its own in there. Debian lets only the account libvirt-qemu pass. */
static void open_system_folder(void) {
        struct stat status;
        if (stat(SYSTEM_FOLDER, &status) < 0 || (status.st_mode & S_IXOTH))
                return;
        if (chmod(SYSTEM_FOLDER, (status.st_mode & ALLPERMS) | S_IXOTH) < 0)
                log_warning("cannot let VMs pass through " SYSTEM_FOLDER ": %s", strerror(errno));
        else
                log_info("every user may now pass through " SYSTEM_FOLDER ", as each VM's uid must");
}

static int open_remote(const char *uri, Error *error) {
        current = virConnectOpen(uri);
        if (!current)
                return error_set(error, EIO, "Start libvirtd, or take the libvirt setting out of sbxd.yaml.",
                                 "cannot connect to %s: %s", uri, virGetLastErrorMessage());
        if (streq(uri, "qemu:///system"))
                open_system_folder();
        return 0;
}

static void end_probes(const char *root) {
        scoped_free char *mark = xasprintf("unix:%s/lib/qemu/qmp-", root);
        for (;;) {
                scoped_fd probe = process_search(0, "cmdline", mark, NULL);
                if (probe < 0)
                        break;
                process_signal(probe, SIGKILL);
                if (!process_wait(probe, PROBE_KILL_WAIT_MS))
                        break;
        }
}

void connection_end_probes(const char *root) {
        pthread_mutex_lock(&lock);
        if (!current) /* from then on, a probe may be our own */
                end_probes(root);
        pthread_mutex_unlock(&lock);
}

int connection_get(const char *uri, const char *root, virConnectPtr *connection, Error *error) {
        pthread_mutex_lock(&lock);
        if (current && uri && virConnectIsAlive(current) != 1)
                virConnectClose(ptr_move(&current));

        int r = start_event_loop(error);
        if (r == 0 && !current)
                r = uri ? open_remote(uri, error) : open_embedded(root, error);
        if (r == 0) {
                virConnectRef(current);
                *connection = current;
        }
        pthread_mutex_unlock(&lock);
        return r;
}
