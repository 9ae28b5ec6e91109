#include "guest-agent/account.h"

#include <fcntl.h>
#include <ftw.h>
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest-agent/agent.h"
#include "guest-agent/etc.h"
#include "proto/guest.h"
#include "proto/io.h"
#include "proto/log.h"

#define SKELETON "/etc/skel"
#define USUAL_ID 1000

DEFINE_SCOPED(FILE, fclose);

void account_install(const char *hostname, uid_t uid, gid_t gid) {
        scoped_free char *user_ids = xasprintf(GUEST_USER ":x:%u:%u:", uid, gid);
        scoped_free char *user = xasprintf("%s:" GUEST_HOME ":/bin/bash\n", user_ids);
        scoped_free char *group_id = xasprintf(GUEST_USER ":x:%u:", gid);
        scoped_free char *group = xasprintf("%s\n", group_id);
        scoped_free char *name = xasprintf("%s\n", hostname);
        scoped_free char *host = xasprintf("127.0.1.1\t%s", name);

        /* Where an id is also one of the image's, the first line gives its name. Only root keeps its own. */
        const Entry entries[] = {
                { "/etc/passwd", 0644, GUEST_USER ":", user_ids, user, uid != 0 },
                { "/etc/group", 0644, GUEST_USER ":", group_id, group, gid != 0 },
                { "/etc/shadow", 0600, GUEST_USER ":", GUEST_USER ":", GUEST_USER ":*:::::::\n" },
                { "/etc/sudoers.d/sbx", 0440, "", GUEST_USER " ", GUEST_USER " ALL=(ALL:ALL) NOPASSWD: ALL\n" },
                { "/etc/hostname", 0644, "", name, name },
                { "/etc/hosts", 0644, "127.0.1.1\t", host, host },
        };
        /* A file that the user has damaged must not lock them out: sessions run by number, and can repair it. */
        Error error;
        for (size_t i = 0; i < N_ELEMENTS(entries); i++)
                if (entry_install(&entries[i], &error) < 0)
                        log_warning("%s", error.message);

        /* Login shells and sudo set a PATH of their own. */
        if (symlink(AGENT_PROGRAM, "/usr/local/bin/sbx-agent") < 0 && errno != EEXIST)
                log_warning("cannot link /usr/local/bin/sbx-agent: %s", strerror(errno));
}

static int copy_skeleton_entry(const char *path, const struct stat *status, int type, struct FTW *position) {
        scoped_free char *target = xasprintf(GUEST_HOME "%s", path + strlen(SKELETON));
        scoped_free char *data = NULL;
        size_t size;
        if (type == FTW_D)
                mkdir(target, status->st_mode & ACCESSPERMS);
        else if (type == FTW_F && access(target, F_OK) < 0 &&
                 file_read(path, ETC_FILE_BYTES_MAX, &data, &size, NULL) == 0)
                file_replace(target, data, size, status->st_mode & ACCESSPERMS, NULL);
        return 0;
}

static int read_skeleton_entry(const char *path, const struct stat *status, int type, struct FTW *position) {
        scoped_free char *data = NULL;
        file_read(path, ETC_FILE_BYTES_MAX, &data, NULL, NULL);
        return 0;
}

void account_rehearse(void) {
        account_install("sandbox", USUAL_ID, USUAL_ID);
        nftw(SKELETON, read_skeleton_entry, 16, 0);
}

int account_prepare_home(uid_t uid, gid_t gid, Error *error) {
        /* Only a disk that has never been prepared has this folder and belongs to root. */
        struct stat status;
        if (stat(GUEST_HOME, &status) < 0)
                return error_system(error, errno, "cannot read " GUEST_HOME);
        bool fresh = status.st_uid == 0 && rmdir(GUEST_HOME "/lost+found") == 0;

        if ((status.st_uid != uid || status.st_gid != gid) && chown(GUEST_HOME, uid, gid) < 0)
                return error_system(error, errno, "cannot give " GUEST_HOME " to its user");
        if (!fresh)
                return 0;

        if (setegid(gid) < 0 || seteuid(uid) < 0)
                return error_system(error, errno, "cannot act as the user");
        nftw(SKELETON, copy_skeleton_entry, 16, 0);
        if (seteuid(0) < 0 || setegid(0) < 0)
                return error_system(error, errno, "cannot act as root again");
        return 0;
}

void account_make_parents(const char *path, uid_t uid, gid_t gid) {
        setfsgid(gid);
        setfsuid(uid);
        parents_make(path);
        setfsuid(0);
        setfsgid(0);
}

char *account_shell(const char *name) {
        scoped(fclose) FILE *file = fopen("/etc/passwd", "re");
        for (struct passwd *user; file && (user = fgetpwent(file));)
                if (streq(user->pw_name, name) && access(user->pw_shell, X_OK) == 0)
                        return xstrdup(user->pw_shell);
        return xstrdup("/bin/sh");
}

size_t account_groups(const char *name, gid_t gid, gid_t *groups, size_t max) {
        scoped(fclose) FILE *file = fopen("/etc/group", "re");
        size_t count = 0;
        groups[count++] = gid;
        for (struct group *group; file && count < max && (group = fgetgrent(file));)
                /* Docker's group gives nothing that sudo does not. */
                if (streq(group->gr_name, "docker") || strv_contains((const char *const *)group->gr_mem, name))
                        groups[count++] = group->gr_gid;
        return count;
}
